"""NetCDF gives what the same data gives in a GeoTIFF."""

from contextlib import nullcontext

import numpy as np
import pytest
import rasterio.shutil
from affine import Affine
from distributed import LocalCluster
from pyproj import CRS
from scipy.io import netcdf_file

import undermap
from tests.sources.test_band_files import GRID, NEW, OLD, assert_same, write_bands
from tests.worlds import ORIGIN, UTM, Landscape, read_layers, write_raster
from undermap.core.embedding import EMBEDDING
from undermap.core.errors import InputError
from undermap.geo.globe import WGS84
from undermap.geo.grid import Grid
from undermap.sources.covariates import open_builtin
from undermap.sources.rasters import RasterSource
from undermap.sources.regions import open_region

DEGREES = Grid(WGS84, Affine(1e-4, 0, -93.6, 0, -1e-4, 42), 12, 16)
FILL = {"_FillValue": np.int8(-128)}
YEARS = {"time": (np.array([0.0, 366]), {"units": "days since 2020-01-01"})}


def axes(grid):
    x, y = (
        grid.to_map(np.zeros(grid.width), np.arange(grid.width) + 0.5)[0],
        grid.to_map(np.arange(grid.height) + 0.5, 0)[1],
    )
    if grid.crs == WGS84:
        return {"y": (y, {"units": "degrees_north"}), "x": (x, {"units": "degrees_east"})}
    return {"y": (y, {}), "x": (x, {})}


def write_netcdf(path, variables, coordinates, order=None, mapping=None, attributes=FILL, **of_file):
    """The variables' last dimensions are time, band, y and x, unless ``order`` is a list of others."""
    with netcdf_file(path, "w") as file:

        def add(name, dimensions, values, attributes):
            for dimension, size in zip(dimensions, values.shape, strict=True):
                if dimension not in file.dimensions:
                    file.createDimension(dimension, size)
            variable = file.createVariable(name, values.dtype, dimensions)
            variable[...] = values
            variable._attributes.update(attributes)

        file._attributes.update(of_file)
        for name, (values, own) in coordinates.items():
            add(name, (name, "letter")[: values.ndim], values, own)
        if mapping:
            add("crs", ("one",), np.zeros(1, "i4"), {"crs_wkt": CRS(mapping).to_wkt("WKT1_GDAL")})
        for name, values in variables.items():
            usual = [*["time"] * ("time" in coordinates), "band"][: values.ndim - 2] + list(coordinates)[-2:]
            wanted = [dimension for dimension in order or usual if dimension in usual]
            own = attributes | ({"grid_mapping": "crs"} if mapping else {})
            add(name, tuple(wanted), values.transpose([*map(usual.index, wanted)]), own)
    return path


def geotiff(folder, pixels=NEW, grid=GRID):
    return write_raster(folder / "one.tif", pixels, grid.transform, grid.crs)


@pytest.mark.parametrize("order", ["band y x", "y x band", "y band x", "band x y", "x y band"])
@pytest.mark.parametrize("width", [12, 16, 64])
def test_a_band_dimension_may_stand_anywhere(order, width, tmp_path):
    grid, codes = Grid(UTM, ORIGIN, 12, width), Landscape(12, width).codes
    path = write_netcdf(tmp_path / "a.nc", {"embedding": codes}, axes(grid), order.split(), UTM)
    assert_same(path, geotiff(tmp_path, codes, grid), grid=grid, scales=[None])


@pytest.mark.parametrize("names", [EMBEDDING.bands, [f"emb_{band + 1}" for band in range(64)]])
def test_a_variable_for_each_band(names, tmp_path):
    variables = {"quality": OLD[0]} | dict(zip(names[::-1], NEW[::-1], strict=True))
    assert_same(write_netcdf(tmp_path / "a.nc", variables, axes(GRID), mapping=UTM), geotiff(tmp_path))


@pytest.mark.parametrize(
    ("coordinate", "long_name"),
    [
        (np.array(EMBEDDING.bands[::-1], "S").view("S1").reshape(64, 3), ""),
        (np.arange(64, 0, -1, "i4"), ""),
        (np.arange(1, 65, dtype="i4"), "{" + ",".join(EMBEDDING.bands[::-1]) + "}"),
    ],
)
def test_bands_are_taken_in_the_order_of_their_names(coordinate, long_name, tmp_path):
    coordinates, attributes = {"band": (coordinate, {})} | axes(GRID), FILL | {"long_name": long_name or "values"}
    path = write_netcdf(tmp_path / "a.nc", {"e": NEW[::-1], "count": OLD[0]}, coordinates, None, UTM, attributes)
    assert_same(path, geotiff(tmp_path), scales=[None])


