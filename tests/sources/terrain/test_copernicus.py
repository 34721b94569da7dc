"""Terrain from a replica of the Copernicus bucket, at the corner where its tiles change width."""

import pickle

import numpy as np
import pytest
from pyproj import Transformer

from tests.replicas.dem import write_bucket
from tests.replicas.server import Server
from undermap.core.errors import ServiceError
from undermap.sources.covariates import open_builtin
from undermap.sources.terrain.source import Terrain

LOCAL = Transformer.from_crs("EPSG:4326", "+proj=aeqd +lat_0=70 +lon_0=180 +datum=WGS84", always_xy=True)


def plane(lon, lat):
    east, north = LOCAL.transform(lon, lat)
    return 2000 + 0.03 * east - 0.04 * north


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bucket")
    write_bucket(folder, [(69, 179), (70, 179), (69, -180), (70, -180)], plane, (-180, 69.96, 180, 70.04))
    return folder


@pytest.fixture
def bucket(folder, monkeypatch):
    with Server(folder) as server:
        monkeypatch.setenv("UNDERMAP_DEM", server.url)
        yield server


def values(names, lon, lat, scale=None):
    source = pickle.loads(pickle.dumps(open_builtin(names, scale=scale, dem=None)[0]))
    return source.at_points(np.array(lon, dtype=float), np.array(lat, dtype=float), None)


def around_the_corner():
    lon, lat = np.meshgrid(np.linspace(-0.002, 0.002, 21), np.linspace(69.999, 70.001, 21))
    return lon.ravel() % 360 - 180, lat.ravel()


@pytest.mark.parametrize("scale", [None, 100, 1000])
def test_no_seam_across_tiles_widths_or_the_antimeridian(bucket, scale):
    lon, lat = around_the_corner()
    elevation, slope, aspect = values(["elevation", "slope", "aspect"], lon, lat, scale).T
    np.testing.assert_allclose(elevation, plane(lon, lat), atol=1.1)
    np.testing.assert_allclose(slope, 0.05, rtol=0.02)
    np.testing.assert_allclose(aspect, np.degrees(np.arctan2(-3, 4)) + 360, atol=1.5)


def test_elevation_is_that_of_the_pixel_centred_on_the_place(bucket):
    lon, lat = np.array([179.5, 179.5, -179.75]), np.array([70.0, 70.01, 69.99])
    np.testing.assert_allclose(values(["elevation"], lon, lat)[:, 0], plane(lon, lat), atol=1e-3)


def test_overviews_cost_less_and_nothing_is_fetched_twice(bucket):
    values(["slope", "twi"], *around_the_corner())
    fine = bucket.bytes_sent
    reads = [(request.path, request.headers["range"]) for request in bucket.log]
    assert len(reads) == len(set(reads))
    bucket.reset()
    values(["slope", "twi"], *around_the_corner())
    assert bucket.requests == 0
    values(["slope"], *around_the_corner(), scale=1000)
    assert 0 < bucket.bytes_sent < fine / 4


def test_the_download_is_estimated_until_it_is_cached(bucket):
    (source,) = open_builtin(["slope"], scale=None, dem=None)
    places = np.array([179.5, 179.501, 179.9]), np.full(3, 70.01), None
    assert source.download_bytes(*places) == 2 * 1024**2 * 2.5
    source.at_points(*places)
    assert source.download_bytes(*places) == 0


def test_sea_is_zero_and_withheld_land_is_missing(bucket):
    np.testing.assert_array_equal(values(["elevation", "slope"], [-30.2, 44.5], [40.1, 40.2]), [[0, 0], [np.nan] * 2])


def test_a_listed_tile_that_fails_is_an_error_and_never_sea(bucket):
    bucket.route = lambda request: (404, b"") if request.path.endswith(".tif") else None
    with pytest.raises(ServiceError, match="does not exist"):
        values(["slope"], [179.5], [70.01])


def test_the_check(bucket, closed_port, monkeypatch):
    assert Terrain.services()[0].check()
    assert bucket.bytes_sent <= 256
    monkeypatch.setenv("UNDERMAP_DEM", closed_port)
    with pytest.raises(ServiceError):
        Terrain.services()[0].check()
