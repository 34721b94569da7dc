"""The reference system of a table's coordinates: given as an option, named in a header, or stated for each row."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pyproj import CRS
from pyproj.exceptions import CRSError, ProjError

from undermap.core.arrays import Array
from undermap.core.errors import InputError
from undermap.geo.globe import UTM_NORTH, UTM_SOUTH, WGS84, parse_crs, reproject, wrap_longitude
from undermap.tables.columns import key
from undermap.tables.roles import Role, candidates, distinct_texts, looked_at, name_words, texts
from undermap.tables.samples import Samples

CRS_REMEDY = "Give their reference system with --crs, such as --crs EPSG:32755"

_NAD27 = r"nad ?(19)?27|epsg ?4267"
_NAMED = {
    "nztm": 2193,
    "nzmg": 27200,
    r"osgb|\b[xyen]?bng": 27700,
    r"lv ?95": 2056,
    r"lv ?03|ch ?1903": 21781,
    r"\b[xy]?l ?93|lamb(ert)? ?93": 2154,
    r"\b[xy]?rd( ?new|[xy])?\b": 28992,
    r"sweref ?(99)? ?(tm)?\b(?! \d)": 3006,
    "tm ?35 ?fin": 3067,
    r"etrs ?(89)? ?laea": 3035,
}
_BAND_S = (3.5e6, 4.45e6)  # northings at which 33S may be the band from 32 to 40° N
_DATUM = Role("datum", None, ("srs|(horizontal|geodetic)?datum",))
_CODE = Role("system", None, ("epsg(code)?|crs|srs|srid",))
_ZONE = Role("zone", None, ("(utm|mga)zon[ea]|zon[ea](utm|mga)", "zon[ea]"))
_BAND = Role("band", None, ("(utm)?(hemi(sphere)?|zone(letter|band))|(utm|lat(itude)?)band",))
_FALSE_NORTHING = 1e7


def declared_crs(given: Any) -> str | None:
    try:
        return None if given is None else CRS.from_user_input(given).to_string()
    except CRSError:
        raise InputError(f"--crs {given!r} is not a known reference system. Give a code such as EPSG:32755.") from None


def is_projected(crs: str | None) -> bool:
    return crs is not None and not parse_crs(crs).is_geographic


def system_named(header: str) -> str | None:
    """The system that a header such as NZTM_X names beyond doubt."""
    text = " ".join(name_words(header))
    if match := re.search(r"epsg ?(\d{4,5})\b|^[xy] (\d{5}|2[1-9]\d\d|[3-9]\d{3})$", text):
        return _known(match[1] or match[2])
    if re.search(r"nad ?(19)?27|ed ?50|[sp]s?ad ?[56]|agd|arc ?19", text) and re.search("utm|mga|amg", text):
        return None
    if match := re.search(r"utm ?(?:zone?|z)? ?([1-9]|[1-5]\d|60)(n|s| north| south)(?:\b|[xye])", text):
        return f"EPSG:{(UTM_NORTH if 'n' in match[2] else UTM_SOUTH)[int(match[1]) - 1]}"
    if match := re.search(r"mga ?(94|2020)? ?(?:zone?|z)? ?(49|5[0-6])\b", text):
        return f"EPSG:{78 if match[1] == '2020' else 283}{match[2]}"
    if re.search(_NAD27, text):
        return "EPSG:4267" if re.search("lon|lat", text) else None
    return next((f"EPSG:{code}" for pattern, code in _NAMED.items() if re.search(pattern, text)), None)


def stated_system(samples: Samples, column: str) -> str | None:
    """What the table says of this column of coordinates: in its header, its units, or a column of projections."""
    named = system_named(column) or system_named(samples.units_row.get(column, ""))
    if named or re.search("lon|lat", key(column)):
        return named
    return next(filter(None, _row_systems(looked_at(samples))), None)


def to_wgs84(samples: Samples, crs: str) -> Samples:
    try:
        lon, lat = reproject(samples.lon, samples.lat, crs, WGS84)
    except ProjError:
        raise InputError(f"The positions in {samples.name} cannot be placed on the globe. {CRS_REMEDY}.") from None
    return replace(samples, lon=lon, lat=lat)


def from_row_datums(samples: Samples) -> Samples:
    """Compilations give a datum for each row. NAD27 lies up to 100 m from WGS84; newer ones within a metre or two."""
    for column, *_ in candidates(samples, _DATUM):
        index, datums = distinct_texts(samples, column)
        if (old := np.array([bool(re.fullmatch(_NAD27, key(datum))) for datum in datums], bool)[index]).any():
            lon, lat = samples.lon.copy(), samples.lat.copy()
            lon[old], lat[old] = reproject(lon[old], lat[old], "EPSG:4267", WGS84)
            return replace(samples, lon=lon, lat=lat).noting(f"{old.sum():,} rows were shifted from NAD27.")
    return samples


def from_row_systems(samples: Samples, crs: str, stated_for: str | None) -> Samples:
    """From the projection ``crs``, or a row's own. One that the table stated for a column is checked by its area."""
    if stated_for is None:
        return _in_row_zones(samples, crs)
    if len(set(systems := _row_systems(samples)) - {""}) > 1 and not system_named(stated_for):
        lon, lat = np.full((2, len(samples)), np.nan)
        for system in set(systems) - {""}:
            rows = systems == system
            lon[rows], lat[rows] = reproject(samples.lon[rows], samples.lat[rows], system, WGS84)
        return replace(samples, lon=lon, lat=lat).noting("Each row was read in the system that it states.")
    name, zone = parse_crs(crs).name, parse_crs(crs).utm_zone
    if re.search(r"(?i)utm.*\ds", stated_for) and _BAND_S[0] < np.median(samples.lat) < _BAND_S[1]:
        raise InputError(f"{samples.name}: the S in {stated_for} may be south, or a band in the north. {CRS_REMEDY}.")
    # A country may keep to one zone far beyond its edges. Swiss and Swedish surveyors call the northing X.
    margin, turned = 15 if zone else 1, replace(samples, lon=samples.lat, lat=samples.lon)
    for each in (samples, turned.noting(f"{stated_for} holds the northings, as only then do the rows lie in {name}.")):
        if _lies_within(placed := to_wgs84(each, crs), crs, margin):
            return placed
    raise InputError(f"{samples.name}: {stated_for} seems to be in {name}, but lies outside its area. {CRS_REMEDY}.")


