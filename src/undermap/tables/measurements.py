"""The measured values of any quantity: the target, its error and its depth, with their units."""

import re
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from undermap.core.arrays import Array, Flags, Floats
from undermap.core.errors import InputError
from undermap.options import TableOptions
from undermap.tables.cells import BLANK
from undermap.tables.columns import (
    find_column,
    labels,
    list_columns,
    numbers,
    read_cells,
    recognise,
    refuse_cells,
    require_column,
    with_numbers,
    words,
)
from undermap.tables.samples import Samples

_INCH_MARK = re.compile("[\"″”]|['′’]{2}")
# As in "depth in profile", but not "depth_in" or "depth_in_top".
_PREPOSITION = re.compile(r"(?<![a-z])in[ _.-]+(?!top|bot|upper|lower|from|to\b|min|max|b[gl]s|below)(?=[a-z])", re.I)


@dataclass(frozen=True)
class Unit:
    name: str
    spellings: str  # a pattern over lower-case letters and digits
    factor: float = 1.0  # to the first unit of its kind
    zero: float = 0.0  # the reading at that unit's zero


@dataclass(frozen=True)
class Units:
    """Those that one kind of quantity may be written in."""

    units: tuple[Unit, ...]
    option: str | None = None  # that states the units where the table does not
    row_column: str | None = None  # a pattern for the name of a column that gives each row's units

    def named(self, text: str) -> Unit | None:
        spelled = "".join(_words(text))
        return next((unit for unit in self.units if re.fullmatch(unit.spellings, spelled)), None)

    def in_header(self, column: str) -> Unit | None:
        """The unit that some of the words of a name spell, as in ``soc_g_kg`` and ``Depth (ft)``."""
        parts = _words(_PREPOSITION.sub(" ", re.sub(r"(?<=[a-z]{3})(?=[A-Z])", " ", column)))
        for length in range(min(len(parts) - 1, 4), 0, -1):
            for start in range(len(parts) - length, -1, -1):
                text = "".join(parts[start : start + length])
                # A leading letter is seldom a unit: m_depth is a measured depth.
                if (start or len(text) > 2) and (unit := self.named(text)):
                    return unit
        return None

    @property
    def choices(self) -> str:
        return ", ".join(unit.name for unit in self.units)


PERCENT = Unit("%", "(wt|mass|vol)?(percent|pct|perc|prozent)c?|gc?100g1?")
# A mass fraction's units, each with its worth in per cent.
PER_CENT = {"%": 1.0, "g/kg": 0.1}
PER_MILLE = Unit("g/kg", "gc?(per)?kg1?|mgc?g1?|permille", 0.1)
_SHARES = Units((PERCENT, PER_MILLE))
# An amount on an area adds up over depth and over ground, where a content is averaged.
STOCK_UNITS = "t C/ha"
STOCKS = Units((Unit(STOCK_UNITS, "(t|mg|tonnes?)c?(per)?ha1?"), Unit("kg C/m²", "kgc?(per)?m2", 10.0)))
LENGTH = Units(
    (
        Unit("m", "m|met(er|re)s?"),
        Unit("cm", "cm|centimet(er|re)s?", 0.01),
        Unit("ft", "ft?|feet|foot", 0.3048),
        Unit("km", "km|kilomet(er|re)s?", 1000.0),
        Unit("mm", "mm", 0.001),
        Unit("inches", "ins?|inch(es)?|zoll", 0.0254),
    ),
    "--depth-units",
    "(length|depth)(units?|uom)",
)


@dataclass(frozen=True)
class RowUnits:
    """The unit of each kept row; NaN and "" where none is known."""

    names: Array
    factor: Floats
    zero: Floats

    def convert(self, values: Floats) -> Floats:
        return (values - self.zero) * self.factor


def _words(text: str) -> list[str]:
    if len(_INCH_MARK.findall(text)) == 1:  # Two are quotation marks.
        text = _INCH_MARK.sub(" inch ", text)
    return words(text.replace("%", " percent ").replace("‰", " permille "))


