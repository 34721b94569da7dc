"""Rankings, and how far two of them agree."""

import numpy as np
import pandas as pd

TOP = 10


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
