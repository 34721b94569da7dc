"""Kriging for many rows: inducing points for the broad pattern and Vecchia's approximation for the rest.

The two are solved jointly, by generalised least squares. Every row takes part, and no n x n matrix is held.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import cho_solve
from scipy.spatial import KDTree

from undermap.core.arrays import Flags, Floats
from undermap.features.sites import Sites
from undermap.learners.intrinsics import cholesky
from undermap.learners.kriging.covariance import NOISE_FLOOR, Covariance
from undermap.learners.kriging.exact import Conditioned
from undermap.learners.kriging.expansion import Expansion
from undermap.learners.kriging.local import LocalField, earlier_neighbours
from undermap.learners.kriging.outliers import outlier_limit

_ROWS_AT_ONCE = 4096
_IGNORED_NOISE = 1e8
# The cost is the rows times the square of the inducing points, which only the embedding term needs many of.
_FEWEST_INDUCING, _MOST_INDUCING, _PRODUCT_BUDGET = 512, 1600, 2.5e10


def solve(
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
