"""The folds as scikit-learn splitters."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.model_selection import BaseCrossValidator

from undermap.core.arrays import Array, Floats, Ints
from undermap.geo.globe import to_xyz
from undermap.validation.folds import FOLDS, block_folds, matched_folds


class _SpatialFolds(BaseCrossValidator):
    """``coordinates`` are each row's longitude and latitude; without them, the last two columns of ``X`` are."""

    coordinates: Floats | None
    n_splits: int

    def _folds(self, xyz: Floats, groups: Array | None) -> Ints:
        raise NotImplementedError

    def _folds_of(self, X: Any, groups: Array | None) -> Ints:
        lon, lat = np.asarray(X if self.coordinates is None else self.coordinates, dtype=float)[:, -2:].T
        return self._folds(to_xyz(lon, lat), groups)

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Array | None = None) -> int:
        return self.n_splits if X is None else int(self._folds_of(X, groups).max()) + 1

    def _iter_test_indices(self, X: Any = None, y: Any = None, groups: Array | None = None) -> Iterator[Ints]:
        folds = self._folds_of(X, groups)
        return (np.flatnonzero(folds == fold) for fold in np.unique(folds))


class MatchedFolds(_SpatialFolds):
    """Folds as far from their training rows as ``region`` (longitudes and latitudes) is from the samples."""

    def __init__(
        self, region: Floats, coordinates: Floats | None = None, n_splits: int = FOLDS, random_state: int = 0
    ) -> None:
        self.region, self.coordinates, self.n_splits, self.random_state = region, coordinates, n_splits, random_state

    def _folds(self, xyz: Floats, groups: Array | None) -> Ints:
        region_xyz = to_xyz(*np.asarray(self.region, dtype=float).T)
        return matched_folds(xyz, region_xyz, groups=groups, seed=self.random_state, n_folds=self.n_splits)


class BlockFolds(_SpatialFolds):
    """Folds of square blocks, sized from the samples."""

    def __init__(self, coordinates: Floats | None = None, n_splits: int = FOLDS, random_state: int = 0) -> None:
        self.coordinates, self.n_splits, self.random_state = coordinates, n_splits, random_state

    def _folds(self, xyz: Floats, groups: Array | None) -> Ints:
        return block_folds(xyz, groups=groups, seed=self.random_state, n_folds=self.n_splits)
