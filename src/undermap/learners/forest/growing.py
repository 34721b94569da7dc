"""Growing regression trees on bootstrap samples, with ranger's rules.

The samples come in batches that depend on neither the number of trees nor that of threads.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import njit

from undermap.core.arrays import Array, Flags, Floats, Ints
from undermap.learners.forest.trees import Trees
from undermap.learners.intrinsics import LANES, if_at_most, kernel, load_lanes, splat, store_lanes

_DRAWS_PER_BATCH, _MOST_TREES_PER_BATCH = 100_000, 50
_MOST_PAIRED_ROWS = 96
# Predictors are searched in groups of this many: all at once, or one by one where a lane is a plain number.
_WIDTH = 8


class Bags(NamedTuple):
    draws: Ints  # one row a tree
    growing_seeds: Array
    shuffling_seeds: Array

    def left_out(self) -> Flags:
        absent = np.ones(self.draws.shape, bool)
        np.put_along_axis(absent, self.draws, False, axis=1)
        return absent


class TreeBatch(NamedTuple):
    seed: tuple[int, ...]
    trees: int
    rows: int

    def bags(self, chances: Floats | None = None) -> Bags:
        random = np.random.default_rng(self.seed)
        seeds = random.integers(2**64, size=(2, _MOST_TREES_PER_BATCH), dtype=np.uint64)[:, : self.trees]
        return Bags(random.choice(self.rows, (self.trees, self.rows), p=chances), *seeds)


def batches(trees: int, rows: int, seed: Sequence[int]) -> list[TreeBatch]:
    size = min(max(_DRAWS_PER_BATCH // rows, 1), _MOST_TREES_PER_BATCH)
    return [TreeBatch((*seed, first), min(size, trees - first), rows) for first in range(0, trees, size)]


class Rules(NamedTuple):
    max_features: int
    min_node_size: int = 5
    min_samples_leaf: int = 1
    max_depth: int = 2**31


class RankedRows(NamedTuple):
    """A table whose predictors are ranked once, for all the trees that will be grown on it."""

    X: Array
    y: Array
    ranks: Array
    levels: Array  # distinct values of each predictor

    @classmethod
    def of(cls, X: Floats, y: Floats) -> RankedRows:
        X = np.array(X, dtype=np.float32, order="C")
        ranks = np.empty(X.shape, np.uint32)
        for feature, column in enumerate(X.T):
            ranks[:, feature] = np.unique(column, return_inverse=True)[1]
        return cls(X, np.array(y, dtype=np.float64), ranks, ranks.max(axis=0).astype(np.int64) + 1)


class _Workspace(NamedTuple):
    counts: Array
    rows: Array
    spare_rows: Array
    weights: Array
    deviations: Array
    spans: Array  # of each node: its start and stop in ``rows``, and its depth
    features: Array
    values: Array
    found: Array
    histogram: Array
    sorting: Array
    local_ranks: Array
    numbers: Array
    lane_numbers: Array


class _Node(NamedTuple):
    weights: Array  # the times that each of its rows was drawn
    deviations: Array  # weight × difference from the node's mean
    total: float  # of the weights
    least: int  # the weight that each child must have


def grow(ranked: RankedRows, draws: Ints, seeds: Array, rules: Rules) -> tuple[Trees, Floats]:
    """A tree for each row of ``draws``, and each tree's fall in squared error on each predictor."""
    (n, k), size = ranked.X.shape, min(draws.shape[1], len(ranked.y))
    work = _Workspace(
        counts=np.zeros(n, np.float32),
        rows=np.empty(size + 1, np.uint32),
        spare_rows=np.empty(size, np.uint32),
        weights=np.empty(size, np.float32),
        deviations=np.empty(size, np.float32),
        spans=np.empty((2 * size, 3), np.int64),
        features=np.zeros(k + _WIDTH, np.uint32),
        values=np.empty(_MOST_PAIRED_ROWS * _WIDTH, np.float32),
        found=np.empty(2 * _WIDTH, np.float32),
        histogram=np.zeros((ranked.levels.max(), 2 * _WIDTH), np.float32),
        sorting=np.empty((3, size + 65), np.int64),
        local_ranks=np.empty((size, _WIDTH), np.uint32),
        numbers=np.arange(size, dtype=np.uint32),
        lane_numbers=np.arange(_WIDTH, dtype=np.uint32),
    )
    trees, gains = Trees.empty(len(draws), 2 * size * len(draws)), np.zeros((len(draws), k))
    _grow_trees(ranked, draws, seeds, rules, work, trees, gains)
    return trees.first(len(draws)), gains


