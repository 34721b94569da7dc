"""Each format of the model file, entry by entry. docs/model-file.md says what each means.

It takes nothing from the rest of the code, not even a list of choices, so that no change there can change the format.
Files of these formats exist: to store anything else, add a version.
"""

from copy import deepcopy
from math import inf
from typing import Any

import numpy as np

from undermap.core.arrays import State
from undermap.model.entries import (
    ANY_OTHER,
    Absent,
    ArrayOf,
    Kind,
    ListOf,
    MapOf,
    Nullable,
    Number,
    OneOf,
    Tagged,
    require,
)

FORMAT_VERSION = 2
DIMENSIONS_A_SCALE = 64

_F32, _F64, _FLOAT = ("float32",), ("float64",), ("float32", "float64")
_U32, _INTEGER = ("uint32",), ("int32", "int64")

_ANY, _SIZE, _POSITIVE, _SHARE = Number(), Number(0), Number(1e-150), Number(0, 1)
_COUNT, _LIMIT = Number(0, 1e15, whole=True), Number(1, 1e9, whole=True)
_SEED, _YEAR, _LEVEL = Number(0, 2**31 - 1, whole=True), Number(0, 1e15, whole=True), Number(0.5, 0.999)
_METRES, _XYZ = Number(1e-9, 1e8), Number(-1e8, 1e8)
# A covariance is of a standardised target, and is computed in float32.
_VARIANCE, _LENGTH = Number(0, 1e12), Number(1e-9, 1e12)
_SCHEME, _STATISTIC = OneOf(("matched", "random", "block", "group")), OneOf(("mean", "median"))

_QUANTITY: Kind = {
    "name": str,
    "units": Nullable(str),
    "property": Nullable(str),
    "depth_column": Nullable(str),
    "depth_units": Nullable(str),
    "interval": Nullable(str),
    "stock": bool,
}

_RASTER: dict[str, Kind] = {"path": str, "scale": _METRES, "name": str}
_IMAGERY: dict[str, Kind] = {"scale": Nullable(_METRES), "bare_soil": OneOf(("strict", "inverse"))}
_COVARIATE_SOURCES: dict[str, dict[str, Kind]] = {
    "raster": _RASTER | {"content": OneOf(("continuous", "classes"))},
    "polygons": {"path": str, "field": str},
    "terrain": {
        "scale": Nullable(_METRES),
        "dem": Nullable(str),
        "dem_metres": _SIZE,
        "metres": _SIZE,
        "flow_limit_metres": _SIZE,
    },
    "sentinel2": _IMAGERY,
    "landsat": _IMAGERY,
    "sentinel1": _IMAGERY,
}
_EMBEDDING_SOURCES: dict[str, dict[str, Kind]] = {
    "raster": _RASTER | {"content": OneOf(("embeddings",))},
    "archive": {"root": Nullable(str), "scale": _METRES, "routes": ListOf(OneOf(("files", "mosaic")))},
    "earthengine": {"collection": str, "scale": _METRES},
}


def _sources(variants: dict[str, dict[str, Kind]], **shared: Kind) -> Kind:
    return ListOf(Tagged(("kind",), {name: {"kind": str, **own, **shared} for name, own in variants.items()}))


_PREDICTORS: dict[str, Kind] = {
    "source": Nullable(str),
    "scales": ListOf(_METRES),
    "year": Nullable(_YEAR),
    "covariates": ListOf(str, "covariates"),
}
_RECIPE = _PREDICTORS | {
    "categories": MapOf(ListOf(str)),
    "covariate_sources": _sources(_COVARIATE_SOURCES, names=ListOf(str)),
    "routes": _sources(_EMBEDDING_SOURCES),
}
_ENCODING: Kind = {
    "n_classes": ListOf(_COUNT, "covariates"),
    "circular": ListOf(bool, "covariates"),
    "means": ArrayOf(_F32, ("features",)),
    "deviations": ArrayOf(_F32, ("features",), _POSITIVE),
}


def _sites(rows: str) -> Kind:
    return {
        "features": ArrayOf(_F32, (rows, "features")),
        "n_embedding": _LIMIT,
        "xyz": ArrayOf(_F64, (rows, 3), _XYZ),
        "depth": Nullable(ArrayOf(_FLOAT, (rows,))),
        "embedding_spreads": ArrayOf(_F32, ("dimensions",), _POSITIVE),
    }


_TRAINING: Kind = {
    "sites": _sites("samples"),
    "y": ArrayOf(_FLOAT, ("samples",)),
    "errors": Nullable(ArrayOf(_FLOAT, ("samples",), _SIZE)),
    "groups": Nullable(ArrayOf(_INTEGER, ("samples",))),
}
_TARGET: Kind = {
    "log_offset": Nullable(_SIZE),
    "trend": ArrayOf(_FLOAT, (2,)),
    "scale": ArrayOf(_FLOAT, (2,)),
    "shallowest": _ANY,
    "from_surface": bool,
    "never_negative": bool,
}

