"""What the paper says of the embedding's dimensions: their importance, and the variance of their components."""

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.inspection import permutation_importance

from undermap.core.arrays import Floats
from undermap.studies.temperature_paper.experiment import WITH, Experiment

_SHUFFLES = 5
_MOST_SHUFFLED_ROWS = 20_000


def importance(experiment: Experiment, names: list[str], seed: int) -> pd.DataFrame:
    """The rise in the test rows' RMSE when each input is shuffled among them, the greatest first."""
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(experiment.tested))[:_MOST_SHUFFLED_ROWS]
    found = permutation_importance(
        experiment.runs[WITH].network,
        experiment.training.sites.features[rows],
        experiment.training.y[rows],
        scoring="neg_root_mean_squared_error",
        n_repeats=_SHUFFLES,
        random_state=seed,
    )
    table = pd.DataFrame({"feature": names, "rmse_increase": found.importances_mean, "sd": found.importances_std})
    return table.sort_values("rmse_increase", ascending=False, kind="stable", ignore_index=True)


def components(embeddings: dict[str, Floats]) -> pd.DataFrame:
    """The share of the variance in each principal component of the raw embeddings, for each set of places."""
    tables = []
    for places, vectors in embeddings.items():
        if np.ptp(vectors, axis=0).any():
            shares = PCA(svd_solver="covariance_eigh").fit(vectors.astype(np.float64)).explained_variance_ratio_
            columns = {"component": np.arange(len(shares)) + 1, "share": shares, "cumulative": shares.cumsum()}
            tables.append(pd.DataFrame({"places": places, **columns}))
    return pd.concat(
        tables or [pd.DataFrame(columns=["places", "component", "share", "cumulative"])], ignore_index=True
    )
