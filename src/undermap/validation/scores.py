"""Scores of predictions and of intervals, and a fair test between two sets of errors."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import stdtrit

from undermap.core.arrays import Array, Floats, Ints, State


@dataclass(frozen=True)
class Scores:
    rmse: float
    mae: float
    bias: float
    r2: float | None
    rmse_log: float | None
    r2_log: float | None

    @classmethod
    def of(cls, observed: Floats, predicted: Floats, weights: Floats | None = None, **further: Any) -> Self:
        return cls(**scores(observed, predicted, weights), **log_scores(observed, predicted, weights), **further)


def scores(observed: Floats, predicted: Floats, weights: Floats | None = None) -> State:
    """RMSE, MAE, bias (predicted minus observed) and R², which is negative when the observed mean does better."""
    errors = predicted - observed
    mean_square, variance = _mean(errors**2, weights), _mean((observed - _mean(observed, weights)) ** 2, weights)
    return {
        "rmse": mean_square**0.5,
        "mae": _mean(np.abs(errors), weights),
        "bias": _mean(errors, weights),
        "r2": 1 - mean_square / variance if variance > 0 else None,
    }


def log_scores(observed: Floats, predicted: Floats, weights: Floats | None = None) -> State:
    """RMSE and R² of base-10 logarithms; None unless every value is positive."""
    if min(observed.min(), predicted.min()) <= 0:
        return {"rmse_log": None, "r2_log": None}
    in_logs = scores(np.log10(observed), np.log10(predicted), weights)
    return {"rmse_log": in_logs["rmse"], "r2_log": in_logs["r2"]}


def interval_scores(
    observed: Floats, lower: Floats, upper: Floats, level: float, weights: Floats | None = None
) -> dict[str, float]:
    """Coverage, mean width, and the interval score of Gneiting and Raftery (2007), where lower is better."""
    miss = np.maximum(lower - observed, 0) + np.maximum(observed - upper, 0)
    return {
        "coverage": _mean(miss == 0, weights),
        "interval_width": _mean(upper - lower, weights),
        "interval_score": _mean(upper - lower + 2 / (1 - level) * miss, weights),
    }


def clustered_mean(values: Floats, clusters: Ints) -> tuple[float, float, float]:
    """The mean of paired differences, and a 95% t interval that treats each cluster as one observation."""
    clusters = np.unique(clusters, return_inverse=True)[1]
    count, mean = int(clusters.max()) + 1, float(values.mean())
    if count < 2:
        return mean, np.nan, np.nan
    error = float(np.sqrt(np.sum(np.bincount(clusters, values - mean) ** 2) * count / (count - 1)) / len(values))
    reach = error * float(stdtrit(count - 1, 0.975))
    return mean, mean - reach, mean + reach


def _mean(values: Array, weights: Floats | None) -> float:
    return float(np.average(values, weights=weights))
