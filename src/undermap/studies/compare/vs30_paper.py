"""The Vs30 experiment of "Subsurface Property Mapping using Google AlphaEarth Foundations", sections 2.2 and 3.1."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from undermap.core.arrays import Flags, Floats, Ints, State
from undermap.core.embedding import EMBEDDING
from undermap.core.errors import InputError
from undermap.core.running import in_parallel
from undermap.learners import regressor_class
from undermap.learners.estimator import fit_estimator
from undermap.studies.compare.contest import Pairing, held_out_entry
from undermap.studies.compare.features import FeatureSet
from undermap.studies.compare.scoring import Entry, reference_entries, score_entries
from undermap.studies.compare.search import Search
from undermap.studies.compare.study import FEWEST_SCORED, Study

SEARCH = Search(
    {
        # The paper gives the share of features only for its best forest. Nodes split down to one row.
        "forest": {
            "n_estimators": [200, 400],
            "max_depth": [None, 25, 50],
            "min_samples_leaf": [1, 5],
            "max_features": [0.3],
            "min_node_size": [1],
        },
        "boosted": {
            "n_estimators": [200, 400],
            "learning_rate": [0.05, 0.1],
            "max_depth": [4, 6, 8],
            "subsample": [0.7, 0.9],
            "colsample_bytree": [0.6, 0.8],
            "reg_lambda": [1, 5],
            "max_bin": [256],
        },
        "linear": {"alpha": [0.0]},
    },
    n_candidates=10,
    n_folds=3,
    n_seeds=5,
)
YEAR, SLOPE, TECTONIC_BOUNDARY = 2024, "log_slope", -105.0
SPLIT = "random"  # the scheme of the 80/20 split

_TEST_SHARE = 0.2
_ALL = ("boosted", "forest", "linear")
# The rows of the paper's table 1.
_ROWS = {"AE+slope+tectonic status": _ALL, "AE+slope": _ALL, "AE": _ALL, "slope+tectonic status": ("linear",)}
# A model cannot take the indicator to a map, so only these sets can be saved.
_SAVED_AS = {"AE+slope": FeatureSet("AE+slope", (0,), (SLOPE,)), "AE": FeatureSet("AE", (0,), ())}
_OURS = [Pairing(_SAVED_AS["AE+slope"], "kriging"), Pairing(FeatureSet("position", (), ()), "kriging")]


@dataclass(frozen=True)
class Selected:
    """One row of table 1: the candidate that the search chose, refitted on all the training rows."""

    features: str
    learner: str
    parameters: State
    search_rmse_log: float
    regressor: Any
    columns: pd.DataFrame
    entry: Entry


@dataclass(frozen=True)
class PaperRun:
    table: pd.DataFrame  # the split, then the spatial scheme, then the split's rows in the subset
    candidates: pd.DataFrame
    winner: Selected
    tested: Flags
    importances: pd.Series  # of the best forest
    spatial_scheme: str

    @property
    def winning_features(self) -> FeatureSet:
        return _SAVED_AS[self.winner.features]


def held_out_rows(n_rows: int, seed: int) -> tuple[Ints, Ints]:
    """The training and the test rows."""
    return train_test_split(np.arange(n_rows), test_size=_TEST_SHARE, random_state=seed)


def run_paper(study: Study, spatial_scheme: str, baselines: dict[str, Floats]) -> PaperRun:
    """``baselines`` have a value for every sample."""
    everywhere = np.ones(len(study.training.y), dtype=bool)
    fitted, test_rows = held_out_rows(len(everywhere), study.method.seed)
    tested, folds = np.isin(np.arange(len(everywhere)), test_rows), study.folds(spatial_scheme)
    if study.area != "all" and (count := (tested & study.scored).sum()) < FEWEST_SCORED:
        raise InputError(f"Only {count} test samples lie in {study.area}. Give a larger --subset or --reference.")
    rows, candidates = zip(*(_select(study, f, learner, fitted) for f in _ROWS for learner in _ROWS[f]), strict=True)
    # The choice rests on the training rows alone, so that the winner's test score is not flattered.
    ranked = sorted(rows, key=lambda row: row.search_rmse_log)
    winner = next(row for row in ranked if row.features in _SAVED_AS)
    forest = next(row for row in ranked if row.learner == "forest")
    ours = [_kriged(study, pairing, fitted) for pairing in _OURS]
    rivals = reference_entries(baselines | (study.references if study.area == "all" else {}))
    spatial = [_held_out(study, row, folds) for row in rows]
    spatial += [held_out_entry(study, pairing, spatial_scheme, folds) for pairing in _OURS]
    tables = [
        score_entries([*(row.entry for row in rows), *ours, *rivals], study, SPLIT, tested).assign(area="all"),
        score_entries(spatial + rivals, study, spatial_scheme, everywhere).assign(area="all"),
    ]
    if study.area != "all":
        entries = [winner.entry, ours[0], *reference_entries(baselines | study.references)]
        tables.append(score_entries(entries, study, SPLIT, tested & study.scored).assign(area=study.area))
    table = pd.concat(tables, ignore_index=True)
    widths = {row.features: row.columns.shape[1] for row in rows} | {"position": 0}
    table["n_features"] = table["features"].map(widths).astype("Int64")
    importances = pd.Series(forest.regressor.feature_importances_, forest.columns.columns)
    return PaperRun(table, pd.concat(candidates, ignore_index=True), winner, tested, importances, spatial_scheme)


def _columns(study: Study, features: str) -> pd.DataFrame:
    """Standardised, so the base of the slope's logarithm does not matter."""
    sites, west = study.training.sites, study.attached.samples.lon < TECTONIC_BOUNDARY
    parts = {
        "AE": pd.DataFrame(sites.embeddings, columns=EMBEDDING.bands),
        "slope": pd.DataFrame(sites.covariates, columns=[SLOPE]),
        "tectonic status": pd.DataFrame({"tectonic status": (west - west.mean()) / (west.std() or 1)}),
    }
    return pd.concat([parts[name] for name in features.split("+")], axis=1).astype(np.float32)


