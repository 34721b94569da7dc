"""Simulated fields whose true zone means are known. They are not drawn from the model's own covariance."""

from dataclasses import dataclass
from pathlib import Path

import geopandas
import numpy as np
import pandas as pd
import rasterio
import shapely
from affine import Affine
from scipy.ndimage import gaussian_filter

from undermap.core.embedding import EMBEDDING, unit_length
from undermap.geo.globe import WGS84, reproject

CRS, WEST, NORTH = "EPSG:32615", 500_000, 4_650_000
TRANSFORM = Affine(10, 0, WEST, 0, -10, NORTH)


def box(row, column, height, width):
    """In cells of the simulated raster."""
    return shapely.box(WEST + 10 * column, NORTH - 10 * (row + height), WEST + 10 * (column + width), NORTH - 10 * row)


def zones_of(*shapes, **columns):
    return geopandas.GeoDataFrame(columns, geometry=list(shapes), crs=CRS)


@dataclass(frozen=True)
class Field:
    embeddings: Path
    truth: np.ndarray  # the mean of what a measurement would give, NaN in the lake
    measured: np.ndarray

    def table(self, cells):
        rows, columns = np.divmod(cells, len(self.truth))
        lon, lat = reproject(*(TRANSFORM @ (columns + 0.5, rows + 0.5)), CRS, WGS84)
        return pd.DataFrame({"lon": lon, "lat": lat, "value": self.measured[rows, columns]})

    def samples(self, count, seed=0, clustered=False):
        rng, side = np.random.default_rng(seed), len(self.truth)
        cells = np.flatnonzero(np.isfinite(self.truth))
        if clustered:
            offsets = np.column_stack(np.divmod(cells, side))[:, None] - rng.uniform(0, side, (10, 2))
            cells = cells[np.linalg.norm(offsets, axis=2).min(axis=1) < side / 9]
        return self.table(rng.choice(cells, count, replace=False))

    def measure(self, table):
        x, y = reproject(table["lon"].to_numpy(), table["lat"].to_numpy(), WGS84, CRS)
        return table.assign(value=self.measured[rasterio.transform.rowcol(TRANSFORM, x, y)])

    def squares(self, side):
        """Square zones that tile the field, with the true mean of each."""
        corners = [
            (row, column) for row in range(0, len(self.truth), side) for column in range(0, len(self.truth), side)
        ]
        means = [np.nanmean(self.truth[row : row + side, column : column + side]) for row, column in corners]
        return zones_of(*(box(*corner, side, side) for corner in corners), truth=means)


def simulate(folder, seed, *, side=96, skewed=False, lake=0):
    """``lake`` is the side of a square without embeddings in the north-west corner."""
    rng = np.random.default_rng(seed)

    def smooth(length):
        surface = gaussian_filter(rng.standard_normal((side, side)), length, mode="wrap")
        return (surface - surface.mean()) / surface.std()

    seen = np.stack([smooth(length) for length in (10, 6, 3, 2)], axis=-1).astype(np.float32)
    vectors = seen @ rng.standard_normal((4, 64), np.float32) + 5 * rng.standard_normal(64, np.float32)
    vectors = unit_length(vectors + 0.3 * rng.standard_normal(vectors.shape, np.float32))
    signal = 0.6 * seen[..., 0] + 0.5 * np.tanh(seen[..., 2]) + 0.4 * smooth(12) + 0.3 * smooth(4) + 0.2 * smooth(1)
    noisy = signal + 0.35 * rng.standard_normal(signal.shape)
    if skewed:
        truth, measured = 40 * np.exp(0.7 * signal + (0.7 * 0.35) ** 2 / 2), 40 * np.exp(0.7 * noisy)
    else:
        truth, measured = 60 + 10 * signal, 60 + 10 * noisy
    truth[:lake, :lake] = vectors[:lake, :lake] = np.nan
    path = Path(folder) / f"field{seed}{'s' * skewed}.tif"
    layout = {
        "count": 64,
        "dtype": "int8",
        "nodata": EMBEDDING.nodata_code,
        "tiled": True,
        "compress": "zstd",
        "zstd_level": 1,
    }
    with rasterio.open(path, "w", "GTiff", side, side, crs=CRS, transform=TRANSFORM, **layout) as file:
        file.write(np.moveaxis(EMBEDDING.encode(vectors), -1, 0))
    return Field(path, truth, measured)


def covered(table):
    return (table["lower"] <= table["truth"]) & (table["truth"] <= table["upper"])
