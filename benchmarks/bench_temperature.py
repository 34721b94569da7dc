"""Temperature at depth, on measured boreholes of New York and Pennsylvania.

Harrison-corrected bottom-hole temperatures, with county means of the embeddings. Every method has the same five
folds. The network is the paper's, with depth as a 65th input. XGBoost is shown with and without the embeddings,
always with depth and position. The last rows learn from readings above 2,000 m alone, and predict those below 2,500 m.
"""

import os

import numpy as np
from xgboost import XGBRegressor

from benchmarks.harness import Row
from benchmarks.tasks import borehole_table, training_of
from undermap import fit, predict
from undermap.core.running import in_parallel, running
from undermap.learners.estimator import Method
from undermap.learners.network import Network
from undermap.validation.folds import block_folds, random_folds
from undermap.validation.held_out import hold_out, trend_only
from undermap.validation.scores import scores

QUICK = bool(os.environ.get("QUICK"))
FOLDS, DEEP, SHALLOW = 5, 2500, 2000


def boosted():
    return XGBRegressor(
        n_estimators=600, learning_rate=0.03, max_depth=6, subsample=0.8, colsample_bytree=0.8, n_jobs=1
    )


def run():
    table = borehole_table()
    table = table.sample(2000, random_state=0) if QUICK else table
    with running(quiet=True):
        training = training_of(table, "temperature_c", "depth_m")
        for name, make in (("Wells held out", random_folds), ("Blocks held out", block_folds)):
            yield from held_out_rows(name, table, training, make(training.sites.xyz, n_folds=FOLDS))
    yield from below_the_wells(table)


def held_out_rows(scheme, table, training, folds):
    y, features = training.y, training.sites.features
    placed = table[["lon", "lat", "depth_m"]].to_numpy()

    def predicted_by(make, X):
        predicted = np.empty(len(y))
        parts = in_parallel(lambda k: make().fit(X[folds != k], y[folds != k]).predict(X[folds == k]), range(FOLDS))
        for fold, part in enumerate(parts):
            predicted[folds == fold] = part
        return predicted

    held_out = hold_out(training, Method(transform="none", from_surface=True), folds)
    ours = scores(y, held_out.prediction)["rmse"]
    peers = {
        "The paper's network": predicted_by(Network, features),
        "XGBoost": predicted_by(boosted, np.column_stack([features[:, :-1], placed])),
        "XGBoost without embeddings": predicted_by(boosted, placed),
        "A line through depth": trend_only(y, training.sites.depth, folds),
    }
    for name, predicted in peers.items():
        theirs = scores(y, predicted)["rmse"]
        yield Row(f"{scheme}: RMSE", f"{ours:.2f} °C", f"{name}: {theirs:.2f} °C", f"{ours / theirs:.3f}")
    lower, upper = held_out.interval(0.9)
    covered, deep = (lower <= y) & (y <= upper), training.sites.depth > DEEP
    yield Row(f"{scheme}: coverage of 90% intervals", f"{covered.mean():.1%}")
    yield Row(f"{scheme}: the same for the {deep.sum():,} readings below {DEEP:,} m", f"{covered[deep].mean():.1%}")


def below_the_wells(table):
    shallow, deep = table[table["depth_m"] < SHALLOW], table[table["depth_m"] > DEEP]
    preset = {"property": "temperature", "correction": "none", "depth": "depth_m", "quiet": True}
    found = predict(fit(shallow, "temperature_c", **preset), points=deep, quiet=True).table
    errors = scores(found["temperature_c"].to_numpy(), found["prediction"].to_numpy())
    columns = ["lon", "lat", "depth_m"]
    peer = boosted().fit(shallow[columns], shallow["temperature_c"]).predict(deep[columns])
    theirs = scores(deep["temperature_c"].to_numpy(), peer)
    for label, score in (("bias", "bias"), ("RMSE", "rmse")):
        yield Row(f"Below the wells: {label}", f"{errors[score]:.1f} °C", f"XGBoost: {theirs[score]:.1f} °C")
    covered = found["temperature_c"].between(found["lower"], found["upper"]).mean()
    yield Row("Below the wells: coverage of 90% intervals", f"{covered:.1%}")
    yield Row("Below the wells: marked applicable", f"{found['applicable'].mean():.1%}")
