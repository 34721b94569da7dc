"""A kriging prediction as a weighted sum of covariances with fixed sites, and fast ways to that sum for many places."""

import math
from dataclasses import dataclass
from functools import partial

import numba
import numpy as np

from undermap.core.arrays import Floats, Ints, aligned_zeros
from undermap.core.compiling import compiled
from undermap.features.sites import Sites
from undermap.learners.intrinsics import BLOCK_PLACES, BLOCK_SAMPLES, kernel, multiply_block
from undermap.learners.kriging.covariance import MEAN_VARIANCE, Covariance
from undermap.learners.protocol import Evaluation

LOG2_E = 1.4426950408889634
# A sample is distant when it is this many times as far from a set's centre as the set's corners are.
_DISTANT = 16.0
_LEAF_PLACES = 24
_DEEPEST = 60


@dataclass(frozen=True)
class Expansion:
    covariance: Covariance
    sites: Sites
    weights: Floats

    def exactly(self, places: Sites) -> Floats:
        """The plain sum, for a few places."""
        return self.covariance.between(places, self.sites) @ self.weights

    def evaluate(self, places: Sites) -> Evaluation:
        """The same sum, for many places."""
        covariance, sites, weights = self.covariance, self.sites, self.weights
        mean, ground_distance = exponential_sums(
            places.xyz, sites.xyz, weights, covariance.ground_variances, covariance.ground_ranges
        )
        mean += MEAN_VARIANCE * weights.sum()
        feature_distance = None
        if sites.n_embedding:
            term, feature_distance = gaussian_sums(
                places.features, sites.features, sites.n_embedding, weights, covariance.embedding_length
            )
            mean += covariance.embedding_variance * term
        if count := sites.covariates.shape[1]:
            lengths = covariance.covariate_lengths.astype(np.float32)
            term, _ = gaussian_sums(places.covariates / lengths, sites.covariates / lengths, count, weights, 1.0)
            mean += covariance.covariate_variance * term
        return Evaluation(mean, feature_distance, ground_distance)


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


def exponential_sums(
    places: Floats, samples: Floats, weights: Floats, variances: Floats, ranges: Floats
) -> tuple[Floats, Floats]:
    """For each place, the sum of weight x variance x exp(-distance / range), and its distance to the nearest sample.

    The places are halved again and again. Across a small enough set, a distant sample's term is all but a quadratic,
    so it is added once to that set's polynomial; only the near samples are passed down to the halves.
    """
    sums, nearest = np.zeros(len(places)), np.zeros(len(places))
    if len(places):
        # The scratch arrays are made here because allocating them in compiled code doubles the time to compile.
        near = np.empty((_DEEPEST + 2, len(samples)), dtype=np.int32)
        near[0] = np.arange(len(samples))
        _descend(
            places - places[0],
            samples - places[0],
            weights,
            variances,
            1 / ranges,
            np.arange(len(places)),
            near,
            np.zeros((_DEEPEST + 2, 13)),
            np.zeros((_DEEPEST + 2, 4), dtype=np.int64),
            np.empty(len(samples)),
            sums,
            nearest,
        )
    return sums, nearest


