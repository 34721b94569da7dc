"""Linear regression, with a ridge penalty unless it is turned off."""

from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import LinearRegression, Ridge, RidgeCV
from sklearn.utils.validation import check_is_fitted, validate_data

from undermap.core.arrays import Floats

_PENALTIES = np.logspace(-1, 5, 19)


class Linear(RegressorMixin, BaseEstimator):
    """A weighted sum of the predictors, which should be standardised.

    ``alpha`` is the ridge penalty. None chooses it by leave-one-out error, which keeps the fit sane when there are
    fewer rows than predictors. Zero gives ordinary least squares. Nothing here is random.
    """

    def __init__(self, alpha: float | None = None, *, random_state: int = 0) -> None:
        self.alpha = alpha
        self.random_state = random_state

    def fit(self, X: Floats, y: Floats, sample_weight: Floats | None = None) -> Self:
        X, y = validate_data(self, X, y, dtype=np.float64, y_numeric=True)
        if self.alpha is None:
            solver = RidgeCV(_PENALTIES) if len(y) > 2 else Ridge(_PENALTIES[-1])
        else:
            solver = Ridge(self.alpha) if self.alpha else LinearRegression()
        solver.fit(X, y, sample_weight=sample_weight)
        self.coef_, self.intercept_ = solver.coef_, float(solver.intercept_)
        return self

    def predict(self, X: Floats) -> Floats:
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, ensure_min_samples=0)
        # Unlike BLAS, einsum gives a row the same sum wherever it stands in a tile.
        return np.einsum("ij,j->i", np.ascontiguousarray(X, dtype=np.float64), self.coef_) + self.intercept_