def _select(study: Study, features: str, learner: str, fitted: Ints) -> tuple[Selected, pd.DataFrame]:
    columns, y, seed = _columns(study, features), np.log10(study.training.y), study.method.seed
    X, candidates = columns.to_numpy(), SEARCH.candidates(learner, seed)
    errors = SEARCH.errors(learner, X[fitted], y[fitted], seed, f"Tuning {learner} on {features}")
    parameters = candidates[int(errors.argmin())]
    regressor = regressor_class(learner)(random_state=seed, **parameters).fit(X[fitted], y[fitted])
    entry = Entry(features, learner, 10 ** regressor.predict(X))
    tried = pd.DataFrame({"features": features, "learner": learner, "search_rmse_log": errors})
    tried = tried.assign(chosen=tried.index == errors.argmin()).join(pd.DataFrame(candidates, dtype=object))
    return Selected(features, learner, parameters, float(errors.min()), regressor, columns, entry), tried


def _held_out(study: Study, row: Selected, folds: Ints) -> Entry:
    X, y = row.columns.to_numpy(), np.log10(study.training.y)

    def predict_fold(fold: int) -> Floats:
        regressor = regressor_class(row.learner)(random_state=study.method.seed, **row.parameters)
        return regressor.fit(X[folds != fold], y[folds != fold]).predict(X[folds == fold])

    predicted, label = np.empty(len(y)), f"{row.learner} on {row.features}, spatial folds"
    for fold, values in enumerate(in_parallel(predict_fold, range(folds.max() + 1), label)):
        predicted[folds == fold] = 10**values
    return Entry(row.features, row.learner, predicted)


def _kriged(study: Study, pairing: Pairing, fitted: Ints) -> Entry:
    training = study.seen_through(pairing.features)
    fit = fit_estimator(training.take(fitted), replace(study.method, learner=pairing.learner))
    predicted = fit.estimator.target.quantile(fit.predict(training.sites)[0], training.sites)
    return Entry(pairing.features.label, pairing.learner, predicted)
