"""The mean of a map over some ground, and its interval from the joint covariance of the map's errors."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.spatial import KDTree
from scipy.special import stdtrit

from undermap.core.arrays import Floats, Ints
from undermap.core.running import in_parallel
from undermap.features.predictors import Predictors
from undermap.features.sites import Sites
from undermap.geo.globe import to_xyz
from undermap.model.model import Model, Prediction
from undermap.studies.posterior import Posterior, slopes
from undermap.studies.summarize.zones import Nodes, Zones
from undermap.tables.samples import Samples
from undermap.tables.units import STOCKS
from undermap.tables.writing import with_columns
from undermap.validation.sampling import Sampling

MOST_PROBES = 4096
# In standard deviations of the samples.
_FAR, _UNLIKE, _STEEPEST = 0.75, 0.5, 4.0
_FEWEST_PROBES, _PROBES_A_SAMPLE = 256, 8
_PROBES_FOR_SCALING = 32
_ROWS_AT_ONCE = 512
_NODES_AT_ONCE, _ZONES_AT_ONCE = 100_000, 64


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
        self.model, self.assessment, self.n_samples = model, model.assessment, len(posterior.sites)
        # The error of a mean is nearly normal, whatever that of a measurement is.
        self.multiple = float(stdtrit(self.n_samples - 1, (1 + level) / 2))
        self.known, self.weights = posterior.near(posterior.process.metric.place(places))

    def of(self, average: Average, probes: Probes) -> tuple[float, float]:
        # A mean that many samples pin down has a small variance, which only many probes resolve.
        count = _PROBES_A_SAMPLE * self.posterior.count_around(probes.sites.xyz)
        probes = probes.thinned(int(np.clip(count, _FEWEST_PROBES, MOST_PROBES)))
        shares = probes.hectares / probes.hectares.sum()
        variance = self._variance(probes, shares * slopes(self.target, probes.sites, probes.expected))
        variance = variance * self._scaling(probes.thinned(_PROBES_FOR_SCALING)) + average.sampling_variance
        variance += self._variance_of_sampling(average, probes)
        sides = np.array([-self.multiple, self.multiple])
        if (offset := self.target.log_offset) is None:
            bounds = average.mean + sides * np.sqrt(variance)
        else:
            # A sum of lognormal values is close to lognormal. The scatter that averages out lifts the mean by half
            # its variance, which is itself uncertain (as in Cox's interval for a lognormal mean).
            in_logs = variance / float(shares @ probes.expected + offset) ** 2
            scatter = float(shares @ (self.target.location(probes.sites)[1] * np.minimum(probes.spread, 1)) ** 2)
            median = (average.mean + offset) * np.exp(-min(in_logs, scatter) / 2)
            bounds = median * np.exp(sides * np.sqrt(in_logs * (1 + max(scatter - in_logs, 0) / 2))) - offset
        if extremes := self.assessment.extremes:
            # Wilson's interval for a small count, which reaches farther on the side that the extremes lie on.
            lean = self.multiple * extremes.shift_of_one / 2
            theirs = self.multiple * (lean + np.array([-1, 1]) * np.hypot(extremes.shift_error, lean))
            bounds = average.mean + np.array([-1, 1]) * np.hypot(bounds - average.mean, theirs)
            # The map spreads lone extremes evenly, but they may belong to patches that this zone holds or lacks.
            bounds += np.sort([shares @ self.model.extreme_excess(probes.sites.xyz), 0.0])
        lower, upper = self.target.bounded(bounds)
        return min(float(lower), average.mean), max(float(upper), average.mean)

    def _variance_of_sampling(self, average: Average, probes: Probes) -> float:
        """What the process cannot see: samples that favour some ground, and ground that they say nothing of."""
        sampling = self.assessment.sampling or Sampling(0.0, float(self.model.training.y.std()), weighted=False)
        # The map sheds the explained share of the samples' bias, and keeps part of the rest.
        explained = max(self.assessment.random.r2 or 0.0, 1e-3)
        kept_bias = sampling.mean_bias * min((1 - explained) / explained / 2, 1.0)
        # Ground out of reach may continue a trend, or differ as a whole for reasons of its own. Unlike ground may
        # differ by part of what the predictors explain.
        shares = probes.hectares / probes.hectares.sum()
        far = shares * (self.model.ground_distance(probes.sites.xyz) > self.assessment.applicability.reach)
        departures = np.clip(self.posterior.plane(probes.sites.xyz) - probes.centre, -_STEEPEST, _STEEPEST)
        continued = far @ (departures * slopes(self.target, probes.sites, probes.expected))
        unknown = _FAR * far.sum() + _UNLIKE * max(1 - average.applicable_share - far.sum(), 0.0) * np.sqrt(explained)
        return float(
            kept_bias**2 + continued**2 + self._variance_of_patches(probes, shares) + (unknown * sampling.spread) ** 2
        )

    def _variance_of_patches(self, probes: Probes, shares: Floats) -> float:
        """A patch of extreme values is only as well known as a count of its few samples."""
        process = self.posterior.process
        if process.local is None or not self.posterior.is_exact or self.posterior.borrowed:
            return 0.0
        without = probes.centre - process.scale * process.local.predict(process.metric.place(probes.sites).xyz)[0]
        held = shares @ (probes.expected - self.target.mean(without, probes.spread, probes.sites))
        return float(held**2 / max(self.assessment.n_outliers, 1))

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


class Figures(NamedTuple):
    mapped_ha: float
    mean: float
    lower: float
    upper: float
    applicable_share: float


class _Found(NamedTuple):
    zone: int
    average: Average
    interval: tuple[float, float]
    for_total: Probes


@dataclass(frozen=True)
class ZonalMeans:
    model: Model
    predictors: Predictors
    posterior: Posterior
    level: float

    def tables(self, zones: Zones, nodes: list[Nodes], depths: tuple[float, ...]) -> tuple[pd.DataFrame, pd.DataFrame]:
        """One row a zone and depth; and one a depth for all the zones together."""
        tables, totals, count, area = [], [], len(zones.shapes), zones.total_hectares
        missing = Figures(0.0, np.nan, np.nan, np.nan, np.nan)
        rows = Samples("the zones", zones.frame, range(count), np.arange(count), *np.empty((2, count)))
        for depth in depths or [None]:
            by_zone, total = self._figures(nodes, zones.in_total, depth)
            if total is None:
                raise zones.nowhere()
            labels = {} if depth is None else {"depth_m": depth}
            found = self._columns([by_zone.get(row, missing) for row in range(count)], zones.hectares)
            table = with_columns(rows, dict(pd.DataFrame(labels | {"area_ha": zones.hectares}).join(found).items()))
            faults = {"not a polygon": zones.hectares == 0, "no cell has a value": found["mean"].isna()}
            tables.append(table.assign(status=np.select(list(faults.values()), list(faults), "ok")))
            totals.append({"zones": count, **labels, "area_ha": area, **self._columns([total], [area]).iloc[0]})
        return pd.concat(tables).sort_index(kind="stable").reset_index(drop=True), pd.DataFrame(totals)

    def _columns(self, figures: list[Figures], areas: Any) -> pd.DataFrame:
        columns = pd.DataFrame(figures, columns=Figures._fields)
        # A zone that is mapped throughout shows one area, not two that differ by rounding.
        columns["mapped_ha"] = np.where(
            columns["mapped_ha"] > np.multiply(areas, 1 - 1e-6), areas, columns["mapped_ha"]
        )
        if unit := STOCKS.named(self.model.quantity.units or ""):
            for name, source in (("tonnes", "mean"), ("tonnes_lower", "lower"), ("tonnes_upper", "upper")):
                columns[name] = columns[source] * unit.factor * columns["mapped_ha"]
        return columns

    def _figures(
        self, zones: list[Nodes], in_total: set[int], depth: float | None
    ) -> tuple[dict[int, Figures], Figures | None]:
        """For each zone that has values, and for those ``in_total`` together, which do not overlap."""
        whole = float(sum(zones[zone].hectares.sum() for zone in in_total)) or 1.0
        batches = list(_batches(zones, self.posterior))
        done = in_parallel(lambda batch: self._batch(zones, batch, depth, whole), batches, "Summarizing")
        found = [zone for batch in done for zone in batch]
        by_zone = {zone.zone: _figures(zone.average, zone.interval) for zone in found}
        parts = [zone for zone in found if zone.zone in in_total]
        if len(parts) < 2:
            return by_zone, next((by_zone[zone.zone] for zone in parts), None)
        average = Average.joined([zone.average for zone in parts])
        probes = Probes.joined([zone.for_total for zone in parts]).thinned(MOST_PROBES)
        return by_zone, _figures(
            average, Intervals(self.model, self.posterior, probes.sites, self.level).of(average, probes)
        )

    def _batch(self, zones: list[Nodes], batch: list[int], depth: float | None, whole: float) -> list[_Found]:
        lon, lat, hectares = np.hstack([zones[zone][:3] for zone in batch])
        values = self.predictors.at_points(lon, lat)
        kept = np.flatnonzero(values.complete)
        if not len(kept):
            return []
        depths = None if depth is None else np.full(len(kept), depth)
        prediction = self.model.predict(values.take(kept), to_xyz(lon[kept], lat[kept]), depths)
        everywhere = Probes.of(prediction, hectares[kept])
        intervals = Intervals(self.model, self.posterior, everywhere.sites, self.level)
        ends = np.searchsorted(kept, np.cumsum([0, *(len(zones[zone].lon) for zone in batch)]))
        found = []
        for zone, start, end in zip(batch, ends, ends[1:], strict=False):
            if start < end:
                probes = everywhere.take(np.arange(start, end))
                area = float(probes.hectares.sum())
                average = Average(
                    area,
                    float(np.average(probes.expected, weights=probes.hectares)),
                    float(np.average(prediction.applicable[start:end], weights=probes.hectares)),
                    zones[zone].skips_cells * float(probes.expected.var()) / (end - start),
                )
                share = probes.thinned(math.ceil(MOST_PROBES * zones[zone].hectares.sum() / whole))
                found.append(_Found(zone, average, intervals.of(average, probes), share))
        return found


def _figures(average: Average, interval: tuple[float, float]) -> Figures:
    return Figures(float(average.hectares), float(average.mean), *interval, float(average.applicable_share))


def _batches(zones: list[Nodes], posterior: Posterior) -> Iterator[list[int]]:
    """Neighbours together, as they share reads and, under a large model, the samples that bear on them."""
    filled = np.flatnonzero([len(nodes.lon) for nodes in zones])
    # A zone's first and last nodes lie at its opposite ends.
    ends = {zone: to_xyz(zones[zone].lon[[0, -1]], zones[zone].lat[[0, -1]]) for zone in filled.tolist()}
    batch: list[int] = []
    for zone in filled[KDTree([pair[0] for pair in ends.values()], leafsize=2).indices].tolist():
        is_full = len(batch) == _ZONES_AT_ONCE or sum(len(zones[other].lon) for other in batch) > _NODES_AT_ONCE
        if batch and (is_full or not posterior.serves_together(np.vstack([ends[other] for other in (*batch, zone)]))):
            yield batch
            batch = []
        batch.append(zone)
    yield batch
