"""One band of a Cloud-Optimized GeoTIFF on a server, read block by block through the disk cache."""

import asyncio
import threading
import zlib
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from affine import Affine
from async_tiff import TIFF

from undermap.core.arrays import Array
from undermap.core.errors import ServiceError, UndermapError
from undermap.geo.grid import Grid

HEADER_BYTES = 65536
_PIXEL_IS_POINT = 2
# Threads that want the same bytes take turns, so the later ones find them in the cache.
_TURNS = [threading.Lock() for _ in range(4096)]


class Cog:
    """``read(start, end)`` gives the file's bytes. ``grids`` holds the full resolution, then each overview."""

    def __init__(self, name: str, read: Callable[[int, int], bytes]) -> None:
        self._store = _Store(name, read)
        self._levels = self._store.wait(lambda: TIFF.open("", store=self._store, prefetch=HEADER_BYTES)).ifds
        first = self._levels[0]
        keys = first.geo_key_directory
        if not (keys and first.tile_width and first.model_tiepoint and first.model_pixel_scale):
            raise ServiceError(f"{name} is not a tiled GeoTIFF, so the service has changed or is faulty.")
        transform = Affine.translation(*first.model_tiepoint[3:5]) @ Affine.scale(
            first.model_pixel_scale[0], -first.model_pixel_scale[1]
        )
        if keys.raster_type == _PIXEL_IS_POINT:
            transform @= Affine.translation(-0.5, -0.5)
        self.grids = [
            Grid(
                f"EPSG:{keys.projected_type or keys.geographic_type}",
                transform
                @ Affine.scale(first.image_width / level.image_width, first.image_height / level.image_height),
                level.image_height,
                level.image_width,
            )
            for level in self._levels
        ]

    def block_shape(self, level: int) -> tuple[int, int]:
        return self._levels[level].tile_height, self._levels[level].tile_width

    def block(self, level: int, row: int, column: int) -> Array | None:
        """The pixels of one block, or None if the file leaves it out as empty."""
        start, end = self._levels[level].tile_byte_range(column, row)
        if start == end:
            return None

        async def decode() -> Array:
            tile = await self._levels[level].fetch_tile(column, row)
            if (bits := self._levels[level].bits_per_sample[0]) % 8:
                return _unpack(zlib.decompress(tile.compressed_bytes), bits, *self.block_shape(level))
            return np.asarray(await tile.decode()).reshape(self.block_shape(level))

        return self._store.wait(decode)


def _unpack(packed: bytes, bits: int, height: int, width: int) -> Array:
    """The Planetary Computer packs Sentinel-2 into 15 bits a pixel, which async-tiff cannot decode."""
    rows = np.pad(np.frombuffer(packed, dtype=np.uint8).reshape(height, -1), ((0, 0), (0, 2))).astype(np.int32)
    first, skipped = np.divmod(np.arange(width, dtype=np.int32) * bits, 8)
    spans = rows[:, first] << 16 | rows[:, first + 1] << 8 | rows[:, first + 2]
    return (spans >> (24 - bits - skipped) & (2**bits - 1)).astype(np.uint16)


class _Store:
    """What async-tiff reads from, and the way back from its coroutines."""

    def __init__(self, name: str, read: Callable[[int, int], bytes]) -> None:
        self.name, self._read = name, read
        self._failure: UndermapError | None = None

    async def get_range_async(self, path: str, *, start: int, end: int) -> bytes:
        try:
            with _TURNS[hash((self.name, start)) % len(_TURNS)]:
                return self._read(start, end)
        except UndermapError as error:
            self._failure = error
            raise

    async def get_ranges_async(self, path: str, *, starts: Sequence[int], ends: Sequence[int]) -> list[bytes]:
        return [await self.get_range_async(path, start=a, end=b) for a, b in zip(starts, ends, strict=True)]

    def wait(self, begin: Callable[[], Awaitable[Any]]) -> Any:
        async def finish() -> Any:
            return await begin()

        try:
            # A thread of its own, because a notebook's thread already runs an event loop.
            with ThreadPoolExecutor(1) as pool:
                return pool.submit(asyncio.run, finish()).result()
        except Exception as error:  # async-tiff wraps whatever its store raises
            raise self._failure or ServiceError(f"{self.name} cannot be decoded: {error}") from None
