"""Which column plays which role. Names, stated units and the values themselves are weighed here, and nowhere else."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from undermap.core.arrays import Array, Flags, Floats
from undermap.core.errors import InputError
from undermap.tables import cells
from undermap.tables.cells import BLANK, missing_codes
from undermap.tables.columns import bare_key, distinct_texts, key, read_cells, require_column, split_capitals, words
from undermap.tables.samples import Samples

_ROWS_LOOKED_AT = 2000
_MOSTLY = 0.5
DOUBTFUL = 1  # the sureness of a name that only holds the role's word


@dataclass(frozen=True)
class Role:
    """What a column that plays it is like. Patterns are over lower-case letters and digits."""

    name: str  # in the reading, and in messages
    option: str | None  # that names the column outright
    names: tuple[str, ...]  # of a whole name, the surest first
    word: str | None = None  # of one word within a longer name, which is less sure than any of those
    unless: str | None = None  # of a word that makes such a longer name something else, such as its error
    states_units: Callable[[str], object] | None = None  # whether a name states units that suit the role
    holds: Callable[[Samples, str], Flags] | None = None  # which rows of a column have a value that suits it


class Evidence(NamedTuple):
    column: str
    name: int  # the greater, the surer
    has_units: bool
    suitable: float  # the share of the rows


def between(low: float, high: float) -> Callable[[Samples, str], Flags]:
    """For ``Role.holds``: a number in this range, or a limit such as "< 0.5"."""

    def holds(samples: Samples, column: str) -> Flags:
        found = read_cells(samples, column)
        inside = (low <= found.values) & (found.values <= high) & ~missing_codes(found.values)
        return inside | (found.kinds == cells.BELOW)

    return holds


def column_for(samples: Samples, role: Role, given: str | None = None) -> tuple[Samples, str | None]:
    """The column that is ``given``, else the one plausible one, else None; and ``samples`` with that in its reading.

    Two that are as plausible, and differ, stop the run.
    """
    if given is not None:
        column = require_column(samples, given, role.option)
        return samples.read_as(**{role.name: column}), column
    found = candidates(samples, role)
    if not found:
        return samples, None
    best, *others = plausible(found)
    for other in others:
        if other[1:3] == best[1:3] and not _alike(samples, best.column, other.column):
            raise either(samples, role, best.column, other.column)
    if best is not found[0]:
        # A fuller column with a doubtful name may be a proxy, or of another layer.
        if best.name == DOUBTFUL < found[0].name and found[0].suitable and not _fills(samples, role, best, found[0]):
            raise either(samples, role, found[0].column, best.column)
        samples = samples.noting(
            f"{best.column} was taken as the {role.name}, as {found[0].column} has a usable value in only "
            f"{found[0].suitable:.0%} of the rows."
        )
    return samples.read_as(**{role.name: best.column}), best.column


def candidates(samples: Samples, role: Role) -> list[Evidence]:
    """The columns whose names suit the role, the surest first. One with a doubtful name needs suitable values too."""
    some = looked_at(samples)
    found = []
    for column in samples.table.columns:
        if sure := sureness(str(column), role):
            filled = texts(some, column) != ""
            suitable = filled if role.holds is None else role.holds(some, column)
            if sure > DOUBTFUL or suitable.sum() > _MOSTLY * filled.sum():
                has_units = bool(role.states_units and role.states_units(column))
                found.append(Evidence(column, sure, has_units, suitable.sum() / max(len(some), 1)))
    return sorted(found, key=lambda each: (-each.name, -each.has_units))


def plausible(found: list[Evidence]) -> list[Evidence]:
    """Those that are not nearly empty beside the fullest."""
    fullest = max(each.suitable for each in found)
    return [each for each in found if each.suitable >= _MOSTLY * fullest]


def either(samples: Samples, role: Role, first: str, second: str) -> InputError:
    remedy = f"Choose one with {role.option}" if role.option else "Rename the one that is not"
    return InputError(
        f"{samples.name} has both {first!r} and {second!r}, and either could be the {role.name}. {remedy}."
    )


def looked_at(samples: Samples) -> Samples:
    """Rows from throughout the table, few enough to judge every candidate by."""
    return replace(samples, rows=samples.rows[:: len(samples) // _ROWS_LOOKED_AT + 1])


def texts(samples: Samples, column: str) -> Array:
    """For ``Role.holds``: each row's text, and "" for a blank of any spelling."""
    index, distinct = distinct_texts(samples, column)
    return np.array(["" if BLANK.fullmatch(text) else text for text in distinct.tolist()], object)[index]


def name_words(column: str) -> list[str]:
    return words(split_capitals(column))


def sureness(column: str, role: Role) -> int:
    """How well a name alone suits the role: 0 if not at all."""
    spellings = key(column), bare_key(column)
    for rank, pattern in enumerate(role.names):
        if any(re.fullmatch(pattern, spelling) for spelling in spellings):
            return len(role.names) - rank + 1
    parts = name_words(column)

    def has(pattern: str | None) -> bool:
        return pattern is not None and any(re.fullmatch(pattern, part) for part in parts)

    return int(has(role.word) and not has(role.unless))


def _fills(samples: Samples, role: Role, fuller: Evidence, sparse: Evidence) -> bool:
    """Whether one column repeats the other wherever that has a value."""
    some = looked_at(samples)
    filled = role.holds(some, sparse.column) if role.holds else texts(some, sparse.column) != ""
    return _alike(replace(some, rows=some.rows[filled]), fuller.column, sparse.column)


def _alike(samples: Samples, first: str, second: str) -> bool:
    some = looked_at(samples)
    values: list[Floats] = [read_cells(some, column).values for column in (first, second)]
    if np.isnan(values).all():
        return bool((texts(some, first) == texts(some, second)).all())
    return bool(np.allclose(values[0], values[1], rtol=1e-6, equal_nan=True))