@pytest.mark.parametrize(("dtype", "scale", "offset", "fill"), [("i2", 1e-4, 0.0, -32768), ("i1", 1 / 127, 0.01, 127)])
def test_packed_values_in_rows_from_the_south(dtype, scale, offset, fill, tmp_path):
    packed = np.nan_to_num(np.rint((EMBEDDING.decode(NEW) - offset) / scale), nan=fill).astype(dtype)
    attributes = {
        "scale_factor": np.float64(scale),
        "add_offset": np.float64(offset),
        "_FillValue": np.array(fill, dtype),
    }
    coordinates = axes(Grid(UTM, ORIGIN @ Affine(1, 0, 0, 0, -1, 12), 12, 16))
    path = write_netcdf(tmp_path / "a.nc", {"e": packed[:, ::-1]}, coordinates, None, UTM, attributes)
    assert_same(path, geotiff(tmp_path, np.where(packed == fill, np.nan, packed * scale + offset)))


@pytest.mark.parametrize("form", ["units", "names alone", "0 to 360", "no names", "east to west"])
def test_degrees_need_no_grid_mapping(form, tmp_path):
    (y, north), (x, east) = axes(DEGREES).values()
    coordinates = {
        "units": {"row": (y, north), "column": (x, east)},
        "names alone": {"Latitude": (y, {}), "Longitude": (x, {})},
        "0 to 360": {"lat": (y, north), "lon": (x + 360, east)},
        "no names": {"y": (y, {}), "x": (x, {})},
        "east to west": {"lat": (y, north), "lon": (x[::-1], east)},
    }[form]
    path = write_netcdf(tmp_path / "a.nc", {"e": NEW[..., :: -1 if form == "east to west" else 1]}, coordinates)
    assert_same(path, geotiff(tmp_path, grid=DEGREES), grid=DEGREES, atol=1e-5)
    assert RasterSource(path, "embeddings").files[0].grid.bounds == pytest.approx(DEGREES.bounds)


@pytest.mark.parametrize(("west", "step", "sort"), [(-180, 22.5, True), (-8, 1, True), (-8, 1, False), (172, 1, True)])
def test_longitudes_to_360_have_no_seam(west, step, sort, tmp_path):
    grid = Grid(WGS84, Affine(step, 0, west, 0, -1, 6), 12, 16)
    coordinates = axes(grid)
    lon = coordinates["x"][0] % 360
    order = np.argsort(lon) if sort else slice(None)
    path = write_netcdf(
        tmp_path / "a.nc", {"e": NEW[..., order]}, coordinates | {"x": (lon[order], coordinates["x"][1])}
    )
    assert_same(path, geotiff(tmp_path, grid=grid), grid=grid, scales=[None, step * 2e5])


@pytest.mark.parametrize("order", ["y x", "x y"])
@pytest.mark.parametrize("rank", [2, 3])
def test_a_square_with_coordinates_of_few_digits(order, rank, tmp_path):
    grid, values = Grid(WGS84, DEGREES.transform, 40, 40), np.arange(3200, dtype="f4").reshape(2, 40, 40)[: rank - 1]
    coordinates = {name: (centres.astype("f4"), own) for name, (centres, own) in axes(grid).items()}
    path = write_netcdf(
        tmp_path / "a.nc", {"v": values.squeeze()}, coordinates, ["band", *order.split()], attributes={}
    )
    with pytest.raises(InputError, match="too few digits") if (order, rank) == ("x y", 2) else nullcontext():
        assert_same(path, geotiff(tmp_path, values, grid), grid=grid, scales=[None], content="continuous")


