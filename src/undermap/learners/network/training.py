"""Training by JAX. An epoch is one compiled loop, so Python is not entered between batches."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from undermap.core.arrays import Floats
from undermap.core.errors import import_extra

jax, jnp, optax = (import_extra(module, "network") for module in ("jax", "jax.numpy", "optax"))

WIDTHS = (128, 64, 32)
DROPOUT = (0.3, 0.3, 0.0)
BATCH_ROWS = 128
_FEWEST_BATCHES = 8
_MOMENTUM, _EPSILON = 0.1, 1e-5  # of batch normalisation
_ADAM = optax.scale_by_adam()

type Dense = list[tuple[Floats, Floats]]  # each layer's weights and biases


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
    rows, state = jax.device_put((rows, (parameters, moments, _ADAM.init(parameters))), jax.devices("cpu")[0])
    while True:
        order = np.resize(rng.permutation(len(y)), (room, BATCH_ROWS)).astype(np.int32)
        seeds = rng.integers(2**32, size=(room, len(WIDTHS)), dtype=np.uint32)
        state = _epoch(state, rows, order, seeds, n_batches, learning_rate)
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


# One thread a product: the order of a sum must not depend on the machine's cores.
@partial(jax.jit, compiler_options={"xla_cpu_multi_thread_eigen": False})
def _epoch(state: Any, rows: Any, order: Any, seeds: Any, n_batches: int, learning_rate: float) -> Any:
    def step(batch: Any, state: Any) -> Any:
        parameters, moments, optimiser = state
        gradients, seen = jax.grad(_loss, has_aux=True)(parameters, rows[order[batch]], seeds[batch])
        updates, optimiser = _ADAM.update(gradients, optimiser)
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
