"""Which columns could hold a position, going by their names."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from undermap.tables.columns import bare_key, key
from undermap.tables.roles import DOUBTFUL, Role, name_words, sureness
from undermap.tables.systems import system_named

LONGITUDE = "longitudine|longitude?|longi?|lon|lng|lae?ngengrad|(?:geo)?lae?nge|lengtegraad"
LATITUDE = "latitudine|latitude?|latit|lat|breitengrad|(?:geo)?breite|breedtegraad"
LONGITUDE += "|d[lł]ugosc(?:geograficzna)?|boylam|bujur|долгота|经度|經度|経度|" + key("경도")
LATITUDE += "|szerokosc(?:geograficzna)?|enlem|lintang|широта|纬度|緯度|" + key("위도")
MINUTES, SECONDS = "min(?:s|ut[eo][sn]?)?", "se[ckg](?:s|[ou]nd[eo]?[sn]?)?"
DEGREES = "d|dd|dms|dg|de?gr?s?|degrees?|dec|decimal|decdeg|decimaldegrees?|grad(?:os)?|graus"
SIDE = "ns|sn|ew|we|hem|hemi|hemis.*|dir|direction|ref|card(?:inal)?|sign"
_NOTATION = f"{DEGREES}|[nsewoxy]|ns|ew|north|south|east|west|norte?|nord|su[rdl]|este?|ost|oeste|ouest|in|of"
_SAMPLED = "th|gps|site|station|sta|stn|sample|point|well|surface"
_BEFORE = f"({_SAMPLED}|decimal|dec|dd|geo|wgs84|coord|[nsewxy])?"
_AFTER = f"({_NOTATION}|gps|wgs84|wgs|84|83|4326|nad83|gda94){{0,2}}"
_NO_POSITION = (
    f"{MINUTES}|{SECONDS}|max(imum)?|minimum|err(or)?|unc(ert.*)?|acc(uracy)?|prec(ision)?|sd|std|sigma|res(olution)?"
    "|diff|delta|offset|sin|cos|rad(ians)?|norm|scaled|flag|hem|hemi|hemis.*|dir|direction|sign|curv.*"
)
# Of a place that the table tells of, but where nothing was measured.
_ELSEWHERE = re.compile(r"earthquake|quake|eqk?|ev|evt|event|hypo(cent.*)?|epi(cent.*)?|bottom(hole)?|bhl?|btm|county")
_OF_THE_SAMPLE = re.compile(f"{_SAMPLED}|corr(ected)?|revised|actual|true|new|field|plot|borehole")


def _degrees(name: str, short: str, axis: str) -> Role:
    names = (short, name, f"{_BEFORE}({axis}){_AFTER}", f"decimal{short[:2]}")
    return Role(name, None, names, word=f".*({axis}).*")


def _grid(name: str, axis: str, letter: str) -> Role:
    names = (
        f"(utm|mga)?({axis})m?|utm{name[0]}",
        f"(point|coord|coordenada|utm|gps)?{letter}(coord|coordinate|koordinate|utm|wgs84|m)?",
    )
    return Role(
        name,
        None,
        names,
        word=f".*({axis}).*|{letter}.*\\d.*|{letter}.{{0,8}}|.{{0,8}}{letter}|{name[0]}|(nz|utm|mga|bng).*{name[0]}",
    )


_EASTING, _NORTHING = "eastings?|east|rechtswert|ostwert|este", "northings?|north|hochwert|nordwert|norte"
_IN_DEGREES = (_degrees("longitude", "lon", LONGITUDE), LONGITUDE), (_degrees("latitude", "lat", LATITUDE), LATITUDE)
_ON_A_GRID = (
    (_grid("easting", _EASTING, "x"), f"{_EASTING}|x|e"),
    (_grid("northing", _NORTHING, "y"), f"{_NORTHING}|y|n"),
)
_GRID_WORDS = re.compile(f"easting|rechtswert|utm|[ck]oord|wgs|^({_SAMPLED})x$|^x(dd|deg|{_SAMPLED})$")
_LONGEST = 120  # letters in a name


class Pair(NamedTuple):
    x: str
    y: str
    in_degrees: bool  # by its names, which may be mistaken
    sureness: int  # 0 if only the values could show it to be a position: soc_x and soc_y are none

    def __str__(self) -> str:
        return self.x if self.x == self.y else f"{self.x} and {self.y}"

    def says(self, pattern: re.Pattern[str]) -> bool:
        return any(pattern.fullmatch(word) for word in [*spelled(self.x), *stems(self.x, LONGITUDE)])

    def gives_way_to(self, other: Pair) -> bool:
        """A plain Latitude is the row's own, beside that of a town but not beside that of a station."""
        # Länge and Breite are also a plot's length and width.
        if re.fullmatch("lae?nge", bare_key(self.x)):
            return True
        if self.in_degrees != other.in_degrees:
            return other.in_degrees and other.sureness > DOUBTFUL
        if not self.in_degrees:
            return self.sureness < other.sureness
        return "" in stems(other.x, LONGITUDE) - stems(self.x, LONGITUDE) and not self.says(_OF_THE_SAMPLE)


