"""Tables of Vs30: the USGS compilation in its several layouts, NGA-West2's, New Zealand's, and anyone's own."""

import numpy as np
import pandas as pd

from undermap.core.arrays import Flags
from undermap.core.errors import InputError
from undermap.options import TableOptions
from undermap.tables.columns import label_index, recognise
from undermap.tables.measurements import (
    NOT_MEASURED,
    chosen_target,
    converted,
    target_role,
    values_of,
    with_target,
    within,
)
from undermap.tables.roles import Role, between, candidates
from undermap.tables.samples import Samples
from undermap.tables.units import SPEED, row_units, states_units

_POSSIBLE = (30.0, 4000.0)  # m/s, from peat to unweathered crystalline rock
# As ft/s, a lower median would put most sites in the softest class, E.
_SURELY_METRIC_MEDIAN = 600.0
_LEAST_ERROR = 1.0  # m/s
_MEASURED, _PROXY = "1|true|y(es)?|measured", "0|false|no?|inferred|proxy|estimated"


def _speeds(samples: Samples, column: str) -> Flags:
    """Possible ones, in km/s too where the units are not stated. A flag of 1 is none."""
    unit = SPEED.in_header(column) or SPEED.named(samples.units_row.get(column, ""))
    least = _POSSIBLE[0] / (unit.factor if unit else 1000)
    return between(least, np.inf)(samples, column) & ~_says(samples, column, _MEASURED)


def _says(samples: Samples, column: str, pattern: str) -> Flags:
    index, texts = label_index(samples, column)
    return pd.Series(texts, dtype=object).str.fullmatch(pattern, case=False).to_numpy(bool)[index]


_VS30 = target_role(
    SPEED,
    "(measured)?vs30(measured)?(ms|mps)",
    "(measured)?vs30(measured)?(fts|fps)",
    "vs30",
    "vs30(ms)?(selected)?foranalysis|preferredvs30",
    "measuredvs30(mswhen.*)?",
    word="vs30",
    unless=f"{NOT_MEASURED}|proxy|inferred|slope|wa(ld)?|topo.*|terrain|geo[lm].*|map.*|prior|z.*|depth",
    holds=_speeds,
)
_CODE = Role("code", None, ("(preferred)?vs30code.*|measuredinferredclass",))
_FLAG = Role("flag", None, ("vs30(measured|type)",))
_QUALITY = Role("quality", None, ("qvs30|vs30quality",))


def read_vs30(samples: Samples, target: str | None, options: TableOptions) -> Samples:
    samples, column = chosen_target(_measured_only(samples), target, _VS30, "vs30")
    samples = with_target(samples, column, options, SPEED, "m/s")
    names = samples.table.columns
    metric = bool(recognise(names, "method") and recognise(names, "netsta|network.*|dmax"))  # the USGS compilation
    if len(samples) and not metric and not states_units(samples, column, SPEED, options.units):
        metric = bool(np.median(values_of(samples)) <= _SURELY_METRIC_MEDIAN)
        samples = samples.noting(f"{column} states no units and was read in m/s: it is too low to be in ft/s.")
    units = row_units(samples, column, SPEED, options.units, "m/s" if metric else None)
    samples = within(converted(samples, units, "m/s"), *_POSSIBLE)
    error = 0.0 if samples.error is None or not len(samples) else np.median(samples.error)
    if options.error_scale is None and 0 < error < _LEAST_ERROR:
        raise InputError(
            f"In {samples.name}, {options.error!r} comes to about {error:.2g} m/s, less than any survey achieves. Add "
            "--error-scale log if it is a deviation of ln Vs30, or --error-scale linear if it is a speed."
        )
    return _noting_quality(samples)


def _measured_only(samples: Samples) -> Samples:
    for code in candidates(samples, _CODE)[:1]:
        proxy = _says(samples, code.column, "[2-5].*")
        samples = samples.without(proxy, f"a proxy estimate, not a measurement ({code.column} 2 to 5)")
    for flag in candidates(samples, _FLAG):
        if not SPEED.in_header(flag.column):  # Among speeds, 0 stands for none.
            proxy = _says(samples, flag.column, _PROXY)
            samples = samples.without(proxy, f"a proxy estimate, not a measurement ({flag.column} is false)")
    return samples


def _noting_quality(samples: Samples) -> Samples:
    """GeoNet's Q3 holds poor measurements as well as estimates, so the table's owner must decide."""
    for quality in candidates(samples, _QUALITY)[:1]:
        if poor := _says(samples, quality.column, "Q3").sum():
            name = quality.column if quality.column.isidentifier() else f"`{quality.column}`"
            samples = samples.noting(
                f"{poor:,} rows have the quality Q3, and may be estimates. "
                f"To leave them out, add --where \"{name} != 'Q3'\"."
            )
    return samples
