"""How large a grid's cells are on the ground, and which way they face."""

from functools import lru_cache

import numpy as np

from undermap.core.arrays import Array, Floats
from undermap.geo.globe import WGS84, parse_crs, reproject, wrap_longitude
from undermap.geo.grid import Grid

_EQUATORIAL_RADIUS = 6_378_137.0
_ECCENTRICITY_SQUARED = 0.00669437999014
# A projection that stretches less than this is taken at face value, as every GIS takes it.
_TOLERATED_STRETCH = 0.05


def cell_steps(grid: Grid, rows: Floats, columns: Floats) -> tuple[Array, Array]:
    """One step down a column and one along a row, at each position, as metres east + 1j * metres north."""
    crs, t = parse_crs(grid.crs), grid.transform
    unit = crs.axis_info[0].unit_conversion_factor
    if crs.is_geographic:
        east, north = _metres_per_radian(grid.to_map(rows, columns)[1] * unit)
        return (t.b * east + 1j * t.e * north) * unit, (t.a * east + 1j * t.d * north) * unit
    if _is_stretched(grid):
        return _measured_steps(grid, rows, columns)
    return np.full(len(rows), complex(t.b, t.e) * unit), np.full(len(rows), complex(t.a, t.d) * unit)


def cell_sides(grid: Grid, rows: Floats, columns: Floats) -> tuple[Floats, Floats]:
    """The height and width of a cell in metres."""
    down, across = cell_steps(grid, rows, columns)
    return np.abs(down), np.abs(across)


@lru_cache(maxsize=4096)
def middle_cell(grid: Grid) -> tuple[float, float]:
    height, width = cell_sides(grid, np.array([grid.height / 2]), np.array([grid.width / 2]))
    return float(height[0]), float(width[0])


def _metres_per_radian(latitude: Floats) -> tuple[Floats, Floats]:
    flattening = 1 - _ECCENTRICITY_SQUARED * np.sin(latitude) ** 2
    normal = _EQUATORIAL_RADIUS / np.sqrt(flattening)
    return normal * np.abs(np.cos(latitude)), normal * (1 - _ECCENTRICITY_SQUARED) / flattening


def _measured_steps(grid: Grid, rows: Floats, columns: Floats) -> tuple[Array, Array]:
    def step(down: float, across: float) -> Array:
        lon, lat = reproject(*grid.to_map(rows - down, columns - across), grid.crs, WGS84)
        next_lon, next_lat = reproject(*grid.to_map(rows + down, columns + across), grid.crs, WGS84)
        east, north = _metres_per_radian(np.radians(lat + next_lat) / 2)
        return np.radians(wrap_longitude(next_lon - lon)) * east + 1j * np.radians(next_lat - lat) * north

    with np.errstate(invalid="ignore"):
        return step(0.5, 0), step(0, 0.5)


@lru_cache(maxsize=4096)
def _is_stretched(grid: Grid) -> bool:
    quarters = np.array([0.25, 0.5, 0.75])
    down, _ = _measured_steps(grid, grid.height * quarters, grid.width * quarters)
    return bool((np.abs(np.abs(down) / grid.cell_metres - 1) > _TOLERATED_STRETCH).any())
