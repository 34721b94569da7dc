import json
import time

import geopandas
import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
from numpy.testing import assert_allclose

import undermap
from tests.replicas.archive import standard_patches
from tests.studies.fields import box, covered, simulate, zones_of
from undermap import InputError
from undermap.features.predictors import Predictors
from undermap.geo.globe import to_xyz
from undermap.learners.kriging.exact import Conditioned
from undermap.model.domain import for_points
from undermap.options import InputOptions
from undermap.properties.base import Property
from undermap.studies import posterior

UTM_AREA = 1 / 0.9996**2


@pytest.fixture(scope="module")
def field(tmp_path_factory):
    return simulate(tmp_path_factory.mktemp("field"), 0, skewed=True, lake=10)


@pytest.fixture(scope="module")
def stocks(field):
    out = field.embeddings.parent / "run"
    keywords = {"property": "soc", "units": "t C/ha", "transform": "log", "quiet": True}
    undermap.make_map(field.samples(100), "value", out, embeddings=field.embeddings, **keywords)
    return out


def test_means_are_the_maps_and_tonnes_add_up(stocks, field, cli, tmp_path):
    zones = field.squares(32).assign(name=[f"={i:03d}+x" for i in range(9)], mean=1)
    zones.to_crs(4326).to_file(tmp_path / "zones.geojson")
    done = cli("summarize", stocks, "--zones", tmp_path / "zones.geojson", "--out", tmp_path / "z.csv", "--json")
    table, total = pd.read_csv(tmp_path / "z.csv"), json.loads(done.stdout)["total"]
    with rasterio.open(stocks / "map.tif") as file:
        layers = dict(zip(file.descriptions, file.read(masked=True).reshape(-1, 3, 32, 3, 32), strict=True))
    mapped = {name: layer.mean(axis=(1, 3)).ravel() for name, layer in layers.items()}
    assert_allclose(table["mean"], mapped["prediction"], rtol=1e-3)
    assert_allclose(table["applicable_share"], mapped["applicable"], atol=0.002)
    assert_allclose(table["area_ha"], 10.24 * UTM_AREA, rtol=1e-5)
    assert_allclose(table["mapped_ha"], np.array([9.24] + [10.24] * 8) * UTM_AREA, rtol=1e-5)
    assert_allclose(table["tonnes"], table["mean"] * table["mapped_ha"])
    assert table["name"][0] == "'=000+x" and (table["mean_input"] == 1).all()
    assert total["tonnes"] == pytest.approx(table["tonnes"].sum())
    assert total == pytest.approx(pd.read_csv(tmp_path / "z_total.csv").iloc[0].to_dict())
    assert total["tonnes_upper"] - total["tonnes_lower"] < (table["tonnes_upper"] - table["tonnes_lower"]).sum()


def test_the_interval_is_that_of_the_full_posterior_covariance(field):
    model = undermap.fit(field.samples(60), "value", embeddings=field.embeddings, transform="none", quiet=True).model
    found = undermap.summarize(model, zones_of(box(40, 40, 20, 10), box(40, 50, 20, 10)), quiet=True).total.iloc[0]
    cells = field.table((np.arange(40, 60)[:, None] * 96 + np.arange(40, 60)).ravel())
    _, overlay = for_points(model, cells, InputOptions(), Property())
    prediction = model.predict(overlay.values, to_xyz(cells["lon"], cells["lat"]))
    sites, covariance = prediction.sites, model.estimator.learner.expansion.covariance
    known = Conditioned(covariance, model.training.sites)
    joint = covariance.between(sites, sites) - known.explained(sites) @ known.explained(sites).T
    deviation = np.sqrt(joint.mean() * np.mean(prediction.spread**2) / known.variance(sites).mean())
    width = np.ptp(model.assessment.calibration.bounds(0.9)) * deviation * model.estimator.target.scale[0]
    assert found["upper"] - found["lower"] == pytest.approx(width, rel=0.05)
    assert "tonnes" not in found


