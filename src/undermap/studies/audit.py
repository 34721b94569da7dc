"""A map's scores on independent measurements, each with its confidence interval."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree
from scipy.special import stdtrit

from undermap.core.arrays import Flags, Floats, Ints, State
from undermap.learners.estimator import Training

CONFIDENCE = 0.95
_SAME_PLACE_METRES = 1.5


def in_training(training: Training, xyz: Floats, observed: Floats, coordinate_step: float) -> Flags:
    """Rows at a sample's position, or with its very value and within the rounding of their own coordinates."""
    tree = KDTree(training.sites.xyz, balanced_tree=False)
    distances, nearest = tree.query(xyz, k=min(8, len(training.y)))
    copied = (distances <= 0.75 * coordinate_step) & np.isclose(training.y[nearest], observed[:, None], rtol=1e-9)
    return (distances[:, 0] <= _SAME_PLACE_METRES) | copied.any(axis=1)


@dataclass(frozen=True)
class Design:
    """How the rows were drawn: as ``units`` that err independently, within ``strata``."""

    weights: Floats  # they sum to one
    strata: Ints
    units: Ints

    @classmethod
    def clustered(cls, clusters: Ints) -> Design:
        return cls(np.full(len(clusters), 1 / len(clusters)), np.zeros(len(clusters), int), clusters)

    @classmethod
    def stratified(cls, strata: Ints, shares: Floats) -> Design:
        """Rows that were measured stand in for those of their stratum that were not."""
        counts = np.bincount(strata)[strata]
        # One row shows no scatter within its stratum, so the variance is then taken over all the rows together.
        return cls(shares / counts / np.sum(shares / counts), strata * (counts.min() > 1), np.arange(len(strata)))

    @property
    def freedom(self) -> int:
        return len(np.unique(self.units)) - len(np.unique(self.strata))

    @property
    def multiple(self) -> float:
        return float(stdtrit(self.freedom, (1 + CONFIDENCE) / 2))

    def variance(self, values: Floats) -> float:
        """Of the weighted mean of ``values``."""
        _, first, units = np.unique(self.units, return_index=True, return_inverse=True)
        totals, strata = np.bincount(units, self.weights * (values - self.weights @ values)), self.strata[first]
        return float(sum(len(own) * own.var(ddof=1) for own in (totals[strata == s] for s in np.unique(strata))))


def audit_scores(observed: Floats, layers: dict[str, Floats], design: Design) -> State:
    """The scores, and under ``intervals`` their bounds, unless the rows are too few to give any."""
    weights, errors = design.weights, layers["prediction"] - observed
    covered = 1.0 * ((layers["lower"] <= observed) & (observed <= layers["upper"]))
    squares, sizes, scatter = errors**2, np.abs(errors), (observed - weights @ observed) ** 2
    mse, mae, bias, coverage, spread = (
        float(weights @ values) for values in (squares, sizes, errors, covered, scatter)
    )
    varies = np.ptp(observed) > 0
    found = {"rmse": mse**0.5, "mae": mae, "bias": bias, "r2": 1 - mse / spread if varies else None}
    found["coverage"] = min(coverage, 1.0)
    if design.freedom < 2 or mse == 0:
        return found | {"intervals": {}}

    def reach(values: Floats) -> Floats:
        return np.array([-1, 1]) * design.multiple * np.sqrt(design.variance(values))

    # Quantities that cannot be negative get their intervals in logarithms.
    intervals = {
        "rmse": np.sqrt(mse * np.exp(reach(squares / mse))),
        "mae": mae * np.exp(reach(sizes / mae)),
        "bias": bias + reach(errors),
        **({"r2": 1 - mse / spread * np.exp(-reach(squares / mse - scatter / spread))} if varies else {}),
        "coverage": _wilson(min(coverage, 1.0), design.variance(covered), design),
    }
    return found | {"intervals": {name: bounds.tolist() for name, bounds in intervals.items()}}


def _wilson(share: float, variance: float, design: Design) -> Floats:
    """Wilson's interval, for the number of independent rows that would give a share this variance."""
    count = 1 / float(np.sum(design.weights**2))
    if np.sqrt(variance) > 1e-9:
        count = min(count, share * (1 - share) / variance)
    pull = design.multiple**2 / count
    bounds = (share + pull / 2 + np.array([-1, 1]) * np.sqrt(pull * share * (1 - share) + pull**2 / 4)) / (1 + pull)
    return np.array([np.clip(bounds[0], 0, share), np.clip(bounds[1], share, 1)])
