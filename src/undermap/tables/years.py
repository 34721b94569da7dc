"""The year of each row, from years or from dates written in any order."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from undermap.core.arrays import Floats
from undermap.core.errors import InputError
from undermap.tables.cells import BLANK, as_text
from undermap.tables.columns import find_column, key, recognise, refuse_cells, require_column
from undermap.tables.samples import Samples

_EVENT = (
    "(of|de)?(sampl(e|ed|ing)|survey|obs(ervation|erved)?|collect(ed|ion)|field|site|measure(d|ment)|event|probenahme)?"
)
_NAMES = [
    f"{_EVENT}({word}){_EVENT}"
    for word in ("year|yr|jahr|jaar|annee|ano|anno|rok|год|年份?", "date|datetime|fecha|data|datum|дата|日期|日付")
]
_FULL_YEAR = r"(?<![\d.])((?:18|19|20)\d\d)(?:[01]\d[0-3]\d)?(?!\d)|[.](19\d\d|20\d\d)(?!\d)"
_SHORT_DATE = r"^(\d\d?)([-/. ])(\w{1,9})[-/. ](\d\d)(?: |$)"
_SPREADSHEET_DAYS = (10_000, 80_000)  # since the end of 1899
_MILLISECONDS = (1e11, 4e12)  # since 1970, as Earth Engine writes


def with_years(samples: Samples, year: int | str | None, dated: bool) -> Samples:
    """``samples`` with the year asked for, else that of its own embeddings, else, if ``dated``, that of its dates."""
    if year is not None and re.fullmatch(r"\d{4}(\.0)?", str(year).strip()):
        return replace(samples, year=np.full(len(samples), int(float(year))))
    if year is not None:
        if not isinstance(year, str) or year.isdigit():
            raise InputError(f"--year takes a year such as 2021, or a column, not {year!r}.")
        column = require_column(samples, year, "--year")
        years = _years(samples, column)
        text = as_text(samples.table[column].iloc[samples.rows])
        unreadable = np.isnan(years)
        if not unreadable.all():
            unreadable[unreadable] = [
                not re.fullmatch(r"-?9+|0", t) and not BLANK.fullmatch(t) for t in text[unreadable]
            ]
        refuse_cells(samples, column, unreadable, "gives no clear year. Write dates as 2021-05-31, or give --year 2021")
        return filled_years(samples, years, column)

    columns = [find_column(samples.table, "embedding_year") if samples.embedding_origin else None]
    columns += [recognise(samples.table.columns, pattern) for pattern in _NAMES if dated]
    for candidate in filter(None, columns):
        years = _years(samples, candidate)
        if not np.isnan(years).all():
            return filled_years(samples.noting(f"Years were taken from the column {candidate}."), years, candidate)
        if key(candidate) not in ("datum", "data", "embeddingyear"):  # The first two need not mean a date.
            samples = samples.noting(f"No year could be read from the column {candidate}. Set one with --year.")
    return samples


def filled_years(samples: Samples, years: Floats, source: str) -> Samples:
    """``samples`` with ``years``, and the commonest of them in each gap."""
    if (gaps := np.isnan(years)).any():
        commonest = pd.Series(years).mode().iloc[-1]
        years = np.where(gaps, commonest, years)
        samples = samples.noting(
            f"{gaps.sum():,} rows have no year in {source} and took the commonest, {commonest:.0f}."
        )
    return replace(samples, year=years.astype(np.int64))


def _years(samples: Samples, column: str) -> Floats:
    index, distinct = as_text(samples.table[column].iloc[samples.rows]).factorize()
    text = pd.Series(distinct, dtype=object).str.normalize("NFKC")
    years = text.str.extract(_FULL_YEAR).astype(float).max(axis=1)
    counts = pd.to_numeric(text.str.replace(",", "."), errors="coerce")
    for (low, high), unit, origin in ((_SPREADSHEET_DAYS, "D", "1899-12-30"), (_MILLISECONDS, "ms", "unix")):
        if (stamps := counts.between(low, high)).any():
            years[stamps] = pd.to_datetime(counts[stamps], unit=unit, origin=origin).dt.year
    return years.fillna(_two_digit_years(text[years.isna()])).to_numpy(float)[index]


def _two_digit_years(text: pd.Series) -> pd.Series:
    """The year comes last, except that in 18-06-21 it may be first: then it is the end that varies less."""
    parts = text.str.extract(_SHORT_DATE).dropna()
    first, last = parts[0].astype(float), parts[3].astype(float)
    either_end = (parts[1] == "-").all() and parts[2].str.isdigit().all() and (parts[0].str.len() == 2).all()
    if either_end and last.between(1, 31).all() and not first.equals(last):
        if first.nunique() == last.nunique():
            return first[:0]
        last = first if first.nunique() < last.nunique() else last
    return last + np.where(last < 50, 2000, 1900)
