"""Soil profiles: horizons weighted by their thickness within one interval of depth."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from undermap.core.arrays import Floats
from undermap.core.errors import InputError
from undermap.options import TableOptions, as_list
from undermap.tables.cells import BLANK
from undermap.tables.columns import find_column, labels, list_columns, numbers, recognise, refuse_cells, require_column
from undermap.tables.measurements import LENGTH, STOCK_UNITS, stated_unit, values_of
from undermap.tables.samples import Samples

_AROUND = "(horizon|hzn?|hor|layer|sample|depth|dep|tiefe|limit|boundary){0,2}"
_TOP = f"{_AROUND}(top|upper|from|von|oben){_AROUND}(cm|mm|m|inches)?|(mindepth|depthmin)(cm|m)?|hzdeptr?"
_BOTTOM = f"{_AROUND}(bottom|bot|base|lower|to|bis|unten){_AROUND}(cm|mm|m|inches)?|(maxdepth|depthmax)(cm|m)?|hzdepbr?"
_RANGES = ".*(depth|tiefe|profondeur|profundidad|interval).*", "(layer|horizon)(cm)?"
_RANGE = r"^(-?\d+(?:[.,]\d+)?) ?(?:cm|m)? ?(?:[-–—_/]|to|bis|a|à) ?(\d+(?:[.,]\d+)?) ?([a-z]*)$"
_PROFILES = "(profile|pedon|core|pit)(id|key|no|code|name)?", "(site|point|plot|location)(id|key|no|code|name)?"
_TOUCHING = 1.0  # cm: horizons written as 0-10 and 11-20 leave no gap


def parse_interval(interval: object) -> tuple[float, float]:
    text = "-".join(map(str, interval)) if isinstance(interval, tuple | list) else str(interval)
    match = re.match(_RANGE, text.strip().lower())
    if match and match[3] in ("", "cm"):
        top, bottom = (float(part.replace(",", ".")) for part in match.groups()[:2])
        if 0 <= top < bottom:
            return top, bottom
    raise InputError(f"--interval takes a top and a bottom in cm, such as 0-30, not {interval!r}.")


def interval_label(interval: object) -> str | None:
    return None if interval is None else "{:g}-{:g}".format(*parse_interval(interval))


def profile_numbers(samples: Samples, site_column: str | None) -> pd.Series:
    """The profile of each kept row, by position in the table: rows of one place, year and site name."""
    parts = [samples.lon, samples.lat] + ([] if samples.year is None else [samples.year])
    if column := site_column or recognise(samples.table.columns, *_PROFILES):
        names = labels(samples, column)
        if site_column or len(set(names)) < len(names):
            parts.append(names)
    keys = pd.DataFrame(dict(enumerate(parts)), index=samples.rows)
    return keys.groupby(list(keys.columns), sort=False).ngroup()


def over_interval(samples: Samples, profiles: pd.Series, options: TableOptions) -> Samples:
    """One sample a profile, standing at the row of its first horizon within the interval.

    ``profiles`` dates from before horizons without a value were dropped. A profile that does not cover the interval
    is dropped once; the other rows of any profile are neither kept nor dropped.
    """
    low, high = parse_interval(options.interval)
    samples, top, bottom = _depths(samples, options)
    is_stock = samples.units == STOCK_UNITS
    # A stock that was worked out from contents is already that of one centimetre.
    per_centimetre = 1 / (bottom - top) if is_stock and not options.stock else 1.0
    error = 0.0 if samples.error is None else samples.error * per_centimetre
    horizons = pd.DataFrame(
        {"profile": profiles[samples.rows].to_numpy(), "row": samples.rows, "top": top, "bottom": bottom}
        | {"value": values_of(samples) * per_centimetre, "error": error}
    )
    totals = _totals(horizons.dropna(), low, high)
    usable = totals[totals["fault"] == ""].set_index("row").sort_index()

    first_rows = profiles.drop_duplicates()
    unmeasured = ~first_rows.isin(horizons["profile"])
    faults = (
        first_rows.map(totals["fault"])
        .astype(object)
        .fillna(f"the profile has no complete horizon within {low:g}-{high:g} cm")
    )
    dropped = {row: reason for row, reason in samples.dropped.items() if row not in profiles.index}
    dropped |= faults[faults != ""].to_dict() | {row: samples.dropped[row] for row in first_rows.index[unmeasured]}

    divisor = 1.0 if is_stock else high - low
    how = "summed" if is_stock else "averaged by thickness"
    return replace(
        samples.without(~np.isin(samples.rows, usable.index), ""),
        target=usable["value"].to_numpy() / divisor,
        error=None if samples.error is None else np.sqrt(usable["variance"].to_numpy()) / divisor,
        dropped=dropped,
        bounds=(samples.bounds[0], np.inf) if is_stock else samples.bounds,
    ).noting(f"Horizons were {how} over {low:g}-{high:g} cm, for {len(usable):,} of {len(first_rows):,} profiles.")


def _totals(horizons: pd.DataFrame, low: float, high: float) -> pd.DataFrame:
    """Each profile's integral over the interval, its variance, and why it cannot be used, if so."""
    inside = horizons[(horizons["bottom"] > low) & (horizons["top"] < high)]
    layers = inside.groupby(["profile", "top", "bottom"], as_index=False).agg(  # Replicates are averaged.
        value=("value", "mean"), error=("error", "mean"), row=("row", "min")
    )
    above = layers.groupby("profile")["bottom"].shift()
    gap = (layers["top"] - above).round(6)
    top = layers["top"].mask(gap.between(0, _TOUCHING), above).clip(lower=low)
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


