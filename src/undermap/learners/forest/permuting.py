"""Permutation importance, tree by tree.

A block of rows goes down a tree together, and those that have reached a leaf are dropped without a branch. The
processor then overlaps many walks, where a single one would wait on each load and each wrong guess.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from undermap.core.arrays import Array, Flags, Floats, Ints
from undermap.learners.forest.growing import RankedRows, random_below
from undermap.learners.forest.trees import Trees
from undermap.learners.intrinsics import kernel

_BLOCK = 256
_STEPS_BETWEEN_CHECKS = 4


class Permuted(NamedTuple):
    """Totals over trees."""

    rise: Floats  # in mean squared error, for each unit
    predictions: Floats  # for each row, from the trees that score it


def permute(trees: Trees, data: RankedRows, rows: Ints, scored: Flags, units: Ints, seeds: Array) -> Permuted:
    """Shuffle each unit of predictors among the ``rows`` that each tree scores (``scored[tree]``).

    ``units`` numbers the predictors; those with one number are shuffled together.
    """
    count = int(units.max()) + 1
    result = Permuted(np.zeros(count), np.zeros(len(rows)))
    shuffled, shifts = np.empty((3, 2 * len(rows) + 1), np.uint32), np.empty(count, np.uint32)
    walks, detours = np.empty((3, _BLOCK), np.uint32), np.empty((_BLOCK * count + 1, 4), np.uint32)
    work = (shuffled, shifts, walks, detours, np.empty((_BLOCK, count), np.uint8), np.empty(_BLOCK))
    _permute(trees, data.X, data.y, rows, scored, units.astype(np.uint32), seeds, work, result)
    return result


@njit(inline="always")
def _squared(value: float) -> float:
    """Numba compiles ``**`` once a process, so kriging, if compiled later, would take this module's rounding."""
    return value * value


@kernel
def _permute(
    trees: Trees, X: Array, y: Array, rows: Array, scored: Array, units: Array, seeds: Array, work: tuple, out: Permuted
) -> None:
    """A shuffle changes a prediction only from the first node at which it turns the row the other way.

    So each row goes down once, noting such detours, and only they are walked again. A tree's shuffles are rotations
    of one random order, each of which is itself a uniformly random order.
    """
    shuffled, shifts, walks, detours, _, errors = work
    places, own, donors, leaves = shuffled[0], shuffled[1], shuffled[2], walks[2]
    for tree in range(len(seeds)):
        size, state = 0, seeds[tree]
        for place in range(len(rows)):
            places[size], own[size], donors[size] = place, rows[place], rows[place]
            size += scored[tree, place]
        for i in range(size):
            state, step = random_below(state, size - i)
            donors[i], donors[i + step] = donors[i + step], donors[i]
            donors[size + i] = donors[i]
        for unit in range(len(shifts)):
            state, shifts[unit] = random_below(state, size)
        for start in range(0, size, _BLOCK):
            block = own[start : min(start + _BLOCK, size)]
            count = _find_detours(trees, trees.roots[tree], X, block, donors[start:], units, work)
            for i in range(len(block)):
                out.predictions[places[start + i]] += trees.value[leaves[i]]
                errors[i] = _squared(trees.value[leaves[i]] - y[block[i]])
            while count:
                kept = np.uint64(0)
                for j in range(count):
                    slot, unit, donor, node = detours[j, 0], detours[j, 1], detours[j, 2], detours[j, 3]
                    row = block[slot]
                    for _ in range(_STEPS_BETWEEN_CHECKS):
                        feature = trees.feature[node]
                        source = np.uint32(row ^ (row ^ donor) * np.uint32(units[feature] == unit))
                        node = np.uint32(trees.left[node] + np.uint32(X[source, feature] > trees.threshold[node]))
                    arrived = trees.left[node] == node
                    out.rise[unit] += (_squared(trees.value[node] - y[row]) - errors[slot]) * (arrived * (1 / size))
                    detours[kept, 0], detours[kept, 1], detours[kept, 2], detours[kept, 3] = slot, unit, donor, node
                    kept += np.uint64(not arrived)
                count = np.intp(kept)


@kernel
def _find_detours(trees: Trees, root: int, X: Array, block: Array, donors: Array, units: Array, work: tuple) -> np.intp:
    _, shifts, walks, detours, turned, _ = work
    waiting, nodes, leaves = walks[0], walks[1], walks[2]
    count, found = np.intp(len(block)), np.uint64(0)
    for i in range(count):
        waiting[i], nodes[i] = i, root
        for unit in range(len(shifts)):
            turned[i, unit] = 0
    while count:
        kept = np.uint64(0)
        for i in range(count):
            slot, node = waiting[i], nodes[i]
            feature, threshold, left = trees.feature[node], trees.threshold[node], trees.left[node]
            unit = units[feature]
            donor = donors[slot + shifts[unit]]
            side, donor_side = np.uint32(X[block[slot], feature] > threshold), np.uint32(X[donor, feature] > threshold)
            before = turned[slot, unit]
            turned[slot, unit] = before | side ^ donor_side
            detours[found, 0], detours[found, 1], detours[found, 2] = slot, unit, donor
            detours[found, 3] = left + donor_side
            found += np.uint64((side ^ donor_side) > before)
            leaves[slot], waiting[kept], nodes[kept] = node, slot, left + side
            kept += np.uint64(left != node)
        count = np.intp(kept)
    return np.intp(found)
