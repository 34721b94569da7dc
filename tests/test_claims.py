"""A quick, seeded part of the simulation that benchmarks/bench_claims.py runs in full."""

import pytest

from tests.simulation import cell


def test_even_samples_of_a_smooth_target():
    found = cell("even", "smooth", 150, range(4))
    assert 0.8 < found["error_ratio"] < 1.25
    assert 0.85 < found["coverage"] < 0.95
    assert found["applicable"] >= 0.9
    assert found["skill_found"] == 1
    assert abs(found["bias"]) < 0.03
    assert found["width"] < 1.5


@pytest.mark.parametrize(("sampling", "target"), [("one-sided", "trend"), ("preferential", "skewed")])
def test_uneven_samples_state_the_error_and_the_mean_of_the_region(sampling, target):
    found = cell(sampling, target, 150, range(5))
    assert 0.8 < found["error_ratio"] < 1.25
    assert 0.85 < found["coverage"] < 0.95
    assert found["mean_held"] >= 0.8


def test_rare_extremes_stay_in_the_mean():
    """They hold a seventh of it, and five draws know their number to a quarter."""
    found = cell("even", "rare extremes", 150, range(5))
    assert abs(found["bias"]) < 0.06
    assert found["mean_held"] >= 0.8


def test_a_typo_gives_no_skill_and_is_named():
    assert cell("even", "noise with a typo", 30, range(8)) == {"false_claims": 0, "typo_named": 1}
