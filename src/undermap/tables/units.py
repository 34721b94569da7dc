"""Units of measurement, and where a table states them: a name, a row of units, the cells, or a column of their own."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from undermap.core.arrays import Array, Floats, Ints
from undermap.core.errors import InputError
from undermap.tables.cells import BLANK, NUMBER
from undermap.tables.columns import bare_key, label_index, labels, read_cells, refuse_cells, split_capitals, words
from undermap.tables.roles import Role, candidates, looked_at, name_words
from undermap.tables.samples import Samples

_INCH_MARK = re.compile("[\"″”]|['′’]{2}")
# As in "depth in profile" and "temperature of rock", but not "depth_in", "depth_in_top" or "BHT oF raw".
_PREPOSITION = re.compile(
    r"(?<![a-z])(in[ _.-]+(?!top|bot|upper|lower|from|to\b|min|max|b[gl]s|below)|(?-i:of|Of|OF)[ _.-]+)(?=[a-z])", re.I
)


@dataclass(frozen=True)
class Unit:
    name: str
    spellings: str  # a pattern over lower-case letters and digits
    factor: float = 1.0  # to the first unit of its kind
    zero: float = 0.0  # the reading at that unit's zero


@dataclass(frozen=True)
class Units:
    """Those that one kind of quantity may be written in."""

    units: tuple[Unit, ...]
    option: str | None = None  # that states the units where the table does not
    row_column: str | None = None  # a pattern for the name of a column that gives each row's units

    def named(self, text: str) -> Unit | None:
        letters = spelled(text)
        return next((unit for unit in self.units if re.fullmatch(unit.spellings, letters)), None)

    def in_header(self, column: str) -> Unit | None:
        """The unit that some of the words of a name spell, as in ``soc_g_kg`` and ``Depth (ft)``."""
        parts = _words(_PREPOSITION.sub(" ", re.sub(r"(?<=[A-Z])(?=pct|percent|ppm)", " ", split_capitals(column))))
        for length in range(min(len(parts) - 1, 4), 0, -1):
            for start in range(len(parts) - length, -1, -1):
                text = "".join(parts[start : start + length])
                # A leading letter is seldom a unit: m_depth is a measured depth.
                if (start or len(text) > 2) and (unit := self.named(text)):
                    return unit
        return None

    @property
    def choices(self) -> str:
        return ", ".join(unit.name for unit in self.units)


_DRY = "(c|d[wm]|t[sm]|dry(wt|weight|matter|soil)?|soil)?"
PERCENT = Unit("%", f"((wt|mass|vol)?(percent|pct|perc|prozent)(ww|wt|mass)?|gc?(per)?100g1?|dagc?kg1?){_DRY}")
PER_MILLE = Unit("g/kg", f"(gc?(per)?kg1?|mgc?(per)?g1?|permille){_DRY}", 0.1)
CONTENTS = Units(
    (
        PERCENT,
        PER_MILLE,
        Unit("dg/kg", "dgc?kg1?", 0.01),
        Unit("mg/kg", f"(mgc?(per)?kg1?|[uμ]gc?(per)?g1?|ppm){_DRY}", 1e-4),
        Unit("µg/kg", f"([uμ]g(per)?kg1?|ngg1?|ppb){_DRY}", 1e-7),
        Unit("kg/kg", "kgc?kg1?|gc?g1?", 100.0),
    )
)
# A mass fraction's units, each with its worth in per cent.
PER_CENT = {unit.name: unit.factor for unit in CONTENTS.units} | {"ppm": 1e-4, "ppb": 1e-7, "g/100 g": 1.0}
_SHARES = Units((PERCENT, PER_MILLE))
# An amount on an area adds up over depth and over ground, where a content is averaged.
STOCK_UNITS = "t C/ha"
STOCKS = Units(
    (
        Unit(STOCK_UNITS, "(t|mg|tonnes?)c?(per)?ha1?"),
        Unit("kg C/m²", "kgc?(per)?m2", 10.0),
        Unit("g C/cm²", "gc?(per)?cm2", 100.0),
    )
)
LENGTH = Units(
    (
        Unit("m", "m|met(er|re)s?"),
        Unit("cm", "cm|centimet(er|re)s?", 0.01),
        Unit("ft", "ft?|feet|foot", 0.3048),
        Unit("km", "km|kilomet(er|re)s?", 1000.0),
        Unit("mm", "mm", 0.001),
        Unit("inches", "ins?|inch(es)?|zoll", 0.0254),
    ),
    "--depth-units",
    "(length|depth)(units?|uom)",
)
SPEED = Units(
    (
        Unit("m/s", "(m|met(er|re)s?)(p|per)?(s|sec|second)1?"),
        Unit("ft/s", "(ft?|feet)(p|per)?(s|sec|second)1?", 0.3048),
        Unit("km/s", "km(p|per)?s1?", 1000.0),
    ),
    "--units",
    "(vs30|velocity)?units?",
)
TEMPERATURE = Units(
    (
        Unit("C", "(o|deg|degrees?)?(c|celsius|centigrade)"),
        Unit("F", "(o|deg|degrees?)?(f|fahrenheit)", 5 / 9, 32.0),
        Unit("K", "k|kelvin", 1.0, 273.15),
    ),
    "--units",
    "(temp|temperature|bht)?(units?|uom)",
)
_KINDS = (
    CONTENTS,
    STOCKS,
    TEMPERATURE,  # F is Fahrenheit before it is feet.
    LENGTH,
    SPEED,
    Units((Unit("g/cm³", "g(cm3|cc)|tm3|kgdm3"), Unit("kg/m³", "kgm3", 0.001))),
    Units((Unit("cmol/kg", "cmolc?kg1?|meq100g1?"), Unit("mmol/kg", "mmolc?kg1?|meqkg1?", 0.1))),
    Units((Unit("dS/m", "dsm1?|(ms|mmhos?)cm1?"), Unit("mS/m", "msm1?", 0.01), Unit("µS/cm", "[uμ]scm1?", 0.001))),
    Units((Unit("mg/L", "mgl1?"), Unit("µg/L", "[uμ]gl1?", 0.001), Unit("g/L", "gl1?", 1000.0))),
    Units((Unit("mW/m²", "mwm2"), Unit("W/m²", "wm2", 1000.0), Unit("HFU", "hfu", 41.84))),
)
_UNITS = "(units?|uom|einheit|unite|unidad(es)?)"
_VALUE = "(value|result|measure(ment)?|conc(entration)?)"
_OF_ANY_VALUE = f"{_VALUE}{{0,3}}{_UNITS}(code|name|ofmeasure(ment)?)?"
# Words in names, which say whose a plain "Unit" can be.
_A_LENGTH = r"depth|elev\w*|alt(itude)?|height|thick\w*|level|dist(ance)?|length|top|bottom|z"
_A_TEMPERATURE = r"t|temp\w*|bht"
_NO_QUANTITY = (
    r"ph|x|y|lat(itude)?|long?(itude)?|easting|northing|id|number|site|plot|sample|rep(licate)?|year|month|day|date|code|flag|"
    r"sd|std|se|err(or)?|sigma|unc\w*|limit|lod|loq|mdl|[md]l|rl"
)


@dataclass(frozen=True)
class RowUnits:
    """The unit of each kept row; NaN and "" where none is known."""

    names: Array
    factor: Floats
    zero: Floats
    used: list[str]  # the names, each once

    @classmethod
    def of(cls, units: Sequence[Unit | None], index: Ints) -> RowUnits:
        known = [unit or Unit("", "", np.nan) for unit in units]
        parts = (np.array([getattr(unit, part) for unit in known]) for part in ("name", "factor", "zero"))
        names, factor, zero = (np.broadcast_to(part, len(index)) if len(part) == 1 else part[index] for part in parts)
        return cls(names, factor, zero, sorted({unit.name for unit in units if unit}))

    def convert(self, values: Floats) -> Floats:
        return (values - self.zero) * self.factor


def spelled(text: str) -> str:
    return "".join(_words(text))


def _words(text: str) -> list[str]:
    if len(_INCH_MARK.findall(text)) == 1:  # Two are quotation marks.
        text = _INCH_MARK.sub(" inch ", text)
    return words(text.replace("%", " percent ").replace("‰", " permille "))


def kind_of(*spellings: str) -> Units | None:
    """The kind of quantity that all of these are units of."""
    return next((kind for kind in _KINDS if all(map(kind.named, spellings))), None)


def units_column(samples: Samples, column: str, pattern: str | None) -> str | None:
    """The column that gives each row's units: one named after ``column``, else one that fits ``pattern``."""
    stem = re.sub("(value|result)$", "", bare_key(column)) or bare_key(column)
    own = f"{stem}(value|result)?{_UNITS}|{_UNITS}(of)?{stem}"
    found = candidates(samples, Role("units", None, (own, pattern) if pattern else (own,)))
    return next((each.column for each in found if each.column != column), None)


