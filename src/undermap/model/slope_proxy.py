"""Wald and Allen's estimate of Vs30 from slope, as a rival on the rows where it is valid."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from undermap.core.arrays import Floats
from undermap.features.predictors import Predictors
from undermap.model.building import Built
from undermap.properties.vs30 import PROXY_CELL_METRES, PROXY_SLOPES, vs30_from_slope
from undermap.sources.source import FamilyOptions
from undermap.sources.terrain.source import Terrain
from undermap.tables.samples import Samples
from undermap.validation.scores import log_scores, scores

_FEWEST_ROWS = 10
_COARSEST = 1.2 * PROXY_CELL_METRES


class Proxy(NamedTuple):
    vs30: Floats  # NaN where a sample has no slope
    regime: str


def slope_proxy(samples: Samples, predictors: Predictors, dem: Any) -> Proxy | str:
    """The proxy at each sample, or a sentence that says why there is none.

    Of the tables for active and for stable ground, the one that fits better is used, which favours the proxy.
    """
    reason = "The slope proxy was not scored: it holds only for a 30 arc-second slope, and "
    if dem is None and not any(isinstance(source, Terrain) for source in predictors.covariate_sources):
        return reason + "no elevations were read. --dem would give them."
    terrain = Terrain(("slope",), PROXY_CELL_METRES, FamilyOptions(dem))
    if terrain.metres > _COARSEST:
        return reason + f"the cells of the DEM are {terrain.metres:,.0f} m. Give a finer --dem."
    slope = terrain.at_points(samples.lon, samples.lat, None)[:, 0]
    if np.isfinite(slope).sum() < _FEWEST_ROWS:
        return reason + f"the DEM gives one for fewer than {_FEWEST_ROWS} samples."
    observed = np.asarray(samples.target)
    proxies = [Proxy(vs30_from_slope(slope, regime), regime) for regime in PROXY_SLOPES]
    return min(proxies, key=lambda proxy: np.nanmean(np.log(proxy.vs30 / observed) ** 2))


def with_slope_proxy(built: Built, predictors: Predictors, dem: Any) -> Built:
    """Add the proxy to the baselines, beside the model's own error on the same rows."""
    proxy = slope_proxy(built.samples, predictors, dem)
    if isinstance(proxy, str):
        return replace(built, samples=built.samples.noting(proxy))
    rows = np.isfinite(proxy.vs30)
    observed, ours = built.model.training.y[rows], built.validation.held_out.prediction[rows]
    found = {
        **scores(observed, proxy.vs30[rows]),
        **log_scores(observed, proxy.vs30[rows]),
        "n": int(rows.sum()),
        "regime": proxy.regime,
        "model_rmse": scores(observed, ours)["rmse"],
        "model_rmse_log": log_scores(observed, ours)["rmse_log"],
    }
    return built.with_metrics(baselines=built.model.metrics["baselines"] | {"slope_proxy": found})
