"""One column of the kept rows, found as a person would find it, and read as numbers or as labels."""

import difflib
import re
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from undermap.core.arrays import Array, Flags, Floats, Ints
from undermap.core.embedding import EMBEDDING
from undermap.core.errors import InputError
from undermap.tables import cells
from undermap.tables.cells import Cells, as_text, missing_codes, needs_neighbours, parse_cells
from undermap.tables.samples import Samples

_BRACKETS = re.compile(r"\([^)]*\)|\[[^\]]*\]")
_COLUMNS_SHOWN = 20
NO_LABEL = {"NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A", "nil:missing"}
_COMPLAINTS = {
    cells.OTHER_UNIT: "is not in the units of the column's other cells. Convert it",
    cells.TEXT: "is not a number. Correct the cell or empty it",
}


def words(name: object) -> list[str]:
    """The lower-case words of a name, without accents."""
    letters = unicodedata.normalize("NFKD", str(name))
    return re.findall(r"[^\W_]+", "".join(c for c in letters if not unicodedata.combining(c)).casefold())


def split_capitals(name: str) -> str:
    """``topClay`` as ``top Clay``."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)


def key(name: object) -> str:
    return "".join(words(name))


def bare_key(name: object) -> str:
    """The key of a name without what it says in brackets."""
    return key(_BRACKETS.sub("", unicodedata.normalize("NFKC", str(name))))


def find_column(table: pd.DataFrame, name: str) -> str | None:
    """The column called ``name``: exactly, else ignoring case and punctuation, else ignoring brackets too."""
    if name in table.columns:
        return name
    for simplify in (key, bare_key):
        matches = [column for column in table.columns if simplify(column) == key(name) != ""]
        if len(matches) > 1:
            raise InputError(f"{name!r} could be the column {matches[0]!r} or {matches[1]!r}. Give its exact name.")
        if matches:
            return matches[0]
    return None


def recognise(columns: Iterable[str], *patterns: str) -> str | None:
    """The first column whose name fits the first pattern that any fits."""
    keys = {column: (key(column), bare_key(column)) for column in columns}
    for pattern in patterns:
        for column, spellings in keys.items():
            if any(re.fullmatch(pattern, spelling) for spelling in spellings):
                return column
    return None


def list_columns(table: pd.DataFrame) -> str:
    names = [str(column)[:40] for column in table.columns if not EMBEDDING.is_column(column)]
    listed = ", ".join(names[:_COLUMNS_SHOWN]) + (" ..." if len(names) > _COLUMNS_SHOWN else "")
    is_run_together = any(len(re.findall(r"[,;|]\S", name)) > 1 for name in names)
    return listed + " (if these are split wrongly, give --separator)" * is_run_together


def no_such_column(file: str, table: pd.DataFrame, name: str, option: str | None) -> InputError:
    by_key = {key(column): column for column in table.columns}
    close = difflib.get_close_matches(key(name), by_key, 1) or [k for k in by_key if k.startswith(key(name))]
    return InputError(
        f"{file} has no column {name!r}{f' ({option})' if option else ''}. "
        + (f"Did you mean {by_key[close[0]]!r}? " if close else "")
        + f"Its columns are: {list_columns(table)}."
    )


def distinct_names(names: Iterable[object], identity: Callable[[str], str] = str) -> list[str]:
    """Names without stray spaces. A blank one becomes ``column 3``, and a second ``soc`` becomes ``soc [2]``."""
    taken: dict[str, str] = {}
    for position, given in enumerate(names, 1):
        name = first = " ".join(str(given).replace("\ufeff", "").split()) or f"column {position}"
        copy = 1
        while identity(name) in taken:
            copy += 1
            name = f"{first} [{copy}]"
        taken[identity(name)] = name
    return list(taken.values())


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
    kept = samples.table[column].iloc[samples.rows]
    if len(kept) < len(samples.table) and needs_neighbours(kept):  # Leaving rows out must not change the others.
        return parse_cells(samples.table[column], samples.decimal_mark).at(samples.rows)
    return parse_cells(kept, samples.decimal_mark)


def refuse_unreadable(samples: Samples, column: str, found: Cells) -> None:
    if (found.kinds == cells.TEXT).any() and not (found.kinds == cells.NUMBER).any():
        refuse_cells(
            samples, column, found.kinds == cells.TEXT, "is text. Choose a column of numbers, or write these as -12.5"
        )
    if (unclear := found.kinds == cells.AMBIGUOUS).any():
        first = str(samples.table[column].iloc[samples.rows[unclear.argmax()]])
        digits = "".join(re.findall(r"\d+", first)[:2])
        readings = f"may be {digits[:-3]}.{digits[-3:]} or, with a thousands separator, {digits}"
        refuse_cells(samples, column, unclear, f"{readings}. Save it without those, as XLSX or CSV with commas")
    for kind, complaint in _COMPLAINTS.items():
        refuse_cells(samples, column, found.kinds == kind, complaint)


def numbers(samples: Samples, column: str) -> Floats:
    """The column's value in each kept row; NaN where it is blank, a missing-value code, or censored and dropped."""
    return _measure(samples, require_column(samples, column))[0]


def labels(samples: Samples, column: str) -> Array:
    """The column's text in each kept row; "" where it is blank."""
    index, texts = label_index(samples, column)
    return texts[index]


def label_index(samples: Samples, column: str) -> tuple[Ints, Array]:
    """Which of the distinct ``labels`` each kept row has."""
    index, distinct = distinct_texts(samples, require_column(samples, column))
    # Among two-letter codes, NA is Namibia or North America.
    blanks = NO_LABEL - {"NA"} if distinct.str.fullmatch("[A-Z]{2}|").all() else NO_LABEL
    texts = ["" if text in blanks else as_label(text) for text in distinct.tolist()]
    merged, found = pd.factorize(np.array(texts, dtype=object))
    return merged[index], found


def distinct_texts(samples: Samples, column: str) -> tuple[Ints, pd.Series]:
    """Which of the texts each row has. Trimming only these is many times as fast."""
    raw = samples.table[column].iloc[samples.rows]
    index, distinct = (as_text(raw) if raw.dtype == object else raw).factorize(use_na_sentinel=False)
    return index, as_text(pd.Series(distinct))


def as_label(text: str) -> str:
    """One spelling of what looks the same."""
    return unicodedata.normalize("NFC", text).replace("\xa0", " ")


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
    if found.thousands:
        notes.append(f"In {column}, {found.thousands} was read as {re.sub('[.,]', '', found.thousands)}.")
    if samples.censored == "half" and below.any():
        notes.append(f"{below.sum():,} values of {column} below the detection limit were set to half of it.")
        if (unstated := below & np.isnan(values)).any():
            if not (values > 0).any():
                refuse_cells(samples, column, unstated, "states no limit to halve. Use --censored drop")
            values[unstated] = limit = values[values > 0].min()
            counts = as_text(samples.table[column].iloc[samples.rows[unstated]]).value_counts().head(5)
            notes.append(
                f"Cells that state no limit ({', '.join(f'{n:,} of {text!r}' for text, n in counts.items())}) were "
                f"given {limit / 2:g}, half of the column's lowest. If they mean not determined, empty them."
            )
        values[below] /= 2
    else:
        values[below] = np.nan
    gaps = {
        f"no value of {column}": found.kinds == cells.EMPTY,
        f"{column} is a missing-value code": coded,
        f"{column} is censored": (below | above) & np.isnan(values),
    }
    return values, gaps, notes
