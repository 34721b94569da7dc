"""Between a Model and the entries of its file. When a class changes, this module follows it and the format does not."""

from dataclasses import fields
from typing import Any

from undermap.core.arrays import State
from undermap.features.encoding import Encoding
from undermap.features.recipe import Recipe
from undermap.features.sites import Sites
from undermap.learners import regressor_class
from undermap.learners.estimator import Estimator, Method, Training
from undermap.learners.forest.trees import Trees
from undermap.learners.kriging.approximate import LocalField
from undermap.learners.kriging.covariance import Covariance, Metric
from undermap.learners.kriging.expansion import Expansion
from undermap.learners.kriging.process import Process
from undermap.learners.target import TargetScale, ValueBounds
from undermap.model.model import Model, Quantity
from undermap.model.outline import Outline
from undermap.tables.account import Reading
from undermap.validation.applicability import Applicability
from undermap.validation.assessment import (
    Assessment,
    EmbeddingGain,
    ErrorProfile,
    Extremes,
    HeldOutScores,
    Mapped,
    Reach,
    RuleScores,
    Skill,
)
from undermap.validation.intervals import Calibration, Spread
from undermap.validation.sampling import Sampling
from undermap.validation.scores import Scores


class _Fields:
    """A dataclass as an object. A field is stored under its own name, unless ``keys`` gives the one that it once had.

    A field that is more than a plain value has its part in ``parts``.
    """

    def __init__(
        self, kind: Any, /, keys: dict[str, str] | None = None, without: tuple[str, ...] = (), **parts: Any
    ) -> None:
        self._kind, self._parts = kind, parts
        self._keys = {f.name: f.name for f in fields(kind) if f.name not in without} | (keys or {})

    def stored(self, value: Any) -> State:
        entries = {}
        for name, key in self._keys.items():
            own = getattr(value, name)
            entries[key] = self._parts[name].stored(own) if name in self._parts and own is not None else own
        return entries

    def restored(self, entries: State, **values: Any) -> Any:
        for name, key in self._keys.items():
            if name not in values:
                own = entries[key]
                values[name] = self._parts[name].restored(own) if name in self._parts and own is not None else own
        return self._kind(**values)


class _Regressor:
    """A scikit-learn regressor: its public parameters, and the key of each attribute that fitting sets.

    Where the file does not state the number of features, ``as_wide_as`` is the key of an array that is so long.
    """

    def __init__(self, learner: str, /, *, has_trees: bool = False, as_wide_as: str | None = None, **keys: str) -> None:
        self._learner, self._has_trees, self._as_wide_as, self._keys = learner, has_trees, as_wide_as, keys

    def stored(self, value: Any) -> State:
        fitted = {key: getattr(value, name) for name, key in self._keys.items()}
        trees = value.trees_._asdict() if self._has_trees else {}
        return {"$regressor": {"parameters": value.get_params(), **fitted, **trees}}

    def restored(self, entries: State) -> Any:
        entries = entries["$regressor"]
        regressor: Any = regressor_class(self._learner)(**entries["parameters"])
        vars(regressor).update({name: entries[key] for name, key in self._keys.items()})
        if self._has_trees:
            regressor.trees_ = Trees(*(entries[key] for key in Trees._fields))
        if self._as_wide_as:
            regressor.n_features_in_ = len(entries[self._as_wide_as])
        return regressor


_EXPANSION = _Fields(Expansion, covariance=_Fields(Covariance), sites=_Fields(Sites))
_NETWORK = {f"{key}_": key for key in ("means", "deviations", "centre", "scale", "layers")}
_LEARNERS = {
    "kriging": _Fields(Process, metric=_Fields(Metric), expansion=_EXPANSION, local=_Fields(LocalField)),
    "forest": _Regressor("forest", has_trees=True, n_features_in_="n_features"),
    "boosted": _Regressor("boosted", has_trees=True, n_features_in_="n_features", offset_="offset"),
    "network": _Regressor("network", has_trees=False, as_wide_as="means", **_NETWORK),
    "linear": _Regressor("linear", as_wide_as="coefficients", coef_="coefficients", intercept_="intercept"),
}
_QUANTITY = _Fields(Quantity, without=("label",))  # which the file has among the metrics
_CALIBRATION, _APPLICABILITY = _Fields(Calibration, spread=_Fields(Spread)), _Fields(Applicability)


def _model(learner: str) -> _Fields:
    """The file divides the assessment between ``trust`` and ``metrics``, where the readings are too."""
    return _Fields(
        Model,
        without=("assessment", "readings", "folder"),
        quantity=_QUANTITY,
        method=_Fields(Method, bounds=_Fields(ValueBounds)),
        recipe=_Fields(Recipe),
        encoding=_Fields(Encoding),
        training=_Fields(Training, sites=_Fields(Sites)),
        estimator=_Fields(Estimator, target=_Fields(TargetScale), learner=_LEARNERS[learner]),
        region=_Fields(Outline),
        mask=_Fields(Outline),
    )


def entries_of(model: Model) -> State:
    found = model.assessment
    trust = {
        "region": found.region.label,
        "region_distance": found.region.mean_distance_m,
        "held_out_distance": found.region.held_out_distance_m,
        "calibration": _CALIBRATION.stored(found.calibration),
        "applicability": _APPLICABILITY.stored(found.applicability),
        "depth_radius": found.depth_radius,
    }
    return _model(model.method.learner).stored(model) | {"trust": trust, "metrics": model.metrics}


def model_from(entries: State) -> Model:
    """``entries`` have passed every check, so whatever fails here is no fault of the file."""
    quantity = _QUANTITY.restored(entries["quantity"], label=entries["metrics"]["target"])
    assessment = _assessment(entries["trust"], entries["metrics"])
    readings = tuple(Reading(**reading) for reading in entries["metrics"].get("read", []))
    return _model(entries["method"]["learner"]).restored(
        entries, quantity=quantity, assessment=assessment, readings=readings
    )


def _assessment(trust: State, metrics: State) -> Assessment:
    def held_out(entries: State) -> HeldOutScores:
        return HeldOutScores(**{field.name: entries[field.name] for field in fields(HeldOutScores)})

    region = metrics["region"]
    return Assessment(
        region=Reach(trust["region"], trust["region_distance"], trust["held_out_distance"]),
        scheme=metrics["validation"]["scheme"],
        n_folds=metrics["validation"].get("folds"),
        scores=held_out(metrics["validation"]),
        calibration=_CALIBRATION.restored(trust["calibration"]),
        applicability=_APPLICABILITY.restored(trust["applicability"]),
        depth_radius=trust["depth_radius"],
        random=held_out(metrics["random"]),
        baselines={name: (RuleScores if "n" in own else Scores)(**own) for name, own in metrics["baselines"].items()},
        datasets={name: (own["n"], held_out(own)) for name, own in metrics.get("datasets", {}).items()},
        skill=Skill(**metrics["skill"]),
        embeddings=EmbeddingGain(**metrics["embeddings"]),
        n_dropped=metrics["n_dropped"],
        n_outliers=metrics["n_outliers"],
        rmse_without_outliers=metrics["rmse_without_outliers"],
        errors=ErrorProfile(**metrics["errors"]) if "errors" in metrics else None,
        extremes=Extremes(**metrics["extremes"]) if "extremes" in metrics else None,
        sampling=Sampling(**metrics["sampling"]) if "sampling" in metrics else None,
        mapped=Mapped(*map(region.get, Mapped._fields)) if "applicable_share" in region else None,
        simulated=metrics.get("simulated", False),
        recalibrated=metrics.get("recalibrated", False),
    )
