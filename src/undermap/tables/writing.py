"""Tables on their way out."""

import io
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
lazy import geopandas
lazy import pyogrio

from undermap.core.arrays import Array, Floats
from undermap.core.embedding import EMBEDDING
from undermap.core.errors import InputError
from undermap.core.paths import recorded
from undermap.core.staging import atomic_path, destination
from undermap.geo.globe import WGS84
from undermap.tables.axes import coordinate_pairs
from undermap.tables.carried import carrying
from undermap.tables.cells import as_text, parse_cells
from undermap.tables.columns import distinct_names, key
from undermap.tables.embeddings import ORIGIN_COLUMNS, with_sources
from undermap.tables.positions import coordinate_columns, every_position, geometry_name
from undermap.tables.reading import read_places
from undermap.tables.samples import Samples

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_DRIVERS = {".gpkg": "GPKG", ".geojson": "GeoJSON", ".gpx": "GPX"}
_SUFFIXES = (*_SEPARATORS, ".parquet", *_DRIVERS)
_FORMULA = r"\s*[-=+@]|[\t\r]"
_HARMLESS = r"""\s*[-+]?[\d.,°'"′″ ]*([eE][-+]?\d+)?%?"""
_NOWHERE = pd.DataFrame({"lon": [], "lat": []})


def table_file(out: str | Path | None) -> list[Path]:
    """The table to write, if any, once it is known that it has a format."""
    if out is not None:
        _check_suffix(Path(out))
    return [] if out is None else [Path(out)]


def _check_suffix(path: Path) -> None:
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"{path} has no extension that a table can be written as. Use one of: {', '.join(_SUFFIXES)}.")


def with_columns(samples: Samples, columns: Mapping[str, Array]) -> pd.DataFrame:
    """Every input row in order, with ``columns`` (given for the kept rows) and a ``status``.

    A column of the user's that bears one of the new names is kept as ``NAME_input``.
    """
    table = samples.table
    status = pd.Series(samples.dropped, dtype=object).reindex(table.index, fill_value="part of a profile")
    status.iloc[samples.rows] = "ok"
    added = {name: _spread(values, samples) for name, values in columns.items()} | {"status": status}
    stale = ["status"] if ORIGIN_COLUMNS[0] in table.columns else []
    if EMBEDDING.bands[0] in columns:
        stale += [name for name in table.columns if EMBEDDING.is_column(name)]
        stale += ORIGIN_COLUMNS
    table = table.drop(columns=stale, errors="ignore")
    if samples.positions is not None and not _holds(table, samples.positions):
        added = dict(samples.positions.items()) | added
    taken, renamed = {key(name) for name in [*table.columns, *added]}, {}
    for name in table.columns[table.columns.map(key).isin([key(name) for name in added])]:
        renamed[name] = name
        while key(renamed[name]) in taken:
            renamed[name] += "_input"
        taken.add(key(renamed[name]))
    return pd.concat([carrying(samples, table, renamed), pd.DataFrame(added)], axis=1)


def _holds(table: pd.DataFrame, positions: pd.DataFrame) -> bool:
    """Whether the table's own coordinate columns say the same as ``positions``."""
    names = coordinate_columns(table.columns)
    has_rivals = sum(pair.in_degrees for pair in coordinate_pairs(table.columns)) > 1
    if names is None or (has_rivals and names != ("lon", "lat")):
        return False
    own = np.column_stack([parse_cells(table[name], None).values for name in names])
    return bool((np.isclose(own, positions, rtol=0, atol=1e-9) | positions.isna().to_numpy()).all())


def _spread(values: Array, samples: Samples) -> pd.Series:
    column = pd.Series(np.asarray(values), index=samples.rows)
    if column.dtype.kind in "biu" and len(column) < len(samples.table):
        column = column.convert_dtypes()
    return column.reindex(samples.table.index)


def write_table(frame: pd.DataFrame, path: str | Path, lon: Floats | None = None, lat: Floats | None = None) -> None:
    """Write by extension, whole or not at all.

    A vector file takes its points from ``lon`` and ``lat``, else the frame's geometry, else its coordinate columns.
    """
    _check_suffix(Path(path))
    suffix = Path(path).suffix.lower()
    frame = with_sources(frame, recorded, destination(Path(path)).parent)
    with atomic_path(Path(path)) as temporary:
        if suffix in _SEPARATORS:
            _write_text(_without_geometry(frame), temporary, _SEPARATORS[suffix])
        elif suffix == ".parquet":
            _one_type_a_column(frame).to_parquet(temporary, index=False)
        else:
            _write_vector(_one_type_a_column(_with_geometry(frame, Path(path), lon, lat)), temporary, _DRIVERS[suffix])


