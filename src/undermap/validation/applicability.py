"""Dissimilarity and the area of applicability (Meyer and Pebesma, 2021), unweighted."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist

from undermap.core.arrays import Flags, Floats, Ints
from undermap.core.sharing import lock_for, shared_property
from undermap.geo.globe import place_numbers

_ALL_ROWS = 6000
_REFERENCE_ROWS = 3000
_PRODUCTS_AT_ONCE = 200_000
# float32 cannot tell smaller distances than this share of the mean from zero.
_ROUNDING = 2e-3

_PAST_MOST = 1.5
_WELLS_NEEDED = 3
_SIMILAR_DEPTH = 1.25
_DEPTH_STEP = 1.05


def nearest_distance(places: Floats, reference: Floats, *, beyond: float | None = None) -> Floats:
    """From each row of ``places`` to the nearest row of ``reference``, perhaps ignoring those within ``beyond``."""
    left = np.column_stack([reference, -np.vecdot(reference, reference) / 2]).astype(np.float32)
    nearest = np.empty(len(places), dtype=np.float32)
    step = max(_PRODUCTS_AT_ONCE // len(reference), 128)
    for start in range(0, len(places), step):
        block = places[start : start + step]
        norms = np.einsum("ij,ij->i", block, block)
        closeness = left @ np.vstack([block.T, np.ones(len(block), dtype=np.float32)])
        if beyond is not None:
            closeness[closeness > (norms - beyond**2) / 2] = -np.inf
        nearest[start : start + step] = norms - 2 * closeness.max(axis=0)
    return np.sqrt(np.maximum(nearest, 0))


def reference_rows(features: Floats) -> Ints:
    """All rows; or, of very many, a part that is drawn towards those unlike the rest so that it spans them."""
    if len(features) <= _ALL_ROWS:
        return np.arange(len(features))
    rng = np.random.default_rng(0)
    chosen = [rng.choice(len(features), _REFERENCE_ROWS // 2, replace=False)]
    distances = np.full(len(features), np.inf)
    for _ in range(6):
        distances = np.minimum(distances, nearest_distance(features, features[chosen[-1]]))
        urgency = distances**4 / rng.exponential(size=len(features))
        chosen.append(np.argsort(-urgency)[: _REFERENCE_ROWS // 12])
    return np.unique(np.concatenate(chosen))


def reach_of(held_out_ground: Floats) -> float:
    """The farthest that validation reached. A stray sample or two are no test of that distance."""
    return float(min(held_out_ground.max(), _PAST_MOST * np.quantile(held_out_ground, 0.95, method="lower")))


def held_out_distances(features: Floats, reference: Ints, folds: Ints, *, beyond: float | None = None) -> Floats:
    distances = np.full(len(features), np.inf, dtype=np.float32)
    for fold in np.unique(folds):
        if len(others := reference[folds[reference] != fold]):
            distances[folds == fold] = nearest_distance(features[folds == fold], features[others], beyond=beyond)
    return distances


@dataclass(frozen=True)
class Applicability:
    reference: Ints  # the rows that a place is compared with
    mean_distance: float
    threshold: float
    reach: float  # metres from the nearest sample

    @classmethod
    def fit(cls, features: Floats, folds: Ints, held_out_ground: Floats) -> Applicability:
        """``features`` are standardised. Identical vectors, as from one coarse pixel, do not set the threshold."""
        reference, reach = reference_rows(features), reach_of(held_out_ground)
        some = (
            features if len(features) <= 2000 else features[np.random.default_rng(0).permutation(len(features))[:2000]]
        )
        mean_distance = float(pdist(some).mean()) or 1.0
        distances = held_out_distances(features, reference, folds, beyond=_ROUNDING * mean_distance)
        dissimilarities = distances[np.isfinite(distances)].astype(np.float64) / mean_distance
        if not len(dissimilarities):
            return cls(reference, mean_distance, 0.0, reach)
        first, third = np.quantile(dissimilarities, [0.25, 0.75])
        return cls(reference, mean_distance, float(min(third + 1.5 * (third - first), dissimilarities.max())), reach)

    def dissimilarity(self, distances: Floats) -> Floats:
        scaled = distances / np.float32(self.mean_distance)
        return np.where(scaled < _ROUNDING, np.float32(0), scaled)

    def inside(self, dissimilarity: Floats, ground_distance: Floats) -> Flags:
        """Ground beyond the reach of validation is unknown, whatever it looks like."""
        return (dissimilarity <= self.threshold * (1 + 1e-5)) & (ground_distance <= self.reach)


@dataclass(frozen=True)
class DepthSupport:
    """A depth is supported where three wells within ``radius`` metres have a reading within a quarter of it."""

    xyz: Floats
    depth: Floats
    radius: float

    @staticmethod
    def radius_for(xyz: Floats, held_out_ground: Floats) -> float:
        """As far as the validation reached, and enough to span the usual gaps between wells."""
        wells = _one_a_place(xyz)
        gaps = KDTree(wells).query(wells[:: len(wells) // 5000 + 1], k=[min(_WELLS_NEEDED + 1, len(wells))])[0]
        return float(max(np.quantile(held_out_ground, 0.95), 3 * np.quantile(gaps, 0.95)))

    def supports(self, xyz: Floats, depth: Floats) -> Flags:
        supported = np.zeros(len(xyz), dtype=bool)
        steps = np.rint(self._log_depth(depth) / np.log(_DEPTH_STEP))
        for step in np.unique(steps).tolist():
            distances = self._wells(step).query(
                xyz[steps == step], k=[_WELLS_NEEDED], distance_upper_bound=self.radius
            )[0]
            supported[steps == step] = np.isfinite(distances[:, 0])
        return supported

    def _wells(self, step: float) -> KDTree:
        with lock_for(id(self), step):
            if step not in self._trees:
                similar = np.abs(self._log_depth(self.depth) - step * np.log(_DEPTH_STEP)) <= np.log(_SIMILAR_DEPTH)
                self._trees[step] = KDTree(_one_a_place(self.xyz[similar]))
            return self._trees[step]

    def _log_depth(self, depth: Floats) -> Floats:
        return np.log(np.maximum(depth, 0) + self._near_surface)

    @shared_property
    def _near_surface(self) -> float:
        """Ratios mean little between depths smaller than this."""
        return 0.1 * float(np.median(self.depth)) or 1e-3

    @shared_property
    def _trees(self) -> dict[float, KDTree]:
        return {}


def _one_a_place(xyz: Floats) -> Floats:
    return xyz[np.unique(place_numbers(xyz), return_index=True)[1]]