@pytest.mark.parametrize("order", ["y x", "x y"])
@pytest.mark.parametrize(("rank", "north"), [(2, 42), (3, 42), (3, 0)])
@pytest.mark.parametrize("west", [0, -94])
def test_a_square_in_longitudes_to_360(order, rank, north, west, tmp_path):
    grid = Grid(WGS84, Affine(0.25, 0, west, 0, 0.25, north), 12, 12)
    values, coordinates = NEW[: rank - 1, :, 4:].astype("f4"), axes(grid)
    coordinates["x"][0][:] %= 360
    path = write_netcdf(tmp_path / "a.nc", {"v": values.squeeze()}, coordinates, [*order.split(), "band"], None, {})
    assert_same(path, geotiff(tmp_path, values, grid), grid=grid, scales=[None], content="continuous")


def test_kilometres_and_a_system_named_by_the_file(tmp_path):
    coordinates = {name: (centres / 1000, {"units": "km"}) for name, (centres, _) in axes(GRID).items()}
    assert_same(write_netcdf(tmp_path / "a.nc", {"e": NEW}, coordinates, crs=UTM), geotiff(tmp_path))


@pytest.mark.parametrize(
    ("values", "attributes", "order"),
    [
        ((0, 366), {"units": "days since 2020-01-01 00:00:00"}, "time band y x"),
        ((1577836800, 1609459200), {"units": "seconds since 1970-1-1"}, "y x band time"),
        ((7300, 7665), {"units": "days since 2000-01-01", "calendar": "noleap"}, "band time x y"),
        ((6, 18), {"units": "months since 2020-01-01"}, "time y x band"),
        ((2020, 2021), {}, "time band y x"),
    ],
)
def test_time_gives_annual_layers(values, attributes, order, tmp_path):
    coordinates = {"time": (np.array(values, "i4"), attributes)} | axes(GRID)
    path = write_netcdf(tmp_path / "a.nc", {"e": np.stack([OLD, NEW])}, coordinates, order.split(), UTM)
    assert RasterSource(path, "embeddings").years() == [2020, 2021]
    assert_same(path, geotiff(tmp_path, OLD), 2020, scales=[35])
    assert_same(path, geotiff(tmp_path), 2021, scales=[None])


def test_a_folder_takes_its_years_from_time_or_from_names(tmp_path):
    for number, (name, codes) in enumerate({"aef2020": OLD, "aef2021": NEW}.items()):
        for folder in ("timed", "named"):
            (tmp_path / folder).mkdir(exist_ok=True)
        time = {"time": (YEARS["time"][0][[number]], YEARS["time"][1])}
        write_netcdf(tmp_path / f"timed/{'ba'[number]}.nc", {"e": codes[None]}, time | axes(GRID), mapping=UTM)
        write_netcdf(tmp_path / f"named/{name}.nc", {"e": codes}, axes(GRID), mapping=UTM)
    for folder in ("timed", "named"):
        assert_same(tmp_path / folder, geotiff(tmp_path, OLD), 2020, scales=[None])
    assert RasterSource(tmp_path / "timed/a.nc", "embeddings").years() == []


def test_what_gdal_writes(tmp_path):
    rasterio.shutil.copy(geotiff(tmp_path, EMBEDDING.decode(NEW)), tmp_path / "a.nc", "netCDF", format="NC4")
    assert_same(tmp_path / "a.nc", tmp_path / "one.tif", scales=[None])


@pytest.mark.parametrize(
    ("variables", "coordinates", "words"),
    [
        (dict(zip(EMBEDDING.bands[:-1], NEW, strict=False)), {}, "Missing: A63"),
        ({"e": NEW[:63]}, {}, "63 bands"),
        ({"e": np.vstack([NEW, OLD])}, {}, "more bands"),
        ({"e": NEW, "spread": OLD}, {}, r"A00 twice: in .*:e \(band 1\) and in .*:spread"),
        ({"e": NEW}, {"band": (np.maximum(np.arange(64, dtype="i4"), 1), {})}, "A00 twice"),
        ({"e": np.stack([OLD, NEW])}, {"time": (np.array([0.0, 31]), YEARS["time"][1])}, "twice.*for each year"),
        ({"rain": NEW[0]}, {}, "has 1 bands"),
        ({"e": NEW}, {"y": (np.arange(12.0) ** 2, {}), "x": axes(GRID)["x"]}, "y of .* not evenly spaced"),
    ],
)
def test_a_file_that_is_not_embeddings_is_explained(variables, coordinates, words, tmp_path):
    coordinates = coordinates if "y" in coordinates else coordinates | axes(GRID)
    with pytest.raises(InputError, match=words):
        RasterSource(write_netcdf(tmp_path / "a.nc", variables, coordinates, mapping=UTM), "embeddings")


