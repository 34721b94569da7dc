"""What the leading dimensions observe: their correlations with covariates, which never enter a forest."""

import numpy as np
import pandas as pd

from undermap.core.arrays import Floats
from undermap.sources.covariates import domain_of
from undermap.studies.explain.groups import FEWEST_ROWS, POOLED, Group, Observations, listed, stacked, varies
from undermap.studies.explain.significance import adjusted, correlate, ranks, signed_agreement

_MOST_CLASSES = 20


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
