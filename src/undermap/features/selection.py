"""The choice of embedding source, scale and year: for a new model, and again for a stored one."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from undermap.core.arrays import Floats
from undermap.core.embedding import EMBEDDING
from undermap.core.errors import InputError
from undermap.core.progress import notice
from undermap.features.covariates import choose_covariates, reopen_covariates
from undermap.features.predictors import Predictors, has_values
from undermap.features.recipe import AreaOptions, PredictorOptions, Recipe
from undermap.features.scales import parse_scales, scale_for_region, scale_for_rounding
from undermap.geo.region import Region
from undermap.properties.presets import Preset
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
from undermap.sources.source import Source
lazy from undermap.tables.names import find_column
lazy from undermap.tables.samples import Samples

# A raster this much coarser than a model's scale shows other things than the model learnt from.
_COARSER = 1.5


def fixed_year(option: object) -> int | None:
    """The year that ``--year`` gives, unless it names a column."""
    return int(str(option)) if str(option).isdigit() else None


def open_for_samples(
    samples: Samples,
    options: PredictorOptions,
    area: AreaOptions,
    preset: Preset,
    *,
    year: int | None = None,
    for_map: bool = False,
    scale_from_region: bool = True,
) -> tuple[Samples, Predictors, Region]:
    """Decide how a new model will see its predictors, and where it will be used. Nothing large is read yet."""
    asked = parse_scales(options.scale)
    origin = samples.embedding_origin or {}
    source = _source_to_read(samples, options, asked, year=year, for_map=for_map)
    raster = RasterSource(Path(source), "embeddings") if source and is_rasters(source) else None
    region = open_region(area.region, area.mask, raster=raster, around=(samples.lon, samples.lat))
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
            by_region = raster is None and (scale_from_region or area.region is not None)
            usual = preset.scale or (
                scale_for_region(region.spread.square_metres, area.resolution) if by_region else finest
            )
            wanted = [scale_for_rounding(usual, samples.coordinate_step)]
            if wanted[0] > max(usual, finest):
                samples = _told(
                    samples,
                    f"The coordinates are rounded to about {samples.coordinate_step:,.0f} m, so predictors are "
                    f"averaged over {wanted[0]:,.0f} m. --scale overrides this.",
                )
        if min(wanted) * _COARSER < finest:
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
    return samples, predictors, region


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
        _require_year(annual, year)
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


def _require_year(source: Source, year: int | None) -> None:
    if year is not None and source.years() and year not in source.years():
        raise InputError(f"There is no layer for {year}. Give --year one of: {', '.join(map(str, source.years()))}.")


def reopen(
    recipe: Recipe, options: PredictorOptions, *, year: int | None = None, embeddings: bool = True
) -> Predictors:
    """A stored model's predictors, from its own sources or those the user now names."""
    if (asked := parse_scales(options.scale)) and recipe.scales and not np.allclose(asked, recipe.scales, rtol=0.2):
        raise InputError(
            f"The model learnt from embeddings at {_metres(recipe.scales)}, and can predict only from the same. "
            "Leave out --scale (--resolution sets the cell size), or fit again."
        )
    sources = _reopen_embeddings(recipe, options, recipe.scales or asked) if embeddings else []
    for source in sources:
        _require_year(source, year or recipe.year)
    if year is not None and recipe.year not in (None, year):
        notice(
            f"The model's map year is {recipe.year}. A map of {year} differs from it by weather and crops too, "
            "so the difference between the two is not a measure of change."
        )
    return Predictors(replace(recipe, year=year or recipe.year), sources, reopen_covariates(recipe, options))


def _reopen_embeddings(recipe: Recipe, options: PredictorOptions, scales: list[float]) -> list[Source]:
    if options.embeddings is None and recipe.source is None:
        raise InputError(
            "This model learnt from a table's own embeddings, whose year and scale are unknown. Give --embeddings a "
            "source that is made the same way, or run 'undermap map', which reads them afresh."
        )
    name = named_by_file(str(recipe.source)) if options.embeddings is None else named_by_user(options.embeddings)
    finest = RasterSource(Path(name), "embeddings").cell_metres if is_rasters(name) else EMBEDDING.native_metres
    if scales and finest > _COARSER * min(scales):
        raise InputError(
            f"The model learnt from embeddings at {_metres(scales)}, but the cells of {name} are {finest:,.0f} m, "
            "so its map would be wrong. Give finer embeddings, or fit again with these."
        )
    return [open_embeddings(name, max(scale, finest)) for scale in scales or [finest]]


def _metres(scales: list[float]) -> str:
    return " and ".join(f"{scale:,.0f} m" for scale in scales)


def check_agreement(own: Floats, from_source: Floats, deviations: Floats, source: str | None) -> None:
    """Refuse a source whose vectors, at the samples, are not the ones that the model learnt from."""
    both = has_values(from_source) & has_values(own)
    if both.sum() < 3:
        notice(f"{source} hardly overlaps the samples, so it could not be checked against their embeddings.")
        return
    gap = np.median(np.linalg.norm(own[both] - from_source[both], axis=1))
    between_samples = np.sqrt(2 * np.sum(deviations**2))
    if gap > 0.4 * between_samples:
        raise InputError(
            f"At the {both.sum():,} samples checked, the embeddings of {source} differ from the samples' own by "
            f"{gap:.2f} (two samples typically differ by {between_samples:.2f}), so they are of another year, scale or "
            "kind. Run 'undermap map' or 'fit' with these --embeddings; or, to map another year on purpose, give "
            "--year."
        )
