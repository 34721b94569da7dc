"""Embeddings with a file for each band, and the years in the names of files."""

import pickle
import shutil

import numpy as np
import pytest
import rasterio
from affine import Affine

from tests.worlds import ORIGIN, UTM, Landscape, write_raster
from undermap.core.embedding import EMBEDDING
from undermap.core.errors import InputError
from undermap.core.outputs import file_stamps
from undermap.geo.grid import Grid, Window
from undermap.sources.rasters import RasterSource

OLD, NEW = (Landscape(12, 16, seed).codes for seed in (1, 2))
GRID = Grid(UTM, ORIGIN, 12, 16)


def write_bands(folder, pattern, pixels=NEW, column=0, nodata=-128):
    for band, layer in enumerate(pixels):
        path = folder / pattern.format(name=EMBEDDING.bands[band], zero=band, one=band + 1, back=63 - band)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_raster(path, layer[None], ORIGIN @ Affine.translation(column, 0), nodata=nodata)
    return folder


def assert_same(path, one_file, year=None, grid=GRID, scales=(None, 35), content="embeddings", atol=1e-6):
    """At points and on a tile, and after the trip to a worker."""
    tile, years = grid.part(Window(1, 2, 9, 11)), None if year is None else np.full(grid.size, year)
    for scale in scales:
        source, plain = (
            pickle.loads(pickle.dumps(RasterSource(path, content, scale))),
            RasterSource(one_file, content, scale),
        )
        expected = plain.at_points(*grid.centres(), None)
        assert np.isfinite(expected).any()
        np.testing.assert_allclose(source.at_points(*grid.centres(), years), expected, atol=atol)
        wanted = np.arange(tile.size) % 4 > 0
        np.testing.assert_allclose(source.on_tile(tile, wanted, year), plain.on_tile(tile, wanted, None), atol=atol)


@pytest.fixture
def one_file(tmp_path):
    return write_raster(tmp_path / "one.tif", NEW, nodata=-128)


@pytest.mark.parametrize(
    "pattern",
    [
        "x.{name}.tif",
        "{name}_2021.tif",
        "band_{one}.tif",
        "B{zero}.TIF",
        "{zero:04d}.tiff",
        "emb_v1_{one}_10m.tif",
        "{back}_aef{name}.tif",
        "3a{back}f0c.{name}.tif",
        "{name}/tile_a12.tif",
        "a{zero:02d}.tif",
        "A{one}.tif",
    ],
)
def test_a_file_for_each_band_equals_one_file(pattern, one_file, tmp_path):
    assert_same(write_bands(tmp_path / "bands", pattern), one_file, scales=[None])


@pytest.mark.parametrize("nodata", [np.nan, -9999, 0, 5])
def test_bands_of_floats_beside_another_layer(nodata, one_file, tmp_path):
    folder = write_bands(
        tmp_path / "bands", "x.{name}.tif", np.nan_to_num(EMBEDDING.decode(NEW), nan=nodata), 0, nodata
    )
    write_raster(folder / "x.count.tif", NEW[:1])
    assert_same(folder, one_file)


def test_bands_are_known_by_their_descriptions(one_file, tmp_path):
    (folder := tmp_path / "bands").mkdir()
    for name, start in zip("dcba", range(0, 64, 16), strict=True):
        with rasterio.open(write_raster(folder / f"{name}.tif", NEW[start : start + 16]), "r+") as file:
            file.descriptions = EMBEDDING.bands[start : start + 16]
    assert_same(folder, one_file)


@pytest.mark.parametrize("pattern", ["YEAR/tileTILE/band_{one}.tif", "embYEAR_TILE.{name}.tif", "{one}_TILE_YEAR.tif"])
def test_bands_of_several_tiles_and_years(pattern, tmp_path):
    for year, codes in {"2020": OLD, "2021": NEW}.items():
        for tile, (start, end) in {"1": (0, 9), "2": (7, 16)}.items():
            write_bands(
                tmp_path / "bands", pattern.replace("YEAR", year).replace("TILE", tile), codes[..., start:end], start
            )
    assert RasterSource(tmp_path / "bands", "embeddings").years() == [2020, 2021]
    assert_same(tmp_path / "bands", write_raster(tmp_path / "old.tif", OLD), 2020, scales=[35], atol=1e-4)
    assert_same(tmp_path / "bands", write_raster(tmp_path / "new.tif", NEW), 2021, scales=[None])


