"""Small simulated inputs whose truth is known."""

import numpy as np
import pandas as pd
import rasterio
from affine import Affine
from pyproj import Transformer
from scipy.ndimage import gaussian_filter

from undermap.core.embedding import EMBEDDING, unit_length
from undermap.features.sites import Sites
from undermap.geo.globe import to_xyz

UTM = "EPSG:32615"
ORIGIN = Affine(10, 0, 450_000, 0, -10, 4_650_000)


def embedded(latent, rng, noise=0.2):
    """Unit vectors that are a noisy linear image of the last axis of ``latent``."""
    fixed = np.random.default_rng(99)
    vectors = 4 * fixed.normal(size=64) + latent @ fixed.normal(size=(latent.shape[-1], 64))
    return unit_length(vectors + noise * rng.normal(size=vectors.shape)).astype(np.float32)


def survey(n, seed=0, *, centre=(10.0, 48.0), span=1.0, noise=0.3):
    """A table with its own embeddings; ``y`` is ``truth`` plus noise."""
    rng = np.random.default_rng(seed)
    east, north = rng.uniform(-0.5, 0.5, (2, n))
    latent = rng.normal(size=(n, 3))
    truth = 10 + latent[:, 0] + 0.5 * np.sin(2 * latent[:, 1]) + np.sin(6 * east) + np.cos(5 * north)
    lon = (centre[0] + span * east + 180) % 360 - 180
    columns = {"lon": lon, "lat": centre[1] + span * north, "truth": truth, "y": truth + noise * rng.normal(size=n)}
    return pd.DataFrame(columns | dict(zip(EMBEDDING.bands, embedded(latent, rng).T, strict=True)))


def sites_of(table):
    values = table[list(EMBEDDING.bands)].to_numpy()
    features = ((values - values.mean(axis=0)) / values.std(axis=0)).astype(np.float32)
    return Sites(features, 64, to_xyz(table["lon"].to_numpy(), table["lat"].to_numpy()))


def write_raster(path, bands, transform=ORIGIN, crs=UTM, nodata=None, **options):
    count, height, width = bands.shape
    shape = {"count": count, "height": height, "width": width, "dtype": bands.dtype}
    with rasterio.open(
        path, "w", driver="GTiff", crs=crs, transform=transform, nodata=nodata, **shape, **options
    ) as file:
        file.write(bands)
    return path


class Landscape:
    """Coded embeddings with a hole in one corner, and a property that they determine."""

    def __init__(self, height=60, width=80, seed=0, transform=ORIGIN, crs=UTM):
        rng = np.random.default_rng(seed)
        latent = gaussian_filter(rng.normal(size=(height, width, 3)), (4, 4, 0))
        latent /= latent.std()
        self.codes = np.ascontiguousarray(np.moveaxis(EMBEDDING.encode(embedded(latent, rng)), -1, 0))
        self.codes[:, :5, :5] = -128
        self.truth = 10 + 2 * latent[..., 0] + latent[..., 1]
        self.transform, self.crs = transform, crs

    def write(self, path, **options):
        return write_raster(path, self.codes, self.transform, self.crs, -128, **options)

    def cells(self, rows, columns):
        x, y = self.transform @ (columns + 0.5, rows + 0.5)
        lon, lat = Transformer.from_crs(self.crs, 4326, always_xy=True).transform(x, y)
        return pd.DataFrame({"lon": (lon + 180) % 360 - 180, "lat": lat, "r": rows, "c": columns})

    def samples(self, n=60, seed=0, *, with_embeddings=False):
        rng = np.random.default_rng(seed)
        rows, columns = (rng.integers(5, side, n) for side in self.truth.shape)
        table = self.cells(rows, columns).assign(y=self.truth[rows, columns] + 0.2 * rng.normal(size=n))
        own = pd.DataFrame(
            EMBEDDING.decode(np.ascontiguousarray(self.codes[:, rows, columns].T)), columns=EMBEDDING.bands
        )
        return pd.concat([table, own], axis=1) if with_embeddings else table


def read_layers(path):
    with rasterio.open(path) as file:
        return dict(zip(file.descriptions, file.read(masked=True).filled(np.nan), strict=True))
