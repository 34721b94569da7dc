"""Angles as people write them: in one cell or in several, with west and south said anywhere."""

import re
from itertools import product
from typing import NamedTuple

import numpy as np

from undermap.core.arrays import Array, Flags, Floats
from undermap.core.errors import InputError
from undermap.tables import cells
from undermap.tables.axes import DEGREES, LATITUDE, LONGITUDE, MINUTES, SECONDS, SIDE, is_on_axis, spelled, stems
from undermap.tables.cells import BLANK, Cells, as_text, missing_codes, tidy
from undermap.tables.columns import key, read_cells, refuse_cells
from undermap.tables.roles import distinct_texts, looked_at, texts
from undermap.tables.samples import Samples

_WORDS = {
    "N": "north(?:ern)?|norte?|nord",
    "S": "south(?:ern)?|su[rdl]",
    "E": "east(?:ern)?|l?este?|ost",
    "W": "west(?:ern)?|oeste|ouest|ovest",
}
_MOST_SPELLINGS = 30
_ANY_SIDE = f"(?i:{'|'.join(_WORDS.values())}|[nsewo])"
_ANGLE = re.compile(
    rf"(?P<before>{_ANY_SIDE}?) ?(?P<sign>[-+]?)(?P<degrees>\d{{1,3}}(?:[.,]\d+)?)"
    r"(?:(?:[ °˚od:-]|deg){1,3}(?P<minutes>\d\d?(?:[.,]\d+)?)"
    # An s is surely seconds only after an m.
    r"(?: ?m ?(?P<lettered>\d\d?(?:[.,]\d+)?)s?|[ '′’:-]{1,3}(?P<seconds>\d\d?(?:[.,]\d+)?))?|o(?= ?[NSEW]$)| ?deg)?"
    rf"""[ °˚'′’"″”m]{{0,4}}(?P<after>{_ANY_SIDE}?)"""
)
_TWO_IN_ONE = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"([^;/|]+)[;/|]([^;/|]+)",
        r"(.*\d.*?), (.+)",
        r"([^,]*[.°][^,]*|[^,]+,[^,]+),([^,]*[.°][^,]*|[^,]+,[^,]+)",
        r"([^a-z]+[nsew])[ ,]*([^a-z]+[nsew])",
        r"([nsew][^a-z]+?)[ ,]*([nsew][^a-z]+)",
        r"(\S+)\s+(\S+)",
    )
]


class _Axis(NamedTuple):
    names: str
    positive: str
    negative: str


_AXES = _Axis(LONGITUDE, "E", "W"), _Axis(LATITUDE, "N", "S")


class Angles(NamedTuple):
    cells: Cells
    source: str  # for the reading
    faults: dict[str, Flags]  # the rows that cannot be placed, by reason


def read_angles(samples: Samples, x: str, y: str) -> list[Angles]:
    """The longitudes and the latitudes."""
    some = looked_at(samples)
    parts = [[column, *_minutes_and_seconds(some, column, axis)] for column, axis in zip((x, y), _AXES, strict=True)]
    # A column called m that happens to follow one axis holds no minutes.
    if min(map(len, parts)) == 1:
        parts = [
            [name for name in columns if name in (x, y) or stems(name, axis.names)]
            for columns, axis in zip(parts, _AXES, strict=True)
        ]
    if len((by_values := _siblings(some, x, y))[0]) > min(map(len, parts)):
        parts = by_values
    sides, headers = _side_columns(some, parts), _header_words(samples, x, y)
    # After the numbers of both axes, an o is a degree sign and an s is seconds.
    letters = [_in_parts(some, columns)[2] for columns in parts]
    marks = [mark for mark in "OS" if all((each == mark).sum() > len(some) / 2 for each in letters)]
    return [_read(samples, *each, marks) for each in zip(parts, sides, headers, _AXES, strict=True)]


def finer_columns(samples: Samples) -> set[str]:
    """Those that hold minutes or seconds, and so are no coordinates of their own."""
    some, finer = looked_at(samples), set[str]()
    xs, ys = ([name for name in some.table.columns if is_on_axis(name, axis.names)] for axis in _AXES)
    for x, y in product(xs[:_MOST_SPELLINGS], ys[:_MOST_SPELLINGS]):
        if not {x, y} & finer:
            finer.update(name for columns in _siblings(some, x, y) for name in columns[1:])
    return finer


