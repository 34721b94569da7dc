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
from undermap.learners.target import TargetScale
from undermap.model.model import Model, Quantity
from undermap.validation.applicability import Applicability
from undermap.validation.assessment import (
    ApplicableShare,
    Assessment,
    EmbeddingGain,
    HeldOutScores,
    Reach,
    RuleScores,
    Skill,
)
from undermap.validation.intervals import Calibration, Spread
from undermap.validation.scores import Scores


class _Part:
    """How a value is stored and restored. A plain one stays as it is."""

    def stored(self, value: Any) -> Any:
        return value

    def restored(self, entries: Any) -> Any:
        return entries


class _Fields(_Part):
    """A class, with each field's key in the file. A field that is more than a plain value also has its part."""

    def __init__(self, make: Any, /, **keys: str | tuple[str, _Part]) -> None:
        self._make = make
        self._keys = {name: key if isinstance(key, tuple) else (key, _Part()) for name, key in keys.items()}

    def stored(self, value: Any) -> Any:
        if value is None:
            return None
        return {key: part.stored(getattr(value, name)) for name, (key, part) in self._keys.items()}

    def restored(self, entries: Any) -> Any:
        if entries is None:
            return None
        return self._make(**{name: part.restored(entries[key]) for name, (key, part) in self._keys.items()})


class _Regressor(_Part):
    """A scikit-learn regressor: its public parameters, and the key of each attribute that fitting sets.

    Where the file does not state the number of features, ``as_wide_as`` is the key of an array that is so long.
    """

    def __init__(self, learner: str, /, *, has_trees: bool = False, as_wide_as: str | None = None, **keys: str) -> None:
        self._learner, self._has_trees, self._as_wide_as = learner, has_trees, as_wide_as
        self._fitted = _Fields(dict, **keys)

    def stored(self, value: Any) -> State:
        trees = _TREES.stored(value.trees_) if self._has_trees else {}
        return {"$regressor": {"parameters": value.get_params(), **self._fitted.stored(value), **trees}}

    def restored(self, entries: State) -> Any:
        entries = entries["$regressor"]
        regressor: Any = regressor_class(self._learner)(**entries["parameters"])
        vars(regressor).update(self._fitted.restored(entries))
        if self._has_trees:
            regressor.trees_ = _TREES.restored(entries)
        if self._as_wide_as:
            regressor.n_features_in_ = len(entries[self._as_wide_as])
        return regressor


_TREES = _Fields(Trees, roots="roots", feature="feature", threshold="threshold", left="left", value="value")
_SITES = _Fields(
    Sites,
    features="features",
    n_embedding="n_embedding",
    xyz="xyz",
    depth="depth",
    embedding_spreads="embedding_spreads",
)
_COVARIANCE = _Fields(
    Covariance,
    embedding_variance="embedding_variance",
    embedding_length="embedding_length",
    covariate_variance="covariate_variance",
    covariate_lengths="covariate_lengths",
    ground_variances="ground_variances",
    ground_ranges="ground_ranges",
    noise="noise",
)
_METRIC = _Fields(Metric, feature_weights="feature_weights", depth_stretch="depth_stretch", depth_centre="depth_centre")
_EXPANSION = _Fields(Expansion, covariance=("covariance", _COVARIANCE), sites=("sites", _SITES), weights="weights")
_LOCAL = _Fields(LocalField, xyz="xyz", values="values", noise="noise", variances="variances", ranges="ranges")
_LEARNERS: dict[str, _Part] = {
    "kriging": _Fields(
        Process,
        centre="centre",
        scale="scale",
        metric=("metric", _METRIC),
        expansion=("expansion", _EXPANSION),
        local=("local", _LOCAL),
    ),
    "forest": _Regressor("forest", has_trees=True, n_features_in_="n_features"),
    "boosted": _Regressor("boosted", has_trees=True, n_features_in_="n_features", offset_="offset"),
    "network": _Regressor(
        "network",
        as_wide_as="means",
        means_="means",
        deviations_="deviations",
        centre_="centre",
        scale_="scale",
        layers_="layers",
    ),
    "linear": _Regressor("linear", as_wide_as="coefficients", coef_="coefficients", intercept_="intercept"),
}
_TARGET = _Fields(
    TargetScale,
    log_offset="log_offset",
    trend="trend",
    scale="scale",
    shallowest="shallowest",
    from_surface="from_surface",
    never_negative="never_negative",
)
_QUANTITY = _Fields(
    dict,
    name="name",
    units="units",
    property="property",
    depth_column="depth_column",
    depth_units="depth_units",
    interval="interval",
    stock="stock",
)
_METHOD = _Fields(
    Method,
    learner="learner",
    transform="transform",
    cv="cv",
    level="level",
    statistic="statistic",
    from_surface="from_surface",
    seed="seed",
    parameters="parameters",
)
_RECIPE = _Fields(
    Recipe,
    source="source",
    scales="scales",
    year="year",
    covariates="covariates",
    categories="categories",
    covariate_sources="covariate_sources",
    routes="routes",
)
_ENCODING = _Fields(Encoding, n_classes="n_classes", circular="circular", means="means", deviations="deviations")
_TRAINING = _Fields(Training, sites=("sites", _SITES), y="y", errors="errors", groups="groups")
_SPREAD = _Fields(Spread, knots="knots", heights="heights")
_CALIBRATION = _Fields(Calibration, spread=("spread", _SPREAD), residuals="residuals")
_APPLICABILITY = _Fields(Applicability, reference="reference", mean_distance="mean_distance", threshold="threshold")


def _model(learner: str) -> _Fields:
    """All but the assessment, which the file divides between ``trust`` and ``metrics``."""
    return _Fields(
        dict,
        quantity=("quantity", _QUANTITY),
        method=("method", _METHOD),
        recipe=("recipe", _RECIPE),
        encoding=("encoding", _ENCODING),
        training=("training", _TRAINING),
        years="years",
        estimator=(
            "estimator",
            _Fields(Estimator, target=("target", _TARGET), learner=("learner", _LEARNERS[learner])),
        ),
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
    parts, metrics = _model(entries["method"]["learner"]).restored(entries), entries["metrics"]
    parts["quantity"] = Quantity(label=metrics["target"], **parts["quantity"])
    return Model(**parts, assessment=_assessment(entries["trust"], metrics))


def _assessment(trust: State, metrics: State) -> Assessment:
    def held_out(entries: State) -> HeldOutScores:
        return HeldOutScores(**{field.name: entries[field.name] for field in fields(HeldOutScores)})

    region = metrics["region"]
    shares = ApplicableShare(region.get("applicable_share"), region.get("applicable_share_by_depth", {}))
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
        applicable=shares if "applicable_share" in region else None,
        simulated=metrics.get("simulated", False),
        recalibrated=metrics.get("recalibrated", False),
    )
