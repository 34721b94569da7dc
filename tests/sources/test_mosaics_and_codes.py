"""What a raster's numbers mean: directions, files that overlap, and nodata that is not declared."""

import numpy as np
import pytest
import rasterio
from affine import Affine

from tests.worlds import ORIGIN, UTM, Landscape, write_raster
from undermap.core.embedding import EMBEDDING
from undermap.geo.grid import Grid, Window
from undermap.sources.aspect import is_aspect
from undermap.sources.covariates import open_builtin
from undermap.sources.rasters import RasterSource
from undermap.sources.regions import open_region

GRID = Grid(UTM, ORIGIN, 60, 80)
MIDDLE = GRID.part(Window(30, 40, 1, 1)).centres()


def everywhere(source):
    """By band, row and column. Points and tiles must agree."""
    values = source.at_points(*GRID.centres(), None)
    for window in GRID.windows(32, 48):
        tile = source.on_tile(GRID.part(window), np.ones(window.height * window.width, bool), None)
        np.testing.assert_allclose(tile, values.reshape(60, 80, -1)[window.within(GRID.whole)].reshape(tile.shape))
    return values.T.reshape(-1, 60, 80)


def stripes(*values, dtype=np.float32):
    return np.tile(np.resize(np.array(values, dtype), 80), (1, 60, 1))


def elevation(path, scale):
    return open_builtin(["elevation"], scale=scale, dem=str(path))[0]


@pytest.mark.parametrize(
    ("values", "mean"), [((350, 10), 0), ((340, 10), 355), ((80, 120), 100), ((-1, 200), 200), ((-1, -1), -1)]
)
def test_aspect_is_averaged_as_a_direction(values, mean, tmp_path):
    found = everywhere(RasterSource(write_raster(tmp_path / "Aspect.tif", stripes(*values)), "continuous", 40))
    assert np.abs((found[0, 3:-3, 3:-3] - mean + 180) % 360 - 180).max() < 0.05
    assert ((found == -1) == (mean == -1)).all()
    assert found.max() < 360


def test_only_the_band_named_aspect_is_a_direction(tmp_path):
    path = write_raster(tmp_path / "terrain.tif", np.vstack([stripes(340, 10)] * 3))
    with rasterio.open(path, "r+") as file:
        file.descriptions = ("rain", "aspect_deg", "heat")
    assert RasterSource(path, "continuous", 40).at_points(*MIDDLE, None)[0] == pytest.approx([175, 355, 175], abs=0.5)
    assert all(map(is_aspect, ["Aspect (°)", "dem_aspect_30m"]))
    assert not any(map(is_aspect, ["aspect_sin", "cos_aspect", "aspect_rad", "aspect_ratio"]))


def test_the_built_in_aspect_of_a_furrowed_north_slope_is_north(tmp_path):
    heights = np.arange(60, dtype=np.float32)[:, None] + stripes(0, 0.2, 0.4, 0.2)
    source = open_builtin(["aspect"], scale=40, dem=str(write_raster(tmp_path / "dem.tif", heights)))[0]
    assert np.cos(np.radians(everywhere(source)[0, 8:-8, 8:-8])).min() > 0.9999


@pytest.mark.parametrize("scale", [10, 30, 75])
@pytest.mark.parametrize("kind", ["coded", "zero-filled", "covariate", "dem"])
def test_overlapping_files_equal_their_mosaic(kind, scale, tmp_path):
    first, second = Landscape(seed=1).codes, Landscape(seed=2).codes
    first[:, 20:27, 30:41] = first[:, 50:] = second[:, 55:] = -128
    mosaic = np.where((first != -128) & (np.arange(80) < 50) | (np.arange(80) < 20), first, second)

    def write(path, codes, column=0):
        pixels = {"coded": codes, "zero-filled": np.nan_to_num(EMBEDDING.decode(codes))}.get(kind)
        pixels = 1000 * EMBEDDING.decode(codes[:1]) if pixels is None else pixels
        path.parent.mkdir(exist_ok=True)
        return write_raster(path, pixels, ORIGIN @ Affine.translation(column, 0))

    def read(path):
        content = "continuous" if kind == "covariate" else "embeddings"
        return everywhere(elevation(path, scale) if kind == "dem" else RasterSource(path, content, scale))

    write(tmp_path / "files/a.tif", first[:, :, :50])
    write(tmp_path / "files/b.tif", second[:, :, 20:], 20)
    np.testing.assert_allclose(
        read(tmp_path / "files"), read(write(tmp_path / "one.tif", mosaic)), rtol=1e-4, atol=1e-4
    )


