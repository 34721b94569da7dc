"""The paper's 80/20 split, its selection by five folds, and its networks with and without embeddings."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from undermap.core.arrays import Flags, Floats, Ints
from undermap.core.running import in_parallel
from undermap.features.sites import Sites
from undermap.geo.globe import to_lonlat, wrap_longitude
from undermap.learners.estimator import Method, Training, fit_estimator
from undermap.learners.network import Network
from undermap.model.held_out import trend_only
from undermap.validation.folds import block_folds, inseparable_units, random_folds, spatial_blocks
from undermap.validation.scores import log_scores, scores

WITH, WITHOUT, LITERAL = "embeddings+depth", "depth+position", "embeddings at 1000 m"
SPLIT, BLOCKS = "80/20 split", "block"
LEARNING_RATES = (3e-4, 1e-3, 3e-3)
LITERAL_DEPTH, LITERAL_RANGE = 1000.0, (800.0, 1250.0)  # metres
_REGIONS, _FOLDS = 20, 5
_FEWEST_LITERAL_WELLS = 20


class Run(NamedTuple):
    """One network, with its rate chosen on the training rows alone."""

    network: Network
    selection: dict[float, float]  # learning rate -> RMSE over the folds
    observed: Floats  # of the test rows
    predicted: Floats


@dataclass(frozen=True)
class Experiment:
    training: Training  # every row, tested or not
    regions: Ints
    tested: Flags
    runs: dict[str, Run]  # by features; LITERAL is absent if few wells have a reading near 1,000 m
    comparison: pd.DataFrame

    def selection_table(self) -> pd.DataFrame:
        rows = [
            (features, rate, rmse, int(rate == run.network.learning_rate))
            for features, run in self.runs.items()
            for rate, rmse in run.selection.items()
        ]
        return pd.DataFrame(rows, columns=["features", "learning_rate", "rmse", "chosen"])


def run_experiment(training: Training, seed: int) -> Experiment:
    sites, y = training.sites, training.y
    regions = spatial_blocks(sites.xyz, groups=training.groups, seed=seed, count=_REGIONS)
    wells = inseparable_units(sites.xyz, training.groups)
    tested = stratified_fifth(regions, wells, seed)
    inputs = {WITH: sites.features, WITHOUT: _without_embeddings(sites)}
    runs = {name: _select_and_test(name, X, training, tested, seed) for name, X in inputs.items()}
    if literal := _at_literal_depth(training, tested, wells):
        near, at_depth = literal
        runs[LITERAL] = _select_and_test(LITERAL, at_depth.sites.embeddings, at_depth, tested[near], seed)

    blocks = block_folds(sites.xyz, groups=training.groups, seed=seed, n_folds=_FOLDS)
    found = [(name, "network", SPLIT, run.observed, run.predicted) for name, run in runs.items()]
    found += [
        ("depth", "linear", SPLIT, y[tested], trend_only(training, tested.astype(int))[tested]),
        (f"{WITH}+position", "kriging", SPLIT, y[tested], _kriged(training, tested, seed)),
        *(
            (name, "network", BLOCKS, y, _cross_predicted(X, y, blocks, runs[name].network, f"Blocks: {name}"))
            for name, X in inputs.items()
        ),
        ("depth", "linear", BLOCKS, y, trend_only(training, blocks)),
    ]
    comparison = pd.DataFrame(
        {"features": features, "learner": learner, "scheme": scheme, **scores(*pair), **log_scores(*pair)}
        | {"n_tested": len(pair[0])}
        for features, learner, scheme, *pair in found
    )
    return Experiment(training, regions, tested, runs, comparison[[*comparison.columns.drop("bias"), "bias"]])


def stratified_fifth(regions: Ints, wells: Ints, seed: int) -> Flags:
    """Whether each row is tested: every fifth well is, in a random order within each region."""
    region_of_well = regions[np.unique(wells, return_index=True)[1]]
    order = np.lexsort((np.random.default_rng(seed).random(len(region_of_well)), region_of_well))
    return np.isin(wells, order[::5])


def _without_embeddings(sites: Sites) -> Floats:
    lon, lat = to_lonlat(sites.xyz)
    return np.column_stack([sites.covariates, wrap_longitude(lon, lon[0]), lat]).astype(np.float32)


def _at_literal_depth(training: Training, tested: Flags, wells: Ints) -> tuple[Flags, Training] | None:
    """The readings near 1,000 m, each moved to that depth along the training rows' mean gradient."""
    depth = training.sites.depth
    assert depth is not None
    near = (LITERAL_RANGE[0] <= depth) & (depth <= LITERAL_RANGE[1])
    if len(np.unique(wells[near & ~tested])) < _FEWEST_LITERAL_WELLS or not (near & tested).any():
        return None
    gradient = np.polyfit(depth[~tested], training.y[~tested], 1)[0] if np.ptp(depth[~tested]) else 0.0
    moved = Training(training.sites, training.y + gradient * (LITERAL_DEPTH - depth), groups=training.groups)
    return near, moved.take(near)


def _select_and_test(name: str, X: Floats, training: Training, tested: Flags, seed: int) -> Run:
    learnt, X_learnt = training.take(~tested), X[~tested]
    folds = random_folds(learnt.sites.xyz, groups=learnt.groups, seed=seed, n_folds=_FOLDS)
    selection = {}
    for rate in LEARNING_RATES:
        candidate = Network(learning_rate=rate, random_state=seed)
        predicted = _cross_predicted(X_learnt, learnt.y, folds, candidate, f"Selecting: {name}, rate {rate:g}")
        selection[rate] = float(np.sqrt(np.mean((predicted - learnt.y) ** 2)))
    network = Network(learning_rate=min(selection, key=selection.__getitem__), random_state=seed).fit(
        X_learnt, learnt.y
    )
    return Run(network, selection, training.y[tested], network.predict(X[tested]))


def _cross_predicted(X: Floats, y: Floats, folds: Ints, like: Network, label: str) -> Floats:
    def predict_fold(fold: int) -> Floats:
        return Network(**like.get_params()).fit(X[folds != fold], y[folds != fold]).predict(X[folds == fold])

    predicted = np.empty(len(y))
    for fold, part in enumerate(in_parallel(predict_fold, range(folds.max() + 1), label)):
        predicted[folds == fold] = part
    return predicted


def _kriged(training: Training, tested: Flags, seed: int) -> Floats:
    """What ``fit`` would predict for the test rows."""
    fit = fit_estimator(training.take(~tested), Method(transform="none", from_surface=True, seed=seed))
    places = training.sites.take(tested)
    return fit.estimator.target.quantile(fit.estimator.evaluate(places).mean, places)
