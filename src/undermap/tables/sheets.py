"""The table within a grid of cells, from delimited text or a worksheet: its size, header, rows and types."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from undermap.core.errors import InputError
from undermap.tables.cells import BLANK, SURE_POINT, marks_shown, only_digits, plain_numbers
from undermap.tables.columns import distinct_names
from undermap.tables.positions import coordinate_columns
from undermap.tables.samples import Samples
from undermap.tables.units import kind_of

MAX_BYTES = 2 * 10**9
MAX_ROWS = 5_000_000
MAX_COLUMNS = 5_000
MAX_CELLS = 200_000_000
HEAD_ROWS = 100  # the header is among these
_MOST_FOOTNOTES = 20

_NUMERIC = re.compile(r"[-−+<>]? ?[.,]?\d")
_VALUE = re.compile(r"([NSEW]|[A-Z ]+\(+|[(\[])? ?[-−+<>]? ?[.,]?\d|\{")
_LIKE_A_UNIT = re.compile(r"[(\[]?(°.?|deg(rees?)?|\D{1,3}/\D{1,5}[23]?)[)\]]?")
_SURELY_MEASURED = r"^-\d|^0[.,]\d|[.,]\d{4}"
_AS_A_NUMBER_PRINTS = r"^-?(0|[1-9]\d{0,14})([.,]\d+)?$"


def check_size(name: str, *, size: int = 0, rows: int = 0, columns: int = 0) -> None:
    for count, limit, noun in (
        (size, MAX_BYTES, "bytes"),
        (rows, MAX_ROWS, "rows"),
        (columns, MAX_COLUMNS, "columns"),
        (rows * columns, MAX_CELLS, "cells"),
    ):
        if count > limit:
            raise InputError(
                f"{name} has {count:,} {noun} or more, and the limit is {limit:,}. "
                "Remove the columns that are not needed, or split the table."
            )


def header_row(rows: Sequence[Sequence[str]]) -> int:
    """The row that names coordinates, else the first with nearly the most names."""
    names = [{c for c in map(str.strip, row) if not _NUMERIC.match(c) and not BLANK.fullmatch(c)} for row in rows]
    most = max(map(len, names))
    full = [index for index, found in enumerate(names) if len(found) >= most / 2]
    with_coordinates = (index for index in full if coordinate_columns(list(names[index])))
    return next(with_coordinates, next(index for index in full if len(names[index]) >= 0.8 * most))


def every_row(name: str, table: pd.DataFrame, line_numbers: Sequence[int], **known: object) -> Samples:
    """Samples that keep each row of ``table`` and have no positions yet."""
    nowhere = np.full(len(table), np.nan)
    return Samples(name, table, line_numbers, np.arange(len(table)), nowhere, nowhere, **known)  # type: ignore[arg-type]


def from_cells(
    name: str,
    header: Sequence[str],
    body: list[pa.ChunkedArray],
    first_line: int,
    separator: str | None,
    above: Sequence[Sequence[str]],
) -> Samples:
    """Samples from the text under a header. ``body`` is emptied column by column, which halves the memory needed."""
    names, filled = distinct_names(header), np.zeros(len(body[0]), bool)
    for column in body:
        if not filled.all():
            filled |= ~pc.utf8_is_space(column).fill_null(True).to_numpy()
    rows = np.flatnonzero(filled)
    head = [[(cell or "").strip() for cell in column[: 2 * HEAD_ROWS].to_pylist()] for column in body]
    units = _units_row(names, head, rows[rows < 2 * HEAD_ROWS])
    if units:
        filled[rows[0]], rows = False, rows[1:]
    units = units or _units_above(names, above)
    mark = _table_mark([cell for column in head for cell in column[:30]], separator)
    repeated, notes = _repeats(header, body)[rows], _footnotes(body, rows)
    columns = {}
    for given, column_name in zip(header, names, strict=True):
        column = body.pop(0) if filled.all() else body.pop(0).filter(filled)
        if given.strip() or pc.any(pc.not_equal(pc.utf8_trim_whitespace(column), "")).as_py():
            columns[column_name] = _typed(column, mark)
    table = pd.DataFrame(columns, copy=False)
    samples = every_row(name, table, (rows + first_line).tolist(), decimal_mark=mark, units_row=units)
    return samples.without(repeated, "the header again").without(notes[~repeated], "a note under the table")


def _repeats(header: Sequence[str], body: list[pa.ChunkedArray]) -> np.ndarray:
    """Where the header stands again, as in files that were joined end to end."""
    named = [(column, given) for column, given in zip(body, header, strict=True) if given][-3:]
    same = [pc.equal(column, given).fill_null(False).to_numpy() for column, given in named if not _NUMERIC.match(given)]
    return np.logical_and.reduce(same) if len(same) > 1 else np.zeros(len(body[0]), bool)


def _footnotes(body: list[pa.ChunkedArray], rows: np.ndarray) -> np.ndarray:
    """The few rows after the last empty one, if they hold no number and no position."""
    gaps = np.flatnonzero(np.diff(rows) > 1)
    notes = np.arange(len(rows)) > (gaps[-1] if len(gaps) else len(rows))
    if not 0 < notes.sum() <= _MOST_FOOTNOTES:
        return np.zeros(len(rows), bool)
    cells = (cell for column in body for cell in column[rows[notes][0] :][:_MOST_FOOTNOTES].to_pylist() if cell)
    return notes & (not any(_VALUE.match(cell.strip()) for cell in cells))


def _table_mark(cells: list[str], separator: str | None) -> str | None:
    """Between semicolons or in a worksheet, points prove little: coordinates are pasted in from anywhere."""
    shown = marks_shown(cells)
    if separator == "," and (shown == {"."} or not any(re.fullmatch(r"[-−]?[\d.]+,\d+", cell) for cell in cells)):
        return SURE_POINT
    if shown == {","} or (separator == ";" and "," in shown):
        return ","
    return "." if shown == {"."} and separator not in (";", None) else None


def _units_row(names: list[str], head: list[list[str]], rows: np.ndarray) -> dict[str, str]:
    """What the first row says, if it has words, and no number, above the columns of numbers."""
    if len(rows) < 2 or any(_NUMERIC.match(column[rows[0]]) for column in head):
        return {}
    all_dashes = all(column[rows[0]] in ("", "-") for column in head)
    return {
        name: column[rows[0]]
        for name, column in zip(names, head, strict=True)
        if _NUMERIC.match(column[rows[1]]) and column[rows[0]] and (all_dashes or not BLANK.fullmatch(column[rows[0]]))
    }


def _units_above(names: list[str], above: Sequence[Sequence[str]]) -> dict[str, str]:
    """What the nearest row of mostly units says. Letters alone may be codes, as M is for mandatory."""
    for row in reversed(above):
        filled = {
            name: cell.strip() for name, cell in zip(names, row, strict=False) if not BLANK.fullmatch(cell.strip())
        }
        units = {name: cell for name, cell in filled.items() if kind_of(cell) or _LIKE_A_UNIT.fullmatch(cell)}
        if 2 * len(units) > len(filled) and any(len(cell) > 1 or cell == "%" for cell in units.values()):
            return units
    return {}


def _typed(text: pa.ChunkedArray, decimal_mark: str | None) -> pd.Series:
    """Numbers where nothing is lost by that. Identifiers such as 007, 12E3, and 1.10 beside 1.1, stay text."""
    values = plain_numbers(text, decimal_mark)
    if values is None:
        return text.to_pandas()
    mark = "," if decimal_mark == "," else "."
    has_mark = _holds(text[:HEAD_ROWS], mark) or (not only_digits(text) and _holds(text, mark))
    if not pc.any(pc.match_substring_regex(text[:HEAD_ROWS], _SURELY_MEASURED)).as_py():
        prints_alike = pc.all(pc.match_substring_regex(text, _AS_A_NUMBER_PRINTS)).as_py()
        if not prints_alike or (
            has_mark and pc.count_distinct(text).as_py() != len(pd.unique(values[~np.isnan(values)]))
        ):
            return text.to_pandas()
    whole = not has_mark and (np.isnan(values) | (values == np.rint(values)) & (np.abs(values) < 1e15)).all()
    if whole and not np.signbit(values[values == 0]).any():  # The sign of -0 degrees belongs to the minutes beside it.
        return pd.Series(values).astype("Int64" if text.null_count else "int64")
    return pd.Series(values)


def _holds(text: pa.ChunkedArray, mark: str) -> bool:
    return bool(pc.any(pc.match_substring(text, mark)).as_py())
