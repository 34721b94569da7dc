"""Tables of borehole temperatures: the AASG/NGDS content model, which SMU exports, and anyone's own."""

from dataclasses import replace

import numpy as np
import pandas as pd

from undermap.core.arrays import Flags, Floats
from undermap.core.errors import InputError
from undermap.options import TableOptions
from undermap.tables.cells import missing_codes
from undermap.tables.columns import find_column, label_index, labels, numbers, read_cells, recognise
from undermap.tables.measurements import (
    NOT_MEASURED,
    chosen_target,
    converted,
    target_role,
    values_of,
    with_depth,
    with_target,
    within,
)
from undermap.tables.roles import Role, between, column_for
from undermap.tables.samples import Samples
from undermap.tables.units import TEMPERATURE, row_units

_DEEPEST_METRES = 6000.0
_HARRISON, _HARRISON_PEAK_METRES = (-2.3449e-6, 0.018268, -16.512), 3860.0
_DEGREES = "((deg)?[cf])?"
_MEASURED, _CORRECTED = f"measuredtemperature{_DEGREES}", f"(bht)?correctedtemperature{_DEGREES}"
_READING = target_role(
    TEMPERATURE,
    *(_MEASURED, _CORRECTED, f"temperature{_DEGREES}", f"temp{_DEGREES}", "bht(deg)?c", f"bht{_DEGREES}"),
    f"(bottomhole|borehole|formation|equilibrium)temp(erature)?{_DEGREES}",
    word="bht|mrt",
    unless=f"{NOT_MEASURED}|depth|grad.*|correction|time|hours|tsc|m|ft",
    holds=between(-np.inf, np.inf),
)
_SAYS_RAW = ".*(uncorr|raw).*"
_SAYS_CORRECTED = ".*(corrected|equilibrium).*|(bht|temp|temperature|t)corr[cf]?|corr(bht|temp).*"
_DEPTHS = ("depthofmeasurement|measurementdepth", "(reading|bht|temp|temperature)depth", "depth(sed)?")
_DEPTH = Role(
    "depth",
    "--depth",
    # A table that has its depths in both is read in metres.
    tuple(f"({name}){unit}" for name in _DEPTHS for unit in ("(m|metres|meters)", "(ft|feet|km)?")),
    holds=between(-np.inf, np.inf),
)
_REMARKS = ".*(quality|status|condition|flag|procedure|notes?|remarks?|comments?)|(measurement|log|correction)type"
_DISTURBED = r"(?<!not )(?<!non-)\b(?:disturbed|during (?:drilling|circulation)|while (?:drilling|circulating))"
_AT_EQUILIBRIUM = r"(?<!not )(?<!non-)(?<!not at )(?<!not in )\bequilibri"
_SETTLING_HOURS = 2.0
_POSSIBLE = (-60.0, 600.0)  # °C


def read_temperatures(samples: Samples, target: str | None, options: TableOptions) -> Samples:
    names = samples.table.columns
    is_open = target is None or (str(target).lower() == "temperature" and not find_column(samples.table, target))
    if is_open and recognise(names, "q") and recognise(names, "quncertainty|qunc|tgradmean"):
        raise InputError(
            f"{samples.name} holds heat flow, not temperatures. To map it, use --target q without --property."
        )
    measured, corrected = (recognise(names, pattern) for pattern in (_MEASURED, _CORRECTED))
    # Each of that pair fills the other's gaps, so neither is too empty.
    asked = measured if is_open and measured and corrected else target
    samples, column = chosen_target(samples, asked, _READING, "temperature")
    if column == corrected and measured and options.correction == "harrison":
        column = measured
    harrison = _needs_harrison(samples, column, options.correction, is_raw=column == measured)
    # The content model holds each reading as measured and, for some, as corrected by whoever knew the well.
    paired = corrected if column == measured and (harrison or target is None) else None

    samples = _with_well_depth(samples, options)
    if samples.depth is not None:
        outside = (samples.depth < 0) | (samples.depth > _DEEPEST_METRES)
        samples = samples.without(outside, f"outside 0-{_DEEPEST_METRES:.0f} m")
    elif harrison:
        raise InputError(f"The Harrison correction needs the depth of each reading in {samples.name}. Add --depth.")

    has_corrected = np.zeros(len(samples), bool) if paired is None else ~np.isnan(numbers(samples, paired))
    parts = [samples.without(has_corrected, "").without(_disturbed(samples)[~has_corrected], "disturbed by drilling")]
    parts[0] = _celsius(parts[0], column, options)
    if harrison:
        parts[0] = _with_harrison(parts[0])
    if paired and has_corrected.any():
        note = f"{has_corrected.sum():,} readings have a {paired}, which was used as it stands."
        parts.append(_celsius(samples.without(~has_corrected, ""), paired, options).noting(note))
    return within(_interleaved(samples, parts), *_POSSIBLE)


