import numpy as np
import pytest
import xgboost
from sklearn.utils.estimator_checks import check_estimator

from undermap.learners.boosted import Boosted
from undermap.learners.linear import Linear


def table(rows=200, columns=8, seed=0):
    """Whole numbers, so that many values fall exactly on a threshold."""
    rng = np.random.default_rng(seed)
    X = rng.integers(-5, 6, (rows, columns)).astype(np.float32)
    return X, X[:, 0] - 2 * X[:, 1] + rng.normal(size=rows)


def test_without_a_penalty_it_is_least_squares():
    X, y = table()
    design = np.column_stack([np.ones(len(X)), X])
    assert np.allclose(Linear(0.0).fit(X, y).predict(X), design @ np.linalg.lstsq(design, y)[0])


def test_with_few_rows_the_default_does_not_chase_noise():
    rng = np.random.default_rng(0)
    errors = []
    for _ in range(20):
        X, y = rng.normal(size=(260, 64)), rng.normal(size=260)
        errors.append([np.std(Linear(a).fit(X[:60], y[:60]).predict(X[60:]) - y[60:]) for a in (None, 0.0)])
    default, least_squares = np.mean(errors, axis=0)
    assert default < 1.25 < 2 < least_squares


def test_our_arrays_predict_what_xgboost_does():
    X, y = table()
    weights, new = np.linspace(0.5, 2, len(y)), table(seed=1)[0]
    ours = Boosted(40, random_state=3).fit(X, y, weights)
    theirs = xgboost.XGBRegressor(**ours.get_params(), n_jobs=1).fit(X, y, sample_weight=weights)
    assert np.allclose(ours.predict(new), theirs.predict(new), atol=1e-4)


def test_a_large_offset_costs_no_precision():
    X, y = table()
    assert np.allclose(Boosted(20).fit(X, y + 1e9).predict(X) - 1e9, Boosted(20).fit(X, y).predict(X), atol=1e-3)


def test_pruning_gives_the_model_of_fewer_rounds():
    X, y = table()
    assert np.array_equal(Boosted(30).fit(X, y).pruned(10).predict(X), Boosted(10).fit(X, y).predict(X))


@pytest.mark.parametrize("learner", [Linear(), Boosted(30, learning_rate=0.3)])
def test_follows_scikit_learns_conventions(learner):
    unlike_copies = {"check_sample_weight_equivalence_on_dense_data": "rows are drawn, or left out, one at a time"}
    check_estimator(learner, expected_failed_checks=unlike_copies, on_skip=None)
