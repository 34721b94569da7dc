"""The user's own elevations: a raster, or a folder of them."""

from functools import partial
from pathlib import Path

import numpy as np
import rasterio
from rasterio.warp import transform_bounds

from undermap.core.arrays import Floats
from undermap.core.errors import InputError
from undermap.core.progress import notice
from undermap.geo.globe import WGS84, parse_crs, wrap_longitude
from undermap.geo.grid import Bounds, Window
from undermap.sources.raster_file import RasterFile, raster_paths
from undermap.sources.terrain.dem import Dem, Sheet
from undermap.sources.terrain.ground import middle_cell

_FOOT = 0.3048
# No ground lies this far from sea level, but the usual undeclared nodata values do.
_LOWEST, _HIGHEST = -9998.0, 32000.0


class DemFiles(Dem):
    """Where files overlap, the finest comes first."""

    def __init__(self, path: Path) -> None:
        files = [RasterFile.open(file, embeddings=False) for file in raster_paths(path)]
        files.sort(key=lambda file: round(file.grid.cell_metres, 3))
        if layered := next((file for file in files if len(file.bands) > 2), None):
            raise InputError(f"{layered.path} has {len(layered.bands)} bands. Give --dem a raster of elevations alone.")
        units = [_height_unit(file) for file in files]
        if None in units:
            notice(
                f"{path} is projected in feet, but states no unit for its heights, so they are read as metres. "
                "If they are feet, say so with: gdal_edit -units ft"
            )
        self._sheets = [Sheet(f.grid, partial(_read, f, unit or 1.0)) for f, unit in zip(files, units, strict=True)]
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
    with rasterio.open(file.path) as dataset:
        unit = (dataset.units[0] or "").lower()
    if unit:
        return _FOOT if any(word in unit for word in ("ft", "foot", "feet")) else {"cm": 0.01, "dm": 0.1}.get(unit, 1.0)
    return None if "foot" in axes[0].unit_name.lower() else 1.0


def _read(file: RasterFile, unit: float, window: Window) -> Floats:
    heights = file.read(window, (1,))[0]
    return np.where((heights >= _LOWEST) & (heights <= _HIGHEST), heights * np.float32(unit), np.float32(np.nan))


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
