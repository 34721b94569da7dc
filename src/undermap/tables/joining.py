"""Sites joined to their horizons."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from undermap.core.arrays import Array, Flags, Ints
from undermap.core.errors import InputError
from undermap.tables.columns import key, labels, list_columns, require_column
from undermap.tables.roles import Role, candidates, distinct_texts, looked_at
from undermap.tables.samples import Samples
from undermap.tables.sheets import check_size

_SAME_PLACE = 2.0  # metres
_ROW_NUMBERS = re.compile(r"(f|o|object|row)?id|column\d+|unnamed\d+|index")
_SITE = "(site|prof(ile)?|pedon|point|plot|core|pit|location|station|(bore)?hole|well)(id|key|no|code|name|number)?"
_KEY = Role("join", "--join-on", (_SITE, "sample(id|key|no|code|name)?", ".*(id|key)"))


def joined(sites: Samples, horizons: Samples, join_on: str | None) -> tuple[Samples, str]:
    """One row a horizon, with its site's columns and position, and the name of the column that tells sites apart.

    Sites without horizons and horizons without a site keep a row each, and are dropped.
    """
    site_column, horizon_column = _key_columns(sites, horizons, join_on)
    site_keys, horizon_keys = _keys(sites, site_column), _keys(horizons, horizon_column)
    sites, known = _listed_once(sites, site_keys, site_column)
    site_of = np.append(known, -1)[pd.Index(site_keys[known]).get_indexer(horizon_keys)]
    if (site_of < 0).all():
        raise InputError(
            f"No {horizon_column!r} in {horizons.name} (such as {horizon_keys[0]!r}) is a {site_column!r} in "
            f"{sites.name} (such as {site_keys[0]!r}). Name the shared column with --join-on."
        )
    lone = np.flatnonzero(~np.isin(np.arange(len(site_keys)), site_of))
    site, horizon = np.append(site_of, lone), np.append(np.arange(len(site_of)), np.full(len(lone), -1))
    order = np.argsort(np.where(site < 0, len(site_keys), site), kind="stable")
    site, horizon = site[order], horizon[order]
    check_size(horizons.name, rows=len(site), columns=sites.table.shape[1] + horizons.table.shape[1])

    own = horizons.table.drop(columns=horizon_column)
    clashes = {name: f"{name} of site" for name in sites.table.columns if key(name) in map(key, own.columns)}
    shared = sites.table.rename(columns=clashes)
    lon, lat = np.full((2, len(site_keys) + 1), np.nan)
    lon[sites.rows], lat[sites.rows] = sites.lon, sites.lat
    lines = np.where(horizon >= 0, np.array(horizons.line_numbers)[horizon], np.array(sites.line_numbers)[site])
    told = "".join(f", {name} {text}" for name, text in horizons.reading().file.items())
    merged = replace(
        sites,
        name=f"{sites.name} with {horizons.name}",
        table=pd.concat([_rows(shared, site), _rows(own, horizon)], axis=1),
        line_numbers=lines.tolist(),
        file_names=np.array([sites.name, horizons.name], object)[(horizon >= 0).astype(int)].tolist(),
        rows=np.arange(len(site)),
        lon=lon[site],
        lat=lat[site],
        positions=None if sites.positions is None else _rows(sites.positions, site),
        decimal_mark=sites.decimal_mark if sites.decimal_mark == horizons.decimal_mark else None,
        units_row=sites.units_row | horizons.units_row,
        notes=(*sites.notes, *horizons.notes),
    ).read_as(join=f"{site_column} of {sites.name} to {horizon_column} of {horizons.name}{told}")
    reasons = pd.Series(sites.dropped | {-1: f"no such site in {sites.name}"}).reindex(site).to_numpy(object, copy=True)
    reasons[pd.isna(reasons) & (horizon < 0)] = f"no rows in {horizons.name}"
    own_reasons = pd.Series(horizons.dropped, dtype=object).reindex(horizon).to_numpy(object)
    reasons = np.where(pd.notna(own_reasons), own_reasons, reasons)
    dropped = pd.Series(reasons).dropna().to_dict()
    return replace(merged.without(pd.notna(reasons), ""), dropped=dropped), clashes.get(site_column, site_column)


def _rows(table: pd.DataFrame, rows: Array) -> pd.DataFrame:
    whole = {name: "Int64" for name, dtype in table.dtypes.items() if dtype.kind == "i"}
    return table.astype(whole).reindex(rows).reset_index(drop=True)


def _keys(samples: Samples, column: str) -> Array:
    return labels(replace(samples, rows=np.arange(len(samples.table))), column)


def _listed_once(sites: Samples, keys: Array, column: str) -> tuple[Samples, Ints]:
    """``sites`` less repeats, and the row that stands for each key: its first with a position."""
    if pd.Index(keys).is_unique:
        return sites, np.flatnonzero(keys != "")
    order = np.concatenate([sites.rows, np.setdiff1d(np.arange(len(keys)), sites.rows)])
    standing = order[~pd.Series(keys[order]).duplicated().to_numpy() & (keys[order] != "")]
    own = keys[sites.rows]
    repeats, elsewhere = ~np.isin(sites.rows, standing) & (own != ""), _elsewhere(sites, own)
    if elsewhere.sum() > max(0.25 * len(sites), 5):
        row = int(elsewhere.argmax())
        raise InputError(
            f"{sites.place(row)}, column {column!r}: {own[row]!r} names an earlier site too, as many do. "
            "Give each site its own name, or choose another column with --join-on."
        )
    unclear = pd.Series(own).isin(own[elsewhere]).to_numpy()
    if twice := (repeats & ~unclear).sum():
        sites = sites.noting(f"{twice:,} row(s) of {sites.name} repeat a site at its position. Its first row was used.")
    if unclear.any():
        sites = sites.noting(f"{len(set(own[unclear])):,} site(s) are listed at several positions, and were left out.")
    sites = sites.without(unclear, f"its {column} is listed at several positions")
    return sites.without(repeats[~unclear], "the site is listed twice, and was counted once"), standing


def _elsewhere(sites: Samples, keys: Array) -> Flags:
    """Which kept rows lie apart from the first with their key."""
    index, _ = pd.factorize(keys)
    xyz, first = sites.xyz, np.unique(index, return_index=True)[1]
    return (np.linalg.norm(xyz - xyz[first[index]], axis=1) > _SAME_PLACE) & (keys != "")


def _key_columns(sites: Samples, horizons: Samples, join_on: str | None) -> tuple[str, str]:
    if join_on is not None:
        left, _, right = join_on.partition("=")
        return require_column(sites, left.strip(), "--join-on"), require_column(
            horizons, (right or left).strip(), "--join-on"
        )
    pairs = _plausible_pairs(sites, horizons)
    if len(pairs) > 1:
        links = {pair: _link(sites, horizons, *pair) for pair in pairs}
        most = max((link >= 0).sum() for link in links.values())
        pairs = {pair: rank for pair, rank in pairs.items() if 2 * (links[pair] >= 0).sum() >= most}
    if not pairs:
        raise InputError(
            f"It is not plain which column links {sites.name} ({list_columns(sites.table)}) to {horizons.name} "
            f"({list_columns(horizons.table)}). Name it with --join-on COL, or --join-on SITE_COL=HORIZON_COL."
        )
    best, *others = [pair for pair, rank in pairs.items() if rank == max(pairs.values())]
    for other in others:
        if ((links[best] != links[other]) & (links[best] >= 0) & (links[other] >= 0)).any():
            raise InputError(
                f"{sites.name} and {horizons.name} can be linked in two ways that differ. "
                f"Choose --join-on {'='.join(best)!r} or --join-on {'='.join(other)!r}."
            )
    return max([best, *others], key=lambda pair: (links[pair] >= 0).sum()) if others else best


def _plausible_pairs(sites: Samples, horizons: Samples) -> dict[tuple[str, str], int]:
    """A column of each table, and how surely their names say that they are one identifier."""
    ours, theirs = ({each.column: each.name for each in candidates(table, _KEY)} for table in (sites, horizons))
    by_key = {key(name): name for name in horizons.table.columns}
    common = {name: by_key[key(name)] for name in sites.table.columns if key(name) in by_key}
    named = [name for name in common if not _ROW_NUMBERS.fullmatch(key(name))]
    pairs = {(name, common[name]): ours.get(name, 0) for name in named if name in ours or len(named) == 1}
    for left in ours:
        is_text = not pd.Series(labels(looked_at(sites), left)).str.fullmatch(r"[\d.]*").all()
        for right in theirs:
            # Two columns of numbers match by chance, so their names must vouch for them.
            is_site = key(left) == "id" and re.fullmatch(_SITE, key(right))
            if is_text or is_site or common.get(left) == right:
                pairs.setdefault((left, right), int(is_text))
    is_vouched = any(rank > 1 for rank in pairs.values())
    return pairs if is_vouched else pairs | _by_values(sites, horizons)


def _by_values(sites: Samples, horizons: Samples) -> dict[tuple[str, str], int]:
    """Columns of any name that tell the sites apart, and whose values the horizons repeat."""
    ours, theirs = (
        [name for name, dtype in each.table.dtypes.items() if dtype.kind in "iuO" and dtype.name != "geometry"]
        for each in (sites, horizons)
    )
    wanted = {right: set(distinct_texts(looked_at(horizons), right)[1]) - {""} for right in theirs}
    pairs = {}
    for left in ours:
        keys = set(distinct_texts(sites, left)[1]) - {""}
        if len(keys) <= max(len(sites) / 2, 1):
            continue
        is_text = not all(map(str.isdecimal, keys))
        # Any two counters match, as do a few small numbers.
        is_telling = is_text or (len(keys) > 4 and max(map(int, keys)) > 3 * len(keys))
        for right, values in wanted.items():
            is_namesake = key(left) == key(right) and not _ROW_NUMBERS.fullmatch(key(left))
            if (is_telling or is_namesake) and len(keys & values) > max(0.8 * len(values), min(len(keys) / 2, 100)):
                pairs[str(left), str(right)] = int(is_text)
    return pairs


def _link(sites: Samples, horizons: Samples, site_column: str, horizon_column: str) -> Ints:
    """The site of some of the horizons, or -1 where there is no one place for it."""
    keys = labels(sites, site_column)
    unclear = pd.Series(keys).isin([*set(keys[_elsewhere(sites, keys)]), ""])
    rows = pd.Series(sites.rows, keys)[~unclear.to_numpy()]
    return rows[~rows.index.duplicated()].reindex(labels(looked_at(horizons), horizon_column), fill_value=-1).to_numpy()
