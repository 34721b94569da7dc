"""Opening a table, whatever its format."""

import datetime
import gzip
import os
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
lazy import geopandas
lazy import pyogrio
lazy from pyarrow.parquet import ParquetFile
lazy from pyogrio.errors import DataLayerError, DataSourceError
lazy from python_calamine import CalamineError, CalamineWorkbook

from undermap.core.errors import InputError
from undermap.core.outputs import note_inputs
from undermap.core.paths import located
from undermap.options import PositionOptions
from undermap.tables.carried import with_carried_units
from undermap.tables.cells import as_text, marks_shown
from undermap.tables.columns import distinct_names
from undermap.tables.delimited import read_delimited
from undermap.tables.embeddings import with_sources
from undermap.tables.percentages import percent_cells
from undermap.tables.positions import coordinate_columns
from undermap.tables.samples import Samples
from undermap.tables.sheets import HEAD_ROWS, MAX_BYTES, MAX_ROWS, check_size, every_row, from_cells, header_row
from undermap.tables.summaries import summary_rows

_TEXT = (".csv", ".tsv", ".txt")
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_PARQUET = (".parquet", ".geoparquet", ".pq")
_VECTORS = (".geojson", ".json", ".geojsonl", ".gpkg", ".shp", ".zip", ".fgb", ".kml", ".kmz", ".gpx", ".dbf")
_RASTERS = (".tif", ".tiff", ".nc", ".grd", ".vrt")


def open_table(source: Any, name: str = "the table", options: PositionOptions | None = None) -> Samples:
    """Every row of a file or a (Geo)DataFrame. ``book.xlsx:Sheet`` chooses a sheet or a layer."""
    if isinstance(source, pd.DataFrame):
        samples, folder = _from_frame(name, source), Path()
    elif isinstance(source, str | os.PathLike):
        path, part = split_part(source)
        samples, folder = _from_file(path, part, options or PositionOptions()), path.resolve().parent
        note_inputs([path])
    else:
        raise InputError(f"A table is a path or a DataFrame, not {type(source).__name__}.")
    if samples.table.empty:
        raise InputError(f"{samples.name} has no rows of data. Export it again.")
    samples = with_carried_units(replace(samples, table=with_sources(samples.table, located, folder)))
    return samples.without(summary_rows(samples.table)[samples.rows], "a row of totals or statistics")


def split_part(source: str | os.PathLike[str]) -> tuple[Path, str | None]:
    """The file, and the sheet or layer named after a colon."""
    path = Path(source).expanduser()
    file, _, part = str(path).rpartition(":")
    return (Path(file), part) if file and not path.exists() and Path(file).is_file() else (path, None)


def _from_file(path: Path, part: str | None, options: PositionOptions) -> Samples:
    suffix = path.suffix.lower()
    if not path.exists():
        raise InputError(f"There is no file {path}. Check its name and folder.")
    if path.is_dir() or suffix in _RASTERS:
        raise InputError(f"{path} is not a table. Give a CSV, Excel, Parquet or vector file.")
    check_size(path.name, size=path.stat().st_size)
    if path.is_file() and not path.stat().st_size:
        raise InputError(f"{path} is empty. Export it again.")
    with _unreadable(path, OSError, EOFError, zlib.error, zipfile.BadZipFile, pa.ArrowException):
        if suffix in _WORKBOOKS:
            return _from_workbook(path, part)
        if suffix in _PARQUET:
            return _from_parquet(path)
        if suffix == ".zip" and (member := _text_member(path)):
            return read_delimited(path.name, zipfile.Path(path, member).read_bytes(), options)
        if suffix in _VECTORS:
            return _from_vector(path, part, options.encoding)
        return read_delimited(path.name, _content(path), options)


@contextmanager
def _unreadable(path: Path, *errors: type[Exception]) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except errors as error:
        cause = str(error).split(";")[0].rstrip(".")[:200]
        raise InputError(
            f"{path} cannot be read: {cause}. Check that it is whole and has the right extension."
        ) from None


