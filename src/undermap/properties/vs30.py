"""The formulas of Vs30: site classes, basin depths and the slope proxy. Velocities are in m/s."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from undermap.core.arrays import Floats, Ints

CAUTION = "A map of Vs30 is for regional work and screening. It does not replace a site investigation."
# What the USGS global grid holds over water.
WATER = 600.0
# The height on the ground of a cell of 30 arc-seconds.
PROXY_CELL_METRES = 926.6

_PROXY_VELOCITIES = (180, 240, 300, 360, 490, 620, 760)
PROXY_SLOPES = {
    "active": (3.0e-4, 3.5e-3, 0.010, 0.018, 0.050, 0.10, 0.14),  # Allen and Wald (2009)
    "stable": (2.0e-5, 2.0e-3, 4.0e-3, 7.2e-3, 0.013, 0.018, 0.025),  # Wald and Allen (2007)
}
_PROXY_LIMITS = (180.0, 900.0)


@dataclass(frozen=True)
class Classification:
    """A building code's site classes, from the softest to the stiffest."""

    title: str
    names: tuple[str, ...]
    bounds: tuple[float, ...]
    colours: tuple[str, ...]
    opening: tuple[float, ...] = ()  # bounds that belong to the stiffer class; the rest belong to the softer

    def classify(self, vs30: Floats) -> Ints:
        """Each value's position in ``names``."""
        return np.searchsorted(self.bounds, vs30, side="left") + np.isin(vs30, self.opening)

    @property
    def labels(self) -> list[str]:
        edges = [f"{bound:.4g}" for bound in self.bounds]
        spans = [f"< {edges[0]}", *(f"{low}–{high}" for low, high in pairwise(edges)), f"> {edges[-1]}"]
        return [f"{name}: {span} m/s" for name, span in zip(self.names, spans, strict=True)]


CLASSIFICATIONS = {
    "nehrp": Classification(
        "NEHRP",
        ("E", "D", "C", "B", "A"),
        (180.0, 360.0, 760.0, 1500.0),
        ("#b2182b", "#fdae61", "#abd9e9", "#4575b4", "#252a6b"),
        opening=(180.0,),
    ),
    "asce7-22": Classification(
        "ASCE 7-22",
        ("E", "DE", "D", "CD", "C", "BC", "B", "A"),
        # The standard gives them in ft/s: 500, 700, 1000, 1450, 2100, 3000 and 5000.
        (152.4, 213.36, 304.8, 441.96, 640.08, 914.4, 1524.0),
        ("#b2182b", "#f46d43", "#fdae61", "#fee9a0", "#abd9e9", "#74add1", "#4575b4", "#252a6b"),
    ),
    "eurocode8": Classification(
        "Eurocode 8",
        ("D", "C", "B", "A"),
        (180.0, 360.0, 800.0),
        ("#b2182b", "#fdae61", "#abd9e9", "#4575b4"),
        opening=(180.0,),
    ),
}


def z1pt0_metres(vs30: Floats) -> Floats:
    """The depth at which shear waves reach 1 km/s, by Chiou and Youngs (2014) for California."""
    return ((vs30**4 + 571.0**4) / (1360.0**4 + 571.0**4)) ** (-7.15 / 4)


def z2pt5_kilometres(vs30: Floats) -> Floats:
    """The depth at which shear waves reach 2.5 km/s, by Campbell and Bozorgnia (2014) for California."""
    return np.exp(7.089 - 1.144 * np.log(vs30))


def vs30_from_slope(slope: Floats, regime: str) -> Floats:
    """The proxy for a 30 arc-second slope in m/m, interpolated in logarithms and extended as the USGS does."""
    slopes, velocities = np.log(PROXY_SLOPES[regime]), np.log(_PROXY_VELOCITIES)
    log_slope = np.log(np.maximum(slope, 1e-9, dtype=np.float64))
    beyond = np.maximum(log_slope - slopes[-1], 0) * (velocities[-1] - velocities[-2]) / (slopes[-1] - slopes[-2])
    return np.clip(np.exp(np.interp(log_slope, slopes, velocities) + beyond), *_PROXY_LIMITS)