_KRIGING: Kind = {
    "centre": _ANY,
    "scale": _POSITIVE,
    "metric": {
        "feature_weights": Nullable(ArrayOf(_F32, ("features",), _SIZE)),
        "depth_stretch": _SIZE,
        "depth_centre": _ANY,
    },
    "expansion": {
        "covariance": {
            "embedding_variance": _LENGTH,
            "embedding_length": _LENGTH,
            "covariate_variance": _VARIANCE,
            "covariate_lengths": ArrayOf(_FLOAT, (None,), _LENGTH, may_be_empty=True),
            "ground_variances": ArrayOf(_FLOAT, (3,), _VARIANCE),
            "ground_ranges": ArrayOf(_FLOAT, (3,), _LENGTH),
            "noise": _LENGTH,
        },
        "sites": _sites("centres"),
        "weights": ArrayOf(_FLOAT, ("centres",)),
    },
    "local": Nullable(
        {
            "xyz": ArrayOf(_F64, ("rows", 3), _XYZ),
            "values": ArrayOf(_FLOAT, ("rows",)),
            "noise": ArrayOf(_FLOAT, ("rows",), _POSITIVE),
            "variances": ArrayOf(_FLOAT, (3,), _VARIANCE),
            "ranges": ArrayOf(_FLOAT, (3,), _LENGTH),
        }
    ),
}
_TREES: dict[str, Kind] = {
    "n_features": _LIMIT,
    "roots": ArrayOf(_U32, (None,)),
    "feature": ArrayOf(_U32, ("nodes",)),
    "threshold": ArrayOf(_F32, ("nodes",), Number(high=inf)),
    "left": ArrayOf(_U32, ("nodes",)),
    "value": ArrayOf(_F64, ("nodes",)),
}
_FITTED: dict[str, dict[str, Kind]] = {
    "forest": _TREES,
    "boosted": _TREES | {"offset": _ANY},
    "network": {
        "means": ArrayOf(_F32, ("features",)),
        "deviations": ArrayOf(_F32, ("features",), _POSITIVE),
        "centre": _ANY,
        "scale": _SIZE,
        "layers": ListOf([ArrayOf(_F32, (None, None)), ArrayOf(_F32, (None,))]),
    },
    "linear": {"coefficients": ArrayOf(_F64, ("features",)), "intercept": _ANY},
}
_PARAMETERS: dict[str, dict[str, Kind]] = {
    "kriging": {},
    "forest": {
        "n_estimators": _LIMIT,
        "max_features": Nullable(Number(1e-9, 1e9, or_text="sqrt")),
        "max_depth": Nullable(_LIMIT),
        "min_samples_leaf": _LIMIT,
        "min_node_size": _LIMIT,
    },
    "boosted": {
        "n_estimators": _LIMIT,
        "learning_rate": _POSITIVE,
        "max_depth": _LIMIT,
        "subsample": _SHARE,
        "colsample_bytree": _SHARE,
        "reg_lambda": _SIZE,
        "max_bin": _LIMIT,
    },
    "network": {"learning_rate": _POSITIVE, "max_epochs": _LIMIT, "patience": _COUNT},
    "linear": {"alpha": Nullable(_SIZE)},
}

_TRUST: Kind = {
    "region": str,
    "region_distance": _SIZE,
    "held_out_distance": _SIZE,
    "calibration": {
        "spread": {
            "knots": ListOf(ArrayOf(_FLOAT, (None,)), "variables"),
            "heights": ListOf(ArrayOf(_FLOAT, (None,)), "variables"),
        },
        "residuals": ArrayOf(_FLOAT, (None,)),
    },
    "applicability": {
        "reference": ArrayOf(_INTEGER, (None,), _SIZE),
        "mean_distance": Number(1e-30, 1e30),
        "threshold": Number(0, 1e30),
    },
    "depth_radius": Nullable(_SIZE),
}

