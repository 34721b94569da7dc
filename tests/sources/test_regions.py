import geopandas
import numpy as np
import pytest
import shapely
from pyproj import Geod

from tests.worlds import UTM, Landscape, write_raster
from undermap import InputError
from undermap.geo.grid import Grid
from undermap.sources.regions import open_region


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