def _content(path: Path) -> bytes:
    if path.suffix.lower() != ".gz":
        return path.read_bytes()
    with gzip.open(path) as file:
        content = file.read(MAX_BYTES // 16)
        if not file.peek(1):
            return content
        # Measured before it is kept, so that one past the limit takes no memory.
        size = file.seek(MAX_BYTES + 1)
        check_size(f"{path.name}, unpacked,", size=size)
        file.rewind()
        return file.read(size)


def _members(path: Path) -> list[str]:
    """The files in a zip archive, once their unpacked size is known to be within the limit."""
    with zipfile.ZipFile(path) as archive:
        check_size(f"{path.name}, unpacked,", size=sum(member.file_size for member in archive.infolist()))
        return [name for name in archive.namelist() if not name.startswith("__MACOSX") and not name.endswith("/")]


def _text_member(path: Path) -> str | None:
    members = _members(path)
    return members[0] if len(members) == 1 and members[0].lower().endswith(_TEXT) else None


def _choose(path: Path, part: str | None, everything: list[str], likely: list[str], noun: str) -> str:
    if part in everything:
        return str(part)
    if not everything:
        raise InputError(f"{path} holds no table. Export it again.")
    if part is None and len(likely or everything) == 1:
        return (likely or everything)[0]
    problem = f"has no {noun} {part!r}" if part else f"has several {noun}s that could hold the samples"
    raise InputError(
        f'{path} {problem}. Choose among {", ".join(everything)}, as in "{path.name}:{(likely or everything)[0]}".'
    )


def _from_workbook(path: Path, part: str | None) -> Samples:
    if zipfile.is_zipfile(path):
        _members(path)
    with _unreadable(path, CalamineError), CalamineWorkbook.from_path(path) as book:
        sheets = {
            name: sheet
            for name in book.sheet_names
            if (sheet := book.get_sheet_by_name(name, load_merged_cells=False)).height
        }
        for sheet in sheets.values():
            check_size(path.name, rows=sheet.total_height, columns=sheet.total_width)
        heads = {
            name: [list(map(_cell_text, row)) for row in sheet.to_python(skip_empty_area=False, nrows=HEAD_ROWS)]
            for name, sheet in sheets.items()
        }
        headers = {name: header_row(head) for name, head in heads.items()}
        likely = [name for name in sheets if coordinate_columns(heads[name][headers[name]])]
        name = _choose(path, part, list(sheets), likely, "sheet")
        grid: list[list[Any]] = sheets[name].to_python(skip_empty_area=False)
    with _unreadable(path, Exception):  # A damaged file may fail its second reader in any way.
        for row, column in percent_cells(path, name, len(grid), len(grid[0])):
            if type(value := grid[row][column]) in (int, float):
                grid[row][column] = f"{_body_text(float(f'{100 * value:.15g}'))}%"
    header, *rows = grid[headers[name] :]
    body = [pa.chunked_array([[_body_text(row[i]) or None for row in rows]], pa.string()) for i in range(len(header))]
    above = heads[name][: headers[name]]
    samples = from_cells(path.name, list(map(_cell_text, header)), body, headers[name] + 2, None, above)
    if path.suffix.lower() == ".xlsb":
        samples = samples.noting("XLSB formats are not read. If any cells are shown as per cent, save it as XLSX.")
    return samples.read_as(sheet=name)


def _cell_text(cell: object) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    return cell.isoformat() if isinstance(cell, datetime.date) else str(cell)


def _body_text(cell: object) -> str:
    """A fourth decimal keeps the number 3.048 from being taken for text with a thousands dot."""
    text = _cell_text(cell)
    return text + "0" if isinstance(cell, float) and text[-4:-3] == "." and 1 <= abs(cell) < 1000 else text


def _from_parquet(path: Path) -> Samples:
    with ParquetFile(path) as file:
        check_size(path.name, rows=file.metadata.num_rows, columns=file.metadata.num_columns)
        if b"geo" not in (file.metadata.metadata or {}):
            return _from_frame(path.name, file.read().to_pandas())
    return _from_frame(path.name, geopandas.read_parquet(path))


def _from_vector(path: Path, part: str | None, encoding: str | None) -> Samples:
    location = str(path.resolve())
    if path.suffix.lower() == ".zip":
        files = [name for name in _members(path) if name.lower().endswith((".shp", ".gpkg", ".geojson"))]
        location, part = f"/vsizip/{{{location}}}/{_choose(path, part, files, [], 'file')}", None
    encoding = encoding if location.lower().endswith((".shp", ".dbf")) else None  # The other formats are UTF-8.
    errors = DataSourceError, DataLayerError, ValueError, LookupError
    with _unreadable(path, *errors), warnings.catch_warnings(action="ignore"):
        layers = dict(pyogrio.list_layers(location).tolist())
        points = [name for name, kind in layers.items() if "Point" in (kind or "")]
        layer = _choose(path, part, list(layers), ["waypoints"] if "waypoints" in layers else points, "layer")
        frame = pyogrio.read_dataframe(location, layer=layer, encoding=encoding, max_features=MAX_ROWS + 1)
    samples = _from_frame(path.name, frame).read_as(layer=layer)
    return samples.read_as(encoding=encoding) if encoding else samples


def _from_frame(name: str, frame: pd.DataFrame) -> Samples:
    check_size(name, rows=len(frame), columns=frame.shape[1])
    named_index = any(level is not None and level not in frame.columns for level in frame.index.names)
    table = frame.reset_index(drop=not named_index, allow_duplicates=True)
    table.columns = distinct_names(table.columns)
    head = [as_text(column).tolist() for _, column in table.head(30).items() if column.dtype.name != "geometry"]
    marks = marks_shown([cell for column in head for cell in column])
    return every_row(name, table, range(1, len(table) + 1), decimal_mark="," if marks == {","} else None)