@pytest.mark.parametrize("scale", [None, 100])
@pytest.mark.parametrize("cells", [(10, 40), (40, 10)])
def test_the_first_file_wins_whatever_its_cells_and_each_counts_by_area(cells, scale, tmp_path):
    for name, cell, width, value in zip("ab", cells, (400, 800), (1, 3), strict=True):
        pixels = np.full((1, 600 // cell, width // cell), value, np.float32)
        write_raster(tmp_path / f"{name}.tif", pixels, ORIGIN @ Affine.scale(cell / 10))
    found = everywhere(RasterSource(tmp_path, "continuous", scale))[0, 30]
    assert found[:35] == pytest.approx(1)
    assert found[45:] == pytest.approx(3)
    assert not scale or found[39:41] == pytest.approx([1.9, 2.1], abs=0.01)


@pytest.mark.parametrize("scale", [10, 50])
@pytest.mark.parametrize(
    ("code", "dtype"),
    [
        *[(code, "float32") for code in (-9999, -999, -99.9, 9999, 9.96921e36, 1e20, np.finfo("float32").min)],
        *[(np.finfo("float64").min, "float64"), (-32768, "int16"), (-(2**31), "int32"), (65535, "uint16")],
        (255, "uint8"),
    ],
)
def test_an_undeclared_code_is_missing(code, dtype, scale, tmp_path):
    pixels = stripes(*range(20, 100), dtype=dtype)
    pixels[:, :35, :50] = code
    plain = write_raster(tmp_path / "plain.tif", pixels)
    declared = write_raster(tmp_path / "declared.tif", np.where(pixels == code, np.nan, pixels).astype("float32"))
    expected = everywhere(RasterSource(declared, "continuous", scale))
    assert np.isnan(expected[0, :30, :45]).all()
    np.testing.assert_array_equal(everywhere(RasterSource(plain, "continuous", scale)), expected)
    np.testing.assert_allclose(everywhere(elevation(plain, scale)), everywhere(elevation(declared, scale)))
    for region in (open_region(plain), open_region("-94,41,-93,43", plain)):
        assert np.array_equal(region.on_tile(GRID), pixels.ravel() != code)


@pytest.mark.parametrize(
    ("values", "content", "nodata"),
    [
        (range(176, 256), "continuous", None),
        (range(-99, -19), "continuous", None),
        ((0, 999, 1400), "continuous", None),
        ((0, 255), "continuous", None),
        ((255,), "continuous", None),
        ((1, 2, 255), "classes", None),
        ((1, 2, 255, -99), "continuous", -9999),
    ],
)
def test_real_values_that_look_like_codes_are_kept(values, content, nodata, tmp_path):
    path = write_raster(tmp_path / "real.tif", stripes(*values), nodata=nodata)
    np.testing.assert_array_equal(everywhere(RasterSource(path, content)), stripes(*values))


def test_a_sheet_of_nothing_but_a_code_is_judged_by_its_folder(tmp_path):
    write_raster(tmp_path / "a_sea.tif", stripes(255, dtype="uint8"))
    write_raster(tmp_path / "land.tif", stripes(0, 40, 100, dtype="uint8"))
    np.testing.assert_array_equal(everywhere(RasterSource(tmp_path, "continuous")), stripes(0, 40, 100))


def test_codes_are_found_before_unpacking_and_in_classes_and_embeddings(tmp_path):
    path = write_raster(tmp_path / "packed.tif", stripes(-9999, 5, dtype="int16"))
    assert np.isnan(RasterSource(path, "classes").at_points(*MIDDLE, None))
    with rasterio.open(path, "r+") as file:
        file.scales = [0.1]
    assert np.isnan(RasterSource(path, "continuous").first_band(*MIDDLE))
    vectors = EMBEDDING.decode(Landscape().codes)
    path = write_raster(tmp_path / "embeddings.tif", np.nan_to_num(vectors, nan=-9999))
    np.testing.assert_array_equal(everywhere(RasterSource(path, "embeddings")), vectors)
