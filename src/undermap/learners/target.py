"""Between the user's units and the scale that a learner works on."""

from dataclasses import dataclass

import numpy as np

from undermap.core.arrays import Floats
from undermap.core.errors import InputError
from undermap.features.sites import Sites
from undermap.geo.globe import EARTH_RADIUS

_SKEWED = 1.0
_STRAY_SHARE = 0.02
_HAIR = 0.1  # of the standard deviation


@dataclass(frozen=True)
class ValueBounds:
    """What the quantity can be, as its user or its property states it. None is open."""

    low: float | None = None
    high: float | None = None
    ceiling: float | None = None  # of its units, such as 100 per cent, which holds unless samples exceed it

    def given(self, y: Floats) -> tuple[float | None, float | None]:
        """With what the values themselves show."""
        hair = _HAIR * float(_tamed(y).std())
        low = _inferred_floor(y, 0.0, hair) if self.low is None else self.low
        if self.high is not None or self.ceiling is None:
            return low, self.high
        mirrored = _inferred_floor(-y, -self.ceiling, hair)
        return low, None if mirrored is None else -mirrored


def _inferred_floor(y: Floats, usual: float, hair: float) -> float | None:
    """A reading a hair past the ``usual`` one is noise. A stray few move it as far as they go, and more lift it."""
    if y.min() >= usual - hair:
        return usual
    return float(y.min()) if np.sum(y < usual - hair) <= max(_STRAY_SHARE * len(y), 1) else None


UNBOUNDED = ValueBounds()


@dataclass(frozen=True)
class TargetScale:
    """The learner sees (value - trend) / scale, where the value may be a logarithm and both may follow depth."""

    log_offset: float | None  # None: no logarithm
    trend: Floats  # at depth zero, and per metre
    scale: Floats  # likewise
    shallowest: float = 0.0
    # Above the shallowest readings, a temperature runs to that of the surface.
    from_surface: bool = False
    low: float | None = None
    high: float | None = None
    # Under a logarithm, the factor by which the true mean differs from that of normal errors.
    smearing: float = 1.0

    @classmethod
    def fit(
        cls, y: Floats, sites: Sites, transform: str, bounds: ValueBounds = UNBOUNDED, *, from_surface: bool = False
    ) -> TargetScale:
        low, high = bounds.given(y)
        y = np.clip(y, low, high)
        offset = _log_offset(y) if transform == "log" or (transform == "auto" and _log_suits(y, sites.depth)) else None
        values = y if offset is None else np.log(np.maximum(y, 0) + offset)
        if sites.depth is None or np.ptp(sites.depth) == 0:
            tame = _tamed(values)
            scale = tame.std() or values.std() or 1.0
            return cls(offset, np.array([tame.mean(), 0.0]), np.array([scale, 0.0]), low=low, high=high)
        shallowest = float(np.quantile(sites.depth, 0.02))
        return cls(offset, *_depth_lines(values, sites.depth, shallowest), shallowest, from_surface, low, high)

    def location(self, sites: Sites) -> tuple[Floats, Floats]:
        """The trend and the scale at each site: of the logarithm, if there is one."""
        if sites.depth is None:
            return self.trend[:1], self.scale[:1]
        trend = self.trend[0] + self.trend[1] * sites.depth
        # The zonal mean of an energy-balance climate; elevation and coasts move it by several degrees.
        surface = 28 - 42 * (sites.xyz[:, 2] / EARTH_RADIUS) ** 2
        trend += (1 - self.learner_share(sites)) * (surface - self.trend[0])
        return trend, self.scale[0] + self.scale[1] * np.maximum(sites.depth, self.shallowest)

    def learner_share(self, sites: Sites) -> Floats | float:
        """How much of what the readings say holds at each site: none, for a temperature at the surface."""
        if sites.depth is None or not self.from_surface or self.log_offset is not None or self.shallowest <= 0:
            return 1.0
        return np.minimum(sites.depth / self.shallowest, 1)

    def forward(self, y: Floats, sites: Sites) -> Floats:
        trend, scale = self.location(sites)
        # A held-out zero can be below every value that the offset was chosen from.
        values = (
            y if self.log_offset is None else np.log(np.maximum(y + self.log_offset, 0.01 * np.exp(trend - 2 * scale)))
        )
        return (values - trend) / scale

    def quantile(self, standard: Floats, sites: Sites) -> Floats:
        return self.bounded(self._backward(standard, sites))

    def mean(self, standard: Floats, spread: Floats, sites: Sites) -> Floats:
        """The expected value in the user's units, which under a logarithm lies above the median."""
        if self.log_offset is None:
            return self.quantile(standard, sites)
        # Ignorance alone must not lift a prediction above the mean of values like it, so the spread counts up to one.
        lognormal = self._backward(standard + self.location(sites)[1] * np.minimum(spread, 1) ** 2 / 2, sites)
        return self.bounded((lognormal + self.log_offset) * self.smearing - self.log_offset)

    def bounded(self, values: Floats) -> Floats:
        return np.clip(values, self.low, self.high)

    def _backward(self, standard: Floats, sites: Sites) -> Floats:
        trend, scale = self.location(sites)
        values = trend + scale * standard
        return values if self.log_offset is None else np.exp(np.minimum(values, 80)) - self.log_offset


