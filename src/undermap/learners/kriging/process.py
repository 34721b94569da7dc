"""A fitted Gaussian process: tuned without its extreme rows, and solved with them, exactly or approximately."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from undermap.core.arrays import Flags, Floats
from undermap.features.sites import Sites
from undermap.learners.kriging.approximate import LocalField, solve_approximately
from undermap.learners.kriging.covariance import Metric, candidate_metrics, enough_precision
from undermap.learners.kriging.exact import Conditioned, outlier_limit
from undermap.learners.kriging.expansion import Expansion
from undermap.learners.kriging.tuning import tune, tuning_rows
from undermap.learners.protocol import Evaluation

EXACT_ROWS = 6000
_RETUNINGS = 3
_PATCH_NEIGHBOURS = 4


@dataclass(frozen=True)
class Process:
    """The covariance applies to (y - centre) / scale, between sites that ``metric`` has placed."""

    centre: float
    scale: float
    metric: Metric
    expansion: Expansion
    local: LocalField | None = None

    def evaluate(self, places: Sites) -> Evaluation:
        places = self.metric.place(places)
        mean, feature_distance, ground_distance = self.expansion.evaluate(places)
        if self.local is not None:
            detail, ground_distance = self.local.predict(places.xyz)
            mean, feature_distance = mean + detail, None
        # Distances are of use to the caller only where the metric has not changed them.
        if self.metric.feature_weights is not None:
            feature_distance = None
        distances = (feature_distance, ground_distance) if places.depth is None else ()
        return Evaluation(self.centre + self.scale * mean, *distances)


@dataclass(frozen=True)
class ProcessFit:
    process: Process
    outliers: Flags
    conditioned: Conditioned | None  # the factorisation, which is too large to keep with the process

    def predict(self, places: Sites) -> tuple[Floats, Floats | None]:
        """The mean at a few places and, from an exact fit, the variance of a new measurement there."""
        process = self.process
        if self.conditioned is None:
            return process.evaluate(places).mean, None
        places = process.metric.place(places)
        detail = 0.0 if process.local is None else process.local.predict(places.xyz)[0]
        mean = process.centre + process.scale * (process.expansion.exactly(places) + detail)
        return mean, process.scale**2 * self.conditioned.variance(places)


def fit_process(
    sites: Sites, y: Floats, *, errors: Floats | None = None, seed: int = 0, exact_rows: int = EXACT_ROWS
) -> ProcessFit:
    """``errors`` are the measurements' own standard deviations, which add to the fitted noise."""
    rng = np.random.default_rng(seed)
    errors = np.zeros(len(y)) if errors is None else errors
    rows, suspects = tuning_rows(sites, rng), np.zeros(len(y), dtype=bool)
    for _ in range(_RETUNINGS):
        centre, scale = float(y[rows].mean()), float(y[rows].std()) or 1.0
        standard, known_noise = (y - centre) / scale, (errors / scale) ** 2
        part = sites.take(rows)
        tried = [
            (tune(metric.place(part), standard[rows], known_noise[rows]), metric) for metric in candidate_metrics(part)
        ]
        (covariance, residuals, _), metric = max(tried, key=lambda pair: pair[0].log_posterior)
        sizes = np.abs(residuals)
        # Only errors large enough to have moved the tuning are worth tuning again for; the solver finds the rest.
        gross = (sizes > max(outlier_limit(residuals), 0.7 * sizes.max())) & (sizes**2 > 0.1 * np.sum(sizes**2))
        if not gross.any() or np.ptp(y[rows[~gross]]) == 0:
            break
        suspects[rows[gross]], rows = True, rows[~gross]
    sites = metric.place(sites)
    if len(y) > exact_rows:
        expansion, local, outliers = solve_approximately(covariance, sites, standard, known_noise, suspects, rng)
        unexplained = local.ignored_excess() / len(y)
        return ProcessFit(Process(centre + scale * unexplained, scale, metric, expansion, local), outliers, None)
    conditioned = Conditioned(
        covariance, sites, known_noise, enough_precision(covariance.noise, covariance.signal_variance, len(y))
    )
    weights, outliers = conditioned.weights(standard, suspects)
    patches = None
    if outliers.any():
        excess = np.zeros(len(y))
        excess[outliers] = standard[outliers] - Expansion(covariance, sites, weights).exactly(sites.take(outliers))
        patches, everywhere = _patches(sites, excess, rng)
        if patches is None:
            local_weights, everywhere = conditioned.place_excess(excess)
            weights = weights + local_weights
        centre += scale * everywhere
    return ProcessFit(
        Process(centre, scale, metric, Expansion(covariance, sites, weights), patches), outliers, conditioned
    )


def _patches(sites: Sites, excess: Floats, rng: np.random.Generator) -> tuple[LocalField | None, float]:
    """Extreme rows that lie together, as in a bog, with a covariance of their own; and the mass left over."""
    rows = np.flatnonzero(excess)
    neighbours = KDTree(sites.xyz).query(sites.xyz[rows], k=min(_PATCH_NEIGHBOURS + 1, len(sites)))[1][:, 1:]
    if np.mean((excess[neighbours] * excess[rows, None] > 0).any(axis=1)) < 0.5:
        return None, 0.0
    ground, size = Sites(np.empty((len(sites), 0), np.float32), 0, sites.xyz), float(excess.std())
    some = np.unique(np.concatenate([rows, neighbours.ravel(), tuning_rows(ground, rng)]))
    covariance = tune(ground.take(some), excess[some] / size, np.zeros(len(some))).covariance
    noise = np.full(len(sites), covariance.noise)
    field = LocalField(sites.xyz, excess, noise, covariance.ground_variances, covariance.ground_ranges)
    from_others = field.from_others()
    if np.mean((excess - from_others) ** 2) > 0.9 * excess.var():
        return None, 0.0
    return field, float(np.mean(excess - from_others))
