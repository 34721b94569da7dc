"""Places that no table lists: drawn from a region, and read with care for what they would download."""

from typing import Any

import numpy as np
import pandas as pd

from undermap.core.arrays import Flags, Floats
from undermap.features.predictors import Predictors
from undermap.geo.globe import WGS84, reproject, wrap_longitude
from undermap.geo.region import Region
from undermap.sources.regions import open_region
from undermap.tables.samples import Samples

# About 1.4 GB of the archive. Past that, scattered places cost about 2 MB each, so few are read.
_MOST_REMOTE_CELLS = 5e7
SPARSE_PLACES = 800
_MOST_TRIES = 8_000_000


def is_costly(predictors: Predictors, square_metres: float) -> bool:
    """Whether this much ground is too large to download whole. The cache has no say, so it cannot change a result."""
    finest = min(predictors.recipe.scales, default=10.0)
    return any(source.remote for source in predictors.sources) and square_metres / finest**2 > _MOST_REMOTE_CELLS


def as_samples(name: str, lon: Floats, lat: Floats) -> Samples:
    return Samples(name, pd.DataFrame({"lon": lon, "lat": lat}), range(len(lon)), np.arange(len(lon)), lon, lat)


def in_mask(mask: Any, lon: Floats, lat: Floats) -> Flags:
    return open_region(Region("everywhere", ()), mask).contains(lon, lat)


def scattered(region: Region, predictors: Predictors, count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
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