_SCORES: dict[str, Kind] = {
    "rmse": _SIZE,
    "mae": _SIZE,
    "bias": _ANY,
    "r2": Nullable(_ANY),
    "rmse_log": Nullable(_SIZE),
    "r2_log": Nullable(_ANY),
}
_HELD_OUT = _SCORES | {"coverage": _SHARE, "interval_width": _SIZE, "interval_score": _SIZE}
_RULE_OF_THUMB: Kind = _SCORES | {"n": _COUNT, "regime": str, "model_rmse": _SIZE, "model_rmse_log": Nullable(_SIZE)}
_METRICS: Kind = {
    "n_samples": _COUNT,
    "n_dropped": _COUNT,
    "n_outliers": _COUNT,
    "rmse_without_outliers": _SIZE,
    "target": str,
    "units": Nullable(str),
    "learner": OneOf(tuple(_PARAMETERS)),
    "transform": OneOf(("none", "log")),
    "statistic": _STATISTIC,
    "level": _LEVEL,
    "seed": _SEED,
    "predictors": _PREDICTORS,
    "validation": _HELD_OUT | {"scheme": _SCHEME, "folds": Absent(_COUNT)},
    "random": _HELD_OUT | {"scheme": _SCHEME},
    "baselines": {
        "depth_only": Absent(_SCORES),
        "mean": _SCORES,
        "kriging_without_embeddings": _SCORES,
        ANY_OTHER: Absent(_RULE_OF_THUMB),
    },
    "datasets": Absent(MapOf(_HELD_OUT | {"n": _COUNT})),
    "skill": {"has_skill": bool, "against": OneOf(("mean", "depth_only")), "p_value": _SIZE},
    "embeddings": {"against_interpolation": OneOf(("better", "worse", "no clear difference")), "p_value": _SIZE},
    "region": {
        "label": str,
        "mean_distance_m": _SIZE,
        "held_out_distance_m": _SIZE,
        "beyond_validation": bool,
        "dissimilarity_threshold": _SIZE,
        "applicable_share": Absent(Nullable(_SHARE)),
        "applicable_share_by_depth": Absent(MapOf(Nullable(_SHARE))),
    },
    "simulated": Absent(bool),
    "recalibrated": Absent(bool),
}


def _model(learner: str) -> Kind:
    parameters = _PARAMETERS[learner]
    fitted = _KRIGING
    if learner != "kriging":
        fitted = {"$regressor": _FITTED[learner] | {"parameters": parameters | {"random_state": _SEED}}}
    return {
        "quantity": _QUANTITY,
        "method": {
            "learner": str,
            "transform": OneOf(("auto", "none", "log")),
            "cv": _SCHEME,
            "level": _LEVEL,
            "statistic": _STATISTIC,
            "from_surface": bool,
            "seed": _SEED,
            "parameters": {name: Absent(kind) for name, kind in parameters.items()},
        },
        "recipe": _RECIPE,
        "encoding": _ENCODING,
        "training": _TRAINING,
        "years": Nullable(ArrayOf(_INTEGER, ("samples",))),
        "estimator": {"target": _TARGET, "learner": fitted},
        "trust": _TRUST,
        "metrics": _METRICS,
    }


def _model_2(learner: str) -> Kind:
    model: Any = deepcopy(_model(learner))
    limits = {"low": Nullable(_ANY), "high": Nullable(_ANY)}
    outline: Kind = {
        "label": str,
        "raster": Nullable(str),
        "crs": Nullable(str),
        "wkb": Nullable(ArrayOf(("uint8",), (None,))),
        "places": Nullable(ArrayOf(_F64, (2, None), Number(-360, 360))),
    }
    model |= {"region": Nullable(outline), "mask": Nullable(outline)}
    model["method"]["bounds"] = limits | {"ceiling": Nullable(_ANY)}
    del model["estimator"]["target"]["never_negative"]
    model["estimator"]["target"] |= limits | {"smearing": Number(1e-6, 1e6)}
    model["trust"]["applicability"]["reach"] = _SIZE
    metrics = model["metrics"]
    metrics["skill"]["gain"] = metrics["embeddings"]["gain"] = Absent(_ANY)
    metrics["region"]["mapped_share"] = Absent(_SHARE)
    by_depth = ListOf([_ANY, _ANY, _SIZE])
    metrics["errors"] = Absent(
        {"median": _SIZE, "rmse_where_applicable": _SIZE, "by_depth": by_depth, "folds_were_random": bool}
    )
    named = {"rows": ListOf(_COUNT, "extremes"), "values": ListOf(_ANY, "extremes")}
    metrics["extremes"] = Absent(named | {"mean_shift": _ANY, "shift_error": _SIZE, "shift_of_one": _ANY})
    metrics["sampling"] = Absent({"mean_bias": _ANY, "spread": _SIZE, "weighted": bool})
    reading: dict[str, Kind] = {"table": str, "file": MapOf(str), "rows_used": _COUNT, "rows_left_out": _COUNT}
    reading |= {"columns": MapOf(str), "units": Nullable(str), "notes": ListOf(str)}
    metrics["read"] = Absent(ListOf(reading | {"range": Nullable([_ANY] * 2), "extent": Nullable([_ANY] * 4)}))
    return model


MODELS = {
    version: Tagged(("method", "learner"), {learner: model(learner) for learner in _PARAMETERS})
    for version, model in {1: _model, 2: _model_2}.items()
}


