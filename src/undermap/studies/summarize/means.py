"""The mean of a map over some ground, and its interval from the joint covariance of the map's errors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from undermap.core.arrays import Floats, Ints
from undermap.features.sites import Sites
from undermap.model.model import Model, Prediction
from undermap.studies.posterior import Posterior, slopes

MOST_PROBES = 4096
_FEWEST_PROBES, _PROBES_A_SAMPLE = 256, 8
_PROBES_FOR_SCALING = 32
_ROWS_AT_ONCE = 512


@dataclass(frozen=True)
class Probes:
    """Places that stand for some ground, with what the model says at each."""

    sites: Sites
    hectares: Floats
    expected: Floats  # in the user's units
    centre: Floats  # on the learner's scale, like ``spread``
    spread: Floats

    @classmethod
    def of(cls, prediction: Prediction, hectares: Floats) -> Probes:
        return cls(prediction.sites, hectares, prediction.expected, prediction.mean, prediction.spread)

    @classmethod
    def joined(cls, parts: Sequence[Probes]) -> Probes:
        def join(arrays: list) -> Floats:
            return None if arrays[0] is None else np.concatenate(arrays)  # type: ignore[return-value]

        features, xyz, depth = (join([getattr(p.sites, name) for p in parts]) for name in ("features", "xyz", "depth"))
        rest = (join([getattr(p, name) for p in parts]) for name in ("hectares", "expected", "centre", "spread"))
        return cls(Sites(features, parts[0].sites.n_embedding, xyz, depth), *rest)

    def take(self, rows: Ints, hectares: Floats | None = None) -> Probes:
        hectares = self.hectares[rows] if hectares is None else hectares
        return Probes(self.sites.take(rows), hectares, self.expected[rows], self.centre[rows], self.spread[rows])

    def thinned(self, count: int) -> Probes:
        """One probe from each of ``count`` equal shares of the ground."""
        if len(self.hectares) <= count:
            return self
        ends = np.cumsum(self.hectares)
        shares = (np.arange(count) + np.random.default_rng(0).random(count)) / count
        return self.take(np.searchsorted(ends, shares * ends[-1]), np.full(count, ends[-1] / count))


@dataclass(frozen=True)
class Average:
    """A map's average over the part of a zone that has values."""

    hectares: float
    mean: float
    applicable_share: float
    sampling_variance: float  # of the mean, from cells that were skipped

    @classmethod
    def joined(cls, parts: Sequence[Average]) -> Average:
        hectares, means, applicable, variances = np.transpose([list(vars(part).values()) for part in parts])
        shares = hectares / hectares.sum()
        return cls(hectares.sum(), shares @ means, min(shares @ applicable, 1.0), shares**2 @ variances)


class Intervals:
    """Intervals for the true means of zones that lie around ``places``."""

    def __init__(self, model: Model, posterior: Posterior, places: Sites, level: float) -> None:
        self.target, self.posterior = model.estimator.target, posterior
        self.multiples = np.array(model.trust.calibration.bounds(level))
        self.known, self.weights = posterior.near(posterior.process.metric.place(places))

    def of(self, average: Average, probes: Probes) -> tuple[float, float]:
        # A mean that many samples pin down has a small variance, which only many probes resolve.
        count = _PROBES_A_SAMPLE * self.posterior.count_around(probes.sites.xyz)
        probes = probes.thinned(int(np.clip(count, _FEWEST_PROBES, MOST_PROBES)))
        shares = probes.hectares / probes.hectares.sum()
        variance = self._variance(probes, shares * slopes(self.target, probes.sites, probes.expected))
        variance = variance * self._scaling(probes.thinned(_PROBES_FOR_SCALING)) + average.sampling_variance
        if (offset := self.target.log_offset) is None:
            bounds = average.mean + self.multiples * np.sqrt(variance)
        else:
            # A sum of lognormal values is close to lognormal. The scatter that averages out lifts the mean by half
            # its variance, which is itself uncertain (as in Cox's interval for a lognormal mean).
            in_logs = variance / float(shares @ probes.expected + offset) ** 2
            scatter = float(shares @ (self.target.location(probes.sites)[1] * np.minimum(probes.spread, 1)) ** 2)
            median = (average.mean + offset) * np.exp(-min(in_logs, scatter) / 2)
            bounds = median * np.exp(self.multiples * np.sqrt(in_logs * (1 + max(scatter - in_logs, 0) / 2))) - offset
        bounds = np.maximum(bounds, 0) if self.target.never_negative else bounds
        return min(float(bounds[0]), average.mean), max(float(bounds[1]), average.mean)

    def _variance(self, probes: Probes, factors: Floats) -> float:
        """The mean square error of the sum of ``factors`` times the map, in the process's own scale."""
        process, covariance = self.posterior.process, self.known.covariance
        places = process.metric.place(probes.sites)
        prior, with_samples = 0.0, np.zeros(len(self.known.sites))
        for start in range(0, len(places), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            prior += float(factors[rows] @ covariance.between(places.take(rows), places) @ factors)
            with_samples += factors[rows] @ covariance.between(places.take(rows), self.known.sites)
        explained = self.known.whitener @ with_samples
        # Another learner errs by what kriging would, and by its gap from kriging.
        gap = 0.0 if self.weights is None else with_samples @ self.weights - factors @ self._centres(probes)
        return max(float(prior - explained @ explained), 0.0) + float(gap) ** 2

    def _scaling(self, probes: Probes) -> float:
        """The ratio of the variance that validation found for a measurement here to that which the process gives."""
        places = self.posterior.process.metric.place(probes.sites)
        variances = self.known.variance(places) + self.posterior.known_noise.mean()
        if self.weights is not None:
            kriged = self.known.covariance.between(places, self.known.sites) @ self.weights
            variances += (kriged - self._centres(probes)) ** 2
        return float(probes.hectares @ probes.spread**2 / (probes.hectares @ variances))

    def _centres(self, probes: Probes) -> Floats:
        return (probes.centre - self.posterior.process.centre) / self.posterior.process.scale
