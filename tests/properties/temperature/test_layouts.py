import numpy as np
import pytest

from undermap.properties.temperature.layouts import harrison_correction


def test_the_harrison_correction_never_cools_and_levels_off():
    added = harrison_correction(np.linspace(0, 6000, 601))
    assert (np.diff(added) >= 0).all()
    assert added[[0, 100, 200, 600]] == pytest.approx([0, 0, 10.7, 19.07], abs=0.06)
