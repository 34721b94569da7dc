"""Each dimension against the target, and the leading ones against covariates, which never enter a forest."""

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from undermap.core.arrays import Array, Floats
from undermap.core.compiling import compiled
from undermap.core.running import in_parallel
from undermap.sources.covariates import domain_of
from undermap.studies.explain.groups import FEWEST_ROWS, POOLED, Group, Observations, listed, stacked, varies
from undermap.studies.explain.significance import adjusted, correlate, ranks, signed_agreement

METHODS = ("pearson", "spearman")
RESAMPLES = 500
_RESAMPLES_PER_TASK = 25
_MOST_CLASSES = 20


def correlation_table(data: Observations, groups: list[Group], seed: int, notes: list[str]) -> pd.DataFrame:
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


@compiled(error_model="numpy", fastmath={"reassoc"})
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


def _as_indicators(covariates: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """Each class of a categorical covariate becomes a column of 0 and 1."""
    columns = {}
    for name, values in covariates.items():
        if not isinstance(values.dtype, pd.CategoricalDtype):
            columns[name] = values.astype(np.float64)
            continue
        classes = values.value_counts().index
        if len(classes) > _MOST_CLASSES:
            notes.append(
                f"Only the {_MOST_CLASSES} commonest of the {len(classes):,} classes of {name} are correlated."
            )
        columns |= {
            f"{name} = {label}": (values == label).astype(float).where(values.notna())
            for label in classes[:_MOST_CLASSES]
        }
    return pd.DataFrame(columns)


def covariate_tables(
    data: Observations, leading: list[str], groups: list[Group], notes: list[str]
) -> dict[str, pd.DataFrame]:
    """Within a group, the dimensions' tests are adjusted as one family and the target's as another."""
    covariates = _as_indicators(data.covariates, notes)
    columns = np.column_stack([data.y, data.X[:, [data.features.index(name) for name in leading]]])
    meaning, with_target, skipped = [], [], set[str]()
    for group in groups if len(covariates) else []:
        rows = group.rows
        tests = _pairwise(columns[rows], ["", *leading], covariates.iloc[rows], data.xyz[rows])
        if absent := [name for name in covariates if name not in {*tests.get("covariate", []), *skipped}]:
            where = "" if group.name == POOLED else f" in {group.name}"
            notes.append(
                f"No correlation for {listed(absent)}{where}: constant, or known in fewer than {FEWEST_ROWS} rows."
            )
            skipped |= set(absent if group.name == POOLED else [])
        if len(tests):
            tests.insert(0, "dataset", group.name)
            of_dimensions = adjusted(tests[tests["feature"] != ""])
            meaning.append(of_dimensions.assign(rank=ranks(of_dimensions["r"].abs().groupby(of_dimensions["feature"]))))
            with_target.append(adjusted(tests[tests["feature"] == ""]).drop(columns="feature"))
    table = stacked(meaning)
    return {"meaning": table, "meaning_stability": _stability(table), "covariates": stacked(with_target)}


def _pairwise(columns: Floats, names: list[str], covariates: pd.DataFrame, xyz: Floats) -> pd.DataFrame:
    """Covariates that are known in the same rows are tested together."""
    by_pattern: dict[bytes, list[str]] = {}
    for name, values in covariates.items():
        if values.count() >= FEWEST_ROWS and values.min() < values.max():
            by_pattern.setdefault(values.notna().to_numpy().tobytes(), []).append(name)
    tables = []
    for pattern, members in by_pattern.items():
        known = np.frombuffer(pattern, bool)
        if (kept := varies(columns[known])).any():
            pairs = pd.MultiIndex.from_product([np.array(names)[kept], members]).to_frame(
                False, ["feature", "covariate"]
            )
            tests = correlate(columns[known][:, kept], covariates[members].to_numpy()[known], xyz[known])
            tests.insert(2, "r2", tests["r"] ** 2)
            tables.append(pairs.assign(domain=pairs["covariate"].map(domain_of)).join(tests))
    return stacked(tables)


def _stability(meaning: pd.DataFrame) -> pd.DataFrame:
    if meaning.empty:
        return meaning
    r = {key: part.set_index("covariate")["r"] for key, part in meaning.groupby(["dataset", "feature"], sort=False)}
    return pd.DataFrame(
        {"dataset": dataset, "feature": feature, **signed_agreement(r[POOLED, feature], local)}
        for (dataset, feature), local in r.items()
        if dataset != POOLED and len(local) > 1
    )
