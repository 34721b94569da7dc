"""The real client under its own test harness, answered from the same pixels as the archive's replica."""

import pickle
from types import SimpleNamespace

import ee
import numpy as np
import pytest
from ee import apitestcase
from numpy.testing import assert_allclose

from tests.replicas.archive import plain_level, standard_archive, standard_patches
from tests.replicas.earthengine import EarthEngine
from tests.replicas.layout import FILES
from undermap.core.errors import InputError, ServiceError
from undermap.geo.grid import Grid
from undermap.sources.archive.source import ArchiveSource
from undermap.sources.earthengine import EarthEngineSource, check_earth_engine


@pytest.fixture
def replica(data, tmp_path_factory):
    return standard_archive(data, tmp_path_factory)


@pytest.fixture
def service(data, replica, monkeypatch):
    def pixels(year, epsg, metres, x, y):
        patches = [patch for patch in standard_patches(data).values() if patch[:2] == (year, epsg)]
        found = [plain_level(replica, patch, round(np.log2(metres / 10))) for patch in patches]
        stored = np.vstack([*found, np.full(66, np.nan)])
        row_at = {tuple(centre): row for row, centre in enumerate(stored[:, :2].tolist())}
        return stored[[row_at.get(centre, -1) for centre in zip(x.tolist(), y.tolist(), strict=True)], 2:]

    harness, http = apitestcase.ApiTestCase(), EarthEngine(pixels, [2024, 2023])
    harness.setUp()
    ee.data.computeValue = harness.old_compute_value
    monkeypatch.setattr("googleapiclient.http.random", SimpleNamespace(random=lambda: 0.0))
    with apitestcase.UsingCloudApi(mock_http=http):
        yield http
    harness.tearDown()


@pytest.mark.parametrize("scale", [10, 1000])
def test_points_equal_the_archives_though_masked_ones_are_dropped(data, replica, service, scale):
    patches = [standard_patches(data)[name] for name in ("earlier", "west", "south", "overhang")]
    lon, lat = np.hstack([*(patch.random_points(150) for patch in patches), [[-30.0], [10.0]]])
    years = np.where(np.arange(len(lon)) < 150, 2023, 2024)
    source, service.refusals = pickle.loads(pickle.dumps(EarthEngineSource(scale))), [429, 503]
    assert source.years() == [2023, 2024]
    assert source.download_bytes(lon, lat, years) > 0
    values = source.at_points(lon, lat, years)
    assert np.isnan(values[:150]).any() or scale > 10
    assert_allclose(values, ArchiveSource(scale, str(replica / FILES)).at_points(lon, lat, years), atol=1e-6)
    assert set(service.calls) == {"compute", "computeFeatures"}

    service.calls.clear()
    assert source.download_bytes(lon, lat, years) == 0
    assert EarthEngineSource(scale).at_points(lon, lat, years).tobytes() == values.tobytes()
    assert not service.calls


def test_a_tile_is_fetched_as_pixels(data, replica, service):
    _, south, east, _ = standard_patches(data)["corner"].bounds
    tile = Grid.covering((east - 1200, south + 300, east, south + 900), "EPSG:32616", 10)
    wanted, source = np.ones(tile.size, bool), EarthEngineSource(10)
    assert source.grid_download_bytes([tile], 2024) == tile.size * 64 * 4
    values = source.on_tile(tile, wanted, 2024)
    assert np.isnan(values[:, 0]).mean() == 0.5
    assert_allclose(values, ArchiveSource(10, str(replica / FILES)).on_tile(tile, wanted, 2024), atol=1e-7)
    assert set(service.calls) == {"compute", "computePixels"}


def test_a_refusal_that_lasts_is_an_error(service):
    service.refusals = [429] * 10
    with pytest.raises(ServiceError, match="Too many requests"):
        EarthEngineSource(10).years()


def test_the_check_compares_the_known_pixel(service):
    assert "matches" in check_earth_engine()
    service.pixels = lambda *_: np.zeros((1, 64))
    with pytest.raises(ServiceError, match="known pixel"):
        check_earth_engine()


def test_a_missing_or_refused_sign_in_is_explained(tmp_path, monkeypatch, closed_port):
    def refuse(url, **_):
        raise ee.EEException(f"no project at {url}")

    monkeypatch.setattr(ee, "Initialize", refuse)
    monkeypatch.setattr(ee.oauth, "get_credentials_path", lambda: tmp_path / "credentials")
    monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS", raising=False)
    with pytest.raises(InputError, match=r"not signed in.*earthengine authenticate"):
        EarthEngineSource(10).years()
    (tmp_path / "credentials").touch()
    with pytest.raises(InputError, match=f"no project at {closed_port}.*set_project"):
        EarthEngineSource(10).years()
