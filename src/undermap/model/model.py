"""A validated model, and what it says about a place."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from undermap.core.arrays import Flags, Floats, Ints, State
from undermap.core.paths import portable
from undermap.core.sharing import shared_property
from undermap.features.encoding import Encoding, surface_features
from undermap.features.predictors import UNSEEN_CLASS, Values
from undermap.features.recipe import Recipe
from undermap.features.sites import Sites
from undermap.geo.globe import arc_length, to_lonlat
from undermap.learners.estimator import Estimator, Method, Training
from undermap.learners.kriging.expansion import nearest_sample
from undermap.model.outline import Outline
from undermap.tables.account import Reading
from undermap.validation.applicability import DepthSupport
from undermap.validation.assessment import Assessment
from undermap.validation.intervals import ErrorPredictors

LAYERS = ("prediction", "lower", "upper", "dissimilarity", "applicable")


@dataclass(frozen=True)
class Quantity:
    name: str  # of the column
    label: str  # in reports
    units: str | None = None
    property: str | None = None  # the preset
    depth_column: str | None = None
    depth_units: str | None = None  # as the user gave them
    interval: str | None = None  # the centimetres of a soil profile that each value stands for
    stock: bool = False  # whether the column's contents were summed into stocks


@dataclass(frozen=True)
class Model:
    """A fitted learner with its predictors and what validation found.

    Get one from ``fit`` or ``load_model``, and give it to ``predict``, ``suggest`` or ``summarize``.
    """

    quantity: Quantity
    method: Method
    recipe: Recipe
    encoding: Encoding
    training: Training
    years: Ints | None  # of each sample's layer
    estimator: Estimator
    assessment: Assessment
    region: Outline | None = None  # as the user gave them
    mask: Outline | None = None
    readings: tuple[Reading, ...] = ()
    folder: Path | None = None  # where it is saved, which is where the paths in its metrics start

    @property
    def inputs(self) -> list[object]:
        """Whatever it records that could name a file, which no output may replace."""
        return [*self.recipe.inputs, *(outline.raster for outline in (self.region, self.mask) if outline)]

    @property
    def metrics(self) -> State:
        """The content of metrics.json."""
        recipe, found = self.recipe, self.assessment
        source = portable(recipe.source, self.folder) if recipe.source and self.folder else recipe.source
        shares = {} if found.mapped is None else found.mapped.entries()
        folds = {} if found.n_folds is None else {"folds": found.n_folds}
        further = {"errors": found.errors, "extremes": found.extremes, "sampling": found.sampling}
        datasets = {name: {"n": n, **asdict(own)} for name, (n, own) in found.datasets.items()}
        return {
            "n_samples": len(self.training.y),
            "n_dropped": found.n_dropped,
            "n_outliers": found.n_outliers,
            "rmse_without_outliers": found.rmse_without_outliers,
            "target": self.quantity.label,
            "units": self.quantity.units,
            "learner": self.method.learner,
            "transform": "log" if self.in_logs else "none",
            "statistic": self.method.statistic,
            "level": self.method.level,
            "seed": self.method.seed,
            "predictors": {
                "source": source,
                "scales": recipe.scales,
                "year": recipe.year,
                "covariates": recipe.covariates,
            },
            "validation": {"scheme": found.scheme, **folds, **asdict(found.scores)},
            "random": {"scheme": "random", **asdict(found.random)},
            "baselines": {name: asdict(own) for name, own in found.baselines.items()},
            **({"datasets": datasets} if datasets else {}),
            "skill": _known(found.skill._asdict()),
            "embeddings": _known(found.embeddings._asdict()),
            "region": {
                **found.region._asdict(),
                "beyond_validation": found.region.beyond_validation,
                "dissimilarity_threshold": found.applicability.threshold,
                **shares,
            },
            **{name: asdict(part) for name, part in further.items() if part},
            **({"read": list(map(asdict, self.readings))} if self.readings else {}),
            **{name: True for name in ("simulated", "recalibrated") if getattr(found, name)},
        }

    def with_findings(self, **changes: Any) -> Model:
        return replace(self, assessment=replace(self.assessment, **changes))

    def within(self, low: float, high: float) -> Model:
        """With these bounds as well as its own."""
        target = self.estimator.target
        ends = [float(end) if np.isfinite(end) else None for end in target.bounded(np.array([low, high]))]
        return replace(self, estimator=replace(self.estimator, target=replace(target, low=ends[0], high=ends[1])))

    @property
    def in_logs(self) -> bool:
        return self.estimator.target.log_offset is not None

    @property
    def layer_names(self) -> tuple[str, ...]:
        # Hazard work takes a site term as a median and a logarithmic standard deviation.
        return (*LAYERS, "sigma_ln") if self.method.statistic == "median" and self.in_logs else LAYERS

    @property
    def has_depth(self) -> bool:
        return self.training.sites.depth is not None

    @property
    def sample_positions(self) -> tuple[Floats, Floats]:
        return to_lonlat(self.training.sites.xyz)

    def ground_distance(self, xyz: Floats) -> Floats:
        return arc_length(self._ground.query(xyz)[0])

    def extreme_excess(self, xyz: Floats) -> Floats:
        """What the nearest sample holds beyond the map if it is extreme, less the mean of that over the samples."""
        return self._excess[self._ground.query(xyz)[1]] - self._excess.mean()

    @shared_property
    def _excess(self) -> Floats:
        sites = self.training.sites
        errors = self.training.y - self.estimator.target.quantile(self.estimator.evaluate(sites).mean, sites)
        farthest = np.argsort(-np.abs(errors - np.median(errors)))[: self.assessment.n_outliers]
        return np.bincount(farthest, errors[farthest] - np.median(errors), len(errors))

    def predict(self, values: Values, xyz: Floats, depth: Floats | None = None) -> Prediction:
        """At places whose ``values`` are complete. ``depth`` is each one's, in metres, if the model has depth."""
        return self.predict_depths(values, xyz, [depth])[0]

    def predict_depths(self, values: Values, xyz: Floats, depths: list[Floats | None]) -> list[Prediction]:
        """The same places at several depths, sharing what does not depend on depth."""
        predictions, feature_distance, ground_distance = [], None, None
        known_classes = ((values.covariates != UNSEEN_CLASS) | (np.array(self.encoding.n_classes) == 0)).all(axis=1)
        for depth in depths:
            sites = self.encoding.sites(values, xyz, depth)
            mean, features, ground = self.estimator.evaluate(sites)
            if feature_distance is None or ground_distance is None:
                feature_distance = (
                    nearest_sample(surface_features(sites), self._reference) if features is None else features
                )
                ground_distance = self.ground_distance(xyz) if ground is None else arc_length(ground)
            spread = self.assessment.calibration.spread.at(
                ErrorPredictors(feature_distance, ground_distance, mean, depth)
            )
            dissimilarity = self.assessment.applicability.dissimilarity(feature_distance)
            applicable = self.assessment.applicability.inside(dissimilarity, ground_distance) & known_classes
            if depth is not None:
                applicable &= self._depth_support.supports(xyz, depth)
            predictions.append(Prediction(self, sites, mean, spread, dissimilarity, applicable))
        return predictions

    @shared_property
    def _ground(self) -> KDTree:
        return KDTree(self.training.sites.xyz, balanced_tree=False)

    @shared_property
    def _reference(self) -> Floats:
        return surface_features(self.training.sites)[self.assessment.applicability.reference]

    @shared_property
    def _depth_support(self) -> DepthSupport:
        sites = self.training.sites
        assert sites.depth is not None and self.assessment.depth_radius is not None
        return DepthSupport(sites.xyz, sites.depth, self.assessment.depth_radius)


