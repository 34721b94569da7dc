"""Tables of Vs30: the USGS compilation in its several layouts, NGA-West2's, and anyone's own."""

import numpy as np

from undermap.options import TableOptions
from undermap.tables.columns import labels, recognise
from undermap.tables.measurements import (
    Unit,
    Units,
    converted,
    row_units,
    states_units,
    target_column,
    values_of,
    with_target,
    within,
)
from undermap.tables.samples import Samples

SPEED = Units(
    (
        Unit("m/s", "(m|met(er|re)s?)(p|per)?(s|sec|second)1?"),
        Unit("ft/s", "(ft?|feet)(p|per)?(s|sec|second)1?", 0.3048),
        Unit("km/s", "km(p|per)?s1?", 1000.0),
    ),
    "--units",
    "(vs30|velocity)?units?",
)
_NAMES = ("(measured)?vs30(measured)?(ms|mps|fts|fps)", "vs30", "vs30(ms)?selectedforanalysis", "preferredvs30")
_POSSIBLE = (30.0, 4000.0)  # m/s, from peat to unweathered crystalline rock
# As ft/s, a lower median would put most sites in the softest class, E.
_SURELY_METRIC_MEDIAN = 600.0


def read_vs30(samples: Samples, target: str | None, options: TableOptions) -> Samples:
    column = target_column(samples, target, *_NAMES, alias="vs30")
    samples = with_target(_measured_only(samples), column, options)
    names = samples.table.columns
    metric = bool(recognise(names, "method") and recognise(names, "netsta|network.*|dmax"))  # the USGS compilation
    if len(samples) and not metric and not states_units(samples, column, SPEED, options.units):
        metric = bool(np.median(values_of(samples)) <= _SURELY_METRIC_MEDIAN)
        samples = samples.noting(f"{column} states no units and was read in m/s: it is too low to be in ft/s.")
    units = row_units(samples, column, SPEED, options.units, "m/s" if metric else None)
    return within(converted(samples, units, "m/s"), *_POSSIBLE)


def _measured_only(samples: Samples) -> Samples:
    if code := recognise(samples.table.columns, "(preferred)?vs30code.*|measuredinferredclass"):
        proxy = np.array([text[:1] in ("2", "3", "4", "5") for text in labels(samples, code)], bool)
        samples = samples.without(proxy, f"a proxy estimate, not a measurement ({code} 2 to 5)")
    if flag := recognise(samples.table.columns, "vs30measured"):
        proxy = np.isin(labels(samples, flag), ["0", "False", "false", "FALSE"])
        samples = samples.without(proxy, f"a proxy estimate, not a measurement ({flag} is false)")
    return samples
