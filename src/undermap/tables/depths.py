"""The top and bottom of each row's layer of soil, from two columns or from text such as 0-20."""

import re
import unicodedata
from dataclasses import dataclass, replace
from itertools import zip_longest

import numpy as np
import pandas as pd

from undermap.core.arrays import Flags, Floats
from undermap.core.errors import InputError
from undermap.options import TableOptions, as_list
from undermap.tables import cells
from undermap.tables.cells import BLANK, as_text, missing_codes
from undermap.tables.columns import (
    find_column,
    key,
    label_index,
    labels,
    list_columns,
    read_cells,
    refuse_cells,
    require_column,
)
from undermap.tables.measurements import with_depth
from undermap.tables.roles import Role, between, candidates, column_for, looked_at, name_words, plausible
from undermap.tables.samples import Samples
from undermap.tables.units import LENGTH, row_units, stated_unit, states_units

_MARK = r"[a-z]+\.?|[\"”]|['′’]{1,2}"
_END = rf"([-+]?(?:\d+(?:[.,]\d+)?|\.\d+))\+? ?({_MARK})??"
RANGE = re.compile(rf"{_END} ?(?:[-–—_/~]|\.{{2,3}}|to|bis|a|à) ?{_END}\+?")
_OPEN_RANGE = re.compile(rf"(?=>|.*\+)>? ?{_END}\+?")  # 50+ or >50
_FEW = 0.05  # of the rows: more unreadable depths than this are a habit of the table's, and no slips
_DECIMALS = 3  # of a centimetre, which is coarser than the noise of float32

_PART = "horizon|hzn?|hor|layer|lyr|sampl(e|ing)|core|depth|dep|dpth|tiefe|limit|boundary|interval|increment"
_UNIT = "(in)?(cm|mm|m|ft|in|inch(es)?)?(input)?"
_DEPTH = "(depth|tiefe|profondeur|profundidade?|profondita|diepte)"
_OTHER_DEPTHS = (
    "water|groundwater|gw|table|rock|bedrock|to|total|max(imum)?|well|profile|root(s|ing)?|snow|peat|plough|plow"
    "|till(age)?|thaw|basement|error|sd|units?|uom"
)
_GLUED = re.compile(
    r"(?i)(top|bot|bottom|btm|depth|dep|upper|lower|base|from|(?<!bot)to|rock)([cm]?m|ft|in|inch|inches)$"
)
_LAYER = "horizon[te]?|orizzonte|hzn|hor|layer|schicht|couche|capa|camada"
_IN_CM = re.compile("[ul]hdicm|hzdep[tb]r?|(top|bot)dep|(up|low)dpth|.*cm")  # ISRIC's and the USDA's codes


def _limit(name: str, plain: str, vague: str, of_depth: str, romance: str, code: str) -> Role:
    before, after = f"(soil)?({_PART}){{0,2}}", f"(of)?({_PART}){{0,2}}{_UNIT}"
    either = f"({plain}|{vague}|{of_depth})"
    sure = f"{before}({plain}){after}|{before}(depth{either}|{either}(depth|dpth)){after}|{code}"
    sure += f"|prof(ond(eur|ita)?|und(idade?)?)?({_PART})?({romance}){_UNIT}"
    names = sure, f"{before}({vague}){after}|(layer|horizon){either}depth.*"
    return Role(name, "--depth TOP,BOTTOM", names, states_units=LENGTH.in_header)


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).replace("−", "-").lower().lstrip("'").split())


def _is_range(samples: Samples, column: str) -> Flags:
    index, texts = label_index(samples, column)
    return np.array([bool(RANGE.fullmatch(_plain(text))) for text in texts], bool)[index]


_TOP = _limit(
    "top",
    "top|oben|obergrenze",
    "upper|from|von",
    "min|start|begin|up",
    "sup(eri(eure|ore?))?|inicial",
    "uhdicm|hzdeptr?",
)
_BOTTOM = _limit(
    "bottom",
    "bottom|bot|btm|unten|untergrenze",
    "lower|base|to|bis",
    "max|end|low",
    "inf(eri(eure|ore?))?|final",
    "lhdicm|hzdepbr?",
)
_SPAN = Role(
    "depth",
    "--depth",
    (f".*({_DEPTH}|interval|increment).*", f"(soil)?({_LAYER}|prof|profund){_UNIT}"),
    states_units=LENGTH.in_header,
    holds=_is_range,
)
_LEVEL = Role(
    "depth",
    "--depth",
    (
        f"(soil|sample|sampling|mid|mean)?{_DEPTH}(mid|class)?{_UNIT}|[ul]hdicm|prof(und)?c?m",
        f"(soil|master|genetic)?({_LAYER})(name|no|code|symbol|master|des(i?gn?|ignation))?|hzname|hzdusd|hzdtxt",
    ),
    word=_DEPTH,
    unless=_OTHER_DEPTHS,
)
_BEDROCK = Role(
    "depth to bedrock",
    None,
    (f"(depth(to|of)(r|(bed)?rock)|(bed)?rockdepth){_UNIT}|bdricm",),
    states_units=LENGTH.in_header,
    holds=between(0, np.inf),
)


