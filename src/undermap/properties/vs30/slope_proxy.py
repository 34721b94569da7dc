"""Wald and Allen's estimate of Vs30 from slope, as a rival on the rows where it is valid."""

from typing import Any

import numpy as np

from undermap.core.arrays import Floats
from undermap.features.overlay import Overlay
from undermap.sources.source import FamilyOptions
from undermap.sources.terrain.source import Terrain
from undermap.tables.measurements import values_of
from undermap.validation.assessment import RuleOfThumb

# The height on the ground of a cell of 30 arc-seconds.
PROXY_CELL_METRES = 926.6
_PROXY_VELOCITIES = (180, 240, 300, 360, 490, 620, 760)
PROXY_SLOPES = {
    "active": (3.0e-4, 3.5e-3, 0.010, 0.018, 0.050, 0.10, 0.14),  # Allen and Wald (2009)
    "stable": (2.0e-5, 2.0e-3, 4.0e-3, 7.2e-3, 0.013, 0.018, 0.025),  # Wald and Allen (2007)
}
_PROXY_LIMITS = (180.0, 900.0)
SLOPE_PROXY = "slope_proxy"
_FEWEST_ROWS = 10
_COARSEST = 1.2 * PROXY_CELL_METRES


def best_slope_proxy(overlay: Overlay, dem: Any) -> RuleOfThumb | str:
    """The proxy at each sample, or a sentence that says why there is none.

    Of the tables for active and for stable ground, the one that fits better is used, which favours the proxy.
    """
    samples, predictors = overlay.samples, overlay.predictors
    reason = "The slope proxy was not scored: it holds only for a 30 arc-second slope, and "
    if dem is None and not any(isinstance(source, Terrain) for source in predictors.covariate_sources):
        return reason + "no elevations were read. --dem would give them."
    terrain = Terrain(("slope",), PROXY_CELL_METRES, FamilyOptions(dem))
    if terrain.metres > _COARSEST:
        return reason + f"the cells of the DEM are {terrain.metres:,.0f} m. Give a finer --dem."
    slope = terrain.at_points(samples.lon, samples.lat, None)[:, 0]
    if np.isfinite(slope).sum() < _FEWEST_ROWS:
        return reason + f"the DEM gives one for fewer than {_FEWEST_ROWS} samples."
    proxies = {regime: vs30_from_slope(slope, regime) for regime in PROXY_SLOPES}
    regime = min(proxies, key=lambda regime: np.nanmean(np.log(proxies[regime] / values_of(samples)) ** 2))
    return RuleOfThumb(SLOPE_PROXY, "Slope proxy (Wald and Allen)", regime, "the DEM", proxies[regime])


def vs30_from_slope(slope: Floats, regime: str) -> Floats:
    """The proxy for a 30 arc-second slope in m/m, interpolated in logarithms and extended as the USGS does."""
    slopes, velocities = np.log(PROXY_SLOPES[regime]), np.log(_PROXY_VELOCITIES)
    log_slope = np.log(np.maximum(slope, 1e-9, dtype=np.float64))
    beyond = np.maximum(log_slope - slopes[-1], 0) * (velocities[-1] - velocities[-2]) / (slopes[-1] - slopes[-2])
    return np.clip(np.exp(np.interp(log_slope, slopes, velocities) + beyond), *_PROXY_LIMITS)
