"""The archive source against plain reads of the replica by rasterio and zarr."""

import pickle
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import rasterio
import tifffile
import zarr
from affine import Affine
from numpy.testing import assert_allclose, assert_array_equal

from tests.replicas.archive import decoded, endless_archive, plain_level, services, standard_archive, standard_patches
from tests.replicas.layout import FILES, MOSAIC, MOSAIC_NORTH, MOSAIC_PIXEL, Tile, project, write_index
from tests.replicas.server import Server, garbled
from undermap.core.cache import disk_cache
from undermap.core.errors import InputError, ServiceError
from undermap.geo.grid import Grid
from undermap.sources.archive.source import ArchiveSource
from undermap.sources.embeddings import is_rasters

pytestmark = pytest.mark.usefixtures("quick_failures")


@pytest.fixture
def quick_failures(monkeypatch):
    monkeypatch.setattr("undermap.sources.remote._LONGEST_WAIT_SECONDS", 0.001)


@pytest.fixture
def replica(data, tmp_path_factory):
    return standard_archive(data, tmp_path_factory)


@pytest.fixture
def patches(data):
    return standard_patches(data)


@pytest.fixture
def server(replica):
    with Server(replica, stall=0.05) as running:
        running.root = f"{running.url}/{FILES}"
        yield running


def everywhere(patches, count):
    places = [patch.random_points(count) for patch in patches.values()]
    return *np.hstack(places), np.repeat([patch.year for patch in patches.values()], count)


def owner(lon, lat):
    return np.where(lat < 0, 32701, 32601) + (lon + 180) // 6


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


