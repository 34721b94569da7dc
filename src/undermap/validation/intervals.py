"""Intervals for any learner: a spread that follows the held-out errors, times their conformal quantiles.

Everything here is on the learner's scale, where the target's standard deviation is about one.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from undermap.core.arrays import Flags, Floats, Ints
from undermap.validation.folds import Fold, cross_predict

_KNOT_QUANTILES = (0, 0.25, 0.5, 0.75, 0.93, 1)
# How far, in log spread, the errors may move each segment from what the learner's own variance says.
_FREEDOM = 0.12
_FREEDOM_WITHOUT_VARIANCE = 0.2
_FITTING_ROWS = 10_000
_KEPT_RESIDUALS = 5000
# With fewer rows than this, the two tails are estimated together.
_ROWS_FOR_TWO_TAILS = 200
# The spread of a place that the samples say nothing about: the target's own, and doubt about its mean.
_UNINFORMED = 1.2


class ErrorPredictors(NamedTuple):
    """What the error at a place depends on. The spread can only grow with the first two."""

    feature_distance: Floats
    ground_distance: Floats
    mean: Floats
    depth: Floats | None = None

    def variables(self) -> list[Floats]:
        known = [self.feature_distance, np.sqrt(self.ground_distance), self.mean]
        return known if self.depth is None else [*known, self.depth]

    def take(self, rows: Flags) -> ErrorPredictors:
        depth = None if self.depth is None else self.depth[rows]
        return ErrorPredictors(self.feature_distance[rows], self.ground_distance[rows], self.mean[rows], depth)


@dataclass(frozen=True)
class Spread:
    """The standard deviation of the error. Its logarithm is a sum of broken lines, one for each variable."""

    knots: list[Floats]
    heights: list[Floats]

    def at(self, predictors: ErrorPredictors) -> Floats:
        variables = predictors.variables()
        spread = np.exp(sum(np.interp(*line) for line in zip(variables, self.knots, self.heights, strict=True)))
        # Past the farthest that was tested, the samples say less and less.
        tested = [(self.knots[i][-1] + 1e-9) / (variables[i] + 1e-9) for i in (0, 1)]
        untested = 1 - np.minimum(np.minimum(*tested) ** 2, 1)
        return spread + untested * np.maximum(_UNINFORMED - spread, 0)

    @classmethod
    def fit(cls, predictors: ErrorPredictors, errors: Floats, variances: Floats | None) -> Spread:
        """A gamma regression of the errors' sizes, drawn towards the shape of the learner's own ``variances``."""
        variables = predictors.variables()
        knots = [np.unique(np.quantile(values[np.isfinite(values)], _KNOT_QUANTILES)) for values in variables]
        ramps = [
            np.clip((values[:, None] - own[:-1]) / np.diff(own), 0, 1)
            for values, own in zip(variables, knots, strict=True)
        ]
        design = np.column_stack([np.ones(len(errors)), *ramps])
        n_rising = ramps[0].shape[1] + ramps[1].shape[1]
        prior: Floats = np.zeros(design.shape[1])
        freedom = _FREEDOM_WITHOUT_VARIANCE
        if variances is not None:
            # A fold's variances differ from the next one's by its tuning too, which a free mean term would pick up.
            fixed = np.arange(design.shape[1]) > n_rising
            prior, freedom = _ridge(design, np.log(variances) / 2, prior, np.where(fixed, 1e9, 0.1), n_rising), _FREEDOM
        sizes = np.abs(errors) + 1e-9
        coefficients = prior.copy()
        coefficients[0] += np.log(np.median(sizes / np.exp(design @ prior)) + 1e-3)
        # The variance of a normal error's size is 0.57 of its squared mean.
        penalty = np.full(len(prior), 0.57 / freedom**2)
        for _ in range(12):
            expected = design @ coefficients
            working = expected + np.minimum(sizes / np.exp(expected), 6) - 1
            coefficients = _ridge(design, working, prior, penalty, n_rising)
        relative = sizes / np.exp(design @ coefficients)
        coefficients[0] += np.log(np.mean(np.minimum(relative, 6) ** 2) + 1e-12) / 2
        steps = np.split(coefficients[1:], np.cumsum([ramp.shape[1] for ramp in ramps])[:-1])
        heights = [np.concatenate([[0.0], np.cumsum(own)]) for own in steps]
        return cls(knots, [heights[0] + coefficients[0], *heights[1:]])


def _ridge(design: Floats, values: Floats, prior: Floats, penalty: Floats, n_rising: int) -> Floats:
    """Least squares drawn towards ``prior``, but for the intercept. The next ``n_rising`` stay non-negative."""
    penalty = np.concatenate([[0.0], penalty[1:]])
    normal, right = design.T @ design + np.diag(penalty), design.T @ values + penalty * prior
    free = np.ones(len(prior), dtype=bool)
    while True:
        coefficients = np.zeros(len(prior))
        coefficients[free] = np.linalg.solve(normal[np.ix_(free, free)], right[free])
        if not n_rising or coefficients[1 : n_rising + 1].min() >= 0:
            return coefficients
        free[1 + coefficients[1 : n_rising + 1].argmin()] = False


def conformal_bounds(residuals: Floats, level: float) -> tuple[float, float]:
    """The multiples of the spread between which a new error falls with probability ``level``."""
    if len(residuals) < _ROWS_FOR_TWO_TAILS:
        reach = _conformal_quantile(np.abs(residuals), level, folded=True)
        return -reach, reach
    tail = (1 + level) / 2
    return min(-_conformal_quantile(-residuals, tail), 0.0), max(_conformal_quantile(residuals, tail), 0.0)


def resampled(residuals: Floats, weights: Floats | None) -> Floats:
    """As many residuals of equal weight as these are worth, sorted."""
    if weights is None:
        return residuals
    count = min(round(weights.sum() ** 2 / np.sum(weights**2)), _KEPT_RESIDUALS)
    return np.quantile(residuals, (np.arange(count) + 0.5) / count, weights=weights, method="inverted_cdf")


def _conformal_quantile(values: Floats, share: float, *, folded: bool = False) -> float:
    reachable = len(values) / (len(values) + 1)
    if share <= reachable:
        return float(np.quantile(values, share, method="weibull"))
    # Too few rows to see so far into the tail: extend the largest as a normal tail would.
    wanted, seen = ndtri((1 + np.array([share, reachable])) / 2 if folded else np.array([share, reachable]))
    return float(values.max() * wanted / max(seen, 0.5))


@dataclass(frozen=True)
class Calibration:
    spread: Spread
    residuals: Floats  # held-out errors in units of their spread, sorted

    def bounds(self, level: float) -> tuple[float, float]:
        return conformal_bounds(self.residuals, level)

    def weighted(self, residuals: Floats, weights: Floats | None) -> Calibration:
        return self if weights is None else replace(self, residuals=resampled(residuals, weights))

    def share_below(self, multiples: Floats) -> Floats:
        """The probability that an error is below so many spreads, in agreement with ``bounds``."""
        residuals = self.residuals
        if len(residuals) < _ROWS_FOR_TWO_TAILS:
            residuals = np.sort(np.concatenate([-residuals, residuals]))
        shares = np.arange(1, len(residuals) + 1) / (len(residuals) + 1)
        return np.interp(multiples, [2 * min(residuals[0], -1), *residuals, 2 * max(residuals[-1], 1)], [0, *shares, 1])


class HeldOutErrors(NamedTuple):
    """The outcome of holding every row out once."""

    predictors: ErrorPredictors
    values: Floats
    variances: Floats | None  # the learner's own


def calibrate(errors: HeldOutErrors, folds: Ints, nearby: HeldOutErrors | None = None) -> tuple[Calibration, Floats]:
    """The calibration, and each row's spread as the other folds alone would give it.

    ``nearby`` are the errors of the same rows in random folds. They show how the spread narrows close to the samples,
    where folds that match a wide region never go.
    """
    trials = [errors] if nearby is None else [errors, nearby]
    shuffled = np.random.default_rng(0).permutation(len(folds))

    def spread_of(rows: Ints) -> Spread:
        def pooled(parts: Iterable[Floats | None]) -> Any:
            present = [part[rows[:_FITTING_ROWS]] for part in parts if part is not None]
            return np.concatenate(present) if len(present) == len(trials) else None

        together = ErrorPredictors(*map(pooled, zip(*(each.predictors for each in trials), strict=True)))
        return Spread.fit(together, pooled(each.values for each in trials), pooled(each.variances for each in trials))

    def spread_in(fold: Fold) -> Floats:
        return spread_of(shuffled[fold.training[shuffled]]).at(errors.predictors.take(fold.held_out))

    spreads = cross_predict(folds, spread_in, threads=1)
    residuals = np.sort(errors.values / spreads)
    if len(residuals) > _KEPT_RESIDUALS:
        residuals = np.quantile(residuals, np.arange(1, _KEPT_RESIDUALS + 1) / (_KEPT_RESIDUALS + 1))
    return Calibration(spread_of(shuffled), residuals), spreads
