"""From a user's tables to samples."""

from dataclasses import replace
from typing import Any

from undermap.properties.presets import preset_for
from undermap.samples.columns import labels, require_column, with_numbers
from undermap.samples.embeddings import with_embeddings
from undermap.samples.files import open_table
from undermap.samples.filtering import EXCLUDED_BY_WHERE, matching
from undermap.samples.options import TableOptions
from undermap.samples.positions import locate
from undermap.samples.samples import Samples
from undermap.samples.years import with_years

__all__ = ["EXCLUDED_BY_WHERE", "read_samples"]


def read_samples(source: Any, target: str | None, options: TableOptions, *, needs_target: bool = False) -> Samples:
    preset = preset_for(options.property)
    samples = open_table(source[0] if isinstance(source, list | tuple) else source)
    samples = locate(matching(replace(samples, censored=options.censored), options.where), options)
    for field, name in (("target", target), ("depth", options.depth), ("error", options.error)):
        if name:
            samples = with_numbers(samples, field, require_column(samples, name, f"--{field}"))
    for field, name in (("group", options.group), ("dataset", options.dataset)):
        if name:
            samples = replace(samples, **{field: labels(samples, name)})
    samples = replace(samples, target_name=target, units=preset.units or options.units)
    return with_years(with_embeddings(samples), options.year, preset.dated)
