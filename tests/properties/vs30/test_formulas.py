import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from undermap.properties.vs30.exports import z1pt0_metres, z2pt5_kilometres
from undermap.properties.vs30.site_classes import CLASSIFICATIONS
from undermap.properties.vs30.slope_proxy import PROXY_SLOPES, vs30_from_slope

FEET = {500: "E E DE", 700: "DE DE D", 1000: "D D CD", 1450: "CD CD C", 2100: "C C BC", 3000: "BC BC B", 5000: "B B A"}
BOUNDS = [
    *(("nehrp", *item) for item in {180: "E D D", 360: "D D C", 760: "C C B", 1500: "B B A"}.items()),
    *(("eurocode8", *item) for item in {180: "D C C", 360: "C C B", 800: "B B A"}.items()),
    *(("asce7-22", round(feet * 0.3048, 6), classes) for feet, classes in FEET.items()),
]


@pytest.mark.parametrize(("code", "bound", "classes"), BOUNDS)
def test_just_below_on_and_just_above_each_boundary(code, bound, classes):
    found = CLASSIFICATIONS[code].classify(bound + np.array([-1e-6, 0, 1e-6]))
    assert [CLASSIFICATIONS[code].names[number] for number in found] == classes.split()


def test_basin_depths_at_published_reference_sites():
    assert z1pt0_metres(np.array([1360.0, 760.0])) == pytest.approx([1.0, 41.3], abs=0.05)
    assert z2pt5_kilometres(np.array([760.0])) == pytest.approx(0.607, abs=0.001)


def test_the_proxy_passes_through_its_tables_and_is_clamped():
    assert vs30_from_slope(np.array([0, 3.5e-3, 0.018, 0.14, 5]), "active") == pytest.approx([180, 240, 360, 760, 900])
    assert vs30_from_slope(np.array([7.2e-3, np.sqrt(0.013 * 0.018)]), "stable") == pytest.approx(
        [360, np.sqrt(490 * 620)]
    )
    assert vs30_from_slope(np.array([0.14**2 / 0.10 * 0.8]), "active")[0] == pytest.approx(814, abs=1)
    assert np.isnan(vs30_from_slope(np.array([np.nan]), "active")).all()


@given(st.lists(st.floats(0, 3), min_size=2), st.sampled_from(list(PROXY_SLOPES)))
def test_steeper_ground_is_never_softer(slopes, regime):
    assert (np.diff(vs30_from_slope(np.sort(slopes), regime)) >= -1e-9).all()
