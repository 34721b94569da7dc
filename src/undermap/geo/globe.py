"""Positions and distances on the globe. Longitude always comes first, in degrees on WGS84."""

from functools import lru_cache
from typing import Any

import numpy as np
from pyproj import CRS, Transformer

from undermap.core.arrays import Floats, Ints

WGS84 = "EPSG:4326"
EARTH_RADIUS = 6_371_008.8
METRES_PER_DEGREE = EARTH_RADIUS * np.pi / 180
# A position that has been rounded and projected again may move this far.
SAME_PLACE_METRES = 1.5
# The projection of EPSG:6933, and how far east and north of its centre the world ends.
CYLINDER, CYLINDER_REACH = "+proj=cea +lat_ts=30", (17_367_530.4452, 7_342_230.1365)
# The EPSG codes of the 60 UTM zones on WGS84, from 180° W eastwards.
UTM_NORTH, UTM_SOUTH = range(32601, 32661), range(32701, 32761)


def to_xyz(lon: Floats, lat: Floats) -> Floats:
    """Earth-centred metres, one row a point. Straight lines between them know no antimeridian and no pole."""
    lon, lat = np.radians(lon, dtype=np.float64), np.radians(lat, dtype=np.float64)
    ring = EARTH_RADIUS * np.cos(lat)
    return np.stack([ring * np.cos(lon), ring * np.sin(lon), EARTH_RADIUS * np.sin(lat)], axis=-1)


def to_lonlat(xyz: Floats) -> tuple[Floats, Floats]:
    x, y, z = np.moveaxis(xyz, -1, 0)
    return np.degrees(np.arctan2(y, x)), np.degrees(np.arctan2(z, np.hypot(x, y)))


def arc_length(chord: Floats) -> Floats:
    """The great-circle distance between points that are ``chord`` metres apart in a straight line."""
    return 2 * EARTH_RADIUS * np.arcsin(np.minimum(chord / (2 * EARTH_RADIUS), 1.0))


def wrap_longitude(lon: Floats, centre: float = 0.0) -> Floats:
    """The same meridians, within 180 degrees of ``centre``. Those already there keep every digit."""
    return lon - 360 * np.round((lon - centre) / 360)


def utm_zone(lon: Any) -> Any:
    """Counted from 0 at 180° W, and on past the antimeridian, so that neighbours always differ by one."""
    return (lon + 180) // 6


def utm_crs(lon: float, lat: float) -> str:
    return f"EPSG:{(UTM_NORTH if lat >= 0 else UTM_SOUTH)[int(utm_zone(lon)) % 60]}"


def widest_gap(lon: Floats) -> tuple[float, float]:
    """The middle and the width of the widest run of longitudes that holds none of these."""
    lon = np.sort(lon % 360)
    gaps = np.diff(lon, append=lon[0] + 360)
    return float(lon[gaps.argmax()] + gaps.max() / 2), float(gaps.max())


def equal_area_crs(lon: Floats, lat: Floats) -> str:
    """Lambert's azimuthal projection centred on the points; past a hemisphere, a cylinder cut where there are none."""
    xyz = to_xyz(lon, lat)
    centre = xyz.mean(axis=0)
    if (xyz @ centre).min() > 0.01 * EARTH_RADIUS * max(float(np.linalg.norm(centre)), 1.0):
        centre_lon, centre_lat = to_lonlat(centre)
        return f"+proj=laea +lat_0={centre_lat:.2f} +lon_0={centre_lon:.2f} +datum=WGS84 +units=m +no_defs"
    cut, width = widest_gap(lon)
    return f"{CYLINDER} +lon_0={cut % 360 - 180 if width > 30 else 0:.2f} +datum=WGS84 +units=m +no_defs"


@lru_cache(maxsize=512)
def parse_crs(crs: str) -> CRS:
    return CRS.from_user_input(crs)


@lru_cache(maxsize=512)
def same_crs(first: str, second: str) -> bool:
    return parse_crs(first).equals(parse_crs(second), ignore_axis_order=True)


@lru_cache(maxsize=512)
def _transformer(source: str, target: str) -> Transformer:
    return Transformer.from_crs(source, target, always_xy=True)


def reproject(x: Floats, y: Floats, source: str, target: str) -> tuple[Floats, Floats]:
    """Coordinates in another reference system; infinite where it does not reach."""
    if same_crs(source, target):
        return x, y
    # Padding keeps pyproj from taking a one-element array for a scalar.
    padded_x, padded_y = np.append(x, [0.0, 0.0]), np.append(y, [0.0, 0.0])
    new_x, new_y = _transformer(source, target).transform(padded_x, padded_y, inplace=True)
    return new_x[:-2].reshape(np.shape(x)), new_y[:-2].reshape(np.shape(y))


def place_numbers(xyz: Floats) -> Ints:
    """The same number for rows at the same position, to a decimetre."""
    rounded = np.ascontiguousarray(np.rint(xyz * 10).astype(np.int32))
    return np.unique(rounded.view("V12").ravel(), return_inverse=True)[1]