def harrison_correction(depth: Floats) -> Floats:
    """Degrees Celsius to add to a raw bottom-hole temperature at ``depth`` metres (Harrison et al., 1983).

    The curve is held at zero above about 1,040 m, where it would be negative, and at its peak below 3,860 m.
    """
    return np.maximum(np.polyval(_HARRISON, np.minimum(depth, _HARRISON_PEAK_METRES)), 0.0)


def _with_well_depth(samples: Samples, options: TableOptions) -> Samples:
    samples, column = column_for(samples, _DEPTH, options.depth)
    if column is None:
        return samples.noting("No depths were recognised, so all readings count as one depth. Name them with --depth.")
    return with_depth(samples, column, options.depth_units, assume_metres=False)


def _needs_harrison(samples: Samples, column: str, correction: str | None, is_raw: bool) -> bool:
    is_raw = is_raw or bool(recognise([column], _SAYS_RAW))
    if not is_raw and recognise([column], _SAYS_CORRECTED):
        if correction == "harrison":
            raise InputError(f"By its name, {column!r} in {samples.name} is corrected already. Use --correction none.")
        return False
    if correction is None and not is_raw:
        raise InputError(
            f"{samples.name} does not say whether {column!r} is raw or corrected, which is worth up to 19 °C. "
            "Add --correction harrison for raw bottom-hole temperatures, or --correction none for corrected or "
            "equilibrium ones."
        )
    return correction != "none"


def _celsius(samples: Samples, column: str, options: TableOptions) -> Samples:
    samples = with_target(samples, column, options, TEMPERATURE)
    return converted(samples, row_units(samples, column, TEMPERATURE, options.units, None), "°C")


def _with_harrison(samples: Samples) -> Samples:
    assert samples.depth is not None
    added = np.where(_remarked(samples, _AT_EQUILIBRIUM), 0.0, harrison_correction(samples.depth))
    note = f"The Harrison correction raised {(added > 0).sum():,} raw readings, by up to {added.max(initial=0):.1f} °C."
    return replace(samples, target=values_of(samples) + added).noting(note)


def _interleaved(samples: Samples, parts: list[Samples]) -> Samples:
    """``samples`` with the readings of its ``parts``, each of which set the other's rows aside without a reason."""
    target, error = np.full((2, len(samples.table)), np.nan)
    for part in parts:
        target[part.rows], error[part.rows] = part.target, part.error
    read = replace(samples, target=target[samples.rows], target_name=parts[0].target_name, units="°C")
    if any(part.error is not None for part in parts):
        read = replace(read, error=error[samples.rows])
    dropped = {row: reason for part in parts for row, reason in part.dropped.items() if reason}
    notes = tuple(dict.fromkeys(note for part in parts for note in part.notes))
    understood = {role: text for part in parts for role, text in part.understood.items()}
    return replace(read.without(np.isnan(values_of(read)), ""), dropped=dropped, notes=notes, understood=understood)


def _remarked(samples: Samples, pattern: str) -> Flags:
    found = np.zeros(len(samples), bool)
    for column in samples.table.columns:
        if recognise([column], _REMARKS):
            index, remarks = label_index(samples, column)
            found |= pd.Series(remarks, dtype=object).str.contains(pattern, case=False).to_numpy(bool)[index]
    return found


def _disturbed(samples: Samples) -> Flags:
    disturbed = _remarked(samples, _DISTURBED)
    if flag := recognise(samples.table.columns, "(is|drilling)?disturb(ed|ance)"):
        disturbed |= np.isin([text.lower() for text in labels(samples, flag)], ["1", "true", "yes", "y", "t"])
    if column := recognise(samples.table.columns, "((time|hours)sincecirculation|tsc(orort)?)(h|hrs?|hours)?"):
        hours = read_cells(samples, column).values
        disturbed |= (hours > 0) & (hours < _SETTLING_HOURS) & ~missing_codes(hours)  # Zero stands for unknown.
    return disturbed
