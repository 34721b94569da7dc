"""What every predictor answers: its values at points, and on a tile of a grid."""

from abc import ABC, abstractmethod

import numpy as np

from undermap.core.arrays import Flags, Floats, Ints, State
from undermap.geo.grid import Grid


class Source(ABC):
    """Predictors at one scale.

    Values are float32, one row a place and one column a name, and NaN where the source has none. A read that
    fails raises; it never becomes NaN. A source can be pickled for a worker, and called from several threads.
    """

    names: tuple[str, ...]
    # For a categorical predictor, the label of each code; its one column holds the codes.
    categories: dict[int, str] | None = None
    # Waiting on a network is worth more threads than there are cores.
    remote = False

    @abstractmethod
    def at_points(self, lon: Floats, lat: Floats, years: Ints | None) -> Floats:
        """Values at each point in its own year. None means the latest year; timeless sources ignore it."""

    def on_tile(self, tile: Grid, wanted: Flags, year: int | None) -> Floats:
        """Values at the centres of the ``wanted`` cells (flattened), equal to ``at_points`` there."""
        lon, lat = tile.centres()
        return self.at_points(lon[wanted], lat[wanted], None if year is None else np.full(int(wanted.sum()), year))

    @abstractmethod
    def describe(self) -> State:
        """JSON for the model file and the report: at least ``kind``, and whatever reopens the same source."""

    def years(self) -> list[int]:
        """The annual layers that exist, in order; empty if the source has no years."""
        return []

    def download_bytes(self, lon: Floats, lat: Floats, years: Ints | None) -> int:
        """About how much ``at_points`` would download, given what is already cached."""
        return 0

    def grid_download_bytes(self, tiles: list[Grid], year: int | None) -> int:
        """About how much a map of these tiles would download, given what is already cached."""
        return 0
