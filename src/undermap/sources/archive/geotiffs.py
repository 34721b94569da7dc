"""The archive's GeoTIFFs, read a block (all its bands) at a time."""

import math
import os
import threading
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Any
lazy from compression.zstd import ZstdDecompressor, ZstdError

import numpy as np
from cachetools import LRUCache, cached
from tifffile import COMPRESSION, PLANARCONFIG, PREDICTOR

from undermap.core.arrays import Array, Ints
from undermap.core.cache import disk_cache
from undermap.core.embedding import EMBEDDING
from undermap.core.errors import InputError, ServiceError
from undermap.core.running import in_parallel, thread_count
from undermap.geo.grid import Grid, Window
from undermap.sources.archive.index import Hosts
from undermap.sources.cog import block_table, open_header, transform_of
from undermap.sources.keeping import DamagedError, checked, recalled
from undermap.sources.remote import Remote
from undermap.sources.utm import Boxes, Share

# The directories and block tables of an official file take about 90 kB.
_HEADER_BYTES = 1 << 17

_CODING = (EMBEDDING.width, np.int8, PLANARCONFIG.SEPARATE, COMPRESSION.ZSTD, PREDICTOR.NONE, True)
# A full block is about 28 MB packed and 64 MB unpacked, so the whole process works on only a few at once.
_LARGE_BLOCK_PIXELS, _LARGE_AT_ONCE = 256**2, 4
_large_blocks = threading.BoundedSemaphore(_LARGE_AT_ONCE)
_unpacking = threading.BoundedSemaphore(min(os.process_cpu_count() or 1, 8))
# Neighbouring tiles of a map share blocks. Four full ones are kept in memory, or up to this many small ones.
_KEPT_BYTES, _KEPT_BLOCKS = 4 << 26, 64
_FILES_IN_ESTIMATE = 64
# Requests to wait on at once. Latency, not bandwidth, limits small reads from an object store.
_CONNECTIONS = 64


