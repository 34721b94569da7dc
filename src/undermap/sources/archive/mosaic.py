"""The Zarr mosaic, whose small chunks suit scattered 10 m places. It may hold the pixel next to the files' own."""

import asyncio
import hashlib
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from datetime import date
from functools import partial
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
from undermap.core.errors import ServiceError
from undermap.core.progress import notice
from undermap.core.running import in_parallel
from undermap.core.sharing import lock_for
from undermap.sources.keeping import DamagedError, checked, kept, on_trial
from undermap.sources.remote import RESUME_ADVICE, NotFoundError, Remote

_CHUNKS_AT_ONCE = 32
# When this many shards have failed, no more are asked for.
_MOST_FAILURES = 8
# Codes pack to about this share of their size.
_PACKED = 0.45
# zarr's own pool has a thread a core, too few to wait on a network with.
_waiting = ThreadPoolExecutor(_CHUNKS_AT_ONCE)


class Mosaic:
    """Everything about the layout comes from the mosaic's own metadata."""

    def __init__(self, remote: Remote) -> None:
        self._root, self._store = remote.root, _Store(remote)
        self.failures: dict[tuple[int, ...], ServiceError] = {}
        if not checked(remote.root, self._open):
            raise NotFoundError(f"{remote.root} holds no mosaic.")

    def _open(self, afresh: bool) -> bool:
        self._store.forget()
        try:
            group: Any = zarr.open_group(self._store, mode="r", zarr_format=3, use_consolidated=False)
            self._array, self.years = group["embeddings"], group["time"][:].tolist()
            self._transform = Affine(*group.attrs["spatial:transform"][:6])
            layout = group.attrs["proj:code"], self._array.dtype, self._array.fill_value, self._array.shape[:-2]
        except FileNotFoundError:
            return False
        except (ValueError, KeyError, TypeError) as error:
            raise DamagedError(f"{self._root} is not a mosaic of embeddings: {error!r}.") from None
        if layout != ("EPSG:4326", np.int8, EMBEDDING.nodata_code, (len(self.years), EMBEDDING.width)):
            raise DamagedError(f"{self._root} is not a mosaic of int8 embeddings in degrees, but {layout}.")
        if not all(self.years):
            raise DamagedError(f"{self._root} lacks its list of years.")
        return True

    def codes_at(self, lon: Floats, lat: Floats, years: Ints, label: str | None = None) -> Array:
        """Nodata where the mosaic has nothing, and where a shard has failed, which ``failures`` then records."""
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
        shard = tuple((cells[:, 0] // np.take(self._array.shards or self._array.chunks, [0, -2, -1])).tolist())

        def fetch() -> bytes:
            if shard in self.failures or len(self.failures) >= _MOST_FAILURES:
                raise ServiceError(f"Several parts of {self._root} have failed.")
            return checked(f"A part of {self._root}", partial(self._unpack, cells)).tobytes()

        shape = cells.shape[1], EMBEDDING.width
        try:
            return kept(self._key(cells), fetch, lambda data: np.frombuffer(data, np.int8).reshape(shape))
        except ServiceError as error:
            with lock_for(self._root):
                is_first = not self.failures
                self.failures.setdefault(shard, error)
            if is_first:
                reason = str(error).replace(RESUME_ADVICE, "")
                notice(f"Reading the archive's files, a larger download, where its mosaic fails. {reason}")
            return np.full(shape, EMBEDDING.nodata_code, np.int8)

    def _unpack(self, cells: Ints, afresh: bool) -> Array:
        if afresh:
            self._store.forget()
        (layer, top, left), (_, bottom, right) = cells.min(axis=1).tolist(), cells.max(axis=1).tolist()
        return self._array[layer, :, top : bottom + 1, left : right + 1][:, cells[1] - top, cells[2] - left].T


class _Store(MemoryStore):
    """Gives zarr the checked, retried and cached reads of a Remote."""

    def __init__(self, remote: Remote) -> None:
        super().__init__(read_only=True)
        self._remote = remote
        # The chunks of a shard share its table.
        shared: LRUCache[Any, bytes] = LRUCache(1 << 22, getsizeof=lambda data: len(data) + 256)
        self._shared = cached(shared, condition=threading.Condition())(remote.read)

    def forget(self) -> None:
        self._shared.cache_clear()

    async def get(self, key: str, prototype: Any = None, byte_range: Any = None) -> Any:
        read = partial(copy_context().run, self._read, key, byte_range)
        data = await asyncio.get_running_loop().run_in_executor(_waiting, read)
        return None if data is None else prototype.buffer.from_bytes(data)

    def _read(self, key: str, part: Any) -> bytes | None:
        if part is not None and not isinstance(part, SuffixByteRequest):
            # A chunk that its shard's table lists must be there.
            return self._remote.read_cached(key, part.start, part.end)
        # Metadata, or a shard's table. An empty shard is absent, and that is believed for the day.
        start, name = -part.suffix if part else 0, f"{self._remote.root}/{key}"
        absent, read = f"{name} is absent on {date.today()}", partial(self._shared, key, start)
        try:
            if disk_cache().has(absent):
                return on_trial(absent, read) or None
            return on_trial(f"{name}#{start}-None", read)
        except NotFoundError:
            return on_trial(absent, bytes) or None
