"""Each dimension against the target: pooled, by dataset, by stratum, and centred within datasets."""

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from undermap.core.arrays import Floats
from undermap.studies.explain.groups import POOLED, Data, Group, listed, stacked, varies
from undermap.studies.explain.rankings import ranks, signed_agreement
from undermap.studies.explain.resampling import bootstrap_intervals
from undermap.studies.explain.significance import adjusted, correlate

METHODS = ("pearson", "spearman")


def correlation_table(data: Data, groups: list[Group], seed: int, notes: list[str]) -> pd.DataFrame:
    parts = [(group, data.X[group.rows].astype(np.float64), data.y[group.rows]) for group in groups]
    datasets = [part for part in parts if part[0].scope == "dataset"]
    if len(datasets) > 1:
        centred = Group("centred", POOLED, np.concatenate([group.rows for group, _, _ in datasets]))
        X = np.concatenate([(X - X.mean(axis=0)) * varies(X) for _, X, _ in datasets])
        parts.append((centred, X, np.concatenate([y - y.mean() for _, _, y in datasets])))
    features, tables, everywhere = np.array(data.features), [], varies(data.X)
    if not everywhere.all():
        notes.append(f"No correlation for {listed(features[~everywhere])}: constant in every row.")
    for group, X, y in parts:
        kept = varies(X)
        if group.scope != "centred" and (everywhere & ~kept).any():
            notes.append(f"No correlation for {listed(features[everywhere & ~kept])} in {group.name}: constant there.")
        if kept.any():
            names = pd.DataFrame({"scope": group.scope, "group": group.name, "feature": features[kept], "n": len(y)})
            tables.append(names.join(_both_methods(X[:, kept], y, data.xyz[group.rows], seed)))
    return stacked(tables)


def _both_methods(X: Floats, y: Floats, xyz: Floats, seed: int) -> pd.DataFrame:
    lower, upper = bootstrap_intervals(X, y, seed)
    tables = []
    for i, (first, second) in enumerate([(X, y), (rankdata(X, axis=0), rankdata(y))]):
        tests = adjusted(correlate(first, second[:, None], xyz)).drop(columns="n")
        r = tests.pop("r")
        table = pd.DataFrame({"lower": lower[i], "upper": upper[i], "rank": ranks(r.abs())}).join(tests)
        tables += [r.rename(METHODS[i]), table.add_prefix(f"{METHODS[i]}_")]
    return pd.concat(tables, axis=1)


def against_pooled(correlations: pd.DataFrame) -> pd.DataFrame:
    by_feature = correlations.set_index("feature")
    pooled = by_feature[by_feature["scope"] == "pooled"]
    return pd.DataFrame(
        {"scope": scope, "group": name, "method": method, **signed_agreement(pooled[method], local[method])}
        for (scope, name), local in by_feature.groupby(["scope", "group"], sort=False)
        for method in METHODS
        if scope != "pooled"
    )


def across_groups(correlations: pd.DataFrame) -> pd.DataFrame:
    """Pearson's r over the datasets, and over the strata. ``combined`` is the mean of Fisher's z, weighted by n - 3."""
    local = correlations[correlations["scope"].isin(["dataset", "stratum"])]
    r, weight = local["pearson"], local["n"] - 3
    z = np.arctanh(r.clip(-1 + 1e-15, 1 - 1e-15))
    table = (
        local.assign(weight=weight, weighted=z * weight, size=r.abs(), positive=r > 0, negative=r < 0)
        .groupby(["scope", "feature"], as_index=False)
        .agg(
            groups=("n", "size"),
            combined=("weighted", "sum"),
            weight=("weight", "sum"),
            mean=("pearson", "mean"),
            mean_absolute=("size", "mean"),
            lowest=("pearson", "min"),
            highest=("pearson", "max"),
            positive=("positive", "sum"),
            negative=("negative", "sum"),
            significant=("pearson_significant", "sum"),
        )
    )
    table["combined"] = np.tanh(table["combined"] / table.pop("weight"))
    return table.assign(same_sign=table[["positive", "negative"]].max(axis=1) == table["groups"])