@pytest.mark.parametrize("name", ["corner", "earlier", "west", "east", "north", "south", "fiji", "overhang", "known"])
def test_a_point_gets_the_pixel_that_rasterio_reads(replica, patches, server, name):
    patch = patches[name]
    lon, lat = patch.random_points(200)
    if name not in ("fiji", "overhang"):
        lon, lat = np.array([lon, lat])[:, owner(lon, lat) == patch.epsg]
    x, y = project(lon, lat, 4326, patch.epsg)
    pixels = plain_level(replica, patch, 0)
    row_at = {tuple(cell): row for row, cell in enumerate((pixels[:, :2] // 10).tolist())}
    rows = np.array([row_at.get(cell, -1) for cell in zip(x // 10, y // 10, strict=True)])
    expected = np.where(rows[:, None] < 0, np.nan, pixels[rows, 2:])
    source = ArchiveSource(10, server.root)
    assert_array_equal(source.at_points(lon, lat, np.full(len(lon), patch.year)), np.float32(expected))
    assert source.describe() == {"kind": "archive", "root": server.root, "scale": 10, "routes": ["files"]}


@pytest.mark.parametrize(("scale", "level"), [(15, 0), (40, 2), (250, 4), (1000, 6), (5000, 8)])
def test_a_square_is_the_area_weighted_mean_of_its_level(replica, patches, scale, level):
    patch, pixel = patches["corner"], 10 * 2**level
    lon, lat = np.hstack([patch.random_points(12), project([336_161.0], [4_751_358.0], 32616, 4326)])
    pixels, expected = plain_level(replica, patch, level), []
    for place in np.transpose(project(lon, lat, 4326, patch.epsg)):
        overlap = np.minimum(pixels[:, :2] + pixel / 2, place + scale / 2) - np.maximum(
            pixels[:, :2] - pixel / 2, place - scale / 2
        )
        expected.append(overlap.clip(0).prod(axis=1) @ pixels[:, 2:])
    with np.errstate(invalid="ignore"):
        expected = unit(np.array(expected))
    assert_allclose(ArchiveSource(scale, str(replica / FILES)).at_points(lon, lat, None), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("names", "lon", "lat", "tolerance"),
    [
        (("west", "east"), -90.002, 44.3, 1e-3),
        (("west", "east"), -89.9985, 44.302, 1e-3),
        (("north", "south"), 33.092, -0.001, 1e-3),
        (("fiji",), -179.999, -16.8, 1e-3),
    ],
)
def test_ground_across_a_zone_edge_counts_once_from_its_owner(replica, patches, names, lon, lat, tolerance):
    """The truth is the mean over a fine lattice of points, each looked up in the zone that owns it."""
    offsets = (np.arange(320) + 0.5) * 2 - 320
    sums = {}
    for patch in (patches[name] for name in names):
        x, y = project(lon, lat, 4326, patch.epsg)
        x, y = (along.ravel() for along in np.meshgrid(x + offsets, y + offsets))
        owned = owner(*project(x, y, patch.epsg, 4326)) == patch.epsg if len(names) > 1 else x > 0
        weight_of = Counter(zip((x[owned] - 500_000) // 640, y[owned] // 640, strict=True))
        pixels = plain_level(replica, patch, 6)
        sums[patch.epsg] = (
            np.array([weight_of[(east - 500_000) // 640, north // 640] for east, north in pixels[:, :2]])
            @ pixels[:, 2:]
        )
    [found] = ArchiveSource(640, str(replica / FILES)).at_points(np.array([lon]), np.array([lat]), None)
    assert_allclose(found, unit(sum(sums.values())), atol=tolerance)
    assert len(names) == 1 or all(np.abs(found - unit(part)).max() > 5 * tolerance for part in sums.values())


@pytest.mark.parametrize("scale", [10, 30, 1000])
@pytest.mark.parametrize(
    ("name", "crs", "step"),
    [
        ("corner", "EPSG:32616", 10),
        ("corner", "EPSG:32616", 60),
        ("east", "EPSG:32616", 40),
        ("west", "EPSG:5070", 70),
        ("south", "EPSG:32736", 20),
    ],
)
def test_a_tile_equals_its_points(replica, patches, name, crs, step, scale):
    west, south, east, north = patches[name].bounds
    x, y = project((west + east) / 2, (south + north) / 2, patches[name].epsg, crs)
    tile = Grid.covering((x - 30 * step, y - 20 * step, x + 35 * step, y + 20 * step), crs, step)
    wanted = np.random.default_rng(0).random(tile.size) < 0.8
    source = pickle.loads(pickle.dumps(ArchiveSource(scale, str(replica / FILES))))
    lon, lat = tile.centres()
    values = source.on_tile(tile, wanted, 2024)
    assert np.isfinite(values).mean() > 0.4
    assert_allclose(values, source.at_points(lon[wanted], lat[wanted], None), atol=1e-7)
    assert source.on_tile(tile, np.zeros(tile.size, bool), 2024).shape == (0, 64)


def test_scattered_points_get_what_zarr_reads_from_the_mosaic(replica, patches, server):
    lon, lat, years = everywhere(patches, 6)
    array = zarr.open_array(replica / MOSAIC / "embeddings", mode="r")
    cells = zip(years - 2023, (MOSAIC_NORTH - lat) // MOSAIC_PIXEL, (lon + 180) // MOSAIC_PIXEL, strict=True)
    plain = np.float32([decoded(array[layer, :, int(row), int(column)]) for layer, row, column in cells])
    source = ArchiveSource(10, server.root)
    values, in_mosaic = source.at_points(lon, lat, years), np.isfinite(plain[:, 0])
    assert 0.7 < in_mosaic.mean() < 1
    assert_array_equal(values[in_mosaic], plain[in_mosaic])
    from_files = ArchiveSource(10, str(replica / FILES)).at_points(lon, lat, years)
    assert_array_equal(values[~in_mosaic], from_files[~in_mosaic])
    assert source.describe()["routes"] == ["files", "mosaic"]


def test_an_archive_without_a_mosaic_uses_its_files_and_no_other_host(replica, patches, server, monkeypatch):
    server.route = lambda request: (404, b"") if MOSAIC in request.path else None
    places = everywhere(patches, 3)
    with Server(replica) as public:
        for name, url in services(public.url).items():
            monkeypatch.setenv(name, url)
        values = ArchiveSource(10, server.root).at_points(*places)
        server.reset()
        ArchiveSource(10, server.root).at_points(*places)
    assert public.requests == server.requests == 0
    assert_array_equal(values, ArchiveSource(10, str(replica / FILES)).at_points(*places))


@pytest.mark.parametrize("scale", [10, 1000])
def test_faults_a_warm_cache_and_a_damaged_one_change_nothing(patches, server, scale, monkeypatch, tmp_path):
    places = everywhere(patches, 2)
    clean = ArchiveSource(scale, server.root).at_points(*places).tobytes()
    monkeypatch.setenv("UNDERMAP_CACHE", str(tmp_path))
    server.fault_rate = 0.2
    assert ArchiveSource(scale, server.root).at_points(*places).tobytes() == clean
    assert server.faults_made.total() > 3

    server.reset()
    source = ArchiveSource(scale, server.root)
    assert source.download_bytes(*places) == 0
    assert source.at_points(*places).tobytes() == clean
    assert server.requests == 0

    for path in disk_cache().folder.rglob("*.entry"):
        path.write_bytes(path.read_bytes()[:-1])
    assert ArchiveSource(scale, server.root).at_points(*places).tobytes() == clean


@pytest.mark.parametrize(("scale", "failing", "status"), [(1000, "/16N/", 503), (1000, "/16N/", 404)])
def test_a_read_that_keeps_failing_is_an_error_and_the_rest_is_kept(patches, server, scale, failing, status):
    places = everywhere(patches, 2)
    server.route = lambda request: (status, b"") if failing in request.path else None
    with pytest.raises(ServiceError, match=failing):
        ArchiveSource(scale, server.root).at_points(*places)
    done = {(request.path, request.headers["range"]) for request in server.log if failing not in request.path}
    server.route = None
    server.reset()
    ArchiveSource(scale, server.root).at_points(*places)
    assert not done & {(request.path, request.headers["range"]) for request in server.log}


@pytest.mark.parametrize("fault", ["503", "garbled", "chunk gone"])
def test_a_failed_shard_falls_back_to_the_files_and_is_not_remembered(replica, patches, server, fault, capsys):
    lon, lat, years = everywhere(patches, 3)

    def route(request):
        if "/c/1/" not in request.path:
            return None
        if fault == "chunk gone":
            return None if "=-" in request.headers["range"] else (404, b"")
        return (503, b"") if fault == "503" else garbled(server, request, "page")

    server.route = route
    values = (source := ArchiveSource(10, server.root)).at_points(lon, lat, years)
    exact = ArchiveSource(10, str(replica / FILES)).at_points(lon, lat, years)
    assert_array_equal(values[years == 2024], exact[years == 2024])
    assert "files" in source.describe()["routes"]
    assert capsys.readouterr().err.count("where its mosaic fails") == 1
    server.route = None
    server.reset()
    ArchiveSource(10, server.root).at_points(lon, lat, years)
    assert any("/c/1/" in request.path for request in server.log)


@pytest.mark.parametrize("dies_after", [0, 3])
def test_the_second_host_takes_over_though_its_bytes_lie_elsewhere(
    replica, patches, server, monkeypatch, dies_after, tmp_path
):
    shutil.copytree(replica / FILES, tmp_path / "copy")
    for path in tmp_path.rglob("2024/16N/*.tiff"):
        size = path.stat().st_size
        path.write_bytes(path.read_bytes() * 2)
        with tifffile.TiffFile(path, mode="r+") as file:
            offsets = file.pages[6].tags["TileOffsets"]
            offsets.overwrite([offset + size for offset in offsets.value])
    server.route = lambda request: (500, b"") if server.requests > dies_after else None
    lon, lat = patches["corner"].random_points(20)
    with Server(tmp_path / "copy") as second:
        monkeypatch.setenv("UNDERMAP_ARCHIVE", server.root)
        monkeypatch.setenv("UNDERMAP_ARCHIVE_FALLBACK", second.url)
        values = ArchiveSource(1000).at_points(lon, lat, None)
    assert_array_equal(values, ArchiveSource(1000, str(replica / FILES)).at_points(lon, lat, None))
    server.reset()
    assert_array_equal(ArchiveSource(1000).at_points(lon, lat, None), values)
    assert server.requests == 0


def test_a_region_at_1_km_takes_two_requests_a_file_and_about_the_stated_bytes(data, tmp_path):
    with Server(tmp_path, route=endless_archive(tmp_path, data, (-93, 41, -88, 44))) as server:
        source = ArchiveSource(1000, f"{server.url}/{FILES}")
        grid = Grid.covering((330e3, 2100e3, 590e3, 2300e3), "EPSG:5070", 1000)
        tiles = [grid.part(window) for window in grid.windows(64)]
        stated = source.grid_download_bytes(tiles, 2024)
        before = server.bytes_sent
        with ThreadPoolExecutor(4) as pool:
            values = list(pool.map(lambda tile: source.on_tile(tile, np.ones(tile.size, bool), 2024), tiles))
        assert_allclose(np.linalg.norm(np.vstack(values), axis=1), 1, atol=1e-5)
        assert set(Counter(request.path for request in server.log if request.path.endswith("tiff")).values()) == {2}
        assert stated == pytest.approx(server.bytes_sent - before, rel=0.2)
        assert source.grid_download_bytes(tiles, 2024) == 0

        fine, sparse = ArchiveSource(10, f"{server.url}/{FILES}"), Grid.covering(grid.bounds, grid.crs, 100_000)
        assert fine.grid_download_bytes(tiles, 2024) > 260 * 200 / 10.24**2 * 28e6
        stated, before = fine.grid_download_bytes([sparse], 2024), server.bytes_sent
        fine.on_tile(sparse, np.ones(sparse.size, bool), 2024)
        assert fine.describe()["routes"] == ["mosaic"]
        # Pixels drawn at random pack less well than real neighbours do.
        assert 0.5 < stated / (server.bytes_sent - before) < 1


def write_with_gdal(folder, patch, *, north_up=False, **options):
    tile = Tile(2024, patch.epsg, patch.west, patch.south)
    write_index(folder, [tile])
    path = folder / FILES / tile.path
    path.parent.mkdir(parents=True)
    transform = (
        Affine(10, 0, patch.west, 0, -10, patch.bounds[3])
        if north_up
        else Affine(10, 0, patch.west, 0, 10, patch.south)
    )
    profile = {
        "driver": "GTiff",
        "count": 64,
        "dtype": "int8",
        "nodata": -128,
        "crs": patch.epsg,
        "transform": transform,
    }
    profile |= {"height": 100, "width": 100, "tiled": True, "blockxsize": 32, "blockysize": 48}
    with rasterio.open(
        path, "w", **profile | {"interleave": "band", "compress": "zstd", "zstd_level": 1} | options
    ) as file:
        file.write(patch.codes[:, ::-1] if north_up else patch.codes)
    return path


@pytest.mark.parametrize("north_up", [False, True])
def test_the_layout_is_read_from_the_file(patches, tmp_path, north_up):
    patch = patches["overhang"]
    path = write_with_gdal(tmp_path, patch, north_up=north_up)
    lon, lat = patch.random_points(50)
    with rasterio.open(path) as file:
        expected = decoded(np.array(list(file.sample(zip(*project(lon, lat, 4326, patch.epsg), strict=True)))))
    assert_array_equal(ArchiveSource(10, str(tmp_path / FILES)).at_points(lon, lat, None), np.float32(expected))
    whole = ArchiveSource(4000, str(tmp_path / FILES)).at_points(lon[:1], lat[:1], None)
    assert_allclose(whole[0], unit(decoded(patch.codes).sum(axis=(1, 2))), atol=1e-6)


@pytest.mark.parametrize(
    ("options", "damage", "message"),
    [
        ({"predictor": 2}, lambda data: data, "not stored as"),
        ({"interleave": "pixel"}, lambda data: data, "not stored as"),
        ({}, lambda data: b"<html>Sign in</html>", "no GeoTIFF"),
        ({}, lambda data: data[:100], "damaged"),
        ({}, lambda data: data[:-20_000], "cut short"),
        ({}, lambda data: data[:-20_000] + bytes(20_000), "damaged"),
    ],
)
def test_a_file_that_cannot_be_read_is_named(patches, tmp_path, options, damage, message):
    path = write_with_gdal(tmp_path, patches["overhang"], **options)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises((InputError, ServiceError), match=f"{path.name}.*{message}"):
        ArchiveSource(10, str(tmp_path / FILES)).at_points(*patches["overhang"].random_points(50), None)


def test_only_the_wanted_columns_of_a_large_index_are_fetched(data, tmp_path):
    frame = pd.read_csv(data / "embeddings" / "official_index_row.csv").loc[[0] * 3000]
    generator = np.random.default_rng(0)
    frame = frame.assign(year=np.repeat([2017, 2019, 2025], 1000), geom=[generator.bytes(2000) for _ in range(3000)])
    frame.to_parquet(tmp_path / "aef_index.parquet", row_group_size=700)
    with Server(tmp_path) as server:
        assert ArchiveSource(10, server.url).years() == [2017, 2019, 2025]
    assert server.bytes_sent < 0.1 * (tmp_path / "aef_index.parquet").stat().st_size


def test_what_the_user_can_mend_is_named(replica, server, tmp_path):
    with pytest.raises(InputError, match=r"2016.*2023, 2024"):
        ArchiveSource(10, server.root).at_points(np.zeros(2), np.zeros(2), np.array([2024, 2016]))
    with pytest.raises(InputError, match=r"holds no aef_index\.parquet"):
        ArchiveSource(10, server.url).years()
    with pytest.raises(InputError, match="https://"):
        ArchiveSource(10, "s3://bucket/annual")
    with pytest.raises(InputError, match="--scale"):
        ArchiveSource(float("nan"), server.root)
    for write in (pd.DataFrame({"year": [2024]}).to_parquet, lambda path: path.write_text("year,path")):
        write(tmp_path / "aef_index.parquet")
        with pytest.raises(InputError, match="not an archive's index"):
            ArchiveSource(10, str(tmp_path)).years()
    specs = [server.root, str(replica / FILES), str(replica), "earthengine"]
    assert [is_rasters(spec) for spec in specs] == [False, False, True, False]


@pytest.mark.parametrize("scale", [10, 1000, 200_000])
def test_places_with_no_file_cost_no_request(server, scale):
    source = ArchiveSource(scale, server.root)
    source.years()
    server.reset()
    lon, lat = np.array([[-30, 180, 0, np.inf, 359.0], [10, 90, -90, np.inf, 0.0]])
    assert np.isnan(source.at_points(lon, lat, None)).all()
    assert source.at_points(lon[:0], lat[:0], None).shape == (0, 64)
    assert server.requests == 0