def check_transform(transform: str, y: Floats, name: str) -> None:
    if transform == "log" and UNBOUNDED.given(y)[0] != 0:
        raise InputError(
            f"{name} goes down to {y.min():g}, and a negative value has no logarithm. Use --transform none."
        )


def _log_offset(y: Floats) -> float:
    """Without an offset, zeros and traces would be the largest errors."""
    positive = y[y > 0]
    if not len(positive):
        return 1.0
    quartile = float(np.quantile(positive, 0.25))
    return quartile if y.min() < quartile / 30 else 0.0


def _log_suits(y: Floats, depth: Floats | None) -> bool:
    """Whether the values are skewed and their logarithms less so. A typing error must not decide it."""
    if y.min() < 0:
        return False
    plain, logged = (_skewness(_tamed(_without_trend(values, depth))) for values in (y, np.log(y + _log_offset(y))))
    # With few rows the skewness is itself uncertain, so it must pass by its standard error.
    return plain > _SKEWED + np.sqrt(6 / len(y)) and abs(logged) < plain


def _without_trend(values: Floats, depth: Floats | None) -> Floats:
    return values if depth is None or np.ptp(depth) == 0 else values - np.polyval(np.polyfit(depth, values, 1), depth)


def _tamed(values: Floats) -> Floats:
    ordered, trimmed = np.sort(values), min(max(len(values) // 200, 1), (len(values) - 1) // 2)
    return np.clip(values, ordered[trimmed], ordered[-1 - trimmed])


def _skewness(values: Floats) -> float:
    return float(np.mean((values - values.mean()) ** 3) / values.std() ** 3) if np.ptp(values) > 0 else 0.0


def _depth_lines(values: Floats, depth: Floats, shallowest: float) -> tuple[Floats, Floats]:
    """A robust line through the values, and one through the sizes of their residuals that never narrows."""
    design = np.column_stack([np.ones(len(depth)), depth])
    weights = np.ones(len(depth))
    for _ in range(5):
        trend = np.linalg.lstsq(design * weights[:, None], values * weights)[0]
        sizes = 1.25 * _tamed(np.abs(values - design @ trend)) + 1e-9 * (values.std() or 1.0)
        slope = max(np.polyfit(depth, sizes, 1)[0], 0.0)
        # The scale stays well above zero at the top, whatever the deepest readings do.
        slope = min(slope, 0.7 * sizes.mean() / max(float(depth.mean()) - shallowest, 1e-9))
        scale = np.array([sizes.mean() - slope * depth.mean(), slope])
        weights = 1 / np.maximum(np.abs(values - design @ trend) / (3 * sizes.mean()), 1) ** 0.5
    return trend, scale
