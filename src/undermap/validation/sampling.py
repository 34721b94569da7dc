"""How far the samples are from standing for the region, as when rich ground was sampled more densely."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from undermap.core.arrays import Floats
from undermap.validation.held_out import HeldOut

_STRATA, _ROWS_A_STRATUM = 5, 10
# Weights add noise to every score, so they are used only where they change the error to expect by this factor.
_WORTH_WEIGHTING = 1.12
_BEYOND_CHANCE = 2.0  # standard errors


@dataclass(frozen=True)
class Sampling:
    mean_bias: float  # the mean prediction at the samples, less that over the applicable part of the region
    spread: float  # the standard deviation of the samples about any trend with depth
    weighted: bool  # whether the scores weight the samples to stand for the region


def weigh_samples(
    held_out: HeldOut, over_region: Floats, judged: Callable[[Floats], Floats]
) -> tuple[Sampling, Floats | None]:
    """``over_region`` are predictions at places that stand for it, as departures from any trend with depth.

    Where errors grow or shrink with the value, and the samples favour high or low ones, their plain RMSE is not the
    region's. Each stratum of predicted values then gets the weight that it has in the region.
    """
    y, depth = held_out.training.y, held_out.training.sites.depth
    trend = depth_trend(y, depth)
    at_samples, spread = held_out.prediction - trend, float(np.std(y - trend))
    bias = float(at_samples.mean() - over_region.mean())
    edges = np.quantile(at_samples, np.linspace(0, 1, min(_STRATA, len(y) // _ROWS_A_STRATUM) + 1)[1:-1])
    own, theirs = np.searchsorted(edges, at_samples), np.searchsorted(edges, over_region)
    weights = np.bincount(theirs, minlength=len(edges) + 1)[own] / np.bincount(own)[own] + 1e-9
    weights /= weights.mean()
    lower, upper = map(judged, held_out.interval(0.8))
    squares = (upper - lower) ** 2
    change = np.sqrt((weights @ squares + 1e-30) / (squares.sum() + 1e-30))
    is_uneven = abs(bias) > _BEYOND_CHANCE * at_samples.std() / np.sqrt(len(y))
    weighted = bool(is_uneven and max(change, 1 / change) > _WORTH_WEIGHTING)
    return Sampling(bias, spread, weighted), weights if weighted else None


def depth_trend(y: Floats, depth: Floats | None) -> Floats:
    return np.zeros(len(y)) if depth is None or np.ptp(depth) == 0 else np.polyval(np.polyfit(depth, y, 1), depth)