def stated_unit(samples: Samples, column: str, kind: Units, given: str | None = None) -> Unit | None:
    """The unit of a whole column, from an option, its name, a row of units or its cells, which must agree."""
    asked = None if given is None else kind.named(given)
    if given is not None and asked is None:
        raise InputError(f"{kind.option} cannot be {given!r} here. Choose one of: {kind.choices}.")
    beside = read_cells(samples, column).unit
    if beside and not kind.named(beside):
        raise InputError(f"{samples.name}, column {column!r}: convert {beside!r} to one of: {kind.choices}.")
    found = {
        "its name": kind.in_header(column),
        "the row of units": kind.named(samples.units_row.get(column, "")),
        "its cells": kind.named(beside or ""),
        str(kind.option): asked,
    }
    claims = {unit: origin for origin, unit in found.items() if unit}
    if len(claims) > 1:
        told = " but ".join(f"{unit.name} by {origin}" for unit, origin in claims.items())
        raise InputError(f"{samples.name}, column {column!r} is in {told}. Correct the one that is wrong.")
    return next(iter(claims), None)


def row_units(samples: Samples, column: str, kind: Units, given: str | None, fallback: str | None) -> RowUnits:
    """Each row's own unit, else the column's, else ``fallback``. If no row has any, the user must say."""
    whole = stated_unit(samples, column, kind, given)
    declaring = recognise(samples.table.columns, kind.row_column) if kind.row_column else None
    index, declared = pd.factorize(labels(samples, declaring) if declaring else np.full(len(samples), "", object))
    own = [kind.named(text) for text in declared]
    if not any(own):
        whole = whole or kind.named(fallback or "")
        if whole is None and len(samples):
            raise unstated(samples, column, kind)
    elif declaring and not kind.in_header(column):
        unknown = np.array([unit is None and not BLANK.fullmatch(t) for unit, t in zip(own, declared, strict=True)])
        refuse_cells(samples, declaring, unknown[index], f"is not one of: {kind.choices}. Correct it")
    if whole and kind.in_header(column):  # as in a converted copy, beside the original and its units
        own = [None] * len(own)
    units = [unit or whole or Unit("", "", np.nan) for unit in own]
    return RowUnits(*(np.array([getattr(u, part) for u in units])[index] for part in ("name", "factor", "zero")))


def states_units(samples: Samples, column: str, kind: Units, given: str | None) -> bool:
    declaring = kind.row_column and recognise(samples.table.columns, kind.row_column)
    by_row = declaring and any(map(kind.named, set(labels(samples, declaring))))
    return bool(by_row or stated_unit(samples, column, kind, given))


def unstated(samples: Samples, column: str, kind: Units) -> InputError:
    return InputError(
        f"{samples.name} does not say what units {column!r} is in, and they are not guessed. "
        f"Add {kind.option} with one of: {kind.choices}."
    )


def written_units(samples: Samples, column: str) -> str | None:
    """The units of any quantity, as the table writes them."""
    bracketed = re.search(r"[(\[]([^)\]]*[/%°‰][^)\]]*|[ckm]?m|ft|pp[mb])[)\]]", column)
    percent = "%" if Units((PERCENT,)).in_header(column) else None
    below = samples.units_row.get(column, "").strip("()[]-")
    return read_cells(samples, column).unit or below or (bracketed[1] if bracketed else percent)


def target_column(samples: Samples, target: str | None, *known: str, alias: str | None = None) -> str:
    """The column asked for, or the first of ``a,b`` that this table has, else the one with a ``known`` name.

    ``alias`` is a property's own name, such as soc, which as a target stands for any of the ``known`` names.
    """
    if target is not None:
        for name in (str(target), *str(target).split(",")):
            if find_column(samples.table, name.strip()):
                return require_column(samples, name.strip())
        if str(target).lower() != alias:
            return require_column(samples, target, "--target")
    for pattern in known:
        matches = [column for column in samples.table.columns if recognise([column], pattern)]
        if exact := [column for column in matches if "(" not in column] or matches:
            if len(exact) > 1:
                raise InputError(f"{samples.name} has both {exact[0]!r} and {exact[1]!r}. Choose one with --target.")
            return exact[0]
    raise InputError(
        f"Name the column of measurements with --target. The columns of {samples.name} are: "
        f"{list_columns(samples.table)}."
    )


