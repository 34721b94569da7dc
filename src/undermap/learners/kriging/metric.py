"""How far apart two sites count as being, before the covariance sees them."""

from dataclasses import dataclass, replace

import numpy as np

from undermap.core.arrays import Floats
from undermap.features.sites import Sites
from undermap.geo.globe import EARTH_RADIUS

# Few rows are predicted a little better from distances between the embeddings as they come, not standardised. Many
# are not, and their maps are much faster if one matrix product gives the dissimilarity too.
_FEW_ROWS = 600
# The spread of depths, as a share of the spread on the ground, that the likelihood chooses among.
_DEPTH_SHARES = (0.01, 0.06, 0.35)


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
