"""The places that ``suggest`` works with: where one may sample, and where the map matters."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from undermap.core.arrays import Flags, Floats
from undermap.core.errors import InputError
from undermap.core.progress import notice
from undermap.features.overlay import Overlay
from undermap.features.predictors import SPARSE_PLACES, Predictors
from undermap.features.selection import Defaults, select_predictors
from undermap.geo.globe import WGS84, reproject, wrap_longitude
from undermap.geo.region import Region
from undermap.model.domain import for_points, for_region
from undermap.model.model import Model
from undermap.options import (
    InputOptions,
    SuggestOptions,
)
from undermap.sources.regions import open_region
from undermap.tables.reading import read_samples
from undermap.tables.samples import Samples

_CANDIDATES, _TARGETS = 4000, 3000
_MOST_LISTED = 8000
_MOST_TRIES = 8_000_000
_SAME_PLACE_METRES = 1.5


class Survey(NamedTuple):
    model: Model | None  # as calibrated for the region
    n: int
    candidates: Overlay
    targets: Overlay


def open_survey(
    model: Model | None, n: int, given: SuggestOptions, defaults: Defaults, rng: np.random.Generator
) -> Survey:
    """The mask narrows the candidates alone. A table of candidates stands for the region if nothing else can."""
    options, points = replace(given.as_group(InputOptions), mask=None), given.points
    if model is None and (options.covariates or options.categorical):
        raise InputError(
            "A first survey covers the embeddings and the ground. Leave out --covariates and --categorical."
        )
    calibrated, candidates, anywhere = model, None, replace(options, region=None)
    if options.region is not None and open_region(options.region).places is not None:
        plain = replace(anywhere, x=None, y=None, crs=None, where=None)
        calibrated, targets = _listed(model, options.region, plain, defaults)
        candidates = targets if points is None else _listed(model, points, anywhere, defaults)[1]
    else:
        if points is not None:
            calibrated, candidates = _listed(model, points, options, defaults)
        if candidates is not None and _stands_for_region(candidates, model, options):
            targets = candidates
        else:
            calibrated, predictors, region = _open_region(model, options, defaults)
            diggable = None if candidates else open_region(replace(region, places=None), given.mask)
            targets, drawn = _drawn(region, diggable, predictors, n, rng, yes=options.yes)
            candidates = candidates or drawn
    allowed = open_region(Region("everywhere", ()), given.mask).contains(candidates.samples.lon, candidates.samples.lat)
    if model is not None:
        allowed &= model.ground_distance(candidates.samples.xyz) > _SAME_PLACE_METRES
    if allowed.sum() < n:
        raise InputError(
            f"-n asks for {n:,} places, but only {allowed.sum():,} candidates have embeddings, lie in the region and "
            "the mask, and are not sampled already. Choose a smaller -n, or allow more ground."
        )
    if allowed.sum() > _MOST_LISTED:
        notice(f"Choosing among a random {_MOST_LISTED:,} of the {allowed.sum():,} candidates.")
    everywhere = np.ones(len(targets.samples), dtype=bool)
    return Survey(
        calibrated, n, _some(candidates, allowed, _MOST_LISTED, rng), _some(targets, everywhere, _TARGETS, rng)
    )


def _listed(model: Model | None, table: Any, options: InputOptions, defaults: Defaults) -> tuple[Model | None, Overlay]:
    if model is not None:
        return for_points(model, table, options, defaults, read_depth=False)
    inputs = select_predictors(read_samples(table, None, options, defaults), options, defaults)
    outside = ~inputs.region.contains(inputs.samples.lon, inputs.samples.lat)
    return None, replace(inputs, samples=inputs.samples.without(outside, "outside the region")).overlay()


def _stands_for_region(candidates: Overlay, model: Model | None, options: InputOptions) -> bool:
    if candidates.predictors.columns:
        return True
    if candidates.predictors.embedding_sources:
        return model is None and options.region is None and candidates.predictors.raster is None
    return options.region is None or model is None or model.recipe.source is None


def _open_region(
    model: Model | None, options: InputOptions, defaults: Defaults
) -> tuple[Model | None, Predictors, Region]:
    if model is not None:
        return for_region(model, options)
    if options.region is None and not Path(str(options.embeddings)).exists():
        raise InputError("Give a MODEL, or for a first survey say where: --region, --points or an --embeddings raster.")
    inputs = select_predictors(Samples.at("the region", *np.empty((2, 0))), options, defaults)
    return None, inputs.predictors, inputs.region


def _drawn(
    region: Region, diggable: Region | None, predictors: Predictors, n: int, rng: np.random.Generator, *, yes: bool
) -> tuple[Overlay, Overlay]:
    """Random targets in the region, and candidates on the ground that is ``diggable``."""
    wanted = [(region, _TARGETS), *([(diggable, _CANDIDATES)] if diggable else [])]
    if predictors.is_costly(region.spread.square_metres):
        wanted = [(area, max(SPARSE_PLACES // 2, 3 * n)) for area, _ in wanted]
        notice("The region is too large to download whole at this scale, so a few hundred places stand for it.")
    drawn = [_scattered(area, predictors, count, rng) for area, count in wanted]
    # One read serves both sets, which lie in the same blocks.
    places = Samples.at("the region", *np.hstack(drawn))
    predictors.confirm_download(places, yes=yes)
    read = Overlay(places, predictors.at_points(places.lon, places.lat), predictors)
    is_target, complete = np.arange(len(places)) < len(drawn[0][0]), read.values.complete
    if (is_target & complete).sum() < 2:
        raise InputError(f"The region ({region.label}) has no embeddings. Check --region and --embeddings.")
    return read.where(is_target & complete, ""), read.where(~is_target & complete, "")


def _some(places: Overlay, allowed: Flags, most: int, rng: np.random.Generator) -> Overlay:
    return places.where(np.isin(np.arange(len(allowed)), rng.permutation(np.flatnonzero(allowed))[:most]), "")


def _scattered(region: Region, predictors: Predictors, count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Up to ``count`` distinct places, each part of the region as likely as another; on a raster, cell centres."""
    crs, raster = region.equal_area_crs, predictors.raster
    west, south, east, north = region.bounds(crs)
    tries = min(int(2 * count * (east - west) * (north - south) / max(region.spread.square_metres, 1.0)), _MOST_TRIES)
    tries = max(tries, 2 * count)
    lon, lat = reproject(rng.uniform(west, east, tries), rng.uniform(south, north, tries), crs, WGS84)
    inside = np.flatnonzero(np.isfinite(lon))
    inside = inside[region.contains(lon[inside], lat[inside])]
    lon, lat = lon[inside], lat[inside]
    if raster is not None and len(raster.files) == 1:
        grid = raster.files[0].grid
        rows, columns = np.floor(grid.to_cells(lon, lat))
        centres = reproject(*grid.to_map(rows + 0.5, columns + 0.5), grid.crs, WGS84)
        # A region of a few large cells keeps its scattered places, which differ on the ground.
        if len(np.unique(rows + 1j * columns)) >= count / 4:
            lon, lat = centres
    lon, lat = wrap_longitude(lon).round(7), lat.round(7)
    first = np.sort(np.unique(lon + 1j * lat, return_index=True)[1])
    first = first[region.contains(lon[first], lat[first])][:count]
    return lon[first], lat[first]
