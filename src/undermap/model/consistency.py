"""The rules of the model file that bind one entry to another. Compiled code trusts shapes and indices."""

import numpy as np

from undermap.core.arrays import State
from undermap.model.entries import require
from undermap.model.schema import DIMENSIONS_A_SCALE


def check_consistent(stored: State) -> None:
    """``stored`` has been read by the schema."""
    sites, learner = stored["training"]["sites"], stored["estimator"]["learner"]
    _check_predictors(stored["recipe"], stored["encoding"], sites)
    _check_trust(stored["trust"], sites)
    target = stored["estimator"]["target"]
    at_zero, per_metre = target["scale"].tolist()
    _require(per_metre >= 0 and at_zero + per_metre * target["shallowest"] > 0, "scales of the target")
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
