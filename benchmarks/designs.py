"""The usual ways to choose sites, as peers for ``suggest``. Both can take account of the samples that exist."""

import numpy as np
from scipy.spatial.distance import cdist


def latin_hypercube(features, fixed, candidates, n, rng, steps=10_000):
    """Conditioned Latin hypercube sampling (Minasny and McBratney, 2006), by simulated annealing."""
    size, dimensions = len(fixed) + n, np.arange(features.shape[1])
    strata = features.argsort(axis=0).argsort(axis=0) * size // len(features)
    wanted = np.corrcoef(features.T)

    def cost(counts, sums, products):
        covariance = products - np.outer(sums, sums) / size
        deviations = np.sqrt(np.diag(covariance))
        return np.abs(counts - 1).sum() + np.abs(covariance / np.outer(deviations, deviations) - wanted).sum()

    order = rng.permutation(candidates)
    rows = np.concatenate([fixed, order[:n]])
    counts = np.array([np.bincount(column, minlength=size) for column in strata[rows].T])
    state = counts, features[rows].sum(axis=0), features[rows].T @ features[rows]
    now = cost(*state)
    for temperature in np.geomspace(5, 0.01, steps):
        crowding = state[0][dimensions, strata[order[:n]]].sum(axis=1)
        out, into = (rng.integers(n) if rng.random() < 0.5 else crowding.argmax()), rng.integers(n, len(order))
        old, new, counts = features[order[out]], features[order[into]], state[0].copy()
        counts[dimensions, strata[order[out]]] -= 1
        counts[dimensions, strata[order[into]]] += 1
        tried = counts, state[1] + new - old, state[2] + np.outer(new, new) - np.outer(old, old)
        if (then := cost(*tried)) - now < -temperature * np.log(rng.random()):
            state, now, order[[out, into]] = tried, then, order[[into, out]]
    return order[:n]


def coverage(features, fixed, candidates, n, rng, starts=5):
    """The candidates nearest to n k-means centres, with the existing samples as centres that do not move."""
    to_fixed = cdist(features, features[fixed], "sqeuclidean").min(axis=1, initial=np.inf)
    tried = []
    for _ in range(starts):
        centres, gaps = [], np.minimum(to_fixed, 1e6)
        for _ in range(n):
            centres.append(features[rng.choice(len(features), p=gaps / gaps.sum())])
            gaps = np.minimum(gaps, ((features - centres[-1]) ** 2).sum(axis=1))
        centres = np.array(centres)
        for _ in range(25):
            squares = (features**2).sum(axis=1)[:, None] - 2 * features @ centres.T + (centres**2).sum(axis=1)
            members = np.eye(n)[squares.argmin(axis=1)] * (squares.min(axis=1) < to_fixed)[:, None]
            centres = (members.T @ features + 1e-9 * centres) / (members.sum(axis=0) + 1e-9)[:, None]
        tried.append((np.minimum(squares.min(axis=1), to_fixed).sum(), centres))
    distances, chosen = cdist(min(tried, key=lambda pair: pair[0])[1], features[candidates]), []
    for row in distances:
        row[chosen] = np.inf
        chosen.append(row.argmin())
    return candidates[chosen]
