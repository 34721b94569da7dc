"""A Cloud-Optimized GeoTIFF on a server: its header, and one band of it block by block."""

import io
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from affine import Affine
from tifffile import TiffFile

from undermap.core.arrays import Array
from undermap.core.errors import ServiceError, UndermapError
from undermap.core.sharing import lock_for
from undermap.geo.grid import Grid

HEADER_BYTES = 1 << 16
_PIXEL_IS_POINT = 2

type Read = Callable[[int, int], bytes]


class Cog:
    """``read(start, end)`` gives the file's bytes. ``grids`` holds the full resolution, then each overview."""

    def __init__(self, name: str, read: Read) -> None:
        self._name, self._read = name, read
        with open_header(name, self._read_in_turn) as file:
            self._levels = [page for page in file.pages if not page.is_mask]
            full, keys = self._levels[0], file.geotiff_metadata or {}
            crs = f"EPSG:{int(keys.get('ProjectedCSTypeGeoKey') or keys['GeographicTypeGeoKey'])}"
            transform = transform_of(full.tags)
            if not full.is_tiled:
                raise ValueError("it is not tiled")
        if keys.get("GTRasterTypeGeoKey") == _PIXEL_IS_POINT:
            transform @= Affine.translation(-0.5, -0.5)
        grid = Grid(crs, transform, full.imagelength, full.imagewidth)
        self.grids = [grid.resized(level.imagelength, level.imagewidth) for level in self._levels]

    def block_shape(self, level: int) -> tuple[int, int]:
        return self._levels[level].tilelength, self._levels[level].tilewidth

    def block(self, level: int, row: int, column: int) -> Array | None:
        """The pixels of one block, or None if the file leaves it out as empty."""
        page = self._levels[level]
        index = row * page.chunked[1] + column
        start, length = page.dataoffsets[index], page.databytecounts[index]
        if not length:
            return None
        stored = self._read_in_turn(start, start + length)
        try:
            return page.decode(stored, index)[0].reshape(self.block_shape(level))
        except (ValueError, RuntimeError) as error:
            raise ServiceError(f"{self._name} is damaged: {error}") from None

    def _read_in_turn(self, start: int, end: int) -> bytes:
        # Threads that want the same bytes take turns, so the later ones find them in the cache.
        with lock_for(self._name, start):
            return self._read(start, end)


@contextmanager
def open_header(name: str, read: Read, page_bytes: int = HEADER_BYTES) -> Iterator[Any]:
    """A TiffFile that fetches only what is looked at. Faults met inside the block become a ServiceError."""
    header = _PagedFile(read, page_bytes)
    try:
        with TiffFile(header, size=2**62) as file:  # type: ignore[arg-type]
            yield file
    except UndermapError:
        raise
    except (ValueError, LookupError, struct.error) as error:
        raise header.failure or ServiceError(f"{name} is damaged, or is no GeoTIFF: {error}") from None
    finally:
        header.pages.clear()
    if header.failure:
        raise header.failure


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
