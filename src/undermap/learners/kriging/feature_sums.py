"""The embedding and covariate terms of a prediction, and the nearest sample, from one matrix product."""

import numba
import numpy as np

from undermap.core.arrays import Floats

_PLACES_AT_ONCE = 512
_SAMPLES_AT_ONCE = 256
LOG2_E = 1.4426950408889634


def gaussian_sums(
    places: Floats, samples: Floats, n_used: int, weights: Floats, length: float
) -> tuple[Floats, Floats]:
    """For each place, the sum of weight x exp(-d² / 2 length²) over the samples, and its distance to the nearest.

    ``d`` counts the first ``n_used`` columns, and the distance counts them all.
    """
    used, rest = _with_norms(samples[:, :n_used]), _with_norms(samples[:, n_used:])
    has_rest = samples.shape[1] > n_used
    narrow_weights, rate = weights.astype(np.float32), np.float32(LOG2_E / length**2)
    sums, nearest = np.zeros(len(places)), np.full(len(places), -np.inf, dtype=np.float32)
    buffer = np.empty((2, _SAMPLES_AT_ONCE * _PLACES_AT_ONCE), dtype=np.float32)
    for start in range(0, len(places), _PLACES_AT_ONCE):
        block = slice(start, start + _PLACES_AT_ONCE)
        columns = _as_columns(places[block, :n_used])
        other_columns = _as_columns(places[block, n_used:]) if has_rest else columns
        for first in range(0, len(samples), _SAMPLES_AT_ONCE):
            rows = slice(first, first + _SAMPLES_AT_ONCE)
            shape = (len(used[rows]), columns.shape[1])
            products, others = (row[: shape[0] * shape[1]].reshape(shape) for row in buffer)
            np.matmul(used[rows], columns, out=products)
            if has_rest:
                np.matmul(rest[rows], other_columns, out=others)
            _reduce(products, others, has_rest, narrow_weights[rows], rate, sums[block], nearest[block])
    return sums, np.sqrt(np.maximum(-2 * nearest, 0))


# A row of the first times a column of the second is minus half their squared distance.
def _with_norms(samples: Floats) -> Floats:
    return np.column_stack([samples, -np.vecdot(samples, samples) / 2, np.ones(len(samples))]).astype(np.float32, "C")


def _as_columns(places: Floats) -> Floats:
    columns = np.empty((places.shape[1] + 2, len(places)), dtype=np.float32)
    columns[:-2], columns[-2] = places.T, 1
    columns[-1] = np.einsum("ij,ij->j", columns[:-2], columns[:-2]) / -2
    return columns


@numba.njit(inline="always", fastmath=True)
def power_of_two(exponent: np.float32) -> np.float32:
    """2 ** exponent to float32 accuracy, in a form that the compiler can vectorise."""
    exponent = max(exponent, np.float32(-60))
    whole = np.rint(exponent)
    part = exponent - whole
    series = np.float32(1.5403530e-4) * part + np.float32(1.3400432e-3)
    series = series * part + np.float32(9.6182372e-3)
    series = series * part + np.float32(5.5503272e-2)
    series = series * part + np.float32(2.4022649e-1)
    series = series * part + np.float32(6.9314721e-1)
    return (series * part + np.float32(1)) * np.int32((np.int32(whole) + np.int32(127)) << np.int32(23)).view(
        np.float32
    )


@numba.njit(cache=True, nogil=True, fastmath={"contract", "nnan", "nsz"})
def _reduce(
    products: Floats, others: Floats, has_others: bool, weights: Floats, rate: np.float32, sums: Floats, nearest: Floats
) -> None:
    partial = np.zeros(len(sums), dtype=np.float32)
    for sample in range(len(products)):
        row, other_row, weight = products[sample], others[sample], weights[sample]
        for place in range(len(partial)):
            partial[place] += weight * power_of_two(row[place] * rate)
        if has_others:
            for place in range(len(partial)):
                nearest[place] = max(nearest[place], row[place] + other_row[place])
        else:
            for place in range(len(partial)):
                nearest[place] = max(nearest[place], row[place])
    for place in range(len(partial)):
        sums[place] += partial[place]