def _without_geometry(frame: Any) -> pd.DataFrame:
    name = geometry_name(frame)
    if name is None:
        return frame
    shapes, plain = frame[name], pd.DataFrame(frame.drop(columns=name))
    if coordinate_columns(plain.columns) or not (shapes.dropna().geom_type == "Point").all():
        return plain
    shapes = shapes.to_crs(WGS84) if shapes.crs else shapes
    return plain.assign(lon=shapes.x, lat=shapes.y)


def _inert(text: pd.Series) -> pd.Series:
    """An apostrophe makes a spreadsheet show a cell that it would otherwise run."""
    text = text.astype("string[pyarrow]")
    runs = (text.str.match(_FORMULA) & ~text.str.fullmatch(_HARMLESS)).fillna(False)
    return text.mask(runs, "'" + text)


def _write_text(frame: pd.DataFrame, path: Path, separator: str) -> None:
    """Joined in Arrow, which is many times as fast as pandas, and quoted only where needed, which Arrow cannot do."""

    def cells(column: pd.Series) -> pa.Array:
        if column.dtype.kind in "iuf":
            return pc.cast(pa.array(column, from_pandas=True), pa.large_string()).fill_null("")
        text = _inert(column).fillna("")
        quoted = text.mask(text.str.contains('[,;\t"\r\n]'), '"' + text.str.replace('"', '""') + '"')
        return pc.cast(pa.array(quoted), pa.large_string())

    with path.open("w", encoding="utf-8", newline="") as file:
        file.write(separator.join(cells(pd.Series(frame.columns, dtype=object)).to_pylist()) + "\n")
        for start in range(0, len(frame) if frame.shape[1] else 0, 50_000):
            columns = [cells(column) for _, column in frame.iloc[start : start + 50_000].items()]
            lines = pc.binary_join_element_wise(*columns, pa.scalar(separator, pa.large_string()))
            file.write("\n".join(lines.to_pylist()) + "\n")


def _one_type_a_column(frame: pd.DataFrame) -> pd.DataFrame:
    frame = frame.copy(deep=False)
    for name, column in frame.items():
        if column.dtype == object and column.dropna().map(type).nunique() > 1:
            frame[name] = column.astype("string")
    return frame


def _with_geometry(frame: pd.DataFrame, path: Path, lon: Floats | None, lat: Floats | None) -> Any:
    name = geometry_name(frame)
    if lon is None or lat is None:
        if name is not None and frame[name].array.crs is not None:
            return geopandas.GeoDataFrame(frame, geometry=name)
        if not coordinate_columns(frame.columns):
            raise InputError(f"{path} needs positions, which this table lacks. Write it as .csv instead.")
        positions = every_position(read_places(frame)) if len(frame) else _NOWHERE
        lon, lat = positions["lon"].to_numpy(), positions["lat"].to_numpy()
    points = geopandas.points_from_xy(lon, lat, crs=WGS84)
    points[~np.isfinite(np.add(lon, lat))] = None
    plain = pd.DataFrame(frame.drop(columns=name or [])).rename(columns={"geometry": "geometry_input"})
    return geopandas.GeoDataFrame(plain, geometry=points)


def _write_vector(frame: Any, path: Path, driver: str) -> None:
    settings: dict[str, Any] = {}
    if driver == "GPX":
        frame, settings = _waypoints(frame.to_crs(WGS84)), {"layer": "waypoints", "geometry_type": "Point"}
    elif driver == "GeoJSON":
        frame = frame.to_crs(WGS84)
    else:
        # A GeoPackage ignores case in names, and keeps two for itself.
        names = distinct_names(frame.columns, str.casefold)
        taken = {name.casefold() for name in names}
        frame = frame.set_axis(names, axis=1)
        own = {"FID": "fid", "GEOMETRY_NAME": "geom"}
        settings = {"layer_options": {option: name + "_row" * (name in taken) for option, name in own.items()}}
    with warnings.catch_warnings(action="ignore"):
        pyogrio.write_dataframe(frame, memory := io.BytesIO(), driver=driver, **{"layer": path.stem} | settings)
    # Python, unlike GDAL, says when the disk is full.
    path.write_bytes(memory.getbuffer())


def _waypoints(frame: Any) -> Any:
    """A GPS unit shows a name and a description. The name is the rank, if there is one, or the first column."""
    frame = frame[~(frame.geometry.isna() | frame.geometry.is_empty)]
    text = {name: as_text(column) for name, column in frame.drop(columns=frame.geometry.name).items()}
    shown = [name for name in text if not EMBEDDING.is_column(name)]
    label = next((name for name in ("rank", "name", *shown) if name in text), None)
    descriptions = ["; ".join(row) for row in zip(*(f"{name}: " + text[name] for name in shown), strict=True)]
    fields = {"name": text[label].tolist(), "desc": descriptions} if label else {}
    return type(frame)(fields, geometry=frame.geometry.representative_point().array)