def migrate(stored: State, version: int) -> State:
    """The entries of an earlier format, which have been read and checked, as those of the latest."""
    if version < 2:
        target, trust = stored["estimator"]["target"], stored["trust"]
        target |= {"low": 0.0 if target.pop("never_negative") else None, "high": None, "smearing": 1.0}
        stored["method"]["bounds"] = dict.fromkeys(("low", "high", "ceiling"))
        # The last knot is the root of the farthest distance that was tested.
        trust["applicability"]["reach"] = float(trust["calibration"]["spread"]["knots"][1][-1]) ** 2
        stored |= {"region": None, "mask": None}
    return stored


def check_consistent(stored: State) -> None:
    """The rules that bind one entry to another, once each has been read. Compiled code trusts shapes and indices."""
    sites, learner = stored["training"]["sites"], stored["estimator"]["learner"]
    _check_predictors(stored["recipe"], stored["encoding"], sites)
    _check_trust(stored["trust"], sites)
    target = stored["estimator"]["target"]
    at_zero, per_metre = target["scale"].tolist()
    _require(per_metre >= 0 and at_zero + per_metre * target["shallowest"] > 0, "scales of the target")
    for ends in (target, stored["method"].get("bounds", {})):
        _require(None in (ends.get("low"), ends.get("high")) or ends["low"] <= ends["high"], "bounds")
    for outline in filter(None, map(stored.get, ("region", "mask"))):
        _require(
            (outline["raster"] is None) == (outline["wkb"] is not None) == (outline["crs"] is not None), "outlines"
        )
    match stored["method"]["learner"]:
        case "kriging":
            _check_kriging(learner["expansion"], sites)
        case "forest" | "boosted":
            _check_trees(learner["$regressor"], sites["features"].shape[1])
        case "network":
            _check_layers(learner["$regressor"]["layers"], sites["features"].shape[1])


def _check_predictors(recipe: State, encoding: State, sites: State) -> None:
    names, n_embedding = recipe["covariates"], sites["n_embedding"]
    _require(encoding["n_classes"] == [len(recipe["categories"].get(name, ())) for name in names], "classes")
    _require(all(recipe["categories"].values()), "classes")
    _require(all(own["names"] and set(own["names"]) <= set(names) for own in recipe["covariate_sources"]), "covariates")
    n_scales = len(recipe["scales"]) or n_embedding // DIMENSIONS_A_SCALE
    _require(n_embedding == n_scales * DIMENSIONS_A_SCALE == len(sites["embedding_spreads"]), "embeddings")
    widths = [count or 1 + turns for count, turns in zip(encoding["n_classes"], encoding["circular"], strict=True)]
    _require(n_embedding + sum(widths) + (sites["depth"] is not None) == sites["features"].shape[1], "features")


def _check_trust(trust: State, sites: State) -> None:
    spread, has_depth = trust["calibration"]["spread"], sites["depth"] is not None
    _require(len(spread["knots"]) == 3 + has_depth and (trust["depth_radius"] is not None) == has_depth, "depths")
    _require([*map(len, spread["knots"])] == [*map(len, spread["heights"])], "intervals")
    _require(trust["applicability"]["reference"].max() < len(sites["xyz"]), "reference rows")


def _check_kriging(expansion: State, sites: State) -> None:
    centres, covariance = expansion["sites"], expansion["covariance"]
    n_covariates = sites["features"].shape[1] - sites["n_embedding"]
    _require(centres["n_embedding"] == sites["n_embedding"], "embeddings")
    _require((centres["depth"] is None) == (sites["depth"] is None), "depths")
    _require(len(covariance["covariate_lengths"]) == n_covariates, "covariances")
    _require(covariance["covariate_variance"] > 0 or not n_covariates, "covariances")


def _check_trees(trees: State, n_features: int) -> None:
    """Children must follow their parent, so that every walk stays in bounds and ends."""
    roots, left, nodes = trees["roots"], trees["left"], np.arange(len(trees["left"]))
    is_leaf = (left == nodes) & (trees["threshold"] == np.inf)
    is_fork = (left > nodes) & (left < len(nodes) - 1) & np.isfinite(trees["threshold"])
    _require((is_leaf | is_fork).all() and trees["feature"].max() < trees["n_features"] == n_features, "trees")
    _require(len(roots) > 1 and (roots[:-1] < roots[1:]).all() and roots[-1] == len(nodes), "trees")


def _check_layers(layers: list[list[np.ndarray]], width: int) -> None:
    for weights, bias in layers:
        _require(weights.shape == (width, len(bias)), "layers")
        width = len(bias)
    _require(width == 1, "layers")


def _require(condition: object, parts: str) -> None:
    require(condition, f"its {parts} do not fit together")
