"""One column of the kept rows, as numbers or as labels."""

import unicodedata
from dataclasses import replace

import numpy as np

from undermap.core.arrays import Array, Flags, Floats
from undermap.core.errors import InputError
from undermap.tables import cells
from undermap.tables.cells import Cells, as_text, missing_codes, parse_cells
from undermap.tables.names import find_column, no_such_column
from undermap.tables.samples import Samples

__all__ = ["find_column", "labels", "numbers", "require_column"]

_NO_LABEL = {"NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A", "nil:missing"}
_COMPLAINTS = {
    cells.AMBIGUOUS: "may have a decimal mark or a thousands separator. Save the table without thousands separators "
    "and with a decimal point",
    cells.OTHER_UNIT: "is not in the units of the column's other cells. Convert it",
    cells.TEXT: "is not a number. Correct the cell or empty it",
}


def require_column(samples: Samples, name: str, option: str | None = None) -> str:
    column = find_column(samples.table, str(name))
    if column is None:
        raise no_such_column(samples.name, samples.table, str(name), option)
    twin = samples.table.get(f"{column} [2]")
    if twin is not None and not twin.equals(samples.table[column]):
        raise InputError(f"{samples.name} has two different columns called {column!r}. Rename one of them.")
    return column


def refuse_cells(samples: Samples, column: str, wrong: Flags, complaint: str) -> None:
    """Stop at the first kept row that is ``wrong``, naming its file, row, column and value."""
    if wrong.any():
        first, more = int(wrong.argmax()), int(wrong.sum()) - 1
        value = str(samples.table[column].iloc[samples.rows[first]])[:60]
        others = f" (and {more:,} more)" if more else ""
        raise InputError(f"{samples.place(first)}, column {column!r}: {value!r}{others} {complaint}.")


def read_cells(samples: Samples, column: str) -> Cells:
    return parse_cells(samples.table[column].iloc[samples.rows], samples.decimal_mark)


def refuse_unreadable(samples: Samples, column: str, found: Cells) -> None:
    if (found.kinds == cells.TEXT).any() and not (found.kinds == cells.NUMBER).any():
        refuse_cells(
            samples, column, found.kinds == cells.TEXT, "is text. Choose a column of numbers, or write these as -12.5"
        )
    for kind, complaint in _COMPLAINTS.items():
        refuse_cells(samples, column, found.kinds == kind, complaint)


def numbers(samples: Samples, column: str) -> Floats:
    """The column's value in each kept row; NaN where it is blank, a missing-value code, or censored and dropped."""
    return _measure(samples, require_column(samples, column))[0]


def labels(samples: Samples, column: str) -> Array:
    """The column's text in each kept row; "" where it is blank."""
    index, distinct = as_text(samples.table[require_column(samples, column)].iloc[samples.rows]).factorize()
    # Among two-letter codes, NA is Namibia or North America.
    blanks = _NO_LABEL - {"NA"} if distinct.str.fullmatch("[A-Z]{2}|").all() else _NO_LABEL
    texts = ["" if text in blanks else unicodedata.normalize("NFC", text) for text in distinct.tolist()]
    return np.array(texts, dtype=object)[index]


def with_numbers(samples: Samples, field: str, column: str) -> Samples:
    """``samples`` with ``field`` read from ``column``, less the rows that have no value there."""
    values, gaps, notes = _measure(samples, column)
    samples, kept = replace(samples, **{field: values}).noting(*notes), np.ones(len(samples), bool)  # type: ignore[arg-type]
    for reason, unusable in gaps.items():
        samples, kept = samples.without(unusable[kept], reason), kept & ~unusable
    return samples


def _measure(samples: Samples, column: str) -> tuple[Floats, dict[str, Flags], list[str]]:
    """A column's values, the rows that lack one by reason, and notes on values that were put in."""
    found = read_cells(samples, column)
    refuse_unreadable(samples, column, found)
    values, below, above = found.values.copy(), found.kinds == cells.BELOW, found.kinds == cells.ABOVE
    if samples.censored is None:
        remedy = "Add --censored drop to leave such rows out, or --censored half to use half the detection limit"
        refuse_cells(samples, column, below | above, f"is censored: a limit, not a measurement. {remedy}")
    coded, notes = missing_codes(values) & ~below & ~above, []
    values[coded | above] = np.nan
    if samples.censored == "half" and below.any():
        notes.append(f"{below.sum():,} values of {column} below the detection limit were set to half of it.")
        if (unstated := below & np.isnan(values)).any():
            if not (values > 0).any():
                refuse_cells(samples, column, unstated, "states no limit to halve. Use --censored drop")
            values[unstated] = limit = values[values > 0].min()
            notes.append(f"{unstated.sum():,} of them state no limit, so the column's lowest, {limit:g}, was used.")
        values[below] /= 2
    else:
        values[below] = np.nan
    gaps = {
        f"no value of {column}": found.kinds == cells.EMPTY,
        f"{column} is a missing-value code": coded,
        f"{column} is censored": (below | above) & np.isnan(values),
    }
    return values, gaps, notes
