import numpy as np
import pytest

from undermap.validation.intervals import ErrorPredictors, HeldOutErrors, calibrate, conformal_bounds


@pytest.mark.parametrize(("count", "level"), [(18, 0.9), (8, 0.95), (300, 0.8)])
def test_bounds_hold_new_errors_as_often_as_promised(count, level):
    draws = np.random.default_rng(0).standard_t(6, size=(1500, count + 1))
    held = [(bounds := conformal_bounds(row[1:], level))[0] <= row[0] <= bounds[1] for row in draws]
    assert np.mean(held) == pytest.approx(level, abs=0.025)


def test_the_spread_follows_the_errors_and_grows_beyond_what_was_tested():
    rng = np.random.default_rng(0)
    situation = ErrorPredictors(rng.uniform(1, 5, 4000), rng.uniform(0, 1e4, 4000), rng.normal(size=4000))
    true_spread = 0.1 + 0.4 * situation.ground_distance / 1e4
    errors = true_spread * rng.normal(size=4000)
    calibration, spreads = calibrate(HeldOutErrors(situation, errors, None), np.arange(4000) % 10)
    assert np.abs(np.log(spreads / true_spread)).mean() < 0.07
    assert calibration.spread.at(ErrorPredictors(np.array([3.0]), np.array([1e6]), np.zeros(1)))[0] > 1
    assert calibration.share_below(np.array(calibration.bounds(0.9))) == pytest.approx([0.05, 0.95], abs=1e-3)


def test_a_folds_own_errors_do_not_set_its_spread():
    rng = np.random.default_rng(0)
    situation, folds = ErrorPredictors(*rng.uniform(1, 2, (3, 200))), np.arange(200) % 10
    errors = rng.normal(size=200)
    before, after = (
        calibrate(HeldOutErrors(situation, e, None), folds)[1] for e in (errors, np.where(folds, errors, 50))
    )
    assert np.array_equal(before[folds == 0], after[folds == 0])
    assert (after[folds == 1] > before[folds == 1]).all()
