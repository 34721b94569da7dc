"""Predictions for rows that took no part in the fit, with the intervals that the other folds would give them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from undermap.core.arrays import Flags, Floats, Ints
from undermap.core.running import in_parallel
from undermap.core.sharing import shared_property
from undermap.features.encoding import surface_features
from undermap.features.sites import Sites
from undermap.learners.estimator import Method, Training, fit_estimator
from undermap.learners.target import TargetScale
from undermap.validation.applicability import held_out_distances, reference_rows
from undermap.validation.folds import distance_to_other_folds
from undermap.validation.intervals import Calibration, Situation, Trial, calibrate, conformal_bounds


class _FoldResult(NamedTuple):
    target: TargetScale
    mean: Floats
    variance: Floats | None


@dataclass(frozen=True)
class HeldOut:
    training: Training
    folds: Ints
    targets: list[TargetScale]  # one a fold
    trial: Trial
    spreads: Floats
    calibration: Calibration
    statistic: str

    @property
    def situation(self) -> Situation:
        return self.trial.situation

    @shared_property
    def residuals(self) -> Floats:
        """In units of the spread."""
        return self.trial.errors / self.spreads

    @shared_property
    def prediction(self) -> Floats:
        """In the user's units."""
        predicted = np.empty(len(self.folds))
        for fold, target in enumerate(self.targets):
            rows = self.folds == fold
            spreads = self.spreads[rows] * (self.statistic == "mean")
            predicted[rows] = target.mean(self.situation.mean[rows], spreads, self._sites(rows))
        return predicted

    def interval(self, level: float) -> tuple[Floats, Floats]:
        bounds = np.empty((2, len(self.folds)))
        for fold, target in enumerate(self.targets):
            rows = self.folds == fold
            sites = self._sites(rows)
            for side, multiple in enumerate(conformal_bounds(self.residuals[~rows], level)):
                bounds[side, rows] = target.quantile(self.situation.mean[rows] + multiple * self.spreads[rows], sites)
        return bounds[0], bounds[1]

    def _sites(self, rows: Flags) -> Sites:
        return self.training.sites.without_embeddings().take(rows)


def hold_out(
    training: Training, method: Method, folds: Ints, label: str | None = None, *, nearby: HeldOut | None = None
) -> HeldOut:
    """Transform and tuning are chosen again in each fold. ``folds`` are numbered from zero, with none empty."""
    sites = training.sites

    def predict_fold(fold: int) -> _FoldResult:
        fit = fit_estimator(training.take(folds != fold), method)
        return _FoldResult(fit.estimator.target, *fit.predict(sites.take(folds == fold)))

    results = list(in_parallel(predict_fold, range(folds.max() + 1), label))
    means, errors, variances = np.empty((3, len(folds)))
    for fold, result in enumerate(results):
        rows = folds == fold
        means[rows], variances[rows] = result.mean, np.nan if result.variance is None else result.variance
        errors[rows] = result.target.forward(training.y[rows], sites.take(rows)) - result.mean
    features = surface_features(sites)
    feature_distance = np.nan_to_num(held_out_distances(features, reference_rows(features), folds), posinf=0.0)
    situation = Situation(feature_distance, distance_to_other_folds(sites.xyz, folds), means, sites.depth)
    trial = Trial(situation, errors, None if np.isnan(variances).any() else variances)
    calibration, spreads = calibrate(trial, folds, None if nearby is None else nearby.trial)
    targets = [result.target for result in results]
    return HeldOut(training, folds, targets, trial, spreads, calibration, method.statistic)


def trend_only(training: Training, folds: Ints) -> Floats:
    """The simplest rival, on the same folds: the mean of the other rows, or a line through depth."""
    predicted, depth = np.empty(len(folds)), training.sites.depth
    for fold in np.unique(folds):
        rows = folds == fold
        if depth is None or np.ptp(depth[~rows]) == 0:
            predicted[rows] = training.y[~rows].mean()
        else:
            predicted[rows] = np.polyval(np.polyfit(depth[~rows], training.y[~rows], 1), depth[rows])
    return predicted
