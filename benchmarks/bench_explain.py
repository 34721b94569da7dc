"""The soil-carbon study against ranger

The whole `undermap explain` command, report included, against ranger's bootstrap loop alone: 200 forests of 700 trees
with permutation importance and predictions, on the first 1,060 rows of modelled soil carbon, each on two threads.
Unless FULL=1, ranger runs 20 bootstraps and its time is multiplied by ten. It needs R with ranger. False discoveries
are counted on simulated fields that are smooth in space and independent of each other.
"""

import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from scipy.stats import false_discovery_control

from benchmarks.harness import DATA, Cost, Row, run_undermap, speed_row
from undermap.studies.explain.significance import correlate

QUICK = bool(os.environ.get("QUICK"))
BOOTSTRAPS = 20 if QUICK else 200
TIMED_IN_RANGER = BOOTSTRAPS if os.environ.get("FULL") else BOOTSTRAPS // 10
RANGER = """
arguments <- commandArgs(TRUE); rows <- read.csv(arguments[1]); x <- as.matrix(rows[sprintf("A%02d", 0:63)])
loadNamespace("ranger") -> loaded; set.seed(1)
seconds <- system.time(found <- replicate(as.integer(arguments[2]), {
  drawn <- sample(nrow(x), replace = TRUE)
  fit <- ranger::ranger(x = x[drawn, ], y = rows$soc[drawn], num.trees = 700,
                        importance = "permutation", num.threads = 2)
  predicted <- predict(fit, x[-drawn, ], num.threads = 2)$predictions; observed <- rows$soc[-drawn]
  c(1 - sum((predicted - observed)^2) / sum((observed - mean(observed))^2), fit$variable.importance)
}))[["elapsed"]]
cat(seconds, rowMeans(found))
"""


def run():
    with tempfile.TemporaryDirectory() as folder:
        yield from against_ranger(Path(folder))
    yield from false_discoveries()


def against_ranger(folder):
    table = folder / "samples.csv"
    pd.read_csv(DATA / "embeddings" / "conus_points_modelled_soil.csv", nrows=1060).to_csv(table, index=False)
    command = ["explain", table, "--target", "soc", "--out", folder, "--threads", 2]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(folder / "compiled")}
    cold, warm = (run_undermap(*command, "--bootstraps", 2, "--trees", 10, env=environment) for _ in range(2))
    yield Row("Compilation on first use", f"{cold.seconds - warm.seconds:.1f} s")
    ours = run_undermap(*command, "--bootstraps", BOOTSTRAPS, env=environment)
    printed = subprocess.run(["Rscript", "-e", RANGER, table, str(TIMED_IN_RANGER)], stdout=subprocess.PIPE, check=True)
    seconds, r2, *importance = map(float, printed.stdout.split())
    peer = "ranger" if TIMED_IN_RANGER == BOOTSTRAPS else f"ranger, scaled up from {TIMED_IN_RANGER} bootstraps"
    yield speed_row(f"{BOOTSTRAPS} bootstraps of 700 trees", ours, peer, Cost(seconds * BOOTSTRAPS / TIMED_IN_RANGER))
    yield Row("Peak memory", f"{ours.peak_gb:.2f} GB")
    our_r2 = pd.read_csv(folder / "bootstrap_scores.csv")["r2"].mean()
    yield Row("Mean R² on the rows left out", f"{our_r2:.3f}", f"ranger, {TIMED_IN_RANGER} bootstraps: {r2:.3f}")
    similarity = np.corrcoef(pd.read_csv(folder / "importance.csv")["mean"], importance)[0, 1]
    yield Row("Correlation of mean importance with ranger's", f"{similarity:.3f}")


def false_discoveries():
    random, n, targets = np.random.default_rng(0), 500, 50
    for layout, reach in (("even", 0.1), ("even", 0.5), ("clustered", 0.1), ("clustered", 0.5)):
        found = []
        for _ in range(2 if QUICK else 20):
            places = random.random((n, 2))
            if layout == "clustered":
                places = places[random.integers(14, size=n)] + random.normal(0, 0.02, (n, 2))
            smooth = np.linalg.cholesky(np.exp(-cdist(places, places) / reach))
            tests = correlate(smooth @ random.normal(size=(n, targets)), smooth @ random.normal(size=(n, 64)), places)
            adjusted = false_discovery_control(tests[["p_spatial", "p"]].to_numpy().reshape(targets, 64, 2), axis=1)
            found.extend((adjusted < 0.05).any(axis=1))
        spatial, usual = np.mean(found, axis=0)
        measure = f"False discovery rate at 5%: {layout} samples, range {reach:.0%} of the extent"
        yield Row(measure, f"{spatial:.1%}", f"the usual test: {usual:.1%}")
