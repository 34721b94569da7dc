"""One level of one GeoTIFF, as its header describes it: where its pixels lie, and where their bytes do."""

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from affine import Affine
from tifffile import COMPRESSION, PLANARCONFIG, PREDICTOR

from undermap.core.arrays import Ints
from undermap.core.embedding import EMBEDDING
from undermap.core.errors import InputError
from undermap.geo.grid import Grid, Window
from undermap.sources.cog import open_header, transform_of
from undermap.sources.remote import Remote

# The directories and block tables of an official file take about 90 kB.
HEADER_BYTES = 1 << 17

_CODING = (EMBEDDING.width, np.int8, PLANARCONFIG.SEPARATE, COMPRESSION.ZSTD, PREDICTOR.NONE, True)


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
    name = f"{remote.root}/{path}"
    with open_header(name, partial(remote.read_cached, path), HEADER_BYTES) as file:
        full = file.pages.first
        transform = transform_of(full.tags)
        chosen = _page_for(file.pages, transform.a * full.imagewidth / scale - 1e-6)
        table = np.array([chosen.dataoffsets, chosen.databytecounts], np.int64).T
        coding = chosen.samplesperpixel, chosen.dtype, chosen.planarconfig, chosen.compression, chosen.predictor
        if (*coding, chosen.is_tiled) != _CODING:
            raise InputError(
                f"{name} is not stored as the archive's files are (64 separate int8 bands in ZSTD tiles). "
                "Give --embeddings the file itself, or a folder without the index."
            )
        height, width = chosen.imagelength, chosen.imagewidth
        transform @= Affine.scale(full.imagewidth / width, full.imagelength / height)
        table = table.reshape(
            EMBEDDING.width, math.ceil(height / chosen.tilelength), math.ceil(width / chosen.tilewidth), 2
        )
    return Level(Grid(f"EPSG:{epsg}", transform, height, width), chosen.tilelength, chosen.tilewidth, table)


def _page_for(pages: Any, fewest_columns: float) -> Any:
    """The narrowest page with this many columns. Parsing pages is slow, so the one that it should be is tried first."""
    width = pages.first.imagewidth
    halvings = max(math.floor(math.log2(width / fewest_columns)), 0)
    with suppress(IndexError):
        if (page := pages[halvings]).imagewidth << halvings == width and not page.is_mask:
            return page
    wide_enough = (page for page in pages if page.imagewidth >= fewest_columns and not page.is_mask)
    return min(wide_enough, key=lambda page: page.imagewidth, default=pages.first)