def test_metres_of_no_system_and_a_cut_file_are_refused(tmp_path):
    with pytest.raises(InputError, match="coordinate system"):
        RasterSource(write_netcdf(tmp_path / "a.nc", {"e": NEW}, axes(GRID)), "embeddings")
    (tmp_path / "b.nc").write_bytes(write_netcdf(tmp_path / "a.nc", {"e": NEW}, axes(DEGREES)).read_bytes()[:-2000])
    with pytest.raises(InputError, match="cut short"):
        RasterSource(tmp_path / "b.nc", "embeddings")


def test_covariates_are_named_by_their_variables(tmp_path):
    values = np.arange(3 * GRID.size, dtype="i2").reshape(3, 12, 16)
    attributes = {
        "scale_factor": np.float64(0.5),
        "valid_range": np.array([3, 500], "i2"),
        "missing_value": np.int16(9),
    }
    variables = {"rain": values[:2], "clay": values[2]}
    path = write_netcdf(tmp_path / "site.nc", variables, YEARS | axes(GRID), ["x", "y", "time"], UTM, attributes)
    expected = np.where((values < 3) | (values > 500) | (values == 9), np.nan, values / 2)
    assert RasterSource(path, "continuous").names == ("rain", "clay")
    assert_same(path, geotiff(tmp_path, expected[[0, 2]]), 2020, content="continuous")
    clay = RasterSource(path, "continuous", name="clay")
    assert (clay.names, clay.years()) == (("clay",), [])
    np.testing.assert_array_equal(clay.at_points(*GRID.centres(), None).ravel(), expected[2].ravel())


def test_months_are_bands(tmp_path):
    time = {"time": (np.array([0.0, 31]), YEARS["time"][1])}
    path = write_netcdf(tmp_path / "rain.nc", {"pr": NEW[:2]}, time | axes(GRID), mapping=UTM)
    assert RasterSource(path, "continuous").names == ("rain_1", "rain_2")


def test_a_mask_a_region_classes_and_a_dem(tmp_path):
    land, box = (np.arange(GRID.size) % 3).astype("i1").reshape(12, 16), "-94,41,-93,43"
    path = write_netcdf(tmp_path / "a.nc", {"height": NEW[0], "land": land}, axes(GRID), mapping=UTM)
    assert np.array_equal(open_region(path).on_tile(GRID), NEW[0].ravel() != -128)
    for read in (
        lambda: open_region(box, path).on_tile(GRID),
        lambda: RasterSource(path, "classes"),
        lambda: open_builtin(["elevation"], scale=None, dem=str(path))[0].at_points(*GRID.centres(), None),
    ):
        with pytest.raises(InputError, match=r"several variables \(height, land\)"):
            read()
    path = path.rename(tmp_path / "land.nc")
    assert np.array_equal(open_region(box, path).on_tile(GRID), land.ravel() != 0)
    heights = open_builtin(["elevation"], scale=None, dem=str(path))[0].at_points(*GRID.centres(), None)
    np.testing.assert_allclose(heights.ravel(), land.ravel(), atol=1e-3)


def test_maps_and_saved_models_agree_on_threads_and_workers(tmp_path):
    land = Landscape(30, 40)
    south_up = axes(Grid(UTM, ORIGIN @ Affine(1, 0, 0, 0, -1, 30), 30, 40))
    forms = [
        land.write(tmp_path / "one.tif"),
        write_bands(tmp_path / "bands", "x.{name}.tif", land.codes),
        write_netcdf(tmp_path / "a.nc", {"e": land.codes[:, ::-1]}, south_up, ["y", "x", "band"], UTM),
    ]
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with LocalCluster(n_workers=1, threads_per_worker=2, **local) as cluster:
        for number, form in enumerate(forms):
            run = tmp_path / f"run{number}"
            undermap.make_map(land.samples(40), "y", embeddings=form, learner="linear", out=run)
            undermap.predict(run, run / "again.tif", scheduler=cluster.scheduler_address)
            for name in ("map.tif", "again.tif"):
                np.testing.assert_equal(read_layers(run / name), read_layers(tmp_path / "run0/map.tif"))
