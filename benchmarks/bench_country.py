"""Country-sized maps

The conterminous US at 1 km from a replica of the archive on loopback, with an empty cache, 50 ms added to each request
and the server sharing the machine; then local int8 files of 10 and 100 million pixels. Each model has 1,000 simulated
samples.
"""

import os
import tempfile
from pathlib import Path

import geopandas
import numpy as np
import pandas as pd
import rasterio

from benchmarks.harness import DATA, Row, run_undermap
from benchmarks.rasters import TiledLandscape
from tests.replicas.archive import endless_archive
from tests.replicas.layout import FILES
from tests.replicas.server import Server

QUICK = bool(os.environ.get("QUICK"))


def national(folder):
    states = geopandas.read_file(DATA / "boundaries" / "us_states.zip")
    land = states[
        states["STUSPS"].isin(["CO", "KS", "NE"]) if QUICK else ~states["STUSPS"].isin(["AK", "HI", "PR"])
    ].dissolve()
    land.to_file(folder / "land.gpkg")
    places = land.sample_points(1000, rng=0).explode()
    y = np.sin(places.x / 3) + np.random.default_rng(0).normal(0, 0.3, 1000)
    pd.DataFrame({"lon": places.x, "lat": places.y, "y": y}).to_csv(folder / "samples.csv", index=False)
    with Server(folder, route=endless_archive(folder, DATA, land.union_all())) as server:
        where = ["--region", folder / "land.gpkg", "--embeddings", f"{server.url}/{FILES}", "--yes"]
        caches = [os.environ | {"UNDERMAP_CACHE": str(folder / name)} for name in ("samples", "map")]
        run_undermap(
            "fit", folder / "samples.csv", "--target", "y", "--scale", 1000, *where, "--out", folder, env=caches[0]
        )
        server.reset()
        server.delay = 0.05
        cost = run_undermap("predict", folder, "--resolution", 1000, *where, "--out", folder / "map.tif", env=caches[1])
    with rasterio.open(folder / "map.tif") as file:
        filled = file.read_masks(1) > 0
    cells = f"{filled.size / 1e6:.1f} million cells ({filled.sum() / 1e6:.1f} on land)"
    traffic = f"{server.requests:,} requests, {server.bytes_sent / 1e9:.1f} GB read"
    return Row(f"National map, {cells}", f"{cost.seconds:.0f} s, {cost.peak_gb:.2f} GB of memory; {traffic}")


def local(folder, side):
    landscape = TiledLandscape(side)
    raster = landscape.write(folder / "embeddings.tif")
    landscape.samples(1000).to_parquet(folder / "samples.parquet")
    run_undermap("fit", folder / "samples.parquet", "--target", "y", "--out", folder)
    return run_undermap("predict", folder, "--embeddings", raster, "--out", folder / "map.tif")


def run():
    with tempfile.TemporaryDirectory() as name:
        yield national(Path(name))
        first = None
        for side in (1000, 3163) if QUICK else (3163, 10_000):
            cost = local(Path(name), side)
            ratio = f"{cost.peak_gb / first.peak_gb:.2f}× the memory" if first else ""
            yield Row(
                f"{side**2 / 1e6:.0f} million pixels on disk", f"{cost.seconds:.0f} s, {cost.peak_gb:.2f} GB", "", ratio
            )
            first = first or cost
