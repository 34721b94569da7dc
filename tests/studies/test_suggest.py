import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from undermap.features.sites import Sites
from undermap.geo.globe import to_xyz
from undermap.learners.estimator import Method, Training, fit_estimator
from undermap.learners.kriging.exact import Conditioned
from undermap.studies import posterior
from undermap.studies.suggest import next_samples, stratified


def simulated(count, seed, west=0.0):
    rng = np.random.default_rng(seed)
    lon, lat, features = rng.uniform(west, 1, count), rng.random(count), rng.normal(size=(count, 3)).astype(np.float32)
    y = np.sin(7 * lon) + np.cos(9 * lat) + features[:, 0] + 0.2 * rng.normal(size=count)
    return Training(Sites(features, 3, to_xyz(lon, lat)), y)


def test_choices_and_gains_match_refactorising_for_every_candidate():
    everything, targets = simulated(100, 0), simulated(80, 1).sites
    training, candidates = everything.take(np.arange(60)), everything.sites.take(np.arange(60, 100))
    estimator = fit_estimator(training, Method(transform="none")).estimator
    choice = next_samples(training, estimator, candidates, targets, 5, 0.0, 0)

    def rmse(added):
        known = Conditioned(
            estimator.learner.expansion.covariance, everything.sites.take(np.r_[:60, added].astype(int))
        )
        return np.sqrt(known.variance(targets).mean())

    chosen = []
    for row, gain in zip(choice.rows, choice.gains, strict=True):
        left = {other: rmse([*chosen, other]) for other in range(60, 100) if other not in chosen}
        assert row + 60 == min(left, key=left.get)
        assert gain == pytest.approx(1 - min(left.values()) / rmse([]), abs=1e-4)
        chosen.append(row + 60)


def test_a_model_too_large_to_solve_is_still_sent_to_the_empty_ground(monkeypatch):
    training, places = simulated(700, 0, west=0.3), simulated(500, 1).sites
    estimator = fit_estimator(training, Method()).estimator
    exact = next_samples(training, estimator, places, places, 8, 0.0, 0)
    for name, value in (("EXACT_ROWS", 500), ("_NEARBY_ROWS", 300), ("_FARAWAY_ROWS", 30)):
        monkeypatch.setattr(posterior, name, value)
    rough = next_samples(training, estimator, places, places, 8, 0.0, 0)
    assert (places.xyz[rough.rows, 1] < to_xyz(0.3, 0.5)[1]).all()
    assert_allclose(rough.gains, exact.gains, rtol=0.2)


@given(st.integers(1, 120), st.integers(0, 200), st.integers(0, 99))
def test_a_stratified_sample_is_distinct_and_its_weights_sum_to_one(n, spare, seed):
    rng = np.random.default_rng(seed)
    errors = rng.lognormal(size=n + spare)
    table = stratified(errors, errors, n, rng)
    assert table.index.nunique() == n
    assert table["weight"].sum() == pytest.approx(1)
