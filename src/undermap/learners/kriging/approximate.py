"""Kriging for many rows: inducing points for the broad pattern and Vecchia's approximation for the rest.

The two are solved jointly, by generalised least squares. Every row takes part, and no n x n matrix is held.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import cho_solve
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from undermap.core.arrays import Flags, Floats, Ints
from undermap.core.compiling import compiled
from undermap.core.sharing import shared_property
from undermap.features.sites import Sites
from undermap.learners.intrinsics import cholesky
from undermap.learners.kriging.covariance import NOISE_FLOOR, Covariance
from undermap.learners.kriging.exact import Conditioned, outlier_limit
from undermap.learners.kriging.expansion import LOG2_E, Expansion, power_of_two

_ROWS_AT_ONCE = 4096
_IGNORED_NOISE = 1e8
# The cost is the rows times the square of the inducing points, which only the embedding term needs many of.
_FEWEST_INDUCING, _MOST_INDUCING, _PRODUCT_BUDGET = 512, 1600, 2.5e10
NEIGHBOURS = 24
_PLACES_AT_ONCE = 32_768
# This many small systems are solved in step, so that the compiler can vectorise across them.
_SYSTEMS_IN_STEP = 32


def solve_approximately(
    covariance: Covariance, sites: Sites, y: Floats, known_noise: Floats, suspects: Flags, rng: np.random.Generator
) -> tuple[Expansion, LocalField, Flags]:
    """The broad pattern, the local field of what it leaves, and the outliers."""
    # In this order, neighbours on the ground are close in memory too.
    order = KDTree(sites.xyz, leafsize=64).indices
    sites, y, known_noise, outliers = sites.take(order), y[order], known_noise[order], suspects[order]
    most = _MOST_INDUCING if sites.n_embedding else _FEWEST_INDUCING
    count = int(min(np.clip(np.sqrt(_PRODUCT_BUDGET / len(y)), _FEWEST_INDUCING, most), len(y) // 2))
    inducing = sites.take(np.linspace(0, len(y) - 1, count).astype(int))
    prior = covariance.between(inducing, inducing, lower_only=True) + NOISE_FLOOR * np.eye(count)
    field = _local_part(covariance, sites, inducing, known_noise, rng)
    earlier = earlier_neighbours(sites.xyz, rng.permutation(len(y)))
    noise = field.noise
    for _ in range(2):
        field = replace(field, noise=np.where(outliers, _IGNORED_NOISE, noise))
        whitener = field.whitener(earlier)
        information, pull = prior.copy(), np.zeros(count)
        white_y = whitener @ y
        for start in range(0, len(y), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            part = whitener[rows]
            used = np.unique(part.indices)
            basis = part[:, used].astype(np.float32) @ covariance.between(sites.take(used), inducing, dtype=np.float32)
            # Squaring the basis squares its condition number too, which float32 could not bear.
            basis = basis.astype(np.float64)
            information += basis.T @ basis
            pull += white_y[rows] @ basis
        broad = Expansion(covariance, inducing, cho_solve((cholesky(information).T, False), pull))
        left = y - broad.evaluate(sites).mean
        residuals = np.abs(whitener.T @ (whitener @ left)) / np.sqrt(whitener.power(2).sum(axis=0))
        found = residuals > outlier_limit(residuals[~outliers])
        # A gross error makes its neighbours look wrong too, but less so.
        for row in np.flatnonzero(found).tolist():
            found[row] = residuals[row] >= residuals[field.neighbours_of(row)].max()
        outliers = outliers | found
        if residuals.max() < np.sqrt(len(y)) / 4:
            break  # Such mild outliers among so many rows move the local field alone.
    field = replace(field, values=left, noise=np.where(outliers, _IGNORED_NOISE, noise))
    return broad, field, outliers[np.argsort(order)]


def _local_part(
    covariance: Covariance, sites: Sites, inducing: Sites, known_noise: Floats, rng: np.random.Generator
) -> LocalField:
    """What the inducing points cannot carry: short distances, and the features' remainder, taken as noise."""
    probes = sites.take(rng.integers(len(sites), size=500))
    gap = 4 * max(float(np.quantile(KDTree(inducing.xyz).query(probes.xyz)[0], 0.9)), 1.0)
    ranges = np.minimum(covariance.ground_ranges, gap)
    # Shortening a range keeps the term's slope at zero distance.
    variances = covariance.ground_variances * ranges / covariance.ground_ranges
    features_only = replace(covariance, ground_variances=np.empty(0), ground_ranges=np.empty(0), noise=NOISE_FLOOR)
    remainder = float(Conditioned(features_only, inducing).variance(probes).mean())
    return LocalField(sites.xyz, np.zeros(len(sites)), covariance.noise + remainder + known_noise, variances, ranges)


@dataclass(frozen=True)
class LocalField:
    """The fine detail, kriged from a few neighbours: ``values`` as exponential terms on distance, plus ``noise``."""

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

    def from_others(self) -> Floats:
        """The field at each row, without that row."""
        neighbours = self._tree.query(self.xyz, k=min(NEIGHBOURS + 1, len(self.xyz)))[1]
        others = np.argsort(neighbours == np.arange(len(self.xyz))[:, None], axis=1, kind="stable")[:, :-1]
        neighbours = np.take_along_axis(neighbours, others, axis=1)
        return np.vecdot(self._regress(self.xyz, neighbours)[0], self.values[neighbours])

    def ignored_excess(self) -> float:
        """The sum of what the extreme rows hold beyond the field, which gives them no weight."""
        ignored = self.noise >= _IGNORED_NOISE
        return float(np.sum(self.values[ignored] - self.predict(self.xyz[ignored])[0]))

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
        _solve_neighbourhoods(
            np.ascontiguousarray(places),
            np.ascontiguousarray(neighbours, dtype=np.int64),
            self.xyz,
            self.noise,
            self.variances.astype(np.float32),
            rates,
            np.zeros((count + 1, 4, _SYSTEMS_IN_STEP), dtype=np.float32),
            np.zeros((count + 1, count + 1, _SYSTEMS_IN_STEP), dtype=np.float32),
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


@compiled(fastmath={"contract", "nnan", "nsz"}, error_model="numpy")
def _solve_neighbourhoods(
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
