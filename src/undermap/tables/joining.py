"""Sites joined to their horizons, or to any other table that shares an identifier."""

from dataclasses import replace

import numpy as np
import pandas as pd

from undermap.core.arrays import Array
from undermap.core.errors import InputError
from undermap.tables.columns import key, labels, list_columns, recognise, require_column
from undermap.tables.samples import Samples
from undermap.tables.sheets import check_size

_IDENTIFIERS = "(site|profile|pedon|point|plot|core|pit|location|station|sample)(id|key|no|code|name)?", ".*(id|key)"


def joined(sites: Samples, horizons: Samples, join_on: str | None) -> tuple[Samples, str]:
    """One row a horizon, with its site's columns and position, and the name of the column that tells sites apart.

    Sites without horizons and horizons without a site keep a row each, and are dropped.
    """
    site_column, horizon_column = _key_columns(sites, horizons, join_on)
    site_keys, horizon_keys = _keys(sites, site_column), _keys(horizons, horizon_column)
    repeated = pd.Series(site_keys).duplicated().to_numpy() & (site_keys != "")
    if repeated.any():
        row = int(repeated.argmax())
        raise InputError(
            f"{sites.name}, row {sites.line_numbers[row]}, column {site_column!r}: {site_keys[row]!r} names an earlier "
            "site too. Give each site one row, or choose another column with --join-on."
        )
    known = np.flatnonzero(site_keys != "")
    site_of = np.append(known, -1)[pd.Index(site_keys[known]).get_indexer(horizon_keys)]
    if (site_of < 0).all():
        raise InputError(
            f"No {horizon_column!r} in {horizons.name} (such as {horizon_keys[0]!r}) is a {site_column!r} in "
            f"{sites.name} (such as {site_keys[0]!r}). Name the shared column with --join-on."
        )
    lone = np.setdiff1d(np.arange(len(site_keys)), site_of)
    site, horizon = np.append(site_of, lone), np.append(np.arange(len(site_of)), np.full(len(lone), -1))
    order = np.argsort(np.where(site < 0, len(site_keys), site), kind="stable")
    site, horizon = site[order], horizon[order]
    check_size(horizons.name, rows=len(site), columns=sites.table.shape[1] + horizons.table.shape[1])

    own = horizons.table.drop(columns=horizon_column)
    clashes = {name: f"{name} of site" for name in sites.table.columns if key(name) in map(key, own.columns)}
    shared = sites.table.rename(columns=clashes)
    lon, lat = np.full((2, len(site_keys) + 1), np.nan)
    lon[sites.rows], lat[sites.rows] = sites.lon, sites.lat
    origins = [(horizons, h) if h >= 0 else (sites, s) for s, h in zip(site.tolist(), horizon.tolist(), strict=True)]
    merged = replace(
        sites,
        name=f"{sites.name} with {horizons.name}",
        table=pd.concat([_rows(shared, site), _rows(own, horizon)], axis=1),
        line_numbers=[table.line_numbers[row] for table, row in origins],
        file_names=[table.name for table, _ in origins],
        rows=np.arange(len(site)),
        lon=lon[site],
        lat=lat[site],
        positions=None if sites.positions is None else _rows(sites.positions, site),
        decimal_mark=sites.decimal_mark if sites.decimal_mark == horizons.decimal_mark else None,
        units_row=sites.units_row | horizons.units_row,
        notes=(*sites.notes, *horizons.notes, f"{horizons.name} was joined to {sites.name} by {site_column}."),
    )
    reasons = pd.Series(sites.dropped | {-1: f"no such site in {sites.name}"}).reindex(site).to_numpy(object, copy=True)
    reasons[pd.isna(reasons) & (horizon < 0)] = f"no rows in {horizons.name}"
    dropped = pd.Series(reasons).dropna().to_dict()
    return replace(merged.without(pd.notna(reasons), ""), dropped=dropped), clashes.get(site_column, site_column)


def _rows(table: pd.DataFrame, rows: Array) -> pd.DataFrame:
    whole = {name: "Int64" for name, dtype in table.dtypes.items() if dtype.kind == "i"}
    return table.astype(whole).reindex(rows).reset_index(drop=True)


def _keys(samples: Samples, column: str) -> Array:
    return labels(replace(samples, rows=np.arange(len(samples.table))), column)


def _key_columns(sites: Samples, horizons: Samples, join_on: str | None) -> tuple[str, str]:
    if join_on is not None:
        left, _, right = join_on.partition("=")
        return require_column(sites, left.strip(), "--join-on"), require_column(
            horizons, (right or left).strip(), "--join-on"
        )
    theirs = {key(name): name for name in horizons.table.columns}
    common = [name for name in sites.table.columns if key(name) in theirs]
    column = recognise(common, *_IDENTIFIERS) or (common[0] if len(common) == 1 else None)
    if column is None:
        raise InputError(
            f"It is not plain which column links {sites.name} ({list_columns(sites.table)}) to {horizons.name} "
            f"({list_columns(horizons.table)}). Name it with --join-on COL, or --join-on SITE_COL=HORIZON_COL."
        )
    return column, theirs[key(column)]
