"""Text files of separated values."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import islice

import charset_normalizer
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from undermap.core.errors import InputError
from undermap.tables.samples import Samples
from undermap.tables.sheets import HEAD_ROWS, check_size, from_cells, header_row

_SEPARATORS = "\t;|, "  # in order of preference, as a comma may be a decimal mark
# A table has too few words to tell code pages apart: offered more, the library takes a degree sign for Japanese.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_32", "cp1252"]
_HEAD_BYTES = 2**21
_BLOCK_BYTES = 2**24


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
