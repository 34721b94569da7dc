"""The embeddings that a table holds, and what ``sample`` wrote about their origin."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from undermap.core.arrays import Flags, Floats, State
from undermap.core.embedding import EMBEDDING
from undermap.core.errors import InputError
from undermap.tables.columns import find_column, labels, read_cells, refuse_unreadable, require_column, words
from undermap.tables.roles import Role, looked_at, sureness
from undermap.tables.samples import Samples

ORIGIN_COLUMNS = ("embedding_source", "embedding_year", "embedding_scale")

_OFFICIAL = (EMBEDDING.prefix.lower(), "")
_SURELY_EMBEDDINGS = re.compile(r"(y?20\d\d ?)?(a|ae|aef)( ?20\d\d)?|.*(emb|alphaearth).*")
_LISTED = Role("embeddings", None, ("embeddings?", r"(emb|embeddings?)20\d\d|20\d\d(emb|embeddings?)"))
_YEARS_IN_NAMES = (r"(?<!\d)(20\d\d)(?!\d)", r"(?<!\d)(1[7-9]|2\d)(?!\d)")
_NO_VALUE = -99  # and below


def dimension_families(table: pd.DataFrame) -> dict[tuple[str, str], dict[int, str]]:
    """Columns whose names differ only in a band's number, by the text before and after it."""
    families: dict[tuple[str, str], dict[int, str]] = defaultdict(dict)
    for column in table.columns:
        name = " ".join(words(column))
        for match in re.finditer(r"\d+", name):
            if len(match[0]) < 4 and int(match[0]) <= EMBEDDING.width:
                families[name[: match.start()].strip(), name[match.end() :].strip()].setdefault(int(match[0]), column)
    return families


def with_embeddings(samples: Samples) -> Samples:
    """``samples`` with the table's one set of embeddings. A set for each year waits for ``with_yearly_sets``."""
    sets = _sets(samples)
    if len(sets) > 1 and not _by_year(sets):
        raise InputError(
            f"{samples.name} has several sets of embeddings, starting at {' and '.join(names[0] for names in sets)}. "
            f"Name the one to use {EMBEDDING.band_range}."
        )
    if len(sets) != 1:
        return samples
    vectors, origin = _vectors(samples, sets[0]), _origin(samples)
    if origin and (further := EMBEDDING.columns(origin["scales"])[EMBEDDING.width :]):
        blocks = [further[start : start + EMBEDDING.width] for start in range(0, len(further), EMBEDDING.width)]
        vectors = np.hstack([vectors, *(_vectors(samples, block) for block in blocks)])
        vectors[np.isnan(vectors).any(axis=1)] = np.nan
    return replace(samples, embeddings=vectors, embedding_origin=origin).read_as(embeddings=_span(sets[0]))


def with_yearly_sets(samples: Samples, asked: int | None, dated: bool) -> Samples:
    """If the table has a set for each year, each row takes that of its own year, or the nearest."""
    if samples.embeddings is not None or not (sets := _by_year(_sets(samples))):
        return samples
    available, listed = np.array(list(sets)), ", ".join(map(str, sets))
    if samples.year is None and not dated:
        samples = replace(samples, year=np.full(len(samples), available[-1])).read_as(year=str(available[-1]))
    if samples.year is None or asked not in (None, *sets):
        raise InputError(
            f"{samples.name} has a set of embeddings for each of {listed}. "
            "Give --year one of these, or the column of each row's year."
        )
    nearest = available[np.abs(samples.year[:, None] - available).argmin(axis=1)]
    if (moved := nearest != samples.year).any():
        samples = samples.noting(f"{moved.sum():,} rows have no set of embeddings for their year, and use the nearest.")
    vectors, used = np.empty((len(samples), EMBEDDING.width), np.float32), np.unique(nearest).tolist()
    for year in used:
        vectors[nearest == year] = _vectors(replace(samples, rows=samples.rows[nearest == year]), sets[year])
    spans = ", ".join(_span(sets[year]) for year in used)
    return replace(samples, embeddings=vectors).read_as(embeddings=f"{spans}, by each row's year")


def _span(names: list[str]) -> str:
    return names[0] if len(names) == 1 else f"{names[0]} to {names[-1]}"


def _by_year(sets: list[list[str]]) -> dict[int, list[str]]:
    """The sets in order of their years, if their names differ in nothing else."""
    for pattern in _YEARS_IN_NAMES:
        found = [re.split(pattern, " ".join(words(names[0]))) for names in sets]
        if len(sets) > 1 and all(len(parts) == 3 and parts[::2] == found[0][::2] for parts in found):
            return dict(sorted((2000 + int(parts[1][-2:]), names) for parts, names in zip(found, sets, strict=True)))
    return {}


