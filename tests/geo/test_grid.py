import numpy as np
import pytest
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st
from pyproj import Geod

from undermap.geo.globe import EARTH_RADIUS, arc_length, to_xyz
from undermap.geo.grid import Grid, Window

sides = st.integers(1, 70)
positions = st.tuples(st.floats(-180, 180), st.floats(-89, 89))


@given(positions, positions)
def test_distance_is_the_great_circle(first, second):
    expected = Geod(a=EARTH_RADIUS, b=EARTH_RADIUS).inv(*first, *second)[2]
    assert arc_length(np.linalg.norm(to_xyz(*first) - to_xyz(*second))) == pytest.approx(expected, abs=1)


@given(sides, sides, sides, sides)
def test_tiles_cover_each_cell_once_and_keep_its_place(height, width, tile_height, tile_width):
    grid = Grid("EPSG:32633", Affine(10, 0, 4e5, 0, -10, 5e6), height, width)
    whole = np.reshape(grid.centres(grid.crs), (2, height, width))
    visits = np.zeros((height, width))
    for window in grid.windows(tile_height + 5, tile_width + 5):
        cells = np.s_[window.row : window.row + window.height, window.column : window.column + window.width]
        visits[cells] += 1
        assert np.array_equal(grid.part(window).centres(grid.crs), whole[:, *cells].reshape(2, -1))
    assert (visits == 1).all()


@given(sides, sides, st.sampled_from([10, 250, 5000]))
def test_interpolated_positions_are_within_decimetres(height, width, step):
    grid = Grid("EPSG:32660", Affine(step, 0, 7e5, 0, -step, 6e6), height, width)
    assert np.abs(grid.xyz() - to_xyz(*grid.centres())).max() < 0.3


def test_a_grid_past_the_antimeridian_finds_western_longitudes():
    grid = Grid("EPSG:4326", Affine(1, 0, 175, 0, -1, 0), 10, 10)
    assert np.allclose(grid.to_cells(np.array([-178.5]), np.array([-2.5])), [[2.5], [6.5]])


def test_windows_span_overlap_and_split():
    spanned = Window.spanning(*np.array([[2.5, 3.0], [4.0, 6.1], [1.9, 7.0], [3.0, 8.0]]))
    assert spanned == (2, 1, 5, 7)
    shared = spanned.overlap(Window(5, -3, 10, 6))
    assert (shared, shared.within(spanned)) == ((5, 1, 2, 2), (slice(3, 5), slice(0, 2)))
    assert list(spanned.split(4, 5)) == [(2, 1, 4, 5), (2, 6, 4, 2), (6, 1, 1, 5), (6, 6, 1, 2)]
