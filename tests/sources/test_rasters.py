import numpy as np
import pytest
import rasterio
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st

from tests.worlds import ORIGIN, UTM, Landscape, write_raster
from undermap import InputError
from undermap.core.embedding import EMBEDDING, unit_length
from undermap.geo.grid import Grid, Window
from undermap.sources.rasters import RasterSource

LAND = Landscape()
GRID = Grid(UTM, ORIGIN, 60, 80)
EXPECTED = EMBEDDING.decode(LAND.codes).reshape(64, -1).T


def test_every_code_survives_decoding():
    codes = np.arange(-128, 128).astype(np.int8)
    assert np.array_equal(EMBEDDING.encode(EMBEDDING.decode(codes)), codes)


@given(st.floats(-0.99, 0.99))
def test_a_value_is_coded_to_within_half_a_step(value):
    assert abs(EMBEDDING.decode(EMBEDDING.encode(np.array([value])))[0] - value) <= np.sqrt(abs(value)) / 127.5 + 2e-5


def test_the_published_pixel_of_an_official_bottom_up_tile(data):
    source = RasterSource(data / "embeddings" / "official_window_bottom_up.tif", "embeddings")
    found = source.at_points(np.array([-105.959068]), np.array([39.959343]), None)
    assert found[0, :4] == pytest.approx([0.03543253, -0.20693579, 0.01205690, 0.10340638])


def test_real_coded_and_decoded_files_agree(data):
    coded, plain = (
        RasterSource(data / "embeddings" / f"wisconsin_10m_{kind}.tif", "embeddings") for kind in ("int8", "float32")
    )
    places = coded.files[0].grid.centres()
    np.testing.assert_allclose(coded.at_points(*places, None), plain.at_points(*places, None), atol=1e-6)


def _reordered(path):
    write_raster(path, LAND.codes[::-1], nodata=-128)
    with rasterio.open(path, "r+") as file:
        file.descriptions = EMBEDDING.bands[::-1]
    return path


def _folder(path):
    path.mkdir()
    write_raster(path / "west.tif", LAND.codes[:, :, :33])
    write_raster(path / "east.tiff", LAND.codes[:, :, 33:], ORIGIN @ Affine.translation(33, 0))
    return path


FORMS = {
    "coded": LAND.write,
    "bottom-up": lambda path: write_raster(path, LAND.codes[:, ::-1], ORIGIN @ Affine(1, 0, 0, 0, -1, 60)),
    "float": lambda path: write_raster(path, EMBEDDING.decode(LAND.codes)),
    "zeros for nodata": lambda path: write_raster(path, np.nan_to_num(EMBEDDING.decode(LAND.codes)).astype(np.float64)),
    "-9999 for nodata": lambda path: write_raster(
        path, np.nan_to_num(EMBEDDING.decode(LAND.codes), nan=-9999), nodata=-9999
    ),
    "codes as int16": lambda path: write_raster(path, LAND.codes.astype(np.int16)),
    "bands reordered": _reordered,
    "folder": _folder,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_vectors_at_points_and_on_tiles(form, tmp_path):
    source = RasterSource(FORMS[form](tmp_path / "embeddings.tif"), "embeddings")
    np.testing.assert_array_equal(source.at_points(*GRID.centres(), None), EXPECTED)
    wanted = np.arange(20 * 50) % 3 > 0
    tile = source.on_tile(GRID.part(Window(2, 3, 20, 50)), wanted, None)
    np.testing.assert_array_equal(tile, EXPECTED.reshape(60, 80, 64)[2:22, 3:53].reshape(-1, 64)[wanted])


@pytest.mark.parametrize("form", ["coded", "bottom-up", "folder"])
def test_a_scale_is_the_area_weighted_mean_at_unit_length(form, tmp_path):
    source = RasterSource(FORMS[form](tmp_path / "embeddings.tif"), "embeddings", 40)
    weights = np.outer(*[[0.5, 1, 1, 1, 0.5]] * 2)
    for row, column in [(30, 33), (5, 5)]:
        pixels = np.nan_to_num(EMBEDDING.decode(LAND.codes)[:, row - 2 : row + 3, column - 2 : column + 3])
        found = source.at_points(*GRID.part(Window(row, column, 1, 1)).centres(), None)
        np.testing.assert_allclose(found[0], unit_length((pixels * weights).sum(axis=(1, 2))), atol=5e-4)


def test_classes_are_never_averaged_and_packed_values_are_unpacked(tmp_path):
    path = write_raster(tmp_path / "a.tif", np.tile(np.array([1, 9], dtype=np.int16), (1, 60, 40)))
    assert set(RasterSource(path, "classes", 100).at_points(*GRID.centres(), None).ravel()) == {1, 9}
    with rasterio.open(path, "r+") as file:
        file.scales, file.offsets = [0.1], [100]
    middle = GRID.part(Window(30, 40, 1, 1)).centres()
    assert RasterSource(path, "continuous", 100).at_points(*middle, None)[0, 0] == pytest.approx(100.5, abs=0.01)


def test_files_named_for_years_are_annual_layers(tmp_path):
    write_raster(tmp_path / "aef_2020.tif", LAND.codes[::-1])
    LAND.write(tmp_path / "aef_2023.tif")
    lon, lat = (np.repeat(axis[-1:], 2) for axis in GRID.centres())
    found = RasterSource(tmp_path, "embeddings").at_points(lon, lat, np.array([2023, 2020]))
    np.testing.assert_array_equal(found, [EXPECTED[-1], EXPECTED[-1, ::-1]])


def _cut_short(path):
    LAND.write(path)
    path.write_bytes(path.read_bytes()[:150_000])


@pytest.mark.parametrize(
    ("write", "words"),
    [
        (lambda path: None, "does not exist"),
        (lambda path: path.write_text("no raster"), "cannot be read"),
        (lambda path: write_raster(path, LAND.codes[:3]), "has 3 bands"),
        (lambda path: write_raster(path, LAND.codes, crs=None), "coordinate system"),
        (lambda path: write_raster(path, EMBEDDING.decode(LAND.codes) * 10_000), "neither embeddings"),
        (_cut_short, "damaged"),
    ],
)
def test_a_bad_raster_is_explained(write, words, tmp_path):
    write(tmp_path / "bad.tif")
    with pytest.raises(InputError, match=words):
        RasterSource(tmp_path / "bad.tif", "embeddings").at_points(*GRID.centres(), None)
