"""A stored model on new ground: its predictors opened and checked again, and its intervals calibrated for there."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from undermap.core.arrays import Floats, Ints
from undermap.core.embedding import EMBEDDING
from undermap.core.errors import InputError
from undermap.core.progress import notice
from undermap.core.running import in_parallel
from undermap.features.covariates import reopen_covariates
from undermap.features.predictors import Predictors, check_agreement, require_year
from undermap.features.recipe import COARSER, Recipe, parse_scales
from undermap.geo.globe import to_xyz
from undermap.geo.region import Region
from undermap.model.model import Model
from undermap.options import InputOptions, PredictorOptions
from undermap.sources.embeddings import is_rasters, named_by_file, named_by_user, open_embeddings, without_secrets
from undermap.sources.rasters import RasterSource
from undermap.sources.regions import is_no_mask, open_region, region_of_points
from undermap.sources.source import Source
from undermap.validation.assessment import CrossValidation
lazy from undermap.features.overlay import Overlay, overlay_of
lazy from undermap.tables.reading import Layouts, read_samples
lazy from undermap.tables.samples import Samples

_CHECKED_LOCALLY, _CHECKED_REMOTELY = 12, 5
_ROWS_AT_ONCE = 16_384


def for_region(model: Model, options: InputOptions) -> tuple[Model, Predictors, Region]:
    """The model calibrated for a region, and its predictors there.

    Its own region holds unless another is given, or a raster of other ground.
    """
    predictors, wanted = map_predictors(model, options), options.region
    if wanted is None and model.region is not None:
        own = open_region(model.region.open("--region"))
        wanted = own if predictors.raster is None or predictors.raster.spans(*own.spread[:2]).any() else None
    region = open_region(wanted, mask_for(model, options.mask), raster=predictors.raster, around=model.sample_positions)
    return calibrated_for(model, region), predictors, region


def mask_for(model: Model, given: Any) -> Any:
    """The model's own mask, unless another is given."""
    if given is None:
        return model.mask and model.mask.open("--mask")
    return given


def _is_another_source(model: Model, options: PredictorOptions) -> bool:
    return options.embeddings is not None and without_secrets(named_by_user(options.embeddings)) != model.recipe.source


def for_points(
    model: Model,
    points: Any,
    options: InputOptions,
    preset: Layouts,
    *,
    target: str | None = None,
    read_depth: bool = True,
) -> tuple[Model, Overlay]:
    """The model calibrated for a table's rows, and those rows with their predictors.

    Rows are seen in the map year, unless ``--year`` is given or they are measurements of ``target`` with dates.
    """
    quantity, read_depth = model.quantity, read_depth and model.has_depth
    if read_depth and options.depth is None and quantity.depth_column is not None:
        options = replace(options, depth=quantity.depth_column, depth_units=options.depth_units or quantity.depth_units)
    samples = read_samples(points, target, options, preset)
    if not read_depth:
        samples = replace(samples, depth=None)
    elif samples.depth is None:
        raise InputError(f"The model needs a depth for each row of {samples.name}. Give --depth COL, or --depths M,...")
    if options.year is None and target is None:
        samples = replace(samples, year=None)
    mask = None if is_no_mask(options.mask) else options.mask
    if len(samples) and (options.region is not None or mask is not None):
        region = open_region(options.region, mask, around=(samples.lon, samples.lat))
        samples = samples.without(~region.contains(samples.lon, samples.lat), "outside the region or mask")

    if samples.embeddings is not None and options.embeddings is None:
        predictors = _reopen_predictors(model.recipe, options, embeddings=False)
        _check_own_embeddings(model, samples)
    else:
        predictors = _checked_predictors(model, options)
    predictors.confirm_download(samples, yes=options.yes)
    overlay = overlay_of(samples, predictors, learning=False)
    if not len(kept := overlay.samples):
        reasons = "; ".join(sorted(set(kept.dropped.values()))[:3])
        raise InputError(f"No row of {kept.name} can be predicted ({reasons}). Check its coordinates and --embeddings.")
    return calibrated_for(model, region_of_points(kept.name, kept.lon, kept.lat)), overlay


def calibrated_for(model: Model, region: Region) -> Model:
    """The model, calibrated anew if the region is much farther from the samples than it was validated for."""
    before, distances = model.assessment, model.ground_distance(to_xyz(region.spread.lon, region.spread.lat))
    if not before.region.falls_short_of(float(distances.mean())):
        return model
    notice("These places are much farther from the samples than the model was validated for. Calibrating again.")
    after = CrossValidation.run(model.training, replace(model.method, cv="matched"), region).recalibrate(before)
    notice(f"The RMSE on the new folds is {after.scores.rmse:.3g}, where it was {before.scores.rmse:.3g}.")
    if after.region.beyond_validation:
        notice("No fold could be held out as far as these places lie, so the real error is probably larger still.")
    return replace(model, assessment=after)