def parse_angle(text: str) -> tuple[float, str] | None:
    """Its degrees, negative only after a minus sign, and its hemisphere's letter, if any."""
    match = _ANGLE.fullmatch(tidy(text.replace("\u00b4", "'").replace("º", "°")))
    if match is None or (match["before"] and match["after"]):
        return None
    parts = match["degrees"], match["minutes"], match["seconds"] or match["lettered"]
    degrees, minutes, seconds = (float((part or "0").replace(",", ".")) for part in parts)
    if minutes > 60 or seconds > 60:
        return None
    value = degrees + minutes / 60 + seconds / 3600
    return -value if match["sign"] == "-" else value, side_letter(match["before"] or match["after"])


def halves(text: str) -> tuple[str, str]:
    """The two coordinates in one cell; else the cell twice, marked so that neither can be read."""
    text = text.strip("()[] ")
    for pattern in _TWO_IN_ONE:
        if match := pattern.fullmatch(text):
            return match[1].strip(), match[2].strip()
    return ("", "") if BLANK.fullmatch(text) else (f"({text})", f"({text})")


def side_letter(word: str) -> str:
    if len(word) < 2:
        return word.upper() if word.upper() in "NSEWO" else ""
    return next((letter for letter, words in _WORDS.items() if re.fullmatch(words, word, re.IGNORECASE)), "")


def _read(
    samples: Samples, columns: list[str], side: str | None, header: set[str], axis: _Axis, marks: list[str]
) -> Angles:
    column, *finer = columns
    values, kinds, letters = _in_parts(samples, columns)
    source = " + ".join(columns)
    faults: dict[str, Flags] = {}
    stated = _side_in_header(header, axis)
    if not (finer or side or stated or (letters != "").any()):
        return Angles(Cells(values, kinds), source, faults)
    letters[np.isin(letters, marks)] = ""
    if side:
        source += f" + {side}"
        letters = np.where(letters == "", _sides(samples, side, axis), letters)
        if (letters == axis.negative).any() and not stated:
            faults[f"{side} gives no hemisphere"] = (letters == "") & (values > 0)
    if (letters == "O").any() or (stated == "O" and (values > 0).any()):
        meant = _meaning_of_o(samples, column, (letters == "O") | (stated == "O"), axis)
        letters[letters == "O"], stated = meant, meant if stated == "O" else stated
    swapped = "is on the other axis, so latitude and longitude look swapped. Exchange them with --x and --y"
    refuse_cells(samples, column, (letters != "") & (letters != axis.positive) & (letters != axis.negative), swapped)

    unlettered, real = letters == "", ~missing_codes(values) | (np.abs(values) <= 360)
    faults["the position's sign contradicts its hemisphere"] = real & (letters == axis.positive) & (values < 0)
    if stated == axis.negative and (unlettered & real & (values > 0)).any():
        source += f" (as {'west' if stated == 'W' else 'south'})"
        values = np.where(unlettered & real, _turned(samples, column, values, unlettered & real, header), values)
    elif finer and (signed := real & (values < 0)).any() and not (signed & (values > -1)).any():
        faults["0 degrees has no sign, and the minutes could lie on either side"] = unlettered & (np.abs(values) < 1)
    return Angles(Cells(np.where(real & (letters == axis.negative), -np.abs(values), values), kinds), source, faults)


def _in_cells(samples: Samples, column: str) -> tuple[Floats, Array, Array]:
    found = read_cells(samples, column)
    values, kinds, letters = found.values.copy(), found.kinds.copy(), np.zeros(len(samples), "U1")
    # No angle has thousands, so a mark in one is always decimal.
    retry = np.flatnonzero(
        (kinds != cells.EMPTY) & ((kinds != cells.NUMBER) | bool(found.unit) | (np.abs(values) > 999))
    )
    for index, text in zip(retry, as_text(samples.table[column].iloc[samples.rows[retry]]).tolist(), strict=True):
        if angle := parse_angle(text):
            (values[index], letters[index]), kinds[index] = angle, cells.NUMBER
        elif found.unit and key(found.unit) not in ("deg", "degrees"):
            kinds[index] = cells.TEXT
    return values, kinds, letters


