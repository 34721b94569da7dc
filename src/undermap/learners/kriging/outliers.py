"""Which rows are too far from what the others predict to be allowed to steer a fit."""

import numpy as np

from undermap.core.arrays import Floats

DEVIATIONS = 6.0
MOST_OUTLIERS = 0.02


def outlier_limit(residuals: Floats) -> float:
    """Six deviations of standardised leave-one-out residuals.

    A gross error inflates the fitted noise until it looks ordinary, so the deviation leaves out the largest few.
    """
    squares = np.sort(residuals**2)
    return DEVIATIONS * float(np.sqrt(squares[: -max(len(squares) // 200, 1)].mean()))
