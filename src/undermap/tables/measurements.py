"""The measured values of any quantity: which column is the target, and its values and depths in known units."""

from dataclasses import replace
from typing import Any

import numpy as np

from undermap.core.arrays import Flags, Floats, Ints
from undermap.core.errors import InputError
from undermap.options import TableOptions
from undermap.tables.cells import BLANK
from undermap.tables.columns import find_column, label_index, list_columns, refuse_cells, require_column, with_numbers
from undermap.tables.roles import Role, candidates, column_for
from undermap.tables.samples import Samples
from undermap.tables.uncertainty import with_error
from undermap.tables.units import (
    LENGTH,
    RowUnits,
    Unit,
    Units,
    any_units_column,
    kind_of,
    row_units,
    spelled,
    states_units,
    units_column,
    written_units,
)

# Words that make a longer name something other than the measurement.
NOT_MEASURED = (
    "σ.*|sig(ma)?(ln)?|sd|std|stdev|se|err|error|unc(ert.*)?|cv|var|ln.*|log(10)?|min|max|lower|upper|pred.*|est.*|"
    "model.*|resid.*|ratio|code|class|flag|q|quality|method|source|ref.*|units?|id|n|count|date|year"
)


def target_role(kind: Units, *names: str, **evidence: Any) -> Role:
    """Of two names that are as sure, one whose brackets hold no units gives way, as OC (20-30 cm) does to OC."""
    return Role("target", "--target", names, states_units=lambda c: "(" not in c or kind.in_header(c), **evidence)


def chosen_target(samples: Samples, target: str | None, role: Role, alias: str | None) -> tuple[Samples, str]:
    """The column asked for, or the one of ``a,b`` that this table has, else the one that suits ``role``.

    ``alias`` is a property's own name, such as soc, which as a target stands for any column that suits.
    """
    if target is not None and (str(target).lower() != alias or target in samples.table.columns):
        return samples, _asked_for(samples, str(target))
    if not len(samples) and len(samples.table):  # The caller says why no row is left.
        return samples, chosen_target(replace(samples, rows=np.arange(len(samples.table))), target, role, alias)[1]
    if target is not None:
        role = replace(role, names=(str(alias), *role.names))
    samples, column = column_for(samples, role)
    if column is None:
        raise InputError(
            f"Name the column of measurements with --target. The columns of {samples.name} are: "
            f"{list_columns(samples.table)}."
        )
    found = {each.column: each.suitable for each in candidates(samples, role)}
    if fuller := [name for name, share in found.items() if share > found[column]]:
        samples = samples.noting(f"{fuller[0]} has more values than {column}. To use it, name it with --target.")
    return samples, require_column(samples, column)


def _asked_for(samples: Samples, target: str) -> str:
    names = [target] if find_column(samples.table, target) else [name.strip() for name in target.split(",")]
    found = list(dict.fromkeys(filter(None, (find_column(samples.table, name) for name in names))))
    if len(found) > 1:
        raise InputError(
            f"{samples.name} has both {found[0]!r} and {found[1]!r}, and a list in --target is for tables that each "
            "have one of its names. A model for each column (--targets) is not available yet, so fit one at a time."
        )
    return require_column(samples, found[0] if found else target, "--target")


def target_column(samples: Samples, target: str | None, *known: str, alias: str | None = None) -> str:
    """As ``chosen_target``, where the ``known`` names are all the evidence there is."""
    return chosen_target(samples, target, Role("target", "--target", known), alias)[1]


def read_any_quantity(samples: Samples, target: str | None, options: TableOptions) -> Samples:
    column = target_column(samples, target)
    samples = replace(with_numbers(samples, "target", column), target_name=column)
    given, written = str(options.units) if options.units else None, written_units(samples, column)
    if given and written and (kind := kind_of(given, written)) and kind.named(given) != kind.named(written):
        raise InputError(
            f"{samples.name}, column {column!r} is in {written} by the table but {given} by --units. "
            "Correct the one that is wrong."
        )
    name, declaring = given or written, units_column(samples, column, None)
    if not written:
        samples, declaring = any_units_column(samples, column, given)
    index, texts = np.zeros(len(samples), int), [name or ""]
    if declaring and written:  # as in a converted copy, beside the original and its units
        samples = samples.noting(f"{column} states its own units, so the column {declaring} was not used.")
    elif declaring and len(samples):
        index, texts, name = _declared_units(samples, declaring, given)
        samples = samples.noting(f"Units were taken from the column {declaring}.") if name else samples
    if name is None:
        return with_error(samples, options, None)
    kind = _kind_with(name)
    units = [kind.named(text) for text in texts]
    kept = with_error(samples, options, RowUnits.of(units, index))
    index = index if len(kept) == len(samples) else index[np.isin(samples.rows, kept.rows)]
    return converted(kept, RowUnits.of(units, index), name, kind.named(name))


