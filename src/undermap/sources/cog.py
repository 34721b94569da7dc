"""A Cloud-Optimized GeoTIFF on a server: its header, and one band of it block by block."""

import io
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
from affine import Affine
from tifffile import TiffFile

from undermap.core.arrays import Array, Ints
from undermap.core.errors import UndermapError
from undermap.core.sharing import lock_for
from undermap.geo.grid import Grid
from undermap.sources.keeping import DamagedError, checked

HEADER_BYTES = 1 << 16
_PIXEL_IS_POINT = 2

type Read = Callable[[int, int], bytes]


class Cog:
    """``read(start, end)`` gives the file's bytes. ``grids`` holds the full resolution, then each overview."""

    def __init__(self, name: str, read: Read) -> None:
        self._name, self._read = name, read
        # Threads that want the same bytes take turns, so the later ones find them in the cache.
        with lock_for(name):
            self._levels, self.grids = checked(name, lambda afresh: self._header())

    def _header(self) -> tuple[list[Any], list[Grid]]:
        with open_header(self._name, self._read) as file:
            levels = [page for page in file.pages if not page.is_mask]
            for level in levels:
                block_table(level)
            full, keys = levels[0], file.geotiff_metadata or {}
            crs = f"EPSG:{int(keys.get('ProjectedCSTypeGeoKey') or keys['GeographicTypeGeoKey'])}"
            transform = transform_of(full.tags)
            if not full.is_tiled:
                raise ValueError("it is not tiled")
        if keys.get("GTRasterTypeGeoKey") == _PIXEL_IS_POINT:
            transform @= Affine.translation(-0.5, -0.5)
        grid = Grid(crs, transform, full.imagelength, full.imagewidth)
        return levels, [grid.resized(level.imagelength, level.imagewidth) for level in levels]

    def block_shape(self, level: int) -> tuple[int, int]:
        return self._levels[level].tilelength, self._levels[level].tilewidth

    def block(self, level: int, row: int, column: int) -> Array | None:
        """The pixels of one block, or None if the file leaves it out as empty."""

        def decode(afresh: bool) -> Array | None:
            # A block that makes no sense may be the fault of the header that led to it.
            levels = self._header()[0] if afresh else self._levels
            page = levels[level]
            index = row * page.chunked[1] + column
            start, length = page.dataoffsets[index], page.databytecounts[index]
            if not length:
                return None
            pixels = page.decode(self._read(start, start + length), index)[0].reshape(self.block_shape(level))
            self._levels = levels
            return pixels

        with lock_for(self._name, level, row, column):
            return checked(self._name, decode)


@contextmanager
def open_header(name: str, read: Read, page_bytes: int = HEADER_BYTES) -> Iterator[Any]:
    """A TiffFile that fetches only what is looked at. Faults met inside the block become a DamagedError."""
    header = _PagedFile(read, page_bytes)
    try:
        with _complaints.set(complaints := list[str]()), TiffFile(header, size=2**62) as file:  # type: ignore[arg-type]
            yield file
        if complaints:
            raise ValueError(complaints[0])
    except UndermapError:
        raise
    except Exception as error:
        raise header.failure or DamagedError(f"{name} is damaged, or is no GeoTIFF: {error}") from None
    finally:
        header.pages.clear()
    if header.failure:
        raise header.failure


def _note_complaint(record: logging.LogRecord) -> bool:
    """tifffile only logs a broken tag or directory, and goes on without it."""
    if (complaints := _complaints.get(None)) is not None and record.levelno >= logging.ERROR:
        complaints.append(record.getMessage())
    return complaints is None


_complaints: ContextVar[list[str]] = ContextVar("complaints")
logging.getLogger("tifffile").addFilter(_note_complaint)


def block_table(page: Any) -> Ints:
    """The offset and length of each block. One of length 0 is taken for empty, so a blank must not pass for that."""
    table = np.array([page.dataoffsets, page.databytecounts], np.int64).T
    if not page.imagewidth or ((table[:, 0] == 0) != (table[:, 1] == 0)).any():
        raise ValueError("its table of blocks is incomplete")
    return table


def transform_of(tags: Any) -> Affine:
    if matrix := tags.valueof("ModelTransformationTag"):
        return Affine(matrix[0], matrix[1], matrix[3], matrix[4], matrix[5], matrix[7])
    across, down, _ = tags["ModelPixelScaleTag"].value
    column, row, _, x, y, _ = tags["ModelTiepointTag"].value
    return Affine(across, 0, x - column * across, 0, -down, y + row * down)


class _PagedFile(io.RawIOBase):
    """A file, fetched a page at a time. tifffile passes over some failed reads, so ``failure`` keeps them."""

    def __init__(self, read: Read, page_bytes: int) -> None:
        self._read, self._page_bytes, self._position = read, page_bytes, 0
        self.pages = {0: read(0, page_bytes)}
        self.failure: UndermapError | None = None

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + whence * self._position
        return self._position

    def readinto(self, target: Any) -> int:
        target, done = memoryview(target).cast("B"), 0
        while done < len(target):
            start = self._position % self._page_bytes
            if not (data := self._page(self._position - start)[start : start + len(target) - done]):
                break
            target[done : done + len(data)] = data
            done, self._position = done + len(data), self._position + len(data)
        return done

    def _page(self, start: int) -> bytes:
        if start not in self.pages:
            try:
                self.pages[start] = self._read(start, start + self._page_bytes)
            except UndermapError as error:
                self.failure = error
                raise
        return self.pages[start]
