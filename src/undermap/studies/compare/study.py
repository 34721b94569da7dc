"""What every entry of a comparison shares: the rows, their folds, and the rows that are scored."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from undermap.core.arrays import Flags, Floats, Ints
from undermap.core.errors import InputError
from undermap.features.encoding import Encoding
from undermap.features.overlay import Attached
from undermap.geo.globe import place_numbers, to_xyz
from undermap.geo.region import Region
from undermap.learners.estimator import Method, Training
from undermap.learners.target import check_transform
from undermap.model.building import training_of
from undermap.studies.compare.features import FeatureSet
from undermap.studies.compare.places import groups_from_polygons, in_subset, reference_values
from undermap.validation.folds import FOLDS, make_folds, spatial_blocks

FEWEST_SCORED = 5
# Enough for the states of a country. More groups are dealt into the usual number of folds.
MOST_GROUPS_LEFT_OUT = 60


@dataclass(frozen=True)
class CompareOptions:
    learner: Any = None
    cv: Any = None
    transform: str | None = None
    features: Any = None
    reference: Any = None
    subset: Any = None
    save: bool = False


@dataclass(frozen=True)
class Study:
    attached: Attached
    encoding: Encoding
    training: Training  # with every feature
    method: Method
    region: Region
    groups: Ints | None  # those that the group scheme leaves out
    scored: Flags  # in the subset, and on every reference map
    area: str  # what to call those rows
    references: dict[str, Floats]
    notes: tuple[str, ...]

    @classmethod
    def of(cls, attached: Attached, method: Method, region: Region, options: CompareOptions, polygons: Any) -> Study:
        """``polygons`` give groups to the group scheme alone. A column's groups stay together in every scheme."""
        samples, (encoding, training) = attached.samples, training_of(attached)
        check_transform(method.transform, training.y, str(samples.target_name))
        groups, notes = training.groups, []
        if polygons is not None:
            labels, outside = groups_from_polygons(polygons, samples)
            groups = pd.factorize(labels)[0]
            notes += [f"{outside:,} samples lie outside every polygon of --group and join the nearest."] * (outside > 0)
        references = reference_values(options.reference, samples, positive=method.statistic == "median")
        limits = {name: np.isfinite(values) for name, values in references.items()}
        if options.subset is not None:
            inside, label = in_subset(options.subset, samples)
            limits = {label: inside} | limits
        scored = np.all([np.ones(len(samples), dtype=bool), *limits.values()], axis=0)
        area = " within ".join(name for name, inside in limits.items() if not inside.all()) or "all"
        if scored.sum() < FEWEST_SCORED:
            raise InputError(
                f"Only {scored.sum()} of the {len(samples):,} samples lie in {area}, and scoring needs "
                f"{FEWEST_SCORED}. Check that --subset and --reference cover the samples."
            )
        return cls(attached, encoding, training, method, region, groups, scored, area, references, tuple(notes))

    @property
    def ranked_by(self) -> str:
        """A median is the best guess in logarithms, so it is judged in them."""
        return "rmse_log" if self.method.statistic == "median" and self.method.transform == "log" else "rmse"

    def noting(self, note: str) -> Study:
        return replace(self, notes=(*self.notes, note))

    def seen_through(self, features: FeatureSet) -> Training:
        return features.of(self.training, self.encoding, self.attached.predictors.recipe)

    def folds(self, scheme: str) -> Ints:
        groups, n_folds = self._groups(scheme), FOLDS
        if scheme == "group" and groups is not None and groups.max() < MOST_GROUPS_LEFT_OUT:
            n_folds = MOST_GROUPS_LEFT_OUT
        region_xyz = to_xyz(self.region.spread.lon, self.region.spread.lat)
        xyz, seed = self.training.sites.xyz, self.method.seed
        return make_folds(scheme, xyz, region_xyz=region_xyz, groups=groups, seed=seed, n_folds=n_folds)

    def clusters(self, scheme: str, rows: Flags) -> Ints:
        """For each of ``rows``, the block of ground whose errors count as one observation."""
        xyz, groups = self.training.sites.xyz[rows], self._groups(scheme)
        if place_numbers(xyz).max() == 0:
            return np.zeros(len(xyz), dtype=np.int64)
        several = groups is not None and len(np.unique(groups[rows])) >= FEWEST_SCORED
        return spatial_blocks(xyz, groups=groups[rows] if several and groups is not None else None)

    def _groups(self, scheme: str) -> Ints | None:
        return self.groups if scheme == "group" else self.training.groups
