"""The archive's GeoTIFFs, read a block (all 64 bands of it) at a time."""

import os
import threading
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
lazy from compression.zstd import ZstdDecompressor, ZstdError

import numpy as np
from cachetools import LRUCache, cached

from undermap.core.arrays import Array
from undermap.core.cache import disk_cache
from undermap.core.embedding import EMBEDDING
from undermap.core.errors import ServiceError
from undermap.core.running import in_parallel, thread_count
from undermap.geo.grid import Window
from undermap.sources.archive.hosts import CONNECTIONS, Hosts
from undermap.sources.archive.level import HEADER_BYTES, Level, read_level
from undermap.sources.archive.ranges import read_ranges
from undermap.sources.remote import Remote
from undermap.sources.zones import Boxes, Share

# A full block is about 28 MB packed and 64 MB unpacked, so the whole process works on only a few at once.
_LARGE_BLOCK_PIXELS, _LARGE_AT_ONCE = 256**2, 4
_large_blocks = threading.BoundedSemaphore(_LARGE_AT_ONCE)
_unpacking = threading.BoundedSemaphore(min(os.process_cpu_count() or 1, 8))
# Neighbouring tiles of a map share blocks. Four full ones are kept in memory, or up to this many small ones.
_KEPT_BYTES, _KEPT_BLOCKS = 4 << 26, 64
_FILES_IN_ESTIMATE = 64


@dataclass(frozen=True)
class File:
    hosts: Hosts
    path: str
    epsg: int
    scale: float

    def level_at(self, remote: Remote) -> Level:
        return _level_at(self, remote.root)

    def level(self) -> Level:
        return self.hosts.first_to_answer(self.level_at, lambda remote: remote.is_cached(self.path, 0, HEADER_BYTES))


@cached(LRUCache(maxsize=512), condition=threading.Condition())
def _level_at(file: File, root: str) -> Level:
    remote = next(remote for remote in file.hosts.remotes if remote.root == root)
    return read_level(remote, file.path, file.epsg, file.scale)


@dataclass(frozen=True)
class Block:
    file: File
    level: Level = field(compare=False)
    window: Window

    @property
    def key(self) -> str:
        """It names the pixels, not the bytes' offsets, so it holds for every host."""
        layout = self.level.grid.transform.e, self.level.block_width, *self.window
        return f"{self.file.hosts.root}/{self.file.path} block {layout}"

    @property
    def is_large(self) -> bool:
        return self.window.height * self.window.width > _LARGE_BLOCK_PIXELS

    def download_bytes(self) -> int:
        return 0 if disk_cache().has(self.key) else sum(length for _, length in self.level.spans(self.window))

    def pixels(self, part: Window) -> Array:
        """The codes in ``part`` of the level, by band, row and column."""
        with _large_blocks if self.is_large else nullcontext():
            if self.file.hosts.is_url and (kept := disk_cache().get(self.key)):
                ends = np.cumsum([4 * EMBEDDING.width, *np.frombuffer(kept, "<u4", EMBEDDING.width)], dtype=int)
                return self.unpack(
                    [memoryview(kept)[ends[band] : ends[band + 1]] for band in range(EMBEDDING.width)], part
                )
            bands = self.file.hosts.first_to_answer(self._download)
            pixels = self.unpack(bands, part)
            if self.file.hosts.is_url:
                disk_cache().put(self.key, np.array([*map(len, bands)], "<u4").tobytes(), *bands)
            return pixels

    def _download(self, remote: Remote) -> list[memoryview]:
        level = self.file.level_at(remote)
        if (level.grid, level.table.shape) != (self.level.grid, self.level.table.shape):
            raise ServiceError(f"The hosts lay out {self.file.path} differently. Run the command again to resume.")
        return read_ranges(remote, self.file.path, level.spans(self.window))

    def unpack(self, bands: list[memoryview], part: Window) -> Array:
        # Coarse levels are padded to a full block. A stream stops at the last row wanted, and so skips the padding.
        row, column = part.row - self.window.row, part.column - self.window.column
        with _unpacking:
            pixels = np.empty((len(bands), part.height, part.width), np.int8)
            shape = (row + part.height, self.level.block_width)
            for band, packed in zip(pixels, bands, strict=True):
                band[:] = (
                    self._first_rows(packed, shape)[row:, column : column + part.width]
                    if packed
                    else EMBEDDING.nodata_code
                )
            return pixels

    def _first_rows(self, packed: memoryview, shape: tuple[int, int]) -> Array:
        size = shape[0] * shape[1]
        try:
            if len(unpacked := ZstdDecompressor().decompress(packed, size)) < size:
                raise ZstdError("a block ends early")
        except ZstdError as error:
            raise ServiceError(f"{self.file.hosts.root}/{self.file.path} is damaged: {error}.") from None
        return np.frombuffer(unpacked, np.int8).reshape(shape)


@cached(
    LRUCache(_KEPT_BYTES, getsizeof=lambda pixels: max(pixels.nbytes, _KEPT_BYTES // _KEPT_BLOCKS)),
    condition=threading.Condition(),
)
def _kept_pixels(block: Block) -> Array:
    return block.pixels(block.window)


def read_files(files: list[tuple[File, Boxes]], *, mapping: bool) -> Iterator[Share]:
    """A map keeps whole blocks for the next tile; points unpack only the part that they need."""

    def share(task: tuple[Block, Boxes]) -> Share:
        block, boxes = task
        part = boxes.window(block.level.grid, block.window)
        if mapping:
            row, column = part.row - block.window.row, part.column - block.window.column
            pixels = _kept_pixels(block)[:, row : row + part.height, column : column + part.width]
        else:
            pixels = block.pixels(part)
        with _unpacking:
            return boxes.share(block.level.grid, part, pixels)

    tasks = _blocks_under(files)
    large = any(block.is_large for block, _ in tasks)
    threads = _LARGE_AT_ONCE if large else _waiting_threads(files)
    return in_parallel(share, tasks, None if mapping or not tasks else "Reading embeddings", threads=threads)


def files_download_bytes(files: list[tuple[File, Boxes]]) -> int:
    """Exact for a few files; for many, scaled up from the headers of an even sample."""
    sample = files[:: len(files) // _FILES_IN_ESTIMATE + 1]
    sampled = sum(block.download_bytes() for block, _ in _blocks_under(sample))
    return sampled * len(files) // max(len(sample), 1)


def _blocks_under(files: list[tuple[File, Boxes]]) -> list[tuple[Block, Boxes]]:
    levels = in_parallel(File.level, [file for file, _ in files], threads=_waiting_threads(files))
    return [
        (Block(file, level, window), touching)
        for level, (file, boxes) in zip(levels, files, strict=True)
        for window, touching in boxes.by_block(level.grid, level.block_height, level.block_width)
    ]


def _waiting_threads(files: list[tuple[File, Boxes]]) -> int:
    return CONNECTIONS if any(file.hosts.is_url for file, _ in files) else thread_count()