def _sets(samples: Samples) -> list[list[str]]:
    """The columns of each set: one whose cells are lists, as in Parquet, or one for each band."""
    some = looked_at(samples)
    listed = {
        column: sure
        for column in samples.table.columns
        if (sure := sureness(column, _LISTED)) and _are_lists(some, column).any()
    }
    if listed:
        return [[column] for column, sure in listed.items() if sure == max(listed.values())]
    families = dimension_families(samples.table)
    complete = {
        affixes: [columns[number] for number in sorted(columns)]
        for affixes, columns in families.items()
        if len(columns) == EMBEDDING.width and max(columns) - min(columns) == EMBEDDING.width - 1
    }
    if _OFFICIAL in complete:
        return [complete[_OFFICIAL]]
    for affixes, columns in families.items():
        many = len(columns) >= 16 or (affixes == _OFFICIAL and set(EMBEDDING.bands[:2]) <= set(columns.values()))
        if many and affixes not in complete and _SURELY_EMBEDDINGS.fullmatch(affixes[0]):
            absent = [band for number, band in enumerate(EMBEDDING.bands) if number not in columns]
            raise InputError(
                f"{samples.name} has {len(columns)} columns like {columns[min(columns)]}, but an embedding has "
                f"{EMBEDDING.width}"
                + (f": {', '.join(absent[:5])}{' ...' * (len(absent) > 5)} missing" if absent else "")
                + f". Export all {EMBEDDING.width}, or remove them all."
            )
    return [
        names
        for (prefix, _), names in complete.items()
        if _SURELY_EMBEDDINGS.fullmatch(prefix) or _look_like_embeddings(_vectors(some, names))
    ]


def _look_like_embeddings(vectors: Floats) -> bool:
    """So many numbered columns may as well be a spectrum. Embeddings have both signs and a length near 1."""
    return bool(0.7 < pd.Series(np.linalg.norm(vectors, axis=1)).median() < 1.1 and (vectors < 0).any())


def _are_lists(samples: Samples, column: str) -> Flags:
    listed = samples.table[column].iloc[samples.rows].tolist()
    return np.array([np.shape(cell) == (EMBEDDING.width,) for cell in listed], bool)


def _vectors(samples: Samples, names: list[str]) -> Floats:
    if len(names) == 1:
        vectors, whole = np.full((len(samples), EMBEDDING.width), np.nan, np.float32), _are_lists(samples, names[0])
        vectors[whole] = np.reshape(samples.table[names[0]].iloc[samples.rows[whole]].tolist(), (-1, EMBEDDING.width))
        return _decoded(vectors)
    by_dimension = np.empty((EMBEDDING.width, len(samples)), np.float32)
    for values, name in zip(by_dimension, names, strict=True):
        column = require_column(samples, name)
        found = read_cells(samples, column)
        refuse_unreadable(samples, column, found)
        values[:] = found.values.clip(-1e30, 1e30)
    return _decoded(np.ascontiguousarray(by_dimension.T))


def _decoded(vectors: Floats) -> Floats:
    lowest, highest = vectors.min(axis=1), vectors.max(axis=1)
    missing = np.isnan(lowest) | (lowest == highest) | (lowest <= EMBEDDING.nodata_code) | (highest >= 999)
    vectors[missing] = 0
    if 1 < highest[~missing].max(initial=0) <= 127 and (vectors == np.rint(vectors)).all():
        vectors = EMBEDDING.decode(vectors.astype(np.int8))
    else:
        missing |= lowest <= _NO_VALUE
    vectors[missing] = np.nan
    return vectors


def _origin(samples: Samples) -> State | None:
    source, _, scale = (find_column(samples.table, name) for name in ORIGIN_COLUMNS)
    if source is None or scale is None:
        return None
    sources, written = (sorted(set(labels(samples, column)) - {""}) for column in (source, scale))
    try:
        scales = {tuple(float(part.replace(",", ".")) for part in text.split("+")) for text in written}
        if not all(0 < metres < 1e7 for listed in scales for metres in listed):
            raise ValueError
    except ValueError:
        raise InputError(f"{samples.name}: {scale} should be such as 10 or 10+1000, not {written[-1]!r}.") from None
    if len(scales) > 1:
        raise InputError(
            f"{samples.name} mixes embeddings of the scales {' and '.join(written)} m. "
            "Run undermap sample on it again, with one --scale."
        )
    return {"source": ", ".join(sources), "scales": list(scales.pop())} if scales else None


def with_sources(table: pd.DataFrame, change: Callable[[str, Path, list[int]], str], folder: Path) -> pd.DataFrame:
    """``table`` with the origin of its embeddings as seen from ``folder``, or the other way."""
    column = table.get(ORIGIN_COLUMNS[0])
    if not isinstance(column, pd.Series) or column.dtype.kind != "O":
        return table
    changed = {}
    for name in (name for name in column.unique()[:100] if isinstance(name, str) and re.match(r"[.~/\\]|\w:", name)):
        # The lowest hashes of its rows, of which a part of the table is likely to keep one.
        rows = table.loc[(column == name).fillna(False), table.columns.intersection(EMBEDDING.bands[:4])]
        rows = rows.apply(pd.to_numeric, errors="coerce").astype(np.float32).dropna()
        marks = np.unique(pd.util.hash_pandas_object(rows, index=False))[:16].tolist() if rows.size else []
        changed[name] = change(name, folder, marks)
    return table.assign(**{ORIGIN_COLUMNS[0]: column.astype(object).replace(changed)}) if changed else table
