"""The covariance between two places, for a target whose variance is about one, and the metric that it sees them in."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.distance import cdist

from undermap.core.arrays import Floats
from undermap.features.sites import Sites
from undermap.geo.globe import EARTH_RADIUS

# The prior variance of the overall mean.
MEAN_VARIANCE = 1.0
# Duplicate rows would make the matrix singular without it.
NOISE_FLOOR = 1e-3
_ROWS_AT_ONCE = 128
# Few rows are predicted a little better from distances between the embeddings as they come, not standardised. Many
# are not, and their maps are much faster if one matrix product gives the dissimilarity too.
_FEW_ROWS = 600
# The spread of depths, as a share of the spread on the ground, that the likelihood chooses among.
_DEPTH_SHARES = (0.01, 0.06, 0.35)


@dataclass(frozen=True)
class Covariance:
    """A squared-exponential term on the embedding, another on the covariates, and exponential terms on distance."""

    embedding_variance: float
    embedding_length: float
    covariate_variance: float
    covariate_lengths: Floats
    ground_variances: Floats
    ground_ranges: Floats  # metres
    noise: float

    @property
    def signal_variance(self) -> float:
        return MEAN_VARIANCE + self.embedding_variance + self.covariate_variance + float(self.ground_variances.sum())

    def feature_terms(self, sites: Sites) -> list[tuple[float, Floats]]:
        """Each squared-exponential term's variance, and the sites' coordinates in units of its length."""
        terms = [
            (self.embedding_variance, sites.embeddings, np.array([self.embedding_length], dtype=np.float32)),
            (self.covariate_variance, sites.covariates, self.covariate_lengths.astype(np.float32)),
        ]
        return [(variance, values / lengths) for variance, values, lengths in terms if values.shape[1]]

    def between(self, first: Sites, second: Sites, *, lower_only: bool = False, dtype: type = np.float64) -> Floats:
        """Without noise. With ``lower_only`` the two are the same sites, and the upper triangle is zero."""
        result: Floats = np.zeros((len(first), len(second)), dtype=dtype)
        terms = [
            (variance, _left_factor(ours, variance), _right_factor(theirs))
            for (variance, ours), (_, theirs) in zip(self.feature_terms(first), self.feature_terms(second), strict=True)
        ]
        for start in range(0, len(first), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            columns = slice(0, rows.stop if lower_only else None)
            block = self.ground_terms(cdist(first.xyz[rows], second.xyz[columns]).astype(np.float32))
            for _, left, right in terms:
                block += decay(left[rows] @ right[columns].T)
            np.add(block, MEAN_VARIANCE, out=result[rows, columns], dtype=dtype)
            if lower_only:
                result[rows, rows] = np.tril(result[rows, rows])
        return result

    def ground_terms(self, distances: Floats) -> Floats:
        total = np.zeros_like(distances)
        for variance, reach in zip(self.ground_variances.tolist(), self.ground_ranges.tolist(), strict=True):
            term = decay(distances * (-1 / reach))
            term *= variance
            total += term
        return total


def decay(exponent: Floats) -> Floats:
    """The exponential, in place. It stops short of subnormal numbers, which slow all that follows many times over."""
    return np.exp(np.maximum(exponent, -30, out=exponent), out=exponent)


# The product of these two factors is log(variance) - |a - b|² / 2.
def _left_factor(points: Floats, variance: float) -> Floats:
    half_norms = np.einsum("ij,ij->i", points, points) / 2
    return np.column_stack([points, np.log(variance) - half_norms, np.ones(len(points))]).astype(np.float32)


def _right_factor(points: Floats) -> Floats:
    half_norms = np.einsum("ij,ij->i", points, points) / 2
    return np.column_stack([points, np.ones(len(points)), -half_norms]).astype(np.float32)


def enough_precision(noise: float, signal_variance: float, n_rows: int) -> type[np.floating]:
    """float32 is twice as fast, and as good unless its rounding, summed over a row, comes near the noise."""
    return np.float32 if noise > 3 * np.finfo(np.float32).eps * signal_variance * max(n_rows, 1000) else np.float64


@dataclass(frozen=True)
class Metric:
    feature_weights: Floats | None = None
    # Depth is a third direction of distance, in which a metre counts as this many metres along the ground.
    depth_stretch: float = 0.0
    depth_centre: float = 0.0

    def place(self, sites: Sites) -> Sites:
        if self.feature_weights is not None:
            sites = replace(sites, features=sites.features * self.feature_weights)
        if sites.depth is None:
            return sites
        lift = self.depth_stretch * (sites.depth - self.depth_centre) / EARTH_RADIUS
        return replace(sites, xyz=sites.xyz * (1 + lift)[:, None])


def candidate_metrics(sites: Sites) -> list[Metric]:
    weights = None
    if sites.n_embedding and sites.embedding_spreads is not None and len(sites) <= _FEW_ROWS:
        weights = np.ones(sites.features.shape[1], dtype=np.float32)
        typical = np.sqrt(np.mean(sites.embeddings.var(axis=0) * sites.embedding_spreads**2))
        weights[: sites.n_embedding] = sites.embedding_spreads / max(typical, 1e-4)
    if sites.depth is None or np.ptp(sites.depth) == 0:
        return [Metric(weights)]
    # The cap keeps the shallowest reading on this side of the Earth's centre.
    ratio = min(np.sqrt(sites.xyz.var(axis=0).sum()) / sites.depth.std(), 2 * EARTH_RADIUS / np.ptp(sites.depth))
    return [Metric(weights, float(share * ratio), float(sites.depth.mean())) for share in _DEPTH_SHARES]
