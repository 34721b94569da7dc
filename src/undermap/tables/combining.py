"""Several tables as one: stacked, or sites joined to their horizons."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from undermap.core.arrays import Array, State
from undermap.core.errors import InputError
from undermap.tables.columns import key, labels, list_columns, recognise, require_column
from undermap.tables.measurements import PER_CENT
from undermap.tables.positions import every_position, geometry_name
from undermap.tables.samples import Samples
from undermap.tables.sheets import check_size
from undermap.tables.years import filled_years

_POSITION_DECIMALS = 5  # about a metre
_IDENTIFIERS = "(site|profile|pedon|point|plot|core|pit|location|station|sample)(id|key|no|code|name)?", ".*(id|key)"


def combined(parts: list[Samples]) -> Samples:
    """The rows of every part in turn. A measurement that an earlier table also holds is counted once."""
    units = next((part.units for part in parts if part.units), None)
    parts = [_in_units(part, units) for part in parts]
    starts = np.cumsum([0] + [len(part.table) for part in parts[:-1]]).tolist()
    marks = {part.decimal_mark for part in parts}
    files = np.concatenate([np.full(len(part), part.name, object) for part in parts])
    samples = Samples(
        name=" and ".join(part.name for part in parts),
        table=_stacked_tables(parts),
        line_numbers=[line for part in parts for line in part.line_numbers],
        rows=np.concatenate([part.rows + start for part, start in zip(parts, starts, strict=True)]),
        target_name=parts[0].target_name,
        depth_name=parts[0].depth_name,
        units=units,
        bounds=(min(part.bounds[0] for part in parts), max(part.bounds[1] for part in parts)),
        embedding_origin=_origin(parts),
        coordinate_step=max(part.coordinate_step for part in parts),
        dropped={
            row + start: why for part, start in zip(parts, starts, strict=True) for row, why in part.dropped.items()
        },
        notes=tuple(f"{part.name}: {note}" for part in parts for note in part.notes),
        file_names=[name for part in parts for name in part.file_names or [part.name] * len(part.table)],
        positions=pd.concat(map(every_position, parts), ignore_index=True),
        decimal_mark=marks.pop() if len(marks) == 1 else None,
        censored=parts[0].censored,
        **{field: _stacked(parts, field, np.nan) for field in ("lon", "lat", "target", "depth", "error", "embeddings")},
        group=_stacked(parts, "group", ""),
        dataset=files
        if (datasets := _stacked(parts, "dataset", "")) is None
        else np.where(datasets == "", files, datasets),
    )
    if samples.depth is not None and (lacking := [part.name for part in parts if part.depth is None]):
        raise InputError(f"{lacking[0]} has no depths, and the other tables do. Name their column with --depth.")
    if (years := _stacked(parts, "year", np.nan)) is not None:
        samples = filled_years(samples, years.astype(float), "their table")
    return samples if samples.target is None else _without_duplicates(samples, files)


def _in_units(part: Samples, units: str | None) -> Samples:
    if part.units is None or part.target is None or part.units.replace(" ", "") == str(units).replace(" ", ""):
        return part
    if part.units not in PER_CENT or units not in PER_CENT:
        raise InputError(f"{part.name} is in {part.units}, but an earlier table is in {units}. Convert one of them.")
    factor = PER_CENT[part.units] / PER_CENT[units]
    part = replace(part, target=part.target * factor, error=None if part.error is None else part.error * factor)
    part = replace(part, bounds=(part.bounds[0] * factor, part.bounds[1] * factor))
    return part.noting(f"{part.target_name} was converted from {part.units} to {units}.")


def _stacked(parts: list[Samples], field: str, gap: object) -> Any:
    arrays = [getattr(part, field) for part in parts]
    model = next((array for array in arrays if array is not None), None)
    if model is None:
        return None
    dtype = float if model.dtype.kind == "i" else model.dtype
    return np.concatenate(
        [
            np.full((len(p), *model.shape[1:]), gap, dtype) if a is None else a
            for p, a in zip(parts, arrays, strict=True)
        ]
    )


def _stacked_tables(parts: list[Samples]) -> pd.DataFrame:
    """Columns that differ only in case or punctuation become one, spelled as in the first table that has it."""
    spellings: dict[str, str] = {}
    tables = []
    for part in parts:
        table = pd.DataFrame(part.table.drop(columns=geometry_name(part.table) or []))
        keys = table.columns.map(key)
        tables.append(
            table.rename(columns={c: spellings.setdefault(key(c), c) for c in table.columns[~keys.duplicated(False)]})
        )
    return pd.concat(tables, ignore_index=True)


def _origin(parts: list[Samples]) -> State | None:
    origins = {part.name: part.embedding_origin for part in parts if part.embeddings is not None}
    known = {name: origin for name, origin in origins.items() if origin}
    widths = {part.embeddings.shape[1] for part in parts if part.embeddings is not None}
    if len(widths) > 1 or len({tuple(origin["scales"]) for origin in known.values()}) > 1:
        raise InputError(
            f"The embeddings in {' and '.join(origins)} are of different scales. "
            "Run undermap sample on each again, with one --scale."
        )
    if not known or len(known) < len(origins):
        return None
    sources = sorted({origin["source"] for origin in known.values()})
    return {"source": ", ".join(sources), "scales": next(iter(known.values()))["scales"]}


def _without_duplicates(samples: Samples, files: Array) -> Samples:
    assert samples.target is not None
    keys = [samples.lon.round(_POSITION_DECIMALS), samples.lat.round(_POSITION_DECIMALS), samples.target.round(6)]
    keys += [] if samples.depth is None else [samples.depth.round(1)]
    first = pd.Series(np.arange(len(samples))).groupby(keys).transform("first").to_numpy()
    repeated = files != files[first]
    if not repeated.any():
        return samples
    reasons = {
        int(row): f"a duplicate of a row in {name}"
        for row, name in zip(samples.rows[repeated], files[first][repeated], strict=True)
    }
    note = f"{len(reasons):,} rows are duplicates of rows in an earlier table (same position and value), counted once."
    return replace(samples.without(repeated, ""), dropped=samples.dropped | reasons).noting(note)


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
