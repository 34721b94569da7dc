"""The grid of a map, and its tiles."""

from pathlib import Path
from typing import Any

import numpy as np

from undermap.core.errors import InputError
from undermap.features.predictors import Predictors
from undermap.features.scales import resolution_for
from undermap.geo.globe import EARTH_RADIUS, parse_crs, same_crs, wrap_longitude
from undermap.geo.grid import Grid, Window
from undermap.geo.region import Region
from undermap.sources.rasters import RasterFile

_TILE = 512
_MOST_CELLS = 2e11
_CELLS_WITHOUT_ASKING = 2e9


def map_grid(
    region: Region, predictors: Predictors, *, resolution: float | None = None, like: Any = None, yes: bool = False
) -> Grid:
    """The grid of ``like``, else the embedding raster's own, else UTM or, for a large region, equal areas."""
    if resolution is not None and not 0 < resolution < 1e6:
        raise InputError(f"--resolution is a cell size in metres, such as 30, not {resolution:g}.")
    if like is not None and resolution is not None:
        raise InputError("--like sets the cell size too. Leave out either it or --resolution.")
    grid = (
        RasterFile.open(Path(like), embeddings=False).grid.north_up()
        if like
        else _own_grid(region, predictors, resolution)
    )
    if grid.size > _MOST_CELLS or (grid.size > _CELLS_WITHOUT_ASKING and not yes):
        remedy = (
            f"The limit is {_MOST_CELLS:,.0f}; choose"
            if grid.size > _MOST_CELLS
            else "Add --yes to go ahead, or choose"
        )
        raise InputError(
            f"The map would have {grid.size:,} cells. {remedy} a coarser --resolution or a smaller --region."
        )
    return grid


def _own_grid(region: Region, predictors: Predictors, resolution: float | None) -> Grid:
    raster, scale = predictors.raster, min(predictors.recipe.scales, default=0.0)
    crs = None
    if raster is not None:
        first = raster.files[0].grid.north_up()
        if first.transform.b == first.transform.d == 0 and all(same_crs(f.grid.crs, first.crs) for f in raster.files):
            if np.isclose(
                resolution or max(scale, first.cell_metres), first.cell_metres, rtol=0.02 if resolution else 0.5
            ):
                return first.part(region.window(first))
            if parse_crs(first.crs).axis_info[0].unit_name == "metre":
                crs = first.crs
    crs = crs or _projection(region)
    step = resolution or resolution_for(region.spread.square_metres, max(scale, raster.cell_metres if raster else 10.0))
    return Grid.covering(region.bounds(crs), crs, step)


def _projection(region: Region) -> str:
    lon, lat, _ = region.spread
    lon = wrap_longitude(lon, lon[0])
    west, south, east, north = region.bounds(region.equal_area_crs)
    if np.ptp(lon) <= 6 and np.abs(lat).max() < 84:
        zone = int((lon.mean() + 180) // 6) % 60 + 1
        return f"EPSG:{(32600 if lat.mean() >= 0 else 32700) + zone}"
    if max(east - west, north - south) > 2 * EARTH_RADIUS:
        return "EPSG:6933"
    lon = wrap_longitude(lon)
    spans_conus = -126 < lon.min() < -110 and -85 < lon.max() < -66 and lat.min() > 24 and lat.max() < 50
    return "EPSG:5070" if spans_conus else region.equal_area_crs


def map_windows(grid: Grid, region: Region, predictors: Predictors) -> list[Window]:
    """The tiles that touch the region. They depend on the inputs alone, so that any run gives the same pixels."""
    height = width = _TILE if grid.cell_metres < 2000 else _TILE // 2
    raster = predictors.raster
    if raster is not None and raster.files[0].in_strips and same_crs(raster.files[0].grid.crs, grid.crs):
        # A strip is decoded whole, however little of it is wanted.
        height, width = max(height**2 // grid.width, 16), grid.width
    return [window for window in grid.windows(height, width) if region.touches(grid.part(window))]
