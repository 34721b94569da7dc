"""Soil profiles: horizons weighted by their thickness within one interval of depth."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from undermap.core.arrays import Flags
from undermap.core.errors import InputError
from undermap.options import TableOptions
from undermap.tables.cells import as_text
from undermap.tables.depths import RANGE, bedrock_depths, depth_columns, read_depths
from undermap.tables.measurements import values_of
from undermap.tables.roles import Role, candidates
from undermap.tables.samples import DEPTH_RANGE, Samples
from undermap.tables.units import STOCK_UNITS

ALL_STONES = "the horizon is all stones"  # the reason for which a preset drops one that holds none of a stock

_LABEL = "(id|key|no|code|name)?"
_PEDON = Role("profile", None, (f"(u|user)?(prof(ile)?|pedon){_LABEL}",))
_PROFILE = replace(
    _PEDON, names=(*_PEDON.names, f"(core|pit){_LABEL}", f"(site|point|plot|location){_LABEL}|sourceid|rcasiteid")
)
_BEDROCK = re.compile(r"(?i)(hard |solid )?bed ?rock")
_ROCK = re.compile(r"(\d|I{1,3})? ?R[a-z]?\d?|(?i:r|r[ -](layer|horizon)|(r[ /(-]+)?((bed ?)?rock|fels|roca|roche)\)?)")
_DESIGNATION = Role(
    "horizon",
    None,
    (
        "(soil|master|genetic)?(horizon[te]?|hzn?|hor|layer)(name|code|type|symbol|master|des(i?gn?|ignation))?"
        "|(model)?des(i?gn?|ignation)|hzdusd|hzdtxt",
    ),
)
_REMARK = Role("remark", None, ("material|texture|description|remarks?|notes?|comments?",))


def parse_interval(interval: object) -> tuple[float, float]:
    text = "-".join(map(str, interval)) if isinstance(interval, tuple | list) else str(interval)
    match = RANGE.fullmatch(text.strip().lower())
    if match and {match[2], match[4]} <= {None, "cm"}:
        top, bottom = (float(match[end].replace(",", ".")) for end in (1, 3))
        if 0 <= top < bottom:
            return top, bottom
    raise InputError(f"--interval takes a top and a bottom in cm, such as 0-30, not {interval!r}.")


def interval_label(interval: object) -> str | None:
    return None if interval is None else "{:g}-{:g}".format(*parse_interval(interval))


def over_interval(every: Samples, measured: Samples, site_column: str | None, options: TableOptions) -> Samples:
    """One sample a profile, standing at the row of its first horizon within the interval.

    ``measured`` is what a preset kept of ``every`` horizon. A profile that does not cover the interval is dropped
    once, at the horizon that is to blame if there is one; the other rows of any profile are neither kept nor dropped.
    """
    low, high = parse_interval(options.interval)
    if not len(every):
        return measured
    has_value = np.isin(every.rows, measured.rows)
    depths = read_depths(every, depth_columns(every, options.depth), options.depth_units, has_value)
    rows = pd.DataFrame(
        {"profile": _profiles(every, site_column), "row": every.rows, "top": depths.top, "bottom": depths.bottom}
    )
    is_stock = measured.units == STOCK_UNITS
    layers = rows[has_value].assign(value=values_of(measured), error=0.0 if measured.error is None else measured.error)
    layers = layers[layers["bottom"] > layers["top"]]
    samples = measured.read_as(horizons=depths.told)
    floor = pd.Series(np.nan, rows.index)
    if is_stock and (stated := bedrock_depths(every, depths.units)):
        samples = samples.read_as(bedrock=stated[0])
        floor = pd.Series(stated[1], rows.index).groupby(rows["profile"]).transform("min")
        floor = floor.mask((floor == 0) & rows["profile"].isin(layers["profile"]))  # There, 0 stands for none.
    under = floor[layers.index]
    buried = layers.loc[(layers["top"] >= under) & (layers["value"] > 0) & (under < high), "profile"]
    layers = layers.assign(bottom=np.fmin(layers["bottom"], under))[~(layers["top"] >= under)]
    if is_stock and not options.stock:  # One that was worked out from contents is already that of one centimetre.
        layers[["value", "error"]] = layers[["value", "error"]].div(layers["bottom"] - layers["top"], axis=0)
    reasons = pd.Series(measured.dropped, dtype=object).reindex(every.rows[~has_value])
    if is_stock:
        rock = _rock(every, rows, layers, reasons, floor)
        reasons, rock = reasons.drop(rock["row"], errors="ignore"), rock[rock["bottom"] > rock["top"]]
        layers = pd.concat([layers, rock])
        if count := rock.loc[(rock["top"] < high) & (rock["bottom"] > low), "profile"].nunique():
            samples = samples.noting(f"{count:,} profile(s) reach rock within the interval, and it holds no stock.")
    totals = _totals(layers, low, high, depths.step)
    totals.loc[totals.index.isin(buried), "fault"] = "the profile has a measured horizon below its bedrock"
    usable = totals[totals["fault"] == ""].set_index("row").sort_index()

    dropped = every.dropped | _listed(rows, totals["fault"], reasons, depths.faults, measured, low, high)
    divisor = 1.0 if is_stock else high - low
    how = "summed" if is_stock else "averaged by thickness"
    profiles = rows["profile"].nunique()
    samples = samples.read_as(
        **{DEPTH_RANGE: f"{rows['top'].min():g} to {rows['bottom'].max():g} cm"},
        profiles=f"{profiles:,}, of {len(rows):,} horizon(s) in all",
        interval=f"as {'a stock' if is_stock else 'the mean'} over {low:g}-{high:g} cm",
    )
    kept = every.without(~np.isin(every.rows, usable.index), "")
    return replace(
        samples,
        **{name: getattr(kept, name) for name in ("rows", "lon", "lat", "year", "embeddings")},
        target=usable["value"].to_numpy() / divisor,
        error=None if samples.error is None else np.sqrt(usable["variance"].to_numpy()) / divisor,
        dropped={row: reason for row, reason in dropped.items() if row not in usable.index},
        bounds=(samples.bounds[0], np.inf) if is_stock else samples.bounds,
    ).noting(f"Horizons were {how} over {low:g}-{high:g} cm, for {len(usable):,} of {profiles:,} profiles.")


def _listed(
    rows: pd.DataFrame,
    faults: pd.Series,
    reasons: pd.Series,
    slips: pd.Series,
    measured: Samples,
    low: float,
    high: float,
) -> dict[int, str]:
    """From the profiles' ``faults``, a preset's ``reasons`` for dropping horizons, and ``slips`` in their depths."""
    slips = slips[slips.index.isin(measured.rows)]
    causes = pd.concat([reasons[reasons != f"no value of {measured.target_name}"], slips])  # A blank is a plain gap.
    blamed = rows.loc[causes.index].sort_index()
    ends = blamed[["top", "bottom"]]
    blamed = blamed[~((ends.max(axis=1, skipna=False) <= low) | (ends.min(axis=1) >= high))].drop_duplicates("profile")

    first = rows["profile"].drop_duplicates()
    first = first[~first.isin(blamed["profile"])]
    unmeasured = reasons.reindex(first.index[~first.isin(rows.loc[measured.rows, "profile"])])
    listed = first.map(faults).astype(object).fillna(unmeasured)
    listed = listed.fillna(f"the profile has no complete horizon within {low:g}-{high:g} cm")
    return listed[listed != ""].to_dict() | causes.loc[blamed.index].to_dict() | slips.to_dict()


def profile_columns(samples: Samples, site_column: str | None) -> list[str]:
    """Those that tell the profiles at one place apart. A joined site may have several."""
    found = [each.column for each in candidates(samples, _PEDON if site_column else _PROFILE) if each.suitable]
    return list(dict.fromkeys(([site_column] if site_column else []) + found[:1]))


def _profiles(samples: Samples, site_column: str | None) -> pd.Series:
    """The profile of each kept row, by position in the table: rows of one place, year and name."""
    parts = [samples.lon, samples.lat] + ([] if samples.year is None else [samples.year])
    for column in profile_columns(samples, site_column):
        names, distinct = as_text(samples.table[column].iloc[samples.rows]).factorize()
        if column == site_column or len(distinct) < len(names):
            parts.append(names)
    keys = pd.DataFrame(dict(enumerate(parts)), index=samples.rows)
    return keys.groupby(list(keys.columns), sort=False).ngroup()


def _rock(
    every: Samples, rows: pd.DataFrame, layers: pd.DataFrame, reasons: pd.Series, floor: pd.Series
) -> pd.DataFrame:
    """Layers that hold nothing: rock without a measurement, and all that lies beneath a profile that ends in rock."""
    value = layers["value"].reindex(rows.index)
    is_rock = (_says(every, _DESIGNATION, _ROCK) | _says(every, _REMARK, _BEDROCK)) & ~(value > 0)
    empty = (is_rock | rows.index.isin(reasons.index[reasons == ALL_STONES])) & value.isna()
    start = rows[["top", "bottom"]].max(axis=1)
    deepest = start.groupby(rows["profile"]).transform("max")
    beneath = np.fmin(start.where(is_rock), floor).where(start == deepest)
    bedrock = rows.assign(top=beneath, bottom=np.inf).dropna().drop_duplicates("profile")
    empty = rows[(empty & (rows["bottom"] > rows["top"])) | (rows["top"] >= floor)]
    return pd.concat([empty.assign(bottom=np.fmin(empty["bottom"], floor[empty.index])), bedrock]).assign(
        value=0.0, error=0.0
    )


def _says(samples: Samples, role: Role, pattern: re.Pattern[str]) -> Flags:
    found = np.zeros(len(samples), bool)
    for each in candidates(samples, role):
        index, texts = as_text(samples.table[each.column].iloc[samples.rows]).factorize()
        found |= np.array([bool(pattern.fullmatch(text)) for text in texts], bool)[index]
    return found


def _totals(horizons: pd.DataFrame, low: float, high: float, step: float) -> pd.DataFrame:
    """Each profile's integral over the interval, its variance, and why it cannot be used, if so."""
    inside = horizons[(horizons["bottom"] > low) & (horizons["top"] < high)]
    layers = inside.groupby(["profile", "top", "bottom"], as_index=False).agg(  # Replicates are averaged.
        value=("value", "mean"), error=("error", "mean"), row=("row", "min")
    )
    above = layers.groupby("profile")["bottom"].shift()
    gap = (layers["top"] - above).round(6)
    top = layers["top"].mask(gap.between(0, step), above).clip(lower=low)
    thickness = layers["bottom"].clip(upper=high) - top
    layers = layers.assign(
        value=layers["value"] * thickness, variance=(layers["error"] * thickness) ** 2, thickness=thickness
    )
    by_profile = layers.assign(overlaps=gap < 0).groupby("profile")
    totals = by_profile[["value", "variance", "thickness", "overlaps"]].sum().assign(row=by_profile["row"].first())
    interval = f"{low:g}-{high:g} cm"
    faults = {
        "the profile's horizons overlap": totals["overlaps"] > 0,
        f"the profile is too shallow for {interval}": by_profile["bottom"].max() < high - 1e-6,
        f"the profile has a gap within {interval}": totals["thickness"] < high - low - 1e-6,
    }
    return totals.assign(fault=np.select(list(faults.values()), list(faults), ""))
