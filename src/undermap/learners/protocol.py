"""What a learner must offer, and how any scikit-learn regressor comes to offer it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from undermap.core.arrays import Flags, Floats, State
from undermap.core.errors import import_extra
from undermap.features.sites import Sites


class Evaluation(NamedTuple):
    """A prediction, with the distances to the nearest sample if they came free with it."""

    mean: Floats
    feature_distance: Floats | None = None
    ground_distance: Floats | None = None


class Fitted(Protocol):
    """What a model keeps of a fit, and maps with."""

    def evaluate(self, places: Sites) -> Evaluation: ...


class LearnerFit(NamedTuple):
    fitted: Fitted
    outliers: Flags  # the rows that were not allowed to steer it
    # At a few places: the mean and, if the learner has one of its own, the variance of a new measurement.
    predict: Callable[[Sites], tuple[Floats, Floats | None]]


class Learner(Protocol):
    uses_position: bool  # and so can learn without any feature

    def describe(self, fitted: Any, *, has_covariates: bool) -> str:
        """Completes "The learner was" in a methods paragraph."""

    def require_extra(self) -> None:
        """Raise InputError if fitting needs an extra that is not installed."""

    def fit(self, sites: Sites, y: Floats, errors: Floats | None, seed: int, parameters: State) -> LearnerFit:
        """``y`` has a variance of about one, and ``errors`` are its own standard deviations."""


@dataclass(frozen=True)
class RegressionLearner(Learner):
    """Fits a ``Regressor``, which sees the features alone."""

    phrase: str
    regressor: Callable[[], Any]  # gives the class, so that scikit-learn is imported only for one that is used
    extras: dict[str, str] = field(default_factory=dict)  # each module that fitting needs, and the extra that has it
    uses_position = False

    def describe(self, fitted: Any, *, has_covariates: bool) -> str:
        return self.phrase

    def require_extra(self) -> None:
        for module, extra in self.extras.items():
            import_extra(module, extra)

    def fit(self, sites: Sites, y: Floats, errors: Floats | None, seed: int, parameters: State) -> LearnerFit:
        # Half of the variance is taken to be error that no measurement escapes.
        weights = None if errors is None else 1 / (1 + 2 * errors**2)
        fitted = self.regressor()(random_state=seed, **parameters).fit(sites.features, y, sample_weight=weights)
        return LearnerFit(fitted, np.zeros(len(y), dtype=bool), lambda places: (fitted.evaluate(places).mean, None))
