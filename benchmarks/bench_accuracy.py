"""Accuracy against the papers' forests

RMSE in the user's units, averaged over five fold seeds, against the better of two scikit-learn forests on the same
folds: 1,000 trees with 8 features a split, and 200 trees of depth 25 with 30% of the features. Folds are those of
`fit`: matched to the samples' hull, or for Vs30 to the county raster. Folds that a seed does not change are run once.
"""

import os

import numpy as np
from sklearn.ensemble import RandomForestRegressor

from benchmarks.harness import Row
from benchmarks.tasks import COUNTY_EMBEDDINGS, read_table, training_of, vs30_table
from undermap.core.running import in_parallel, running
from undermap.learners.estimator import Method
from undermap.sources.rasters import RasterSource
from undermap.sources.regions import open_region
from undermap.validation.assessment import CrossValidation
from undermap.validation.scores import scores

SEEDS = range(1 if os.environ.get("QUICK") else 5)
FORESTS = (
    {"n_estimators": 1000, "max_features": 8, "min_samples_split": 6},
    {"n_estimators": 200, "max_depth": 25, "max_features": 0.3},
)


def forest_rmse(training, folds, settings):
    features, predicted = training.sites.features, np.empty(len(folds))

    def predict(fold):
        forest = RandomForestRegressor(random_state=0, **settings).fit(
            features[folds != fold], training.y[folds != fold]
        )
        predicted[folds == fold] = forest.predict(features[folds == fold])

    list(in_parallel(predict, np.unique(folds)))
    return scores(training.y, predicted)["rmse"]


def compare(table, target, raster=None):
    """The mean RMSE of undermap, of kriging without embeddings, and of the better forest."""
    training = training_of(table, target)
    region = open_region(None, raster=raster, around=(table["lon"].to_numpy(), table["lat"].to_numpy()))
    found, forests = [], {}
    for seed in SEEDS:
        validation = CrossValidation.run(training, Method(seed=seed), region)
        folds = validation.held_out.folds
        if folds.tobytes() not in forests:
            forests[folds.tobytes()] = [forest_rmse(training, folds, settings) for settings in FORESTS]
        ours = (validation.held_out.prediction, validation.baselines["kriging_without_embeddings"])
        found.append([*(scores(training.y, predicted)["rmse"] for predicted in ours), *forests[folds.tobytes()]])
    ours, plain, *both = np.mean(found, axis=0)
    return ours, plain, min(both)


def run():
    farm = read_table("nsw_farm.csv")
    tasks = {"Australian carbon": (read_table("australia_soc.csv"), "soc_percent")}
    tasks |= {f"Farm, {target}": (farm, target) for target in ("ph", "cec_cmolkg", "esp_pct", "na_cmolkg")}
    tasks["Vs30, county embeddings"] = (vs30_table(), "vs30", RasterSource(COUNTY_EMBEDDINGS, "embeddings"))
    ratios = []
    for name, task in tasks.items():
        with running(quiet=True):
            ours, plain, forest = compare(*task)
        ratios.append((ours / forest, plain / forest))
        yield Row(
            name, f"{ours:.3g}", f"forest: {forest:.3g}", "{:.3f} (without embeddings {:.3f})".format(*ratios[-1])
        )
    yield Row(
        "Geometric mean", "", "", "{:.3f} (without embeddings {:.3f})".format(*np.exp(np.log(ratios).mean(axis=0)))
    )
