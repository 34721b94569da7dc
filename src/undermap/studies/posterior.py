"""How the errors of a map at different places go together, for a model of any learner and size."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from undermap.core.arrays import Floats, Ints
from undermap.core.sharing import shared_property
from undermap.features.sites import Sites
from undermap.geo.globe import to_lonlat, to_xyz
from undermap.learners.estimator import Estimator, Training, distinct_rows
from undermap.learners.kriging.exact import Conditioned
from undermap.learners.kriging.process import EXACT_ROWS, Process, fit_process
from undermap.learners.kriging.tuning import tuning_rows
from undermap.learners.target import TargetScale

_NEARBY_ROWS, _FARAWAY_ROWS = 1800, 200


@dataclass(frozen=True)
class Posterior:
    """A process with the samples that inform it, all in the process's own scale and placing."""

    process: Process
    sites: Sites
    y: Floats
    known_noise: Floats
    borrowed: bool  # the model's learner is another, which has no covariance of its own

    @classmethod
    def of(cls, training: Training, estimator: Estimator, seed: int) -> Posterior:
        training = training.take(distinct_rows(training)[0])
        sites, target, process = training.sites, estimator.target, estimator.learner
        y, errors = training.on_scale(target)
        errors = 0 * y if errors is None else errors
        if not isinstance(process, Process):
            rows = tuning_rows(sites, np.random.default_rng(seed))
            process = fit_process(sites.take(rows), y[rows], errors=errors[rows], seed=seed).process
        standard, known_noise = (y - process.centre) / process.scale, (errors / process.scale) ** 2
        return cls(process, process.metric.place(sites), standard, known_noise, process is not estimator.learner)

    @property
    def is_exact(self) -> bool:
        return len(self.sites) <= EXACT_ROWS

    def near(self, places: Sites) -> tuple[Conditioned, Floats | None]:
        """The process given the samples that bear on ``places`` and, if it is borrowed, its kriging weights."""
        return self._given_all if self.is_exact else self._given(self._relevant(places))

    def plane(self, xyz: Floats) -> Floats:
        """The samples' linear trend over the ground, on the learner's scale."""
        centre, mean, gradient = self._plane
        return self.process.centre + self.process.scale * (mean + (xyz - centre) @ gradient)

    @shared_property
    def _plane(self) -> tuple[Floats, float, Floats]:
        xyz, values = self._ground.data, np.clip(self.y, *np.quantile(self.y, [0.03, 0.97]))
        centre = xyz.mean(axis=0)
        # Samples that hardly spread in a direction, as across a transect or upwards, show no gradient along it.
        return centre, float(values.mean()), np.linalg.lstsq(xyz - centre, values - values.mean(), rcond=0.1)[0]

    def count_around(self, xyz: Floats) -> int:
        """How many samples lie in the circle around these places."""
        centre = xyz.mean(axis=0)
        return int(
            self._ground.query_ball_point(centre, np.linalg.norm(xyz - centre, axis=1).max(), return_length=True)
        )

    def serves_together(self, xyz: Floats) -> bool:
        """Whether one call of ``near`` would take in every sample among these places."""
        return self.is_exact or self.count_around(xyz) < _NEARBY_ROWS / 2

    @shared_property
    def _ground(self) -> KDTree:
        return KDTree(to_xyz(*to_lonlat(self.sites.xyz)), balanced_tree=False)

    @shared_property
    def _tree(self) -> KDTree:
        return KDTree(self.sites.xyz, balanced_tree=False)

    @shared_property
    def _given_all(self) -> tuple[Conditioned, Floats | None]:
        return self._given(np.arange(len(self.sites)))

    def _given(self, rows: Ints) -> tuple[Conditioned, Floats | None]:
        conditioned = Conditioned(self.process.expansion.covariance, self.sites.take(rows), self.known_noise[rows])
        return conditioned, conditioned.weights(self.y[rows], np.zeros(len(rows), bool))[0] if self.borrowed else None

    def _relevant(self, places: Sites) -> Ints:
        """The samples that are nearest to the most places, and a few from everywhere for the embedding's term."""
        xyz = places.xyz[:: len(places) // 4000 + 1]
        ranks = np.arange(1, min(8 + 8 * _NEARBY_ROWS // len(xyz), _NEARBY_ROWS) + 1)
        neighbours = self._tree.query(xyz, k=ranks)[1]
        votes = np.bincount(neighbours.ravel(), np.tile(1 / ranks**2, len(xyz)), len(self.sites))
        distances = np.linalg.norm(self.sites.xyz - xyz.mean(axis=0), axis=1)
        everywhere = np.linspace(0, len(self.sites) - 1, _FARAWAY_ROWS).astype(int)
        return np.union1d(np.lexsort((distances, -votes))[:_NEARBY_ROWS], everywhere)


def slopes(target: TargetScale, sites: Sites, values: Floats) -> Floats:
    """What a small error on the learner's scale is worth in the user's units, where the map shows ``values``."""
    return target.location(sites)[1] * (
        np.ones(len(sites)) if target.log_offset is None else values + target.log_offset
    )
