"""Each zone's figures, and those of all the zones together."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from undermap.core.running import in_parallel
from undermap.features.predictors import Predictors
from undermap.geo.globe import to_xyz
from undermap.model.model import Model
from undermap.studies.posterior import Posterior
from undermap.studies.summarize.means import MOST_PROBES, Average, Intervals, Probes
from undermap.studies.summarize.zones import Nodes

_NODES_AT_ONCE, _ZONES_AT_ONCE = 100_000, 64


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
class Summary:
    model: Model
    predictors: Predictors
    posterior: Posterior
    level: float

    def figures(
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
