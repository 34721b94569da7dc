"""Checks on a model that came from a file. Compiled code trusts the shapes of arrays, so they are checked here."""

import numpy as np

from undermap.learners.kriging.process import Process
from undermap.learners.sites import Sites
from undermap.model.model import Model
from undermap.model.predictors import Values
from undermap.properties.presets import PRESETS

_SOURCE_KEYS = {"raster": {"path", "content", "scale", "name"}, "polygons": {"path", "field"}}


def check_consistent(model: Model) -> None:
    """Raise ValueError unless the parts fit together and predict finite values."""
    recipe, encoding, training = model.recipe, model.encoding, model.training
    _require(model.quantity.property in (None, *PRESETS) and {"validation", "skill"} <= model.metrics.keys(), "metrics")
    _require(all(0 < scale < 1e7 for scale in recipe.scales), "scales")
    _require(encoding.n_classes == [len(recipe.categories.get(name, ())) for name in recipe.covariates], "classes")
    for source in recipe.covariate_sources:
        complete = _SOURCE_KEYS.get(source["kind"], set()) <= source.keys() and isinstance(source.get("path", ""), str)
        _require(complete and source["names"] and set(source["names"]) <= set(recipe.covariates), "covariates")
    n_features = len(encoding.means)
    _require(encoding.deviations.shape == (n_features,) and (encoding.deviations > 0).all(), "standardisation")
    _check_sites(training.sites, n_features, recipe.n_embedding)
    rows = (len(training.sites),)
    per_row = (training.y, training.errors, training.groups, model.years)
    _require(all(values is None or values.shape == rows for values in per_row), "samples")
    target, calibration = model.estimator.target, model.trust.calibration
    _require(target.trend.shape == target.scale.shape == (2,), "scale")
    lines = [calibration.residuals, *calibration.spread.knots, encoding.means]
    _require(
        all(line.ndim == 1 and len(line) for line in lines) and model.trust.applicability.reference.ndim == 1,
        "calibration",
    )
    applicability = model.trust.applicability
    _require(applicability.mean_distance > 0 and 0 < len(applicability.reference) <= rows[0], "applicability")
    _require((applicability.reference >= 0).all() and (applicability.reference < rows[0]).all(), "applicability")
    if isinstance(process := model.estimator.learner, Process):
        _check_process(process, n_features, recipe.n_embedding)
    values = Values(encoding.means[None, : recipe.n_embedding], np.zeros((1, len(recipe.covariates)), dtype=np.float32))
    place = training.sites.take(slice(1))
    with np.errstate(all="ignore"):
        _require(
            np.isfinite(list(model.predict(values, place.xyz, place.depth).layers().values())).all(), "predictions"
        )


def _check_sites(sites: Sites, n_features: int, n_embedding: int) -> None:
    _require(len(sites) > 0 and sites.xyz.shape == (len(sites), 3) and sites.xyz.dtype == np.float64, "positions")
    _require(sites.features.shape == (len(sites), n_features) and sites.n_embedding == n_embedding, "features")
    _require(
        sites.features.dtype == np.float32 and (sites.depth is None or sites.depth.shape == (len(sites),)), "features"
    )
    _require(sites.embedding_spreads is None or sites.embedding_spreads.shape == (n_embedding,), "features")


def _check_process(process: Process, n_features: int, n_embedding: int) -> None:
    expansion, covariance, local = process.expansion, process.expansion.covariance, process.local
    _check_sites(expansion.sites, n_features, n_embedding)
    _require(expansion.weights.shape == (len(expansion.sites),), "weights")
    _require(covariance.covariate_lengths.shape == (n_features - n_embedding,), "covariance")
    weights = process.metric.feature_weights
    _require(weights is None or (weights.shape == (n_features,) and weights.dtype == np.float32), "metric")
    terms = [(covariance.ground_variances, covariance.ground_ranges)]
    if local is not None:
        rows = len(local.xyz)
        _require(
            rows and local.xyz.shape == (rows, 3) and local.values.shape == local.noise.shape == (rows,), "local field"
        )
        terms.append((local.variances, local.ranges))
    _require(all(v.shape == r.shape == (3,) and (r > 0).all() and (v >= 0).all() for v, r in terms), "covariance")


def _require(condition: object, part: str) -> None:
    if not condition:
        raise ValueError(f"its {part} cannot be right")
