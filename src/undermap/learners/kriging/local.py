"""Kriging from a few neighbours on the ground: the fine detail of a model too large to solve exactly."""

from dataclasses import dataclass

import numba
import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from undermap.core.arrays import Floats, Ints
from undermap.core.sharing import shared_property
from undermap.learners.kriging.feature_sums import LOG2_E, power_of_two

NEIGHBOURS = 24
_PLACES_AT_ONCE = 32_768
# This many small systems are solved in step, so that the compiler can vectorise across them.
_LANES = 32


@dataclass(frozen=True)
class LocalField:
    """``values`` at ``xyz``, as exponential terms on distance plus each row's own noise."""

    xyz: Floats
    values: Floats
    noise: Floats
    variances: Floats
    ranges: Floats

    @shared_property
    def _tree(self) -> KDTree:
        return KDTree(self.xyz, balanced_tree=False)

    def predict(self, places: Floats) -> tuple[Floats, Floats]:
        """The field at each place, and the distance to the nearest row."""
        field, nearest = np.empty(len(places)), np.empty(len(places))
        for start in range(0, len(places), _PLACES_AT_ONCE):
            block = slice(start, start + _PLACES_AT_ONCE)
            distances, neighbours = self._tree.query(
                places[block], k=list(range(1, min(NEIGHBOURS, len(self.xyz)) + 1))
            )
            field[block] = np.vecdot(self._regress(places[block], neighbours)[0], self.values[neighbours])
            nearest[block] = distances[:, 0]
        return field, nearest

    def neighbours_of(self, row: int) -> Ints:
        return self._tree.query(self.xyz[row], k=min(NEIGHBOURS, len(self.xyz)))[1]

    def whitener(self, earlier: Ints) -> csr_array:
        """Vecchia's sparse inverse Cholesky factor: each row, less its regression on its ``earlier`` neighbours."""
        coefficients, explained = self._regress(self.xyz, earlier)
        deviations = np.sqrt(np.maximum(self.variances.sum() - explained, 0) + self.noise)
        entries = np.column_stack([np.ones(len(earlier), dtype=np.float32), -coefficients]) / deviations[:, None]
        columns = np.column_stack([np.arange(len(earlier)), np.maximum(earlier, 0)]).astype(np.int32)
        starts = np.arange(0, columns.size + 1, columns.shape[1], dtype=np.int32)
        return csr_array((entries.ravel(), columns.ravel(), starts), shape=(len(earlier), len(earlier)))

    def _regress(self, places: Floats, neighbours: Ints) -> tuple[Floats, Floats]:
        coefficients, explained = np.empty(neighbours.shape, dtype=np.float32), np.empty(len(places))
        rates = (-LOG2_E / self.ranges).astype(np.float32)
        count = neighbours.shape[1]
        _regress(
            np.ascontiguousarray(places),
            np.ascontiguousarray(neighbours, dtype=np.int64),
            self.xyz,
            self.noise,
            self.variances.astype(np.float32),
            rates,
            np.zeros((count + 1, 4, _LANES), dtype=np.float32),
            np.zeros((count + 1, count + 1, _LANES), dtype=np.float32),
            coefficients,
            explained,
        )
        return coefficients, explained


def earlier_neighbours(xyz: Floats, ranks: Ints) -> Ints:
    """For each row, its nearest rows of lower rank; -1 where there are too few."""
    by_rank = np.argsort(ranks)
    neighbours = np.full((len(xyz), NEIGHBOURS), -1, dtype=np.int32)
    start = 1
    while start < len(xyz):
        # In a tree of the rows so far and a quarter more, most of a row's neighbours are earlier than it.
        stop = min(start + max(start // 4, 1), len(xyz))
        count = min(NEIGHBOURS + 6, stop)
        rows = np.sort(by_rank[start:stop])
        found = KDTree(xyz[by_rank[:stop]], balanced_tree=False).query(xyz[rows], k=list(range(1, count + 1)))[1]
        later = found >= ranks[rows, None]
        first = np.argsort(later, axis=1, kind="stable")[:, :NEIGHBOURS]
        kept = np.where(np.take_along_axis(later, first, 1), -1, by_rank[np.take_along_axis(found, first, 1)])
        neighbours[rows, : kept.shape[1]] = kept
        start = stop
    return neighbours


@numba.njit(cache=True, nogil=True, fastmath={"contract", "nnan", "nsz"}, error_model="numpy")
def _regress(
    places: Floats,
    neighbours: Ints,
    xyz: Floats,
    noise: Floats,
    variances: Floats,
    rates: Floats,
    points: Floats,
    factor: Floats,
    coefficients: Floats,
    explained: Floats,
) -> None:
    """Each place's kriging coefficients on its neighbours, and the variance that they explain."""
    count, lanes = neighbours.shape[1], factor.shape[2]
    for start in range(0, len(places), lanes):
        filled = min(lanes, len(places) - start)
        # The neighbours' offsets from the place, and their noise. The place itself comes last, at the origin.
        for lane in range(lanes):
            place = start + min(lane, filled - 1)
            for i in range(count):
                row = neighbours[place, i]
                for axis in range(3):
                    points[i, axis, lane] = xyz[max(row, 0), axis] - places[place, axis]
                points[i, 3, lane] = noise[row] if row >= 0 else 1e12
        # Cholesky's factor, row by row; the diagonal holds reciprocals.
        for i in range(count + 1):
            for j in range(min(i + 1, count)):
                entry, spare = factor[i, j], factor[count, count]
                for lane in range(lanes):
                    dx, dy = points[i, 0, lane] - points[j, 0, lane], points[i, 1, lane] - points[j, 1, lane]
                    dz = points[i, 2, lane] - points[j, 2, lane]
                    spare[lane], entry[lane] = np.sqrt(dx * dx + dy * dy + dz * dz), 0
                for term in range(len(rates)):
                    variance, rate = variances[term], rates[term]
                    for lane in range(lanes):
                        entry[lane] += variance * power_of_two(spare[lane] * rate)
                for k in range(j):
                    for lane in range(lanes):
                        entry[lane] -= factor[i, k, lane] * factor[j, k, lane]
                if i == j:
                    for lane in range(lanes):
                        entry[lane] = np.float32(1) / np.sqrt(max(entry[lane], np.float32(0)) + points[i, 3, lane])
                else:
                    for lane in range(lanes):
                        entry[lane] *= factor[j, j, lane]
        last = factor[count]
        for lane in range(filled):
            explained[start + lane] = 0
            for i in range(count):
                explained[start + lane] += last[i, lane] ** 2
        for i in range(count - 1, -1, -1):
            for k in range(i + 1, count):
                for lane in range(lanes):
                    last[i, lane] -= factor[k, i, lane] * last[k, lane]
            for lane in range(lanes):
                last[i, lane] *= factor[i, i, lane]
            for lane in range(filled):
                coefficients[start + lane, i] = last[i, lane]
