"""The variables of a CF NetCDF file as bands, whatever the order of their dimensions."""

import math
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import permutations
from pathlib import Path
from typing import NamedTuple

import numpy as np
import rasterio
from affine import Affine
from pyproj.exceptions import CRSError
from rasterio.errors import NotGeoreferencedWarning, RasterioError

from undermap.core.arrays import Array, Floats
from undermap.core.errors import InputError
from undermap.core.sharing import lock_for
from undermap.geo.globe import WGS84, parse_crs
from undermap.geo.grid import Grid, Window
from undermap.sources.bands import Bands, bands_of

NETCDF_SUFFIXES = (".nc", ".nc4")

# What CF's attributes say of each axis, and what it is called where they say nothing.
_ATTRIBUTES = {
    "x": r"x|degrees?_?e(ast)?|(grid_)?longitude|projection_x_coordinate",
    "y": r"y|degrees?_?n(orth)?|(grid_)?latitude|projection_y_coordinate",
}
_NAMES = {"x": ("x", "easting", "lon", "longitude", "long"), "y": ("y", "northing", "lat", "latitude")}
_SECONDS = {"n": 1e-9, "mic": 1e-6, "mil": 1e-3, "s": 1, "min": 60, "h": 3600, "d": 86400}
_DAYS_IN_YEAR = {"noleap": 365, "365_day": 365, "all_leap": 366, "366_day": 366, "360_day": 360}

type Tags = dict[str, str]


@dataclass(frozen=True)
class Variable(Bands):
    dimensions: tuple[int, int] = (1, 0)  # the positions of x and y
    # The stored column that is furthest west, where longitudes run from 0 to 360.
    first_column: int = 0

    @contextmanager
    def open(self) -> Iterator[rasterio.DatasetReader]:
        with _opened(_view(self.path, self.variable, self.dimensions)) as file:
            yield file

    def pixels(self, file: rasterio.DatasetReader, window: Window, *, masked: bool = False) -> Array:
        column = (window.column + self.first_column) % file.width
        width = min(window.width, file.width - column)
        pixels = super().pixels(file, window._replace(column=column, width=width), masked=masked)
        if rest := window.width - width:
            more = super().pixels(file, window._replace(column=0, width=rest), masked=masked)
            pixels = (np.ma if masked else np).concatenate([pixels, more], axis=2)
        if not masked:
            return pixels
        tags = file.tags()
        low, high = _items(tags.get("valid_range", "")) or (tags.get("valid_min", "-inf"), tags.get("valid_max", "inf"))
        # A range that is written in unpacked units says nothing about the stored numbers.
        if file.scales[0] == 1 or not any("." in limit for limit in (low, high)):
            pixels = np.ma.masked_outside(pixels, float(low), float(high))
        return np.ma.masked_where(np.isin(pixels, [*map(float, _items(tags.get("missing_value", "")))]), pixels)


class _Axis(NamedTuple):
    name: str
    centres: Floats
    units: str


def variables_of(path: Path) -> list[Bands]:
    """Each variable on the file's grid: one entry for each year, if it has a dimension of time."""
    # While the file is open, each further view of it costs little.
    with _opened(str(path)) as whole:
        if ranks := _ranks(whole):
            with _opened(_alone(path, main := next(iter(ranks)))) as file:
                tags = file.tags()
                x, y = (_axis(path, main, tags, letter) for letter in "xy")
                if x and y:
                    return _along(path, ranks, tags, x, y)
    # GDAL has its own ways of placing a grid.
    if (bands := bands_of(path)).grid.transform.is_identity:
        raise InputError(f"{path} has no x and y coordinates. Warp it to a regular grid, as with gdalwarp.")
    return [bands]


