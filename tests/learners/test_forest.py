import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.ensemble import RandomForestRegressor
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils.estimator_checks import check_estimator

from undermap.core.running import running
from undermap.learners.forest.growing import RankedRows, Rules, batches, grow, random_below
from undermap.learners.forest.permuting import permute
from undermap.learners.forest.regressor import Forest
from undermap.learners.forest.trees import summed_predictions


def table(n=300, k=10, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, k)).astype(np.float32)
    return X, 3 * X[:, 0] + X[:, 1] ** 2 + random.normal(size=n)


def walk(trees, tree, row):
    node = trees.roots[tree]
    while trees.left[node] != node:
        node = trees.left[node] + (row[trees.feature[node]] > trees.threshold[node])
    return trees.value[node]


@pytest.mark.parametrize("leaf", [1, 7])
@pytest.mark.parametrize("kind", ["bytes", "floats", "heavy tails"])
def test_a_tree_is_scikit_learns_on_the_same_draws(kind, leaf):
    X, y = table(6000, 11)
    X = {"bytes": np.round(X * 20), "floats": X * 1000, "heavy tails": 1 / X**3}[kind]
    bags = batches(1, len(y), [0])[0].bags()
    drawn = bags.draws[0]
    trees, gains = grow(RankedRows.of(X, y), bags.draws, bags.growing_seeds, Rules(11, 5, leaf))
    peer = DecisionTreeRegressor(min_samples_split=6, min_samples_leaf=leaf, random_state=0).fit(X[drawn], y[drawn])
    assert np.isclose(summed_predictions(trees, X[drawn]), peer.predict(X[drawn])).mean() > 0.995
    assert gains[0] / gains.sum() == pytest.approx(peer.feature_importances_, abs=2e-3)


def test_thresholds_lie_midway_and_an_outlier_does_not_blur_other_cuts():
    X = np.arange(200.0)[:, None]
    y = np.where(X[:, 0] > 99, 1e-6, 0.0)
    y[0] = 1e30
    trees, _ = grow(RankedRows.of(X, y), np.arange(200)[None], np.ones(1, np.uint64), Rules(1))
    assert summed_predictions(trees, np.array([[99.49], [99.51]])) == pytest.approx([0, 1e-6], abs=1e-12)


def test_neighbouring_floats_are_told_apart():
    low = np.nextafter(np.float32(1), np.float32(2))
    X = np.repeat([low, np.nextafter(low, np.float32(2))], 30)[:, None]
    assert Forest(5).fit(X, np.repeat([0.0, 1.0], 30)).predict(X[[0, -1]]).tolist() == [0, 1]


@given(st.integers(1, 150), st.integers(1, 12), st.integers(1, 20), st.integers(0, 99))
def test_predictions_are_the_mean_of_plain_walks(n, k, count, seed):
    X, y = table(n + 70, 12, seed)
    X = np.round(X[:, :k], seed % 3)
    forest = Forest(count, random_state=seed).fit(X[:n], y[:n])
    expected = [np.mean([walk(forest.trees_, tree, row) for tree in range(count)]) for row in X[-70:]]
    assert forest.predict(X)[-70:] == pytest.approx(expected)
    assert np.array_equal(forest.predict(X)[3:], forest.predict(np.asfortranarray(X[3:])))


@pytest.mark.parametrize("units", [[0, 1, 2, 3], [0, 1, 0, 1]])
def test_permutation_equals_shuffling_whole_columns(units):
    X, y = table(800, 4)
    units, data, bags = np.array(units), RankedRows.of(X, y), batches(2, 800, [1])[0].bags()
    trees, _ = grow(data, bags.draws, bags.growing_seeds, Rules(2))
    expected, predictions = np.zeros(units.max() + 1), np.zeros(800)
    for tree, scored in enumerate(bags.left_out()):
        rows, state = np.flatnonzero(scored), bags.shuffling_seeds[tree]
        donors, plain = rows.copy(), np.array([walk(trees, tree, row) for row in X[rows]])
        predictions[rows] += plain
        for i in range(len(rows)):
            state, step = random_below(np.uint64(state), len(rows) - i)
            donors[[i, i + step]] = donors[[i + step, i]]
        for unit in range(len(expected)):
            state, shift = random_below(np.uint64(state), len(rows))
            shuffled = np.where(units == unit, X[np.roll(donors, -shift)], X[rows])
            changed = np.array([walk(trees, tree, row) for row in shuffled])
            expected[unit] += np.mean((changed - y[rows]) ** 2 - (plain - y[rows]) ** 2)
    result = permute(trees, data, np.arange(800), bags.left_out(), units, bags.shuffling_seeds)
    assert result.rise == pytest.approx(expected)
    assert result.predictions == pytest.approx(predictions)


def test_accuracy_and_importance_match_scikit_learn():
    X, y = table(2500, 16)
    ours = Forest(150).fit(X[:500], y[:500])
    peer = RandomForestRegressor(150, max_features="sqrt", min_samples_split=5, random_state=0).fit(X[:500], y[:500])
    assert ours.score(X[500:], y[500:]) == pytest.approx(peer.score(X[500:], y[500:]), abs=0.03)
    assert ours.feature_importances_ == pytest.approx(peer.feature_importances_, abs=0.04)


def test_threads_and_pruning_change_nothing():
    X, y = table()
    with running(threads=3):
        pruned = Forest(130).fit(X, y).pruned(70, 4)
    with running(threads=1):
        direct = Forest(70, max_depth=4).fit(X, y)
    assert np.array_equal(pruned.predict(X), direct.predict(X))


def test_weights_are_chances_of_being_drawn():
    X, y = np.zeros((300, 1)), np.repeat([0.0, 1.0, 50.0], 100)
    forest = Forest(200).fit(X, y, np.repeat([1, 3, 0], 100))
    assert forest.predict(X[:1]) == pytest.approx(0.75, abs=0.01)


def test_follows_scikit_learns_conventions():
    random_draws = {"check_sample_weight_equivalence_on_dense_data": "weights are chances in a bootstrap"}
    check_estimator(Forest(20), expected_failed_checks=random_draws, on_skip=None)
