import jax
import numpy as np
import pytest
from sklearn.base import clone

from undermap.core.running import in_parallel
from undermap.learners import network as training
from undermap.learners.network import Network, forward

# As wide as an embedding with depth, so that other tests share the compilation.
WIDTH = 65


def bent(n, seed=0):
    """No line explains any of the target, and neither it nor the predictors are standardised."""
    rng = np.random.default_rng(seed)
    latent = rng.normal(size=(n, 2))
    X = latent @ np.random.default_rng(9).normal(size=(2, WIDTH)) * np.geomspace(0.01, 100, WIDTH) + 50
    return X, 1000 + 20 * np.abs(latent[:, 0]) + rng.normal(size=n)


@pytest.fixture(scope="module")
def network():
    return Network().fit(*bent(800))


def test_it_learns_a_curve_and_stops_early(network):
    assert [weights.shape for weights, _ in network.layers_] == [(WIDTH, 128), (128, 64), (64, 32), (32, 1)]
    assert network.score(*bent(500, seed=1)) > 0.9
    assert network.n_epochs_ < network.max_epochs


def test_numpy_predicts_what_jax_trained(monkeypatch):
    rng = np.random.default_rng(0)
    parameters = jax.tree.map(lambda array: array + rng.uniform(0, 0.1, array.shape), training._initial(5, rng))
    batch = np.column_stack([rng.normal(size=(64, 6)), np.ones(64)])
    monkeypatch.setattr(training, "DROPOUT", (0, 0, 0))
    loss, moments = jax.device_get(jax.jit(training._loss)(parameters, batch, np.zeros(3)))
    predicted = forward(training._folded(parameters, moments), batch[:, :5])
    assert np.mean((predicted - batch[:, 5]) ** 2) == pytest.approx(loss, rel=1e-4)


def test_dropout_drops_three_units_in_ten_independently():
    seeds = np.random.default_rng(0).integers(2**32, size=2, dtype=np.uint32)
    first, second = (np.asarray(jax.jit(lambda seed: training._kept((512, 128), seed, 0.3))(seed)) for seed in seeds)
    assert first.mean() == pytest.approx(0.7, abs=0.01)
    for other in (second, np.roll(first, 1, axis=0), np.roll(first, 1, axis=1)):
        assert (first & other).mean() == pytest.approx(0.49, abs=0.01)


def test_weights_decide_between_rows_that_disagree():
    def shift(seed):
        X, y = bent(400, seed)
        rows = np.vstack([X, X]), np.concatenate([y, y + 100]), np.repeat([9.0, 1.0], 400)
        return np.mean(Network(random_state=seed).fit(*rows).predict(X) - y)

    # The weighted mean is 10 and the plain one 50. One fit misses by about 2, as it stops on a tenth of the rows.
    shifts = np.array([shift(seed) for seed in range(8)])
    assert shifts.mean() == pytest.approx(10, abs=2)
    assert np.sqrt(np.mean((shifts - 10) ** 2)) < 4


def test_threads_and_fold_sizes_change_nothing_and_compile_nothing(network):
    X, y = bent(800)
    compiled = training._compiled_epoch()._cache_size()
    fits = list(in_parallel(lambda rows: clone(network).fit(X[:rows], y[:rows]), [800, 613, 800, 20], threads=3))
    assert np.array_equal(fits[0].predict(X), network.predict(X))
    assert np.array_equal(fits[2].predict(X), network.predict(X))
    assert training._compiled_epoch()._cache_size() == compiled


def test_a_constant_column_or_target_is_harmless():
    X, _ = bent(30)
    X[:, 0] = 7
    assert Network(max_epochs=2).fit(X, np.full(30, 3.0)).predict(X) == pytest.approx(3)
