"""The multilayer perceptron of the subsurface paper. JAX trains it, and NumPy alone predicts."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import Any, Self

import numpy as np
from cachetools import cached
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import validate_data
lazy import jax
lazy import jax.numpy as jnp
lazy import optax

from undermap.core.arrays import Floats
from undermap.core.errors import import_extra
from undermap.learners.regressor import Regressor, checked_weights

_STOPPING_SHARE = 0.1
# Limits in batches, which bind on large tables, where a few epochs teach as much as many do on small ones.
_MOST_BATCHES, _PATIENCE_BATCHES = 100_000, 8000
_ROWS_AT_ONCE = 2048

WIDTHS = (128, 64, 32)
DROPOUT = (0.3, 0.3, 0.0)
BATCH_ROWS = 128
_FEWEST_BATCHES = 8
_MOMENTUM, _EPSILON = 0.1, 1e-5  # of batch normalisation

type Dense = list[tuple[Floats, Floats]]  # each layer's weights and biases


@dataclass(repr=False, eq=False, kw_only=True)
class Network(Regressor):
    """Hidden layers of 128, 64 and 32 units, each with ReLU and batch normalisation, and 30% dropout on the first two.

    Choose it to repeat the subsurface paper, or for a smooth response in thousands of rows. Predictors and target are
    standardised inside. Fitting needs the ``network`` extra, and predicting does not.

    Parameters
    ----------
    learning_rate
        That of Adam, which minimises the squared error over batches of 128 rows.
    max_epochs, patience
        A tenth of the rows is set aside. Training stops after ``max_epochs``, or when their error has not fallen for
        ``patience`` epochs. The best epoch is kept.
    random_state
        Seeds the first weights, the order of the rows and the dropout.
    """

    learning_rate: float = 1e-3
    max_epochs: int = 200
    patience: int = 20
    random_state: int = 0

    def fit(self, X: Floats, y: Floats, sample_weight: Floats | None = None) -> Self:
        X, y = validate_data(self, X, y, dtype=np.float32, y_numeric=True, ensure_min_samples=2)
        weights = checked_weights(sample_weight, len(y), fewest=2)
        for module in ("jax", "optax"):
            import_extra(module, "network")
        rng = np.random.default_rng(self._drawn_seed())
        rows = rng.permutation(np.flatnonzero(weights))
        X, y, weights = X[rows], y[rows], weights[rows]
        scaler = StandardScaler(copy=False).fit(X)
        self.means_, self.deviations_ = scaler.mean_.astype(np.float32), scaler.scale_.astype(np.float32)
        self.centre_, self.scale_ = float(y.mean()), float(y.std())
        X, y = scaler.transform(X), (y - self.centre_) / (self.scale_ or 1.0)

        aside = max(round(_STOPPING_SHARE * len(y)), 1)
        batches = batches_an_epoch(len(y) - aside)
        patience = min(self.patience, _PATIENCE_BATCHES // batches + 2)
        trained = epochs(X[aside:], y[aside:], weights[aside:], float(self.learning_rate), rng)
        lowest, self.n_epochs_ = np.inf, 0
        for epoch, layers in enumerate(islice(trained, min(self.max_epochs, _MOST_BATCHES // batches + 1)), 1):
            error = np.average((forward(layers, X[:aside]) - y[:aside]) ** 2, weights=weights[:aside])
            if error < lowest:
                lowest, self.n_epochs_, self.layers_ = error, epoch, layers
            elif epoch - self.n_epochs_ >= patience:
                break
        if not self.n_epochs_:
            raise ValueError("No epoch gave a finite error. Check max_epochs, and lower learning_rate.")
        return self

    def predict(self, X: Floats) -> Floats:
        X = self._to_predict(X)
        return self.centre_ + self.scale_ * forward(self.layers_, (X - self.means_) / self.deviations_)


def forward(layers: Dense, X: Floats) -> Floats:
    predicted = np.empty(len(X))
    for start in range(0, len(X), _ROWS_AT_ONCE):
        values = X[start : start + _ROWS_AT_ONCE]
        for weights, bias in layers[:-1]:
            values = np.maximum(values @ weights + bias, 0)
        predicted[start : start + _ROWS_AT_ONCE] = (values @ layers[-1][0] + layers[-1][1])[:, 0]
    return predicted


def batches_an_epoch(n_rows: int) -> int:
    """A small table is passed over several times."""
    return max(-(-n_rows // BATCH_ROWS), _FEWEST_BATCHES)


def epochs(X: Floats, y: Floats, weights: Floats, learning_rate: float, rng: np.random.Generator) -> Iterator[Dense]:
    """Train without end on standardised rows, and yield the network after each epoch."""
    n_batches = batches_an_epoch(len(y))
    # Padded to a power of two, folds of differing sizes share one compilation.
    room = 1 << (n_batches - 1).bit_length()
    rows = np.zeros((room * BATCH_ROWS, X.shape[1] + 2), np.float32)
    rows[: len(y), :-2], rows[: len(y), -2], rows[: len(y), -1] = X, y, weights / weights.mean()
    parameters = _initial(X.shape[1], rng)
    moments = [(np.zeros(width, np.float32), np.ones(width, np.float32)) for width in WIDTHS]
    # On a processor, as an accelerator's sums come in no fixed order and these products are too small for one.
    rows, state = jax.device_put(
        (rows, (parameters, moments, optax.scale_by_adam().init(parameters))), jax.devices("cpu")[0]
    )
    while True:
        order = np.resize(rng.permutation(len(y)), (room, BATCH_ROWS)).astype(np.int32)
        seeds = rng.integers(2**32, size=(room, len(WIDTHS)), dtype=np.uint32)
        state = _compiled_epoch()(state, rows, order, seeds, n_batches, learning_rate)
        yield _folded(*jax.device_get(state[:2]))


def _initial(n_features: int, rng: np.random.Generator) -> list[dict[str, Floats]]:
    """Uniform within the inverse root of the fan-in."""
    layers = []
    for fan_in, width in pairwise((n_features, *WIDTHS, 1)):
        drawn = (rng.uniform(-1, 1, (fan_in + 1, width)) / np.sqrt(fan_in)).astype(np.float32)
        layers.append({"weights": drawn[1:], "bias": drawn[0]})
    for layer in layers[:-1]:
        layer |= {"gain": np.ones_like(layer["bias"]), "shift": np.zeros_like(layer["bias"])}
    return layers


@cached({}, condition=threading.Condition())
def _compiled_epoch() -> Any:
    """One loop, so Python is not entered between batches."""
    # One thread a product: the order of a sum must not depend on the machine's cores.
    return jax.jit(_epoch, compiler_options={"xla_cpu_multi_thread_eigen": False})


def _epoch(state: Any, rows: Any, order: Any, seeds: Any, n_batches: int, learning_rate: float) -> Any:
    def step(batch: Any, state: Any) -> Any:
        parameters, moments, optimiser = state
        gradients, seen = jax.grad(_loss, has_aux=True)(parameters, rows[order[batch]], seeds[batch])
        updates, optimiser = optax.scale_by_adam().update(gradients, optimiser)
        parameters = jax.tree.map(lambda value, update: value - learning_rate * update, parameters, updates)
        return parameters, optax.incremental_update(seen, moments, _MOMENTUM), optimiser

    return jax.lax.fori_loop(0, n_batches, step, state)


def _loss(parameters: Any, batch: Any, seeds: Any) -> tuple[Any, Any]:
    """The weighted squared error, and each hidden layer's mean and variance over the batch."""
    values, moments = batch[:, :-2], []
    for layer, dropout, seed in zip(parameters, DROPOUT, seeds, strict=False):
        values = jax.nn.relu(values @ layer["weights"] + layer["bias"])
        mean, variance = values.mean(axis=0), values.var(axis=0)
        values = (values - mean) * (layer["gain"] * jax.lax.rsqrt(variance + _EPSILON)) + layer["shift"]
        moments.append((mean, variance))
        if dropout:
            values = jnp.where(_kept(values.shape, seed, dropout), values / (1 - dropout), 0)
    predicted = values @ parameters[-1]["weights"] + parameters[-1]["bias"]
    return jnp.mean(batch[:, -1] * (predicted[:, 0] - batch[:, -2]) ** 2), moments


def _kept(shape: tuple[int, int], seed: Any, dropout: float) -> Any:
    """A dropout mask from MurmurHash3's finaliser. On a processor, JAX's generator costs more than the layers."""
    bits = jnp.arange(shape[0] * shape[1], dtype=jnp.uint32).reshape(shape) + seed
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits >= np.uint32(dropout * 2**32)


def _folded(parameters: list[dict[str, Floats]], moments: list[tuple[Floats, Floats]]) -> Dense:
    """Outside training a normalisation is a fixed line, which joins the weights of the next layer."""
    dense = [(parameters[0]["weights"], parameters[0]["bias"])]
    for (layer, following), (mean, variance) in zip(pairwise(parameters), moments, strict=True):
        slope = layer["gain"] / np.sqrt(variance + _EPSILON)
        weights = following["weights"]
        dense.append((slope[:, None] * weights, following["bias"] + (layer["shift"] - slope * mean) @ weights))
    return dense
