"""Growing regression trees on bootstrap samples."""

from typing import NamedTuple

import numpy as np
from numba import njit

from undermap.core.arrays import Array, Floats, Ints
from undermap.learners.forest.splitting import WIDTH, Node, rank_within, search_histogram, search_pairs
from undermap.learners.forest.trees import Trees
from undermap.learners.intrinsics import kernel

_MOST_PAIRED_ROWS = 96


class Rules(NamedTuple):
    max_features: int
    min_node_size: int = 5
    min_samples_leaf: int = 1
    max_depth: int = 2**31


class Training(NamedTuple):
    """Predictors, ranked once for all the trees that will be grown on them."""

    X: Array
    y: Array
    ranks: Array
    levels: Array  # distinct values of each predictor

    @classmethod
    def of(cls, X: Floats, y: Floats) -> Training:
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


def grow(training: Training, draws: Ints, seeds: Array, rules: Rules) -> tuple[Trees, Floats]:
    """A tree for each row of ``draws``, and each tree's fall in squared error on each predictor."""
    (n, k), size = training.X.shape, min(draws.shape[1], len(training.y))
    work = _Workspace(
        counts=np.zeros(n, np.float32),
        rows=np.empty(size + 1, np.uint32),
        spare_rows=np.empty(size, np.uint32),
        weights=np.empty(size, np.float32),
        deviations=np.empty(size, np.float32),
        spans=np.empty((2 * size, 3), np.int64),
        features=np.zeros(k + WIDTH, np.uint32),
        values=np.empty(_MOST_PAIRED_ROWS * WIDTH, np.float32),
        found=np.empty(2 * WIDTH, np.float32),
        histogram=np.zeros((training.levels.max(), 2 * WIDTH), np.float32),
        sorting=np.empty((3, size + 65), np.int64),
        local_ranks=np.empty((size, WIDTH), np.uint32),
        numbers=np.arange(size, dtype=np.uint32),
        lane_numbers=np.arange(WIDTH, dtype=np.uint32),
    )
    trees, gains = Trees.empty(len(draws), 2 * size * len(draws)), np.zeros((len(draws), k))
    _grow_trees(training, draws, seeds, rules, work, trees, gains)
    return trees.first(len(draws)), gains


@njit(inline="always")
def random_below(state: np.uint64, limit: int) -> tuple[np.uint64, np.intp]:
    """The next state of Knuth's MMIX generator, and a number from its high bits."""
    state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return state, np.intp((state >> np.uint64(32)) * np.uint64(limit) >> np.uint64(32))


@kernel
def _grow_trees(
    training: Training, draws: Array, seeds: Array, rules: Rules, work: _Workspace, trees: Trees, gains: Array
) -> None:
    """Nodes are split breadth first, so a limit on depth changes nothing above it."""
    k, spans, features = training.X.shape[1], work.spans, work.features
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
            total, mean, spread = _describe(training.y, work.counts, rows)
            trees.feature[at], trees.threshold[at], trees.left[at], trees.value[at] = 0, np.inf, at, mean
            if total <= rules.min_node_size or spread == 0 or depth >= rules.max_depth:
                continue
            # Scaled to the node's own range, float32 is precise enough however heavy the target's tails.
            scale = 1 / spread
            for i in range(len(rows)):
                work.weights[i] = work.counts[rows[i]]
                work.deviations[i] = work.counts[rows[i]] * (training.y[rows[i]] - mean) * scale
            for i in range(rules.max_features):
                state, step = random_below(state, k - i)
                features[i], features[i + step] = features[i + step], features[i]
            gain, chosen, cut = _best_cut(training, rows, total, rules, work)
            if gain < 0:
                continue
            size, trees.threshold[at] = _partition(training.X, rows, chosen, cut, work.spare_rows)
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
def _best_cut(training: Training, rows: Array, total: float, rules: Rules, work: _Workspace) -> tuple:
    """The gain, the predictor, and its greatest value on the left."""
    size, found, node = len(rows), work.found, Node(work.weights, work.deviations, total, rules.min_samples_leaf)
    best, chosen, cut = np.float32(-1), np.uint32(0), np.float32(0)
    for first in range(0, rules.max_features, WIDTH):
        features, levels = work.features[first:], 0
        for lane in range(WIDTH):
            levels = max(levels, training.levels[features[lane]])
        ranks, rank_rows, columns = training.ranks, rows, features
        paired = size <= _MOST_PAIRED_ROWS and size * size <= 3 * levels + 8 * size
        if paired:
            search_pairs(training.X, rows, features, node, work.values, found)
        else:
            if levels > 24 * size:
                rank_within(ranks, rows, features, levels, work.sorting, work.local_ranks)
                ranks, rank_rows, columns, levels = work.local_ranks, work.numbers[:size], work.lane_numbers, size
            search_histogram(ranks, rank_rows, columns, node, work.histogram[:levels], found)
        winner = 0
        for lane in range(1, min(WIDTH, rules.max_features - first)):
            winner = lane if found[lane] > found[winner] else winner
        if found[winner] > best:
            best, chosen, cut = found[winner], features[winner], found[WIDTH + winner]
            if not paired:
                i = 0
                while ranks[rank_rows[i], columns[winner]] != cut:
                    i += 1
                cut = training.X[rows[i], chosen]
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
