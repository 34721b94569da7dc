"""Mapping a raster

`predict` on a 2048 x 2048 x 64 int8 file of real pixels, tiled and jittered, with 1,000 simulated samples: the whole
command, all five layers. The peer is quantile-forest (200 trees, the papers' smaller
forest) with a scikit-learn neighbour search on two threads,
its whole process less its fit.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import rasterio

import undermap
from benchmarks.harness import DATA, Cost, Row, run_program, run_undermap, speed_row, timed
from benchmarks.rasters import TiledLandscape
from benchmarks.tasks import COUNTY_EMBEDDINGS
from undermap.core.embedding import EMBEDDING
from undermap.features.predictors import Values
from undermap.geo.globe import to_xyz


def forest_map(samples, raster, out):
    command = [sys.executable, Path(__file__).with_name("forest_map.py"), samples, raster, out]
    done, cost = timed(subprocess.run, command, stdout=subprocess.PIPE, check=True)
    return cost.seconds - float(done.stdout)


def largest_departure(model, landscape, path):
    """Between the map and the plain kriging sum at 5,000 cells, as a share of the model's RMSE."""
    cells = landscape.samples(5000, seed=9)
    values = Values(cells[list(EMBEDDING.bands)].to_numpy(), np.empty((len(cells), 0)))
    sites = model.encoding.sites(values, to_xyz(cells["lon"].to_numpy(), cells["lat"].to_numpy()))
    process = model.estimator.learner
    exact = model.estimator.target.quantile(process.centre + process.scale * process.expansion.exactly(sites), sites)
    rows, columns = np.array(landscape.grid.to_cells(cells["lon"].to_numpy(), cells["lat"].to_numpy()), dtype=int)
    with rasterio.open(path) as file:
        return np.abs(file.read(1)[rows, columns] - exact).max() / model.metrics["validation"]["rmse"]


def run():
    with tempfile.TemporaryDirectory() as name:
        folder, landscape = Path(name), TiledLandscape(2048)
        raster, samples = landscape.write(folder / "embeddings.tif"), folder / "samples.parquet"
        landscape.samples(1000).to_parquet(samples)
        model = undermap.fit(samples, "y", folder, embeddings=raster, transform="none", quiet=True).model
        # The first run may compile.
        _, ours = (
            run_undermap("predict", folder, "--embeddings", raster, "--out", folder / "map.tif") for _ in range(2)
        )
        theirs = Cost(forest_map(samples, raster, folder / "peer.tif"))
        yield speed_row("4.2 million pixels", ours, "quantile-forest", theirs)
        yield Row("Peak memory", f"{ours.peak_gb:.2f} GB")
        yield Row(
            "Largest departure from exact kriging",
            f"{largest_departure(model, landscape, folder / 'map.tif'):.2%} of the RMSE",
        )
        commands = {
            "`map`, national Vs30": [
                "map",
                DATA / "labels" / "usgs_vs30_2015.json",
                "--target",
                "vs30",
                "--embeddings",
                COUNTY_EMBEDDINGS,
            ],
            "`fit`, Australian carbon": ["fit", DATA / "embeddings" / "australia_soc.csv", "--target", "soc_percent"],
            "`demo`": ["demo"],
        }
        for measure, arguments in commands.items():
            yield Row(measure, f"{run_undermap(*arguments, '--out', folder / 'run').seconds:.1f} s")
        yield Row("`--help`", f"{run_program(sys.executable, '-m', 'undermap', '--help').seconds:.2f} s")