def _in_parts(samples: Samples, columns: list[str]) -> tuple[Floats, Array, Array]:
    """Degrees, with any minutes and seconds. The sign may stand before any part, as a spreadsheet cannot hold -0."""
    degrees, kinds, letters = _in_cells(samples, columns[0])
    values = degrees
    for power, column in enumerate(columns[1:], 1):
        whole = (degrees == np.rint(degrees)) & (np.abs(degrees) <= 360)
        part, part_kinds, part_letters = _in_cells(samples, column)
        blank = (part_kinds == cells.EMPTY) | missing_codes(part)
        kinds[whole & ~blank & ~(np.abs(part) <= 60)] = cells.TEXT
        kinds[whole & blank & (power == 1)] = cells.EMPTY
        size = np.abs(values) + np.abs(part) / 60**power
        values = np.where(whole & ~blank, np.where(np.signbit(values) | (part < 0), -size, size), values)
        letters = np.where(letters == "", part_letters, letters)
    return values, kinds, letters


def _minutes_and_seconds(some: Samples, column: str, axis: _Axis) -> list[str]:
    """The columns that go on from one of whole degrees: named for the same axis, or next to it."""
    degrees = _in_cells(some, column)[0]
    if not (degrees == np.rint(degrees)).sum() > np.isfinite(degrees).sum() / 2:
        return []
    names, found = list(some.table.columns), [column]
    if any(_is_named(name, column, axis, "max") for name in names):  # Then lat_min is the edge of a box.
        return []
    for unit in (f"{MINUTES}|mm?", f"{SECONDS}|ss?"):
        named = [name for name in names if name not in found and _is_named(name, column, axis, unit)]
        for name in names[names.index(found[-1]) + 1 :][:1]:
            said = "".join(spelled(some.units_row.get(name) or re.sub(r" \[\d+\]$|^column \d+$|^Unnamed.*", "", name)))
            if re.fullmatch(f"({unit}|)\\d?", said):
                named.append(name)
        sizes = (np.abs(_in_cells(some, name)[0]) for name in named)
        fitting = [name for name, size in zip(named, sizes, strict=True) if (size <= 60).sum() > (size > 60).sum()]
        if not fitting:
            break
        found.append(fitting[0])
    return found[1:]


def _siblings(some: Samples, x: str, y: str) -> list[list[str]]:
    """``x`` and ``y`` if whole, each with the next columns of its axis that keep within 60, whatever their names."""
    names, parts = list(some.table.columns), [[x], [y]]
    step = 2 if abs(names.index(x) - names.index(y)) == 1 else 1
    while len(parts[0]) < 3:
        last = [columns[-1] for columns in parts]
        following = [name for own in last for name in names[names.index(own) + step :][:1] if name not in (x, y)]
        if len(following) < 2 or not all(map(is_on_axis, following, (LONGITUDE, LATITUDE), strict=True)):
            break
        degrees, coarser, finer = (np.abs([_in_cells(some, n)[0] for n in each]) for each in ((x, y), last, following))
        fits = ((coarser == np.rint(coarser)) & (degrees <= 360) & (finer <= 60)).all(axis=0)
        rows = np.isfinite(coarser + finer).all(axis=0).sum()
        # Within a degree on both axes, they are the same position again, or the edge of its box.
        if fits.sum() <= 0.8 * rows or (np.abs(finer - degrees) <= 1).all(axis=0).sum() > rows / 2:
            break
        parts = [[*columns, name] for columns, name in zip(parts, following, strict=True)]
    is_box = any(_is_named(name, x, _AXES[0], "max") for name in names if len(parts[0]) > 1)
    # In lon, lat, lon_b, lat_b the last two are as likely a second position.
    is_pair = step == len(parts[0]) == 2 and not any(re.fullmatch(f"{MINUTES}|mm?", w) for w in spelled(parts[0][1]))
    return [[x], [y]] if is_box or is_pair else parts


def _is_named(name: str, column: str, axis: _Axis, part: str) -> bool:
    """Whether ``name`` is that of ``column`` with ``part`` in place of any word for degrees."""
    own = stems(column, axis.names)
    return any(
        re.fullmatch(f"({part}){stem}|{stem}({part})", other)
        for other in stems(name, axis.names, DEGREES) | stems(name, axis.names)
        for stem in own
    )