@dataclass(frozen=True)
class Depths:
    """In cm, by position in the table."""

    top: pd.Series
    bottom: pd.Series
    step: float  # horizons written as 0-10 and 11-20 leave no gap
    faults: pd.Series  # why a row's depths cannot be used, for those rows
    units: str
    told: str  # for the reading


def depth_columns(samples: Samples, given: str | None) -> list[str]:
    """A top and a bottom, or one column of ranges."""
    if given is not None:
        names = [given] if find_column(samples.table, given) else as_list(given)[:2]
        return [require_column(samples, name, "--depth") for name in names]
    listed, samples = list_columns(samples.table), _without_predictions(samples)
    top = column_for(samples, _TOP)[1]
    pair = [column for column in (top, _bottom_of(samples, top or "")) if column]
    spans = [each.column for each in candidates(samples, _SPAN) if each.suitable]
    if len(pair) == 2 and (not spans or _are_in_order(samples, pair)):
        return pair
    if spans:
        return [str(column_for(replace(samples, table=samples.table[spans]), _SPAN)[1])]
    raise InputError(
        f"--interval needs each horizon's depths, and none were recognised in {samples.name}. Name them with "
        f"--depth TOP,BOTTOM, or --depth COL for text such as 0-20. Its columns are: {listed}."
    )


def _bottom_of(samples: Samples, top: str) -> str | None:
    """Of names that are as sure, the one made like the top's: depth_max goes with depth_min, and max_depth does not."""
    found, ours = candidates(samples, _BOTTOM), name_words(top)
    alike = [
        each.column
        for each in found
        if each[1:3] == found[0][1:3]
        and each in plausible(found)
        and sum(mine != theirs for mine, theirs in zip_longest(ours, name_words(each.column))) == 1
    ]
    return column_for(replace(samples, table=samples.table[alike]) if alike else samples, _BOTTOM)[1]


def columns_of_depth(samples: Samples) -> list[str]:
    """Those that tell a site's layers apart, in the form that ``--depth`` takes if they have one."""
    samples = _without_predictions(samples)
    tops, bottoms = (candidates(samples, role) for role in (_TOP, _BOTTOM))
    pairs = [[top.column, bottom.column] for top in tops for bottom in bottoms]
    pairs = [pair for pair in pairs if _are_in_order(samples, pair)]
    levels = [[each.column] for each in candidates(samples, _SPAN) if each.suitable > 0.5]
    levels += [[each.column] for each in candidates(samples, _LEVEL) if each.suitable]
    # Alone, "from" needs units to be a depth, and max_depth is that of the whole pit.
    ends = [each.column for each in tops + bottoms if each.has_units or each.name > len(_TOP.names)]
    some = looked_at(samples)
    levels += [[end] for end in ends if "max" not in key(end) and np.isfinite(read_cells(some, end).values).any()]
    return next((found for found in pairs + levels if samples.target_name not in found), [])


def holds_layers(samples: Samples, column: str) -> bool:
    """Whether its cells are ranges that follow one another from the surface down, whatever it is called."""
    texts = [_plain(text) for text in pd.unique(labels(looked_at(samples), column)) if text]
    ends = [_range(text)[:2] for text in texts if RANGE.fullmatch(text)]
    firsts = {bottom for top, bottom in ends if top == 0 < bottom}
    return len(ends) > len(texts) / 2 and any({top, top - 1} & firsts and 0 < top < bottom for top, bottom in ends)


def _are_in_order(samples: Samples, pair: list[str]) -> bool:
    """Not so limits of confidence, whose upper is the greater, nor dates from and to."""
    top, bottom = (abs(read_cells(looked_at(samples), column).values) for column in pair)
    return bool((top < bottom).sum() > (top > bottom).sum())


def _without_predictions(samples: Samples) -> Samples:
    """Around a ``prediction``, ``lower`` and ``upper`` are its interval."""
    if not set(own := ["lower", "prediction", "upper"]) <= set(samples.table.columns):
        return samples
    lower, middle, upper = (read_cells(looked_at(samples), column).values for column in own)
    is_interval = ((lower <= middle) & (middle <= upper)).sum() > np.isfinite(lower + middle + upper).sum() / 2
    return replace(samples, table=samples.table.drop(columns=own[::2])) if is_interval else samples


