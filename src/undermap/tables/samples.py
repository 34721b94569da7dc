"""The rows of a user's table that can be used, and the reason for each one that cannot."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np
import pandas as pd

from undermap.core.arrays import Array, Flags, Floats, Ints, State
from undermap.geo.globe import to_xyz, wrap_longitude
from undermap.tables.account import Reading

# The rest of what readers record are columns, by their roles.
_OF_THE_FILE = ("sheet", "layer", "separator", "encoding")
DEPTH_RANGE = "range of depths"


@dataclass(frozen=True)
class Samples:
    """``table`` and ``line_numbers`` describe every input row; each other array has one entry a kept row."""

    name: str
    table: pd.DataFrame
    line_numbers: Sequence[int]  # where a person finds each row in the file
    rows: Ints  # positions in ``table``
    lon: Floats
    lat: Floats
    target: Floats | None = None
    target_name: str | None = None
    units: str | None = None
    bounds: tuple[float, float] = (-np.inf, np.inf)  # outside which values were left out as impossible
    year: Ints | None = None
    depth: Floats | None = None  # metres
    depth_name: str | None = None
    error: Floats | None = None  # one standard deviation, in the target's units
    group: Array | None = None  # text labels
    dataset: Array | None = None  # text labels
    embeddings: Floats | None = (
        None  # the table's own: float32, decoded, side by side by scale, NaN where a row has none
    )
    embedding_origin: State | None = None  # "source" and "scales", if ``sample`` wrote them beside the vectors
    coordinate_step: float = 0.0  # metres to which the coordinates were rounded
    dropped: dict[int, str] = field(default_factory=dict)  # position in ``table`` -> reason
    notes: tuple[str, ...] = ()  # what the report should say about how the table was read
    understood: dict[str, str] = field(default_factory=dict)  # for the reading: a role or a setting -> what it is
    readings: tuple[Reading, ...] = ()  # of each table, once it is read
    file_names: Sequence[str] | None = None  # the file of every input row, if there were several
    positions: pd.DataFrame | None = None  # "lon" and "lat" of every input row, unless its columns plainly say
    decimal_mark: str | None = None  # the one that the rest of the table uses, if that is plain
    units_row: dict[str, str] = field(default_factory=dict)  # column -> what a row under the header says
    censored: str | None = None  # what to do with values such as "<0.5"

    @classmethod
    def at(cls, name: str, lon: Floats, lat: Floats) -> Samples:
        """Places that no table lists."""
        return cls(name, pd.DataFrame({"lon": lon, "lat": lat}), range(len(lon)), np.arange(len(lon)), lon, lat)

    @property
    def xyz(self) -> Floats:
        return to_xyz(self.lon, self.lat)

    def __len__(self) -> int:
        return len(self.rows)

    def without(self, unusable: Flags, reason: str) -> Samples:
        if not unusable.any():
            return self
        per_row: dict[str, Any] = {
            item.name: value[~unusable]
            for item in fields(self)
            if item.name != "line_numbers" and isinstance(value := getattr(self, item.name), np.ndarray)
        }
        return replace(self, **per_row, dropped=self.dropped | dict.fromkeys(self.rows[unusable].tolist(), reason))

    def noting(self, *notes: str) -> Samples:
        return replace(self, notes=self.notes + notes)

    @property
    def later_notes(self) -> list[str]:
        """Those that no reading holds."""
        said = {text for each in self.readings for note in each.notes for text in (note, f"{each.table}: {note}")}
        return [note for note in self.notes if note not in said]

    def read_as(self, **facts: str) -> Samples:
        return replace(self, understood=self.understood | facts)

    def reading(self) -> Reading:
        columns = {role: text for role, text in self.understood.items() if role not in _OF_THE_FILE}
        if self.depth is not None and len(self):
            columns[DEPTH_RANGE] = f"{self.depth.min():g} to {self.depth.max():g} m"
        if self.target_name is not None:
            columns["target"] = ", ".join(filter(None, [str(self.target_name), columns.pop("interval", "")]))
        span = extent = None
        if len(self):
            span = None if self.target is None else [float(self.target.min()), float(self.target.max())]
            lon = wrap_longitude(self.lon, float(self.lon[0]))
            west, east = wrap_longitude(np.array([lon.min(), lon.max()])).tolist()
            extent = [west, float(self.lat.min()), east, float(self.lat.max())]
        file = {name: text for name, text in self.understood.items() if name in _OF_THE_FILE}
        counts = len(self), len(self.dropped)
        return Reading(self.name, file, *counts, columns, self.units, span, extent, list(self.notes))

    def dropped_rows(self) -> pd.DataFrame:
        rows = sorted(self.dropped)
        files = {} if self.file_names is None else {"file": [self.file_names[i] for i in rows]}
        return pd.DataFrame(
            files | {"row": [self.line_numbers[i] for i in rows], "reason": [self.dropped[i] for i in rows]}
        )

    def identifying_columns(self) -> dict[str, Array]:
        """What a table of results for the kept rows opens with."""
        depth = {} if self.depth is None else {"depth_m": self.depth}
        return {"row": np.asarray(self.line_numbers)[self.rows], "lon": self.lon, "lat": self.lat, **depth}

    def place(self, index: int) -> str:
        """Where a person finds kept row ``index``, to open a message with."""
        row = self.rows[index]
        return f"{self.name if self.file_names is None else self.file_names[row]}, row {self.line_numbers[row]}"
