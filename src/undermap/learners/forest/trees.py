"""Many trees in a few flat arrays, and their predictions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from undermap.core.arrays import Array, Floats, aligned_zeros
from undermap.core.running import in_parallel
from undermap.learners.intrinsics import BITS, bits_above, kernel

_TYPES = {"roots": np.uint32, "feature": np.uint32, "threshold": np.float32, "left": np.uint32, "value": np.float64}
_TREES_TOGETHER = 32
_ROWS_PER_TASK = 2048
_BIT_OF_ROW = np.uint64(1) << np.arange(BITS, dtype=np.uint64)


class Trees(NamedTuple):
    """A row goes to ``left + 1`` if its ``feature`` exceeds ``threshold``, else to ``left``.

    A leaf is its own left child and has an infinite threshold, so a walk may run past it. Every node has a ``value``.
    """

    roots: Array  # ends with the number of nodes
    feature: Array
    threshold: Array
    left: Array
    value: Array

    @property
    def size(self) -> int:
        return len(self.roots) - 1

    @classmethod
    def empty(cls, trees: int, nodes: int) -> Trees:
        return cls(*(np.empty(trees + 1 if name == "roots" else nodes, kind) for name, kind in _TYPES.items()))

    @classmethod
    def joined(cls, parts: Sequence[Trees]) -> Trees:
        starts = np.cumsum([0, *(len(part.left) for part in parts)]).astype(np.uint32)
        moved = [
            part._replace(roots=part.roots[:-1] + start, left=part.left + start)
            for part, start in zip(parts, starts, strict=False)
        ]
        trees = cls(*map(np.concatenate, zip(*moved, strict=True)))
        return trees._replace(roots=np.append(trees.roots, starts[-1]))

    def first(self, count: int) -> Trees:
        return Trees(self.roots[: count + 1], *(array[: self.roots[count]].copy() for array in self[1:]))

    def cut_at(self, depth: int) -> Trees:
        nodes = self.roots[:-1]
        for _ in range(depth):
            children = self.left[nodes][self.left[nodes] != nodes]
            nodes = np.concatenate([children, children + 1])
        left, threshold = self.left.copy(), self.threshold.copy()
        left[nodes], threshold[nodes] = nodes, np.inf
        return self._replace(left=left, threshold=threshold)


def summed_on_threads(trees: Trees, X: Floats) -> Floats:
    blocks = [X[start : start + _ROWS_PER_TASK] for start in range(0, max(len(X), 1), _ROWS_PER_TASK)]
    return np.concatenate(list(in_parallel(lambda block: summed_predictions(trees, block), blocks)))


def summed_predictions(trees: Trees, X: Floats) -> Floats:
    """Each row's sum over the trees, which does not depend on the other rows."""
    padded = -(-len(X) // BITS) * BITS
    blocks = aligned_zeros(padded * X.shape[1], np.float32).reshape(-1, X.shape[1], BITS)
    whole = len(X) // BITS
    blocks[:whole] = X[: whole * BITS].reshape(whole, BITS, X.shape[1]).transpose(0, 2, 1)
    blocks[whole:, :, : len(X) % BITS] = X[whole * BITS :].T
    totals, room = aligned_zeros(padded, np.float64), BITS * _TREES_TOGETHER + 2
    _add_trees(trees, blocks, np.empty((3, room), np.uint32), np.empty((4, room), np.uint64), totals.reshape(-1, BITS))
    return totals[: len(X)]


@kernel
def _add_trees(trees: Trees, blocks: Array, node_lists: Array, row_lists: Array, totals: Array) -> None:
    """64 rows go down a tree as the bits of one word.

    A node tests all 64 at once, and only nodes that some row reaches are visited. Neighbouring pixels mostly travel
    together, so they cost little more than one. Several trees advance level by level, without a branch to guess.
    """
    nodes, next_nodes, leaves = node_lists[0], node_lists[1], node_lists[2]
    rows, next_rows, leaf_rows, above = row_lists[0], row_lists[1], row_lists[2], row_lists[3]
    for first in range(0, len(trees.roots) - 1, _TREES_TOGETHER):
        for number in range(len(blocks)):
            block, sums = blocks[number], totals[number]
            count, arrived = np.intp(min(_TREES_TOGETHER, len(trees.roots) - 1 - first)), np.uint64(0)
            for i in range(count):
                nodes[i], rows[i] = trees.roots[first + i], ~np.uint64(0)
            while count:
                for i in range(np.uint64(count)):
                    above[i] = bits_above(block, trees.feature[nodes[i]] * BITS, trees.threshold[nodes[i]])
                kept = np.uint64(0)
                for i in range(np.uint64(count)):
                    node, here = nodes[i], rows[i]
                    left, right_rows = trees.left[node], here & above[i]
                    leaves[arrived], leaf_rows[arrived] = node, here
                    arrived += np.uint64(left == node)
                    next_nodes[kept], next_rows[kept] = left, here ^ right_rows
                    kept += np.uint64((here != right_rows) & (left != node))
                    next_nodes[kept], next_rows[kept] = left + 1, right_rows
                    kept += np.uint64(right_rows != np.uint64(0))
                nodes, next_nodes, rows, next_rows, count = next_nodes, nodes, next_rows, rows, np.intp(kept)
            for i in range(arrived):
                here, value = leaf_rows[i], trees.value[leaves[i]]
                # With a table of bits, and a length that it cannot unroll, the compiler makes vector code of this.
                for row in range(len(sums)):
                    sums[row] += value if here & _BIT_OF_ROW[row] else 0.0
