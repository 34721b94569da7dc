"""Rows at one site are replicates only if they are of one depth."""

import re

import numpy as np
import pandas as pd

from undermap.core.arrays import Array, Flags
from undermap.core.errors import InputError
from undermap.options import TableOptions, as_list
from undermap.tables.cells import as_text
from undermap.tables.columns import key, labels
from undermap.tables.combining import POSITION_DECIMALS
from undermap.tables.depths import columns_of_depth, holds_layers
from undermap.tables.horizons import profile_columns
from undermap.tables.roles import Role, candidates, looked_at
from undermap.tables.samples import Samples

_FEW = 0.02  # of the rows: so few at a shared position are neighbours or slips, not the survey's design
_REPLICATE = Role(
    "replicate", None, ("(rep|replicate|repetition|replication|duplicate|subsample|core)(id|no|number)?",)
)
_REMEDY = (
    "Add --interval, such as --interval 0-30, to weight them by thickness, or --depth to model each at its own depth, "
    "or choose one depth with --where."
)


def at_one_depth(samples: Samples, site_column: str | None, options: TableOptions) -> Samples:
    """``samples``, which are to be modelled without depth, unless that would pool the layers of their sites."""
    columns = columns_of_depth(samples) or _unnamed_layers(samples)
    if _are_predictors(columns, options):
        return samples
    if site_column:
        samples = _without_copies(samples, site_column)
    if not columns:
        return _as_replicates(samples, site_column) if site_column else samples
    named = " and ".join(map(repr, columns))
    repeats = (np.diff(np.sort(samples.lon + np.pi * samples.lat)) == 0).sum()  # Far quicker than comparing pairs.
    # Where hardly a position repeats, some of the rows are enough to show that depths differ.
    if 2 * repeats > _FEW * len(samples) or _layers(looked_at(samples), columns).nunique() <= 1:
        if (layers := _layers(samples, columns)).nunique() <= 1:
            return samples
        if (several := _at_several(samples.lon + 1j * samples.lat, layers)).sum() > _FEW * len(samples):
            where = samples.place(int(several.argmax()))
            raise InputError(f"{where}: the site has rows at several depths, by {named}. {_REMEDY}")
    return samples.noting(f"Rows differ in {named}, and are modelled as one depth. See --interval and --depth.")


def across_tables(parts: list[Samples], options: TableOptions) -> list[Samples]:
    """``parts``, each of one depth at a site, unless together they would pool a site's layers."""
    found = [(part, columns) for part in parts if len(part) and (columns := columns_of_depth(part))]
    found = [(part, columns) for part, columns in found if not _are_predictors(columns, options)]
    if len(found) < 2 or (layers := pd.concat([_layers(*each) for each in found], ignore_index=True)).nunique() <= 1:
        return parts
    places = np.concatenate([(part.lon + 1j * part.lat).round(POSITION_DECIMALS) for part, _ in found])
    named = " and ".join(dict.fromkeys(repr(column) for _, columns in found for column in columns))
    if _at_several(places, layers).sum() > _FEW * len(places):
        raise InputError(
            f"{' and '.join(part.name for part, _ in found)} hold the same sites at different depths, by {named}. "
            "Fit one table at a time, or add --depth to model each row at its own depth, or put them in one table "
            "and add --interval, such as --interval 0-30."
        )
    return [*parts[:-1], parts[-1].noting(f"The tables differ in {named}, and are modelled as one depth.")]


def _are_predictors(columns: list[str], options: TableOptions) -> bool:
    predictors = [name for kind in ("covariates", "categorical") for name in as_list(getattr(options, kind, None))]
    return bool(set(map(key, predictors)) & set(map(key, columns)))


def _unnamed_layers(samples: Samples) -> list[str]:
    """A column of ranges that differ within a site. Those of slope or of age would not."""
    textual = (name for name, dtype in samples.table.dtypes.items() if dtype.kind not in "biufM")
    for column in (name for name in textual if f"{name} [2]" not in samples.table and holds_layers(samples, str(name))):
        if _at_several(samples.lon + 1j * samples.lat, _layers(samples, [str(column)])).any():
            return [str(column)]
    return []


def _at_several(places: Array, layers: pd.Series) -> Flags:
    several = pd.Series(places).duplicated(keep=False).to_numpy(copy=True)
    several[several] = layers[several].groupby(pd.factorize(places[several])[0]).transform("nunique") > 1
    return several


def _layers(samples: Samples, columns: list[str]) -> pd.Series:
    """Each row's depth, spelled as 0-10 whether it has two columns or one; NaN where a row states none."""
    cells = samples.table[columns].iloc[samples.rows].reset_index(drop=True)
    index = cells.groupby(columns, sort=False, dropna=False).ngroup().to_numpy()
    distinct = cells.iloc[np.unique(index, return_index=True)[1]]
    texts = [as_text(distinct[name]).str.lower().str.replace(r" |cm|[.,]0+\b", "", regex=True) for name in columns]
    spelled = [
        re.sub("[–—]|to(?=\\d)", "-", "-".join(ends)) if all(ends) else None for ends in zip(*texts, strict=True)
    ]
    return pd.Series(pd.Categorical(spelled)[index])


def _without_copies(samples: Samples, site_column: str) -> Samples:
    repeated = pd.Series(labels(samples, site_column)).duplicated(keep=False).to_numpy(copy=True)
    repeated[repeated] = samples.table.iloc[samples.rows[repeated]].astype(str).duplicated()
    return samples.without(repeated, "a copy of an earlier row")


def _as_replicates(samples: Samples, site_column: str) -> Samples:
    """A joined table is one of horizons, unless something else tells a site's rows apart."""
    columns = profile_columns(samples, site_column) + [each.column for each in candidates(samples, _REPLICATE)]
    keys = pd.DataFrame({column: labels(samples, column) for column in columns}).assign(_year=samples.year)
    several = keys.duplicated(keep=False).sum()
    if several > _FEW * len(samples):
        raise InputError(
            f"Sites in {samples.name} have several horizons. {_REMEDY} If the rows are replicates, number them in a "
            "column called replicate."
        )
    note = f"{several:,} rows share their site, and were taken as replicates. See --interval and --depth."
    return samples.noting(note) if several else samples