@dataclass(frozen=True)
class Level:
    """One level of a file, as its header describes it: where its pixels lie, and where their bytes do."""

    grid: Grid
    block_height: int
    block_width: int
    # Offset and length, by band, block row and block column.
    table: Ints

    def spans(self, block: Window) -> list[tuple[int, int]]:
        """The offset and length of each band of a block. A block with no data may have length 0."""
        bands = self.table[:, block.row // self.block_height, block.column // self.block_width]
        return [(offset, length) for offset, length in bands.tolist()]


def _page_for(pages: Any, fewest_columns: float) -> Any:
    """The narrowest page with this many columns. Parsing pages is slow, so the one that it should be is tried first."""
    width = pages.first.imagewidth
    halvings = max(math.floor(math.log2(width / fewest_columns)), 0)
    with suppress(IndexError):
        if (page := pages[halvings]).imagewidth << halvings == width and not page.is_mask:
            return page
    if not all(page.imagewidth for page in pages):
        raise ValueError("one of its levels is blank")
    wide_enough = (page for page in pages if page.imagewidth >= fewest_columns and not page.is_mask)
    return min(wide_enough, key=lambda page: page.imagewidth, default=pages.first)


@dataclass(frozen=True)
class File:
    hosts: Hosts
    path: str
    epsg: int
    scale: float

    @cached(LRUCache(maxsize=512), key=lambda self, remote: (self, remote.root), condition=threading.Condition())
    def level_at(self, remote: Remote) -> Level:
        return checked(f"{remote.root}/{self.path}", lambda afresh: self.read_level(remote))

    def read_level(self, remote: Remote) -> Level:
        """The coarsest level that is no coarser than the scale, or else the finest."""
        name = f"{remote.root}/{self.path}"
        with open_header(name, partial(remote.read_cached, self.path), _HEADER_BYTES) as file:
            full = file.pages.first
            grid = Grid(f"EPSG:{self.epsg}", transform_of(full.tags), full.imagelength, full.imagewidth)
            chosen = _page_for(file.pages, grid.transform.a * full.imagewidth / self.scale - 1e-6)
            table = block_table(chosen)
            coding = chosen.samplesperpixel, chosen.dtype, chosen.planarconfig, chosen.compression, chosen.predictor
            if (*coding, chosen.is_tiled) != _CODING:
                raise InputError(
                    f"{name} is not stored as the archive's files are ({EMBEDDING.width} separate int8 bands in "
                    "ZSTD tiles). Give --embeddings the file itself, or a folder without the index."
                )
            table = table.reshape(EMBEDDING.width, *chosen.chunked[-2:], 2)
        return Level(grid.resized(chosen.imagelength, chosen.imagewidth), chosen.tilelength, chosen.tilewidth, table)

    def level(self) -> Level:
        return self.hosts.first_to_answer(self.level_at, lambda remote: remote.is_cached(self.path, 0, _HEADER_BYTES))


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
            if self.file.hosts.is_url and (pixels := recalled(self.key, partial(self._from_entry, part))) is not None:
                return pixels
            return self.file.hosts.first_to_answer(
                lambda remote: checked(f"{remote.root}/{self.file.path}", partial(self._download, part, remote))
            )

    def _from_entry(self, part: Window, stored: bytes) -> Array:
        ends = np.cumsum([4 * EMBEDDING.width, *np.frombuffer(stored, "<u4", EMBEDDING.width)], dtype=int)
        if ends[-1] != len(stored):
            raise ValueError("the bands do not fill the entry")
        return self.unpack([memoryview(stored)[start:end] for start, end in pairwise(ends)], part)

    def _download(self, part: Window, remote: Remote, afresh: bool) -> Array:
        # A block that makes no sense may be the fault of the header that led to it.
        level = self.file.read_level(remote) if afresh else self.file.level_at(remote)
        if (level.grid, level.table.shape) != (self.level.grid, self.level.table.shape):
            raise ServiceError(f"The hosts lay out {self.file.path} differently. Run the command again to resume.")
        bands = remote.read_ranges(self.file.path, level.spans(self.window))
        pixels = self.unpack(bands, part, to_the_end=remote.is_url)
        if remote.is_url:
            disk_cache().put(self.key, np.array([*map(len, bands)], "<u4").tobytes(), *bands)
        return pixels

    def unpack(self, bands: list[memoryview], part: Window, *, to_the_end: bool = False) -> Array:
        # Coarse levels are padded to a full block. A stream stops at the last row wanted, and so skips the padding.
        rows, columns = part.within(self.window)
        count = self.window.height if to_the_end else rows.stop
        with _unpacking:
            pixels = np.empty((len(bands), part.height, part.width), np.int8)
            for band, packed in zip(pixels, bands, strict=True):
                band[:] = self._first_rows(packed, count)[rows, columns] if packed else EMBEDDING.nodata_code
            return pixels

    def _first_rows(self, packed: memoryview, count: int) -> Array:
        size = count * self.level.block_width
        try:
            if len(unpacked := ZstdDecompressor().decompress(packed, size)) < size:
                raise ZstdError("a block ends early")
        except ZstdError as error:
            raise DamagedError(f"{self.file.hosts.root}/{self.file.path} is damaged: {error}.") from None
        return np.frombuffer(unpacked, np.int8).reshape(count, -1)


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
        pixels = _kept_pixels(block)[:, *part.within(block.window)] if mapping else block.pixels(part)
        with _unpacking:
            return boxes.share(block.level.grid, part, pixels)

    tasks = blocks_under(files)
    large = any(block.is_large for block, _ in tasks)
    threads = _LARGE_AT_ONCE if large else _waiting_threads(files)
    return in_parallel(share, tasks, None if mapping or not tasks else "Reading embeddings", threads=threads)


def files_download_bytes(files: list[tuple[File, Boxes]]) -> int:
    """Exact for a few files; for many, scaled up from the headers of an even sample."""
    sample = files[:: len(files) // _FILES_IN_ESTIMATE + 1]
    sampled = sum(block.download_bytes() for block, _ in blocks_under(sample))
    return sampled * len(files) // max(len(sample), 1)


def blocks_under(files: list[tuple[File, Boxes]]) -> list[tuple[Block, Boxes]]:
    levels = in_parallel(File.level, [file for file, _ in files], threads=_waiting_threads(files))
    return [
        (Block(file, level, window), touching)
        for level, (file, boxes) in zip(levels, files, strict=True)
        for window, touching in boxes.by_block(level.grid, level.block_height, level.block_width)
    ]


def _waiting_threads(files: list[tuple[File, Boxes]]) -> int:
    return _CONNECTIONS if any(file.hosts.is_url for file, _ in files) else thread_count()