def any_units_column(samples: Samples, column: str, given: str | None) -> tuple[Samples, str | None]:
    """As ``units_column``, for a quantity of unknown kind. A plain "Unit" may be another's, or hold units of rock."""
    if own := units_column(samples, column, None):
        return samples, own
    for each in candidates(samples, Role("units", None, (_OF_ANY_VALUE,))):
        counts = pd.Series(labels(looked_at(samples), each.column)).value_counts().drop("", errors="ignore")
        plain = [bool(re.search(r"[%‰°]|[a-zL] ?/ ?[a-zL]", t) or (len(t) > 1 and kind_of(t))) for t in counts.index]
        kind = kind_of(*counts.index)
        if not len(counts) or not (kind or counts[plain].sum() > counts.sum() / 2):
            continue
        rival = _rival(samples, column, each.column, kind)
        is_letters = all(re.fullmatch("[A-Z]", text) for text in counts.index)
        if rival is None and (not is_letters or _says(column, _A_TEMPERATURE)) and not _says(column, "ph"):
            return samples, each.column
        is_theirs = kind is LENGTH and rival and _says(rival, _A_LENGTH) and not _says(column, _A_LENGTH)
        is_theirs = is_theirs and _precedes(samples, str(rival), each.column)
        if not (is_theirs or _says(column, "ph") or (given and kind and not kind.named(given))):
            said = filter(None, [given, *label_index(samples, each.column)[1]])
            if len({(kind and kind.named(text)) or spelled(text) for text in said if not BLANK.fullmatch(text)}) > 1:
                raise _whose(samples, column, each.column, rival)
        samples = samples.noting(
            f"The column {each.column} was not taken as the units of {column}. If it is, call it {column}_unit."
        )
    return samples, None


