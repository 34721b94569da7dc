"""Linear regression, with a ridge penalty unless it is turned off."""

from dataclasses import KW_ONLY, dataclass
from typing import Self

import numpy as np
from sklearn.linear_model import LinearRegression, Ridge, RidgeCV
from sklearn.utils.validation import validate_data

from undermap.core.arrays import Floats
from undermap.learners.regressor import Regressor

_PENALTIES = np.logspace(-1, 5, 19)


@dataclass(repr=False, eq=False)
class Linear(Regressor):
    """A weighted sum of the predictors, which should be standardised.

    Choose it as a baseline, or where a trend has to carry on beyond the samples.

    Parameters
    ----------
    alpha
        The ridge penalty. None chooses it by leave-one-out error, which keeps the fit sane when there are fewer rows
        than predictors. Zero gives ordinary least squares.
    random_state
        Has no effect: nothing here is random.
    """

    alpha: float | None = None
    _: KW_ONLY
    random_state: int = 0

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
        X = np.ascontiguousarray(self._to_predict(X, "numeric"), dtype=np.float64)
        # Unlike BLAS, einsum gives a row the same sum wherever it stands in a tile.
        return np.einsum("ij,j->i", X, self.coef_) + self.intercept_
