"""How a table of measurements is to be read."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class TableOptions:
    x: str | None = None
    y: str | None = None
    crs: Any = None
    where: str | None = None
    year: int | str | None = None  # a year, or a column of years or dates
    censored: str | None = None
    property: str | None = None
    units: str | None = None
    depth: str | None = None
    depth_units: str | None = None
    correction: str | None = None
    error: str | None = None
    group: str | None = None
    dataset: str | None = None
    join: Any = None  # a path or a DataFrame
    join_on: str | None = None
    interval: str | None = None
    stock: bool | None = None
    bulk_density: str | None = None
    stones: str | None = None
