"""Formulas for borehole temperatures."""

import numpy as np

from undermap.core.arrays import Floats

DEEPEST_METRES = 6000.0

_HARRISON = (-2.3449e-6, 0.018268, -16.512)
_HARRISON_PEAK_METRES = 3860.0


def harrison_correction(depth: Floats) -> Floats:
    """Degrees Celsius to add to a raw bottom-hole temperature at ``depth`` metres (Harrison et al., 1983).

    The curve is held at zero above about 1,040 m, where it would be negative, and at its peak below 3,860 m.
    """
    return np.maximum(np.polyval(_HARRISON, np.minimum(depth, _HARRISON_PEAK_METRES)), 0.0)
