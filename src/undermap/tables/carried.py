"""What a written table needs so that it reads the same again, without its row of units or its way with numbers."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace

import pandas as pd

from undermap.core.errors import InputError
from undermap.tables.cells import SURE_POINT, needs_neighbours, parse_cells
from undermap.tables.columns import key
from undermap.tables.samples import Samples
from undermap.tables.units import kind_of

# A row of units would turn every number into text for other programs, and a name with units would break them.
_UNITS = "input_units"
_TEXT = r'"([^"\\\x00-\x1f]|\\["\\nrt]|\\u[0-9a-f]{4})*"'
_RECORD = re.compile(rf"\{{{_TEXT}: {_TEXT}(, {_TEXT}: {_TEXT})*\}}")


def carrying(samples: Samples, table: pd.DataFrame, renamed: Mapping[str, str]) -> pd.DataFrame:
    """``table``, from ``samples``, with its row of units in a column, and without thousands dots."""
    table = table.rename(columns=renamed)
    may_have_dots = samples.decimal_mark != SURE_POINT and samples.file_names is None  # Stacked tables lost theirs.
    for name, column in table.items():
        is_text = may_have_dots and column.dtype.name in ("str", "string")
        if is_text and needs_neighbours(column) and "." in (parse_cells(column, samples.decimal_mark).thousands or ""):
            table[name] = column.str.replace(r"^(\D*\d{1,3})\.(\d{3}\D*)$", r"\1\2", regex=True)
    # lon and lat are written in signed degrees, whatever the row said.
    units = {renamed.get(name, name): said for name, said in samples.units_row.items()}
    units = {name: said for name, said in units.items() if key(name) not in ("lon", "lat")}
    if units:
        table = table.rename(columns={_UNITS: f"{_UNITS}_input"})
        table[_UNITS] = json.dumps(units, ensure_ascii=False)
    return table


def with_carried_units(samples: Samples) -> Samples:
    """``samples`` with the row of units that ``carrying`` kept."""
    if _UNITS not in samples.table:
        return samples
    table, records = samples.table.drop(columns=_UNITS), samples.table[_UNITS].astype("string").fillna("")
    said = {text: json.loads(text) for text in records.unique() if _RECORD.fullmatch(text)}
    said = {text: {key(name): unit for name, unit in units.items()} | units for text, units in said.items()}
    row = dict(samples.units_row)
    for name in table.columns:
        by_record = {text: units.get(name, units.get(key(name), "")) for text, units in said.items()}
        if not any(by_record.values()):
            continue
        found = sorted({by_record.get(text, "") for text in records[table[name].notna()].unique()})
        if len(found) == 1:
            row[name] = found[0]
        elif any(map(kind_of, found)):
            raise InputError(
                f"{samples.name}: by {_UNITS}, {name!r} is in {' and '.join(unit or 'no units' for unit in found)} in "
                "different rows. Keep those rows in separate files, and give them all."
            )
    return replace(samples, table=table, units_row=row) if said else samples