@njit(inline="always")
def random_below(state: np.uint64, limit: int) -> tuple[np.uint64, np.intp]:
    """The next state of Knuth's MMIX generator, and a number from its high bits."""
    state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return state, np.intp((state >> np.uint64(32)) * np.uint64(limit) >> np.uint64(32))


@kernel
def _grow_trees(
    ranked: RankedRows, draws: Array, seeds: Array, rules: Rules, work: _Workspace, trees: Trees, gains: Array
) -> None:
    """Nodes are split breadth first, so a limit on depth changes nothing above it."""
    k, spans, features = ranked.X.shape[1], work.spans, work.features
    trees.roots[0] = 0
    for tree in range(len(draws)):
        root, state = np.intp(trees.roots[tree]), seeds[tree]
        for feature in range(k):
            features[feature] = feature
        spans[0, 0], spans[0, 1], spans[0, 2] = 0, _count_draws(draws[tree], work.counts, work.rows), 0
        node, count = np.intp(0), 1
        while node < count:
            start, stop, depth, at = spans[node, 0], spans[node, 1], spans[node, 2], root + node
            rows = work.rows[start:stop]
            node += 1
            total, mean, spread = _describe(ranked.y, work.counts, rows)
            trees.feature[at], trees.threshold[at], trees.left[at], trees.value[at] = 0, np.inf, at, mean
            if total <= rules.min_node_size or spread == 0 or depth >= rules.max_depth:
                continue
            # Scaled to the node's own range, float32 is precise enough however heavy the target's tails.
            scale = 1 / spread
            for i in range(len(rows)):
                work.weights[i] = work.counts[rows[i]]
                work.deviations[i] = work.counts[rows[i]] * (ranked.y[rows[i]] - mean) * scale
            for i in range(rules.max_features):
                state, step = random_below(state, k - i)
                features[i], features[i + step] = features[i + step], features[i]
            gain, chosen, cut = _best_cut(ranked, rows, total, rules, work)
            if gain < 0:
                continue
            size, trees.threshold[at] = _partition(ranked.X, rows, chosen, cut, work.spare_rows)
            trees.feature[at], trees.left[at] = chosen, root + count
            gains[tree, chosen] += gain * total * spread * spread
            spans[count, 0], spans[count, 1], spans[count, 2] = start, start + size, depth + 1
            spans[count + 1, 0], spans[count + 1, 1], spans[count + 1, 2] = start + size, stop, depth + 1
            count += 2
        trees.roots[tree + 1] = root + count


@kernel
def _count_draws(draws: Array, counts: Array, rows: Array) -> int:
    for row in range(len(counts)):
        counts[row] = 0
    for row in draws:
        counts[row] += 1
    size = 0
    for row in range(len(counts)):
        rows[size] = row
        size += counts[row] > 0
    return size


@njit(inline="always")
def _describe(y: Array, counts: Array, rows: Array) -> tuple[float, float, float]:
    total, weighted, low, high = 0.0, 0.0, np.inf, -np.inf
    for i in range(len(rows)):
        value, count = y[rows[i]], counts[rows[i]]
        total, weighted = total + count, weighted + count * value
        low, high = value if value < low else low, value if value > high else high
    return total, weighted / total, high - low


@njit(inline="always")
def _best_cut(ranked: RankedRows, rows: Array, total: float, rules: Rules, work: _Workspace) -> tuple:
    """The gain, the predictor, and its greatest value on the left."""
    size, found, node = len(rows), work.found, _Node(work.weights, work.deviations, total, rules.min_samples_leaf)
    best, chosen, cut = np.float32(-1), np.uint32(0), np.float32(0)
    for first in range(0, rules.max_features, _WIDTH):
        features, levels = work.features[first:], 0
        for lane in range(_WIDTH):
            levels = max(levels, ranked.levels[features[lane]])
        ranks, rank_rows, columns = ranked.ranks, rows, features
        paired = size <= _MOST_PAIRED_ROWS and size * size <= 3 * levels + 8 * size
        if paired:
            _search_pairs(ranked.X, rows, features, node, work.values, found)
        else:
            if levels > 24 * size:
                _rank_within(ranks, rows, features, levels, work.sorting, work.local_ranks)
                ranks, rank_rows, columns, levels = work.local_ranks, work.numbers[:size], work.lane_numbers, size
            _search_histogram(ranks, rank_rows, columns, node, work.histogram[:levels], found)
        winner = 0
        for lane in range(1, min(_WIDTH, rules.max_features - first)):
            winner = lane if found[lane] > found[winner] else winner
        if found[winner] > best:
            best, chosen, cut = found[winner], features[winner], found[_WIDTH + winner]
            if not paired:
                i = 0
                while ranks[rank_rows[i], columns[winner]] != cut:
                    i += 1
                cut = ranked.X[rows[i], chosen]
    return best, chosen, cut


