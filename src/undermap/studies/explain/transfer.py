"""Predicting a dataset from the others, and what a few of its own samples add."""

import numpy as np
import pandas as pd

from undermap.core.arrays import Floats, Ints
from undermap.core.running import in_parallel
from undermap.features.sites import Sites
from undermap.geo.globe import place_numbers
from undermap.learners.estimator import EstimatorFit, Method, Training, fit_estimator
from undermap.learners.forest.growing import RankedRows
from undermap.studies.explain.groups import FEWEST_ROWS, Group, Observations, listed, stacked, varies
from undermap.studies.explain.importance import ForestSettings, four_scores, run_forest, thinned
from undermap.studies.explain.significance import standardised

FEWEST_TO_LEARN = 20
LOCAL_SAMPLES = (5, 10, 20, 50)
# A curve takes some forty kriging fits, each tuned afresh.
_DRAWS, _MOST_FOREIGN, _MOST_SCORED, _MOST_CURVES = 10, 600, 1000, 12


def transfer_tables(
    data: Observations, datasets: list[Group], settings: ForestSettings, notes: list[str]
) -> dict[str, pd.DataFrame]:
    places, scores, alone, no_curve = place_numbers(data.xyz), [], [], []
    curves: list[pd.DataFrame] = []
    for dataset in datasets:
        linked = np.isin(places, places[dataset.rows])
        if data.held_together is not None:
            linked |= pd.Series(data.held_together).isin(data.held_together[dataset.rows]).to_numpy()
        foreign = np.flatnonzero(~linked)
        if len(foreign) < FEWEST_TO_LEARN:
            alone.append(dataset.name)
            continue
        scores.append(
            {"dataset": dataset.name, **_leave_out(data, thinned(foreign, settings.seed), dataset.rows, settings)}
        )
        sizes = [size for size in LOCAL_SAMPLES if size + FEWEST_ROWS <= len(np.unique(places[dataset.rows]))]
        if sizes and len(curves) < _MOST_CURVES:
            curves.append(_curve(data, thinned(foreign, settings.seed, _MOST_FOREIGN), dataset, sizes, settings.seed))
        else:
            no_curve.append(dataset.name)
    if alone:
        notes.append(
            f"No transfer to {listed(alone)}: fewer than {FEWEST_TO_LEARN} rows lie outside its positions and groups."
        )
    if no_curve:
        notes.append(
            f"No curve of local samples for {listed(no_curve)}: only the {_MOST_CURVES} largest datasets with "
            f"{LOCAL_SAMPLES[0] + FEWEST_ROWS} positions or more get one."
        )
    return {"transfer": pd.DataFrame(scores), "local_samples": stacked(curves)}


def _leave_out(data: Observations, foreign: Ints, local: Ints, settings: ForestSettings) -> dict[str, float]:
    rows = np.concatenate([foreign, local])
    training, held_out = np.split(np.arange(len(rows)), [len(foreign)])
    outcome = run_forest(
        RankedRows.of(data.X[rows], data.y[rows]), training, settings.trees, [settings.seed], held_out=held_out
    )
    return {"n_training": len(foreign), **four_scores(data.y[local], outcome.held_out)}


def _curve(data: Observations, foreign: Ints, dataset: Group, sizes: list[int], seed: int) -> pd.DataFrame:
    """Within a draw, each set of local samples holds the smaller ones, and all are scored at the same other places."""
    rows = np.concatenate([foreign, dataset.rows])
    X, kept = np.zeros((len(rows), data.X.shape[1]), np.float32), varies(data.X[rows])
    X[:, kept] = standardised(data.X[rows][:, kept])
    everything, method = Training(Sites(X, X.shape[1], data.xyz[rows]), data.y[rows]), Method(seed=seed)
    others, places = np.arange(len(foreign)), place_numbers(data.xyz[rows])
    without_local = fit_estimator(everything.take(others), method)

    def draw(number: int) -> list[dict[str, object]]:
        shuffled = len(foreign) + np.random.default_rng([seed, number]).permutation(len(dataset.rows))
        local = shuffled[~pd.Series(places[shuffled]).duplicated()][: sizes[-1]]
        test = everything.take(shuffled[~np.isin(places[shuffled], places[local])][:_MOST_SCORED])
        predicted = {("combined", 0): _predict(without_local, test.sites)}
        for size in sizes:
            for model, training in (("combined", np.concatenate([others, local[:size]])), ("local", local[:size])):
                predicted[model, size] = _predict(fit_estimator(everything.take(training), method), test.sites)
        return [
            {"model": model, "local_samples": size, **four_scores(test.y, values)}
            for (model, size), values in predicted.items()
        ]

    draws = in_parallel(draw, range(_DRAWS), f"Local samples for {dataset.name}")
    table = pd.DataFrame([row for found in draws for row in found]).assign(dataset=dataset.name)
    return table.groupby(["dataset", "model", "local_samples"], as_index=False).agg(
        draws=("rmse", "size"),
        rmse=("rmse", "mean"),
        rmse_lowest=("rmse", "min"),
        rmse_highest=("rmse", "max"),
        mae=("mae", "mean"),
        r2=("r2", "mean"),
    )


def _predict(fit: EstimatorFit, sites: Sites) -> Floats:
    mean, variance = fit.predict(sites)
    assert variance is not None
    return fit.estimator.target.mean(mean, np.sqrt(variance), sites)
