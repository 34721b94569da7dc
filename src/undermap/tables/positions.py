"""Where each row lies."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pyproj import CRS
from pyproj.exceptions import CRSError, ProjError
lazy import geopandas
lazy import shapely

from undermap.core.arrays import Flags, Floats
from undermap.core.errors import InputError
from undermap.geo.globe import METRES_PER_DEGREE, WGS84, parse_crs, reproject, same_crs, wrap_longitude
from undermap.options import TableOptions
from undermap.tables import cells
from undermap.tables.cells import Cells, as_text, missing_codes, tidy
from undermap.tables.columns import (
    key,
    labels,
    list_columns,
    read_cells,
    recognise,
    refuse_cells,
    refuse_unreadable,
    require_column,
)
from undermap.tables.samples import Samples

_BEFORE = "(th|gps|site|station|sta|sample|point|well|surface|decimal|dec|dd|geo|wgs84|coord)?"
_AFTER = "(dd|dms|deg|degrees?|dec|decimal|decimaldegrees?|grad|gps|wgs84|wgs|84|83|4326|nad83|gda94|e|n|x|y){0,2}"
_LONGITUDE = "lon|long|lng|longitude?|longitudine|lange|laenge|langengrad|laengengrad|geolange|lengtegraad"
_LATITUDE = "lat|latitude?|latitudine|breite|breitengrad|breedtegraad"
_LONGITUDE += "|dlugosc(geograficzna)?|boylam|bujur|долгота|经度|經度|経度|" + key("경도")
_LATITUDE += "|szerokosc(geograficzna)?|enlem|lintang|широта|纬度|緯度|" + key("위도")
_DEGREES = [
    ("lon", "lat"),
    ("longitude", "latitude"),
    (f"{_BEFORE}({_LONGITUDE}){_AFTER}", f"{_BEFORE}({_LATITUDE}){_AFTER}"),
    ("decimallo", "decimalla"),
    (".*longitude.*", ".*latitude.*"),
]
_GRID = [
    (
        "(utm|mga)?(easting|east|rechtswert|ostwert|este)m?|utme",
        "(utm|mga)?(northing|north|hochwert|nordwert|norte)m?|utmn",
    ),
    tuple(f"(point|coord|coordenada|utm|gps)?{axis}(coord|coordinate|koordinate|utm|wgs84|m)?" for axis in "xy"),
]
_GEOMETRY = "geo|geometry|geom|thegeom|wkt|wktgeom"
_ANGLE = re.compile(
    r"(?P<before>[NSEWO]?) ?(?P<sign>[-+]?)(?P<degrees>\d{1,3}(?:[.,]\d+)?)"
    r"(?:(?:[ °˚od:]|deg){1,3}(?P<minutes>\d\d?(?:[.,]\d+)?)(?:[ '′’m:]{1,3}(?P<seconds>\d\d?(?:[.,]\d+)?))?)?"
    r"""[ °˚o'′’"″”ms]{0,4}(?P<after>[NSEWOnew]?)"""
)
_OLD_DATUMS = {"nad27": "EPSG:4267", "epsg4267": "EPSG:4267", "nad1927": "EPSG:4267"}
_CRS_REMEDY = "Give their reference system with --crs, such as --crs EPSG:32755"


def coordinate_columns(columns: Sequence[str], projected: bool = False) -> tuple[str, str] | None:
    """The columns of x and y, if their names are known."""
    for patterns in [*_GRID, *_DEGREES] if projected else [*_DEGREES, *_GRID]:
        x, y = (recognise(columns, pattern) for pattern in patterns)
        if x and y and x != y:
            return x, y
    return None