@pytest.mark.parametrize(
    ("pattern", "spoil", "words"),
    [
        ("x.{name}.tif", lambda at: (at / "x.A17.tif").unlink(), "63 bands of 64. Missing: A17, after .*x.A16.tif"),
        ("x.{name}.tif", lambda at: (at / "x.A00.tif").unlink(), "Missing: A00, before"),
        ("b{one}.tif", lambda at: (at / "b18.tif").unlink(), "Missing: A17, after .*b17.tif"),
        ("x.{name}.tif", lambda at: shutil.copy(at / "x.A05.tif", at / "x.A05 (1).tif"), "A05 twice"),
        ("{zero}_{name}.tif", lambda at: (at / "6_A06.tif").rename(at / "6_A05.tif"), "A05 twice"),
        ("b{one}.tif", lambda at: write_raster(at / "b65.tif", NEW[:1]), "b65.tif there are more bands"),
        ("b{one}.tif", lambda at: write_raster(at / "b0.tif", NEW[:1]), "more bands"),
        ("{name}.tif", lambda at: write_raster(at / "A09.tif", NEW[:1, 1:]), "Missing: A09.*same grid"),
        ("{name}_2020.tif", lambda at: write_raster(at / "A00_2021.tif", NEW[:1]), "of 2021 have 1 bands"),
    ],
)
def test_a_missing_or_doubled_band_is_named(pattern, spoil, words, tmp_path):
    spoil(write_bands(tmp_path, pattern))
    with pytest.raises(InputError, match=words):
        RasterSource(tmp_path, "embeddings")


def test_a_packed_geotiff_is_unpacked(one_file, tmp_path):
    packed = np.nan_to_num(np.rint(EMBEDDING.decode(NEW) * 30_000), nan=-32768).astype(np.int16)
    with rasterio.open(write_raster(tmp_path / "packed.tif", packed, nodata=-32768), "r+") as file:
        file.scales = [1 / 30_000] * 64
    assert_same(tmp_path / "packed.tif", one_file, atol=1e-4)


def folder_of(folder, names, step, pixels=NEW[:1]):
    """Each file lies ``step`` columns east of the last."""
    for number, name in enumerate(names.split()):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        write_raster(folder / f"{name}.tif", pixels, ORIGIN @ Affine.translation(number * step, 0))
    return folder


@pytest.mark.parametrize("step", [0, 3])
@pytest.mark.parametrize(
    "names",
    [
        "aef2020 aef2021",
        "2020 2021",
        "AEF2020A AEF2021A",
        "bd2020 bd2021",
        "emb_y2020_tile3 emb_y2021_tile3",
        "2020/emb 2021/emb",
        "year=2020/part-0 year=2021/part-0",
        "export_2024/aef_2020 export_2024/aef_2021",
        "2020/x2048_y2030 2021/x2048_y2030",
        "aef2020_0_2048 aef2021_0_2048",
        "aef_2020-0000002048-0000000000 aef_2021-0000002048-0000000000",
        "aef_20200101_20201231 aef_20210101_20211231",
        "aef_2020-01-01_2021-01-01 aef_2021-01-01_2022-01-01",
        "aef_2020_20240301 aef_2021_20260301",
        "c2019ab7_2020 ef2024c1_2021",
        "emb_2020_2000m emb_2021_2000m",
    ],
)
def test_years_are_seen(names, step, tmp_path):
    assert [file.year for file in RasterSource(folder_of(tmp_path, names, step), "continuous").files] == [2020, 2021]


@pytest.mark.parametrize(
    ("names", "step", "years"),
    [
        ("west_2020 east_2021", 16, [2020, 2021]),
        ("tile_2020 tile_2021", 0, [2020, 2021]),
        ("rain_1995 rain_2005", 0, [1995, 2005]),
        ("tile_2020 tile_2021", 14, []),
        ("x2020_y5010 x2021_y5010", 3, []),
        ("x10_y2020 x10_y2021", 3, []),
        ("emb_y2020 emb_y2024", 16, []),
        ("E2020N4500 E2021N4500", 3, []),
        ("emb_2020_4500 emb_2021_4500", 14, []),
        ("emb_0_2016 emb_0_2048 emb_0_0", 16, []),
        ("emb_45.2020_9.5 emb_45.2021_9.5", 3, []),
        ("aef_2021_2016_0 aef_2021_2024_0", 16, []),
        ("3f2020ab 9c2021de", 0, []),
        ("a2020f b2021c", 0, []),
        ("550e8400-2020-41d4-a716-446655440000 550e8401-2021-41d4-a716-446655440000", 0, []),
        ("x8qq2020hkz x7rt2021mmp", 16, []),
        ("n42w094_20200615 n42w095_20210101", 16, []),
        ("aef2021_a aef2021_b", 16, []),
    ],
)
def test_the_ground_tells_years_from_other_numbers(names, step, years, tmp_path):
    assert RasterSource(folder_of(tmp_path, names, step), "continuous").years() == years


@pytest.mark.parametrize(
    ("names", "words"),
    [("aef2020 aef2021 aef", "aef.tif is of no year"), ("a_2018_of_2024 a_2019_of_2025", "of 2018 or of 2024")],
)
def test_years_in_doubt_stop_the_run(names, words, tmp_path):
    with pytest.raises(InputError, match=words):
        RasterSource(folder_of(tmp_path, names, 0, NEW), "embeddings")


def test_a_covariate_with_a_file_of_no_year_is_one_layer(tmp_path, capsys):
    assert RasterSource(folder_of(tmp_path, "rain_2020 rain_2021 sea", 0), "continuous").years() == []
    assert "sea.tif is of no year" in capsys.readouterr().err


def test_every_file_that_may_be_read_is_stamped(tmp_path):
    for name in ("a.TIF", "b.nc", "c.tiff", "notes.txt"):
        (tmp_path / name).touch()
    assert len(file_stamps(tmp_path)) == 3
