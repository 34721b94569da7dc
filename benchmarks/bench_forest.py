"""The forest against scikit-learn and ranger

Speed is on one thread, with 500 trees grown on 1,060 rows of modelled soil carbon and scikit-learn set to its nearest
equivalent. Pixels are real 10 m embeddings in raster order; scattered points share no neighbours. For the map of the
sampled ground, the rows are simulated measurements among those pixels, tiled and jittered. Agreement with ranger
is on the 523 Australian sites with 1,000 trees, averaged over 20 seeds each. It needs R with ranger.
"""

import os
import subprocess
import tempfile
from itertools import combinations, product
from pathlib import Path

import numpy as np
import pandas as pd
import rasterio
from scipy.stats import pearsonr, spearmanr
from sklearn.base import clone
from sklearn.ensemble import RandomForestRegressor

from benchmarks.harness import DATA, Row, timed
from benchmarks.rasters import TiledLandscape
from undermap import Forest
from undermap.core.embedding import EMBEDDING
from undermap.core.running import running
from undermap.learners.forest.growing import RankedRows
from undermap.studies.explain.importance import four_scores, run_forest

QUICK = bool(os.environ.get("QUICK"))
SEEDS = 5 if QUICK else 20
RANGER = """
arguments <- commandArgs(TRUE); rows <- read.csv(arguments[1]); x <- rows[sprintf("A%02d", 0:63)]
y <- rows$soc_percent
found <- sapply(seq_len(as.integer(arguments[3])), function(seed) {
  set.seed(seed)  # ranger's own seeds 1, 2, 3... would share trees
  fit <- ranger::ranger(x = x, y = y, num.trees = 1000, importance = "permutation")
  c(1 - sum((fit$predictions - y)^2) / sum((y - mean(y))^2), fit$variable.importance)
})
write.table(t(found), arguments[2], row.names = FALSE, col.names = FALSE)
"""


def run():
    with running(threads=1):
        yield from speed()
    yield from agreement()


def speed():
    table = pd.read_csv(DATA / "embeddings" / "conus_points_modelled_soil.csv")
    X, y, trees = table[list(EMBEDDING.bands)].to_numpy(np.float32), table["soc"].to_numpy(), 100 if QUICK else 500
    with rasterio.open(DATA / "embeddings" / "wisconsin_10m_float32.tif") as raster:
        pixels = raster.read().reshape(64, -1).T
    pixels = np.tile(pixels[np.isfinite(pixels).all(axis=1)], (2 if QUICK else 10, 1))
    points = X[np.random.default_rng(0).integers(len(X), size=len(pixels))]
    Forest(1).fit(X, y).predict(X)
    ours, our_cost = timed(Forest(trees).fit, X[:1060], y[:1060])
    peer, peer_cost = timed(
        RandomForestRegressor(trees, max_features="sqrt", min_samples_split=6).fit, X[:1060], y[:1060]
    )
    ratio = f"{peer_cost.seconds / our_cost.seconds:.1f}× as fast"
    yield Row("Fit", f"{our_cost.seconds:.2f} s", f"scikit-learn: {peer_cost.seconds:.2f} s", ratio)
    r2 = [forest.score(X[1060:], y[1060:]) for forest in (ours, peer)]
    yield Row("R² on the other 1,940 rows", f"{r2[0]:.3f}", f"scikit-learn: {r2[1]:.3f}")
    landscape = TiledLandscape(512)
    local = landscape.samples(1060)
    on_site = [clone(forest).fit(local[list(EMBEDDING.bands)].to_numpy(), local["y"]) for forest in (ours, peer)]
    cases = {
        "a map of the sampled ground": (
            EMBEDDING.decode(landscape.blocks[0]).reshape(64, -1).T[: len(pixels)],
            on_site,
        ),
        "pixels of one unsampled place": (pixels, (ours, peer)),
        "scattered points": (points, (ours, peer)),
    }
    for name, (values, forests) in cases.items():
        rows = np.ascontiguousarray(values)
        mine, theirs = (len(rows) / min(timed(forest.predict, rows)[1].seconds for _ in range(3)) for forest in forests)
        yield Row(
            f"Predict {name}", f"{mine:,.0f}/s", f"scikit-learn: {theirs:,.0f}/s", f"{mine / theirs:.1f}× as fast"
        )


def agreement():
    path = DATA / "embeddings" / "australia_soc.csv"
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["Rscript", "-e", RANGER, path, Path(folder, "found"), str(SEEDS)], check=True)
        peer = np.loadtxt(Path(folder, "found"))
    table = pd.read_csv(path)
    data, rows = RankedRows.of(table[list(EMBEDDING.bands)], table["soc_percent"]), np.arange(len(table))
    ours = [run_forest(data, rows, 1000, [seed], groupings=[np.arange(64)]) for seed in range(SEEDS)]
    r2 = np.mean([four_scores(data.y, outcome.out_of_bag)["r2"] for outcome in ours])
    yield Row("Out-of-bag R²", f"{r2:.3f}", f"ranger: {peer[:, 0].mean():.3f}")
    importances = [outcome.importance[0] for outcome in ours]
    yield Row("Summed importance", f"{np.sum(importances) / SEEDS:.1f}", f"ranger: {peer[:, 1:].sum() / SEEDS:.1f}")
    for name, measure in (("Pearson", pearsonr), ("Spearman", spearmanr)):
        across, within = (
            np.mean([measure(*pair).statistic for pair in pairs])
            for pairs in (product(importances, peer[:, 1:]), combinations(peer[:, 1:], 2))
        )
        yield Row(f"Importance against ranger's, {name}", f"{across:.3f}", f"ranger, another seed: {within:.3f}")