def read_depths(samples: Samples, columns: list[str], given_units: str | None, measured: Flags) -> Depths:
    """Only the rows that are ``measured`` can stop the run."""
    read = _two_columns if len(columns) == 2 else _ranges
    ends = read(samples, columns, measured)
    unreadable = ends[0].unreadable | ends[1].unreadable
    found = [_in_centimetres(samples, end, given_units) for end in ends]
    stated = [units for _, units in found if units]
    if not stated and 0 < np.nan_to_num(abs(ends[1].values)).max(initial=0) <= 3:
        raise InputError(f"{samples.name}, column {columns[-1]!r} may be in m or in cm. Add --depth-units.")
    # An end that states no units has the other's.
    factors = [found[end][0] if found[end][1] else found[1 - end][0] for end in (0, 1)]
    top, bottom = (np.round(end.values * factor, _DECIMALS) for end, factor in zip(ends, factors, strict=True))
    units = " and ".join(dict.fromkeys(name for names in stated for name in names))
    told = f"{' to '.join(columns)}, in {units or 'cm (no units stated; else use --depth-units)'}"
    if len(columns) == len(stated) == 2 and stated[0] != stated[1]:
        told = ", to ".join(f"{name}, in {' and '.join(own)}" for name, own in zip(columns, stated, strict=True))
    if not ((top > 0) | (bottom > 0)).any() and (bottom < top).any():
        top, bottom, told = -top, -bottom, f"{told}, negative downwards"
    stacked = _litter_on_soil(samples, top, bottom)
    top, bottom = np.where(stacked, -top, top), np.where(stacked, 0 - bottom, bottom)
    inverted = bottom < top
    if (inverted & measured).sum() > max(measured.sum() / 2, 1):
        remedy = "If the columns are the other way round, name them with --depth TOP,BOTTOM"
        refuse_cells(samples, columns[-1], inverted & measured, f"lies above the horizon's top. {remedy}")
    litter = inverted & (bottom <= 0)  # Surveys write it as 5-0 too.
    top, bottom = np.where(litter, -np.maximum(abs(top), abs(bottom)), top), np.where(litter, 0, bottom)
    faults = pd.Series(None, samples.rows, object)
    faults[inverted & ~litter] = "the horizon's bottom lies above its top"
    faults[unreadable] = "the horizon's depths cannot be read"
    top, bottom = pd.Series(top, samples.rows), pd.Series(bottom, samples.rows)
    return Depths(top, bottom, 2.54 if "inches" in units else 1.0, faults.dropna(), units or "cm", told)


def _litter_on_soil(samples: Samples, top: Floats, bottom: Floats) -> Flags:
    """Heights such as 6-2 and 2-0, which count down to the surface of a deeper soil at the same place."""
    litter = np.zeros(len(top), bool)
    if not (bottom < top).any():
        return litter
    place = pd.factorize(samples.lon + 1j * samples.lat)[0]
    soil = pd.Series(np.where(top < bottom, bottom, 0)).groupby(place).transform("max").to_numpy()
    above = (bottom < top) & (top < soil)
    found = above & (bottom == 0)
    while found.any():
        litter |= found
        found = above & ~litter & pd.Index(place + 1j * bottom).isin((place + 1j * top)[found])
    return litter


@dataclass(frozen=True)
class _End:
    column: str
    values: Floats
    unreadable: Flags
    written: pd.Series | None  # the unit in each row's cell, or ""


def _two_columns(samples: Samples, columns: list[str], measured: Flags) -> list[_End]:
    ends = []
    for column in columns:
        own = samples.table[[column]]
        if own[column].dtype.kind not in "iuf":  # as in 100+, where the pit ended, and 6"
            own = as_text(own[column]).str.rstrip("+").str.replace("[\"″”]|''", " in", regex=True).to_frame()
        found = read_cells(replace(samples, table=own), column)
        unreadable = ~np.isin(found.kinds, (cells.NUMBER, cells.EMPTY, cells.ABOVE))
        _refuse_many(samples, column, unreadable, measured, "is not a depth. Correct the cell or empty it")
        values = np.where(unreadable | missing_codes(found.values), np.nan, found.values)
        ends.append(_End(column, values, unreadable, pd.Series(found.unit, samples.rows) if found.unit else None))
    return ends


def _ranges(samples: Samples, columns: list[str], measured: Flags) -> list[_End]:
    index, texts = label_index(samples, columns[0])
    parts = pd.DataFrame([_range(_plain(text)) for text in texts], columns=range(4)).iloc[index]
    unreadable = parts[3].to_numpy(bool)
    remedy = "Write it so, in a column formatted as text, or a spreadsheet may turn it into a date"
    _refuse_many(samples, columns[0], unreadable, measured, f"is not a range such as 0-20. {remedy}")
    return [_End(columns[0], parts[end].to_numpy(float), unreadable, parts[2]) for end in (0, 1)]