def _along(path: Path, ranks: dict[str, int], tags: Tags, x: _Axis, y: _Axis) -> list[Bands]:
    found: list[Bands] = []
    with path.open("rb") as raw:
        # The library reads zeros past the end of a file in the classic format.
        unread = path.stat().st_size if raw.read(3) == b"CDF" else math.inf
    dimensions = None
    for name, rank in ranks.items():
        if not (fitting := _dimensions(path, name, rank, x, y, dimensions)):
            continue
        with _opened(_view(path, name, dimensions := fitting)) as file:
            if (unread := unread - file.count * file.height * file.width * np.dtype(file.dtypes[0]).itemsize) < 0:
                raise InputError(f"{path} is damaged or cut short: it is smaller than its variables.")
            grid, first_column = _grid(path, file, tags, x, y)
            variable = Variable(path, grid, (), (), variable=name, dimensions=dimensions, first_column=first_column)
            found.extend(_by_year(variable, file, tags))
    if not found:
        raise InputError(f"{path} has no variable along both {x.name} and {y.name}, so it is not a raster.")
    return found


@contextmanager
def _opened(name: str) -> Iterator[rasterio.DatasetReader]:
    # The NetCDF library serves one thread at a time.
    with (
        lock_for("netcdf"),
        warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning),
        rasterio.open(name) as file,
    ):
        yield file


def _alone(path: Path, variable: str) -> str:
    return f'NETCDF:"{path}":/{variable.lstrip("/")}'


def _view(path: Path, variable: str, dimensions: tuple[int, int]) -> str:
    """GDAL's name for a variable with these dimensions as columns and rows, and all others as bands."""
    if "?" in str(path.absolute()):
        raise InputError(f"GDAL cannot open the variables of {path}, as its path holds a question mark. Rename it.")
    return f"vrt://{path.absolute()}?transpose=/{variable}:{dimensions[0]},{dimensions[1]}"


def _items(attribute: str) -> list[str]:
    return attribute.strip("{}").split(",") if attribute else []


