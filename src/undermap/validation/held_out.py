"""Predictions for rows that took no part in the fit, with the intervals that the other folds would give them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from undermap.core.arrays import Flags, Floats, Ints
from undermap.core.sharing import shared_property
from undermap.features.encoding import surface_features
from undermap.learners.estimator import Method, Training, fit_estimator
from undermap.learners.target import TargetScale
from undermap.validation.applicability import held_out_distances, reference_rows
from undermap.validation.folds import Fold, cross_predict, distance_to_other_folds, for_each_fold, in_row_order
from undermap.validation.intervals import (
    Calibration,
    ErrorPredictors,
    HeldOutErrors,
    calibrate,
    conformal_bounds,
    resampled,
)

_EXTREME = 6.0  # deviations
_FEWEST_FOR_SMEARING = 10


@dataclass(frozen=True)
class HeldOut:
    training: Training
    folds: Ints
    targets: list[TargetScale]  # one a fold
    errors: HeldOutErrors
    spreads: Floats
    calibration: Calibration
    statistic: str

    @shared_property
    def residuals(self) -> Floats:
        """In units of the spread."""
        return self.errors.values / self.spreads

    @shared_property
    def prediction(self) -> Floats:
        """In the user's units."""
        return self._in_units(self.errors.predictors.mean, self.spreads if self.statistic == "mean" else None)

    def extreme(self, found_by_learner: Flags) -> Flags:
        """Rows that lie many deviations from their prediction, and are not just neighbours of one that does."""
        off = np.abs(self.residuals - np.median(self.residuals))
        measured = self.errors.predictors.mean + self.errors.values
        own_doing = np.abs(measured - np.median(measured)) > np.abs(self.errors.values) / 2
        return (found_by_learner | (off > _EXTREME * np.quantile(off, 0.9) / 1.645)) & own_doing

    def smeared(self, target: TargetScale, rows: Flags | bool = True) -> TargetScale:
        """A logarithmic scale with the factor that makes the means of ``rows`` add up to their values (Duan, 1983).

        Without it, a tail that is heavier than a normal one would be missing from the map and from every total.
        """
        values, means, log_errors = self._in_logs
        if target.log_offset is None or (rows := rows & np.isfinite(values)).sum() < _FEWEST_FOR_SMEARING:
            return target
        # The errors' own mean is chance, and would add noise.
        return replace(target, smearing=float(values[rows].sum() / means[rows].sum() / np.exp(log_errors[rows].mean())))

    @shared_property
    def _in_logs(self) -> Floats:
        """For rows whose fold took logarithms: the value and its lognormal mean, offset alike, and the error."""
        found, plain = np.full((3, len(self.folds)), np.nan), self.training.sites.without_embeddings()
        for fold, target in enumerate(self.targets):
            if target.log_offset is not None:
                rows, means = self.folds == fold, self.errors.predictors.mean
                sites, unsmeared = plain.take(rows), replace(target, smearing=1.0)
                found[0, rows] = self.training.y[rows] + target.log_offset
                found[1, rows] = unsmeared.mean(means[rows], self.spreads[rows], sites) + target.log_offset
                found[2, rows] = self.errors.values[rows] * target.location(sites)[1]
        return found

    def interval(self, level: float, weights: Floats | None = None) -> tuple[Floats, Floats]:
        def bounds(fold: Fold) -> tuple[float, float]:
            own = None if weights is None else weights[fold.training]
            return conformal_bounds(resampled(self.residuals[fold.training], own), level)

        multiples = for_each_fold(self.folds, bounds, threads=1)
        lower, upper = self.errors.predictors.mean + np.array(multiples)[self.folds].T * self.spreads
        # As in a map, an interval reaches at least to the prediction.
        return np.minimum(self._in_units(lower), self.prediction), np.maximum(self._in_units(upper), self.prediction)

    def _in_units(self, standard: Floats, spreads: Floats | None = None) -> Floats:
        """From each fold's own scale: as quantiles, or with ``spreads`` as means."""
        plain = self.training.sites.without_embeddings()

        def convert(fold: Fold) -> Floats:
            target, rows = self.targets[fold.number], fold.held_out
            if spreads is None:
                return target.quantile(standard[rows], plain.take(rows))
            return target.mean(standard[rows], spreads[rows], plain.take(rows))

        return cross_predict(self.folds, convert, threads=1)


def hold_out(
    training: Training, method: Method, folds: Ints, label: str | None = None, *, nearby: HeldOut | None = None
) -> HeldOut:
    """Transform and tuning are chosen again in each fold."""
    sites = training.sites

    def fit_and_predict(fold: Fold) -> tuple[TargetScale, Floats, Floats, Floats | None]:
        fit, test = fit_estimator(training.take(fold.training), method), training.take(fold.held_out)
        mean, variance = fit.predict(test.sites)
        return fit.estimator.target, mean, fit.estimator.target.forward(test.y, test.sites) - mean, variance

    targets, means, misses, variances = zip(*for_each_fold(folds, fit_and_predict, label), strict=True)
    features = surface_features(sites)
    feature_distance = np.nan_to_num(held_out_distances(features, reference_rows(features), folds), posinf=0.0)
    errors = HeldOutErrors(
        ErrorPredictors(
            feature_distance, distance_to_other_folds(sites.xyz, folds), in_row_order(folds, means), sites.depth
        ),
        in_row_order(folds, misses),
        None if variances[0] is None else in_row_order(folds, variances),
    )
    calibration, spreads = calibrate(errors, folds, None if nearby is None else nearby.errors)
    found = HeldOut(training, folds, list(targets), errors, spreads, calibration, method.statistic)
    smeared = for_each_fold(
        folds, lambda fold: (nearby or found).smeared(targets[fold.number], fold.training), threads=1
    )
    return replace(found, targets=smeared)


def trend_only(y: Floats, depth: Floats | None, folds: Ints) -> Floats:
    """The simplest rival, on the same folds: the mean of the other rows, or a line through depth."""

    def predict(fold: Fold) -> Floats:
        if depth is None or np.ptp(depth[fold.training]) == 0:
            return np.full(fold.held_out.sum(), y[fold.training].mean())
        return np.polyval(np.polyfit(depth[fold.training], y[fold.training], 1), depth[fold.held_out])

    return cross_predict(folds, predict, threads=1)


def cross_predict_with(make: Callable[[], Any], X: Floats, y: Floats, folds: Ints, label: str | None = None) -> Floats:
    """The held-out predictions of a bare scikit-learn regressor, made anew for each fold."""
    return cross_predict(
        folds, lambda fold: make().fit(X[fold.training], y[fold.training]).predict(X[fold.held_out]), label
    )
