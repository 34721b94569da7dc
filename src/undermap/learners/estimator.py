"""A learner together with the scale that it works on. Everything that is chosen from the target is chosen here."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from undermap.core.arrays import Flags, Floats, Ints, State
from undermap.core.errors import require_choice
from undermap.features.sites import Sites
from undermap.geo.globe import place_numbers
from undermap.learners import LEARNERS
from undermap.learners.protocol import Evaluation, Fitted, LearnerFit
from undermap.learners.target import UNBOUNDED, TargetScale, ValueBounds


@dataclass(frozen=True)
class Method:
    learner: str = "kriging"
    transform: str = "auto"
    cv: str = "matched"
    level: float = 0.9
    statistic: str = "mean"  # what ``prediction`` is
    from_surface: bool = False
    seed: int = 0
    parameters: State = field(default_factory=dict)  # for the constructor of a learner other than kriging
    bounds: ValueBounds = UNBOUNDED

    def __post_init__(self) -> None:
        require_choice("--learner", self.learner, LEARNERS)


@dataclass(frozen=True)
class Training:
    """What a model learns from."""

    sites: Sites
    y: Floats
    errors: Floats | None = None
    groups: Ints | None = None

    def take(self, rows: Flags | Ints) -> Training:
        errors, groups = (None if values is None else values[rows] for values in (self.errors, self.groups))
        return Training(self.sites.take(rows), self.y[rows], errors, groups)  # type: ignore[arg-type]

    def on_scale(self, target: TargetScale) -> tuple[Floats, Floats | None]:
        """The measurements and their own errors, as a learner sees them."""
        y = target.forward(self.y, self.sites)
        return y, None if self.errors is None else target.forward(self.y + self.errors, self.sites) - y


@dataclass(frozen=True)
class Estimator:
    target: TargetScale
    learner: Fitted

    def evaluate(self, places: Sites) -> Evaluation:
        """On the learner's scale."""
        found = self.learner.evaluate(places)
        return found._replace(mean=found.mean * self.target.learner_share(places))


class EstimatorFit(NamedTuple):
    estimator: Estimator
    outliers: Flags
    learner_fit: LearnerFit

    def predict(self, places: Sites) -> tuple[Floats, Floats | None]:
        """On the learner's scale, at a few places: the mean, and the learner's own variance if it has one."""
        mean, variance = self.learner_fit.predict(places)
        return mean * self.estimator.target.learner_share(places), variance


def fit_estimator(training: Training, method: Method) -> EstimatorFit:
    # A row pasted twice is no evidence that the measurement has no noise.
    distinct, copy_of = distinct_rows(training)
    training = training if len(distinct) == len(training.y) else training.take(distinct)
    sites = training.sites
    target = TargetScale.fit(training.y, sites, method.transform, method.bounds, from_surface=method.from_surface)
    y, errors = training.on_scale(target)
    fit = LEARNERS[method.learner].fit(sites, y, errors, method.seed, method.parameters)
    return EstimatorFit(Estimator(target, fit.fitted), fit.outliers[copy_of], fit)


def distinct_rows(training: Training) -> tuple[Ints, Ints]:
    """The first of each set of identical rows, in order, and which of those each row repeats."""
    sites = training.sites
    keys = np.column_stack([place_numbers(sites.xyz), training.y, sites.features.sum(axis=1, dtype=np.float64)])
    _, first, copies = np.unique(keys.view("V24").ravel(), return_index=True, return_inverse=True)
    return np.sort(first), np.argsort(np.argsort(first))[copies]
