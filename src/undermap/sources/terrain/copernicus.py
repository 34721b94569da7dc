"""Copernicus DEM GLO-30, one tile a degree, from its public bucket."""

import math
import re
import threading
from functools import partial
from typing import Any

import numpy as np
from affine import Affine
from cachetools import LRUCache, cached

from undermap.core.arrays import Floats, groups
from undermap.core.sharing import shared_property
from undermap.geo.globe import METRES_PER_DEGREE, WGS84
from undermap.geo.grid import Bounds, Grid, Window
from undermap.sources.cog import HEADER_BYTES, Cog
from undermap.sources.keeping import DamagedError, checked
from undermap.sources.remote import Remote
from undermap.sources.services import service_url
from undermap.sources.terrain.dem import Dem, Sheet

_ROWS = 3600
# The columns of a tile, by the latitude that its edge nearer the equator stays under.
_COLUMNS = {50: 3600, 60: 2400, 70: 1800, 80: 1200, 85: 720, 90: 360}
_OVERVIEWS = 3
_PIXELS_PER_SCALE = 3
_BLOCK = 1024
_BYTES_PER_PIXEL = 2.5
# Tiles start half a pixel west and north of their whole degrees.
_SHIFT_DEGREES = 0.002
_TILE_LIST = "tileList.txt"
_PREFIX = "Copernicus_DSM_COG_10_"


class Copernicus(Dem):
    """Read from the coarsest overview that still has a few pixels across ``scale``."""

    cell_metres = METRES_PER_DEGREE / _ROWS

    def __init__(self, scale: float | None) -> None:
        self._scale = scale
        self._level = min(int(math.log2(max((scale or 0) / self.cell_metres / _PIXELS_PER_SCALE, 1))), _OVERVIEWS)
        self._remote = Remote(service_url("UNDERMAP_DEM"))
        self._sheets: dict[tuple[int, int], Sheet] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Copernicus, (self._scale,)

    def sheets(self, box: Bounds) -> list[Sheet]:
        west, south, east, north = box
        return [
            self._sheet(lat, (lon + 180) % 360 - 180)
            for lat in range(max(math.floor(south - _SHIFT_DEGREES), -90), min(math.floor(north), 89) + 1)
            for lon in range(math.floor(west), math.floor(east + _SHIFT_DEGREES) + 1)[:360]
        ]

    def download_bytes(self, lon: Floats, lat: Floats) -> int:
        """About the size of the blocks under these points, in tiles that have not been opened before."""
        side = min(_BLOCK, _ROWS >> self._level)
        per_degree, blocks = (_ROWS >> self._level) / side, 0
        lon, lat = (axis[np.isfinite(lon + lat)] for axis in (lon, lat))
        for at in groups(np.floor(lat), np.floor(lon)):
            name = _tile_name(math.floor(lat[at[0]]), math.floor(lon[at[0]]))
            if not self._remote.is_cached(f"{name}/{name}.tif", 0, HEADER_BYTES):
                blocks += len(groups(lat[at] % 1 * per_degree, lon[at] % 1 * per_degree))
        return int(blocks * side**2 * _BYTES_PER_PIXEL)

    @shared_property
    def _published(self) -> set[str]:
        return checked(_TILE_LIST, lambda afresh: _listed_tiles(self._remote.read_cached(_TILE_LIST), self._remote))

    def _sheet(self, lat: int, lon: int) -> Sheet:
        if (lat, lon) in self._sheets:
            return self._sheets[lat, lon]
        name = _tile_name(lat, lon)
        if name in self._published:
            path = f"{name}/{name}.tif"
            cog = Cog(f"{self._remote.root}/{path}", partial(self._remote.read_cached, path))
            level = min(self._level, len(cog.grids) - 1)
            sheet = Sheet(cog.grids[level], partial(_read, cog, level))
        else:
            # Open ocean has no tiles. Nor have Armenia and Azerbaijan, which lie in a box that holds no ocean.
            withheld = 36 <= lat < 48 and 43 <= lon < 55
            sheet = Sheet(self._nominal_grid(lat, lon), partial(_constant, np.nan if withheld else 0.0))
        return self._sheets.setdefault((lat, lon), sheet)

    def _nominal_grid(self, lat: int, lon: int) -> Grid:
        columns = next(count for limit, count in _COLUMNS.items() if abs(lat + 0.5) < limit)
        transform = Affine(1 / columns, 0, lon - 0.5 / columns, 0, -1 / _ROWS, lat + 1 + 0.5 / _ROWS)
        return Grid(WGS84, transform @ Affine.scale(2**self._level), _ROWS >> self._level, columns >> self._level)


def check_copernicus() -> str:
    remote = Remote(service_url("UNDERMAP_DEM"), attempts=1)
    _listed_tiles(remote.read(_TILE_LIST, 0, len(_tile_name(0, 0))), remote)
    return "the list of tiles is readable"


def _tile_name(lat: int, lon: int) -> str:
    return f"{_PREFIX}{'SN'[lat >= 0]}{abs(lat):02d}_00_{'WE'[lon >= 0]}{abs(lon):03d}_00_DEM"


def _listed_tiles(listing: bytes, remote: Remote) -> set[str]:
    # A tile that is not listed is taken for sea, so a wrong reply must not pass for a list.
    names = listing.decode(errors="replace").split()
    if not names or not all(map(re.compile(rf"{_PREFIX}[NS]\d\d_00_[EW]\d{{3}}_00_DEM").fullmatch, names)):
        raise DamagedError(f"{remote.root}/{_TILE_LIST} is not a list of DEM tiles. Give your own DEM with --dem.")
    return set(names)


def _constant(height: float, window: Window) -> Floats:
    return np.full((1, window.height, window.width), height, dtype=np.float32)


_block = cached(LRUCache(maxsize=48), condition=threading.Condition())(Cog.block)


def _read(cog: Cog, level: int, window: Window) -> Floats:
    heights = _constant(0.0, window)
    tall, wide = cog.block_shape(level)
    for row in range(window.row // tall, (window.row + window.height - 1) // tall + 1):
        for column in range(window.column // wide, (window.column + window.width - 1) // wide + 1):
            if (block := _block(cog, level, row, column)) is not None:
                extent = Window(row * tall, column * wide, tall, wide)
                shared = window.overlap(extent)
                heights[0, *shared.within(window)] = block[shared.within(extent)]
    return heights
