"""Rows at one site are replicates only if they are of one depth."""

import numpy as np
import pandas as pd

from undermap.core.errors import InputError
from undermap.options import TableOptions, as_list
from undermap.tables.cells import as_text
from undermap.tables.columns import key, labels
from undermap.tables.depths import columns_of_depth
from undermap.tables.horizons import profile_columns
from undermap.tables.roles import Role, candidates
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
    columns = columns_of_depth(samples)
    predictors = [name for kind in ("covariates", "categorical") for name in as_list(getattr(options, kind, None))]
    if {key(name) for name in predictors} & set(map(key, columns)):
        return samples
    if site_column:
        samples = _without_copies(samples, site_column)
    if not columns:
        return _as_replicates(samples, site_column) if site_column else samples
    named, layers = " and ".join(map(repr, columns)), _layers(samples, columns)
    if layers.nunique() <= 1:
        return samples
    places = pd.Series(samples.lon + 1j * samples.lat)
    shared = places.duplicated(keep=False).to_numpy()
    several = layers[shared].groupby(places[shared].factorize()[0]).transform("nunique").to_numpy() > 1
    if several.sum() > _FEW * len(samples):
        where = samples.place(int(np.flatnonzero(shared)[several.argmax()]))
        raise InputError(f"{where}: the site has rows at several depths, by {named}. {_REMEDY}")
    return samples.noting(f"Rows differ in {named}, and are modelled as one depth. See --interval and --depth.")


def _layers(samples: Samples, columns: list[str]) -> pd.Series:
    """A number for each distinct depth; NaN where a row states none."""
    cells = samples.table[columns].iloc[samples.rows].reset_index(drop=True)
    for column in cells.select_dtypes(exclude="number"):
        cells[column] = as_text(cells[column]).str.lower().str.replace(" |cm", "", regex=True).replace("", None)
    return cells.groupby(columns, sort=False).ngroup()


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