def coordinate_columns(columns: Iterable[str]) -> tuple[str, str] | None:
    """The columns of x and y, if their names are known."""
    return next(((pair.x, pair.y) for pair in coordinate_pairs(columns) if pair.sureness), None)


def coordinate_pairs(columns: Iterable[str], *, every: bool = False) -> list[Pair]:
    """Those in degrees first, and then the surest. An earthquake's or a well's bottom counts only if it is alone."""
    names = [str(column) for column in columns]
    degrees, grid = _pairs(names, in_degrees=True), _pairs(names, in_degrees=False)
    taken = {name for pair in degrees for name in pair[:2]}
    pairs = degrees + [pair for pair in grid if pair.x not in taken]
    here = [pair for pair in pairs if every or not _is_secondary(pair)]
    return here if any(pair.sureness and pair.in_degrees >= bool(degrees) for pair in here) else pairs


def spelled(name: str) -> list[str]:
    """The words of a name, with the marks for minutes and seconds written out."""
    name = re.sub(r"""(["″”]|'')[)\]]?$""", " sec", re.sub(r"(?<=[a-z])['’]s\b", "", re.sub("[º˚]", "°", name)))
    return name_words(re.sub(r"['′’][)\]]?$", " min", name))


def stems(name: str, axis: str, notation: str = _NOTATION) -> set[str]:
    """What may be left of a name without its axis and notation. LONGDA94 leaves both da94 and gda94."""
    text = "".join(word for word in spelled(name) if not re.fullmatch(notation, word) or re.fullmatch(axis, word))
    found = (match for option in [*axis.split("|"), "lon", "long"] for match in re.finditer(option, text))
    left = (text[: match.start()] + text[match.end() :] for match in found if re.fullmatch(axis, match[0]))
    return {"" if re.fullmatch(f"({notation}){{1,2}}", stem) else stem for stem in left}


def _pairs(columns: list[str], in_degrees: bool) -> list[Pair]:
    keys = {column: key(column) for column in columns if len(column) < _LONGEST}
    found: list[dict[str, tuple[int, set[str]]]] = []
    for role, axis in _IN_DEGREES if in_degrees else _ON_A_GRID:
        hinted = [column for column, text in keys.items() if re.search(f"{axis}|decimall", text)]
        named = {name: sure for name in hinted if (sure := sureness(name, role)) and not _is_no_position(name, axis)}
        if not named:
            return []
        found.append({name: (sure, stems(name, axis)) for name, sure in named.items()})
    xs, ys = found
    pairs, by_stem = [], defaultdict(list)
    for y, (_, own) in ys.items():
        for stem in own:
            by_stem[stem].append(y)
    sure_ys = [y for y in ys if ys[y][0] > DOUBTFUL or "latitude" in key(y)]
    # Names that differ only in their axis belong together. Of the rest, only sure ones do.
    for alike in (True, False):
        for x in sorted(xs, key=lambda column: -xs[column][0]):
            sure, own = xs[x]
            partners = [y for stem in sorted(own) for y in by_stem[stem]] if alike else sure_ys
            if (alike or sure > DOUBTFUL or "longitude" in key(x)) and (
                free := [y for y in partners if y in ys and y != x]
            ):
                y = min(free, key=lambda column: abs(ys[column][0] - sure))
                sure = min(xs.pop(x)[0], ys.pop(y)[0])
                known = in_degrees or sure > DOUBTFUL or system_named(x) or _GRID_WORDS.search(key(x))
                pairs.append(Pair(x, y, in_degrees, sure if known else 0))
    return sorted(pairs, key=lambda pair: -pair.sureness)


def is_on_axis(column: str, axis: str) -> bool:
    """Whether it could hold a longitude or an x (or else a latitude or a y), or a part of one."""
    words = name_words(column)
    is_other = any(re.fullmatch(_NO_POSITION, w) and not re.fullmatch(f"{MINUTES}|{SECONDS}", w) for w in words)
    letter = "x" if axis == LONGITUDE else "y"
    return not is_other and bool(re.search(f"{axis}|\\b{letter}(\\b|{DEGREES}|min|se[cgk])", " ".join(words)))


def _is_no_position(column: str, axis: str) -> bool:
    parts = spelled(column)
    # "deg min sec" is how one column is written.
    is_whole = "°" in column or any(re.fullmatch(DEGREES, word) and "dec" not in word for word in parts)
    ignored = f"{MINUTES}|{SECONDS}" if is_whole else ""
    words = [word for word in parts if not re.fullmatch(ignored, word)]
    return any(re.fullmatch(_NO_POSITION, word) for word in (words if is_whole else [*words, *stems(column, axis)]))


def _is_secondary(pair: Pair) -> bool:
    """Of another place, or only the minutes or seconds, as lat_m and lon_m are."""
    if not pair.in_degrees:
        return pair.says(_ELSEWHERE)
    ends = (re.search(f"({axis})([ms])$", key(name)) for name, axis in ((pair.x, LONGITUDE), (pair.y, LATITUDE)))
    return all(ends) or pair.says(_ELSEWHERE)
