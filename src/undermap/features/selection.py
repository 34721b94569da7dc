"""From a user's table to a new model's inputs: its samples, its region, and its predictors' source, scale and year."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import numpy as np

from undermap.core.embedding import EMBEDDING
from undermap.core.errors import InputError
from undermap.core.progress import notice
from undermap.features.covariates import choose_covariates
from undermap.features.overlay import Overlay, overlay_of
from undermap.features.predictors import Predictors, require_year
from undermap.features.recipe import COARSER, Recipe, parse_scales, scale_for_region, scale_for_rounding
from undermap.geo.grid import Grid
from undermap.geo.region import Region
from undermap.options import InputOptions, PredictorOptions, SurveyOptions
from undermap.sources.embeddings import (
    PUBLIC_ARCHIVE,
    is_rasters,
    named_by_file,
    named_by_user,
    open_embeddings,
    without_secrets,
)
from undermap.sources.rasters import RasterSource
from undermap.sources.regions import open_region
from undermap.tables.columns import find_column
from undermap.tables.reading import Layouts, read_samples
from undermap.tables.samples import Samples

FEWEST_SAMPLES = 20


class Defaults(Layouts, Protocol):
    """A property's layouts, and the predictors that suit it."""

    scale: float | None  # metres; None leaves it to the source of embeddings
    covariates: tuple[str, ...]


@dataclass(frozen=True)
class Inputs:
    """A table that has been read, and sources that are open but not yet read."""

    samples: Samples
    predictors: Predictors
    region: Region
    yes: bool

    def overlay(self, *, need_covariates: bool = True, tiles: list[Grid] | None = None) -> Overlay:
        """State the download (with that of a map's ``tiles``), then read each sample's predictors."""
        self.predictors.confirm_download(self.samples, tiles, yes=self.yes)
        overlay = overlay_of(self.samples, self.predictors, need_covariates=need_covariates)
        require_enough(overlay.samples)
        return overlay


def read_inputs(
    options: SurveyOptions, preset: Defaults, *, for_map: bool = False, scale_from_region: bool = True
) -> Inputs:
    """Without ``scale_from_region``, the default scale is the source's finest."""
    samples = read_samples(options.samples, options.target, options, preset, needs_target=True)
    require_enough(samples)
    return select_predictors(samples, options, preset, for_map=for_map, scale_from_region=scale_from_region)


def require_enough(samples: Samples) -> None:
    """Measurements must be enough to validate a model on, and must vary."""
    if samples.target is None:
        return
    if len(samples) < FEWEST_SAMPLES:
        reasons = "; ".join(
            f"{count:,}: {reason}" for reason, count in Counter(samples.dropped.values()).most_common(3)
        )
        raise InputError(
            f"{samples.name} has {len(samples)} usable rows, and at least {FEWEST_SAMPLES} are needed. "
            + (f"Rows left out ({reasons}). Mend these, or add samples." if reasons else "Add samples.")
        )
    if samples.target.min() == samples.target.max():
        raise InputError(
            f"In {samples.name}, {samples.target_name!r} is constant ({samples.target[0]:g} in every row), so there is "
            "nothing to map. Check --target and --where."
        )