def read_any_quantity(samples: Samples, target: str | None, options: TableOptions) -> Samples:
    column = target_column(samples, target)
    samples = with_target(samples, column, options)
    return replace(samples, units=str(options.units) if options.units else written_units(samples, column))


def with_target(samples: Samples, column: str, options: TableOptions) -> Samples:
    """``samples`` with the target and its error as written, less the rows that have no target."""
    samples = replace(with_numbers(samples, "target", column), target_name=column)
    if options.error is None or not len(samples):
        return samples
    name = require_column(samples, options.error, "--error")
    error = numbers(samples, name)
    refuse_cells(samples, name, error < 0, "is negative, which a standard deviation cannot be. Correct it")
    if (gaps := np.isnan(error)).all():
        raise InputError(f"{samples.name}, column {name!r} is empty. Choose another --error.")
    if gaps.any():
        error[gaps] = typical = np.median(error[~gaps])
        samples = samples.noting(f"{gaps.sum():,} rows have no {name} and took the median, {typical:.3g}.")
    return replace(samples, error=error)


def values_of(samples: Samples) -> Floats:
    assert samples.target is not None
    return samples.target


def converted(samples: Samples, units: RowUnits, name: str) -> Samples:
    """``samples`` with the target and its error turned from ``units`` into ``name``."""
    if others := sorted(set(units.names[(units.factor != 1) | (units.zero != 0)]) - {""}):
        samples = samples.noting(f"{samples.target_name} was converted from {' and '.join(others)} to {name}.")
    error = None if samples.error is None else samples.error * units.factor
    samples = replace(samples, target=units.convert(values_of(samples)), error=error, units=name)
    return samples.without(np.isnan(units.factor), "incomplete: no units")


def within(
    samples: Samples, low: float, high: float, tolerated: float = 0.25, remedy: str = "--units and --target"
) -> Samples:
    """``samples`` less the impossible values. Many of them mean that the units are wrong."""
    impossible: Flags = (values_of(samples) < low) | (values_of(samples) > high)
    span = (
        f"{low:g} and above" if high == np.inf else f"{high:g} and below" if low == -np.inf else f"{low:g} to {high:g}"
    )
    bounds = f"{span} {samples.units or ''}".strip() if np.isfinite(high - low) else span
    if impossible.sum() > max(tolerated * len(samples), 5):
        complaint = f"is impossible: it falls outside {bounds}. Check {remedy}"
        refuse_cells(samples, str(samples.target_name), impossible, complaint)
    narrowed = max(low, samples.bounds[0]), min(high, samples.bounds[1])
    return replace(samples.without(impossible, f"impossible value: outside {bounds}"), bounds=narrowed)


def ceiling_of(units: str | None) -> float | None:
    """The whole, if these are units of a share."""
    unit = _SHARES.named(units or "")
    return 100 / unit.factor if unit else 100.0 if "%" in (units or "") else None


def with_depth(samples: Samples, name: str, given_units: str | None, *, assume_metres: bool) -> Samples:
    """``samples`` with depths in metres below the surface, less the rows that have none."""
    column = require_column(samples, name, "--depth")
    samples = with_numbers(samples, "depth", column)
    if assume_metres and not states_units(samples, column, LENGTH, given_units):
        samples = samples.noting(f"{column} states no units and was read in metres. Use --depth-units if it is not.")
    assert samples.depth is not None
    depth = row_units(samples, column, LENGTH, given_units, "m" if assume_metres else None).convert(samples.depth)
    if (depth < 0).any() and not (depth > 0).any():
        samples, depth = samples.noting(f"{column} is negative throughout, and was read as depth."), np.abs(depth)
    return replace(samples, depth=depth, depth_name=column).without(np.isnan(depth), "incomplete: no units of depth")
