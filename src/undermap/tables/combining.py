"""Several tables, stacked as one."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from undermap.core.arrays import Array, State
from undermap.core.errors import InputError
from undermap.tables.carried import carrying
from undermap.tables.columns import key
from undermap.tables.measurements import converted
from undermap.tables.positions import every_position, geometry_name
from undermap.tables.samples import Samples
from undermap.tables.units import RowUnits, kind_of
from undermap.tables.years import filled_years

POSITION_DECIMALS = 5  # about a metre


def combined(parts: list[Samples]) -> Samples:
    """The rows of every part in turn. A measurement that an earlier table also holds is counted once."""
    units = next((part.units for part in parts if part.units), None)
    parts = [_in_units(part, units) for part in parts]
    starts = np.cumsum([0] + [len(part.table) for part in parts[:-1]]).tolist()
    marks = {part.decimal_mark for part in parts}
    files = np.concatenate([np.full(len(part), part.name, object) for part in parts])
    samples = Samples(
        name=" and ".join(part.name for part in parts),
        table=_stacked_tables(parts),
        line_numbers=[line for part in parts for line in part.line_numbers],
        rows=np.concatenate([part.rows + start for part, start in zip(parts, starts, strict=True)]),
        target_name=parts[0].target_name,
        depth_name=parts[0].depth_name,
        units=units,
        bounds=(min(part.bounds[0] for part in parts), max(part.bounds[1] for part in parts)),
        embedding_origin=_origin(parts),
        coordinate_step=max(part.coordinate_step for part in parts),
        dropped={
            row + start: why for part, start in zip(parts, starts, strict=True) for row, why in part.dropped.items()
        },
        notes=tuple(f"{part.name}: {note}" for part in parts for note in part.notes),
        file_names=[name for part in parts for name in part.file_names or [part.name] * len(part.table)],
        positions=pd.concat(map(every_position, parts), ignore_index=True),
        decimal_mark=marks.pop() if len(marks) == 1 else None,
        censored=parts[0].censored,
        **{field: _stacked(parts, field, np.nan) for field in ("lon", "lat", "target", "depth", "error", "embeddings")},
        group=_stacked(parts, "group", ""),
        dataset=files
        if (datasets := _stacked(parts, "dataset", "")) is None
        else np.where(datasets == "", files, datasets),
    )
    if samples.depth is not None and (lacking := [part.name for part in parts if part.depth is None]):
        raise InputError(f"{lacking[0]} has no depths, and the other tables do. Name their column with --depth.")
    if (years := _stacked(parts, "year", np.nan)) is not None:
        samples = filled_years(samples, years.astype(float), "their table")
    return samples if samples.target is None else _without_duplicates(samples, files)


def _in_units(part: Samples, units: str | None) -> Samples:
    if part.units is None or part.target is None or part.units.replace(" ", "") == str(units).replace(" ", ""):
        return part
    ours, theirs = part.units, str(units)
    kind = kind_of(ours, theirs)
    source, into = (kind.named(ours), kind.named(theirs)) if kind else (None, None)
    if source is None or into is None or ("vol" in ours.lower()) != ("vol" in theirs.lower()):
        raise InputError(f"{part.name} is in {ours}, but an earlier table is in {theirs}. Convert one of them.")
    low, high = ((end - source.zero) * (source.factor / into.factor) + into.zero for end in part.bounds)
    rows = RowUnits.of([replace(source, name=ours)], part.rows * 0)
    return replace(converted(part, rows, theirs, into), units=ours, bounds=(low, high))


def _stacked(parts: list[Samples], field: str, gap: object) -> Any:
    arrays = [getattr(part, field) for part in parts]
    model = next((array for array in arrays if array is not None), None)
    if model is None:
        return None
    dtype = float if model.dtype.kind == "i" else model.dtype
    return np.concatenate(
        [
            np.full((len(p), *model.shape[1:]), gap, dtype) if a is None else a
            for p, a in zip(parts, arrays, strict=True)
        ]
    )


def _stacked_tables(parts: list[Samples]) -> pd.DataFrame:
    """Columns that differ only in case or punctuation become one, spelled as in the first table that has it."""
    spellings: dict[str, str] = {}
    tables = []
    for part in parts:
        table = carrying(part, pd.DataFrame(part.table.drop(columns=geometry_name(part.table) or [])), {})
        keys = table.columns.map(key)
        tables.append(
            table.rename(columns={c: spellings.setdefault(key(c), c) for c in table.columns[~keys.duplicated(False)]})
        )
    return pd.concat(tables, ignore_index=True)


def _origin(parts: list[Samples]) -> State | None:
    origins = {part.name: part.embedding_origin for part in parts if part.embeddings is not None}
    known = {name: origin for name, origin in origins.items() if origin}
    widths = {part.embeddings.shape[1] for part in parts if part.embeddings is not None}
    if len(widths) > 1 or len({tuple(origin["scales"]) for origin in known.values()}) > 1:
        raise InputError(
            f"The embeddings in {' and '.join(origins)} are of different scales. "
            "Run undermap sample on each again, with one --scale."
        )
    if not known or len(known) < len(origins):
        return None
    sources = sorted({origin["source"] for origin in known.values()})
    return {"source": ", ".join(sources), "scales": next(iter(known.values()))["scales"]}


def _without_duplicates(samples: Samples, files: Array) -> Samples:
    assert samples.target is not None
    keys = [samples.lon.round(POSITION_DECIMALS), samples.lat.round(POSITION_DECIMALS), samples.target.round(6)]
    keys += [] if samples.depth is None else [samples.depth.round(1)]
    first = pd.Series(np.arange(len(samples))).groupby(keys).transform("first").to_numpy()
    repeated = files != files[first]
    if not repeated.any():
        return samples
    reasons = {
        int(row): f"a duplicate of a row in {name}"
        for row, name in zip(samples.rows[repeated], files[first][repeated], strict=True)
    }
    note = f"{len(reasons):,} rows are duplicates of rows in an earlier table (same position and value), counted once."
    return replace(samples.without(repeated, ""), dropped=samples.dropped | reasons).noting(note)
