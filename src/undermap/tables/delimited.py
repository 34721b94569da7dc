"""Delimited text: its encoding, its separator and its cells."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
lazy from tempfile import TemporaryDirectory

import charset_normalizer
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
lazy import duckdb

from undermap.core.errors import InputError
from undermap.options import PositionOptions
from undermap.tables.positions import coordinate_columns
from undermap.tables.samples import Samples
from undermap.tables.sheets import HEAD_ROWS, check_size, from_cells, header_row

_SEPARATORS = {"\t": "tab", ";": "semicolon", "|": "bar", ",": "comma", " ": "space"}
_SPELLED = {name: mark for mark, name in _SEPARATORS.items()} | {"\\t": "\t", "pipe": "|"}
_QUOTED = re.compile(r'(?<![^\t;|, \r\n])"(?:[^"]|"")*+"(?![^\t;|, \r\n])')
_BRACKETED = re.compile(r"\([^()\t\n]*\)|\[[^][\t\n]*\]")
_DECIMAL_COMMA = re.compile(r"(?<![^\t;| \r\n])([-−+<>]?[\d.]+),(?=\d+(?:[eE][-+]?\d+)?[%°]?(?![^\t;| \r\n]))")
_NUMBER = re.compile(r"[-−+]?\d*\.?\d+([eE][-+]?\d+|°\S*)?")
# A table has too few words to tell code pages apart: offered more, the library takes a degree sign for Japanese.
_ENCODINGS = {"ascii": "UTF-8", "utf_8": "UTF-8", "utf_16": "UTF-16", "utf_32": "UTF-32", "cp1252": "cp1252"}
_DESCRIPTION = re.compile(rb"/\*.*?\n\*/[^\n]*\n", re.DOTALL)  # PANGAEA's has a line for each site.
_HEAD_BYTES = 2**21
_BLOCK_BYTES = 2**24


def read_delimited(name: str, content: bytes, options: PositionOptions) -> Samples:
    content, encoding = _as_utf8(name, content, options.encoding)
    description = _DESCRIPTION.match(content)
    content, skipped = (content[description.end() :], description[0].count(b"\n")) if description else (content, 0)
    head = content[:_HEAD_BYTES].decode(errors="ignore")
    separator = _separator(name, head) if options.separator is None else _given_separator(options.separator)
    lines = io.StringIO(head, newline="")
    try:
        rows, ends = [], []
        for row in islice(_reader(lines, separator), HEAD_ROWS):
            rows.append(row)
            ends.append(lines.tell())
        if not rows or (separator not in head and _marks(_bare_lines(head))):
            raise InputError(f"{name} has no columns that {separator!r} separates. Check --separator, or leave it out.")
        position = header_row(rows)
        header, first_line = rows[position], skipped + position + 2
        if separator == " " and header[:1] == ["#"] and len(header) > max(map(len, rows[position + 1 :]), default=0):
            header = header[1:]  # as NumPy writes it
        check_size(name, columns=len(header))
        data = memoryview(content)[len(head[: ends[position]].encode()) :]
        padded = head[ends[position - 1] if position else 0 : ends[position]].count(separator + " ") >= len(header) - 1
        aligned = separator == " " and b"  " in content
        body = (_uneven_columns if padded or aligned else _columns)(name, data, len(header), separator, first_line)
    except csv.Error as error:
        raise InputError(f"{name} cannot be read as a table: {error}. Look for a quotation mark left open.") from None
    if b'"' in content:
        _refuse_open_quote(name, body, separator, first_line)
    del data, content
    samples = from_cells(name, header, body, first_line, separator, rows[:position])
    return samples.read_as(separator=_SEPARATORS.get(separator, separator), encoding=encoding)


def _as_utf8(name: str, content: bytes, given: str | None) -> tuple[bytes, str]:
    """The content, and the encoding that it had."""
    if given is not None:
        try:
            return content.decode(given).lstrip("\ufeff").encode(), given
        except LookupError:
            raise InputError(f"--encoding {given!r} is not known. Give a name such as cp1250 or shift_jis.") from None
        except ValueError as error:
            raise InputError(f"{name} is not {given} text: {error}. Check --encoding.") from None
    # With one byte to score, the first encoding that fits the file wins. Scored, 34.5°S looks odder than 34.5Â°S.
    best = charset_normalizer.from_bytes(
        content, steps=1, chunk_size=1, cp_isolation=list(_ENCODINGS), threshold=3, preemptive_behaviour=False
    ).best()
    if best is None or "\0" in str(best)[:10]:
        raise InputError(
            f"{name} is not text in a known encoding. Name it, as in --encoding cp1250, or save it as CSV UTF-8."
        )
    return content if best.encoding == "ascii" else str(best).lstrip("\ufeff").encode(), _ENCODINGS[best.encoding]


def _given_separator(given: str) -> str:
    separator = _SPELLED.get(given.lower(), given)
    if len(separator) != 1 or not separator.isascii() or separator.isalnum() or separator in '"\r\n\0':
        raise InputError(f"--separator cannot be {given!r}. Give one sign, such as ';', or tab or space.")
    return separator


def _separator(name: str, head: str) -> str:
    lines = _bare_lines(head)
    marks = _marks(lines)
    if not marks:
        raise InputError(
            f"{name} has no columns: its line {head.partition('\n')[0][:60]!r} holds no comma, semicolon or tab. "
            "Name what parts its cells with --separator, or save it as CSV."
        )
    if len(marks) > 1:  # A list within a cell may have more parts than the row has cells.
        marks = [mark for mark in marks if _names_coordinates(lines, mark, marks)] or marks
    # Loading the sniffer takes a fifth of a second, and few files leave it a choice.
    return marks[0] if len(marks) == 1 else _sniffed([line for line in lines if set(marks) & set(line)])


def _names_coordinates(lines: list[str], mark: str, marks: list[str]) -> bool:
    rows = ([cell for cell in line.split(mark) if not set(marks) & set(cell)] for line in lines[:HEAD_ROWS])
    return any(coordinate_columns([cell for cell in row if not _NUMBER.fullmatch(cell)]) for row in rows)


def _bare_lines(head: str) -> list[str]:
    """The first lines, less what may hold a separator that is none: quoted cells, brackets and decimal commas."""
    text = "\n".join(line[:10_000] for line in head.splitlines()[: 2 * HEAD_ROWS] if line.strip())
    text = _QUOTED.sub(lambda cell: "0" if cell[0][-2].isdigit() and cell[0][1] in "-0123456789" else "q", text)
    return _DECIMAL_COMMA.sub(r"\1.", _BRACKETED.sub("()", text)).splitlines()


def _marks(lines: list[str]) -> list[str]:
    """The separators that set a number apart in many of the lines, which titles and remarks seldom do."""

    def parts(line: str, mark: str) -> bool:
        return mark in line and any(_NUMBER.fullmatch(cell.strip()) for cell in line.split(mark))

    counts = {mark: sum(parts(line, mark) for line in lines) for mark in "\t;|,"}
    unmarked = [" " in line.strip() and not set(counts) & set(line) for line in lines]
    spaced = [plain and parts(line, " ") for plain, line in zip(unmarked, lines, strict=True)]
    # Spaces need a header of their own, since they also stand within an angle, as in 34 30 18.
    has_header = any(
        plain and not this and below for plain, this, below in zip(unmarked, spaced, spaced[1:], strict=False)
    )
    if has_header and sum(spaced) > max(counts.values()):
        return [" "]
    if not any(counts.values()):
        counts = {mark: sum(mark in line for line in lines) for mark in counts}
    return [mark for mark, count in counts.items() if count > max(counts.values()) / 2]


def _sniffed(lines: list[str]) -> str:
    with TemporaryDirectory() as folder, duckdb.connect() as database:
        (path := Path(folder, "head.csv")).write_text("\n".join(lines), encoding="utf-8")
        query = "SELECT Delimiter FROM sniff_csv(?, quote='', comment='', all_varchar=true, ignore_errors=true)"
        return database.execute(query, [str(path)]).fetchall()[0][0]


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
                    f"Name every column, and put quotation marks around values that contain {separator!r}, "
                    "or give another --separator."
                )
            row += [""] * (width - len(row))
        count += len(rows)
        check_size(name, rows=count, columns=width)
        for column, cells in zip(chunks, zip(*rows, strict=False), strict=False):
            column.append(pa.array([cell or None for cell in cells], pa.string()))
    return [pa.chunked_array(column, pa.string()) for column in chunks]


def _refuse_open_quote(name: str, body: list[pa.ChunkedArray], separator: str, first_line: int) -> None:
    """A quotation mark left open swallows the rows after it into one cell."""
    mark = rf"\x{ord(separator):02x}"
    whole_row = rf"[\r\n]([^\r\n{mark}]*{mark}){{{min(len(body) - 1, 20)}}}"
    for column in body:
        if (pc.max(pc.binary_length(column)).as_py() or 0) > 2 * len(body):
            row = pc.index(pc.match_substring_regex(column, whole_row), True).as_py()
            if row >= 0:
                raise InputError(
                    f"{name}, row {first_line + row}: a quotation mark before {column[row].as_py()[:30]!r} "
                    "is never closed, so the rows after it would be lost. Close it or remove it."
                )
