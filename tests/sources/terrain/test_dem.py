"""Terrain from the user's DEM, against gdaldem and closed forms."""

import json
import pickle
import subprocess
import time

import numpy as np
import pyflwdir
import pytest
import rasterio
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st
from pyproj import Geod

from undermap.core.errors import InputError
from undermap.core.running import in_parallel
from undermap.geo.globe import WGS84, reproject
from undermap.geo.grid import Grid, Window
from undermap.sources.covariates import expand, open_builtin, reopen
from undermap.sources.terrain.attributes import describe_shape

UTM = "EPSG:32611"
GRID = Grid(UTM, Affine(30, 0, 490_000, 0, -30, 3_800_000), 120, 150)
ALL = expand("terrain")


def write(path, grid, heights, nodata=None, units=None):
    profile = {"height": grid.height, "width": grid.width, "crs": grid.crs, "transform": grid.transform}
    with rasterio.open(path, "w", driver="GTiff", count=1, dtype="float32", nodata=nodata, **profile) as file:
        file.write(np.reshape(heights, (grid.height, grid.width)).astype("float32"), 1)
        if units:
            file.units = (units,)
    return path


def terrain(dem, names, scale=None):
    return open_builtin(names, scale=scale, dem=str(dem))[0]


def on_grid(source, grid):
    return source.on_tile(grid, np.ones(grid.size, bool), None).T.reshape(-1, grid.height, grid.width)


def metres_from_middle(grid):
    x, y = grid.centres(grid.crs)
    return x - x.mean(), y - y.mean()


def hills(grid):
    x, y = metres_from_middle(grid)
    return (500 + 40 * np.sin(x / 310) * np.cos(y / 470) + 0.2 * x + 0.13 * y).reshape(grid.height, grid.width)


@pytest.fixture(scope="module")
def projected(data, program, tmp_path_factory):
    path = tmp_path_factory.mktemp("dem") / "utm.tif"
    warp = ["-q", "-t_srs", UTM, "-tr", "30", "30", "-r", "bilinear", "-ot", "Float32", "-dstnodata", "-9999"]
    subprocess.run([program("gdalwarp"), *warp, data / "terrain/los_angeles_30m.tif", path], check=True)
    return path


@pytest.mark.parametrize(("name", "tolerance"), [("slope", 2e-5), ("aspect", 0.05), ("roughness", 1e-3)])
def test_equals_gdaldem_on_a_real_projected_dem(projected, program, tmp_path, name, tolerance):
    extra = ["-p"] if name == "slope" else []
    subprocess.run([program("gdaldem"), name, "-q", *extra, projected, tmp_path / "truth.tif"], check=True)
    with rasterio.open(tmp_path / "truth.tif") as file:
        truth, grid = file.read(1, masked=True), Grid.of(file)
    ours, slope = on_grid(terrain(projected, [name, "log_slope"]), grid)
    error = np.abs(ours - (truth / 100 if name == "slope" else truth))
    if name == "aspect":  # gdaldem sums in single precision, which blurs the direction of nearly flat ground
        error = np.minimum(error, 360 - error)[slope > np.log(0.005)]
    assert error.count() > 20_000
    assert error.filled(0).max() < tolerance


@pytest.mark.parametrize("scale", [None, 200])
@pytest.mark.parametrize("latitude", [0, -45, 78])
@pytest.mark.parametrize("crs", [WGS84, "EPSG:3857"])
def test_a_plane_has_its_true_slope_at_any_latitude(tmp_path, crs, latitude, scale):
    x, y = reproject(np.array([20.0]), np.array([float(latitude)]), WGS84, crs)
    step = 1 / 3600 if crs == WGS84 else 30
    grid = Grid(crs, Affine(step, 0, x[0] - 100 * step, 0, -step, y[0] + 100 * step), 200, 200)
    lon, lat = grid.centres()
    bearing, _, distance = Geod(ellps="WGS84").inv(np.full(grid.size, 20), np.full(grid.size, latitude), lon, lat)
    dem = write(tmp_path / "plane.tif", grid, 900 - 0.2 * distance * np.cos(np.radians(bearing - 240)))
    values = terrain(dem, ["slope", "aspect"], scale).at_points(np.array([20.0]), np.array([float(latitude)]), None)
    at_face_value = crs != WGS84 and latitude == 0
    np.testing.assert_allclose(values[0], [0.2, 240], rtol=7e-3 if at_face_value else 1e-3)


def test_a_dome_has_its_closed_form(tmp_path):
    x, y = metres_from_middle(GRID)
    dem = write(tmp_path / "dome.tif", GRID, 800 - 1e-4 * (x**2 + y**2))
    ours = on_grid(terrain(dem, ["slope", "aspect", "curvature"]), GRID)
    truth = np.reshape([2e-4 * np.hypot(x, y), np.degrees(np.arctan2(x, y)) % 360, np.full_like(x, 4e-4)], ours.shape)
    np.testing.assert_allclose(ours[:, 1:-1, 1:-1], truth[:, 1:-1, 1:-1], rtol=2e-3)


