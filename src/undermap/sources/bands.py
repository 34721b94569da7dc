"""The bands that a raster on disk stores, and their pixels as they are stored."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import rasterio
from rasterio.errors import NotGeoreferencedWarning

from undermap.core.arrays import Array
from undermap.core.errors import InputError
from undermap.core.outputs import note_inputs
from undermap.geo.globe import WGS84
from undermap.geo.grid import Grid, Window

# As in NETCDF:"a.nc":z, GTIFF_DIR:1:a.tif, vrt://a.tif?bands=1 and /vsisubfile/0,a.tif.
_AROUND_A_FILE = re.compile(r'"|^vrt://|^/vsi\w+/(?:[\d_]+,)?|^[A-Z][A-Z\d_]+:(?:\d+:)?|:/*\w+$|\?.*')


@dataclass(frozen=True)
class Bands:
    """Some bands of one file."""

    path: Path
    grid: Grid
    indexes: tuple[int, ...]
    names: tuple[str | None, ...]
    in_strips: bool = False
    # In NetCDF, the variable that holds them, and the year of their step in time.
    variable: str = ""
    year: int | None = None

    def __str__(self) -> str:
        return f"{self.path}:{self.variable}" if self.variable else str(self.path)

    def take(self, *positions: int) -> Self:
        indexes, names = zip(*((self.indexes[at], self.names[at]) for at in positions), strict=True)
        return replace(self, indexes=indexes, names=names)

    @contextmanager
    def open(self) -> Iterator[rasterio.DatasetReader]:
        with rasterio.open(self.path) as file:
            yield file

    def pixels(self, file: rasterio.DatasetReader, window: Window, *, masked: bool = False) -> Array:
        span = ((window.row, window.row + window.height), (window.column, window.column + window.width))
        return file.read(self.indexes, window=span, masked=masked)


def bands_of(path: Path) -> Bands:
    with warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning), rasterio.open(path) as file:
        if file.driver == "VRT":
            note_inputs(_sources_of(file, {path}))
        grid = Grid(_crs_of(path, file), file.transform, file.height, file.width)
        return Bands(path, grid, tuple(file.indexes), file.descriptions, file.block_shapes[0][1] == file.width)


def _sources_of(virtual: rasterio.DatasetReader, seen: set[Path]) -> set[Path]:
    names = {part for name in virtual.files for part in (name, *_AROUND_A_FILE.split(name)) if part}
    for path in {Path(name).resolve() for name in names} - seen:
        seen.add(path)
        if path.suffix.lower() == ".vrt" and path.is_file():
            with rasterio.open(path) as inner:
                _sources_of(inner, seen)
    return seen


def _crs_of(path: Path, file: rasterio.DatasetReader) -> str:
    if file.crs:
        return file.crs.to_wkt()
    west, south, east, north = file.bounds
    # GMT grids, such as the USGS Vs30 map, are in degrees without saying so.
    if path.suffix.lower() == ".grd" and max(abs(west), abs(east)) <= 361 and max(abs(south), abs(north)) <= 91:
        return WGS84
    raise InputError(f"{path} does not say its coordinate system. Assign one, in QGIS or with gdal_edit -a_srs.")
