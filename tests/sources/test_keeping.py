"""Wrong bytes of the right length, from a host or already in the cache, for every client that caches."""

import subprocess
import sys

import numpy as np
import pytest

from tests.replicas.archive import standard_archive, standard_patches
from tests.replicas.dem import write_bucket
from tests.replicas.layout import FILES
from tests.replicas.server import GARBLINGS, Server, garbled
from tests.replicas.stac import NORTH, WEST, Catalogues, to_lonlat
from undermap.core.cache import DiskCache, disk_cache
from undermap.core.errors import ServiceError
from undermap.sources.archive.source import ArchiveSource
from undermap.sources.covariates import open_builtin
from undermap.sources.regions import STATES, open_region


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    return write_bucket(tmp_path_factory.mktemp("dem"), [(86, 10)], lambda lon, lat: lon + lat, (10, 86.4, 11, 86.6))


@pytest.fixture(params=["files", "mosaic", "dem", "imagery", "census"])
def client(request, data, tmp_path, tmp_path_factory, monkeypatch):
    """A server, and a function that reads from it as a new run would."""
    if request.param == "imagery":
        catalogues = Catalogues(data, tmp_path, block=64).add_sentinel1()
        del catalogues.items["planetary"][6:]
        place = *to_lonlat(np.array([WEST + 50.0]), np.array([NORTH - 50.0])), np.array([2017])
        with catalogues.serving(monkeypatch.setenv) as server:
            yield server, lambda: open_builtin(["S1_VV"], scale=None, dem=None)[0].at_points(*place)
        return
    with Server(tmp_path) as server:
        if request.param == "census":
            (tmp_path / STATES).parent.mkdir(parents=True)
            (tmp_path / STATES).write_bytes((data / "boundaries" / "us_states.zip").read_bytes())
            monkeypatch.setenv("UNDERMAP_CENSUS", server.url)
            yield server, lambda: np.array(open_region("conus").areas[0].geometry.area)
        elif request.param == "dem":
            server.folder, place = request.getfixturevalue("bucket"), (np.array([10.5]), np.array([86.5]), None)
            monkeypatch.setenv("UNDERMAP_DEM", server.url)
            yield server, lambda: open_builtin(["elevation"], scale=None, dem=None)[0].at_points(*place)
        else:
            server.folder, place = standard_archive(data, tmp_path_factory), standard_patches(data)["known"]
            monkeypatch.setattr("undermap.sources.archive.source._WORTH_OF_FILES", 0)
            place, scale = (*place.random_points(1), None), 10 if request.param == "mosaic" else 1000
            yield server, lambda: ArchiveSource(scale, f"{server.url}/{FILES}").at_points(*place)


def identity(request):
    return request.path, request.headers.get("range")


@pytest.mark.parametrize("kind", GARBLINGS)
def test_a_wrong_reply_is_asked_for_again_and_never_kept(client, kind, monkeypatch, tmp_path):
    server, read = client
    expected, usual = read(), server.route or (lambda request: None)
    assert np.isfinite(expected).all()
    targets = list(dict.fromkeys(identity(request) for request in server.log if request.headers.get("range")))
    for number, target in enumerate(targets[:3] + targets[3:][-4:]):
        monkeypatch.setenv("UNDERMAP_CACHE", str(tmp_path / f"cache {number}"))
        waiting = [target]

        def route(request, waiting=waiting):
            reply = usual(request)
            return waiting.pop() and garbled(server, request, kind) if identity(request) in waiting else reply

        server.route = route
        assert read() == pytest.approx(expected, abs=0), target
        assert not waiting
        server.reset()
        assert read() == pytest.approx(expected, abs=0), target
        assert server.requests == 0, target


def test_a_host_that_is_wrong_for_a_whole_run_spoils_no_later_one(client):
    server, read = client
    usual = server.route or (lambda request: None)
    server.route = lambda request: usual(request) or garbled(server, request, "page")
    with pytest.raises(ServiceError):
        read()
    server.route = usual
    assert np.isfinite(read()).all()


@pytest.mark.parametrize("wrong", [b"", b"<html>Sign in to this network</html>"])
@pytest.mark.parametrize("writable", [True, False])
def test_a_wrong_entry_with_a_good_checksum_is_replaced(client, monkeypatch, wrong, writable):
    server, read = client
    keys, put = [], DiskCache.put
    monkeypatch.setattr(DiskCache, "put", lambda cache, key, *parts: keys.append(key) or put(cache, key, *parts))
    expected = read()
    for key in keys:
        put(disk_cache(), key, wrong)
    if not writable:
        monkeypatch.setattr(DiskCache, "put", lambda *_: None)
        monkeypatch.setattr(DiskCache, "drop", lambda *_: None)
    assert read() == pytest.approx(expected, abs=0)
    server.reset()
    read()
    assert (server.requests == 0) == writable


READ = """
import resource, sys
import numpy as np
from undermap.sources.archive.source import ArchiveSource
if sys.argv[2] == "limited":
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
print(ArchiveSource(10, sys.argv[1]).at_points(np.array([-105.959068]), np.array([39.959343]), None).tolist())
"""


def test_runs_share_a_cache_at_once_though_one_cannot_write_to_it(data, tmp_path_factory):
    pytest.importorskip("resource")
    with Server(standard_archive(data, tmp_path_factory)) as server:
        command = [sys.executable, "-c", READ, f"{server.url}/{FILES}"]
        expected = subprocess.run([*command, "limited"], capture_output=True, text=True, check=True)
        assert "Cannot keep downloads" in expected.stderr
        assert not list(disk_cache().folder.rglob("*.entry"))
        runs = [subprocess.Popen([*command, "free"], stdout=subprocess.PIPE, text=True) for _ in range(2)]
        assert [run.communicate()[0] for run in runs] == [expected.stdout] * 2
