"""From a user's tables to samples."""

from dataclasses import replace
from typing import Any, Protocol

import numpy as np
import pandas as pd

from undermap.core.arrays import Array
from undermap.core.errors import InputError
from undermap.core.progress import notice
from undermap.options import TableOptions, parse_bounds
from undermap.tables.columns import find_column, labels, require_column
from undermap.tables.combining import combined
from undermap.tables.depths import with_own_depths
from undermap.tables.embeddings import with_embeddings
from undermap.tables.files import open_table
from undermap.tables.filtering import EXCLUDED_BY_WHERE, matching
from undermap.tables.horizons import over_interval
from undermap.tables.joining import joined
from undermap.tables.measurements import within
from undermap.tables.pooling import across_tables, at_one_depth
from undermap.tables.positions import locate
from undermap.tables.roles import Role, candidates
from undermap.tables.samples import Samples
from undermap.tables.years import with_years

_WELL = Role(
    "group",
    "--group",
    (
        "headeruri",
        "api(no|num|number|wellno|1[024])?|uwi",
        "(well|borehole|hole)(id|no|number|name)?",
        "(prof(ile)?|u?pedon|site)(id|key)?|sourceid",
        "id",
    ),
)
_WELL_REACH = 5000.0  # metres between the readings of one well, however deviated
_MOST_STRAYS = 10  # An identifier shared by more distant rows than this is a placeholder, such as 0.


class Layouts(Protocol):
    """What a property knows of the tables that hold it."""

    dated: bool  # whether the date of a measurement chooses the annual layer
    reads_depth: bool  # whether ``read`` finds the depths itself, and their units may not be assumed
    has_horizons: bool  # whether a site's rows may be its layers

    def read(self, samples: Samples, target: str | None, options: TableOptions) -> Samples:
        """``samples`` with their target and its units."""
        ...


def read_places(source: Any) -> Samples:
    """Only the positions of a table's rows."""
    return locate(open_table(source), TableOptions())


def read_samples(
    source: Any, target: str | None, options: TableOptions, preset: Layouts, *, needs_target: bool = False
) -> Samples:
    """Read a path, a (Geo)DataFrame, or a list of them.

    Without a ``target`` the rows are only places, unless ``needs_target``: then the preset must know the column.
    """
    tables = _opened(list(source) if isinstance(source, list | tuple) else [source], options)
    measured, several = needs_target or target is not None, len(tables) > 1
    parts = [_read(table, target, options, preset, measured, several) for table in tables]
    if several and measured and preset.has_horizons and options.interval is None and parts[0].depth is None:
        parts = across_tables(parts, options)
    samples = parts[0] if len(parts) == 1 else combined(parts)
    if options.bounds is not None and samples.target is not None:
        samples = within(samples, *parse_bounds(options.bounds), remedy="--bounds")
    readings = tuple(part.reading() for part in (parts if len(parts) > 1 else [samples]))
    notice("\n".join(line for reading in readings for line in reading.lines()))
    samples = replace(samples, readings=readings)
    if options.dataset:
        require_column(samples, options.dataset, "--dataset")
    if options.where and not len(samples) and set(samples.dropped.values()) == {EXCLUDED_BY_WHERE}:
        raise InputError(
            f"No row of {samples.name} matches --where {options.where!r}. Check its values and their case."
        )
    if samples.group is not None and (alone := samples.group == "").any():
        group = samples.group.copy()
        group[alone] = [f"unlabelled {row + 1}" for row in samples.rows[alone]]
        samples = replace(samples, group=group).noting(f"{alone.sum():,} rows have no group, and each stands alone.")
    if samples.dataset is not None:
        samples = replace(samples, dataset=np.where(samples.dataset == "", "unlabelled", samples.dataset))
    return samples


def _opened(sources: list[Any], options: TableOptions) -> list[Samples]:
    if not sources:
        raise InputError("Give at least one table of samples.")
    tables = [
        open_table(item, f"table {n}" if len(sources) > 1 else "the table", options)
        for n, item in enumerate(sources, 1)
    ]
    names = [table.name for table in tables]
    return [
        replace(table, name=f"{table.name} ({n})") if names.count(table.name) > 1 else table
        for n, table in enumerate(tables, 1)
    ]


def _read(
    samples: Samples, target: str | None, options: TableOptions, preset: Layouts, measured: bool, several: bool
) -> Samples:
    samples, site_column = replace(samples, censored=options.censored), None
    if options.join is None:
        samples = locate(matching(samples, options.where), options, several=several)
    else:
        samples, site_column = joined(
            locate(samples, options, several=several),
            open_table(options.join, "the horizons", options),
            options.join_on,
        )
        samples = matching(samples, options.where)
    samples = with_years(with_embeddings(samples), options.year, preset.dated)

    if measured and options.interval is not None:
        samples = over_interval(samples, preset.read(samples, target, options), site_column, options)
    else:
        if options.depth and not (measured and preset.reads_depth):
            samples = with_own_depths(samples, options, assume_metres=not preset.reads_depth)
        if measured:
            samples = preset.read(samples, target, options)
        if measured and samples.depth is None and (preset.has_horizons or site_column):
            samples = at_one_depth(samples, site_column, options)
    if options.dataset and find_column(samples.table, options.dataset):
        samples = replace(samples, dataset=labels(samples, options.dataset))
    return _with_groups(samples, options) if measured or options.group else samples


def _with_groups(samples: Samples, options: TableOptions) -> Samples:
    if options.group:
        column = require_column(samples, options.group, "--group")
        return replace(samples, group=labels(samples, column)).read_as(group=column)
    if samples.depth is not None and (found := _well_identifiers(samples)):
        return replace(samples, group=found[1]).noting(f"Rows with the same {found[0]} are held out together.")
    return samples


def _well_identifiers(samples: Samples) -> tuple[str, Array] | None:
    """A column that tells wells apart. One that a spreadsheet has rounded to 3.1E+13 no longer does."""
    places = pd.DataFrame(samples.xyz)
    for column in (each.column for each in candidates(samples, _WELL)):
        wells = labels(samples, column)
        repeats = pd.Series(wells).duplicated().to_numpy() & (wells != "")
        apart = np.linalg.norm(places - places.groupby(wells).transform("first"), axis=1)
        if repeats.any() and (apart[repeats] < _WELL_REACH).mean() >= 0.5:
            strays = pd.Series(apart >= _WELL_REACH).groupby(wells).transform("sum").to_numpy()
            return column, np.where(strays > _MOST_STRAYS, "", wells)
    return None