def _kind_with(name: str) -> Units:
    """Units of no known kind can be converted only to themselves."""
    return kind_of(name) or Units((Unit(name, spelled(name)),))


def _declared_units(samples: Samples, declaring: str, given: str | None) -> tuple[Ints, list[str], str | None]:
    """Each row's place in a list of units, and those to convert to: the ``given`` ones, else the commonest."""
    index, declared = label_index(samples, declaring)
    texts = [(given or "") if BLANK.fullmatch(text) else text for text in declared]
    stated = [text for place in np.argsort(-np.bincount(index), kind="stable") if (text := texts[place])]
    if not stated:
        return index, texts, None
    name = given or stated[0]
    kind = _kind_with(name)
    foreign = np.array([bool(text) and not kind.named(text) for text in texts])
    remedy = "Choose one kind of units with --where, or convert those rows"
    refuse_cells(samples, declaring, foreign[index], f"cannot be converted to {name!r}. {remedy}")
    if len(set(map(kind.named, stated))) == 1:  # A blank then leaves no doubt.
        texts = stated[:1] * len(texts)
    return index, texts, name


def with_target(
    samples: Samples, column: str, options: TableOptions, kind: Units | None = None, fallback: str | None = None
) -> Samples:
    """``samples`` with the target as written and its error in the same units, less the rows that have no target.

    ``kind`` and ``fallback`` are those of ``row_units``, for an error that states units of its own.
    """
    samples = replace(with_numbers(samples, "target", column), target_name=column)
    units = row_units(samples, column, kind, options.units, fallback) if kind and options.error else None
    return with_error(samples, options, units)


def values_of(samples: Samples) -> Floats:
    assert samples.target is not None
    return samples.target


def converted(samples: Samples, units: RowUnits, name: str, into: Unit | None = None) -> Samples:
    """``samples`` with the target and its error turned from ``units`` ``into`` another, else their kind's first."""
    factor, zero = (into.factor, into.zero) if into else (1.0, 0.0)
    if (changed := (units.factor != factor) | (units.zero != zero)).any():
        if others := [other for other in units.used if (units.names[changed] == other).any()]:
            samples = samples.noting(f"{samples.target_name} was converted from {' and '.join(others)} to {name}.")
        target = np.where(changed, units.convert(values_of(samples)) / factor + zero, values_of(samples))
        error = None if samples.error is None else samples.error * (units.factor / factor)
        samples = replace(samples, target=target, error=error)
    return replace(samples, units=name).without(np.isnan(units.factor), "incomplete: no units")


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


def with_depth(samples: Samples, name: str, given_units: str | None, *, assume_metres: bool) -> Samples:
    """``samples`` with depths in metres below the surface, less the rows that have none."""
    column = require_column(samples, name, "--depth")
    samples = with_numbers(samples, "depth", column)
    if assume_metres and not states_units(samples, column, LENGTH, given_units):
        samples = samples.noting(f"{column} states no units and was read in metres. Use --depth-units if it is not.")
    assert samples.depth is not None
    units = row_units(samples, column, LENGTH, given_units, "m" if assume_metres else None)
    depth = units.convert(samples.depth)
    samples = samples.read_as(depth=f"{column}, in {' or '.join(units.used) or 'm'}")
    if (depth < 0).any() and not (depth > 0).any():
        samples, depth = samples.noting(f"{column} is negative throughout, and was read as depth."), np.abs(depth)
    return replace(samples, depth=depth, depth_name=column).without(np.isnan(depth), "incomplete: no units of depth")