def _side_columns(some: Samples, parts: list[list[str]]) -> list[str | None]:
    """Columns of N and S, and of E and W. One called aspect is none, unless each axis has one beside it."""
    names = list(some.table.columns)
    textual = [name for name, dtype in some.table.dtypes.items() if dtype.kind not in "biufM"]

    def holds_sides(name: str, axis: _Axis) -> bool:
        if name not in textual or as_text(some.table[name].iloc[some.rows]).nunique() > _MOST_SPELLINGS:
            return False
        return bool((_sides(some, name, axis) != "").sum() > 0.8 * (texts(some, name) != "").sum())

    def is_named(name: str, column: str, axis: _Axis) -> bool:
        bare = key(re.sub(r"(\.\d| \[\d+\])$", "", name))
        own = "|".join(stems(column, axis.names) | {""})
        return bool(
            re.fullmatch(f"({own})(ns|ew|we|northsouth|eastwest|[ne]or[sw]|hemi?|hemis.*)(ns|ew)?({own})", bare)
            or stems(name, axis.names, f"{SIDE}|[nsew]") & (stems(column, axis.names) | {""})
        )

    beside: list[str | None] = [None, None]
    for edge, step in ((0, -1), (-1, 1)):
        places = [names.index(columns[edge]) + step for columns in parts]
        if all(0 <= at < len(names) and holds_sides(names[at], axis) for at, axis in zip(places, _AXES, strict=True)):
            beside = [names[at] for at in places]
    return [
        near or next((n for n in textual if n != column and is_named(n, column, axis) and holds_sides(n, axis)), None)
        for near, (column, *_), axis in zip(beside, parts, _AXES, strict=True)
    ]


def _sides(samples: Samples, column: str, axis: _Axis) -> Array:
    """Each row's letter for this axis, from such as W, west or SW."""
    index, distinct = distinct_texts(samples, column)
    own = {axis.positive, axis.negative} | ({"O"} if axis.negative == "W" else set())
    if "sign" in key(column) and set(distinct) <= {"-", "+", ""}:
        return np.where(distinct == "-", axis.negative, axis.positive)[index]
    said = (
        set(text.upper()) if re.fullmatch("[NS][EW]", text.upper()) else {side_letter(key(text))} for text in distinct
    )
    return np.array([next(iter(letters & own), "") for letters in said], "U1")[index]


def _header_words(samples: Samples, x: str, y: str) -> tuple[set[str], set[str]]:
    """Of each name and its units. What both say, as in S_lat and S_lon, is no hemisphere."""
    x_words, y_words = ({*spelled(name), *spelled(samples.units_row.get(name, ""))} for name in (x, y))
    # LATS is south beside LONGW or LONGE, and else a plural.
    for words, axis, letters in ((x_words, LONGITUDE, "w|e|west|east"), (y_words, LATITUDE, "s|south")):
        glued = f"(?:deg|degrees?|{axis})({letters})|({letters})(?:{axis})"
        found = (re.fullmatch(glued, word) for word in words if not re.fullmatch(f"{DEGREES}|{axis}", word))
        sides = {match[1] or match[2] for match in found if match}
        words |= sides if {"w", "e"} & x_words else sides - {"s"}
    shared = set(filter(side_letter, x_words & y_words))
    return x_words - shared, y_words - shared


def _side_in_header(header: set[str], axis: _Axis) -> str:
    """Not where it names both sides, or says which is negative."""
    letters = set(map(side_letter, header))
    if axis.positive in letters or header & {"negative", "neg", "minus"} or {"d", "m"} <= header:
        return ""
    return axis.negative if axis.negative in letters else "O" if axis.negative == "W" and "O" in letters else ""


def _turned(samples: Samples, column: str, values: Floats, rows: Flags, header: set[str]) -> Floats:
    """Under a header that says west, some may have a minus sign all the same."""
    if header & {"positive", "pos"} or not (values[rows] < 0).any():
        return -values
    sizes = np.abs(values[rows & np.isfinite(values)])
    if sizes.min() < np.ptp(sizes) / 2:
        raise InputError(
            f"{samples.name}: {column!r} says west or south, but has both signs, so either sign could mean that side. "
            "Make west and south negative, and take the side out of the header."
        )
    return -np.abs(values)


def _meaning_of_o(samples: Samples, column: str, rows: Flags, axis: _Axis) -> str:
    if re.search("lae?nge|lengte", key(column)):
        return "E"
    if "longitud" not in spelled(column) and axis.negative == "W":
        refuse_cells(samples, column, rows, "may be east (Ost) or west (Ouest, Oeste). Write E or W for O")
    return "W"
