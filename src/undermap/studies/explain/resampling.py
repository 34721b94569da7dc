"""Bootstrap intervals of Pearson's and Spearman's correlations."""

import numpy as np
from numba import njit

from undermap.core.arrays import Array, Floats
from undermap.core.running import in_parallel

RESAMPLES = 500
_RESAMPLES_PER_TASK = 25


def bootstrap_intervals(X: Floats, y: Floats, seed: int) -> Floats:
    """The 2.5th and 97.5th percentiles, indexed by bound, method (Pearson, Spearman) and column of ``X``."""
    values = np.ascontiguousarray(np.column_stack([y, X]).T, dtype=np.float64)
    levels = np.array([np.unique(column, return_inverse=True)[1] for column in values], dtype=np.uint32)
    n = len(y)

    def resample(first: int) -> Floats:
        random, found = np.random.default_rng([seed, first]), np.empty((_RESAMPLES_PER_TASK, 2, X.shape[1]))
        for result in found:
            rows, counts = np.unique(random.integers(n, size=n), return_counts=True)
            work = np.empty((4, len(rows)))
            _correlations(values, levels, rows.astype(np.uint32), counts / n, np.empty(n), work, result)
        return found

    found = np.concatenate(list(in_parallel(resample, range(0, RESAMPLES, _RESAMPLES_PER_TASK))))
    # A resample in which a column happens to be constant has no correlation, and is passed over.
    return np.nanpercentile(np.clip(found, -1, 1), [2.5, 97.5], axis=0)


@njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc"})
def _correlations(
    values: Array, levels: Array, rows: Array, weights: Array, ranks: Array, work: Array, out: Array
) -> None:
    """Each column against the first, on weighted rows. Ranks are taken afresh, by counting, with ties averaged."""
    for column in range(len(values)):
        level_of, top = levels[column], 0
        ranks[:] = 0
        for i in range(len(rows)):
            ranks[level_of[rows[i]]] += weights[i]
            top = max(top, level_of[rows[i]])
        below = 0.0
        for level in range(top + 1):
            ranks[level], below = below + ranks[level] / 2, below + ranks[level]
        plain, ranked = (work[0], work[1]) if column == 0 else (work[2], work[3])
        # Measured from the first row, a constant column is exactly zero.
        for i in range(len(rows)):
            plain[i] = values[column, rows[i]] - values[column, rows[0]]
            ranked[i] = ranks[level_of[rows[i]]] - ranks[level_of[rows[0]]]
        for method in range(2 if column else 0):
            a, b = work[method], work[2 + method]
            mean_a = mean_b = aa = bb = ab = 0.0
            for i in range(len(rows)):
                weighted_a, weighted_b = weights[i] * a[i], weights[i] * b[i]
                mean_a, mean_b = mean_a + weighted_a, mean_b + weighted_b
                aa, bb, ab = aa + weighted_a * a[i], bb + weighted_b * b[i], ab + weighted_a * b[i]
            out[method, column - 1] = (ab - mean_a * mean_b) / np.sqrt((aa - mean_a**2) * (bb - mean_b**2))
