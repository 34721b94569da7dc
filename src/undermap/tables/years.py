"""The year of each row, from years or from dates written in any order."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from undermap.core.arrays import Flags, Floats
from undermap.core.errors import InputError
from undermap.tables.cells import BLANK, as_text
from undermap.tables.columns import find_column, key, refuse_cells, require_column
from undermap.tables.embeddings import with_yearly_sets
from undermap.tables.roles import DOUBTFUL, Role, candidates, distinct_texts, either, looked_at, plausible, texts
from undermap.tables.samples import Samples

_EVENT = "sampl(e|ed|ing)|survey|obs(ervation|erved)?|collect(ed|ion)|field|site|measure(d|ment)|event|probenahme"
_WHEN = "year|yr|jahr|jaar|annee|ano|anno|rok|год|年份?|date|datetime|fecha|data|datum|дата|日期|日付"
_OF_SOMETHING_ELSE = re.compile(r"publi|\bpub\b|report|paper|referen|citat|analy|\blab|updat|modif|enter|entry")
_NO_DATE = re.compile(r"datum|data(?!ano|year)")  # need not mean a date
_WRITTEN_DATE = (
    r"(?i)\d\d?[-/. ]+\d\d?[-/. ]+\d\d|^(19|20)\d\d[01]\d[0-3]\d$|^4\d{4}([.,]\d+)?$|^\d\d?/\d{4}$|^\d{4}-\d\d$"
    r"|(?<![a-z])(jan|feb|m[aä]a?r|mrt|apr|m[ae][iyj]|jun|jul|aug|sep|o[ck]t|nov|de[cz])"
)
_CITED = r"(?i)\bet\.? al\b|\((?:19|20)\d\d[a-z]?\)"
_FULL_YEAR = r"(?<![\d.])((?:18|19|20)\d\d)(?:[01]\d[0-3]\d)?(?!\d)|[.](19\d\d|20\d\d)(?!\d)"
_SHORT_DATE = r"^(\d\d?)([-/. ])(\w{1,9})[-/. ](\d\d)(?: |$)"
_SPREADSHEET_DAYS = (10_000, 80_000)  # since the end of 1899
_MILLISECONDS = (1e11, 4e12)  # since 1970, as Earth Engine writes


def _has_year(samples: Samples, column: str) -> Flags:
    """NAD 1983 and EPSG's 28355 are no dates, though both could be read as one."""
    found = ~np.isnan(_years(samples, column))
    if _NO_DATE.search(key(column)):
        found &= [bool(re.search(_WRITTEN_DATE, text)) for text in texts(samples, column)]
    return found


_YEAR = Role(
    "year",
    "--year",
    (
        f"({_EVENT})({_WHEN})|({_WHEN})(of|de)?({_EVENT})",
        _WHEN,
        f"({_EVENT})({_WHEN})(begin|start).*|dat[ae](ano|year)|datecomplete",
    ),
    holds=_has_year,
)
_SOURCE = Role(
    "source",
    None,
    (
        "(first|lead)?(authors?|autor(en|es)?)|journal|doi|citation|publication(ref(erence)?)?|paper",
        "ref(erences?|s)?|literatur[e]?",
    ),
    word="authors?|citation|references?|source|study|quelle",
)


def with_years(samples: Samples, year: int | str | None, dated: bool) -> Samples:
    """``samples`` with the year asked for, else that of its own embeddings, else, if ``dated``, that of its dates.

    A table with a set of embeddings for each year gets them here.
    """
    fixed = int(float(year)) if year is not None and re.fullmatch(r"\d{4}(\.0)?", str(year).strip()) else None
    own = find_column(samples.table, "embedding_year") if samples.embedding_origin else None
    if fixed is not None:
        samples = replace(samples, year=np.full(len(samples), fixed)).read_as(year=f"{fixed}, as asked")
    elif year is not None:
        samples = _from_given_column(samples, year)
    elif own and not np.isnan(years := _years(samples, own)).all():
        samples = _from_column(samples, own, years)
    elif dated:
        samples = _from_dates(samples)
    return with_yearly_sets(samples, fixed, dated)


