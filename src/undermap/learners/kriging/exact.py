"""Exact kriging: one factorisation of the samples' covariance, and the rows too extreme for it."""

import numpy as np

from undermap.core.arrays import Flags, Floats
from undermap.features.sites import Sites
from undermap.learners.intrinsics import cholesky, invert_triangle
from undermap.learners.kriging.covariance import Covariance

_STRIP = 512
DEVIATIONS = 6.0
MOST_OUTLIERS = 0.02


class Conditioned:
    """The process given measurements at ``sites``. Its variances need no measured value."""

    def __init__(
        self, covariance: Covariance, sites: Sites, known_noise: Floats | float = 0.0, dtype: type = np.float64
    ) -> None:
        self.covariance, self.sites = covariance, sites
        matrix = covariance.between(sites, sites, lower_only=True, dtype=dtype)
        matrix[np.diag_indices(len(sites))] += covariance.noise + known_noise
        self.whitener = invert_triangle(cholesky(matrix))

    def explained(self, places: Sites) -> Floats:
        """One row a place. The product of two rows is the part of their covariance that the samples remove."""
        cross = self.covariance.between(places, self.sites, dtype=self.whitener.dtype.type)
        # In strips, so that the whitener's empty triangle is skipped.
        strips = [slice(start, start + _STRIP) for start in range(0, len(self.sites), _STRIP)]
        return np.hstack([cross[:, : strip.stop] @ self.whitener[strip, : strip.stop].T for strip in strips])

    def variance(self, places: Sites) -> Floats:
        """Of a new measurement, noise included."""
        explained = self.explained(places)
        return np.maximum(self.covariance.signal_variance - np.vecdot(explained, explained), 0) + self.covariance.noise

    def weights(self, y: Floats, suspects: Flags) -> tuple[Floats, Flags]:
        """The kriging weights, and the outliers (``suspects`` among them), whose weights are zero."""
        precisions = np.einsum("ij,ij->j", self.whitener, self.whitener)
        outliers = np.zeros(len(y), dtype=bool)
        removed = np.empty((0, len(y)))
        # One at a time, because a gross error makes its neighbours look wrong too.
        while True:
            # An outlier's value cancels in theory. Left in, it would swamp the rest in float32.
            kept = np.where(outliers, 0, y).astype(self.whitener.dtype)
            weights = (self.whitener @ kept) @ self.whitener - (removed @ kept) @ removed
            residuals = np.where(outliers, 0, np.abs(weights) / np.sqrt(np.maximum(precisions, 1e-12)))
            if (suspects & ~outliers).any():
                worst = np.flatnonzero(suspects & ~outliers)[0]
            elif outliers.sum() < MOST_OUTLIERS * len(y) and residuals.max() > outlier_limit(residuals[~outliers]):
                worst = residuals.argmax()
            else:
                return np.where(outliers, 0, weights), outliers
            column = self.whitener[worst:, worst] @ self.whitener[worst:] - removed[:, worst] @ removed
            precisions -= column**2 / column[worst]
            removed = np.vstack([removed, column / np.sqrt(column[worst])])
            outliers[worst] = True

    def place_excess(self, excess: Floats) -> tuple[Floats, float]:
        """Divide what extreme rows hold beyond the rest: weights for a part that stays near them, and a constant.

        It stays with them as far as they predict each other. Scattered ones show only that such values occur,
        and so raise the whole map.
        """
        weights = (self.whitener @ excess.astype(self.whitener.dtype)) @ self.whitener
        from_others = excess - weights / np.einsum("ij,ij->j", self.whitener, self.whitener)
        from_others -= from_others.mean()
        local = float(np.clip(excess @ from_others / (from_others @ from_others), 0, 1))
        return local * weights, (1 - local) * float(excess.mean())


def outlier_limit(residuals: Floats) -> float:
    """Six deviations of standardised leave-one-out residuals.

    A gross error inflates the fitted noise until it looks ordinary, so the deviation leaves out the largest few.
    """
    squares = np.sort(residuals**2)
    return DEVIATIONS * float(np.sqrt(squares[: -max(len(squares) // 200, 1)].mean()))
