"""The embedding and covariate terms of a prediction, and the nearest sample, from one matrix product."""

from functools import partial

import numba
import numpy as np

from undermap.core.arrays import Floats, aligned_zeros
from undermap.learners.intrinsics import BLOCK_PLACES, BLOCK_SAMPLES, kernel, multiply_block

LOG2_E = 1.4426950408889634


def gaussian_sums(
    places: Floats, samples: Floats, n_used: int, weights: Floats, length: float
) -> tuple[Floats, Floats]:
    """For each place, the sum of weight x exp(-d² / 2 length²) over the samples, and its distance to the nearest.

    ``d`` counts the first ``n_used`` columns, and the distance counts them all.
    """
    spare = -len(samples) % BLOCK_SAMPLES
    samples, weights = np.pad(samples, [(0, spare), (0, 0)], "edge"), np.pad(weights, (0, spare)).astype(np.float32)
    # With these two columns after it, a sample's part times a place's is minus half their squared distance.
    parts = [part for part in np.hsplit(samples, [n_used]) if part.shape[1]]
    extended = np.column_stack([c for part in parts for c in (part, -np.vecdot(part, part) / 2, np.ones(len(part)))])
    blocks = extended.reshape(-1, BLOCK_SAMPLES, extended.shape[1]).transpose(0, 2, 1).astype(np.float32, "C")
    sums, closest = np.zeros(len(places)), np.zeros(len(places), dtype=np.float32)
    work = aligned_zeros((extended.shape[1] + 2 * BLOCK_SAMPLES + 2) * BLOCK_PLACES, np.float32)
    by_column = places.T.astype(np.float32, "C", copy=False)
    rate = np.float32(LOG2_E / length**2)
    _sweep(by_column, blocks, n_used, weights, rate, work.reshape(-1, BLOCK_PLACES), sums, closest)
    return sums, np.sqrt(np.maximum(-2 * closest, 0))


def nearest_sample(places: Floats, samples: Floats) -> Floats:
    """The distance alone."""
    return gaussian_sums(places, samples, samples.shape[1], np.zeros(len(samples)), 1.0)[1]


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


@numba.njit(inline="always")
def _load_places(by_column: Floats, start: int, count: int, part: Floats) -> None:
    """Copy some places into ``part``, and fill its last two rows with one and minus half their squared length."""
    ones, lengths = part[len(part) - 2], part[len(part) - 1]
    for place in range(BLOCK_PLACES):
        ones[place], lengths[place] = 1, 0
    for column in range(len(by_column)):
        values, row = by_column[column, start : start + count], part[column]
        for place in range(count):
            row[place] = values[place]
            lengths[place] -= values[place] * values[place] * np.float32(0.5)


@partial(kernel, fastmath={"contract", "nnan", "nsz"})
def _sweep(
    by_column: Floats,
    blocks: Floats,
    n_used: int,
    weights: Floats,
    rate: np.float32,
    work: Floats,
    sums: Floats,
    closest: Floats,
) -> None:
    split, end = n_used + 2, blocks.shape[1]
    used, rest, subtotal, best = work[:split], work[split:end], work[end], work[end + 1]
    products, others = work[end + 2 : end + 2 + BLOCK_SAMPLES], work[end + 2 + BLOCK_SAMPLES :]
    for start in range(0, len(sums), BLOCK_PLACES):
        count = min(BLOCK_PLACES, len(sums) - start)
        _load_places(by_column[:n_used], start, count, used)
        if end > split:
            _load_places(by_column[n_used:], start, count, rest)
        for place in range(BLOCK_PLACES):
            best[place] = -3e38
        for block in range(len(blocks)):
            multiply_block(blocks[block, :split], used, products)
            if end > split:
                multiply_block(blocks[block, split:], rest, others)
            for sample in range(BLOCK_SAMPLES):
                weight = weights[block * BLOCK_SAMPLES + sample]
                for place in range(BLOCK_PLACES):
                    subtotal[place] += weight * power_of_two(products[sample, place] * rate)
                    best[place] = max(best[place], products[sample, place] + others[sample, place])
            # float32 would lose digits over thousands of terms.
            if block % 32 == 31 or block == len(blocks) - 1:
                for place in range(count):
                    sums[start + place] += subtotal[place]
                for place in range(BLOCK_PLACES):
                    subtotal[place] = 0
        for place in range(count):
            closest[start + place] = best[place]
