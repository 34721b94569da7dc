"""The covariance that maximises the marginal likelihood under weak priors.

Steps follow the average-information matrix (Gilmour, Thompson and Cullis, 1995), which needs about ten
factorisations where a quasi-Newton method needs fifty.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from undermap.core.arrays import Floats, Ints
from undermap.features.sites import Sites
from undermap.learners.intrinsics import cholesky, invert_from_cholesky
from undermap.learners.kriging.covariance import MEAN_VARIANCE, NOISE_FLOOR, Covariance, decay, enough_precision

TUNING_ROWS = 900
_MOST_STEPS = 30
_ENOUGH_GAIN_A_ROW = 1e-4
_LONGEST_STEP = 1.5
# Beyond this many, covariates share one length.
_MOST_LENGTHS = 12


def tuning_rows(sites: Sites, rng: np.random.Generator) -> Ints:
    """All rows, or a random part that includes some close neighbours: they alone show the noise."""
    if len(sites) <= TUNING_ROWS:
        return np.arange(len(sites))
    shuffled = rng.permutation(len(sites))
    neighbours = KDTree(sites.xyz, balanced_tree=False).query(sites.xyz[shuffled[: TUNING_ROWS // 6]], k=3)[1].ravel()
    candidates = np.concatenate([neighbours, shuffled[:TUNING_ROWS]])
    return np.sort(candidates[np.sort(np.unique(candidates, return_index=True)[1])[:TUNING_ROWS]])


@dataclass(frozen=True)
class _Term:
    """variance x exp(-sum of separations / length ** power), with parameters log variance, then each log length."""

    separations: list[Floats]
    power: int
    prior_means: list[float]
    prior_deviations: list[float]


class Tuned(NamedTuple):
    covariance: Covariance
    residuals: Floats  # leave-one-out, standardised
    log_posterior: float


def tune(sites: Sites, y: Floats, known_noise: Floats) -> Tuned:
    terms = _terms(sites)
    prior_mean = np.array([value for term in terms for value in term.prior_means] + [np.log(0.2)])
    prior_precision = np.array([value for term in terms for value in term.prior_deviations] + [1.5]) ** -2.0
    posterior = _Posterior(terms, y, known_noise, prior_mean, prior_precision)
    best, value = prior_mean, posterior.evaluate(prior_mean)
    gradient, information, residuals = posterior.slopes(best)
    # Levenberg's damping holds back the parameters that the data hardly determine, where a full step overshoots.
    damping = 1.0
    for _ in range(_MOST_STEPS):
        step = np.linalg.solve(information + damping * np.eye(len(best)), gradient)
        if step @ gradient / 2 < _ENOUGH_GAIN_A_ROW * len(y):
            break
        step *= min(1.0, _LONGEST_STEP / np.abs(step).max())
        if (tried := posterior.evaluate(best + step)) > value:
            promised = step @ gradient - step @ information @ step / 2
            damping *= 0.5 if tried - value > 0.6 * promised else 2
            best, value = best + step, tried
            gradient, information, residuals = posterior.slopes(best)
        else:
            damping = 4 * damping + 2
    return Tuned(_covariance(sites, best), residuals, value)


def _terms(sites: Sites) -> list[_Term]:
    distances = cdist(sites.xyz, sites.xyz).astype(np.float32)
    apart = np.where(distances > 0.1, distances, np.inf).min(axis=1)
    spacing = float(np.median(apart)) if np.isfinite(apart).all() else 1.0
    extent = max(float(distances.max()) / 2, 4 * spacing)
    terms = [_Term([distances], 1, [np.log(0.12), np.log(r)], [1.5, 1.0]) for r in np.geomspace(2 * spacing, extent, 3)]
    if sites.n_embedding:
        separation = _half_squared_distances(sites.embeddings)
        typical = np.sqrt(max(2 * float(separation.mean()), 1e-3))
        terms.append(_Term([separation], 2, [np.log(0.4), np.log(typical)], [1.5, 1.0]))
    if count := sites.covariates.shape[1]:
        groups = np.hsplit(sites.covariates, count) if count <= _MOST_LENGTHS else [sites.covariates]
        lengths = [np.log(2 * np.sqrt(count))] * len(groups)
        separations = [_half_squared_distances(group) for group in groups]
        terms.append(_Term(separations, 2, [np.log(0.3), *lengths], [1.5] + [1.0] * len(groups)))
    return terms


def _covariance(sites: Sites, log_parameters: Floats) -> Covariance:
    *values, noise = np.exp(log_parameters).tolist()
    ground, rest = np.reshape(values[:6], (3, 2)), values[6:]
    embedding, rest = (rest[:2], rest[2:]) if sites.n_embedding else ([0.0, 1.0], rest)
    covariate_lengths = np.resize(rest[1:], sites.covariates.shape[1])
    return Covariance(
        embedding[0],
        embedding[1],
        rest[0] if rest else 0.0,
        covariate_lengths,
        ground[:, 0].copy(),
        ground[:, 1].copy(),
        noise + NOISE_FLOOR,
    )


def _half_squared_distances(points: Floats) -> Floats:
    wide = points.astype(np.float64)
    products = wide @ wide.T
    half_norms = np.diag(products) / 2
    return np.maximum(half_norms[:, None] + half_norms - products, 0).astype(np.float32)


class _Posterior:
    """The log posterior of the parameters. ``slopes`` uses what the last ``evaluate`` left behind."""

    def __init__(
        self, terms: list[_Term], y: Floats, known_noise: Floats, prior_mean: Floats, prior_precision: Floats
    ) -> None:
        self.terms, self.y, self.known_noise = terms, y, known_noise
        self.prior_mean, self.prior_precision = prior_mean, prior_precision
        size = (len(y), len(y))
        self.values = [np.empty(size, dtype=np.float32) for _ in terms]
        self.scratch = np.empty(size, dtype=np.float32)
        self.triangle = np.tri(len(y), dtype=np.float32)

    def _split(self, log_parameters: Floats) -> list[tuple[_Term, Floats, float, list[float]]]:
        """Each term with its matrix, its log variance, and the factor on each of its separations."""
        ends = np.cumsum([len(term.prior_means) for term in self.terms])
        return [
            (term, values, float(own[0]), np.exp(-term.power * own[1:]).tolist())
            for term, values, own in zip(self.terms, self.values, np.split(log_parameters, ends), strict=False)
        ]

    def evaluate(self, log_parameters: Floats) -> float:
        for term, values, log_variance, factors in self._split(log_parameters):
            np.multiply(term.separations[0], -factors[0], out=values)
            for separation, factor in zip(term.separations[1:], factors[1:], strict=True):
                values -= np.multiply(separation, factor, out=self.scratch)
            values += log_variance
            decay(values)
        np.add(self.values[0], MEAN_VARIANCE, out=self.scratch)
        for values in self.values[1:]:
            self.scratch += values
        noise = np.exp(log_parameters[-1]) + NOISE_FLOOR
        self.matrix = (self.scratch * self.triangle).astype(
            enough_precision(noise, self.scratch[0, 0], len(self.y)), copy=False
        )
        self.matrix[np.diag_indices(len(self.y))] += noise + self.known_noise
        try:
            cholesky(self.matrix)
        except np.linalg.LinAlgError:
            return -np.inf
        whitened = solve_triangular(self.matrix, self.y.astype(self.matrix.dtype), lower=True, check_finite=False)
        penalty = self.prior_precision @ (log_parameters - self.prior_mean) ** 2
        return float(-(whitened @ whitened + penalty) / 2 - np.log(np.diag(self.matrix), dtype=np.float64).sum())

    def slopes(self, log_parameters: Floats) -> tuple[Floats, Floats, Floats]:
        """The gradient, the information matrix and the standardised leave-one-out residuals."""
        lower = invert_from_cholesky(self.matrix)
        diagonal, y = np.diag(lower).copy(), self.y.astype(lower.dtype)
        weights = lower @ y + y @ lower - diagonal * y
        # Against a symmetric matrix, this triangle gives half the trace of the product with the whole inverse.
        lower[np.diag_indices(len(lower))] /= 2
        triangle, narrow_weights = lower.astype(np.float32, copy=False), weights.astype(np.float32)
        directions, half_traces = [], []

        def add(derivative: Floats, factor: float) -> None:
            directions.append(factor * (derivative @ narrow_weights))
            half_traces.append(factor * np.vecdot(triangle, derivative).sum(dtype=np.float64))

        for term, values, _, factors in self._split(log_parameters):
            add(values, 1.0)
            for separation, factor in zip(term.separations, factors, strict=True):
                add(np.multiply(values, separation, out=self.scratch), term.power * factor)
        noise = np.exp(log_parameters[-1])
        moved = np.array([*directions, noise * weights])
        gradient = moved @ weights / 2 - np.array([*half_traces, noise * diagonal.sum() / 2])
        gradient -= self.prior_precision * (log_parameters - self.prior_mean)
        half = moved.astype(lower.dtype) @ lower @ moved.T
        return gradient, (half + half.T) / 2 + np.diag(self.prior_precision), weights / np.sqrt(diagonal)
