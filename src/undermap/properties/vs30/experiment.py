"""The Vs30 experiment of "Subsurface Property Mapping using Google AlphaEarth Foundations", sections 2.2 and 3.1."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold, ParameterSampler, train_test_split

from undermap.core.arrays import Flags, Floats, Ints, State
from undermap.core.embedding import EMBEDDING
from undermap.core.errors import InputError
from undermap.core.running import in_parallel
from undermap.learners import regressor_class
from undermap.learners.estimator import fit_estimator
from undermap.studies.compare.contest import Entry, Pairing, held_out_entry, reference_entries, score_entries
from undermap.studies.compare.study import FEWEST_SCORED, Comparison, FeatureSet
from undermap.validation.folds import Fold, for_each_fold
from undermap.validation.held_out import cross_predict_with

# A fit at the largest of these holds, exactly, the fit at any smaller value.
_NESTED = {"forest": ("n_estimators", "max_depth"), "boosted": ("n_estimators",)}


@dataclass(frozen=True)
class Search:
    """A randomised search, in which candidates that are parts of one ensemble share its fit."""

    spaces: dict[str, dict[str, list[Any]]]  # learner -> parameter -> values
    n_candidates: int
    n_folds: int
    n_seeds: int

    def candidates(self, learner: str, seed: int) -> list[State]:
        space = self.spaces[learner]
        count = min(self.n_candidates, int(np.prod([len(values) for values in space.values()])))
        return list(ParameterSampler(space, count, random_state=seed))

    def errors(self, learner: str, X: Floats, y: Floats, seed: int, label: str | None = None) -> Floats:
        """Each candidate's RMSE, averaged over the folds and the seeds."""
        candidates, nested = self.candidates(learner, seed), _NESTED.get(learner, ())
        families = defaultdict(list)
        for number, candidate in enumerate(candidates):
            families[tuple(item for item in sorted(candidate.items()) if item[0] not in nested)].append(number)

        def try_family(members: list[int], run_seed: int, fold: Fold) -> Floats:
            limits = [{name: candidates[number][name] for name in nested} for number in members]
            largest = {name: max((own[name] for own in limits), key=lambda n: n or np.inf) for name in nested}
            whole: Any = regressor_class(learner)(random_state=run_seed, **candidates[members[0]] | largest)
            whole.fit(X[fold.training], y[fold.training])
            found = np.zeros(len(candidates))
            for number, own in zip(members, limits, strict=True):
                predicted = (whole.pruned(**own) if own else whole).predict(X[fold.held_out])
                found[number] = np.sqrt(np.mean((predicted - y[fold.held_out]) ** 2))
            return found

        folds = np.empty(len(y), int)
        for number, (_, held_out) in enumerate(KFold(self.n_folds, shuffle=True, random_state=seed).split(X)):
            folds[held_out] = number
        seeds = range(seed, seed + (self.n_seeds if nested else 1))
        tasks = [partial(try_family, members, run_seed) for members, run_seed in product(families.values(), seeds)]
        errors = list(in_parallel(lambda task: for_each_fold(folds, task), tasks, label))
        return np.sum(errors, axis=(0, 1)) / (self.n_folds * len(seeds))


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


def run_table_1(study: Comparison, spatial_scheme: str, baselines: dict[str, Floats]) -> PaperRun:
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


def _columns(study: Comparison, features: str) -> pd.DataFrame:
    """Standardised, so the base of the slope's logarithm does not matter."""
    sites, west = study.training.sites, study.overlay.samples.lon < TECTONIC_BOUNDARY
    parts = {
        "AE": pd.DataFrame(sites.embeddings, columns=EMBEDDING.bands),
        "slope": pd.DataFrame(sites.covariates, columns=[SLOPE]),
        "tectonic status": pd.DataFrame({"tectonic status": (west - west.mean()) / (west.std() or 1)}),
    }
    return pd.concat([parts[name] for name in features.split("+")], axis=1).astype(np.float32)


def _select(study: Comparison, features: str, learner: str, fitted: Ints) -> tuple[Selected, pd.DataFrame]:
    columns, y, seed = _columns(study, features), np.log10(study.training.y), study.method.seed
    X, candidates = columns.to_numpy(), SEARCH.candidates(learner, seed)
    errors = SEARCH.errors(learner, X[fitted], y[fitted], seed, f"Tuning {learner} on {features}")
    parameters = candidates[int(errors.argmin())]
    regressor = regressor_class(learner)(random_state=seed, **parameters).fit(X[fitted], y[fitted])
    entry = Entry(features, learner, 10 ** regressor.predict(X))
    tried = pd.DataFrame({"features": features, "learner": learner, "search_rmse_log": errors})
    tried = tried.assign(chosen=tried.index == errors.argmin()).join(pd.DataFrame(candidates, dtype=object))
    return Selected(features, learner, parameters, float(errors.min()), regressor, columns, entry), tried


def _held_out(study: Comparison, row: Selected, folds: Ints) -> Entry:
    make = partial(regressor_class(row.learner), random_state=study.method.seed, **row.parameters)
    label = f"{row.learner} on {row.features}, spatial folds"
    return Entry(
        row.features,
        row.learner,
        10 ** cross_predict_with(make, row.columns.to_numpy(), np.log10(study.training.y), folds, label),
    )


def _kriged(study: Comparison, pairing: Pairing, fitted: Ints) -> Entry:
    training = study.seen_through(pairing.features)
    fit = fit_estimator(training.take(fitted), replace(study.method, learner=pairing.learner))
    predicted = fit.estimator.target.quantile(fit.predict(training.sites)[0], training.sites)
    return Entry(pairing.features.label, pairing.learner, predicted)
