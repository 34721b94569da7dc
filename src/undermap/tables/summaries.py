"""Rows that sum up other rows: Mean, SD, Min, Max, Total and their like."""

import re
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from undermap.core.arrays import Flags, Floats, Ints
from undermap.tables.cells import as_text

# The words for each statistic, and how it is computed from the values of a column.
_STATISTICS: dict[str, Callable[[Floats], float]] = {
    "means?|averages?|avg|mittel(wert)?|durchschnitt|moyennes?|moy|m[eé]dia|promedio|gemiddelde|[sś]rednia|pr[uů]m[eě]r"
    "|medel(värde)?|gj?ennoms?nitt|gennemsnit|keskiarvo|átlag|ortalama|rata-rata|среднее|平均[值値]?|평균": np.mean,
    "m[eé]di[aá]a?n[aei]?|медиана|中位数|中央値": np.median,
    "m[ií]n(im(um|[aoi]))?|мин(имум)?|最小[值値]?|최소": np.min,
    "m[aá](x|ks)(im(um|[aoi]))?|massimo|макс(имум)?|最大[值値]?|최대": np.max,
    "(sub|sous-)?tota(ls?|le|al)|sum(me|ma|a)?|somm[ae]|gesamt(ergebnis)?|razem|celkem|toplam|итого|всего|сумма"
    "|合[计計]|总计|합계": np.sum,
    r"s\.?d|std?[. _]*dev\w*|std|standard[. _]*(deviation|abweichung|afwijking)|stabw|[eé]cart[- ]type|desv\S*( \S+)?"
    r"|dev\S* st\S*|odch\S*( st\S*)?|ст\S* откл\S*|标准差|標準偏差|표준편차": partial(np.std, ddof=1),
    "n|count|anzahl|nombre|effectif": len,
}
_OTHERS = (
    r"s\.?e\.?m?|(std|standard)[. _]*(err(or)?|fehler)|c\.?v|coef\S* (of )?var\S*|var(ian[cz][ae]?)?|range|mode|iqr"
    r"|skew(ness)?|kurtosis|q[13]|(25|50|75) ?%|.{0,8}(quartile?|percentile).{0,4}"
)
_ALSO_NAMES = re.compile(r"[A-Z]{1,3}|(?i:min|max|moy|m[eé]dia|sd|n|nombre)")  # of stations, towns, states and classes
_ANY = "|".join(_STATISTICS)
_ALONE = rf"({_ANY}|{_OTHERS})[ .:=]*(\(.*\)|%)?"
_WITHIN = rf"(.{{1,30}} )?({'|'.join(list(_STATISTICS)[:-1])})([ .:]+[^\d ].{{0,30}}| \d+)?"  # "Field 2 mean"
_END_ROWS = 5_000  # A longer table's column is searched in full if a label stands this near either end,
_ROWS_SEARCHED = 100_000  # or if it is the first of text and has no more rows than this.
_MOST_ROWS = 5_000
_COLUMNS_CHECKED = 10


def summary_rows(table: pd.DataFrame) -> Flags:
    """A word alone does not make one, since a station may be called MAX, a state SD and a method Total."""
    found = np.zeros(len(table), bool)
    texts = [name for name, dtype in table.dtypes.items() if pd.api.types.is_string_dtype(dtype)]
    ends = table if len(table) <= 2 * _END_ROWS else table.iloc[np.r_[:_END_ROWS, -_END_ROWS:0]]
    for name in texts:
        rows = _labelled(ends[name])
        if ends is not table and (len(rows) or (name == texts[0] and len(table) <= _ROWS_SEARCHED)):
            rows = _labelled(table[name])
        if 0 < len(rows) <= min(len(table) - 1, _MOST_ROWS):
            labels = as_text(table[name].iloc[rows]).to_numpy(object)
            # A label means the same throughout its column.
            found[rows] |= pd.Series(_evident(table, rows, labels)).groupby(labels).transform("mean").to_numpy() > 0.5
    return found


def _labelled(column: pd.Series) -> Ints:
    text = pa.array(column.astype("string[pyarrow]"))
    found = pc.match_substring_regex(text, f"^ *({_ALONE}|{_WITHIN}) *$", ignore_case=True)
    return np.flatnonzero(found.fill_null(False))


def _evident(table: pd.DataFrame, rows: Ints, labels: np.ndarray) -> Flags:
    """Which of the rows stand in a list of statistics, hold the one that they name, or open with a sure word."""
    values = table.select_dtypes("number").iloc[:, :_COLUMNS_CHECKED].to_numpy(float, na_value=np.nan)
    others = np.delete(values, rows, axis=0)
    kinds = {label: _statistic(label) for label in set(labels)}
    overall = {kind: _computed(kind, others) for kind in set(kinds.values()) if kind}
    once = set(labels[~pd.Series(labels).duplicated(keep=False)])
    blocks = np.split(np.arange(len(rows)), np.flatnonzero(np.diff(rows) > 1) + 1)
    starts, ends = [rows[block[0]] for block in blocks] + [len(table)], [0] + [rows[block[-1]] + 1 for block in blocks]

    def proves(row: int, label: str, beside: list[Floats]) -> bool:
        if not (kind := kinds[label]):
            return False
        if label in once and _is_sure(label) and str(table.iloc[row].dropna().iloc[0]).strip() == label:
            return True
        return any(_agree(values[row], each) for each in (overall[kind], *(_computed(kind, part) for part in beside)))

    evident = np.zeros(len(rows), bool)
    for index, block in enumerate(blocks):
        beside = [values[ends[side] : starts[side]] for side in (index, index + 1)]
        named = {kinds[label] for label in labels[block]} - {None}
        is_list = len(named) > 1 and len(set(labels[block])) == len(block) and any(map(_is_sure, labels[block]))
        evident[block] = is_list or any(proves(rows[each], labels[each], beside) for each in block)
    return evident


def _statistic(label: str) -> str | None:
    return next((each for each in _STATISTICS if re.search(rf"\b({each})\b", label, re.IGNORECASE)), None)


def _is_sure(label: str) -> bool:
    word = re.sub(r"^grand |\(.*", "", label, flags=re.IGNORECASE).strip(" .:=")
    return bool(re.fullmatch(_ANY, word, re.IGNORECASE)) and not _ALSO_NAMES.fullmatch(word)


def _computed(kind: str, values: Floats) -> Floats:
    """NaN for a column that does not vary, which would prove nothing."""
    columns = (column[np.isfinite(column)] for column in values.T)
    with np.errstate(all="ignore"):
        return np.array([_STATISTICS[kind](each) if len(each) and np.ptp(each) else np.nan for each in columns])


def _agree(written: Floats, computed: Floats) -> bool:
    """Whether nearly all of a row's numbers are those computed, to the decimals that they show."""
    both = np.isfinite(written) & np.isfinite(computed)
    same = [
        abs(one - other) <= 0.51 * 10.0 ** -min(len(f"{one:.10g}".partition(".")[2]), 6)
        for one, other in zip(written[both].tolist(), computed[both].tolist(), strict=True)
    ]
    return bool(same) and sum(same) >= 0.75 * len(same)
