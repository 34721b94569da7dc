"""Composites from the STAC replica, against a plain NumPy calculation on the same real pixels."""

import pickle
import time
import warnings
from collections import Counter
from functools import cache

import numpy as np
import pytest
import shapely
from affine import Affine

from tests.replicas import stac
from tests.replicas.server import garbled
from tests.replicas.stac import CRS, NORTH, WEST, Catalogues
from undermap.core.errors import ServiceError
from undermap.core.progress import quiet
from undermap.geo.globe import reproject
from undermap.geo.grid import Grid
from undermap.sources.covariates import FAMILIES, expand, open_builtin, reopen
from undermap.sources.imagery.scenes import Stack, find_passes
from undermap.sources.imagery.sensors import SENTINEL1

PIXELS = Grid(CRS, Affine(10, 0, WEST, 0, -10, NORTH), 64, 64)
LANDSAT_PIXELS = Grid(CRS, Affine(30, 0, stac.LANDSAT_WEST, 0, -30, stac.LANDSAT_NORTH), 22, 22)
FEW = ["S2_SOIL_B4", "S2_VEG_NDVI"]
CORNER = Grid(CRS, PIXELS.transform, 32, 32)


def plain_median(series, chosen):
    with warnings.catch_warnings(action="ignore"):
        return np.where(chosen.sum(axis=0) >= 5, np.nanmedian(np.where(chosen, series, np.nan), axis=0), np.nan)


def plain_composites(prefix, bands, clear, roles, inverse=False):
    nir, red, swir1, swir2 = (bands[band] for band in roles[2:])
    with np.errstate(invalid="ignore"):
        ndvi, nbr2 = ((nir - red) / (nir + red)).round(9), ((swir1 - swir2) / (swir1 + swir2)).round(9)
    clear = clear & np.isfinite(ndvi + nbr2)
    green = clear & (ndvi > 0.25) & (nbr2 > 0.125)
    bare = clear & ~green if inverse else clear & (ndvi <= 0.25) & (nbr2 <= 0.125)
    truth = {
        f"{prefix}_{cover}_{band}": plain_median(series, chosen & np.isfinite(series))
        for cover, chosen in (("SOIL", bare), ("VEG", green))
        for band, series in bands.items()
    }
    b, g, n, r = (truth[f"{prefix}_VEG_{band}"] for band in roles[:4])
    truth[f"{prefix}_VEG_NDVI"] = (n - r) / (n + r)
    truth[f"{prefix}_VEG_EVI"] = 2.5 * (n - r) / (n + 6 * r - 7.5 * b + 1)
    truth[f"{prefix}_VEG_SAVI"] = 1.5 * (n - r) / (n + r + 0.5)
    truth[f"{prefix}_VEG_NDWI"] = (g - n) / (g + n)
    return truth