def _range(text: str) -> tuple[float, float, str, bool]:
    """A cell's top, bottom and unit, and whether it is unreadable."""
    if match := RANGE.fullmatch(text) or _OPEN_RANGE.fullmatch(text):
        top, first, bottom, second = [*(part or "" for part in match.groups()), "nan", ""][:4]
        mark = second or first
        unit = LENGTH.named("ft" if mark in ("'", "′", "’") else mark)
        if unit or not mark:
            ends = [float(end.replace(",", ".").replace("+", "-")) for end in (top, bottom)]  # +5 is above ground.
            return ends[0], ends[1], unit.name if unit else "", False
    return np.nan, np.nan, "", not BLANK.fullmatch(text)


def _refuse_many(samples: Samples, column: str, unreadable: Flags, measured: Flags, complaint: str) -> None:
    if (unreadable & measured).sum() > _FEW * measured.sum():
        refuse_cells(samples, column, unreadable & measured, complaint)


def _unglued(column: str) -> str:
    """With the units of topin or DEPTHFT as a word of their own."""
    return _GLUED.sub(r"\1 \2", column)


def _in_centimetres(samples: Samples, end: _End, given: str | None) -> tuple[Floats, list[str]]:
    """Each row's factor, and the units that were stated."""
    bare = replace(samples, table=samples.table.assign(**{end.column: np.nan}))
    name = _unglued(end.column)
    whole = stated_unit(replace(looked_at(bare), table=bare.table.assign(**{name: np.nan})), name, LENGTH, given)
    written = {} if end.written is None else {text: LENGTH.named(text) for text in end.written.unique() if text}
    for text, unit in written.items():
        if unit is None or whole not in (None, unit):
            raise InputError(
                f"{samples.name}, column {end.column!r} has cells in {text!r}, "
                + (f"but is said to be in {whole.name}." if whole else f"which is not one of: {LENGTH.choices}.")
                + " Correct the one that is wrong."
            )
    if end.written is not None and written:
        factors = {text: 100 * unit.factor for text, unit in written.items() if unit}
        if len(factors) == 1:
            factors[""] = factors[next(iter(written))]
        return end.written.map(factors).to_numpy(float), [unit.name for unit in written.values() if unit]
    if whole and LENGTH.in_header(name):
        return np.full(len(samples), 100 * whole.factor), [whole.name]
    if states_units(looked_at(bare), end.column, LENGTH, given):
        units = row_units(bare, end.column, LENGTH, given, "cm")
        return 100 * units.factor, [name for name in pd.unique(units.names).tolist() if name]
    return np.ones(len(samples)), ["cm"] if _IN_CM.fullmatch(key(end.column)) else []


def bedrock_depths(samples: Samples, units: str) -> tuple[str, Floats] | None:
    """How a column of them was read, and its values in cm. If it states no units it has the horizons'."""
    if not (found := candidates(samples, _BEDROCK)):
        return None
    column = found[0].column
    stated = LENGTH.in_header(_unglued(column)) or LENGTH.named(samples.units_row.get(column, ""))
    depths = read_cells(samples, column)
    unit = stated or LENGTH.named(depths.unit or ("cm" if _IN_CM.fullmatch(key(column)) else units))
    values = np.where((depths.kinds == cells.NUMBER) & (depths.values >= 0), depths.values, np.nan)
    values = (values * (100 * unit.factor if unit else np.nan)).round(_DECIMALS)
    if unit is None or not (stated or (values > 10).any()):  # So shallow everywhere, they may be in m or ft.
        return f"{column}, not used until its name states its units", values * np.nan
    return f"{column}, in {unit.name}", values


def with_own_depths(samples: Samples, options: TableOptions, *, assume_metres: bool) -> Samples:
    """``samples`` at the depths of ``--depth``. A horizon stands at its middle."""
    columns = depth_columns(samples, str(options.depth))
    some = looked_at(samples)
    if len(columns) == 1 and not (_is_range(some, columns[0]) & np.isnan(read_cells(some, columns[0]).values)).any():
        is_code = _IN_CM.fullmatch(key(columns[0])) and not states_units(samples, columns[0], LENGTH, None)
        glued = _GLUED.search(columns[0])
        units = options.depth_units or ("cm" if is_code else glued[2] if glued else None)
        return with_depth(samples, columns[0], units, assume_metres=assume_metres)
    depths = read_depths(samples, columns, options.depth_units, np.ones(len(samples), bool))
    middle = ((depths.top + depths.bottom) / 200).mask(depths.top.index.isin(depths.faults.index)).to_numpy()
    samples = replace(samples, depth=middle, depth_name=",".join(columns)).read_as(depth=f"the middle of {depths.told}")
    samples = samples.without(np.isnan(middle), "the horizon lacks a top or a bottom")
    return replace(samples, dropped=samples.dropped | depths.faults.to_dict())
