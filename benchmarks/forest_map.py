"""The peer for `predict`: the same five layers from quantile-forest and a scikit-learn neighbour search."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import rasterio
from quantile_forest import RandomForestQuantileRegressor
from sklearn.metrics import pairwise_distances
from sklearn.neighbors import NearestNeighbors
from threadpoolctl import threadpool_limits


def main(samples, raster, out):
    """Print the seconds spent on fitting, which are no part of the job."""
    start = time.perf_counter()
    table = pd.read_parquet(samples)
    known = table.filter(regex=r"^A\d\d$").to_numpy(np.float32)
    forest = RandomForestQuantileRegressor(200, max_features=8, min_samples_split=6, random_state=0).fit(
        known, table["y"]
    )
    mean, deviation = known.mean(axis=0), known.std(axis=0, ddof=1)
    search = NearestNeighbors(n_neighbors=1, algorithm="brute").fit((known - mean) / deviation)
    typical = pairwise_distances(((known - mean) / deviation)[:2000]).mean()
    first, third = np.quantile(search.kneighbors()[0] / typical, [0.25, 0.75])

    def layers(codes):
        pixels = codes.reshape(64, -1).T.astype(np.float32, order="C")
        pixels *= np.abs(pixels) / 127.5**2
        dissimilarity = search.kneighbors((pixels - mean) / deviation)[0][:, 0] / typical
        quantiles = forest.predict(pixels, [0.5, 0.05, 0.95]).T
        return np.vstack([quantiles, dissimilarity, dissimilarity <= third + 1.5 * (third - first)])

    print(time.perf_counter() - start)
    with rasterio.open(raster) as source, threadpool_limits(1), ThreadPoolExecutor(2) as pool:
        profile = source.profile | {"count": 5, "dtype": "float32", "nodata": None}
        with rasterio.open(out, "w", **profile) as target:
            for top in range(0, source.height, 512):
                window = ((top, min(top + 512, source.height)), (0, source.width))
                codes = source.read(window=window)
                found = np.hstack(list(pool.map(layers, np.array_split(codes, 16, axis=1))))
                target.write(found.reshape(5, *codes.shape[1:]).astype(np.float32), window=window)


if __name__ == "__main__":
    main(*sys.argv[1:])