def test_ninety_per_cent_intervals_hold_the_true_means_of_simulated_zones(tmp_path):
    shares = []
    for seed in range(8):
        field = simulate(tmp_path, seed, skewed=seed % 2 == 1)
        samples = field.samples(100, seed, clustered=seed % 4 > 1)
        model = undermap.fit(samples, "value", embeddings=field.embeddings, quiet=True)
        shares.append(covered(undermap.summarize(model, field.squares(16), quiet=True).table).mean())
    assert 0.85 <= np.mean(shares) <= 0.95


def test_overlaps_count_once(stocks):
    pieces = zones_of(box(20, 20, 30, 30), box(20, 35, 30, 30), box(20, 20, 30, 30), box(25, 25, 5, 5))
    total = undermap.summarize(stocks, pieces, quiet=True).total.iloc[0]
    whole = undermap.summarize(stocks, zones_of(box(20, 20, 30, 45)), quiet=True).table.iloc[0]
    assert total["area_ha"] == pytest.approx(whole["area_ha"], rel=1e-5)
    assert total["tonnes"] == pytest.approx(whole["tonnes"], rel=1e-3)
    assert total["upper"] - total["lower"] == pytest.approx(whole["upper"] - whole["lower"], rel=0.08)


def test_awkward_zones(stocks, field, tmp_path):
    bow_tie = shapely.Polygon(np.array(box(50, 50, 20, 20).exterior.coords)[[0, 2, 1, 3]])
    shapes = {
        "speck": box(50.45, 50.45, 0.05, 0.05),
        "lake": box(1, 1, 5, 5),
        "far": box(9000, 9000, 50, 50),
        "huge": box(-20_000, -20_000, 40_000, 40_000),
        "ring": box(20, 20, 40, 40).difference(box(30, 30, 20, 20)),
        "sliver": box(0, 0, 96, 96).boundary.centroid.buffer(300).boundary.buffer(0.01),
        "bow tie": bow_tie,
        "point": bow_tie.centroid,
        "none": None,
    }
    result = undermap.summarize(stocks, zones_of(*shapes.values(), name=list(shapes)), tmp_path / "z.gpkg", quiet=True)
    table = geopandas.read_file(tmp_path / "z.gpkg").set_index("name")
    pixel = undermap.predict(stocks, points=field.table(np.array([50 * 96 + 50])), quiet=True).table.iloc[0]
    assert table["mean"]["speck"] == pytest.approx(pixel["prediction"], rel=0.01)
    assert pixel["lower"] < table["lower"]["speck"] < table["upper"]["speck"] < pixel["upper"]
    assert table.index[table["status"] != "ok"].tolist() == ["lake", "far", "point", "none"]
    assert table["mean"].isna().sum() == 4
    assert_allclose(table["mapped_ha"][["huge", "ring", "bow tie"]], np.array([91.16, 12, 2]) * UTM_AREA, rtol=5e-3)
    assert result.to_json()["total"]["tonnes"] == pytest.approx(table["tonnes"]["huge"], rel=5e-3)
    assert len(geopandas.read_file(tmp_path / "z_total.gpkg")) == 1


def test_a_mask_and_a_level(stocks):
    masked = undermap.summarize(stocks, zones_of(box(20, 20, 40, 40)), mask=zones_of(box(0, 0, 40, 96)), quiet=True)
    half, wide = (undermap.summarize(stocks, zones_of(box(20, 20, 20, 40)), level=p, quiet=True) for p in (0.9, 0.99))
    assert_allclose(masked.table[["tonnes", "lower"]], half.table[["tonnes", "lower"]], rtol=1e-3)
    assert wide.table["lower"][0] < half.table["lower"][0]


@pytest.mark.parametrize(
    ("zones", "message"),
    [
        (zones_of(box(9000, 0, 5, 5)), "No zone"),
        (zones_of(box(1, 1, 5, 5)), "No zone"),
        (zones_of(box(1, 1, 5, 5).centroid), "no polygons"),
        ("absent.gpkg", "does not exist"),
        (5, "no shapes"),
    ],
)
def test_unusable_zones_are_refused(stocks, zones, message):
    with pytest.raises(InputError, match=message):
        undermap.summarize(stocks, zones, quiet=True)