def test_a_scale_coarsens_the_elevations_before_they_are_differenced(tmp_path):
    fine = write(tmp_path / "fine.tif", GRID, hills(GRID))
    coarse_grid = Grid(UTM, GRID.transform @ Affine.scale(5), 24, 30)
    coarse = write(tmp_path / "coarse.tif", coarse_grid, hills(GRID).reshape(24, 5, 30, 5).mean(axis=(1, 3)))
    truth = on_grid(terrain(coarse, ALL), coarse_grid)
    np.testing.assert_allclose(on_grid(terrain(fine, ALL, 150), coarse_grid), truth, rtol=1e-4, atol=1e-6)
    np.testing.assert_array_equal(on_grid(terrain(coarse, ALL, 30), coarse_grid), truth)
    np.testing.assert_allclose(on_grid(terrain(tmp_path, ALL), coarse_grid), truth, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("scale", [None, 95])
def test_flat_ground_is_finite(tmp_path, scale):
    dem = write(tmp_path / "flat.tif", GRID, np.full(GRID.size, 123.4))
    values = dict(zip(ALL, on_grid(terrain(dem, ALL, scale), GRID), strict=True))
    assert all(np.isfinite(layer).all() for layer in values.values())
    assert (values["slope"] == 0).all()
    assert (values["aspect"] == -1).all()


@pytest.mark.parametrize("scale", [None, 100])
def test_tiles_points_and_a_pickled_source_equal_the_whole(projected, scale):
    source = terrain(projected, ALL, scale)
    with rasterio.open(projected) as file:
        grid = Grid.of(file).part(Window(170, 150, 100, 130))
    whole = on_grid(source, grid)
    assert np.isfinite(whole).all()
    copy = pickle.loads(pickle.dumps(source))
    for w in grid.windows(47):
        part = whole[:, w.row : w.row + w.height, w.column : w.column + w.width]
        np.testing.assert_allclose(on_grid(copy, grid.part(w)), part, rtol=1e-4 if scale else 0)
    lon, lat = (axis[::97] for axis in grid.centres())
    np.testing.assert_array_equal(source.at_points(lon, lat, None), whole.reshape(7, -1).T[::97])


@pytest.mark.parametrize("scale", [None, 100])
def test_a_folder_of_sheets_equals_one_file(tmp_path, scale):
    heights = hills(GRID)
    (tmp_path / "sheets").mkdir()
    for w in GRID.windows(70):
        part = heights[w.row : w.row + w.height, w.column : w.column + w.width]
        write(tmp_path / f"sheets/{w.row}_{w.column}.tif", GRID.part(w), part)
    # Coarser cells for flow start at each sheet's corner.
    names = [name for name in ALL if name != "twi" or not scale]
    whole = on_grid(terrain(write(tmp_path / "whole.tif", GRID, heights), names, scale), GRID)
    np.testing.assert_allclose(on_grid(terrain(tmp_path / "sheets", names, scale), GRID), whole, rtol=1e-4, atol=1e-6)


def test_bottom_up_and_feet_give_the_same(tmp_path):
    names, heights = ["elevation", "slope", "aspect", "curvature"], hills(GRID)
    truth = on_grid(terrain(write(tmp_path / "plain.tif", GRID, heights), names), GRID)
    flipped = Grid(UTM, GRID.transform @ Affine(1, 0, 0, 0, -1, GRID.height), GRID.height, GRID.width)
    in_feet = Grid("+proj=utm +zone=11 +datum=WGS84 +units=ft", Affine.scale(1 / 0.3048) @ GRID.transform, 120, 150)
    for dem in (
        write(tmp_path / "flipped.tif", flipped, heights[::-1]),
        write(tmp_path / "feet.tif", in_feet, heights),
        write(tmp_path / "all_feet.tif", in_feet, heights / 0.3048, units="ft"),
    ):
        np.testing.assert_allclose(on_grid(terrain(dem, names), GRID), truth, rtol=2e-4, atol=1e-6)


@pytest.mark.parametrize("declared", [-9999, None])
def test_a_plane_keeps_its_slope_up_to_a_coast(tmp_path, declared):
    x, y = metres_from_middle(GRID)
    sea = x + 0.5 * y > 300
    dem = write(tmp_path / "coast.tif", GRID, np.where(sea, -9999, 900 + 0.3 * x - 0.4 * y), nodata=declared)
    slope, twi = on_grid(terrain(dem, ["slope", "twi"]), GRID)
    np.testing.assert_array_equal(np.isnan(twi).ravel(), sea)
    np.testing.assert_allclose(slope[1:-1], np.where(sea, np.nan, 0.5).reshape(slope.shape)[1:-1], rtol=1e-4)


@given(st.floats(-2, 2), st.floats(-2, 2), st.floats(0, 6.28), st.sets(st.sampled_from([0, 1, 2, 3])))
def test_any_plane_on_a_turned_grid_survives_gaps_on_one_side(east, north, turn, gaps):
    across, down = 20 * np.exp(1j * turn), -30j * np.exp(1j * turn)
    places = np.add.outer(np.arange(3) * down, np.arange(3) * across)
    heights = east * places.real + north * places.imag
    heights.flat[list(gaps)] = np.nan
    shape = describe_shape(heights[..., None], np.array([down]), np.array([across]))
    assert shape["slope"][0] == pytest.approx(np.hypot(east, north), abs=1e-9)


def test_wetness_follows_the_catchment_up_to_its_limit_with_no_seam(tmp_path):
    """In a valley with steep sides, each cell of the floor gains one row of seven cells."""
    grid = Grid(UTM, GRID.transform, 700, 7)
    rows, columns = np.mgrid[:700, :7]
    dem = write(tmp_path / "valley.tif", grid, 2000 - 1.5 * rows + 30.0 * np.abs(columns - 3))
    source = terrain(dem, ["twi"])
    cells = np.exp(on_grid(source, grid)[0]) * 0.05 / 30
    np.testing.assert_allclose(np.diff(cells[10:120, 3]), 7, atol=0.01)
    np.testing.assert_allclose(cells[140:690, 3], cells[140, 3], rtol=1e-5)
    assert 7 * 125 < cells[140, 3] <= 7 * 128
    assert source.describe()["flow_limit_metres"] == 128 * 30


def test_no_vs30_site_on_land_is_lost_at_the_coast(data):
    sites = json.loads((data / "labels/usgs_vs30_2015.json").read_text())["features"]
    lon, lat = np.array([site["geometry"]["coordinates"][:2] for site in sites], dtype=float).T
    source = terrain(data / "terrain/conus_4km.tif", ["log_slope"], 1000)
    with rasterio.open(data / "terrain/conus_4km.tif") as file:
        on_land = np.isfinite([value[0] for value in file.sample(zip(lon, lat, strict=True))])
    assert on_land.sum() > 2500
    assert np.isfinite(source.at_points(lon, lat, None)[on_land]).all()
    assert source.describe()["dem_metres"] == pytest.approx(4625, abs=5)


def test_a_vertical_reference_system_in_feet_is_obeyed(tmp_path):
    grid = Grid("EPSG:2229+6360", Affine(100, 0, 6_500_000, 0, -100, 1_850_000), 9, 9)
    dem = write(tmp_path / "feet.tif", grid, np.tile(np.arange(9) * 10, 9))
    np.testing.assert_allclose(on_grid(terrain(dem, ["slope"]), grid)[0, 1:-1], 0.1, rtol=1e-5)


def test_places_off_the_dem_have_no_values(tmp_path):
    source = terrain(write(tmp_path / "dem.tif", GRID, hills(GRID)), ALL, 100)
    assert np.isnan(source.at_points(np.array([63, -27, np.nan, 0]), np.array([0, 0, 5, 90]), None)).all()
    assert source.on_tile(GRID, np.zeros(GRID.size, bool), None).shape == (0, 7)


def test_tiles_side_by_side_route_their_shared_flow_once(tmp_path, monkeypatch):
    source, from_dem, routed = terrain(write(tmp_path / "dem.tif", GRID, hills(GRID)), ["twi"]), pyflwdir.from_dem, []

    def slowly(*arguments, **keywords):
        routed.append(1)
        time.sleep(0.3)
        return from_dem(*arguments, **keywords)

    monkeypatch.setattr(pyflwdir, "from_dem", slowly)
    list(in_parallel(lambda _: on_grid(source, GRID), range(4), threads=4))
    assert len(routed) == 1


def test_reopening(tmp_path):
    dem = write(tmp_path / "dem.tif", GRID, hills(GRID))
    source = terrain(dem, ["slope"])
    record = json.loads(json.dumps(source.describe()))
    np.testing.assert_array_equal(on_grid(reopen(record), GRID), on_grid(source, GRID))
    moved = dem.rename(tmp_path / "moved.tif")
    assert reopen(record, dem=str(moved)).path == moved
    (tmp_path / "virtual.tif").write_text("<VRTDataset/>")
    for path in (str(dem), str(tmp_path / "virtual.tif"), "/vsimem/dem.tif", f"/{moved}"):
        with pytest.raises(InputError, match="with --dem"):
            reopen({**record, "dem": path})
    coarse = write(tmp_path / "coarse.tif", Grid(UTM, GRID.transform @ Affine.scale(9), 4, 4), np.zeros(16))
    with pytest.raises(InputError, match=r"fitted on terrain at 30\.0 m"):
        reopen(record, dem=str(coarse))


def test_embeddings_are_not_taken_for_a_dem(data):
    with pytest.raises(InputError, match="64 bands"):
        terrain(data / "embeddings/wisconsin_10m_int8.tif", ["slope"])