def _depths(samples: Samples, options: TableOptions) -> tuple[Samples, Floats, Floats]:
    """Each horizon's top and bottom in cm."""
    columns = _depth_columns(samples, options.depth)
    if len(columns) == 2:
        top, bottom = (numbers(samples, column) for column in columns)
        units = [stated_unit(samples, column, LENGTH, options.depth_units) for column in columns]
    else:
        text = pd.Series(labels(samples, columns[0]), dtype=object).str.lower()
        parts = text.str.extract(_RANGE)
        unreadable = parts[0].isna() & ~text.str.fullmatch(BLANK.pattern)
        remedy = "Write it so, in a column formatted as text, or a spreadsheet may turn it into a date"
        refuse_cells(samples, columns[0], unreadable.to_numpy(bool), f"is not a range such as 0-20. {remedy}")
        top, bottom = (parts[end].str.replace(",", ".").to_numpy(float) for end in (0, 1))
        written = sorted(set(parts[2].dropna()) - {""})
        if len(written) > 1:
            raise InputError(f"{samples.name}, column {columns[0]!r} mixes {' and '.join(written)}. Use one unit.")
        units = [
            stated_unit(samples.without(samples.rows >= 0, ""), columns[0], LENGTH, *written or [options.depth_units])
        ]
    unit = units[0] or units[-1]
    if unit is None:
        if 0 < np.nan_to_num(bottom).max(initial=0) <= 3:
            raise InputError(f"{samples.name}, column {columns[-1]!r} may be in m or in cm. Add --depth-units.")
        samples = samples.noting(f"{columns[-1]} states no units and was read in cm. Use --depth-units if it is not.")
    refuse_cells(samples, columns[-1], bottom < top, "lies above the horizon's top. Correct it")
    top_factor, bottom_factor = (100 * (own or unit).factor if unit else 1.0 for own in (units[0], units[-1]))
    return samples, np.round(top * top_factor, 6), np.round(np.where(bottom == top, np.nan, bottom) * bottom_factor, 6)


def _depth_columns(samples: Samples, given: str | None) -> list[str]:
    if given is not None:
        names = [given] if find_column(samples.table, given) else as_list(given)[:2]
        return [require_column(samples, name, "--depth") for name in names]
    top, bottom = (recognise(samples.table.columns, pattern) for pattern in (_TOP, _BOTTOM))
    if top and bottom:
        return [top, bottom]
    for column in samples.table.columns:
        if recognise([column], *_RANGES) and samples.table[column].astype("string").str.match(_RANGE, case=False).any():
            return [column]
    raise InputError(
        f"--interval needs each horizon's depths, and none were recognised in {samples.name}. Name them with "
        f"--depth TOP,BOTTOM, or --depth COL for text such as 0-20. Its columns are: {list_columns(samples.table)}."
    )
