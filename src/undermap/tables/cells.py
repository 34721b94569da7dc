"""Numbers as people type them."""

import re
import unicodedata
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from undermap.core.arrays import Array, Flags, Floats

BLANK = re.compile(
    r"|[-–—.?*/]+|n\.?/?a\.?|<na>|na[nt]|null|none|nil(:\w+)?|missing|unknown|\[?unspecified\]?|no ?data"
    r"|k\.?a\.?|[-+]?inf(inity)?|#(n/a|nv|div/0!|value!|wert!|ref!|num!|name\?|null!)",
    re.IGNORECASE,
)
_BELOW_LIMIT = re.compile(
    r"[<≤].*|lod|loq|bdl|bld|n\.?d\.?|tr(aces?)?\.?|not detected|below (the )?(lod|loq|detection.*)", re.IGNORECASE
)
_NUMBER = re.compile(
    r"(?P<sign>[-+]?) ?(?P<digits>\d{1,3}(?:[ '’]\d{3})+(?:[.,]\d+)?|[.,]?\d[\d.,]*)(?P<power>[eE][-+]?\d+)?"
    r" ?(?P<unit>(?:[%‰°\"”]|′′|[^\W\d])(?:[^\d]|(?<=/)100){0,12}(?:-?[123])?)?"
)
_EITHER_MARK = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_WHOLE_OR_GROUPED = r"^-?(\d+|[1-9]\d{0,2}\.\d{3})$"
_GROUPED = {
    ".": re.compile(r"(\d*|[1-9]\d{0,2}(,\d{3})+)(\.\d*)?"),
    ",": re.compile(r"(\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?"),
}
_OTHER_MARK = {".": ",", ",": "."}
SURE_POINT = "point"  # as a table's decimal mark: a point that never parts thousands
_LONGEST_NUMBER = 60

_NEGATIVE_CODES = -np.array(
    [99, 99.9, 99.99, 888, 999, 999.25, 999.9, 999.99, 7777, 8888, 9998, 9999, 9999.9, 9999.99, 32767, 32768, 99999]
    + [10.0**digits - 1 for digits in range(6, 10)]
)
_POSITIVE_CODES = np.array([999, 999.9, 999.99, 9999, 9999.9, 9999.99, 32767, 65535, 99999, 999999, 9999999])


@dataclass(frozen=True)
class Cells:
    """One column. ``kinds`` says of each cell whether it is a number, is blank, or why it is neither."""

    values: Floats  # NaN without a number; the limit, for a censored value that states one
    kinds: Array
    unit: str | None = None  # written beside the numbers
    thousands: str | None = None  # a cell such as 1.013, if its mark was taken to part thousands

    def at(self, index: Array) -> Cells:
        return replace(self, values=self.values[index], kinds=self.kinds[index])


NUMBER, EMPTY, BELOW, ABOVE, AMBIGUOUS, OTHER_UNIT, TEXT = range(7)


def as_text(column: pd.Series) -> pd.Series:
    """Trimmed text, with "" for a missing value and no ".0" after a whole number."""
    text = column.astype("string[pyarrow]").fillna("").str.strip()
    return text.str.removesuffix(".0") if column.dtype.kind == "f" else text


def tidy(text: str) -> str:
    return unicodedata.normalize("NFKC", text).replace("−", "-").replace("–", "-").strip(" \t\r\n\0\u200b\ufeff'")


