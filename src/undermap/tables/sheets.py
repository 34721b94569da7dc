"""The table within a grid of cells, from delimited text or a worksheet: its size, header, rows and types."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import charset_normalizer
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from undermap.core.errors import InputError
from undermap.tables.cells import BLANK, marks_shown, plain_numbers
from undermap.tables.columns import distinct_names
from undermap.tables.positions import coordinate_columns
from undermap.tables.samples import Samples

MAX_BYTES = 2 * 10**9
MAX_ROWS = 5_000_000
MAX_COLUMNS = 5_000
MAX_CELLS = 200_000_000
HEAD_ROWS = 100  # the header is among these

_NUMERIC = re.compile(r"[-−+<>]? ?[.,]?\d")
_SURELY_MEASURED = r"^-\d|^0[.,]\d|[.,]\d{4}"
_AS_A_NUMBER_PRINTS = r"^-?(0|[1-9]\d{0,14})([.,]\d+)?$"
_TOTALS = re.compile(r"(grand |sub)?totals?|sum(me|a)?|mean|average|median|gesamt|mittelwert|moyenne", re.IGNORECASE)
_SEPARATORS = "\t;|, "  # in order of preference, as a comma may be a decimal mark
# A table has too few words to tell code pages apart: offered more, the library takes a degree sign for Japanese.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_32", "cp1252"]
_HEAD_BYTES = 2**21
_BLOCK_BYTES = 2**24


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
    name: str, header: Sequence[str], body: list[pa.ChunkedArray], first_line: int, separator: str | None
) -> Samples:
    """Samples from the text under a header. ``body`` is emptied column by column, which halves the memory needed."""
    names, filled = distinct_names(header), np.zeros(len(body[0]), bool)
    for column in body:
        if not filled.all():
            filled |= pc.not_equal(pc.utf8_trim_whitespace(column), "").fill_null(False).to_numpy()
    rows = np.flatnonzero(filled)
    head = [[(cell or "").strip() for cell in column[: 2 * HEAD_ROWS].to_pylist()] for column in body]
    units = _units_row(names, head, rows[rows < 2 * HEAD_ROWS])
    if units:
        filled[rows[0]], rows = False, rows[1:]
    mark = _table_mark(marks_shown([cell for column in head for cell in column[:30]]), separator)
    columns = {}
    for given, column_name in zip(header, names, strict=True):
        column = body.pop(0) if filled.all() else body.pop(0).filter(filled)
        if given.strip() or pc.any(pc.not_equal(pc.utf8_trim_whitespace(column), "")).as_py():
            columns[column_name] = _typed(column, mark)
    table = pd.DataFrame(columns, copy=False)
    samples = every_row(name, table, (rows + first_line).tolist(), decimal_mark=mark, units_row=units)
    return samples.without(_totals(table), "a row of totals")


def _table_mark(shown: set[str], separator: str | None) -> str | None:
    """Between semicolons or in a worksheet, points prove little: coordinates are pasted in from anywhere."""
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


def _typed(text: pa.ChunkedArray, decimal_mark: str | None) -> pd.Series:
    """Numbers where nothing is lost by that. Identifiers such as 007, 12E3, and 1.10 beside 1.1, stay text."""
    values = plain_numbers(text, decimal_mark)
    if values is not None and not pc.any(pc.match_substring_regex(text[:HEAD_ROWS], _SURELY_MEASURED)).as_py():
        prints_alike = pc.all(pc.match_substring_regex(text, _AS_A_NUMBER_PRINTS)).as_py()
        if not prints_alike or pc.count_distinct(text).as_py() != len(pd.unique(values[~np.isnan(values)])):
            values = None
    if values is None:
        return text.to_pandas()
    whole = (np.isnan(values) | (values == np.rint(values)) & (np.abs(values) < 1e15)).all()
    if whole and not pc.any(pc.match_substring(text, decimal_mark or ".")).as_py():
        return pd.Series(values).astype("Int64" if text.null_count else "int64")
    return pd.Series(values)


def _totals(table: pd.DataFrame) -> np.ndarray:
    """Rows at the foot that open with a word such as Total, which is found nowhere else in its column."""
    totals = np.zeros(len(table), bool)
    for row in range(max(len(table) - 3, 1), len(table)):
        cells = table.iloc[row].dropna()
        if len(cells) and _TOTALS.fullmatch(str(cells.iloc[0]).strip(" :")):
            totals[row] = (table[cells.index[0]] == cells.iloc[0]).sum() == 1
    return totals


def read_delimited(name: str, content: bytes) -> Samples:
    content = _as_utf8(name, content)
    head = content[:_HEAD_BYTES].decode(errors="ignore")
    separator = _separator(name, head)
    lines = io.StringIO(head, newline="")
    try:
        rows, ends = [], []
        for row in islice(_reader(lines, separator), HEAD_ROWS):
            rows.append(row)
            ends.append(lines.tell())
        position = header_row(rows)
        header, first_line = rows[position], position + 2
        check_size(name, columns=len(header))
        data = memoryview(content)[len(head[: ends[position]].encode()) :]
        padded = head[ends[position - 1] if position else 0 : ends[position]].count(separator + " ") >= len(header) - 1
        body = (_uneven_columns if padded else _columns)(name, data, len(header), separator, first_line)
    except csv.Error as error:
        raise InputError(f"{name} cannot be read as a table: {error}. Look for a quotation mark left open.") from None
    if b'"' in content:
        _refuse_open_quote(name, body, separator, first_line)
    del data, content
    return from_cells(name, header, body, first_line, separator)


def _as_utf8(name: str, content: bytes) -> bytes:
    best = charset_normalizer.from_bytes(
        content, cp_isolation=_ENCODINGS, threshold=3, preemptive_behaviour=False
    ).best()
    if best is None or "\0" in str(best)[:10]:
        raise InputError(f"{name} is not text in a known encoding. Save it as CSV UTF-8.")
    return content if best.encoding == "ascii" else str(best).lstrip("\ufeff").encode()


def _separator(name: str, head: str) -> str:
    """Sniffed from the line with the most names, so that titles and decimal commas have no say."""
    lines = re.sub(r'"[^"\r\n]*"', "q", head).splitlines()[:HEAD_ROWS]
    lines = [line for line in lines if not line.startswith("# ")] or [""]
    line = max(lines, key=lambda line: max(len(re.findall(rf"[{mark}] *[^\W\d]", line)) for mark in "\t;|,"))
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    try:
        return sniffer.sniff(re.sub("['\"]", "", line[:10_000]), _SEPARATORS).delimiter
    except csv.Error:
        raise InputError(
            f"{name} has no columns: its line {line[:60]!r} holds no comma, semicolon or tab. Save it as CSV."
        ) from None


def _reader(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _columns(name: str, data: memoryview, width: int, separator: str, first_line: int) -> list[pa.ChunkedArray]:
    names = [str(position) for position in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(data)),
            pyarrow.csv.ReadOptions(column_names=names, block_size=_BLOCK_BYTES),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), null_values=[""], strings_can_be_null=True
            ),
        )
    except pa.ArrowInvalid:  # Arrow takes only rows of equal length.
        return _uneven_columns(name, data, width, separator, first_line)
    check_size(name, rows=len(table), columns=width)
    return table.columns


def _uneven_columns(name: str, data: memoryview, width: int, separator: str, first_line: int) -> list[pa.ChunkedArray]:
    """The slower way, for rows that stop short or have spaces after their separators."""
    chunks: list[list[pa.Array]] = [[] for _ in range(width)]
    reader, count = _reader(io.TextIOWrapper(io.BytesIO(data), "utf-8", newline=""), separator), 0
    while rows := list(islice(reader, 10_000)):
        for line, row in enumerate(rows, first_line + count):
            if any(map(str.strip, row[width:])):
                raise InputError(
                    f"{name}, row {line}: {len(row)} cells under a header of {width}, the last being {row[-1][:40]!r}. "
                    f"Name every column, and put quotation marks around values that contain {separator!r}."
                )
            row += [""] * (width - len(row))
        count += len(rows)
        check_size(name, rows=count, columns=width)
        for column, cells in zip(chunks, zip(*rows, strict=False), strict=False):
            column.append(pa.array([cell or None for cell in cells], pa.string()))
    return [pa.chunked_array(column, pa.string()) for column in chunks]


def _refuse_open_quote(name: str, body: list[pa.ChunkedArray], separator: str, first_line: int) -> None:
    """A quotation mark left open swallows the rows after it into one cell."""
    whole_row = rf"[\r\n]([^\r\n{separator}]*[{separator}]){{{min(len(body) - 1, 20)}}}"
    for column in body:
        if (pc.max(pc.binary_length(column)).as_py() or 0) > 2 * len(body):
            row = pc.index(pc.match_substring_regex(column, whole_row), True).as_py()
            if row >= 0:
                raise InputError(
                    f"{name}, row {first_line + row}: a quotation mark before {column[row].as_py()[:30]!r} "
                    "is never closed, so the rows after it would be lost. Close it or remove it."
                )