def test_a_forest_with_a_covariate_and_depth(field, tmp_path):
    samples = field.samples(90).assign(depth_m=np.tile([0.1, 0.5, 1.0], 30))
    samples["value"] += 100 * samples["depth_m"]
    with (
        rasterio.open(field.embeddings) as file,
        rasterio.open(tmp_path / "wet.tif", "w", **file.profile | {"count": 1}) as wet,
    ):
        wet.write(file.read([5]))
    keywords = {"embeddings": field.embeddings, "covariates": str(tmp_path / "wet.tif"), "depth": "depth_m"}
    model = undermap.fit(samples, "value", learner="forest", quiet=True, **keywords)
    result = undermap.summarize(model, field.squares(48), depths=[0.1, 1], quiet=True)
    assert result.table["depth_m"].tolist() == [0.1, 1] * 4
    assert covered(result.table.assign(truth=result.table["truth"] + 100 * result.table["depth_m"])).sum() >= 6
    assert len(result.to_json()["total_by_depth"]) == 2
    assert undermap.suggest(model, 4, depths=[0.1, 1], quiet=True).table["depth_m"].tolist() == [1] * 4


def test_conditioning_on_nearby_samples_changes_little(stocks, field, monkeypatch):
    zone = zones_of(box(40, 40, 16, 16))
    exact = undermap.summarize(stocks, zone, quiet=True).table
    for name, value in (("EXACT_ROWS", 90), ("_NEARBY_ROWS", 50), ("_FARAWAY_ROWS", 20)):
        monkeypatch.setattr(posterior, name, value)
    nearby = undermap.summarize(stocks, zone, quiet=True).table
    assert 1e-6 < abs((nearby["upper"] - nearby["lower"])[0] / (exact["upper"] - exact["lower"])[0] - 1) < 0.15


def test_threads_share_one_factorisation(stocks, field, monkeypatch):
    made = []

    def slowly(*arguments):
        made.append(1)
        time.sleep(0.3)
        return Conditioned(*arguments)

    monkeypatch.setattr(posterior, "Conditioned", slowly)
    monkeypatch.setattr("undermap.studies.summarize.means._ZONES_AT_ONCE", 1)
    assert len(undermap.summarize(stocks, field.squares(32), threads=4, quiet=True).table) == 9
    assert len(made) == 1


def test_a_state_at_ten_metres_is_sampled_not_downloaded(data, monkeypatch, public_archive, capsys):
    lon, lat = standard_patches(data)["corner"].random_points(30, margin=700)
    model = undermap.fit(pd.DataFrame({"lon": lon, "lat": lat, "value": lon - lon.min()}), "value", quiet=True)
    state = geopandas.GeoDataFrame(geometry=[shapely.box(-92, 42, -88, 46)], crs=4326)
    asked = []

    def stop(self, samples, **_):
        asked.append(len(samples))
        raise InputError("enough")

    monkeypatch.setattr(Predictors, "confirm_download", stop)
    for call in (lambda: undermap.summarize(model, state), lambda: undermap.suggest(model, 5, region=state)):
        with pytest.raises(InputError, match="enough"):
            call()
    assert 700 <= min(asked) <= max(asked) <= 850
    assert capsys.readouterr().err.count("too large to download whole") == 2


def test_a_zone_across_the_antimeridian_is_read_from_the_archive(data, public_archive):
    patch = standard_patches(data)["fiji"]
    lon, lat = patch.random_points(40, margin=200)
    model = undermap.fit(pd.DataFrame({"lon": lon, "lat": lat, "value": lon % 360}), "value", quiet=True)
    halves = [shapely.box(west, -16.803, west + 0.003, -16.797) for west in (179.997, -180)]
    zones = geopandas.GeoDataFrame(geometry=[shapely.MultiPolygon(halves), *halves], crs=4326)
    table = undermap.summarize(model, zones, quiet=True).table
    assert_allclose(table["mean"], [180, 179.9985, 180.0015], rtol=0, atol=3e-4)
    assert_allclose(table["mapped_ha"], np.array([2, 1, 1]) * 21.23, rtol=0.01)