@cache
def sentinel2_truth(data, year, inverse=False):
    times, stored = stac.sentinel2(data)
    fine = {
        name.replace("B0", "B"): pixels[times.year == year]
        .repeat(64 // len(pixels[0]), 1)
        .repeat(64 // len(pixels[0]), 2)
        for name, pixels in stored.items()
    }
    clear = np.isin(fine.pop("SCL"), [2, 4, 5, 6, 7])
    bands = {name: np.where(pixels > 0, pixels / 10000, np.nan) for name, pixels in fine.items()}
    return plain_composites("S2", bands, clear, ["B2", "B3", "B8", "B4", "B11", "B12"], inverse)


@pytest.fixture(scope="module")
def truth(data):
    return sentinel2_truth(data, 2018)


@pytest.fixture(scope="module")
def catalogues(data, tmp_path_factory):
    return Catalogues(data, tmp_path_factory.mktemp("scenes")).add_all()


@pytest.fixture
def server(catalogues, monkeypatch):
    with catalogues.serving(monkeypatch.setenv) as server:
        yield server


def source(names, scale=None, **options):
    return open_builtin(names, scale=scale, dem=None, **options)[0]


def assert_pixels(names, grid, year, truth, **options):
    ours = source(names, grid.cell_metres, **options).on_tile(grid, np.ones(grid.size, bool), year)
    for name, values in zip(names, ours.T, strict=True):
        expected = truth[name][: grid.height, : grid.width].ravel()
        assert np.isfinite(expected).any(), name
        np.testing.assert_allclose(values, expected, rtol=1e-5, atol=1e-5, err_msg=name)


def test_sentinel2_equals_numpy_and_reads_each_block_once(server, truth):
    assert 0.05 < np.isnan(truth["S2_SOIL_B4"]).mean() < 0.95
    assert_pixels(expand("sentinel2"), PIXELS, 2018, truth)
    reads = Counter((request.path, request.headers.get("range"), request.body) for request in server.log)
    assert max(reads.values()) == 1
    assert sum(request.method == "POST" for request in server.log) > 1


def test_the_papers_inverse_mask_admits_more(server, data):
    inverse, strict = (sentinel2_truth(data, 2017, rule)["S2_SOIL_B4"] for rule in (True, False))
    assert np.isfinite(inverse).sum() > np.isfinite(strict).sum()
    assert_pixels(["S2_SOIL_B4"], CORNER, 2017, {"S2_SOIL_B4": inverse}, bare_soil="inverse")


def test_landsat_equals_numpy(server, data):
    times, stored = stac.landsat(data)
    stored = {name: pixels[times.year == 2018] for name, pixels in stored.items()}
    flagged = [(stored["qa_pixel"] >> bit) % 2 == 1 for bit in range(6)]
    clear = ~np.any(flagged, axis=0) & (stored["qa_pixel"] > 0) & (stored["qa_radsat"] == 0)
    bands = {
        f"B{n}": np.where(stored[band] > 0, (stored[band] * 0.0000275 - 0.2).clip(0), np.nan)
        for n, band in enumerate(stac.LANDSAT_BANDS, 1)
    }
    truth = plain_composites("LS", bands, clear, ["B2", "B3", "B5", "B4", "B6", "B7"])
    assert_pixels(expand("landsat"), LANDSAT_PIXELS, 2018, truth)


def test_sentinel1_equals_numpy_when_taken_in_parts(server, data, monkeypatch):
    monkeypatch.setattr("undermap.sources.imagery.source._OBSERVATIONS", 30_000)
    times, stored = stac.sentinel1(data)
    vv, vh = (np.median(10 * np.log10(stored[band][times.year == 2017].astype(float)), axis=0) for band in ("vv", "vh"))
    truth = {"S1_VV": vv, "S1_VH": vh, "S1_VV_minus_VH": vv - vh, "S1_VV_div_VH": 10 ** (vv / 10) / 10 ** (vh / 10)}
    assert_pixels(expand("sentinel1"), CORNER, 2017, truth)


@pytest.mark.parametrize("scale", [None, 75])
def test_points_take_their_footprint_and_their_own_year(server, data, truth, scale):
    x, y = np.random.default_rng(1).uniform(40, 280, (2, 30))
    years = np.resize([2017, 2018, 2019], 30)
    reopened = pickle.loads(pickle.dumps(reopen(source(["S2_VEG_NDVI"], scale).describe())))
    ours = reopened.at_points(*stac.to_lonlat(WEST + x, NORTH - y), years)[:, 0]
    layers = {
        2017: sentinel2_truth(data, 2017)["S2_VEG_NDVI"],
        2018: truth["S2_VEG_NDVI"],
        2019: np.full((64, 64), np.nan),
    }
    down, across = np.mgrid[:64, :64] * 10
    pixels = shapely.box(across, down, across + 10, down + 10)
    for value, point, year in zip(ours, shapely.points(x, y), years, strict=True):
        footprint = point.buffer(scale / 2, cap_style="square") if scale else point.buffer(10, quad_segs=64)
        areas = shapely.area(shapely.intersection(pixels, footprint)) * np.isfinite(layers[year])
        expected = np.nansum(areas * layers[year]) / areas.sum() if areas.any() else np.nan
        assert value == pytest.approx(expected, abs=1e-5 if scale else 1e-3, nan_ok=True)
    assert np.isfinite(ours).sum() > 12


@pytest.mark.parametrize(
    ("catalogue", "scenes"),
    [
        ("planetary", {"baseline": "05.00", "offset": 1000}),
        ("earth-search", {"baseline": "02.12", "applied": False}),
        ("earth-search", {"baseline": "05.00", "offset": 1000, "collection": "sentinel-2-c1-l2a"}),
        ("earth-search", {"baseline": "04.00", "applied": True}),
    ],
)
def test_the_same_reflectance_before_and_after_the_offset(data, tmp_path, monkeypatch, catalogue, scenes):
    monkeypatch.setenv("UNDERMAP_SENTINEL2", catalogue)
    with Catalogues(data, tmp_path, block=64).add_sentinel2(catalogue, **scenes).serving(monkeypatch.setenv):
        assert_pixels(FEW, PIXELS, 2017, sentinel2_truth(data, 2017))


@pytest.mark.parametrize("offset", [0, 1000])
def test_scenes_with_a_doubtful_offset_are_used_only_if_their_pixels_settle_it(data, tmp_path, monkeypatch, offset):
    monkeypatch.setenv("UNDERMAP_SENTINEL2", "earth-search")
    catalogues = Catalogues(data, tmp_path).add_sentinel2(
        "earth-search", baseline="04.00", applied=False, offset=offset
    )
    with catalogues.serving(monkeypatch.setenv):
        ours = source(["S2_VEG_B4"], 10).on_tile(CORNER, np.ones(CORNER.size, bool), 2017)[:, 0]
    if offset:
        assert np.isnan(ours).all()
    else:
        assert np.nanmedian(np.abs(ours - sentinel2_truth(data, 2017)["S2_VEG_B4"][:32, :32].ravel())) < 0.005


def test_overlapping_tiles_and_reprocessed_copies_count_once(data, tmp_path, monkeypatch):
    catalogues = Catalogues(data, tmp_path, block=64).add_sentinel2(keep=lambda metres: metres < 400)
    catalogues.add_sentinel2(baseline="05.00", offset=1000, keep=lambda metres: metres >= 200)
    with catalogues.serving(monkeypatch.setenv):
        assert_pixels(FEW, PIXELS, 2017, sentinel2_truth(data, 2017))


def test_a_scene_in_another_zone_is_read_where_it_lies(catalogues, server):
    passes = find_passes(SENTINEL1, (3, 50, 4, 51), 2017)[:2]
    stack = Stack(SENTINEL1, passes, *reproject(*PIXELS.centres(CRS), CRS, "EPSG:32632"), "EPSG:32632", {})
    np.testing.assert_array_equal(
        stack.series("VV", stack.clear), stac.sentinel1(catalogues.data).bands["vv"][:2].reshape(2, -1)
    )


def test_other_satellites_tiers_and_modes_are_left_out(data, tmp_path, monkeypatch):
    catalogues = Catalogues(data, tmp_path).add_landsat(platform="landsat-7")
    catalogues.add_landsat(**{"landsat:collection_category": "T2"}).add_sentinel1(**{"sar:instrument_mode": "EW"})
    with catalogues.serving(monkeypatch.setenv) as server:
        for name in ("LS_VEG_B4", "S1_VV"):
            assert np.isnan(source([name]).on_tile(CORNER, np.ones(CORNER.size, bool), 2018)).all()
        assert {request.method for request in server.log} == {"POST"}


def radar():
    return source(["S1_VV"]).at_points(
        *stac.to_lonlat(np.array([WEST + 50.0]), np.array([NORTH - 50.0])), np.array([2017])
    )


def test_an_interrupted_run_continues_and_a_finished_one_is_cached(catalogues, server):
    server.route = lambda request: (404, b"") if server.requests > 60 else catalogues.route(request)
    with pytest.raises(ServiceError, match="does not exist"):
        radar()
    done = {(request.path, request.headers.get("range")) for request in server.log[:25]}
    server.route = catalogues.route
    server.reset()
    first = radar()
    assert np.isfinite(first).all()
    assert not done & {(request.path, request.headers.get("range")) for request in server.log}
    server.reset()
    assert radar() == first
    assert server.requests == 0


@pytest.mark.parametrize("fault", ["404", "503", "page", "entry"])
def test_a_bad_scene_is_named_and_left_out_and_its_composite_is_not_kept(data, tmp_path, monkeypatch, capsys, fault):
    monkeypatch.setattr("undermap.sources.remote._LONGEST_WAIT_SECONDS", 0.001)
    catalogues, (times, stored) = Catalogues(data, tmp_path).add_sentinel1(), stac.sentinel1(data)
    chosen = np.flatnonzero(times.year == 2017)
    item = catalogues.items["planetary"][chosen[3]]

    def route(request):
        reply = catalogues.route(request)
        # The second polarisation is read last, when the first has already been taken from this scene.
        if request.path.endswith(f"/{item['id']}/vh.tif"):
            return garbled(server, request, fault) if fault == "page" else (int(fault), b"")
        return reply

    def truth(scenes):
        decibels = {band: 10 * np.log10(stored[band][scenes].astype(float)) for band in ("vv", "vh")}
        return {f"S1_{band.upper()}": np.median(series, axis=0) for band, series in decibels.items()}

    if fault == "entry":
        del item["properties"]["platform"]
    with catalogues.serving(monkeypatch.setenv) as server:
        server.route = route
        with quiet.set(True):
            assert_pixels(["S1_VV", "S1_VH"], CORNER, 2017, truth(np.delete(chosen, 3)))
        assert capsys.readouterr().err.count(f"leave out the scene {item['id']}.") == 1
        server.route = catalogues.route
        assert_pixels(["S1_VV", "S1_VH"], CORNER, 2017, truth(np.delete(chosen, 3) if fault == "entry" else chosen))
        assert (item["id"] in capsys.readouterr().err) == (fault == "entry")


@pytest.mark.parametrize("body", [b"{}", b"<html>Sign in</html>", b'{"features": [{'])
def test_a_wrong_reply_to_a_search_or_for_a_token_is_asked_for_again(catalogues, server, body):
    seen = set()

    def route(request):
        if request.path.endswith(".tif") or request.path in seen:
            return catalogues.route(request)
        seen.add(request.path)
        return 200, body

    server.route = route
    assert np.isfinite(radar()).all()
    assert len(seen) == 2


def test_a_bad_day_gives_the_same_values(catalogues, server, monkeypatch, tmp_path):
    """Rate limits, faulty replies, and tokens that are withdrawn early."""
    expected, limited = radar(), set()

    def route(request):
        if request.path in limited:
            return catalogues.route(request)
        limited.add(request.path)
        return (503, b"ServerBusy") if request.path.endswith(".tif") else (429, b"", {"Retry-After": 0})

    monkeypatch.setenv("UNDERMAP_CACHE", str(tmp_path))
    catalogues.tokens.update(dict.fromkeys(catalogues.tokens, ("", 0)))
    server.route = route
    assert radar() == expected
    assert any(path.startswith("/token") for path in limited)


def test_tokens_are_renewed_before_they_expire(catalogues, server, monkeypatch):
    FAMILIES["sentinel1"].services()[0].check()
    later = time.time() + catalogues.token_seconds - 60
    monkeypatch.setattr(time, "time", lambda: later)
    radar()
    assert sum(request.path.startswith("/token") for request in server.log) == 2


@pytest.mark.parametrize("family", ["sentinel2", "landsat", "sentinel1"])
def test_checks(catalogues, server, closed_port, monkeypatch, family):
    [service] = FAMILIES[family].services()
    server.route = lambda request: (403, b"") if request.path.startswith("/token") else catalogues.route(request)
    with pytest.raises(ServiceError, match="refuses anonymous users"):
        service.check()
    server.route = catalogues.route
    assert "found and read" in service.check()
    monkeypatch.setenv("UNDERMAP_PLANETARY_STAC", closed_port)
    with pytest.raises(ServiceError, match="Check the connection"):
        service.check()