def locate(samples: Samples, options: TableOptions) -> Samples:
    """``samples`` with longitudes and latitudes, less the rows that have no usable position."""
    crs = _declared_crs(options.crs)
    projected = crs is not None and not parse_crs(crs).is_geographic
    shapes = None if options.x or options.y else _own_geometry(samples.table)
    names = None if shapes is not None else _named_columns(samples, options, projected)
    if names:
        samples = _from_columns(samples, *names, projected)
    else:
        samples, crs = _from_geometry(samples, _text_geometry(samples) if shapes is None else shapes, crs)
        projected = crs is not None and not parse_crs(crs).is_geographic
    x, y = samples.lon, samples.lat
    coded = missing_codes(x) & (np.abs(x) > 360) | missing_codes(y) & (np.abs(y) > 90)
    samples = samples.without(coded, "the position is a missing-value code")
    samples = samples.without((samples.lon == 0) & (samples.lat == 0), "the position is (0, 0)")
    if not len(samples):
        return samples
    x_name, y_name = names or ("x", "y")
    if crs is None and names and recognise(names, "easting|northing|rechtswert|hochwert"):
        raise InputError(f"{samples.name}: {x_name} and {y_name} are not degrees. {_CRS_REMEDY}.")
    if projected:
        _refuse_degrees(samples, x_name, y_name, str(crs))
    else:
        samples = _checked_degrees(samples, x_name, y_name)
    metres = parse_crs(str(crs)).axis_info[0].unit_conversion_factor if projected else METRES_PER_DEGREE
    step = _rounding(samples.lon, samples.lat) * metres
    lon, lat = _to_wgs84(samples, crs) if crs else _from_row_datums(samples)
    samples = replace(samples, lon=lon, lat=lat, coordinate_step=step)
    samples = samples.without(~np.isfinite(lon + lat), "the position is outside its reference system")
    samples = replace(samples, lon=wrap_longitude(samples.lon))
    if names and (crs or names != coordinate_columns(samples.table.columns)):
        return replace(samples, positions=every_position(samples))
    return samples


def every_position(samples: Samples) -> pd.DataFrame:
    """The longitude and latitude of each input row, where known."""
    if samples.positions is not None:
        return samples.positions
    return pd.DataFrame({"lon": samples.lon, "lat": samples.lat}, samples.rows).reindex(samples.table.index)


def _declared_crs(given: Any) -> str | None:
    try:
        return None if given is None else CRS.from_user_input(given).to_string()
    except CRSError:
        raise InputError(f"--crs {given!r} is not a known reference system. Give a code such as EPSG:32755.") from None


def _named_columns(samples: Samples, options: TableOptions, projected: bool) -> tuple[str, str] | None:
    x, y = coordinate_columns(samples.table.columns, projected) or (None, None)
    x, y = options.x or x, options.y or y
    if x is None and y is None:
        return None
    if x is None or y is None or key(x) == key(y):
        raise InputError(
            f"Give both --x and --y, as two of the columns of {samples.name}: {list_columns(samples.table)}."
        )
    return require_column(samples, x, "--x"), require_column(samples, y, "--y")


def _from_columns(samples: Samples, x_name: str, y_name: str, projected: bool) -> Samples:
    x, y = (_coordinates(samples, name, sides, projected) for name, sides in ((x_name, "EWO"), (y_name, "NS")))
    blank = (x.kinds == cells.EMPTY) | (y.kinds == cells.EMPTY)
    for name, found in ((x_name, x), (y_name, y)):
        kinds = np.where(np.isin(found.kinds, (cells.BELOW, cells.ABOVE)), cells.TEXT, found.kinds)
        refuse_unreadable(samples, name, replace(found, kinds=np.where(blank, cells.EMPTY, kinds)))
    return replace(samples, lon=x.values, lat=y.values).without(blank, "no position")


