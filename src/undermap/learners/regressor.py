"""What the scikit-learn regressors that learn from the features alone have in common."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from undermap.core.arrays import Floats
from undermap.features.sites import Sites
from undermap.learners.protocol import Evaluation


class Regressor(RegressorMixin, BaseEstimator):
    """A subclass is a dataclass of its parameters, ``random_state`` among them, with ``fit`` and ``predict``."""

    def evaluate(self, places: Sites) -> Evaluation:
        return Evaluation(np.asarray(self.predict(places.features), dtype=np.float64))

    def _to_predict(self, X: Floats, dtype: Any = np.float32) -> Floats:
        check_is_fitted(self)
        return validate_data(self, X, dtype=dtype, reset=False, ensure_min_samples=0)

    def _drawn_seed(self) -> int:
        return check_random_state(self.random_state).randint(2**31 - 1)


def checked_weights(sample_weight: Floats | None, n_rows: int, fewest: int = 1) -> Floats:
    """Ones if there are none. At least ``fewest`` must be above zero."""
    if sample_weight is None:
        return np.ones(n_rows)
    weights = check_array(sample_weight, ensure_2d=False, dtype=np.float64, ensure_non_negative=True)
    if weights.shape != (n_rows,) or np.count_nonzero(weights) < fewest:
        raise ValueError(f"sample_weight needs one weight for each row, and at least {fewest} that are not zero.")
    return weights