def _from_given_column(samples: Samples, year: int | str) -> Samples:
    if not isinstance(year, str) or year.isdigit():
        raise InputError(f"--year takes a year such as 2021, or a column, not {year!r}.")
    column = require_column(samples, year, "--year")
    years = _years(samples, column)
    text = as_text(samples.table[column].iloc[samples.rows])
    unreadable = np.isnan(years)
    if not unreadable.all():
        unreadable[unreadable] = [not re.fullmatch(r"-?9+|0", t) and not BLANK.fullmatch(t) for t in text[unreadable]]
    refuse_cells(samples, column, unreadable, "gives no clear year. Write dates as 2021-05-31, or give --year 2021")
    return _from_column(samples, column, years)


def _from_column(samples: Samples, column: str, years: Floats) -> Samples:
    samples = filled_years(samples, years, column)
    span = dict.fromkeys(f"{end(years):.0f}" for end in (np.nanmin, np.nanmax) if len(years))
    return samples.read_as(year=f"{column}, {' to '.join(span)}")


def _from_dates(samples: Samples) -> Samples:
    some, found = looked_at(samples), []
    for each in candidates(some, _YEAR):
        column = each.column
        if _OF_SOMETHING_ELSE.search(column.casefold()):
            continue
        if not each.suitable:
            if not _NO_DATE.search(key(column)):
                samples = samples.noting(f"No year could be read from the column {column}. Set one with --year.")
        elif not re.search(_EVENT, key(column)) and (source := _published_in(some, column)):
            samples = samples.noting(
                f"{column} goes with {source}, so it was taken for a year of publication and not used. "
                "If it is the year of sampling, name it with --year."
            )
        else:
            found.append(each)
    if not found:
        return samples
    best, *others = plausible(found)
    for other in others:
        gaps = np.abs(_years(some, best.column) - _years(some, other.column))
        if other.name == best.name and (gaps > 0).sum() > (gaps == 0).sum():
            raise either(samples, _YEAR, best.column, other.column)
    return _from_column(samples, best.column, _years(samples, best.column))


def _published_in(some: Samples, column: str) -> str | None:
    """The column of authors or references that a column of bare years belongs to, if any."""
    names = list(some.table.columns)
    has_own = any(re.search(f"pub.*({_WHEN})|({_WHEN}).*pub", key(name)) for name in names)
    if has_own or not all(re.fullmatch(r"\d{4}[a-z]?|", text) for text in texts(some, column)):
        return None
    years = pd.Series(_years(some, column))
    for source in candidates(some, _SOURCE):
        text = pd.Series(texts(some, source.column), dtype=object)
        filled, cited = text != "", text.str.extract(r"(?:\b|_)((?:19|20)\d\d)[a-z]?\b")[0].astype(float)
        is_cited, is_sure = text.str.contains(_CITED).any(), source.name > len(_SOURCE.names)
        # A reference that differs in every row, or has no words, is a sample's own number.
        is_shared = text[filled].duplicated().any() and text.str.contains(r"[^\W\d]{3}").any()
        if not filled.any() or not (is_cited or is_sure or (source.name > DOUBTFUL and is_shared)):
            continue
        if cited.count() > filled.sum() / 2 and key(source.column) != "doi":
            belongs = (cited == years).sum() > cited.count() / 2
        else:
            is_beside = abs(names.index(source.column) - names.index(column)) == 1
            belongs = (is_sure and is_beside) or years[filled].groupby(text).nunique().le(1).mean() > 0.8
        if belongs:
            return source.column
    return None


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
    index, distinct = distinct_texts(samples, column)
    text = pd.Series(distinct, dtype=object).str.normalize("NFKC")
    years = text.str.extract(_FULL_YEAR).astype(float).max(axis=1)
    counts = pd.to_numeric(text.str.replace(",", "."), errors="coerce")
    for (low, high), unit, origin in ((_SPREADSHEET_DAYS, "D", "1899-12-30"), (_MILLISECONDS, "ms", "unix")):
        if (stamps := counts.between(low, high)).any():
            years[stamps] = pd.to_datetime(counts[stamps], unit=unit, origin=origin).dt.year
    if years.isna().any():
        years = years.fillna(_two_digit_years(text[years.isna()]))
    return years.to_numpy(float)[index]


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