def layers_at(model: Model, overlay: Overlay, level: float | None, depth: Floats | None) -> dict[str, Floats]:
    """The layers at each kept row."""
    xyz = overlay.samples.xyz

    def predict_rows(rows: slice) -> dict[str, Floats]:
        return model.predict(overlay.values.take(rows), xyz[rows], None if depth is None else depth[rows]).layers(level)

    parts = list(in_parallel(predict_rows, [slice(i, i + _ROWS_AT_ONCE) for i in range(0, len(xyz), _ROWS_AT_ONCE)]))
    layers = {name: np.concatenate([part[name] for part in parts]) for name in model.layer_names}
    return layers | {"applicable": layers["applicable"].astype(int)}


def map_predictors(model: Model, options: PredictorOptions) -> Predictors:
    """The model's predictors for ground that has no table: in one year, and none of them a column."""
    if options.year is not None and options.fixed_year is None:
        raise InputError(f"A map has one year, so --year must be a number such as 2024, not {options.year!r}.")
    predictors = _checked_predictors(model, options)
    predictors.require_mappable()
    return predictors


def _checked_predictors(model: Model, options: PredictorOptions) -> Predictors:
    predictors, sites, given = _reopen_predictors(model.recipe, options), model.training.sites, options.embeddings
    if len(predictors.embedding_sources) != (count := sites.n_embedding // EMBEDDING.width):
        raise InputError(f"The model learnt from embeddings at {count} scale(s). List as many in --scale.")
    # Another year is meant to differ. A raster is always checked, as a file can change under the same name.
    if options.fixed_year in (None, model.recipe.year) and (
        predictors.raster is not None or _is_another_source(model, options)
    ):
        lon, lat = model.sample_positions
        rows, deviations = _few_rows(predictors, lon, lat), model.encoding.deviations[: sites.n_embedding]
        own = sites.embeddings[rows] * deviations + model.encoding.means[: sites.n_embedding]
        read = predictors.embeddings_at(lon[rows], lat[rows], None if model.years is None else model.years[rows])
        check_agreement(own, read, deviations, without_secrets(str(given or model.recipe.source)))
    return predictors


def _few_rows(predictors: Predictors, lon: Floats, lat: Floats) -> Ints:
    raster = predictors.raster
    rows = np.arange(len(lon)) if raster is None else np.flatnonzero(raster.spans(lon, lat))
    return np.random.default_rng(0).permutation(rows)[: _CHECKED_REMOTELY if raster is None else _CHECKED_LOCALLY]


def _check_own_embeddings(model: Model, samples: Samples) -> None:
    recipe, own = model.recipe, samples.embeddings
    assert own is not None
    scales = list((samples.embedding_origin or {}).get("scales", []))
    if own.shape[1] != model.training.sites.n_embedding or (
        scales and recipe.scales and not np.allclose(scales, recipe.scales, rtol=0.2)
    ):
        raise InputError(
            f"The embeddings in {samples.name} are not at the scale that the model learnt from. "
            f"Add --embeddings {recipe.source or 'SOURCE'} to read them afresh."
        )
    if scales or recipe.source is None:
        return
    if is_rasters(recipe.source) and Path(recipe.source).exists():
        predictors = _reopen_predictors(replace(recipe, covariate_sources=[]), PredictorOptions())
        rows = _few_rows(predictors, samples.lon, samples.lat)
        read = predictors.embeddings_at(samples.lon[rows], samples.lat[rows])
        check_agreement(own[rows], read, model.encoding.deviations[: recipe.n_embedding], recipe.source)
    else:
        notice(
            f"Using the embeddings in {samples.name}, whose scale is unknown. "
            f"--embeddings {recipe.source} reads them afresh."
        )


def _reopen_predictors(recipe: Recipe, options: PredictorOptions, *, embeddings: bool = True) -> Predictors:
    """A stored model's predictors, from its own sources or those the user now names."""
    if (asked := parse_scales(options.scale)) and recipe.scales and not np.allclose(asked, recipe.scales, rtol=0.2):
        raise InputError(
            f"The model learnt from embeddings at {_metres(recipe.scales)}, and can predict only from the same. "
            "Leave out --scale (--resolution sets the cell size), or fit again."
        )
    sources = _reopen_embeddings(recipe, options, recipe.scales or asked) if embeddings else []
    year = options.fixed_year if embeddings else None
    for source in sources:
        require_year(source, year or recipe.year)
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
    if scales and finest > COARSER * min(scales):
        raise InputError(
            f"The model learnt from embeddings at {_metres(scales)}, but the cells of {name} are {finest:,.0f} m, "
            "so its map would be wrong. Give finer embeddings, or fit again with these."
        )
    return [open_embeddings(name, max(scale, finest)) for scale in scales or [finest]]


def _metres(scales: list[float]) -> str:
    return " and ".join(f"{scale:,.0f} m" for scale in scales)
