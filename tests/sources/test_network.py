"""Every client behind a proxy that wants a password, to a host with a private certificate. All of it is on loopback."""

import json
import os
import ssl
import subprocess
import sys

import ee
import numpy as np
import pytest
import trustme

from tests.replicas.earthengine import EarthEngine
from tests.replicas.server import Proxy, Server
from tests.worlds import write_raster
from undermap.core.cache import disk_cache
from undermap.core.errors import InputError, ServiceError, UndermapError
from undermap.sources import earthengine
from undermap.sources.imagery import scenes
from undermap.sources.imagery.sensors import SENTINEL1
from undermap.sources.remote import Remote

INSTALL = ee.data._install_cloud_api_resource
VRT = """<VRTDataset rasterXSize="4" rasterYSize="4"><SRS>EPSG:4326</SRS><GeoTransform>0,1,0,4,0,-1</GeoTransform>
<VRTRasterBand dataType="Float32" band="1"><SimpleSource><SourceFilename>/vsicurl/{}/sevens.tif</SourceFilename>
</SimpleSource></VRTRasterBand></VRTDataset>"""
READ_VRT = """
import pathlib, sys, numpy, undermap
from undermap.sources.rasters import RasterSource
try:
    print(RasterSource(pathlib.Path(sys.argv[1]), "continuous").at_points(numpy.ones(1), numpy.ones(1), None).item())
except undermap.ServiceError as error:
    print(error)
"""


@pytest.fixture
def host(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1", "localhost").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "company.pem")
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "company.pem"))
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GDAL_CURL_CA_BUNDLE"):
        monkeypatch.setenv(name, str(tmp_path / "other.pem"))
    monkeypatch.setattr("undermap.sources.remote._reached", set())
    with Server(tmp_path, tls=context) as server:
        yield server


@pytest.fixture
def proxy(host, monkeypatch):
    with Proxy(host, login="me:se@cret") as running:
        monkeypatch.setenv("HTTPS_PROXY", running.url.replace("//", "//me:se%40cret@"))
        yield running


@pytest.fixture
def signed_in(host, tmp_path, monkeypatch):
    """Earth Engine's real client, with each of its addresses on ``host``."""
    service = EarthEngine(lambda *_: np.zeros((1, 64)), [2024])
    host.route = service.route
    (tmp_path / "credentials").write_text(json.dumps({"refresh_token": "token", "project": "project"}))
    monkeypatch.setenv("UNDERMAP_EARTHENGINE", host.url)
    monkeypatch.setattr(ee.oauth, "get_credentials_path", lambda: tmp_path / "credentials")
    monkeypatch.setattr(ee.oauth, "TOKEN_URI", f"{host.url}/token")
    monkeypatch.setattr(ee.deprecation, "_FetchDataCatalogStac", dict)
    # The client's test harness leaves this replaced.
    monkeypatch.setattr(ee.data, "_install_cloud_api_resource", INSTALL)
    ee.Reset()
    yield service
    ee.Reset()


@pytest.fixture(params=["obstore", "stac", "earth engine", "gdal"])
def read(request, host, tmp_path, monkeypatch):
    """A function that is true if its client has read from ``host``."""
    if request.param == "obstore":
        (tmp_path / "file").write_text("pixels")
        return lambda: Remote(host.url).read("file") == b"pixels"
    if request.param == "stac":
        monkeypatch.setenv("UNDERMAP_PLANETARY_STAC", host.url)
        host.route = lambda request: (200, b'{"features": []}')
        return lambda: scenes.find_passes(SENTINEL1, (3, 50, 4, 51), 2017) == []
    if request.param == "earth engine":
        request.getfixturevalue("signed_in")
        return lambda: earthengine.EarthEngineSource(10).years() == [2024]
    write_raster(tmp_path / "sevens.tif", np.full((1, 4, 4), 7, np.float32))
    (tmp_path / "web.vrt").write_text(VRT.format(host.url))

    def through_gdal():
        # GDAL holds Python's lock while it waits, so it cannot share a process with the server.
        command = [sys.executable, "-c", READ_VRT, tmp_path / "web.vrt"]
        if "Could not" in (said := subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout):
            raise ServiceError(said)
        return float(said) == 7

    return through_gdal


