"""The measured values of any quantity: the target, its error and its depth."""

from dataclasses import replace

import numpy as np

from undermap.core.arrays import Flags, Floats
from undermap.core.errors import InputError
from undermap.options import TableOptions
from undermap.tables.columns import (
    find_column,
    list_columns,
    numbers,
    recognise,
    refuse_cells,
    require_column,
    with_numbers,
)
from undermap.tables.samples import Samples
from undermap.tables.units import LENGTH, RowUnits, row_units, states_units, written_units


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


def within(samples: Samples, low: float, high: float, tolerated: float = 0.25) -> Samples:
    """``samples`` less the impossible values. Many of them mean that the units are wrong."""
    impossible: Flags = (values_of(samples) < low) | (values_of(samples) > high)
    bounds = f"{low:g} to {high:g} {samples.units}"
    if impossible.sum() > max(tolerated * len(samples), 5):
        complaint = f"is impossible: it falls outside {bounds}. Check --units and --target"
        refuse_cells(samples, str(samples.target_name), impossible, complaint)
    return samples.without(impossible, f"impossible value: outside {bounds}")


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
