"""From a user's tables to samples."""

from dataclasses import replace
from typing import Any

import numpy as np

from undermap.core.errors import InputError, require_choice
from undermap.properties.presets import preset_for
from undermap.tables import boreholes, soils, vs30_sites
from undermap.tables.columns import labels, require_column
from undermap.tables.combining import combined
from undermap.tables.embeddings import with_embeddings
from undermap.tables.files import open_table
from undermap.tables.filtering import EXCLUDED_BY_WHERE, matching
from undermap.tables.horizons import over_interval, profile_numbers
from undermap.tables.joining import joined
from undermap.tables.measurements import any_quantity, with_depth
from undermap.tables.names import find_column
from undermap.tables.options import TableOptions
from undermap.tables.positions import locate
from undermap.tables.samples import Samples
from undermap.tables.years import with_years

__all__ = ["EXCLUDED_BY_WHERE", "read_samples"]

_READERS = {None: any_quantity, "soc": soils.soc, "vs30": vs30_sites.vs30, "temperature": boreholes.temperature}


def read_samples(source: Any, target: str | None, options: TableOptions, *, needs_target: bool = False) -> Samples:
    """Read a path, a (Geo)DataFrame, or a list of them.

    Without a ``target`` the rows are only places, unless ``needs_target``: then the preset must know the column.
    """
    _check(options)
    tables = _opened(list(source) if isinstance(source, list | tuple) else [source])
    parts = [_read(table, target, options, needs_target or target is not None) for table in tables]
    samples = parts[0] if len(parts) == 1 else combined(parts)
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


def _check(options: TableOptions) -> None:
    preset_for(options.property)
    if options.censored is not None:
        require_choice("--censored", options.censored, ("drop", "half"))
    if options.correction is not None:
        require_choice("--correction", options.correction, ("harrison", "none"))
    if options.correction == "harrison" and options.property != "temperature":
        raise InputError("--correction harrison is for borehole temperatures. Add --property temperature.")
    if options.stock and (options.property != "soc" or options.interval is None):
        raise InputError("--stock needs --property soc and a depth, such as --interval 0-30.")
    if (options.bulk_density or options.stones) and not options.stock:
        raise InputError("--bulk-density and --stones are for carbon stocks. Add --stock.")
    if options.interval is not None and options.property in ("vs30", "temperature"):
        raise InputError(f"--interval is for soil horizons, and does not go with --property {options.property}.")


def _opened(sources: list[Any]) -> list[Samples]:
    if not sources:
        raise InputError("Give at least one table of samples.")
    tables = [open_table(item, f"table {n}" if len(sources) > 1 else "the table") for n, item in enumerate(sources, 1)]
    names = [table.name for table in tables]
    return [
        replace(table, name=f"{table.name} ({n})") if names.count(table.name) > 1 else table
        for n, table in enumerate(tables, 1)
    ]


def _read(samples: Samples, target: str | None, options: TableOptions, measured: bool) -> Samples:
    samples, site_column = replace(samples, censored=options.censored), None
    if options.join is None:
        samples = locate(matching(samples, options.where), options)
    else:
        samples, site_column = joined(
            locate(samples, options), open_table(options.join, "the horizons"), options.join_on
        )
        samples = matching(samples, options.where)
    samples = with_years(with_embeddings(samples), options.year, preset_for(options.property).dated)

    if measured and options.interval is not None:
        profiles = profile_numbers(samples, site_column)
        samples = over_interval(_READERS[options.property](samples, target, options), profiles, options)
    else:
        if options.depth and not (measured and options.property == "temperature"):
            assume_metres = options.property != "temperature"
            samples = with_depth(samples, options.depth, options.depth_units, assume_metres=assume_metres)
        if measured:
            samples = _READERS[options.property](samples, target, options)
        if measured and site_column and samples.depth is None and len(set(labels(samples, site_column))) < len(samples):
            raise InputError(
                f"Sites in {samples.name} have several horizons. Add --interval, such as --interval 0-30, to weight "
                "them by thickness, or --depth to model each at its own depth."
            )
    if options.dataset and find_column(samples.table, options.dataset):
        samples = replace(samples, dataset=labels(samples, options.dataset))
    return _with_groups(samples, options) if measured or options.group else samples


def _with_groups(samples: Samples, options: TableOptions) -> Samples:
    if options.group:
        return replace(samples, group=labels(samples, require_column(samples, options.group, "--group")))
    if samples.depth is not None and (found := boreholes.well_identifiers(samples)):
        return replace(samples, group=found[1]).noting(f"Rows with the same {found[0]} are held out together.")
    return samples
