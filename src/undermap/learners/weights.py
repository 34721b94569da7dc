"""The ``sample_weight`` of scikit-learn's conventions."""

import numpy as np
from sklearn.utils import check_array

from undermap.core.arrays import Floats


def checked_weights(sample_weight: Floats | None, n_rows: int, fewest: int = 1) -> Floats:
    """Ones if there are none. At least ``fewest`` must be above zero."""
    if sample_weight is None:
        return np.ones(n_rows)
    weights = check_array(sample_weight, ensure_2d=False, dtype=np.float64, ensure_non_negative=True)
    if weights.shape != (n_rows,) or np.count_nonzero(weights) < fewest:
        raise ValueError(f"sample_weight needs one weight for each row, and at least {fewest} that are not zero.")
    return weights
