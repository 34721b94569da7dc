import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.stats import wasserstein_distance

from undermap import InputError, MatchedFolds
from undermap.geo.globe import arc_length, to_xyz
from undermap.validation import folds as module
from undermap.validation.folds import SCHEMES, distance_to_other_folds, make_folds, matched_folds, random_folds


def clustered(rng, clusters=14, size=15, west=0):
    return np.repeat(rng.uniform(0, 5, (clusters, 2)), size, axis=0) + rng.normal((west, 0), 0.05, (clusters * size, 2))


@given(st.integers(0, 1000), st.sampled_from(SCHEMES), st.integers(3, 12))
def test_no_scheme_parts_a_position_or_a_group(seed, scheme, count):
    rng = np.random.default_rng(seed)
    places = rng.integers(0, 2 * count, 40)
    xyz, groups = to_xyz(*clustered(rng, count, 2)[places].T), places % count
    folds = make_folds(scheme, xyz, region_xyz=to_xyz(*rng.uniform(0, 5, (2, 50))), groups=groups, seed=seed)
    assert set(folds) == set(range(folds.max() + 1))
    assert folds.max() >= 1
    assert all(len(set(folds[groups == group])) <= 1 for group in range(count))


@pytest.mark.parametrize(("west", "ward_limit"), [(0, 6000), (177.5, 6000), (0, 10)])
def test_matched_folds_reach_as_far_as_the_region(west, ward_limit, monkeypatch):
    monkeypatch.setattr(module, "_WARD_LIMIT", ward_limit)
    rng = np.random.default_rng(3)
    xyz, region = to_xyz(*clustered(rng, west=west).T), to_xyz(*(rng.uniform(0, 5, (500, 2)) + np.array([west, 0])).T)
    wanted = arc_length(cdist(region, xyz).min(axis=1))

    def mismatch(folds):
        reached = arc_length(np.where(folds[:, None] != folds, cdist(xyz, xyz), np.inf).min(axis=1))
        np.testing.assert_allclose(distance_to_other_folds(xyz, folds), reached)
        return wasserstein_distance(reached, wanted)

    assert mismatch(matched_folds(xyz, region)) < 0.35 * mismatch(random_folds(xyz))


def test_evenly_spread_samples_get_random_folds():
    rng = np.random.default_rng(0)
    samples, region = np.mgrid[0:5:15j, 0:5:15j].reshape(2, -1).T, rng.uniform(0, 5, (500, 2))
    expected = random_folds(to_xyz(*samples.T))
    for fold, (_, test) in enumerate(MatchedFolds(region).split(samples)):
        assert np.array_equal(test, np.flatnonzero(expected == fold))
    assert np.ptp(np.bincount(expected)) <= 1


def test_one_position_cannot_be_validated():
    with pytest.raises(InputError, match="one position"):
        random_folds(to_xyz(np.ones(30), np.ones(30)))
