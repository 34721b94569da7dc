"""Reported against true error

Twenty draws of 14 clusters of 30 from 3,000 US points whose labels are OpenLandMap model output: a population with
known values, not a claim of accuracy. Each draw is fitted for the remaining points and scored on them. The peer is
quantile-forest with 200 trees and 8 features a split; its reported error is the out-of-bag one.
"""

import os

import numpy as np
from quantile_forest import RandomForestQuantileRegressor

import undermap
from benchmarks.harness import Row
from benchmarks.tasks import clustered_draw, read_table
from undermap.core.embedding import EMBEDDING
from undermap.validation.scores import interval_scores, scores

DRAWS = range(3 if os.environ.get("QUICK") else 20)


def one_draw(table, target, seed):
    drawn = clustered_draw(table, seed)
    samples, rest = table[drawn], table[~drawn]
    truth = rest[target].to_numpy(float)
    fitted = undermap.fit(samples, target, region=rest[["lon", "lat"]], seed=seed, quiet=True)
    found = undermap.predict(fitted, points=rest, quiet=True).table
    known, unknown = (part[list(EMBEDDING.bands)].to_numpy() for part in (samples, rest))
    forest = RandomForestQuantileRegressor(200, max_features=8, min_samples_split=6, random_state=seed, n_jobs=-1)
    forest.fit(known, samples[target])
    out_of_bag = scores(samples[target].to_numpy(), forest.predict(known, "mean", oob_score=True))["rmse"]
    sides = [
        (fitted.metrics["validation"]["rmse"], *found[["prediction", "lower", "upper"]].to_numpy(float).T),
        (out_of_bag, forest.predict(unknown, "mean"), *forest.predict(unknown, [0.05, 0.95]).T),
    ]
    measured = []
    for reported, predicted, lower, upper in sides:
        intervals = interval_scores(truth, lower, upper, 0.9)
        measured.append(
            [reported / scores(truth, predicted)["rmse"], intervals["coverage"], intervals["interval_score"]]
        )
    return measured


def run():
    table = read_table("conus_points_modelled_soil.csv")
    for target in ("soc", "ph_x10", "clay_pct", "bd"):
        ours, theirs = np.mean([one_draw(table, target, seed) for seed in DRAWS], axis=0)
        cells = (f"reported/true RMSE {ratio:.2f}, coverage {coverage:.1%}" for ratio, coverage, _ in (ours, theirs))
        yield Row(target, *cells, f"interval score {ours[2] / theirs[2]:.2f}")
