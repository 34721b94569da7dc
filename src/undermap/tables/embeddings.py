"""The embeddings that a table holds, and what ``sample`` wrote about their origin."""

import re
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd

from undermap.core.arrays import Floats, State
from undermap.core.embedding import EMBEDDING
from undermap.core.errors import InputError
from undermap.tables.columns import find_column, labels, read_cells, recognise, refuse_unreadable, require_column, words
from undermap.tables.samples import Samples

ORIGIN_COLUMNS = ("embedding_source", "embedding_year", "embedding_scale")

_OFFICIAL = (EMBEDDING.prefix.lower(), "")
_SURELY_EMBEDDINGS = re.compile(r"a|ae|aef|.*(emb|alphaearth).*")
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
    vectors = _listed_vectors(samples)
    if vectors is None:
        vectors = _numbered_vectors(samples)
    if vectors is None:
        return samples
    origin = _origin(samples)
    if origin and (further := EMBEDDING.columns(origin["scales"])[EMBEDDING.width :]):
        blocks = [further[start : start + EMBEDDING.width] for start in range(0, len(further), EMBEDDING.width)]
        vectors = np.hstack([vectors, *(_vectors(samples, block) for block in blocks)])
        vectors[np.isnan(vectors).any(axis=1)] = np.nan
    return replace(samples, embeddings=vectors, embedding_origin=origin)


def _numbered_vectors(samples: Samples) -> Floats | None:
    families = dimension_families(samples.table)
    complete = {
        affixes: [columns[number] for number in sorted(columns)]
        for affixes, columns in families.items()
        if len(columns) == EMBEDDING.width and max(columns) - min(columns) == EMBEDDING.width - 1
    }
    if _OFFICIAL in complete:
        return _vectors(samples, complete[_OFFICIAL])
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
    # So many numbered columns may as well be a spectrum. Embeddings have both signs and a length near 1.
    found = {}
    for (prefix, _), names in complete.items():
        vectors = _vectors(samples, names)
        lengths = pd.Series(np.linalg.norm(vectors, axis=1))
        if _SURELY_EMBEDDINGS.fullmatch(prefix) or (0.7 < lengths.median() < 1.1 and (vectors < 0).any()):
            found[names[0]] = vectors
    if len(found) > 1:
        raise InputError(
            f"{samples.name} has several sets of embeddings, starting at {' and '.join(found)}. "
            f"Name the one to use {EMBEDDING.band_range}."
        )
    return next(iter(found.values()), None)


def _listed_vectors(samples: Samples) -> Floats | None:
    """From one column whose cells are lists, as in Parquet."""
    column = recognise(samples.table.columns, "embeddings?")
    if column is None:
        return None
    listed = samples.table[column].iloc[samples.rows].tolist()
    whole = [np.shape(cell) == (EMBEDDING.width,) for cell in listed]
    if not any(whole):
        return None
    vectors = np.full((len(samples), EMBEDDING.width), np.nan, np.float32)
    vectors[whole] = [cell for cell, is_whole in zip(listed, whole, strict=True) if is_whole]
    return _decoded(vectors)


def _vectors(samples: Samples, names: list[str]) -> Floats:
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
