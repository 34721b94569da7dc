"""Large inputs made from the real Wisconsin pixels, tiled and jittered, with simulated measurements."""

import numpy as np
import pandas as pd
import rasterio
import rasterio.warp
from affine import Affine

from benchmarks.harness import DATA
from undermap.core.embedding import EMBEDDING
from undermap.geo.grid import Grid

_BLOCK = 512
_DISTINCT_BLOCKS = 17


class TiledLandscape:
    def __init__(self, side):
        with rasterio.open(DATA / "embeddings" / "wisconsin_10m_int8.tif") as file:
            real = file.read()
        rng = np.random.default_rng(0)
        tiled = np.pad(real, [(0, 0), (0, 2 * _BLOCK), (0, 2 * _BLOCK)], mode="symmetric")
        self.grid = Grid("EPSG:32616", Affine(10, 0, 300_000, 0, -10, 4_800_000), side, side)
        self.blocks = [
            tiled[:, row : row + _BLOCK, column : column + _BLOCK] + rng.integers(-2, 3, (64, _BLOCK, _BLOCK), np.int8)
            for row, column in rng.integers(0, _BLOCK, (_DISTINCT_BLOCKS, 2))
        ]

    def _block_at(self, rows, columns):
        return (4 * (rows // _BLOCK) + columns // _BLOCK) % _DISTINCT_BLOCKS

    def write(self, path):
        grid = self.grid
        layout = {
            "tiled": True,
            "blockxsize": _BLOCK,
            "blockysize": _BLOCK,
            "interleave": "band",
            "bigtiff": "IF_SAFER",
        }
        shape = {"height": grid.height, "width": grid.width, "count": 64, "crs": grid.crs, "transform": grid.transform}
        with rasterio.open(
            path, "w", dtype="int8", nodata=-128, compress="zstd", zstd_level=1, num_threads=2, **shape, **layout
        ) as file:
            for row, column, height, width in grid.windows(_BLOCK):
                block = self.blocks[self._block_at(row, column)][:, :height, :width]
                file.write(block, window=((row, row + height), (column, column + width)))
        return path

    def samples(self, count, seed=0):
        """A table with its own embeddings, and a target ``y`` that follows them, the position, and noise."""
        rng = np.random.default_rng(seed)
        rows, columns = np.divmod(rng.choice(self.grid.size, count, replace=False), self.grid.width)
        embeddings, blocks = np.empty((count, 64), dtype=np.float32), self._block_at(rows, columns)
        for number, block in enumerate(self.blocks):
            own = blocks == number
            embeddings[own] = EMBEDDING.decode(block[:, rows[own] % _BLOCK, columns[own] % _BLOCK]).T
        signal = (embeddings - embeddings.mean(axis=0)) @ np.random.default_rng(1).normal(size=(64, 2))
        signal /= signal.std(axis=0)
        y = (
            10
            + signal[:, 0]
            + np.sin(signal[:, 1])
            + np.sin(rows / 170) * np.cos(columns / 230)
            + rng.normal(0, 0.4, count)
        )
        lon, lat = rasterio.warp.transform(self.grid.crs, "EPSG:4326", *self.grid.to_map(rows + 0.5, columns + 0.5))
        return pd.DataFrame({"lon": lon, "lat": lat, "y": y} | dict(zip(EMBEDDING.bands, embeddings.T, strict=True)))
