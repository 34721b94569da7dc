"""The rows under study, and their division into datasets and strata."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from undermap.core.arrays import Array, Flags, Floats, Ints
from undermap.core.embedding import EMBEDDING
from undermap.features.overlay import Overlay
from undermap.tables.columns import labels
from undermap.tables.measurements import values_of

POOLED = "all"
FEWEST_ROWS = 10
_MOST_NAMED = 8


@dataclass(frozen=True)
class Observations:
    """Labels are text, with "" for none. Covariates are NaN where missing."""

    X: Floats
    y: Floats
    xyz: Floats
    features: list[str]
    covariates: pd.DataFrame = field(default_factory=pd.DataFrame)
    dataset: Array | None = None
    stratum: Array | None = None
    held_together: Array | None = None
    depth: Floats | None = None  # if it varies; only the rival that skill is measured against uses it
    in_logs: bool = False  # whether skill is judged in logarithms

    @classmethod
    def of(cls, overlay: Overlay, stratum_column: str | None, *, in_logs: bool) -> Observations:
        samples, names = overlay.samples, EMBEDDING.columns(overlay.predictors.recipe.scales)
        strata = None if stratum_column is None else labels(samples, stratum_column)
        return cls(
            overlay.embeddings,
            values_of(samples),
            samples.xyz,
            names,
            overlay.covariate_table(),
            samples.dataset,
            strata,
            samples.group,
            samples.depth if samples.depth is not None and varies(samples.depth) else None,
            in_logs and bool(values_of(samples).min() > 0),
        )


class Group(NamedTuple):
    scope: str  # pooled, dataset, stratum or centred
    name: str
    rows: Ints

    def __str__(self) -> str:
        return "the pooled rows" if self.scope == "pooled" else self.name


def labelled_groups(scope: str, labels: Array | None) -> list[Group]:
    """The largest first."""
    if labels is None:
        return []
    rows_of = pd.Series(labels).groupby(labels).indices
    groups = [Group(scope, str(name), rows) for name, rows in rows_of.items() if name != ""]
    return sorted(groups, key=lambda group: (-len(group.rows), group.name))


def usable(groups: list[Group], y: Floats, fewest: int, purpose: str, notes: list[str]) -> list[Group]:
    """The groups that are large enough and whose target varies. The others are named in ``notes``."""
    small = [group for group in groups if len(group.rows) < fewest]
    large = [group for group in groups if len(group.rows) >= fewest]
    if small:
        named = listed(f"{group.name} ({len(group.rows)})" for group in small)
        notes.append(f"No {purpose} by {small[0].scope} for {named}: fewer than {fewest} rows.")
    if constant := [group.name for group in large if not varies(y[group.rows])]:
        notes.append(f"No {purpose} by {large[0].scope} for {listed(constant)}: the target is constant there.")
    return [group for group in large if group.name not in constant]


def varies(values: Floats) -> Flags:
    return np.ptp(values, axis=0) > 0


def listed(names: Iterable[str]) -> str:
    names = list(names)
    if len(names) > _MOST_NAMED:
        names = [*names[: _MOST_NAMED - 1], f"{len(names) - _MOST_NAMED + 1:,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def stacked(tables: Iterable[pd.DataFrame]) -> pd.DataFrame:
    tables = [table for table in tables if len(table)]
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()


def describe_target(y: Floats, groups: list[Group]) -> pd.DataFrame:
    def describe(values: Floats) -> dict[str, float]:
        spread = values.std(ddof=1) if len(values) > 1 else np.nan
        quartiles = dict(
            zip(("min", "q25", "median", "q75", "max"), np.percentile(values, range(0, 101, 25)), strict=True)
        )
        return {"n": len(values), "mean": values.mean(), "sd": spread, **quartiles}

    return pd.DataFrame([{"dataset": group.name, **describe(y[group.rows])} for group in groups])


def count_strata(stratum: Array | None, groups: list[Group]) -> pd.DataFrame:
    """The rows of each stratum in each of ``groups``."""
    if stratum is None:
        return pd.DataFrame()
    counts = [pd.Series(stratum[group.rows]).value_counts().drop("", errors="ignore") for group in groups]
    return stacked(
        pd.DataFrame({"dataset": group.name, "stratum": count.index, "n": count.to_numpy()})
        for group, count in zip(groups, counts, strict=True)
    )