def _ranks(file: rasterio.DatasetReader) -> dict[str, int]:
    """How many dimensions each variable has, the largest variable first."""
    if file.count:
        if not (name := file.tags(1).get("NETCDF_VARNAME")):
            return {}
        # Only the keys of its attributes show which group a lone variable is in.
        name = next((key[1:].partition("#")[0] for key in file.tags() if f"/{name}#" in key), name)
        return {name: 2 + len(_items(file.tags().get("NETCDF_DIM_EXTRA", "")))}
    listed, shapes = file.tags(ns="SUBDATASETS"), {}
    for number in range(1, len(listed) // 2 + 1):
        name, text = (listed[f"SUBDATASET_{number}_{key}"] for key in ("NAME", "DESC"))
        shapes[name.rpartition('":')[2].strip('"/')] = [*map(int, text[1 : text.index("]")].split("x"))]
    return {name: len(shapes[name]) for name in sorted(shapes, key=lambda name: -math.prod(shapes[name]))}


def _axis(path: Path, variable: str, tags: Tags, letter: str) -> _Axis | None:
    described = [
        key.partition("#")[0]
        for key, value in tags.items()
        if key.endswith(("#axis", "#units", "#standard_name")) and re.fullmatch(_ATTRIBUTES[letter], value.lower())
    ]
    usual = [case(name) for case in (str.lower, str.upper, str.title) for name in _NAMES[letter]]
    group = variable.rpartition("/")[0]
    for name in (*described, *(f"/{group}/{name}" for name in usual if group), *usual):
        # GDAL would move longitudes past 180 here, but not in the views that they are compared with.
        with (
            suppress(RasterioError),
            rasterio.Env(GDAL_NETCDF_CENTERLONG_180="NO"),
            _opened(_alone(path, name)) as file,
        ):
            if file.count == file.height == 1 and file.width > 1:
                centres = file.read(1)[0]
                if file.scales[0] != 1 or file.offsets[0]:
                    centres = centres * file.scales[0] + file.offsets[0]
                return _Axis(name.rpartition("/")[2], centres, (file.units[0] or "").lower())
    return None


def _dimensions(
    path: Path, name: str, rank: int, x: _Axis, y: _Axis, likely: tuple[int, int] | None
) -> tuple[int, int] | None:
    """Where x and y stand among a variable's dimensions. rasterio cannot list them, so each pair is tried."""
    if name.lower() in (*_NAMES["x"][1:], *_NAMES["y"][1:]):
        return None
    pairs = [(across, down) for across, down in permutations(range(rank)[::-1], 2)]
    for pair in sorted(pairs, key=lambda pair: (pair != likely, abs(pair[0] - pair[1]))):
        with suppress(RasterioError), _opened(_view(path, name, pair)) as file:
            others = {f"DIM_{axis.name}_INDEX" for axis in (x, y)} & file.tags(1).keys()
            if file.shape == (len(y.centres), len(x.centres)) and not others:
                return pair if file.height != file.width else _of_square(path, name, rank, x, y, pair, file.transform)
    return None


def _of_square(
    path: Path, name: str, rank: int, x: _Axis, y: _Axis, pair: tuple[int, int], transform: Affine
) -> tuple[int, int]:
    """Sizes cannot tell x from y. The coordinates may, or else the name of one that is turned into bands."""
    alike = np.array_equal(x.centres, y.centres)
    if not transform.is_identity and not alike:
        across = transform.c + transform.a * (np.arange(len(x.centres)) + 0.5)
        return pair if np.abs(across - x.centres).sum() < np.abs(across - y.centres).sum() else (pair[1], pair[0])
    for other in set(range(rank)) - set(pair):
        with suppress(RasterioError), _opened(_view(path, name, (pair[0], other))) as file:
            return pair if f"DIM_{y.name}_INDEX" in file.tags(1) else (pair[1], pair[0])
    with _opened(_alone(path, name)) as file:
        # GDAL offers uneven coordinates as a geolocation if it finds x where CF puts it, last.
        geolocation = file.tags(ns="GEOLOCATION")
    if alike or geolocation.get("X_DATASET", "").endswith(f":{x.name}"):
        return (min(pair), max(pair)) if "SWAP_XY" in geolocation else (max(pair), min(pair))
    raise InputError(
        f"{path}:{name} is square, and its coordinates have too few digits to show whether its rows run along "
        f"{x.name} or {y.name}. Save it as a GeoTIFF, or with evenly spaced coordinates of 64 bits."
    )


def _grid(path: Path, file: rasterio.DatasetReader, tags: Tags, x: _Axis, y: _Axis) -> tuple[Grid, int]:
    """The grid, and the stored column that is its first."""
    crs = _crs(path, file, tags, x, y)
    across, first_column = _spacing(x.centres), 0
    if parse_crs(crs).is_geographic:
        lon = np.where(x.centres >= 180, x.centres.astype(np.float64) - 360, x.centres)
        if from_west := _spacing(np.roll(lon, -lon.argmin()), x.centres):
            across, first_column = from_west, int(lon.argmin())
        else:
            across = across or _spacing(np.unwrap(lon, period=360), x.centres)
    if not across or not (down := _spacing(y.centres)):
        raise InputError(
            f"The {y.name if across else x.name} of {path} is not evenly spaced. "
            "Warp it to a regular grid, as with gdalwarp."
        )
    unit = 1000 / parse_crs(crs).axis_info[0].unit_conversion_factor if re.match("km|kilom", x.units) else 1
    transform = Affine.scale(unit) @ Affine(across[1], 0, across[0], 0, down[1], down[0])
    return Grid(crs, transform, file.height, file.width), first_column


def _spacing(centres: Floats, stored: Floats | None = None) -> tuple[float, float] | None:
    """The first edge and the step, if the centres are evenly spaced as far as their ``stored`` digits tell."""
    rounding = np.spacing(np.abs(centres if stored is None else stored).max()) if centres.dtype.kind == "f" else 0
    cells, first = np.arange(len(centres)), float(centres[0])
    step = (float(centres[-1]) - first) / cells[-1]
    errors = centres - (first + step * cells)
    if not (step and np.abs(errors).max() <= 0.05 * abs(step) + rounding):
        return None
    slope, shift = np.polyfit(cells, errors, 1)
    return float(first + shift - (step + slope) / 2), float(step + slope)


def _crs(path: Path, file: rasterio.DatasetReader, tags: Tags, x: _Axis, y: _Axis) -> str:
    """That of the grid mapping; else of an attribute, as Earth Engine's clients write; else degrees."""
    if file.crs:
        return file.crs.to_wkt()
    in_range = np.abs(x.centres).max() <= 361 and np.abs(y.centres).max() <= 91
    if in_range and (x.name.lower().startswith("lon") or re.match("degrees?_?e", x.units)):
        return WGS84
    for key in ("crs", "crs_wkt", "spatial_ref", "epsg"):
        if text := file.tags().get(key) or tags.get(f"NC_GLOBAL#{key}"):
            with suppress(CRSError):
                return parse_crs(text.replace("+init=", "")).to_wkt()
    if in_range and x.name.lower() == "x" and x.units[:3] in ("", "deg") and abs(x.centres[1] - x.centres[0]) < 1:
        return WGS84
    raise InputError(
        f"{path} does not say its coordinate system. Give its variables a grid_mapping, "
        'or the file an attribute such as crs = "EPSG:32615".'
    )


def _by_year(variable: Variable, file: rasterio.DatasetReader, tags: Tags) -> list[Variable]:
    """A band is named by its place along the dimensions other than time."""
    steps: dict[str, list[tuple[int, str]]] = {}
    years: dict[str, int | None] = {}
    for index in file.indexes:
        band, step, year, places = file.tags(index), "", None, []
        for dimension in re.findall(r"^DIM_(.+)_INDEX$", "\n".join(band), re.MULTILINE):
            position, value, unit = (band.get(f"DIM_{dimension}_{key}", "") for key in ("INDEX", "VALUE", "UNIT"))
            if " since " in unit or re.search(r"time|year|date|^t$", dimension.lower()):
                step, year = position, _year(value, unit, tags.get(f"{dimension}#calendar", "").lower())
            else:
                places.append(value if re.search(r"\d", value) else position)
        steps.setdefault(step, []).append((index, " ".join(places)))
        years[step] = year
    listed, found = _items(file.tags().get("long_name", "")), []
    for step, bands in steps.items():
        indexes, names = zip(*bands, strict=True)
        # rioxarray numbers the bands from 1, and lists their names in an attribute.
        if len(listed) == len(names) and names in (("",), tuple(str(n + 1) for n in range(len(names)))):
            names = tuple(listed)
        found.append(replace(variable, indexes=indexes, names=names, year=years[step]))
    return found


def _year(value: str, unit: str, calendar: str) -> int | None:
    since = re.match(r"(\w+) since (\d+)(?:-(\d+)-(\d+)(?:[ T](\d+):(\d+))?)?", unit)
    if since is None:
        return int(value[:4]) if re.match(r"(19|20)\d\d", value) else None
    word = since[1].lower()
    year, month, day, hour, minute = (
        int(since[at] or usual) for at, usual in zip(range(2, 7), (0, 1, 1, 0, 0), strict=True)
    )
    with suppress(ValueError, OverflowError, StopIteration):
        if word.startswith(("y", "mo")):
            return year + math.floor((month - 1 + float(value) * (12 if word[0] == "y" else 1)) / 12)
        seconds = float(value) * next(size for start, size in _SECONDS.items() if word.startswith(start))
        elapsed = timedelta(hours=hour, minutes=minute, seconds=seconds)
        if (days := _DAYS_IN_YEAR.get(calendar)) is None:
            return (datetime(year, month, day) + elapsed).year
        before = 30 * (month - 1) if days == 360 else (datetime(2000 + (days == 365), month, 1).timetuple().tm_yday - 1)
        return year + (before + day - 1 + elapsed.days) // days
    return None
