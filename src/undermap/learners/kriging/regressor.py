"""Kriging as a scikit-learn regressor."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from undermap.core.arrays import Floats
from undermap.features.sites import Sites
from undermap.geo.globe import to_xyz
from undermap.learners.kriging.process import EXACT_ROWS, fit_process


@dataclass(repr=False, eq=False)
class Kriging(RegressorMixin, BaseEstimator):
    """Kriging on embeddings: a Gaussian process over them, ground distance and covariates.

    Choose it first where samples have positions: it tunes itself, and no other learner here uses nearness on the
    ground. The columns of ``X`` are the embedding's dimensions, any covariates, and last of all longitude and latitude.
    After fitting, ``outliers_`` marks the rows that were not allowed to steer the fit.

    Parameters
    ----------
    n_embedding
        The number of the embedding's dimensions. None is all the columns but the last two.
    exact_rows
        Beyond this many rows, inducing points and Vecchia's approximation are used.
    random_state
        Seeds the approximation, and the choice of rows to tune on.
    """

    n_embedding: int | None = None
    exact_rows: int = EXACT_ROWS
    random_state: int = 0

    def fit(self, X: Any, y: Any) -> Self:
        X, y = validate_data(self, X, y, y_numeric=True, dtype=np.float64, ensure_min_features=2, ensure_min_samples=3)
        deviations = X[:, :-2].std(axis=0, ddof=1)
        self.mean_, self.scale_ = X[:, :-2].mean(axis=0), np.where(deviations > 1e-12, deviations, 1.0)
        self.fit_ = fit_process(
            self._sites(X), y.astype(np.float64), seed=self.random_state, exact_rows=self.exact_rows
        )
        self.outliers_ = self.fit_.outliers
        return self

    def predict(self, X: Any, return_std: bool = False) -> Floats | tuple[Floats, Floats]:
        """With ``return_std``, also the process's own, uncalibrated deviation of a new measurement."""
        check_is_fitted(self)
        sites = self._sites(validate_data(self, X, dtype=np.float64, reset=False))
        if not return_std:
            return self.fit_.process.evaluate(sites).mean
        mean, variance = self.fit_.predict(sites)
        if variance is None:
            raise ValueError("return_std needs an exact fit. Raise exact_rows, or use undermap.fit for intervals.")
        return mean, np.sqrt(variance)

    def _sites(self, X: Floats) -> Sites:
        features = ((X[:, :-2] - self.mean_) / self.scale_).astype(np.float32)
        n_embedding = features.shape[1] if self.n_embedding is None else self.n_embedding
        return Sites(features, n_embedding, to_xyz(X[:, -2], X[:, -1]), None, self.scale_[:n_embedding])
