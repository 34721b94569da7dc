import geopandas
import numpy as np
import pytest
import shapely
from pyproj import Geod

from tests.replicas.server import Server
from tests.worlds import UTM, Landscape, write_raster
from undermap import InputError, ServiceError
from undermap.geo.grid import Grid
from undermap.sources.regions import STATES, check_census, open_region

INSIDE = {"Denver": (-105, 39.7), "Miami": (-80.3, 25.8), "Caribou": (-68.0, 46.9), "Forks": (-124.4, 47.95)}
OUTSIDE = {"Anchorage": (-149.9, 61.2), "San Juan": (-66.1, 18.4), "Toronto": (-79.4, 43.7), "Gulf": (-90, 27)}


@pytest.mark.parametrize("box", [(10, 40, 14, 43), (178, -19, -177, -16)])
def test_a_box_has_its_geodesic_area(box):
    west, south, east, north = box
    outline = shapely.segmentize(shapely.box(west, south, east % 360, north), 0.1)
    spread = open_region(",".join(map(str, box))).spread
    assert spread.square_metres == pytest.approx(abs(Geod(ellps="WGS84").geometry_area_perimeter(outline)[0]), rel=0.04)
    assert ((spread.lon % 360 >= west) & (spread.lon % 360 <= east % 360)).all()


def test_tiles_agree_with_testing_each_cell(data):
    states = geopandas.read_file(data / "boundaries" / "us_states.zip")
    shape = states[states["NAME"].isin(["Michigan", "Ohio"])]
    region = open_region(shape)
    grid = Grid.covering(region.bounds("EPSG:5070"), "EPSG:5070", 5000)
    for tile in map(grid.part, grid.windows(16)):
        expected = shapely.intersects_xy(shape.union_all(), *tile.centres("EPSG:4269"))
        assert np.array_equal(region.on_tile(tile), expected)
        assert region.touches(tile) or not expected.any()


def test_a_raster_mask_keeps_its_non_zero_cells(tmp_path):
    cropland = np.zeros((1, 60, 80), dtype=np.uint8)
    cropland[:, :, 40:] = 3
    whole = geopandas.GeoDataFrame(geometry=[shapely.box(450_000, 4_649_400, 450_800, 4_650_000)], crs=UTM)
    region = open_region(whole, write_raster(tmp_path / "crops.tif", cropland))
    cells = Landscape().cells(np.array([30, 30]), np.array([39, 40]))
    assert region.contains(cells["lon"].to_numpy(), cells["lat"].to_numpy()).tolist() == [False, True]
    assert region.spread.square_metres == pytest.approx(400 * 600, rel=0.06)


@pytest.mark.parametrize(
    ("region", "mask", "words"),
    [
        ("nowhere.geojson", None, "neither a file"),
        ("40,-100,42,-98", None, "Longitudes come first"),
        ("14,40,10,43", None, "west edge"),
        ("10,40,11,41", "20,40,21,41", "no ground"),
    ],
)
def test_a_bad_region_is_explained(region, mask, words):
    with pytest.raises(InputError, match=words):
        _ = open_region(region, mask).spread


def test_the_outline_is_downloaded_once_and_a_wrong_reply_is_not_kept(data, tmp_path, monkeypatch):
    file = tmp_path / STATES
    file.parent.mkdir(parents=True)
    file.write_text("<html>Sign in to use this network</html>")
    with Server(tmp_path) as server:
        monkeypatch.setenv("UNDERMAP_CENSUS", server.url)
        with pytest.raises(ServiceError, match=r"not a file of boundaries.*outline of your own"):
            open_region("conus")
        file.write_bytes((data / "boundaries" / "us_states.zip").read_bytes())
        assert "can be read" in check_census()
        server.reset()
        first, second = open_region("conus"), open_region("CONUS")
        assert server.requests == 1
    lon, lat = np.array([*INSIDE.values(), *OUTSIDE.values()]).T
    assert second.contains(lon, lat).tolist() == [True] * 4 + [False] * 4
    assert first.spread.square_metres == pytest.approx(7.8e12, rel=0.03)
