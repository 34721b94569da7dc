"""Every feature set with every learner under every scheme, scored on folds that they share."""

from dataclasses import dataclass, replace
from importlib.util import find_spec
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from undermap.core.arrays import Flags, Floats, Ints
from undermap.core.errors import InputError, require_choice
from undermap.core.progress import notice
from undermap.learners import LEARNERS
from undermap.options import as_list
from undermap.studies.compare.study import Comparison, FeatureSet
from undermap.validation.folds import SCHEMES
from undermap.validation.held_out import hold_out, trend_only
from undermap.validation.scores import clustered_mean, log_scores, scores

_OTHER_NAMES = {"xgboost": "boosted", "rf": "forest"}
METRICS = ("rmse", "mae", "r2", "rmse_log", "r2_log")
REFERENCE = "reference"


class Pairing(NamedTuple):
    features: FeatureSet
    learner: str


@dataclass(frozen=True)
class Contest:
    table: pd.DataFrame
    pairings: list[Pairing]  # in the order of each scheme's first rows
    best_predictions: Floats  # under the first scheme
    has_skill: bool  # whether those clearly beat the samples' average, or depth alone

    def best_to_save(self, study: Comparison) -> Pairing:
        """The best under the first scheme, of the sets that a model can hold."""
        errors = self.table[study.ranked_by].to_numpy()[: len(self.pairings)]
        ranked = (self.pairings[number] for number in np.argsort(errors, kind="stable"))
        return next(pairing for pairing in ranked if pairing.features.can_be_saved(study.overlay.predictors.recipe))


def learners_of(given: Any) -> list[str]:
    names = list(dict.fromkeys(_OTHER_NAMES.get(str(name).lower(), str(name).lower()) for name in as_list(given)))
    for name in names:
        require_choice("--learner", name, LEARNERS)
    for name in names:
        LEARNERS[name].require_extra()
    if not names and find_spec("xgboost") is None:
        notice('Boosted trees are left out, as XGBoost is missing. Install undermap as ".[xgboost]" to add it.')
        return ["kriging", "forest", "linear"]
    return names or ["kriging", "forest", "boosted", "linear"]


def schemes_of(given: Any, *, has_groups: bool) -> list[str]:
    names = list(dict.fromkeys(str(name).lower() for name in as_list(given)))
    for name in names:
        require_choice("--cv", name, SCHEMES)
    if "group" in names and not has_groups:
        raise InputError("--cv group needs to know the groups. Give --group a column, or polygons as FILE:FIELD.")
    return names or ["matched", "random", *["group"] * has_groups]


def pairings_of(sets: list[FeatureSet], learners: list[str]) -> list[Pairing]:
    pairings = [
        Pairing(*pair) for pair in product(sets, learners) if LEARNERS[pair[1]].uses_position or not pair[0].is_empty
    ]
    if not pairings:
        raise InputError("Only kriging can learn from position alone. Add it to --learner, or change --features.")
    return pairings


def run_contest(study: Comparison, pairings: list[Pairing], schemes: list[str]) -> Contest:
    folds = {scheme: study.folds(scheme) for scheme in schemes}
    # Where samples are spread evenly, matched folds are the random ones, and need no second fit.
    entries: dict[bytes, list[Entry]] = {}
    for scheme, own in folds.items():
        if own.tobytes() not in entries:
            entries[own.tobytes()] = [held_out_entry(study, pairing, scheme, own) for pairing in pairings]
    references = reference_entries(study.references)
    tables = [score_entries(entries[own.tobytes()] + references, study, s, study.scored) for s, own in folds.items()]
    first, rows = folds[schemes[0]], study.scored
    best = entries[first.tobytes()][int(tables[0]["best"].argmax())].predicted
    simplest = _simplest(study, first)
    gaps = differences(study.training.y[rows], simplest[rows], best[rows], study.clusters(schemes[0], rows))
    has_skill = gaps.get(f"{study.ranked_by}_diff_lower", 0) > 0
    return Contest(pd.concat(tables, ignore_index=True), pairings, best, bool(has_skill))


def _simplest(study: Comparison, folds: Ints) -> Floats:
    """The average, or a line through depth, on the scale that the entries are judged on."""
    y, depth = study.training.y, study.training.sites.depth
    return trend_only(y, depth, folds) if study.ranked_by == "rmse" else np.exp(trend_only(np.log(y), depth, folds))


def held_out_entry(study: Comparison, pairing: Pairing, scheme: str, folds: Ints) -> Entry:
    features, learner = pairing
    label = f"{learner} on {features.label}, {scheme} folds"
    held_out = hold_out(study.seen_through(features), replace(study.method, learner=learner), folds, label)
    return Entry(features.label, learner, held_out.prediction)


class Entry(NamedTuple):
    features: str
    learner: str  # REFERENCE for an existing map or a formula, which cannot be the best
    predicted: Floats  # for every sample, in the user's units


def reference_entries(references: dict[str, Floats]) -> list[Entry]:
    return [Entry(name, REFERENCE, values) for name, values in references.items()]


def score_entries(entries: list[Entry], study: Comparison, scheme: str, rows: Flags) -> pd.DataFrame:
    """One row an entry. ``METRIC_diff`` is its score minus the best entry's, with a 95% interval beside it."""
    observed, predictions = study.training.y[rows], [entry.predicted[rows] for entry in entries]
    table = pd.DataFrame([scores(observed, own) | log_scores(observed, own) for own in predictions], dtype=float)
    table = table[[*METRICS, "bias"]].assign(n=len(observed))
    table.insert(0, "scheme", scheme)
    table.insert(0, "learner", [entry.learner for entry in entries])
    table.insert(0, "features", [entry.features for entry in entries])
    best = int(table.loc[table["learner"] != REFERENCE, study.ranked_by].fillna(np.inf).idxmin())
    clusters = study.clusters(scheme, rows)
    gaps = pd.DataFrame([differences(observed, own, predictions[best], clusters) for own in predictions])
    columns = [f"{metric}_diff{end}" for metric in METRICS for end in ("", "_lower", "_upper")]
    return pd.concat([table.assign(best=table.index == best), gaps.reindex(columns=columns)], axis=1)


def differences(observed: Floats, predicted: Floats, best: Floats, clusters: Ints) -> dict[str, float]:
    """Each score of ``predicted`` minus that of ``best``. Every one is a paired mean of losses times a factor."""
    values = np.array([observed, predicted, best])
    losses = {"mae": (np.abs(values[1:] - observed), 1.0)}
    for suffix, scaled in ({"": values} | ({"_log": np.log10(values)} if values.min() > 0 else {})).items():
        squares = (scaled[1:] - scaled[0]) ** 2
        # a - b = (a² - b²) / (a + b)
        losses[f"rmse{suffix}"] = squares, 1 / (np.sqrt(squares.mean(axis=1)).sum() or 1.0)
        losses[f"r2{suffix}"] = squares, -1 / (scaled[0].var() or np.nan)
    found: dict[str, float] = {}
    for metric, (pair, factor) in losses.items():
        mean, lower, upper = clustered_mean(factor * (pair[0] - pair[1]), clusters)
        found |= {f"{metric}_diff": mean, f"{metric}_diff_lower": lower, f"{metric}_diff_upper": upper}
    return found