def _coordinates(samples: Samples, column: str, sides: str, projected: bool) -> Cells:
    """Numbers, or angles such as 34°17'16.7"S."""
    found = read_cells(samples, column)
    if projected:
        return found
    values, kinds = found.values.copy(), found.kinds.copy()
    # No angle has thousands, so a mark in one is always decimal.
    retry = np.flatnonzero(
        (kinds != cells.EMPTY) & ((kinds != cells.NUMBER) | bool(found.unit) | (np.abs(values) > 999))
    )
    letters = np.full(len(values), "")
    for index, text in zip(retry, as_text(samples.table[column].iloc[samples.rows[retry]]).tolist(), strict=True):
        if angle := _angle(text):
            (values[index], letters[index]), kinds[index] = angle, cells.NUMBER
        elif found.unit and key(found.unit) not in ("deg", "degrees"):
            kinds[index] = cells.TEXT
    swapped = "is on the other axis, so latitude and longitude look swapped. Exchange them with --x and --y"
    refuse_cells(samples, column, ~np.isin(letters, ["", *sides]), swapped)
    is_german = bool(recognise([column], "(geo)?lae?nge.*"))
    refuse_cells(
        samples, column, (letters == "O") & (not is_german), "may be east (Ost) or west (Ouest, Oeste). Write E or W"
    )
    if re.search(r"[(\[°_ ](w|west|s|south)[)\]]?$", column, re.IGNORECASE) and not (values < 0).any():
        values = -values
    return Cells(values, kinds)


def _angle(text: str) -> tuple[float, str] | None:
    match = _ANGLE.fullmatch(tidy(text.replace("\u00b4", "'")))
    if match is None or (match["before"] and match["after"]):
        return None
    degrees, minutes, seconds = (
        float((match[part] or "0").replace(",", ".")) for part in ("degrees", "minutes", "seconds")
    )
    side = (match["before"] or match["after"]).upper()
    if minutes > 60 or seconds > 60 or (match["sign"] == "-" and side in ("N", "E")):
        return None
    sign = -1 if match["sign"] == "-" or side in ("S", "W") else 1
    return sign * (degrees + minutes / 60 + seconds / 3600), side


def geometry_name(table: pd.DataFrame) -> str | None:
    names = [str(name) for name, dtype in table.dtypes.items() if dtype.name == "geometry"]
    active = getattr(table, "active_geometry_name", None)
    return active if isinstance(active, str) and active in names else next(iter(names), None)


def _own_geometry(table: pd.DataFrame) -> Any:
    name = geometry_name(table)
    shapes = None if name is None else table[name].array
    return None if shapes is None or (shapes.isna() | shapes.is_empty).all() else shapes


def _text_geometry(samples: Samples) -> Any:
    """Shapes from a column of GeoJSON, as Earth Engine writes, or of WKT."""
    column = recognise(samples.table.columns, _GEOMETRY)
    if column is None:
        raise InputError(
            f"No coordinates were recognised in {samples.name}. Name their columns with --x and --y. "
            f"Its columns are: {list_columns(samples.table)}."
        )
    text = as_text(samples.table[column]).to_numpy(object)
    is_json = np.array([cell.startswith("{") for cell in text])
    shapes = np.empty(len(text), object)
    shapes[is_json] = shapely.from_geojson(text[is_json], on_invalid="ignore")
    shapes[~is_json] = shapely.from_wkt(text[~is_json], on_invalid="ignore")
    unreadable = (shapely.is_missing(shapes) & (text != ""))[samples.rows]
    refuse_cells(samples, column, unreadable, "is neither GeoJSON nor WKT. Correct it, or name --x and --y")
    return geopandas.GeoSeries(shapes).array


def _from_geometry(samples: Samples, shapes: Any, crs: str | None) -> tuple[Samples, str | None]:
    own = shapes.crs.to_string() if shapes.crs and (shapes.crs.is_geographic or shapes.crs.is_projected) else None
    if crs and own and not same_crs(crs, own):
        samples = samples.noting(f"{samples.name} declares {shapes.crs.name}, and was read in {crs} as asked.")
    crs, points = crs or own, np.array(shapes, object)
    points[shapely.is_empty(points)] = None
    if (extended := shapely.get_type_id(points) > 0).any():
        points[extended] = shapely.point_on_surface(points[extended])
        samples = samples.noting(f"{extended.sum():,} shapes are not points: each stands at one point in its middle.")
    x, y = shapely.get_x(points), shapely.get_y(points)
    lon, lat = _to_wgs84(replace(samples, lon=x, lat=y), crs or WGS84)
    positions = pd.DataFrame({"lon": lon, "lat": lat}).replace([np.inf, -np.inf], np.nan)
    x, y = x[samples.rows], y[samples.rows]
    return replace(samples, lon=x, lat=y, positions=positions).without(np.isnan(x + y), "no position"), crs


