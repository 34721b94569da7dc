"""One level of one GeoTIFF, as its header describes it: where its pixels lie, and where their bytes do."""

import io
import math
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np
from affine import Affine
from tifffile import COMPRESSION, PLANARCONFIG, PREDICTOR, TiffFile

from undermap.core.arrays import Ints
from undermap.core.embedding import DIMENSIONS
from undermap.core.errors import InputError, ServiceError, UndermapError
from undermap.geo.grid import Grid, Window
from undermap.sources.remote import Remote

# The directories and block tables of an official file take about 90 kB.
HEADER_BYTES = 1 << 17

_CODING = (DIMENSIONS, np.int8, PLANARCONFIG.SEPARATE, COMPRESSION.ZSTD, PREDICTOR.NONE, True)


@dataclass(frozen=True)
class Level:
    grid: Grid
    block_height: int
    block_width: int
    # Offset and length, by band, block row and block column.
    table: Ints

    def spans(self, block: Window) -> list[tuple[int, int]]:
        """The offset and length of each band of a block. A block with no data may have length 0."""
        bands = self.table[:, block.row // self.block_height, block.column // self.block_width]
        return [(offset, length) for offset, length in bands.tolist()]


def read_level(remote: Remote, path: str, epsg: int, scale: float) -> Level:
    """The coarsest level that is no coarser than ``scale``, or else the finest."""
    header = _Header(remote, path)
    try:
        with TiffFile(header, size=2**62) as file:
            full = chosen = file.pages.first
            transform = _transform(full.tags)
            fewest_columns = transform.a * full.imagewidth / scale - 1e-6
            for page in file.pages:
                if fewest_columns <= page.imagewidth < chosen.imagewidth and not page.is_mask:
                    chosen = page
                if chosen.imagewidth < 2 * fewest_columns:
                    break
        if header.failure:
            raise header.failure
        coding = chosen.samplesperpixel, chosen.dtype, chosen.planarconfig, chosen.compression, chosen.predictor
        if (*coding, chosen.is_tiled) != _CODING:
            raise InputError(
                f"{remote.root}/{path} is not stored as the archive's files are (64 separate int8 bands in ZSTD "
                "tiles). Give --embeddings the file itself, or a folder without the index."
            )
        height, width = chosen.imagelength, chosen.imagewidth
        transform @= Affine.scale(full.imagewidth / width, full.imagelength / height)
        blocks = math.ceil(height / chosen.tilelength), math.ceil(width / chosen.tilewidth)
        table = np.array([chosen.dataoffsets, chosen.databytecounts], np.int64).T.reshape(DIMENSIONS, *blocks, 2)
    except UndermapError:
        raise
    except (ValueError, LookupError, struct.error) as error:
        raise header.failure or ServiceError(f"{remote.root}/{path} is damaged, or is no GeoTIFF: {error}") from None
    return Level(Grid(f"EPSG:{epsg}", transform, height, width), chosen.tilelength, chosen.tilewidth, table)


def _transform(tags: Any) -> Affine:
    if matrix := tags.valueof("ModelTransformationTag"):
        return Affine(matrix[0], matrix[1], matrix[3], matrix[4], matrix[5], matrix[7])
    across, down, _ = tags["ModelPixelScaleTag"].value
    column, row, _, x, y, _ = tags["ModelTiepointTag"].value
    return Affine(across, 0, x - column * across, 0, -down, y + row * down)


class _Header(io.RawIOBase):
    """A file, fetched a page at a time. tifffile passes over some failed reads, so ``failure`` keeps them."""

    def __init__(self, remote: Remote, path: str) -> None:
        self._remote, self._path, self._position = remote, path, 0
        self._pages = {0: remote.read_cached(path, 0, HEADER_BYTES)}
        self.failure: UndermapError | None = None

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + whence * self._position
        return self._position

    def readinto(self, target: Any) -> int:
        target, done = memoryview(target).cast("B"), 0
        while done < len(target):
            start = self._position % HEADER_BYTES
            if not (data := self._page(self._position - start)[start : start + len(target) - done]):
                break
            target[done : done + len(data)] = data
            done, self._position = done + len(data), self._position + len(data)
        return done

    def _page(self, start: int) -> bytes:
        if start not in self._pages:
            try:
                self._pages[start] = self._remote.read_cached(self._path, start, start + HEADER_BYTES)
            except UndermapError as error:
                self.failure = error
                raise
        return self._pages[start]