def _says(column: str, word: str) -> bool:
    return any(re.fullmatch(word, part) for part in [*name_words(column), *words(column)])


def _precedes(samples: Samples, column: str, declaring: str) -> bool:
    return samples.table.columns.get_loc(column) + 1 == samples.table.columns.get_loc(declaring)


def _rival(samples: Samples, column: str, declaring: str, kind: Units | None) -> str | None:
    """Another quantity with a better claim to a plain "Unit", which follows its own."""
    some, names = looked_at(samples), list(samples.table.columns)

    def could_own(name: str) -> bool:
        if _says(name, _NO_QUANTITY) or (kind is not LENGTH and _says(name, _A_LENGTH)):
            return False
        if (read_cells(some, name).kinds == NUMBER).sum() == 0 or (kind and kind.in_header(name)):
            return False
        return not (written_units(some, name) or units_column(some, name, None))

    place = names.index(declaring)
    nearest = names[:place][::-1] + names[place + 1 :]
    if kind is LENGTH and not _says(column, _A_LENGTH):
        nearest.sort(key=lambda name: not _says(name, _A_LENGTH))
    elif re.fullmatch(f"{_VALUE}+", bare_key(column)):
        return None
    return next(filter(could_own, nearest[: nearest.index(column)]), None)


def _whose(samples: Samples, column: str, declaring: str, rival: str | None) -> InputError:
    other, name = (f"those of {rival!r}", rival) if rival else ("something else, such as units of rock", "other")
    return InputError(
        f"{samples.name}, column {declaring!r} may hold the units of {column!r} or {other}. "
        f"Rename it to {f'{column}_unit'!r} or to {f'{name}_unit'!r}."
    )


