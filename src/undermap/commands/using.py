"""The steps that commands share when they apply a stored model to a region or to points."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from undermap.core.arrays import Floats, Ints
from undermap.core.embedding import EMBEDDING
from undermap.core.errors import InputError
from undermap.core.options import Options
from undermap.core.progress import notice
from undermap.core.running import RunOptions
from undermap.features.predictors import Predictors
from undermap.features.recipe import AreaOptions, PredictorOptions
from undermap.features.selection import check_agreement, fixed_year, reopen
from undermap.geo.region import Region
from undermap.model.model import Model
from undermap.model.validating import calibrated_for
from undermap.sources.embeddings import is_rasters, without_secrets
from undermap.sources.regions import open_region, region_of_points
from undermap.tables.options import TableOptions
lazy from undermap.features.overlay import Attached, attach
lazy from undermap.tables.reading import read_samples
lazy from undermap.tables.samples import Samples

USE_OPTIONS = (TableOptions, PredictorOptions, AreaOptions, RunOptions)
_CHECKED_LOCALLY, _CHECKED_REMOTELY = 12, 5


def open_for_region(model: Model, options: Options, region: Any = None) -> tuple[Model, Predictors, Region]:
    """The model calibrated for ``region`` (default: that of the options), and its predictors there."""
    area, predictors = options[AreaOptions], map_predictors(model, options)
    wanted = area.region if region is None else region
    opened = open_region(wanted, area.mask, raster=predictors.raster, around=model.sample_positions)
    return calibrated_for(model, opened), predictors, opened


def map_predictors(model: Model, options: Options) -> Predictors:
    """The model's predictors for ground that has no table: in one year, and none of them a column."""
    year = options[TableOptions].year
    if year is not None and fixed_year(year) is None:
        raise InputError(f"A map has one year, so --year must be a number such as 2024, not {year!r}.")
    predictors = checked_predictors(model, options)
    predictors.require_mappable()
    return predictors


def open_for_points(
    model: Model, points: Any, options: Options, *, target: str | None = None, read_depth: bool = True
) -> tuple[Model, Attached]:
    """The model calibrated for a table's rows, and those rows with their predictors.

    Rows are seen in the map year, unless ``--year`` is given or they are measurements of ``target`` with dates.
    """
    samples = _read_points(model, points, options[TableOptions], target, read_depth=read_depth and model.has_depth)
    if options[TableOptions].year is None and target is None:
        samples = replace(samples, year=None)
    area = options[AreaOptions]
    if len(samples) and (area.region is not None or area.mask is not None):
        region = open_region(area.region, area.mask, around=(samples.lon, samples.lat))
        samples = samples.without(~region.contains(samples.lon, samples.lat), "outside the region or mask")
    if samples.embeddings is not None and options[PredictorOptions].embeddings is None:
        predictors = reopen(model.recipe, options[PredictorOptions], embeddings=False)
        _check_own_embeddings(model, samples)
    else:
        predictors = checked_predictors(model, options)
    predictors.confirm_download(samples, yes=options[RunOptions].yes)
    attached = attach(samples, predictors, learning=False)
    if not len(kept := attached.samples):
        reasons = "; ".join(sorted(set(kept.dropped.values()))[:3])
        raise InputError(f"No row of {kept.name} can be predicted ({reasons}). Check its coordinates and --embeddings.")
    return calibrated_for(model, region_of_points(kept.name, kept.lon, kept.lat)), attached


def _read_points(model: Model, points: Any, options: TableOptions, target: str | None, *, read_depth: bool) -> Samples:
    quantity = model.quantity
    if target is not None:
        options = replace(options, property=options.property or quantity.property)
    if read_depth and options.depth is None and quantity.depth_column is not None:
        options = replace(options, depth=quantity.depth_column, depth_units=options.depth_units or quantity.depth_units)
    samples = read_samples(points, target, options)
    if read_depth and samples.depth is None:
        raise InputError(f"The model needs a depth for each row of {samples.name}. Give --depth COL, or --depths M,...")
    return samples if read_depth else replace(samples, depth=None)


def checked_predictors(model: Model, options: Options) -> Predictors:
    year = fixed_year(options[TableOptions].year)
    predictors = reopen(model.recipe, options[PredictorOptions], year=year)
    if len(predictors.embedding_sources) != (count := model.training.sites.n_embedding // EMBEDDING.width):
        raise InputError(f"The model learnt from embeddings at {count} scale(s). List as many in --scale.")
    given = options[PredictorOptions].embeddings
    another_source = given is not None and without_secrets(str(given)) != model.recipe.source
    # Another year is meant to differ. A raster is always checked, as a file can change under the same name.
    if year in (None, model.recipe.year) and (predictors.raster is not None or another_source):
        lon, lat = model.sample_positions
        rows, sites, encoding = _few_rows(predictors, lon, lat), model.training.sites, model.encoding
        own = sites.embeddings[rows] * encoding.deviations[: sites.n_embedding] + encoding.means[: sites.n_embedding]
        read = predictors.embeddings_at(lon[rows], lat[rows], None if model.years is None else model.years[rows])
        check_agreement(
            own, read, encoding.deviations[: sites.n_embedding], without_secrets(str(given or model.recipe.source))
        )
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
        predictors = reopen(replace(recipe, covariate_sources=[]), PredictorOptions())
        rows = _few_rows(predictors, samples.lon, samples.lat)
        read = predictors.embeddings_at(samples.lon[rows], samples.lat[rows])
        check_agreement(own[rows], read, model.encoding.deviations[: recipe.n_embedding], recipe.source)
    else:
        notice(
            f"Using the embeddings in {samples.name}, whose scale is unknown. "
            f"--embeddings {recipe.source} reads them afresh."
        )
