"""A kriging prediction as a weighted sum of covariances with fixed sites."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from undermap.core.arrays import Floats
from undermap.features.sites import Sites
from undermap.learners.kriging.covariance import MEAN_VARIANCE, Covariance
from undermap.learners.kriging.feature_sums import gaussian_sums
from undermap.learners.kriging.ground_sums import exponential_sums


class Evaluation(NamedTuple):
    """A prediction, with the distances to the nearest sample if they came free with it."""

    mean: Floats
    feature_distance: Floats | None = None
    ground_distance: Floats | None = None


@dataclass(frozen=True)
class Expansion:
    covariance: Covariance
    sites: Sites
    weights: Floats

    def exactly(self, places: Sites) -> Floats:
        """The plain sum, for a few places."""
        return self.covariance.between(places, self.sites) @ self.weights

    def evaluate(self, places: Sites) -> Evaluation:
        """The same sum, for many places."""
        covariance, sites, weights = self.covariance, self.sites, self.weights
        mean, ground_distance = exponential_sums(
            places.xyz, sites.xyz, weights, covariance.ground_variances, covariance.ground_ranges
        )
        mean += MEAN_VARIANCE * weights.sum()
        feature_distance = None
        if sites.n_embedding:
            term, feature_distance = gaussian_sums(
                places.features, sites.features, sites.n_embedding, weights, covariance.embedding_length
            )
            mean += covariance.embedding_variance * term
        if count := sites.covariates.shape[1]:
            lengths = covariance.covariate_lengths.astype(np.float32)
            term, _ = gaussian_sums(places.covariates / lengths, sites.covariates / lengths, count, weights, 1.0)
            mean += covariance.covariate_variance * term
        return Evaluation(mean, feature_distance, ground_distance)
