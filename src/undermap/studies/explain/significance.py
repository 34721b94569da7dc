"""Correlations, their tests with and without spatial autocorrelation, and how far two rankings agree."""

import numpy as np
import pandas as pd
from scipy.sparse import csc_array
from scipy.spatial.distance import cdist
from scipy.special import betainc
from scipy.stats import false_discovery_control

from undermap.core.arrays import Floats

FALSE_DISCOVERY_RATE = 0.05
STRONG = 0.3  # the least |r| that matters: like the least skill, an R² of about 0.1
# Up to 2,000 rows every pair counts. Beyond, a random sample of rows is paired with all the others.
_PAIRS, _FEWEST_ANCHORS, _ANCHORS_AT_ONCE = 4_000_000, 300, 64
TOP = 10


def standardised(values: Floats) -> Floats:
    centred = values - values.mean(axis=0, dtype=np.float64)
    return centred / centred.std(axis=0)


def correlate(first: Floats, second: Floats, xyz: Floats) -> pd.DataFrame:
    """A row for each column of ``first`` with each column of ``second``. None may be constant or incomplete."""
    (n, k), scores = first.shape, standardised(np.hstack([first, second]))
    r = np.clip(scores[:, :k].T @ scores[:, k:] / n, -1, 1).ravel()
    shares, likeness = _correlograms(scores, xyz)
    # Clifford, Richardson and Hémon (1989): the variance of r between independent, autocorrelated fields.
    variance = 1 / n + (1 - 1 / n) * ((likeness[:, :k].T * shares) @ likeness[:, k:]).ravel()
    effective = np.minimum(1 + 1 / np.maximum(variance, 1 / n), n)
    tests = {"p": _p_value(r, n), "effective_n": effective, "p_spatial": _p_value(r, effective)}
    return pd.DataFrame({"n": n, "r": r, **tests})


def adjusted(tests: pd.DataFrame) -> pd.DataFrame:
    """Add Benjamini-Hochberg p-values over all the rows. The spatial one decides what is ``significant``."""
    if tests.empty:
        return tests
    spatial = false_discovery_control(tests["p_spatial"])
    return tests.assign(
        p_adjusted=false_discovery_control(tests["p"]),
        p_spatial_adjusted=spatial,
        significant=spatial < FALSE_DISCOVERY_RATE,
    )


def too_few(tests: pd.DataFrame) -> pd.Series:
    """Where no correlation is shown, yet the 95% interval from the effective n holds one that matters."""
    reach = np.tanh(1.96 / np.sqrt((tests["effective_n"] - 3).clip(lower=1e-9)))
    size = tests["r"].abs()
    return ~tests["significant"] & ((size + reach) / (1 + size * reach) >= STRONG)


def _p_value(r: Floats, n: Floats | int) -> Floats:
    """The two-sided t test, which needs more than two observations."""
    return np.where(n > 2, betainc(np.maximum(n - 2, 1e-9) / 2, 0.5, (1 - r) * (1 + r)), 1.0)


def _correlograms(scores: Floats, xyz: Floats) -> tuple[Floats, Floats]:
    """For each class of distance: its share of all pairs of rows, and each column's correlation between them."""
    n = len(scores)
    anchors = np.random.default_rng(0).permutation(n)[: max(_PAIRS // n, _FEWEST_ANCHORS)]
    step = min(max(_PAIRS // n, 1), _ANCHORS_AT_ONCE)
    # Classes are finest among near neighbours, where the correlation changes fastest. The first is one position.
    quantiles = np.concatenate([np.geomspace(min(2 / n, 0.1), 0.1, 8), np.linspace(0.1, 1, 13)[:-1]])
    edges = np.unique([0, *np.quantile(cdist(xyz, xyz[anchors[:step]]), quantiles)])
    count = len(edges) + 1
    pairs, products = np.zeros(count), np.zeros((count, scores.shape[1]))
    for start in range(0, len(anchors), step):
        own = anchors[start : start + step]
        classes = np.searchsorted(edges, cdist(xyz, xyz[own]))
        cells = (classes + count * np.arange(len(own))).ravel()
        members = csc_array((np.ones(len(cells)), cells, np.arange(n + 1) * len(own)), shape=(count * len(own), n))
        products += np.einsum("akc,ac->kc", (members @ scores).reshape(len(own), count, -1), scores[own])
        pairs += np.bincount(classes.ravel(), minlength=count)
    pairs[0] -= len(anchors)
    products[0] -= np.sum(scores[anchors] ** 2, axis=0)
    return pairs / pairs.sum(), products / np.maximum(pairs, 1)[:, None]


def ranks(strength: pd.Series) -> pd.Series:
    """1 for the strongest; ties share their mean rank."""
    return strength.rank(ascending=False)


def agreement(first: pd.Series, second: pd.Series) -> dict[str, float]:
    """Compare two strengths over the items that both have. With few items, the top is the stronger half."""
    first, second = first.align(second, join="inner")
    top = min(TOP, -(-len(first) // 2))
    first_ranks, second_ranks = ranks(first), ranks(second)
    comparable = first.nunique() > 1 and second.nunique() > 1
    return {
        "top": top,
        "overlap": len(first.nlargest(top).index.intersection(second.nlargest(top).index)),
        "rank_difference": (first_ranks - second_ranks).abs().mean(),
        "rank_correlation": first_ranks.corr(second_ranks) if comparable else np.nan,
    }


def signed_agreement(pooled: pd.Series, local: pd.Series) -> dict[str, float]:
    """The same for correlations, ranked by size, with the changes of sign among the pooled top and among all."""
    pooled, local = pooled.align(local, join="inner")
    found, changed = agreement(pooled.abs(), local.abs()), pooled * local < 0
    top = pooled.abs().nlargest(found["top"]).index
    return found | {"top_sign_changes": int(changed[top].sum()), "sign_changes": int(changed.sum())}