def _example(samples: Samples, wrong: Flags, x_name: str, y_name: str) -> str:
    first = int(wrong.argmax())
    return f"{samples.place(first)}: {x_name} {samples.lon[first]:.10g} and {y_name} {samples.lat[first]:.10g}"


def _refuse_degrees(samples: Samples, x_name: str, y_name: str, crs: str) -> None:
    small = (np.abs(samples.lon) <= 360) & (np.abs(samples.lat) <= 90)
    if small.all() and not crs.startswith("+"):
        raise InputError(
            f"{_example(samples, small, x_name, y_name)} look like degrees, but {parse_crs(crs).name} is projected. "
            "Give --crs EPSG:4326, or name the projected columns with --x and --y."
        )


def _checked_degrees(samples: Samples, x_name: str, y_name: str) -> Samples:
    x, y = np.abs(samples.lon), np.abs(samples.lat)
    impossible = (samples.lon < -180) | (x > 360) | (y > 90)
    swapped = impossible & (x <= 90) & (y <= 360)
    # One wild latitude is a slip. It is a swap if the row, turned round, lies among the others.
    if swapped.any() and impossible.mean() < 0.5:
        swapped &= np.abs(wrap_longitude(samples.lat - np.median(samples.lon[~impossible]))) < 30
        swapped &= np.abs(samples.lon - np.median(samples.lat[~impossible])) < 30
    if swapped.any() and swapped.sum() >= impossible.sum() / 2:
        remedy = f"Add --x {y_name} --y {x_name}" if impossible.mean() >= 0.5 and samples.positions is None else ""
        raise InputError(
            f"{_example(samples, swapped, x_name, y_name)}: latitude and longitude look swapped, as a latitude cannot "
            f"exceed 90 (so in {swapped.sum():,} of {len(samples):,} rows). {remedy or 'Exchange them in the file'}."
        )
    if impossible.mean() >= 0.5:
        raise InputError(f"{_example(samples, impossible, x_name, y_name)} are not degrees. {_CRS_REMEDY}.")
    return samples.without(impossible, "the position is not on the globe")


def _to_wgs84(samples: Samples, crs: str) -> tuple[Floats, Floats]:
    try:
        return reproject(samples.lon, samples.lat, crs, WGS84)
    except ProjError:
        raise InputError(f"The positions in {samples.name} cannot be placed on the globe. {_CRS_REMEDY}.") from None


def _from_row_datums(samples: Samples) -> tuple[Floats, Floats]:
    """Compilations give a datum for each row. NAD27 lies up to 100 m from WGS84; newer ones within a metre or two."""
    lon, lat = samples.lon.copy(), samples.lat.copy()
    if column := recognise(samples.table.columns, "srs|(horizontal|geodetic)?datum"):
        index, datums = pd.factorize(labels(samples, column))
        for position, datum in enumerate(datums):
            if crs := _OLD_DATUMS.get(key(datum)):
                rows = index == position
                lon[rows], lat[rows] = reproject(lon[rows], lat[rows], crs, WGS84)
    return lon, lat


def _rounding(x: Floats, y: Floats) -> float:
    """The coarsest step, decimal or in minutes or seconds, that most positions are multiples of; else 0."""
    every = len(x) // 2000 + 1
    both = np.stack([x[::every], y[::every]])
    for step in (1000, 100, 10, 1, 0.1, 1 / 60, 0.01, 1e-3, 1 / 3600, 1e-4, 1e-5, 1e-6):
        multiples = np.rint(both / step)
        if ((np.abs(both / step - multiples) < 1e-4) & multiples.any()).all(axis=0).mean() > 0.5:
            return step
    return 0.0