def stated_unit(samples: Samples, column: str, kind: Units, given: str | None = None) -> Unit | None:
    """The unit of a whole column, from an option, its name, a row of units or its cells, which must agree."""
    asked = None if given is None else kind.named(given)
    if given is not None and asked is None:
        raise InputError(f"{kind.option} cannot be {given!r} here. Choose one of: {kind.choices}.")
    beside = read_cells(samples, column).unit
    if beside and not kind.named(beside):
        raise InputError(f"{samples.name}, column {column!r}: convert {beside!r} to one of: {kind.choices}.")
    found = {
        "its name": kind.in_header(column),
        "the row of units": kind.named(samples.units_row.get(column, "")),
        "its cells": kind.named(beside or ""),
        str(kind.option): asked,
    }
    claims = {unit: origin for origin, unit in found.items() if unit}
    if len(claims) > 1:
        told = " but ".join(f"{unit.name} by {origin}" for unit, origin in claims.items())
        raise InputError(f"{samples.name}, column {column!r} is in {told}. Correct the one that is wrong.")
    return next(iter(claims), None)


def row_units(samples: Samples, column: str, kind: Units, given: str | None, fallback: str | None) -> RowUnits:
    """Each row's own unit, else the column's, else ``fallback``. If no row has any, the user must say."""
    whole = stated_unit(samples, column, kind, given)
    declaring = units_column(samples, column, kind.row_column)
    index, declared = label_index(samples, declaring) if declaring else (np.zeros(len(samples), int), np.array([""]))
    own = [kind.named(text) for text in declared]
    if not any(own):
        whole = whole or kind.named(fallback or "")
        if whole is None and len(samples):
            raise unstated(samples, column, kind)
    elif declaring and not kind.in_header(column):
        # Any column may be a content, but a speed or a temperature is plainly the target.
        is_open = PERCENT in kind.units and re.fullmatch(_UNITS, bare_key(declaring))
        if is_open and len({whole, *own} - {None}) > 1 and (rival := _rival(samples, column, declaring, kind)):
            raise _whose(samples, column, declaring, rival)
        unknown = np.array([unit is None and not BLANK.fullmatch(t) for unit, t in zip(own, declared, strict=True)])
        refuse_cells(samples, declaring, unknown[index], f"is not one of: {kind.choices}. Correct it")
    if whole and kind.in_header(column):  # as in a converted copy, beside the original and its units
        own = [None] * len(own)
    return RowUnits.of([unit or whole for unit in own], index)


def states_units(samples: Samples, column: str, kind: Units, given: str | None) -> bool:
    declaring = units_column(samples, column, kind.row_column)
    by_row = declaring and any(map(kind.named, label_index(samples, declaring)[1]))
    return bool(by_row or stated_unit(samples, column, kind, given))


def unstated(samples: Samples, column: str, kind: Units) -> InputError:
    return InputError(
        f"{samples.name} does not say what units {column!r} is in, and they are not guessed. "
        f"Add {kind.option} with one of: {kind.choices}."
    )


def written_units(samples: Samples, column: str) -> str | None:
    """The units of any quantity, as the table writes them."""
    bracketed = re.search(r"[(\[]([^)\]]*[/%°‰][^)\]]*|[ckm]?m|ft|in|pp[mb])[)\]]", column)
    content = CONTENTS.in_header(column)
    in_name = bracketed[1] if bracketed else content.name if content else None
    return read_cells(samples, column).unit or samples.units_row.get(column, "").strip("()[]-") or in_name


def ceiling_of(units: str | None) -> float | None:
    """The whole, if these are units of a share."""
    unit = _SHARES.named(units or "")
    return 100 / unit.factor if unit else 100.0 if "%" in (units or "") else None