@njit(inline="always")
def _partition(X: Array, rows: Array, feature: int, cut: float, spare: Array) -> tuple[np.intp, float | np.float32]:
    """Put the left child's rows first. Return their number, and a threshold midway between the two children."""
    left, right, above = np.uint32(0), np.uint32(0), np.float32(np.inf)
    for i in range(len(rows)):
        row = rows[i]
        goes_right = X[row, feature] > cut
        rows[left], spare[right] = row, row
        left, right = np.uint32(left + np.uint32(not goes_right)), np.uint32(right + np.uint32(goes_right))
    for i in range(right):
        rows[left + i], value = spare[i], X[spare[i], feature]
        above = value if value < above else above
    middle = np.float32(0.5 * cut + 0.5 * above)
    return np.intp(left), middle if middle < above else cut


# The searches find the best cut of a node on each of eight predictors, and both try every cut. A cut lowers the squared
# error in proportion to (sum of deviations on the left)² / (weight on the left × on the right). A search leaves that
# gain in ``found[lane]``, or -1 if no cut is allowed, and its cut in ``found[_WIDTH + lane]``.
@njit(inline="always")
def _keep_better(best: Any, best_cut: Any, cut: Any, weight: Any, deviation: Any, node: _Node) -> Any:
    rest, least = splat(node.total) - weight, splat(node.least)
    gain = if_at_most(least, if_at_most(weight, rest, weight, rest), deviation * deviation / (weight * rest), best)
    return if_at_most(gain, best, best, gain), if_at_most(gain, best, best_cut, cut)


@kernel
def _search_pairs(X: Array, rows: Array, features: Array, node: _Node, values: Array, found: Array) -> None:
    """For a small node, comparing every row with every other is cheaper than any sorting. The cut is a value."""
    for i in range(len(rows)):
        for lane in range(_WIDTH):
            values[i * _WIDTH + lane] = X[rows[i], features[lane]]
    for lane in range(0, _WIDTH, LANES):
        best, best_cut, zero = splat(-1.0), splat(0.0), splat(0.0)
        for i in range(len(rows)):
            cut, weight, deviation = load_lanes(values, i * _WIDTH + lane), zero, zero
            for j in range(len(rows)):
                value = load_lanes(values, j * _WIDTH + lane)
                weight = if_at_most(value, cut, weight + splat(node.weights[j]), weight)
                deviation = if_at_most(value, cut, deviation + splat(node.deviations[j]), deviation)
            best, best_cut = _keep_better(best, best_cut, cut, weight, deviation, node)
        store_lanes(found, lane, best)
        store_lanes(found, _WIDTH + lane, best_cut)


@kernel
def _search_histogram(ranks: Array, rows: Array, features: Array, node: _Node, histogram: Array, found: Array) -> None:
    """``histogram`` has a row for each rank, and is zero before and after. The cut is a rank."""
    for i in range(len(rows)):
        row, row_weight, row_deviation = rows[i], node.weights[i], node.deviations[i]
        for lane in range(_WIDTH):
            rank = ranks[row, features[lane]]
            histogram[rank, lane] += row_weight
            histogram[rank, _WIDTH + lane] += row_deviation
    for lane in range(0, _WIDTH, LANES):
        best, best_cut, zero = splat(-1.0), splat(0.0), splat(0.0)
        cut, weight, deviation = zero, zero, zero
        for level in range(len(histogram)):
            start = 2 * _WIDTH * level + lane
            weight, deviation = weight + load_lanes(histogram, start), deviation + load_lanes(histogram, start + _WIDTH)
            store_lanes(histogram, start, zero)
            store_lanes(histogram, start + _WIDTH, zero)
            best, best_cut = _keep_better(best, best_cut, cut, weight, deviation, node)
            cut = cut + splat(1.0)
        store_lanes(found, lane, best)
        store_lanes(found, _WIDTH + lane, best_cut)


@kernel
def _rank_within(ranks: Array, rows: Array, features: Array, levels: int, sorting: Array, local: Array) -> None:
    """Renumber the ranks from 0 within the node, by a radix sort, so that its histogram is no longer than itself."""
    size, source, target, starts = len(rows), sorting[0], sorting[1], sorting[2]
    for lane in range(_WIDTH):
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