def select_predictors(
    samples: Samples, options: InputOptions, preset: Defaults, *, for_map: bool = False, scale_from_region: bool = True
) -> Inputs:
    """Decide how a new model will see its predictors, and where it will be used. Nothing large is read yet."""
    asked, year = parse_scales(options.scale), options.fixed_year
    origin = samples.embedding_origin or {}
    source = _source_to_read(samples, options, asked, year=year, for_map=for_map)
    raster = RasterSource(Path(source), "embeddings") if source and is_rasters(source) else None
    region = open_region(options.region, options.mask, raster=raster, around=(samples.lon, samples.lat))
    if source is None:
        recipe = Recipe(origin.get("source"), list(origin.get("scales", asked)))
        assert samples.embeddings is not None
        if recipe.n_embedding != samples.embeddings.shape[1]:
            raise InputError(
                f"{samples.name} has its own embeddings at {samples.embeddings.shape[1] // EMBEDDING.width} scale(s). "
                "List as many in --scale, or add --embeddings archive to read them afresh."
            )
        covariate_scale = next(iter(recipe.scales), preset.scale)
    else:
        finest = raster.cell_metres if raster else EMBEDDING.native_metres
        wanted = asked or list(origin.get("scales", []))
        if not wanted:
            by_region = raster is None and (scale_from_region or options.region is not None)
            usual = preset.scale or (
                scale_for_region(region.spread.square_metres, options.resolution) if by_region else finest
            )
            wanted = [scale_for_rounding(usual, samples.coordinate_step)]
            if wanted[0] > max(usual, finest):
                samples = _told(
                    samples,
                    f"The coordinates are rounded to about {samples.coordinate_step:,.0f} m, so predictors are "
                    f"averaged over {wanted[0]:,.0f} m. --scale overrides this.",
                )
        if min(wanted) * COARSER < finest:
            samples = _told(samples, f"The embeddings' cells are {finest:,.0f} m, so that is the finest scale used.")
        recipe = Recipe(without_secrets(source), list(dict.fromkeys(max(scale, finest) for scale in wanted)))
        covariate_scale = wanted[0] if asked or preset.scale or wanted[0] > finest else None
    defaults = preset.covariates
    if defaults and source is None and options.dem is None and options.covariates is None:
        defaults = tuple(name for name in defaults if find_column(samples.table, name))
        if left_out := set(preset.covariates) - set(defaults):
            samples = _told(samples, f"To stay offline, {', '.join(sorted(left_out))} is not used; --dem would add it.")
    covariate_scale = covariate_scale if covariate_scale and covariate_scale > EMBEDDING.native_metres else None
    covariates = choose_covariates(samples, options, defaults, scale=covariate_scale, for_map=for_map)
    recipe = replace(recipe, covariates=covariates.names, categories={name: [] for name in covariates.categorical})
    sources = [open_embeddings(source, scale) for scale in recipe.scales] if source else []
    samples, predictors = _with_years(samples, Predictors(recipe, sources, covariates.sources), year)
    return Inputs(samples, predictors, region, options.yes)


def _source_to_read(
    samples: Samples, options: PredictorOptions, scales: list[float], *, year: int | None, for_map: bool
) -> str | None:
    """None if the table's own embeddings serve."""
    if options.embeddings is not None:
        return named_by_user(options.embeddings)
    origin = samples.embedding_origin
    if samples.embeddings is not None and origin:
        outdated = for_map or year is not None or (scales and scales != list(origin["scales"]))
        return named_by_file(origin["source"]) if outdated else None
    return PUBLIC_ARCHIVE if samples.embeddings is None or for_map else None


def _told(samples: Samples, text: str) -> Samples:
    notice(text)
    return samples.noting(text)


def _with_years(samples: Samples, predictors: Predictors, year: int | None) -> tuple[Samples, Predictors]:
    """Move each sample to a year that has a layer, and make the commonest the map year."""
    years = samples.year
    if annual := next((source for source in predictors.sources if source.years()), None):
        require_year(annual, year)
        years = predictors.years_for(annual, samples.year, len(samples))
        assert years is not None
        if samples.year is not None:
            for moved, words in ((years > samples.year, "older"), (years < samples.year, "newer")):
                if moved.any():
                    layers = ", ".join(map(str, np.unique(years[moved])))
                    samples = _told(
                        samples, f"{moved.sum():,} samples are {words} than any layer, and use that of {layers}."
                    )
        samples = replace(samples, year=years)
    if years is not None and len(years):
        distinct, counts = np.unique(years, return_counts=True)
        year = int(distinct[counts == counts.max()][-1])
    return samples, replace(predictors, recipe=replace(predictors.recipe, year=year))
