"""The distance terms of a prediction, and the nearest sample, without visiting every sample for every place.

The places are halved again and again. Across a small enough set, a distant sample's term is all but a quadratic,
so it is added once to that set's polynomial; only the near samples are passed down to the halves.
"""

import math

import numba
import numpy as np

from undermap.core.arrays import Floats, Ints
from undermap.learners.kriging.feature_sums import LOG2_E, power_of_two

# A sample is distant when it is this many times as far from a set's centre as the set's corners are.
_DISTANT = 16.0
_LEAF_PLACES = 24
_DEEPEST = 60


def exponential_sums(
    places: Floats, samples: Floats, weights: Floats, variances: Floats, ranges: Floats
) -> tuple[Floats, Floats]:
    """For each place, the sum of weight x variance x exp(-distance / range), and its distance to the nearest sample."""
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


@numba.njit(cache=True, nogil=True, fastmath={"contract", "nnan", "nsz"}, error_model="numpy")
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
            middle = _partition(places, order, start, stop, axis, cut)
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
def _partition(places: Floats, order: Ints, start: int, stop: int, axis: int, cut: float) -> int:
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
