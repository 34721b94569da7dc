"""The batch of places whose measurement most reduces the variance of a map."""

from typing import NamedTuple

import numpy as np

from undermap.core.arrays import Floats, Ints
from undermap.core.errors import InputError
from undermap.core.running import in_parallel
from undermap.features.sites import Sites
from undermap.geo.globe import EARTH_RADIUS, arc_length
from undermap.learners.estimator import Estimator, Training
from undermap.learners.kriging.covariance import Covariance
from undermap.learners.kriging.exact import Conditioned
from undermap.studies.posterior import Posterior, slopes

_ROWS_AT_ONCE = 512
_SAME_PLACE_METRES = 1.0
_SAYS_NOTHING = 1e12


class Choice(NamedTuple):
    rows: Ints  # of the candidates, best first
    gains: Floats  # the share of the RMSE that the places up to each one are expected to remove


def next_samples(
    training: Training, estimator: Estimator, candidates: Sites, targets: Sites, n: int, spacing: float, seed: int
) -> Choice:
    """Add to a model's samples. ``targets`` stand for the region, and their errors count in the user's units."""
    posterior, target = Posterior.of(training, estimator, seed), estimator.target
    weights = slopes(target, targets, target.quantile(estimator.evaluate(targets).mean, targets)) ** 2
    candidates, targets = (posterior.process.metric.place(sites) for sites in (candidates, targets))
    rows, variances = _greedy(posterior.near(targets)[0], candidates, targets, weights, n, spacing)
    return Choice(rows, 1 - np.sqrt(variances[1:] / variances[0]))


def first_samples(candidates: Sites, targets: Sites, n: int, spacing: float) -> Choice:
    """With no measurement yet, assume that the target follows the embedding and the ground about equally.

    The gains are counted from a survey of one sample.
    """
    embedding_length = max(float(np.sqrt(targets.embeddings.var(axis=0).sum())), 1.0)
    extent = max(float(np.sqrt(targets.xyz.var(axis=0).sum())), 1.0)
    assumed = Covariance(0.45, embedding_length, 0.0, np.empty(0), np.full(2, 0.225), extent * np.array([0.3, 1]), 0.1)
    prior = Conditioned(assumed, targets.take(slice(1)), _SAYS_NOTHING)
    rows, variances = _greedy(prior, candidates, targets, np.ones(len(targets)), n, spacing)
    return Choice(rows, 1 - np.sqrt(variances[1:] / variances[1]))


def _greedy(
    known: Conditioned, candidates: Sites, targets: Sites, weights: Floats, n: int, spacing: float
) -> tuple[Ints, Floats]:
    """Take the best candidate, count it as measured, and repeat. Also the mean variance before and after each."""
    covariance, roots = known.covariance, np.sqrt(weights / weights.sum())
    of_candidates, of_targets = _explained(known, candidates), _explained(known, targets)
    cross = np.empty((len(candidates), len(targets)))

    def fill(rows: slice) -> None:
        cross[rows] = (covariance.between(candidates.take(rows), targets) - of_candidates[rows] @ of_targets.T) * roots

    list(in_parallel(fill, _blocks(candidates)))
    own = np.maximum(covariance.signal_variance - np.vecdot(of_candidates, of_candidates), 0)
    left = [roots**2 @ np.maximum(covariance.signal_variance - np.vecdot(of_targets, of_targets), 0) + covariance.noise]
    # After k picks the covariance is cross - at_candidates[:k].T @ at_targets[:k], which is never formed.
    at_candidates, at_targets = np.zeros((n, len(candidates))), np.zeros((n, len(targets)))
    reach, allowed, rows = np.vecdot(cross, cross), np.ones(len(candidates), dtype=bool), []
    ground = candidates.xyz * (EARTH_RADIUS / np.linalg.norm(candidates.xyz, axis=1))[:, None]
    for k in range(n):
        if not allowed.any():
            remedy = "a smaller --spacing or -n" if spacing else "a smaller -n"
            raise InputError(f"Only {k:,} of the {n:,} places fit, at least {spacing:g} m apart. Choose {remedy}.")
        best = int(np.where(allowed, reach / (own + covariance.noise), -np.inf).argmax())
        deviation, earlier = np.sqrt(own[best] + covariance.noise), at_candidates[:k, best]
        prior = covariance.between(candidates.take(slice(best, best + 1)), candidates)[0]
        u = (prior - of_candidates @ of_candidates[best] - earlier @ at_candidates[:k]) / deviation
        v = (cross[best] - earlier @ at_targets[:k]) / deviation
        reach += u * (u * (v @ v) - 2 * (cross @ v - (at_targets[:k] @ v) @ at_candidates[:k]))
        own, at_candidates[k], at_targets[k] = np.maximum(own - u**2, 0), u, v
        # On the ellipsoid a distance can be 0.6% shorter than on the sphere.
        allowed &= arc_length(np.linalg.norm(ground - ground[best], axis=1)) >= max(1.006 * spacing, _SAME_PLACE_METRES)
        rows.append(best)
        left.append(left[-1] - v @ v)
    return np.array(rows), np.array(left)


def _explained(known: Conditioned, places: Sites) -> Floats:
    return np.vstack(list(in_parallel(lambda rows: known.explained(places.take(rows)), _blocks(places))))


def _blocks(places: Sites) -> list[slice]:
    return [slice(start, start + _ROWS_AT_ONCE) for start in range(0, len(places), _ROWS_AT_ONCE)]
