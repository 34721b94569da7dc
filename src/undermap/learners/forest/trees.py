"""Many trees in a few flat arrays."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from undermap.core.arrays import Array

_TYPES = {"roots": np.uint32, "feature": np.uint32, "threshold": np.float32, "left": np.uint32, "value": np.float64}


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
