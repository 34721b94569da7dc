"""The Zarr mosaic, whose small chunks suit scattered 10 m places. It may hold the pixel next to the files' own."""

import asyncio
import hashlib
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import zarr
from affine import Affine
from cachetools import LRUCache, cached
from zarr.abc.store import SuffixByteRequest
from zarr.storage import MemoryStore

from undermap.core.arrays import Array, Floats, Ints, groups
from undermap.core.cache import disk_cache
from undermap.core.embedding import EMBEDDING
from undermap.core.errors import ServiceError, UndermapError
from undermap.core.running import in_parallel
from undermap.sources.remote import NotFoundError, Remote
from undermap.sources.services import kept

_CHUNKS_AT_ONCE = 32
# Codes pack to about this share of their size.
_PACKED = 0.45
# zarr's own pool has a thread a core, too few to wait on a network with.
_waiting = ThreadPoolExecutor(_CHUNKS_AT_ONCE)


class Mosaic:
    """Everything about the layout comes from the mosaic's own metadata."""

    def __init__(self, remote: Remote) -> None:
        self._root = remote.root
        try:
            group: Any = zarr.open_group(_Store(remote), mode="r", zarr_format=3, use_consolidated=False)
            self._array, self.years = group["embeddings"], group["time"][:].tolist()
            self._transform = Affine(*group.attrs["spatial:transform"][:6])
            layout = group.attrs["proj:code"], self._array.dtype, self._array.fill_value, self._array.shape[:-2]
        except FileNotFoundError:
            raise NotFoundError(f"{remote.root} holds no mosaic.") from None
        except (ValueError, KeyError, TypeError) as error:
            raise ServiceError(f"{remote.root} is not a mosaic of embeddings: {error!r}.") from None
        if layout != ("EPSG:4326", np.int8, EMBEDDING.nodata_code, (len(self.years), EMBEDDING.width)):
            raise ServiceError(f"{remote.root} is not a mosaic of int8 embeddings in degrees, but {layout}.")

    def codes_at(self, lon: Floats, lat: Floats, years: Ints, label: str | None = None) -> Array:
        codes = np.full((len(lon), EMBEDDING.width), EMBEDDING.nodata_code, np.int8)
        chunks = list(self._by_chunk(lon, lat, years))
        replies = in_parallel(self._codes_in, [cells for _, cells in chunks], label, threads=_CHUNKS_AT_ONCE)
        for found, (places, _) in zip(replies, chunks, strict=True):
            codes[places] = found
        return codes

    def download_bytes(self, lon: Floats, lat: Floats, years: Ints) -> int:
        wanted = sum(not disk_cache().has(self._key(cells)) for _, cells in self._by_chunk(lon, lat, years))
        return int(wanted * np.prod(self._array.chunks[1:]) * _PACKED)

    def _by_chunk(self, lon: Floats, lat: Floats, years: Ints) -> Iterator[tuple[Ints, Ints]]:
        """The places in each chunk, and their layers, rows and columns."""
        t, (rows, columns), (height, width) = self._transform, self._array.shape[-2:], self._array.chunks[-2:]
        layer = np.select([years == year for year in self.years], range(len(self.years)), -1)
        cells = np.floor([layer, (lat - t.f) / t.e, (lon - t.c) % 360 / t.a]).astype(np.int64)
        inside = np.flatnonzero((cells >= 0).all(axis=0) & (cells[1] < rows) & (cells[2] < columns))
        layer, row, column = cells[:, inside]
        for members in groups(layer * rows + row // height, column // width):
            yield inside[members], cells[:, inside[members]]

    def _key(self, cells: Ints) -> str:
        return f"{self._root} pixels {hashlib.sha256(cells.tobytes()).hexdigest()}"

    def _codes_in(self, cells: Ints) -> Array:
        """The few pixels wanted are kept beside their chunk, which spares a repeated run from unpacking it."""
        stored = kept(self._key(cells), lambda: self._unpack(cells).tobytes())
        return np.frombuffer(stored, np.int8).reshape(-1, EMBEDDING.width)

    def _unpack(self, cells: Ints) -> Array:
        (layer, top, left), (_, bottom, right) = cells.min(axis=1).tolist(), cells.max(axis=1).tolist()
        try:
            window = self._array[layer, :, top : bottom + 1, left : right + 1]
        except UndermapError:
            raise
        except (ValueError, RuntimeError) as error:
            raise ServiceError(f"{self._root} is damaged at row {top}, column {left}: {error}") from None
        return window[:, cells[1] - top, cells[2] - left].T


class _Store(MemoryStore):
    """Gives zarr the checked, retried and cached reads of a Remote."""

    def __init__(self, remote: Remote) -> None:
        super().__init__(read_only=True)
        self._remote = remote

    async def get(self, key: str, prototype: Any = None, byte_range: Any = None) -> Any:
        data = await asyncio.get_running_loop().run_in_executor(_waiting, self._read, key, byte_range)
        return None if data is None else prototype.buffer.from_bytes(data)

    def _read(self, key: str, part: Any) -> bytes | None:
        if isinstance(part, SuffixByteRequest):
            return _read_if_present(self._remote, key, -part.suffix, None)
        if part is None or not part.start:
            return _read_if_present(self._remote, key, 0, part and part.end)
        # A chunk that its shard's table lists must be there.
        return self._remote.read_cached(key, part.start, part.end)


@cached(LRUCache(1 << 22, getsizeof=lambda data: len(data or "") + 256), condition=threading.Condition())
def _read_if_present(remote: Remote, path: str, start: int, end: int | None) -> bytes | None:
    """Metadata, and a shard's table, which its chunks share. An empty shard is absent, and that is kept too."""
    absent = f"{remote.root}/{path} is absent"
    if disk_cache().has(absent):
        return None
    try:
        return remote.read_cached(path, start, end)
    except NotFoundError:
        disk_cache().put(absent, b"")
        return None