@dataclass(frozen=True)
class Prediction:
    """A distribution at each place: on the learner's scale, ``mean`` plus ``spread`` times a held-out residual."""

    model: Model
    sites: Sites
    mean: Floats
    spread: Floats
    dissimilarity: Floats
    applicable: Flags

    @property
    def expected(self) -> Floats:
        """The mean in the user's units, whatever ``prediction`` is."""
        return self.model.estimator.target.mean(self.mean, self.spread, self.sites)

    def layers(self, level: float | None = None) -> dict[str, Floats]:
        model, target = self.model, self.model.estimator.target
        value = self.expected if model.method.statistic == "mean" else target.quantile(self.mean, self.sites)
        lower, upper = (
            target.quantile(self.mean + multiple * self.spread, self.sites)
            for multiple in model.assessment.calibration.bounds(level or model.method.level)
        )
        layers = (value, np.minimum(lower, value), np.maximum(upper, value), self.dissimilarity, self.applicable * 1.0)
        return dict(zip(model.layer_names, (*layers, target.location(self.sites)[1] * self.spread), strict=False))

    def probability_below(self, value: float) -> Floats:
        target = self.model.estimator.target
        if (target.low is not None and value <= target.low) or (target.high is not None and value > target.high):
            return np.full(len(self.mean), float(target.high is not None and value > target.high))
        standard = target.forward(np.full(len(self.mean), value), self.sites)
        return self.model.assessment.calibration.share_below((standard - self.mean) / self.spread)


def _known(entries: State) -> State:
    """A model of format 1 lacks some."""
    return {name: value for name, value in entries.items() if value is not None}
