"""The scores of several entries on the same rows, and how far each lies from the best."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from undermap.core.arrays import Flags, Floats, Ints
from undermap.studies.compare.study import Study
from undermap.validation.scores import clustered_mean, log_scores, scores

METRICS = ("rmse", "mae", "r2", "rmse_log", "r2_log")
REFERENCE = "reference"


class Entry(NamedTuple):
    features: str
    learner: str  # REFERENCE for an existing map or a formula, which cannot be the best
    predicted: Floats  # for every sample, in the user's units


def reference_entries(references: dict[str, Floats]) -> list[Entry]:
    return [Entry(name, REFERENCE, values) for name, values in references.items()]


def score_entries(entries: list[Entry], study: Study, scheme: str, rows: Flags) -> pd.DataFrame:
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
        mean, *ends, _ = clustered_mean(factor * (pair[0] - pair[1]), clusters)
        lower, upper = np.where(np.isfinite(ends), ends, np.nan)
        found |= {f"{metric}_diff": mean, f"{metric}_diff_lower": lower, f"{metric}_diff_upper": upper}
    return found
