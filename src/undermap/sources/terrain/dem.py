"""Elevation as a set of sheets: the size of their cells on the ground, and means over squares that span several."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
from rasterio.warp import transform_bounds

from undermap.core.arrays import Array, Floats
from undermap.core.errors import InputError
from undermap.core.progress import notice
from undermap.geo.globe import METRES_PER_DEGREE, WGS84, parse_crs, reproject, wrap_longitude
from undermap.geo.grid import Bounds, Grid, Window, bounds_around
from undermap.sources.rasters import RasterFile, raster_paths
from undermap.sources.squares import CHUNK, WHOLE, ReadWindow, sum_squares

_FOOT = 0.3048
_EQUATORIAL_RADIUS = 6_378_137.0
_ECCENTRICITY_SQUARED = 0.00669437999014
# A projection that stretches less than this is taken at face value, as every GIS takes it.
_TOLERATED_STRETCH = 0.05


@dataclass(frozen=True, eq=False)
class Sheet:
    """``read`` gives a window's metres as one band of float32, with NaN for nodata."""

    grid: Grid
    read: ReadWindow


class Dem(ABC):
    cell_metres: float
    is_one_sheet = False

    @abstractmethod
    def sheets(self, box: Bounds) -> list[Sheet]:
        """The sheets that may touch a box of degrees, best first. Its longitudes may pass 180."""

    def download_bytes(self, lon: Floats, lat: Floats) -> int:
        return 0

    def means(
        self, home: Sheet, rows: Floats, columns: Floats, heights: Floats, widths: Floats
    ) -> tuple[Floats, Floats]:
        """The mean elevation of squares given in the cells of ``home``, and the share of each that has values."""
        means, shares = _on_sheet(home, rows, columns, heights, widths)
        short = np.flatnonzero(shares < WHOLE)
        if len(short) and not self.is_one_sheet:
            lon, lat = reproject(*home.grid.to_map(rows[short], columns[short]), home.grid.crs, WGS84)
            tall, wide = cell_sides(home.grid, rows[short], columns[short])
            tall, wide = tall * heights[short], wide * widths[short]
            for sheet in self.sheets(box_around(lon, lat, max(tall.max(), wide.max()))):
                if sheet is home:
                    continue
                row, column = sheet.grid.to_cells(lon, lat)
                cell_tall, cell_wide = cell_sides(sheet.grid, row, column)
                more, share = _on_sheet(sheet, row, column, tall / cell_tall, wide / cell_wide)
                # Cells may straddle the edge of another sheet, so a further one stands only for what is still lacking.
                share = np.minimum(share, 1 - shares[short])
                shares[short] += share
                means[short] += (more - means[short]) * share / np.maximum(shares[short], 1e-12)
        # Rounding to the precision of the elevations keeps flat ground exactly flat.
        return np.where(shares > 1 - WHOLE, means, np.nan).astype(np.float32), shares


def box_around(lon: Floats, lat: Floats, metres: float) -> Bounds:
    lon, reach = wrap_longitude(lon, lon[0]), metres / METRES_PER_DEGREE
    across = min(reach / max(np.cos(np.radians(np.abs(lat).max())), 1e-6), 180)
    return bounds_around(lon, lat, across, reach)


def _on_sheet(sheet: Sheet, rows: Floats, columns: Floats, heights: Floats, widths: Floats) -> tuple[Floats, Floats]:
    """Means, which are 0 where there are none, and shares."""
    sums, areas = np.zeros((len(rows), 1)), np.zeros(len(rows))
    squares = rows, columns, heights / 2, widths / 2
    sum_squares(sheet.grid, sheet.read, squares, sums, areas, chunk=(CHUNK, CHUNK), side=4 * CHUNK)
    # A square has no size on a sheet whose projection does not reach it.
    return sums[:, 0] / np.maximum(areas, 1e-12), np.divide(areas, heights * widths, out=areas, where=areas > 0)


class DemFiles(Dem):
    """The user's own elevations: a raster, or a folder of them. Where files overlap, the finest comes first."""

    def __init__(self, path: Path) -> None:
        files = RasterFile.open_all(path, "heights")
        files[0].require_one_variable()
        files.sort(key=lambda file: round(file.grid.cell_metres, 3))
        if layered := next((file for file in files if len(file.band_names) > 2), None):
            raise InputError(
                f"{layered.path} has {len(layered.band_names)} bands. Give --dem a raster of elevations alone."
            )
        units = [_height_unit(file) for file in files]
        if None in units:
            notice(
                f"{path} is projected in feet, but states no unit for its heights, so they are read as metres. "
                "If they are feet, say so with: gdal_edit -units ft"
            )
        self._sheets = [Sheet(files[n].grid, partial(_read, files, n, unit or 1.0)) for n, unit in enumerate(units)]
        self._boxes = np.array([transform_bounds(file.grid.crs, WGS84, *file.grid.bounds) for file in files])
        self.cell_metres = max(middle_cell(file.grid)[0] for file in files)
        self.is_one_sheet = len(files) == 1

    def sheets(self, box: Bounds) -> list[Sheet]:
        if self.is_one_sheet:
            return self._sheets
        west, south, east, north = self._boxes.T
        east = np.where(east < west, east + 360, east)
        apart = np.abs(wrap_longitude((west + east - box[0] - box[2]) / 2))
        near = (2 * apart <= east - west + box[2] - box[0]) & (south <= box[3]) & (north >= box[1])
        return [self._sheets[index] for index in np.flatnonzero(near)]


def _height_unit(file: RasterFile) -> float | None:
    """Metres in one unit of height; None if the file leaves room for doubt."""
    axes = parse_crs(file.grid.crs).axis_info
    if len(axes) == 3:
        return axes[2].unit_conversion_factor
    with file.parts[0].open() as dataset:
        unit = (dataset.units[0] or "").lower()
    if unit:
        return _FOOT if any(word in unit for word in ("ft", "foot", "feet")) else {"cm": 0.01, "dm": 0.1}.get(unit, 1.0)
    return None if "foot" in axes[0].unit_name.lower() else 1.0


def _read(files: list[RasterFile], index: int, unit: float, window: Window) -> Floats:
    heights = files[index].read_uncovered(window, 1, files[:index])
    return heights * np.float32(unit)


def recorded_path(text: str) -> Path:
    """The DEM that a model file names. Other formats and network paths could reach a host of its author's choice."""
    if not text.replace("\\", "/").startswith(("//", "/vsi", "/??")):
        path = Path(text)
        if path.is_absolute() and path.exists() and all(map(_is_plain_tiff, raster_paths(path))):
            return path
    raise InputError(f"The model was fitted with the DEM {text!r}. Give it, or a copy, with --dem.")


def _is_plain_tiff(path: Path) -> bool:
    if not path.is_file() or any(Path(f"{path}{mask}").exists() for mask in (".msk", ".MSK")):
        return False
    with path.open("rb") as file:
        return file.read(4) in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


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
