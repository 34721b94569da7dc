"""The best cut of a node on each of eight predictors. Every cut is tried, whichever way the search is made.

A cut lowers the squared error in proportion to (sum of deviations on the left)² / (weight on the left × on the right).
Each search leaves that gain in ``found[lane]``, or -1 if no cut is allowed, and its cut in ``found[WIDTH + lane]``.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from undermap.core.arrays import Array
from undermap.learners.intrinsics import LANES, if_at_most, kernel, load, splat, store

WIDTH = 8


class Node(NamedTuple):
    weights: Array  # the times that each of its rows was drawn
    deviations: Array  # weight × difference from the node's mean
    total: float  # of the weights
    least: int  # the weight that each child must have


@njit(inline="always")
def _keep_better(best: Any, best_cut: Any, cut: Any, weight: Any, deviation: Any, node: Node) -> Any:
    rest, least = splat(node.total) - weight, splat(node.least)
    gain = if_at_most(least, if_at_most(weight, rest, weight, rest), deviation * deviation / (weight * rest), best)
    return if_at_most(gain, best, best, gain), if_at_most(gain, best, best_cut, cut)


@kernel
def search_pairs(X: Array, rows: Array, features: Array, node: Node, values: Array, found: Array) -> None:
    """For a small node, comparing every row with every other is cheaper than any sorting. The cut is a value."""
    for i in range(len(rows)):
        for lane in range(WIDTH):
            values[i * WIDTH + lane] = X[rows[i], features[lane]]
    for lane in range(0, WIDTH, LANES):
        best, best_cut, zero = splat(-1.0), splat(0.0), splat(0.0)
        for i in range(len(rows)):
            cut, weight, deviation = load(values, i * WIDTH + lane), zero, zero
            for j in range(len(rows)):
                value = load(values, j * WIDTH + lane)
                weight = if_at_most(value, cut, weight + splat(node.weights[j]), weight)
                deviation = if_at_most(value, cut, deviation + splat(node.deviations[j]), deviation)
            best, best_cut = _keep_better(best, best_cut, cut, weight, deviation, node)
        store(found, lane, best)
        store(found, WIDTH + lane, best_cut)


@kernel
def search_histogram(ranks: Array, rows: Array, features: Array, node: Node, histogram: Array, found: Array) -> None:
    """``histogram`` has a row for each rank, and is zero before and after. The cut is a rank."""
    for i in range(len(rows)):
        row, row_weight, row_deviation = rows[i], node.weights[i], node.deviations[i]
        for lane in range(WIDTH):
            rank = ranks[row, features[lane]]
            histogram[rank, lane] += row_weight
            histogram[rank, WIDTH + lane] += row_deviation
    for lane in range(0, WIDTH, LANES):
        best, best_cut, zero = splat(-1.0), splat(0.0), splat(0.0)
        cut, weight, deviation = zero, zero, zero
        for level in range(len(histogram)):
            start = 2 * WIDTH * level + lane
            weight, deviation = weight + load(histogram, start), deviation + load(histogram, start + WIDTH)
            store(histogram, start, zero)
            store(histogram, start + WIDTH, zero)
            best, best_cut = _keep_better(best, best_cut, cut, weight, deviation, node)
            cut = cut + splat(1.0)
        store(found, lane, best)
        store(found, WIDTH + lane, best_cut)


@kernel
def rank_within(ranks: Array, rows: Array, features: Array, levels: int, sorting: Array, local: Array) -> None:
    """Renumber the ranks from 0 within the node, by a radix sort, so that its histogram is no longer than itself."""
    size, source, target, starts = len(rows), sorting[0], sorting[1], sorting[2]
    for lane in range(WIDTH):
        for i in range(size):
            source[i] = np.int64(ranks[rows[i], features[lane]]) << 32 | i
        shift = 32
        while levels >> (shift - 32):
            for digit in range(65):
                starts[digit] = 0
            for i in range(size):
                starts[(source[i] >> shift & 63) + 1] += 1
            for digit in range(64):
                starts[digit + 1] += starts[digit]
            for i in range(size):
                digit = source[i] >> shift & 63
                target[starts[digit]] = source[i]
                starts[digit] += 1
            source, target, shift = target, source, shift + 6
        rank, previous = -1, -1
        for i in range(size):
            rank += source[i] >> 32 != previous
            previous = source[i] >> 32
            local[source[i] & 0xFFFFFFFF, lane] = rank