def _lies_within(samples: Samples, crs: str, margin: float) -> bool:
    area = parse_crs(crs).area_of_use
    if area is None:
        return True
    half = ((area.east - area.west) % 360 or 360) / 2
    lon = np.nan_to_num(samples.lon, posinf=0, neginf=0)
    across = np.abs(wrap_longitude(lon - area.west - half)) < half + margin
    return bool((across & (area.south - margin < samples.lat) & (samples.lat < area.north + margin)).mean() > 0.5)


def _in_row_zones(samples: Samples, crs: str) -> Samples:
    """UTM's zones differ only by a turn of six degrees, and its hemispheres by a false northing."""
    own = re.search(r"(?:UTM|MGA) zone (\d+)(N?)", parse_crs(crs).name)
    if own is None or not (found := candidates(samples, _ZONE)):
        return to_wgs84(samples, crs)
    column, zone = found[0].column, int(own[1])
    index, distinct = distinct_texts(samples, column)
    parts = distinct.str.upper().str.extract(r"^(?:UTM|ZONE|[ _])*(\d\d?)(?:\.0)? ?([A-Z]?)(?:ORTH|OUTH)?$")
    zones, letters = parts[0].astype(float).to_numpy()[index], parts[1].fillna("").to_numpy("U1")[index]
    for band in candidates(samples, _BAND)[:1]:
        letters = np.where(letters == "", np.char.upper(texts(samples, band.column).astype("U1")), letters)
    turns = np.nan_to_num(zones - zone)
    # A bare "zone" may number the parts of a farm.
    has_bands = np.isin(letters, list("FGHJKLMPQRTUV")).any()
    if key(column) in ("zone", "zona") and (np.abs(turns).max() > 3 or not (has_bands or (zone + turns).min() > 9)):
        return to_wgs84(samples, crs)
    y = samples.lat
    # Northings that run on across the equator need no shift. Where S may be a band, --crs decides.
    if own[2]:
        is_south = np.isin(letters, list("CDEFGHJKLM")) | (letters == "S") & ((y < _BAND_S[0]) | (y > _BAND_S[1]))
        shift = -_FALSE_NORTHING * (is_south & (y > 1e6))
    else:
        shift = _FALSE_NORTHING * (np.isin(letters, list("NPQRTUVWX")) & (y < 9.4e6))
    placed = to_wgs84(replace(samples, lat=y + shift), crs)
    if (moved := (turns != 0) & np.isfinite(placed.lon)).any():
        # A zone may be noted beside eastings that all keep to one. Then they reach it without a turn.
        kept, turned = (np.abs(wrap_longitude(placed.lon[moved] - 6 * z + 183)) for z in (zones[moved], zone))
        if np.median(kept) < np.median(turned):
            placed, turns = placed.noting(f"The eastings keep to zone {zone}, whatever {column} says."), 0 * turns
    if count := np.count_nonzero((turns != 0) | (shift != 0)):
        placed = placed.noting(f"{count:,} rows were read in the zone that {column} gives, and not in that of --crs.")
    return replace(placed, lon=placed.lon + 6 * turns)


def _row_systems(samples: Samples) -> Array:
    """Each row's projection, from a column of EPSG codes; "" where it has none."""
    for column, *_ in candidates(samples, _CODE):
        index, distinct = pd.factorize(texts(samples, column))
        codes = (_known(match[1]) if (match := re.fullmatch(r"(?:epsg)?(\d{4,5})", key(t))) else None for t in distinct)
        return np.array([code if is_projected(code) else "" for code in codes], object)[index]
    return np.array([], object)


def _known(code: str) -> str | None:
    try:
        crs = parse_crs(f"EPSG:{code}")
    except CRSError:
        return None
    return f"EPSG:{code}" if crs.is_projected or crs.is_geographic else None
