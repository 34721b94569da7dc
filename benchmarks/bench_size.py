"""Many rows

`fit`, validation and report included, on simulated measurements at real pixels (tiled and jittered); then a map of
1024 x 1024 pixels from each model. The approximation is compared with exact kriging on held-out rows.
"""

import json
import os
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import Row, run_undermap
from benchmarks.rasters import TiledLandscape
from benchmarks.tasks import borehole_table, training_of
from undermap.core.running import running
from undermap.learners.kriging.process import fit_process

SIZES = (5000, 20_000) if os.environ.get("QUICK") else (5000, 20_000, 50_000, 500_000)


def exact_and_approximate(training):
    order = np.random.default_rng(0).permutation(len(training.y))
    known, unknown = training.take(order[:5000]), training.take(order[5000:])
    with running():
        fits = (fit_process(known.sites, known.y, exact_rows=limit) for limit in (5000, 0))
        return [np.sqrt(np.mean((fit.process.evaluate(unknown.sites).mean - unknown.y) ** 2)) for fit in fits]


def run():
    landscape = TiledLandscape(1024)
    tasks = {"simulated": training_of(landscape.samples(10_000), "y")}
    tasks["boreholes"] = training_of(borehole_table(), "temperature_c", "depth_m")
    for name, training in tasks.items():
        exact, approximate = exact_and_approximate(training)
        yield Row(
            f"RMSE at 5,000 rows, {name}", f"{approximate:.3g}", f"exact: {exact:.3g}", f"{approximate / exact:.3f}"
        )
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        raster, maps = landscape.write(folder / "embeddings.tif"), []
        for size in SIZES:
            landscape.samples(size).to_parquet(folder / "samples.parquet")
            fit = run_undermap("fit", folder / "samples.parquet", "--target", "y", "--region", raster, "--out", folder)
            found = json.loads((folder / "metrics.json").read_text())["validation"]
            quality = f"RMSE {found['rmse']:.3f}, coverage {found['coverage']:.1%}"
            yield Row(f"`fit`, {size:,} rows", f"{fit.seconds:.0f} s, {fit.peak_gb:.1f} GB; {quality}")
            maps.append(run_undermap("predict", folder, "--embeddings", raster, "--out", folder / "map.tif").seconds)
        yield Row(
            f"Map from {SIZES[-1]:,} rows",
            f"{maps[-1]:.1f} s",
            f"from 5,000: {maps[0]:.1f} s",
            f"{maps[-1] / maps[0]:.1f}× as long",
        )
