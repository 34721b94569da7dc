"""Positions that stand in a single column: as a shape, or as two coordinates."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from undermap.core.arrays import Flags
from undermap.core.errors import InputError
from undermap.tables.angles import halves, parse_angle, side_letter
from undermap.tables.axes import LATITUDE, LONGITUDE, spelled
from undermap.tables.cells import as_text
from undermap.tables.roles import Role, candidates, column_for, looked_at, texts
from undermap.tables.samples import Samples
from undermap.tables.systems import is_projected

_PLACE = r"[ck]oord.*|(geo)?location|loc|position|posicion|gps|(geo)?point|ubicacion|standort|wgs84|xy|yx"
_Y_FIRST = re.compile(f"({LATITUDE}).*({LONGITUDE})|north.*east|(^|coords?|coordinates)yx$")
_X_FIRST = re.compile(f"({LONGITUDE}).*({LATITUDE})|east.*north|(^|coords?|coordinates)xy$")


def _are_shapes(samples: Samples, column: str) -> Flags:
    return np.array(
        [bool(re.match(r"(?i)\{|(multi)?(point|polygon) ?z? ?\(", t)) for t in texts(samples, column)], bool
    )


def _are_pairs(samples: Samples, column: str) -> Flags:
    """Not 3/4, nor 12 B: a coordinate has decimals, minutes or many digits."""

    def is_coordinate(text: str) -> bool:
        return bool(re.fullmatch(r"-?\d{5,8}([.,]\d+)?", text) or (re.search(r"\d\D+\d", text) and parse_angle(text)))

    return np.array([all(map(is_coordinate, halves(text))) for text in texts(samples, column)], bool)


_SHAPES = Role("position", "--x", ("geo|geometry|geom|thegeom|wkt|wktgeom",), f"{_PLACE}|wkt|shape", holds=_are_shapes)
_BOTH = Role("position", "--x", (), f"{_PLACE}|.*({LONGITUDE}|{LATITUDE}).*|easting|geom(etry)?", holds=_are_pairs)


def column_of_shapes(samples: Samples) -> str | None:
    """Of WKT or GeoJSON."""
    usable = (each for each in candidates(samples, _SHAPES) if not _are_pairs(looked_at(samples), each.column).any())
    return next((each.column for each in usable), None)


def column_of_both(samples: Samples, given: str | None = None) -> str | None:
    """Of cells such as "45.1, 9.2"."""
    if given is None:
        return column_for(samples, _BOTH)[1]
    return given if _are_pairs(looked_at(samples), given).any() else None


def split_in_two(samples: Samples, column: str, crs: str | None) -> tuple[Samples, str, str]:
    """``samples`` with a table of only the two coordinates, and the names of x and y in it."""
    names = ["first coordinate", "second coordinate"]
    table = pd.DataFrame(map(halves, as_text(samples.table[column]).tolist()), columns=names, dtype="string")
    parts = replace(samples, table=table, decimal_mark=None)
    said = spelled(column) + spelled(samples.units_row.get(column, ""))
    y_first = _y_first_in(said)
    if not is_projected(crs):
        y_first = _latitude_first(looked_at(parts), column, y_first)
    x, y = names[::-1] if y_first else names
    units = {
        name: " ".join(word for word in said if side_letter(word) not in others)
        for name, others in ((x, {"N", "S"}), (y, {"E", "W"}))
    }
    return replace(parts, units_row=units), x, y


def _y_first_in(header: list[str]) -> bool | None:
    text, letters = "".join(header), [letter for letter in map(side_letter, header) if letter]
    if _Y_FIRST.search(text) or _X_FIRST.search(text):
        return bool(_Y_FIRST.search(text))
    return letters[0] in "NS" if len(letters) == 2 else None


def _latitude_first(some: Samples, column: str, by_header: bool | None) -> bool:
    """By the letters, else by which of the two passes 90 degrees, else by the header."""
    first, second = ([a for text in texts(some, name) if (a := parse_angle(text))] for name in some.table.columns)
    if letters := {letter for _, letter in first} - {""}:
        return letters <= {"N", "S"}
    beyond = [sum(abs(value) > 90 for value, _ in angles) > 0.05 * len(angles) for angles in (first, second)]
    if beyond[0] != beyond[1]:
        return beyond[1]
    if not (first and second) or by_header is not None:
        return bool(by_header)
    raise InputError(
        f"{some.name}: {column!r} holds two numbers, such as {first[0][0]:g} and {second[0][0]:g}, and the first could "
        "be the latitude or the longitude. Call the column lat_lon or lon_lat."
    )
