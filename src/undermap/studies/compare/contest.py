"""Every feature set with every learner under every scheme, scored on folds that they share."""

from dataclasses import dataclass, replace
from importlib.util import find_spec
from itertools import product
from math import comb
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from undermap.core.arrays import Flags, Floats, Ints
from undermap.core.errors import InputError, require_choice
from undermap.core.progress import notice
from undermap.learners import LEARNERS
from undermap.options import as_list
from undermap.studies.compare.study import Comparison, FeatureSet
from undermap.validation.folds import SCHEMES
from undermap.validation.held_out import hold_out
from undermap.validation.scores import clustered_mean, log_scores, scores

_OTHER_NAMES = {"xgboost": "boosted", "rf": "forest"}
METRICS = ("rmse", "mae", "r2", "rmse_log", "r2_log")
REFERENCE = "reference"


class Pairing(NamedTuple):
    features: FeatureSet
    learner: str


class Round(NamedTuple):
    """The contest under one scheme."""

    scheme: str  # as it ran: matched folds may have fallen back to random ones
    folds: Ints
    table: pd.DataFrame
    best: Floats  # the best entry's predictions of the scored rows
    chosen: Floats  # the same rows, each by the entry that was best without it


@dataclass(frozen=True)
class Contest:
    table: pd.DataFrame
    pairings: list[Pairing]  # in the order of each scheme's first rows
    rounds: list[Round]  # one for each scheme that ran
    has_skill: bool  # of the choice in the first round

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
    tables, rounds = [], dict[str, Round]()
    for scheme, own in folds.items():
        tables.append(table := score_entries(entries[own.tobytes()] + references, study, scheme, study.scored))
        predictions = np.array([entry.predicted[study.scored] for entry in entries[own.tobytes()]])
        run, chosen = study.scheme_run(scheme, own), _chosen(study, predictions, scheme, own)
        rounds.setdefault(run, Round(run, own, table, predictions[table["best"].argmax()], chosen))
    first = next(iter(rounds.values()))
    skill = study.skill(first.chosen, first.scheme, first.folds)
    return Contest(pd.concat(tables, ignore_index=True), pairings, list(rounds.values()), skill.is_clear())


def _chosen(study: Comparison, predictions: Floats, scheme: str, folds: Ints) -> Floats:
    parts = folds[study.scored]
    # A subset may lie mostly in one fold, which would leave little to choose with.
    if np.bincount(parts).max() > len(parts) / 2:
        parts = study.clusters(scheme, study.scored)
    losses = (study.judged(predictions) - study.judged(study.training.y[study.scored])) ** 2
    return predictions[best_elsewhere(losses, parts), np.arange(len(parts))]


def best_elsewhere(losses: Floats, parts: Ints) -> Ints:
    """For each row, the entry with the least loss in the other parts. ``losses`` is indexed by entry and row."""
    by_part = np.array([np.bincount(parts, own) for own in losses])
    return (by_part.sum(axis=1, keepdims=True) - by_part).argmin(axis=0)[parts]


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
    gaps = pd.DataFrame([differences(observed, own, predictions[best], clusters, len(entries)) for own in predictions])
    columns = [f"{metric}_diff{end}" for metric in METRICS for end in ("", "_lower", "_upper")]
    return pd.concat([table.assign(best=table.index == best), gaps.reindex(columns=columns)], axis=1)


def differences(
    observed: Floats, predicted: Floats, best: Floats, clusters: Ints, n_entries: int = 2
) -> dict[str, float]:
    """Each score of ``predicted`` minus that of ``best``. Every one is a paired mean of losses times a factor."""
    values = np.array([observed, predicted, best])
    losses = {"mae": (np.abs(values[1:] - observed), 1.0)}
    for suffix, scaled in ({"": values} | ({"_log": np.log10(values)} if values.min() > 0 else {})).items():
        squares = (scaled[1:] - scaled[0]) ** 2
        # a - b = (a² - b²) / (a + b)
        losses[f"rmse{suffix}"] = squares, 1 / (np.sqrt(squares.mean(axis=1)).sum() or 1.0)
        losses[f"r2{suffix}"] = squares, -1 / (scaled[0].var() or np.nan)
    # Any entry might have been the best, so the 5% is shared among all pairs.
    freedom, pairs = len(np.unique(clusters)) - 1, max(comb(n_entries, 2), 1)
    widening = stdtrit(freedom, 1 - 0.025 / pairs) / stdtrit(freedom, 0.975)
    found: dict[str, float] = {}
    for metric, (pair, factor) in losses.items():
        mean, _, upper = clustered_mean(factor * (pair[0] - pair[1]), clusters)
        reach = widening * (upper - mean)
        found |= {f"{metric}_diff": mean, f"{metric}_diff_lower": mean - reach, f"{metric}_diff_upper": mean + reach}
    return found
