"""Scores of predictions and of intervals, and a fair test between two sets of errors."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from undermap.core.arrays import Array, Floats, Ints


def scores(observed: Floats, predicted: Floats) -> dict[str, float | None]:
    """RMSE, MAE, bias (predicted minus observed) and R², which is negative when the observed mean does better."""
    errors = predicted - observed
    mean_square, variance = float(np.mean(errors**2)), float(np.var(observed))
    return {
        "rmse": mean_square**0.5,
        "mae": float(np.mean(np.abs(errors))),
        "bias": float(np.mean(errors)),
        "r2": 1 - mean_square / variance if variance > 0 else None,
    }


def log_scores(observed: Floats, predicted: Floats) -> dict[str, float | None]:
    """RMSE and R² of base-10 logarithms; None unless every value is positive."""
    if min(observed.min(), predicted.min()) <= 0:
        return {"rmse_log": None, "r2_log": None}
    in_logs = scores(np.log10(observed), np.log10(predicted))
    return {"rmse_log": in_logs["rmse"], "r2_log": in_logs["r2"]}


def interval_scores(observed: Floats, lower: Floats, upper: Floats, level: float) -> dict[str, float]:
    """Coverage, mean width, and the interval score of Gneiting and Raftery (2007), where lower is better."""
    miss = np.maximum(lower - observed, 0) + np.maximum(observed - upper, 0)
    return {
        "coverage": float(np.mean(miss == 0)),
        "interval_width": float(np.mean(upper - lower)),
        "interval_score": float(np.mean(upper - lower + 2 / (1 - level) * miss)),
    }


class Difference(NamedTuple):
    mean: float
    lower: float
    upper: float
    p_below_zero: float  # one-sided


def clustered_mean(values: Floats, clusters: Ints, level: float = 0.95) -> Difference:
    """The mean of paired differences, with a t interval that treats each cluster as one observation."""
    clusters = np.unique(clusters, return_inverse=True)[1]
    count, mean = int(clusters.max()) + 1, float(values.mean())
    if count < 2:
        return Difference(mean, -np.inf, np.inf, 1.0)
    error = float(np.sqrt(np.sum(np.bincount(clusters, values - mean) ** 2) * count / (count - 1)) / len(values))
    reach = error * float(stdtrit(count - 1, (1 + level) / 2))
    p_value = float(stdtr(count - 1, mean / error)) if error > 0 else float(mean >= 0)
    return Difference(mean, mean - reach, mean + reach, p_value)


def signed_rank_p(differences: Array) -> float:
    """Wilcoxon's exact one-sided p-value that a few dozen differences lie below zero."""
    differences = differences[differences != 0]
    above = int((np.argsort(np.argsort(np.abs(differences))) + 1)[differences > 0].sum())
    # The chance of each sum of ranks up to the observed one, when each rank counts with probability one half.
    chances = np.zeros(above + 1)
    chances[0] = 1
    for rank in range(1, len(differences) + 1):
        chances[rank:] += chances[:-rank].copy()
        chances /= 2
    return float(chances.sum())
