"""Every command

Simulated measurements at real pixels, tiled and jittered, as CSV; a small region has 256 x 256 pixels and a large one
1024 x 1024. Each job is one fresh process: the first time is the whole process, as on the command line, and the one in
brackets the Python call after its imports. The peers are plain scripts that write no report: quantile-forest (100
trees, ten block folds) with a neighbour search; rasterio and pandas for `sample`; k-means coverage for `suggest`;
scikit-learn and XGBoost with undermap's settings for `compare`; and ranger's bootstrap alone for `explain`.
Unless FULL=1, `map` and `compare` stop at 3,000 samples.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import geopandas
import shapely

from benchmarks.bench_explain import RANGER
from benchmarks.harness import Row, timed
from benchmarks.rasters import TiledLandscape

SIZES = (100,) if os.environ.get("QUICK") else (100, 3000, 30_000)
SIDES = {"small": 256, "large": 1024}


def seconds(side, folder, job):
    """Of the whole process, and of the call in it. Each side works in a folder of its own."""
    (folder / "job.json").write_text(json.dumps(job, default=str))
    (folder / side).mkdir(exist_ok=True)
    command = [sys.executable, Path(__file__).with_name("plain_commands.py"), side, folder / "job.json"]
    done, cost = timed(subprocess.run, command, cwd=folder / side, stdout=subprocess.PIPE, check=True)
    return cost.seconds, float(done.stdout)


def row(measure, ours, theirs):
    ratio = f"{theirs[0] / ours[0]:.1f}× ({theirs[1] / ours[1]:.1f}×)"
    return Row(measure, *(f"{whole:.1f} s ({call:.1f})" for whole, call in (ours, theirs)), ratio)


def jobs(folder, size):
    table = {"samples": folder / "samples.csv", "target": "soc"}
    small, large = ({"embeddings": folder / f"{name}.tif"} for name in SIDES)
    yield "`sample`", {"function": "sample", "samples": folder / "places.csv", "out": "sampled.csv"} | large
    yield "`fit`", {"function": "fit", "out": "run"} | table
    model = {"model": "run"}
    yield (
        "`predict`, 10,000 points",
        {"function": "predict", "points": folder / "points.csv", "out": "found.csv"} | model,
    )
    for name, raster in zip(SIDES, (small, large), strict=True):
        yield f"`predict`, {name} region", {"function": "predict", "out": "map.tif"} | model | raster
    yield "`suggest` 50, large region", {"function": "suggest", "n": 50, "out": "next.csv"} | model | large
    yield (
        "`summarize` 25 zones, large region",
        {"function": "summarize", "zones": folder / "zones.gpkg", "out": "zones.csv"} | model | large,
    )
    if size <= 3000 or os.environ.get("FULL"):
        yield "`map`, large region", {"function": "make_map", "out": "mapped"} | table | large
        yield (
            "`compare`",
            {
                "function": "compare",
                "out": "compared",
                "learner": "linear,forest,boosted",
                "cv": "block",
                "features": "embeddings",
            }
            | table,
        )


def explain(folder, size):
    """With as many bootstraps as keep ranger's run short."""
    bootstraps = {100: 200, 3000: 5}.get(size, 2)
    job = {
        "function": "explain",
        "samples": folder / "samples.csv",
        "target": "soc",
        "out": "explained",
        "bootstraps": bootstraps,
    }
    measure, ours = f"{size:,} samples: `explain`, {bootstraps} bootstraps", seconds("undermap", folder, job)
    if size > 10_000:
        return Row(measure, f"{ours[0]:.1f} s ({ours[1]:.1f})", "not comparable: undermap's forests draw 10,000 rows")
    command = ["Rscript", "-e", RANGER, folder / "samples.csv", str(bootstraps)]
    printed, cost = timed(subprocess.run, command, stdout=subprocess.PIPE, check=True)
    return row(measure, ours, (cost.seconds, float(printed.stdout.split()[0])))


def run():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        landscapes = {name: TiledLandscape(side) for name, side in SIDES.items()}
        for name, landscape in landscapes.items():
            landscape.write(folder / f"{name}.tif")
        landscape.samples(10_000, seed=1).drop(columns="y").to_csv(folder / "points.csv", index=False)
        west, south, _, _ = landscape.grid.bounds
        corners = [(west + 2000 * i, south + 2000 * j) for i in range(5) for j in range(5)]
        zones = [shapely.box(x, y, x + 1500, y + 1500) for x, y in corners]
        geopandas.GeoSeries(zones, crs=landscape.grid.crs).to_file(folder / "zones.gpkg")
        for size in SIZES:
            samples = landscape.samples(size).rename(columns={"y": "soc"})
            samples.to_csv(folder / "samples.csv", index=False)
            samples[["lon", "lat", "soc"]].to_csv(folder / "places.csv", index=False)
            for measure, job in jobs(folder, size):
                yield row(
                    f"{size:,} samples: {measure}", seconds("undermap", folder, job), seconds("peer", folder, job)
                )
            yield explain(folder, size)
