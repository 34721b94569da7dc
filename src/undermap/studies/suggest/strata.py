"""A stratified random sample, whose known probabilities let it judge a map without trusting the model."""

import numpy as np
import pandas as pd

from undermap.core.arrays import Floats

STRATUM, STRATUM_SHARE = "stratum", "stratum_share"
_MOST_STRATA, _SAMPLES_A_STRATUM = 8, 6


def stratified(order_by: Floats, errors: Floats, n: int, rng: np.random.Generator) -> pd.DataFrame:
    """``n`` candidates, as the index, in random order.

    Strata are equal shares of the candidates sorted by ``order_by``. Each gets two samples, then more in proportion
    to its expected ``errors`` (Neyman's allocation).
    """
    strata = np.array_split(np.argsort(order_by, kind="stable"), np.clip(n // _SAMPLES_A_STRATUM, 1, _MOST_STRATA))
    sizes, needs = np.array([len(rows) for rows in strata]), np.array([errors[rows].mean() for rows in strata])
    counts = np.full(len(strata), min(n, 2))
    for _ in range(n - counts.sum()):
        counts[np.where(counts < sizes, needs / (counts + 0.5), -1).argmax()] += 1
    shares = sizes / sizes.sum()
    table = pd.DataFrame(
        {
            STRATUM: np.repeat(np.arange(len(strata)) + 1, counts),
            STRATUM_SHARE: np.repeat(shares, counts),
            "weight": np.repeat(shares / counts, counts),
        },
        index=np.concatenate([rng.choice(*pair, replace=False) for pair in zip(strata, counts, strict=True)]),
    )
    return table.iloc[rng.permutation(n)]