@pytest.mark.parametrize("scheme", ["http://", ""])
def test_the_proxy_and_the_authority_are_used(read, proxy, monkeypatch, scheme):
    monkeypatch.setenv("HTTPS_PROXY", os.environ["HTTPS_PROXY"].replace("http://", scheme))
    monkeypatch.setenv("NO_PROXY", "localhost,.example.org")
    assert read()
    assert proxy.requests
    assert os.environ["REQUESTS_CA_BUNDLE"].endswith("other.pem")


@pytest.mark.parametrize("exempt", ["example.org, 127.0.0.1", "*", "127.0.0.0/8"])
def test_an_exempt_host_is_reached_directly(read, proxy, monkeypatch, exempt):
    monkeypatch.setenv("NO_PROXY", exempt)
    assert read()
    assert not proxy.requests


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("certificate", "certificate.*is not trusted.*other.pem, which SSL_CERT_FILE names"),
        ("password", "wants a name and password"),
        ("refusal", "refuses.* to connect to this host"),
        ("absence", "does not answer"),
    ],
)
def test_what_failed_is_named_at_once_and_without_the_password(
    read, host, proxy, fault, words, monkeypatch, closed_port, capfd
):
    if fault == "certificate":
        monkeypatch.setenv("SSL_CERT_FILE", str(host.folder / "other.pem"))
    elif fault == "absence":
        monkeypatch.setenv("HTTPS_PROXY", closed_port.replace("//", "//me:se%40cret@"))
    proxy.login = "me:another" if fault == "password" else proxy.login
    proxy.route = lambda request: (403, b"") if fault == "refusal" else None
    with pytest.raises(ServiceError, match=words) as caught:
        read()
    assert f"proxy {closed_port if fault == 'absence' else proxy.url}" in str(caught.value)
    assert "cret" not in str(caught.value) + capfd.readouterr().err
    # GDAL does not retry, but looks for side files too.
    assert proxy.requests <= 5


@pytest.mark.parametrize("exempt", ["localhost", "*"])
def test_a_host_is_exempt_by_name(host, proxy, monkeypatch, exempt):
    (host.folder / "file").write_text("pixels")
    monkeypatch.setenv("NO_PROXY", exempt)
    assert Remote(host.url.replace("127.0.0.1", "localhost")).read("file") == b"pixels"
    assert not proxy.requests


def test_a_proxy_that_has_worked_is_given_time_to_recover(host, proxy):
    (host.folder / "file").write_text("pixels")
    Remote(host.url).read("file")
    proxy.route = lambda request: (503, b"") if proxy.requests < 6 else None
    assert Remote(host.url, "another=connection").read("file") == b"pixels"
    assert proxy.requests == 6


@pytest.mark.parametrize("read", ["obstore", "stac", "earth engine"], indirect=True)
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("HTTPS_PROXY", "http://me:se/cret@127.0.0.1:9"),
        ("HTTPS_PROXY", "http://me:secret@127.0.0.1:port"),
        ("SSL_CERT_FILE", "absent.pem"),
        ("SSL_CERT_FILE", __file__),
    ],
)
def test_a_setting_that_cannot_work_is_the_users_to_mend(read, host, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(InputError, match=name) as caught:
        read()
    assert "cret" not in str(caught.value)
    assert not host.handshakes


def test_earth_engine_does_not_retry_a_proxy_that_lets_it_sign_in_and_no_more(signed_in, proxy):
    proxy.route = lambda request: (403, b"") if proxy.requests > 1 else None
    with pytest.raises(UndermapError, match="refuses to connect"):
        earthengine.EarthEngineSource(10).years()
    assert proxy.requests == 2


@pytest.mark.parametrize("wrong", [b"<html>Sign in</html>", b'{"result": []}'])
def test_earth_engine_keeps_no_wrong_reply_and_replaces_a_wrong_entry(signed_in, host, wrong):
    host.route = lambda request: (200, wrong) if request.path.endswith(":compute") else signed_in.route(request)
    with pytest.raises(ServiceError, match="Earth Engine's reply is damaged"):
        earthengine.EarthEngineSource(10).years()
    assert not disk_cache().size()
    host.route = signed_in.route
    disk_cache().put(earthengine._key("years"), wrong)
    assert earthengine.EarthEngineSource(10).years() == [2024]
    assert disk_cache().get(earthengine._key("years")) == b"[2024]"
