"""The column of --error, as a standard deviation in the units that the target is written in."""

import re
from dataclasses import replace

import numpy as np

from undermap.core.arrays import Floats
from undermap.core.errors import InputError
from undermap.options import TableOptions
from undermap.tables.columns import bare_key, numbers, refuse_cells, require_column
from undermap.tables.roles import name_words
from undermap.tables.samples import Samples
from undermap.tables.units import CONTENTS, PERCENT, RowUnits, kind_of, written_units

_SPREAD = r"(σ|s|sig|sigma|sd|std|stdev|se|err|error|unc\w*)"
_LOGARITHMS = {"ln": "ln|loge|natural ?log", "log10": "log ?10|lg|dex", "log": "log"}
_IN_NATURAL_LOGS = {"ln": 1.0, "log10": np.log(10)}
_RELATIVE = r"\b(cv|co ?v|rsd|rel|relative|coef\w* (of )?var\w*)\b"
_WIDEST_LOG = 3.0  # a factor of 20


def with_error(samples: Samples, options: TableOptions, target_units: RowUnits | None) -> Samples:
    """``samples``, whose target is still as written, with its error. Blanks take the column's median."""
    if options.error is None or not len(samples):
        return samples
    name = require_column(samples, options.error, "--error")
    error = numbers(samples, name)
    if (gaps := np.isnan(error)).all():
        raise InputError(f"{samples.name}, column {name!r} is empty. Choose another --error.")
    negative = error < 0
    if negative.sum() > (~gaps).sum() / 4:
        refuse_cells(samples, name, negative, "is negative, which a standard deviation cannot be. Correct it")
    if gaps.any():
        error[gaps] = typical = np.median(error[error >= 0])
        samples = samples.noting(f"{gaps.sum():,} rows have no {name} and took the median, {typical:.3g}.")
    error, units = _as_deviation(samples, name, error, options.error_scale, target_units)
    samples = replace(samples, error=error).read_as(error=f"{name}, {units}")
    return samples.without(negative | np.isinf(error), f"impossible value of {name}")


def _as_deviation(
    samples: Samples, name: str, error: Floats, scale: str | None, target_units: RowUnits | None
) -> tuple[Floats, str]:
    """The error in the target's units, and what it was read as."""
    assert samples.target is not None
    target, size = str(samples.target_name), np.abs(samples.target)
    ours = target_units.used if target_units else []
    plain = f"in {' or '.join(ours)}" if ours else "in the target's units"
    if scale == "linear":
        return error, plain

    base, of_target = _logarithm(name, target), _logarithm(target, "")
    if scale == "log" and base != "log10":
        base = "ln"
    if base and of_target:  # The target is a logarithm itself.
        if "log" in (base, of_target):
            return error, plain
        return error * _IN_NATURAL_LOGS[base] / _IN_NATURAL_LOGS[of_target], f"in {base} units"
    if base == "log":
        raise InputError(
            f"{samples.name}, column {name!r} may be a deviation of the natural logarithm or of log10. Add "
            "--error-scale log for the first, or put log10 in its name. If it is neither, add --error-scale linear."
        )
    if base:
        logs = error * _IN_NATURAL_LOGS[base]
        if np.median(logs) > _WIDEST_LOG:
            complaint = "is too large for a deviation of a logarithm. If it is in the target's units, use"
            refuse_cells(samples, name, logs > _WIDEST_LOG, f"{complaint} --error-scale linear")
        # A learner sees f(y + error) - f(y), which under a log transform is then the deviation as written.
        deviation = size * np.expm1(np.minimum(logs, _WIDEST_LOG))
        return np.where(logs > _WIDEST_LOG, np.inf, deviation), f"in {base} units"

    written, kind = written_units(samples, name) or "", kind_of(*ours) if ours else None
    theirs = (kind.named(written) or kind.in_header(name)) if kind else None
    is_percent = CONTENTS.named(written) == PERCENT
    if re.search(_RELATIVE, _spaced(name)) or (is_percent and ours and not theirs):
        if is_percent or np.median(error) > 1:
            return size * error / 100, "in per cent of the value"
        return size * error, "as a share of the value"
    if is_percent and ours not in ([], ["%"]):
        raise InputError(
            f"{samples.name}, column {name!r} may be in per cent of the value, or a content in %. Put 'relative' in "
            "its name for the first. If it is in the target's units, add --error-scale linear."
        )
    if theirs and target_units:
        return error * (theirs.factor / target_units.factor), f"in {theirs.name}"
    return error, plain


def _spaced(name: str) -> str:
    return " ".join(name_words(name))


def _logarithm(name: str, target: str) -> str | None:
    """The one that a name speaks of, as in ``σln(VS30)``, ``sigma_lnV`` and ``sd_log10``."""
    around = rf"\b{_SPREAD}?({{}})({_SPREAD}|v|vs|vs30|{bare_key(target)})?\b"
    return next((base for base, said in _LOGARITHMS.items() if re.search(around.format(said), _spaced(name))), None)