@compiled(fastmath={"contract", "nnan", "nsz"}, error_model="numpy")
def _descend(
    places: Floats,
    samples: Floats,
    weights: Floats,
    variances: Floats,
    rates: Floats,
    order: Ints,
    near: Ints,
    polynomials: Floats,
    stack: Ints,
    distances: Floats,
    sums: Floats,
    nearest: Floats,
) -> None:
    stack[0, 1], stack[0, 3] = len(places), len(samples)
    waiting = 1
    while waiting:
        waiting -= 1
        start, stop, level, n_inherited = stack[waiting, 0], stack[waiting, 1], stack[waiting, 2], stack[waiting, 3]
        x0, y0, z0 = x1, y1, z1 = places[start, 0], places[start, 1], places[start, 2]
        for i in range(start, stop):
            x0, x1 = min(x0, places[i, 0]), max(x1, places[i, 0])
            y0, y1 = min(y0, places[i, 1]), max(y1, places[i, 1])
            z0, z1 = min(z0, places[i, 2]), max(z1, places[i, 2])
        x, y, z = (x0 + x1) / 2, (y0 + y1) / 2, (z0 + z1) / 2
        radius = math.sqrt((x1 - x) ** 2 + (y1 - y) ** 2 + (z1 - z) ** 2)

        least = math.inf
        for k in range(n_inherited):
            s = near[level, k]
            distances[k] = math.sqrt((x - samples[s, 0]) ** 2 + (y - samples[s, 1]) ** 2 + (z - samples[s, 2]) ** 2)
            least = min(least, distances[k])
        polynomial = polynomials[level + 1]
        _recentre(polynomials[level], polynomial, x, y, z)
        n_near = 0
        for k in range(n_inherited):
            s = near[level, k]
            # Any sample that could be the nearest to one of these places stays too.
            if distances[k] <= max(_DISTANT * radius, least + 2 * radius):
                near[level + 1, n_near] = s
                n_near += 1
            else:
                offset = (x - samples[s, 0], y - samples[s, 1], z - samples[s, 2])
                _add_distant(polynomial, offset, distances[k], weights[s], variances, rates)

        if stop - start > _LEAF_PLACES and n_near > 1 and radius > 1e-3 and level < _DEEPEST:
            widest = max(x1 - x0, y1 - y0, z1 - z0)
            axis, cut = (0, x) if x1 - x0 == widest else (1, y) if y1 - y0 == widest else (2, z)
            middle = _partition_places(places, order, start, stop, axis, cut)
            for half_start, half_stop in ((start, middle), (middle, stop)):
                stack[waiting, 0], stack[waiting, 1] = half_start, half_stop
                stack[waiting, 2], stack[waiting, 3] = level + 1, n_near
                waiting += 1
            continue

        for i in range(start, stop):
            total, least = _value(polynomial, places[i, 0] - x, places[i, 1] - y, places[i, 2] - z), math.inf
            for k in range(n_near):
                s = near[level + 1, k]
                dx, dy, dz = places[i, 0] - samples[s, 0], places[i, 1] - samples[s, 1], places[i, 2] - samples[s, 2]
                distance = math.sqrt(dx * dx + dy * dy + dz * dz)
                least = min(least, distance)
                for term in range(len(rates)):
                    total += weights[s] * variances[term] * _decay(distance * rates[term])
            sums[order[i]], nearest[order[i]] = total, least


@numba.njit(inline="always")
def _decay(exponent: float) -> float:
    return np.float64(power_of_two(np.float32(-LOG2_E * exponent)))


# A polynomial is its value, gradient (x, y, z) and Hessian (xx, yy, zz, xy, xz, yz) at its centre, then that centre.
@numba.njit(inline="always")
def _value(p: Floats, x: float, y: float, z: float) -> float:
    squares = (p[4] * x * x + p[5] * y * y + p[6] * z * z) / 2
    return p[0] + p[1] * x + p[2] * y + p[3] * z + squares + p[7] * x * y + p[8] * x * z + p[9] * y * z


@numba.njit(inline="always")
def _recentre(p: Floats, moved: Floats, x: float, y: float, z: float) -> None:
    dx, dy, dz = x - p[10], y - p[11], z - p[12]
    moved[0] = _value(p, dx, dy, dz)
    moved[1] = p[1] + p[4] * dx + p[7] * dy + p[8] * dz
    moved[2] = p[2] + p[7] * dx + p[5] * dy + p[9] * dz
    moved[3] = p[3] + p[8] * dx + p[9] * dy + p[6] * dz
    for k in range(4, 10):
        moved[k] = p[k]
    moved[10], moved[11], moved[12] = x, y, z


@numba.njit(inline="always")
def _add_distant(
    p: Floats, offset: tuple[float, float, float], distance: float, weight: float, variances: Floats, rates: Floats
) -> None:
    slope = bend = 0.0
    for term in range(len(rates)):
        value = weight * variances[term] * _decay(distance * rates[term])
        p[0] += value
        slope -= value * rates[term]
        bend += value * rates[term] * rates[term]
    across = slope / distance
    along = (bend - across) / (distance * distance)
    x, y, z = offset
    p[1] += across * x
    p[2] += across * y
    p[3] += across * z
    p[4] += along * x * x + across
    p[5] += along * y * y + across
    p[6] += along * z * z + across
    p[7] += along * x * y
    p[8] += along * x * z
    p[9] += along * y * z


@numba.njit(inline="always")
def _partition_places(places: Floats, order: Ints, start: int, stop: int, axis: int, cut: float) -> int:
    low, high = start, stop - 1
    while low <= high:
        if places[low, axis] <= cut:
            low += 1
        elif places[high, axis] > cut:
            high -= 1
        else:
            order[low], order[high] = order[high], order[low]
            for k in range(3):
                places[low, k], places[high, k] = places[high, k], places[low, k]
    return low