def plain_numbers(text: pa.ChunkedArray | pa.Array, decimal_mark: str | None) -> Floats | None:
    """The numbers of a column that holds nothing else, at the speed of C."""
    if decimal_mark == ",":
        if pc.any(pc.match_substring(text, ".")).as_py():
            return None
        text = pc.replace_substring(text, ",", ".")
    try:
        pc.cast(text[:50], pa.float64())  # Failing on a whole column is slow.
        values = pc.cast(text, pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None
    if decimal_mark == SURE_POINT:
        return values
    if pc.all(pc.match_substring_regex(text[:200], _WHOLE_OR_GROUPED), min_count=0).as_py() and not only_digits(text):
        marked = pc.match_substring(text, ".").fill_null(False).to_numpy(zero_copy_only=False)
        suspect = marked.any() and _stand_apart(np.abs(values[marked]), _measured(values[~marked]))
        if suspect and pc.all(pc.match_substring_regex(text, _WHOLE_OR_GROUPED)).as_py():
            return None
    return values


def only_digits(text: pa.ChunkedArray | pa.Array) -> bool:
    """Many times as fast as a search for anything else."""
    return bool(pc.all(pc.ascii_is_decimal(text)).as_py())


def _measured(values: Floats) -> Floats:
    """The sizes of the whole numbers that cannot be codes for a missing value."""
    sizes = np.abs(values[np.isfinite(values)])
    return sizes[~np.isin(sizes, [*-_NEGATIVE_CODES, *_POSITIVE_CODES])]


def _stand_apart(marked: Floats, whole: Floats) -> bool:
    """Whether numbers such as 1.013, read with decimals, would be strangers among the column's whole numbers."""
    if not len(marked) or not len(whole):
        return False
    hundreds = whole[whole >= 100]
    return bool(
        whole.max() > 1000**0.5 * np.median(marked) or (len(set(hundreds)) > 2 and hundreds.min() > marked.max())
    )


def parse_cells(column: pd.Series, decimal_mark: str | None) -> Cells:
    """Read a column, given the decimal mark of the rest of its table."""
    values: Floats | None
    if column.dtype.kind in "biuf":
        values = column.to_numpy(np.float64, na_value=np.nan)
    else:
        text = as_text(column)
        values = plain_numbers(pa.array(text.mask(text == "")), decimal_mark)
        if values is None:
            index, distinct = text.factorize()
            cells = _parse_distinct([tidy(cell) for cell in distinct.tolist()], decimal_mark)
            return cells.at(index)
    finite = np.isfinite(values)
    return Cells(np.where(finite, values, np.nan), np.where(finite, NUMBER, EMPTY))


def _parse_distinct(texts: list[str], table_mark: str | None) -> Cells:
    values, kinds = np.full(len(texts), np.nan), np.full(len(texts), TEXT)
    found: dict[int, re.Match[str]] = {}
    for index, text in enumerate(texts):
        if len(text) > _LONGEST_NUMBER:
            continue
        if BLANK.fullmatch(text):
            kinds[index] = EMPTY
        elif _BELOW_LIMIT.fullmatch(text):
            kinds[index] = BELOW
        elif text[0] in ">≥":
            kinds[index] = ABOVE
        if match := _NUMBER.fullmatch(text.lstrip("<>≤≥= ")):
            found[index] = match

    digits = {index: re.sub("[ '’]", "", match["digits"]) for index, match in found.items()}
    column_mark, thousands = _column_mark(list(digits.values()), table_mark), None
    units = pd.Series([match["unit"] for match in found.values()], dtype=object).value_counts()
    # A letter after one number in many is a flag or a slip, not the column's unit.
    unit = units.index[0] if len(units) and 2 * units.iloc[0] >= len(found) else None
    for index, match in found.items():
        marks = _possible_marks(digits[index])
        if match["unit"] not in (None, unit):
            kinds[index] = OTHER_UNIT if unit else kinds[index]
        elif _EITHER_MARK.fullmatch(digits[index]) and not (marks := column_mark.get(digits[index][-4], "")):
            kinds[index] = AMBIGUOUS
        elif marks:
            if _OTHER_MARK[marks[0]] in digits[index] and _EITHER_MARK.fullmatch(digits[index]):
                thousands = thousands or digits[index]
            plain = digits[index].replace(_OTHER_MARK[marks[0]], "").replace(",", ".")
            values[index] = float(match["sign"] + plain + (match["power"] or ""))
            kinds[index] = NUMBER if kinds[index] == TEXT else kinds[index]
    overflowed = np.isinf(values)
    values[overflowed], kinds[overflowed] = np.nan, EMPTY
    if unit == "%":
        bare = np.array([index for index, match in found.items() if not match["unit"]], int)
        kinds[bare[_are_fractions(values[bare], np.delete(values, bare))]] = OTHER_UNIT
    return Cells(values, kinds, unit, thousands)


def _are_fractions(bare: Floats, percent: Floats) -> Flags:
    """A cell that has lost its format shows 0.044 among its neighbours' 5.1% and 3.9%."""
    lowest, highest = percent[percent > 0].min(initial=np.inf), percent[percent > 0].max(initial=0)
    return (bare > 0) & (bare < np.min([lowest / 2, highest / 50, 1]))


def _possible_marks(digits: str) -> str:
    return "".join(mark for mark, pattern in _GROUPED.items() if pattern.fullmatch(digits))


def marks_shown(cells: list[str]) -> set[str]:
    """The decimal marks of those cells that can be read in one way only."""
    return {marks for cell in cells if cell[-1:].isdigit() and len(marks := _possible_marks(cell.lstrip("-−"))) == 1}


def _column_mark(digits: list[str], table_mark: str | None) -> dict[str, str]:
    """The decimal mark under which to read ``1.234`` and ``1,234``, by the mark in them, where that can be told."""
    shown = marks_shown(digits)
    if shown:
        return dict.fromkeys(".,", shown.pop()) if len(shown) == 1 else {}
    if table_mark == ",":
        has_hundreds = any(len(cell) == 3 and cell.isdigit() for cell in digits)
        marks = {",": ","} | ({".": ","} if has_hundreds else {})
    else:
        marks = {".": "."} | ({",": "."} if table_mark else {})
    whole = _measured(np.array([float(cell) for cell in digits if cell.isdecimal()]))
    for mark, other in _OTHER_MARK.items():
        marked = [float(cell.replace(mark, ".")) for cell in digits if mark in cell and _EITHER_MARK.fullmatch(cell)]
        if marks.get(mark) != other and table_mark != SURE_POINT and _stand_apart(np.array(marked), whole):
            # One or two large numbers may be slips, and 1200 shows that thousands are not always marked.
            grouped = (whole >= 100).sum() > 2 and whole.max() < 1000
            marks[mark] = other if grouped and table_mark != "." else ""
    return marks


def needs_neighbours(column: pd.Series) -> bool:
    """Whether these cells hold a number such as 1.013, and open with none that says how to read it."""
    if column.dtype.kind != "O" or marks_shown(as_text(column.head(200)).tolist()):
        return False
    return bool(pc.any(pc.match_substring_regex(pa.array(as_text(column)), rf"^\D*{_EITHER_MARK.pattern}\D*$")).as_py())


def missing_codes(values: Floats) -> Flags:
    """Values such as -999, unless the column's other values come near enough for them to be real."""
    with np.errstate(over="ignore"):
        single = values.astype(np.float32)
    low, high = (np.isin(single, codes.astype(np.float32)) for codes in (_NEGATIVE_CODES, _POSITIVE_CODES))
    huge = np.abs(values) > 1e30
    others = values[~(low | high | huge | np.isnan(values))]
    return huge | low & (values < 2 * others.min(initial=0)) | high & (values > 5 * others.max(initial=0))
