import numpy as np
import pytest
from numpy.testing import assert_array_equal

from undermap.core.errors import InputError
from undermap.geo.grid import Grid
from undermap.sources.source import CovariateFamily, FamilyOptions


class Position(CovariateFamily):
    kind = "position"
    members = ("east", "north")
    credit = "None needed."
    largest_scale = 1000

    def _read(self, batch):
        return np.column_stack([{"east": batch.lon, "north": batch.lat}[name] for name in self.names])


def test_a_family_needs_only_its_names_and_a_read():
    source = Position.reopen(Position(("north",), 30, FamilyOptions()).describe(), None)
    assert source.describe() == {"kind": "position", "names": ["north"], "scale": 30}
    assert_array_equal(source.at_points(np.array([7, np.nan, -7]), np.array([5, 1, -5.0]), None), [[5], [np.nan], [-5]])
    tile = Grid.covering((0, 0, 2, 2), "EPSG:4326", 1)
    assert_array_equal(source.on_tile(tile, np.array([True, False, False, True]), None), [[1.5], [0.5]])
    with pytest.raises(InputError, match=r"north cannot be averaged over 2000 m\. Use a scale of at most 1000"):
        Position(("north",), 2000, FamilyOptions())
