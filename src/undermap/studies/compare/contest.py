"""Every feature set with every learner under every scheme, on folds that they share."""

from dataclasses import dataclass, replace
from importlib.util import find_spec
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from undermap.core.arrays import Floats, Ints
from undermap.core.errors import InputError, require_choice
from undermap.core.options import as_list
from undermap.core.progress import notice
from undermap.learners import LEARNERS
from undermap.model.held_out import hold_out, trend_only
from undermap.studies.compare.features import FeatureSet
from undermap.studies.compare.scoring import Entry, differences, reference_entries, score_entries
from undermap.studies.compare.study import Study
from undermap.validation.folds import SCHEMES

_OTHER_NAMES = {"xgboost": "boosted", "rf": "forest"}


class Pairing(NamedTuple):
    features: FeatureSet
    learner: str


@dataclass(frozen=True)
class Contest:
    table: pd.DataFrame
    pairings: list[Pairing]  # in the order of each scheme's first rows
    best_predictions: Floats  # under the first scheme
    has_skill: bool  # whether those clearly beat the samples' average, or depth alone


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


def run_contest(study: Study, pairings: list[Pairing], schemes: list[str]) -> Contest:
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


def _simplest(study: Study, folds: Ints) -> Floats:
    """The average, or a line through depth, on the scale that the entries are judged on."""
    if study.ranked_by == "rmse":
        return trend_only(study.training, folds)
    return np.exp(trend_only(replace(study.training, y=np.log(study.training.y)), folds))


def held_out_entry(study: Study, pairing: Pairing, scheme: str, folds: Ints) -> Entry:
    features, learner = pairing
    label = f"{learner} on {features.label}, {scheme} folds"
    held_out = hold_out(study.seen_through(features), replace(study.method, learner=learner), folds, label)
    return Entry(features.label, learner, held_out.prediction)
