import json
import shutil
from xml.etree import ElementTree

import geopandas
import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
from affine import Affine

import undermap
from tests.worlds import ORIGIN, UTM, Landscape, read_layers, survey, write_raster
from undermap import InputError
from undermap.model.model import LAYERS


def test_the_map_is_right_and_its_files_are_as_promised(mapped):
    layers, metrics = read_layers(mapped.run / "map.tif"), json.loads((mapped.run / "metrics.json").read_text())
    assert tuple(layers) == LAYERS
    assert all(np.array_equal(np.isnan(band), mapped.landscape.codes[0] == -128) for band in layers.values())
    assert np.nanstd(layers["prediction"] - mapped.landscape.truth) < 0.25 * mapped.landscape.truth.std()
    assert not ((layers["lower"] > layers["prediction"]) | (layers["prediction"] > layers["upper"])).any()
    assert (layers["dissimilarity"][mapped.samples["r"], mapped.samples["c"]] == 0).all()
    cv = pd.read_csv(mapped.run / "cv.csv")
    assert metrics["validation"]["rmse"] == pytest.approx(np.sqrt(np.mean((cv["prediction"] - cv["observed"]) ** 2)))
    assert metrics["validation"]["coverage"] == cv["observed"].between(cv["lower"], cv["upper"]).mean()
    assert metrics["region"]["applicable_share"] == pytest.approx(np.nanmean(layers["applicable"]))
    assert (metrics["n_samples"], metrics["n_dropped"], metrics["learner"]) == (60, 0, "kriging")
    assert metrics["embeddings"]["against_interpolation"] == "better"
    with rasterio.open(mapped.run / "map.tif") as file:
        assert (file.transform, file.tags(ns="IMAGE_STRUCTURE")["LAYOUT"], file.tags()["statistic"]) == (
            ORIGIN,
            "COG",
            "mean",
        )
    stops = [float(item.get("value")) for item in ElementTree.parse(mapped.run / "map.qml").iter("item")]
    assert [stops[0], stops[-1]] == pytest.approx(np.nanquantile(layers["prediction"], [0.02, 0.98]))


def test_points_keep_every_row_and_agree_with_the_map(mapped):
    points = mapped.landscape.cells(np.array([50, 1, 20, 33]), np.array([3, 1, 70, 33]))
    table = undermap.predict(mapped.run, points=points, quiet=True).table
    assert table["status"].tolist() == ["ok", "no embedding at this place", "ok", "ok"]
    for name, band in read_layers(mapped.run / "map.tif").items():
        np.testing.assert_allclose(table[name].astype(float), band[points["r"], points["c"]], atol=2e-3)
    wider = undermap.predict(mapped.run, points=points, level=0.99, quiet=True).table
    assert (wider["upper"] > table["upper"]).sum() == 3


def test_a_bottom_up_raster_gives_the_same_north_up_map(mapped, tmp_path):
    flipped = write_raster(tmp_path / "up.tif", mapped.landscape.codes[:, ::-1], ORIGIN @ Affine(1, 0, 0, 0, -1, 60))
    undermap.predict(mapped.run, tmp_path / "map.tif", embeddings=flipped, quiet=True)
    assert (tmp_path / "map.tif").read_bytes() == (mapped.run / "map.tif").read_bytes()


def test_threads_change_no_byte(mapped, tmp_path):
    raster = shutil.copy(mapped.raster, tmp_path)
    undermap.make_map(mapped.samples, "y", tmp_path / "run", embeddings=raster, threads=3, quiet=True)
    for name in ("map.tif", "model.undermap", "metrics.json", "cv.csv"):
        assert (tmp_path / "run" / name).read_bytes() == (mapped.run / name).read_bytes()


def test_region_mask_resolution_and_like(mapped, tmp_path):
    region = geopandas.GeoDataFrame(geometry=[shapely.box(450_200, 4_649_500, 450_600, 4_649_800)], crs=UTM)
    mask = write_raster(tmp_path / "mask.tif", (np.mgrid[:1, :60, :80][2] >= 30).astype(np.uint8))
    whole = read_layers(mapped.run / "map.tif")["prediction"]

    def prediction(**options):
        undermap.predict(mapped.run, tmp_path / "map.tif", overwrite=True, quiet=True, **options)
        return read_layers(tmp_path / "map.tif")["prediction"]

    part = prediction(region=region, mask=mask)
    assert np.isnan(part[:, :10]).all()
    np.testing.assert_allclose(part[:, 10:], whole[20:50, 30:60], atol=2e-3)
    np.testing.assert_allclose(prediction(resolution=50), whole[2::5, 2::5], atol=2e-3)
    like = write_raster(tmp_path / "like.tif", np.ones((1, 20, 40), np.uint8), ORIGIN @ Affine(3, 0, 0, 0, 3, 0))
    np.testing.assert_allclose(prediction(like=like)[:, :27], whole[1::3, 1::3], atol=2e-3)


def test_a_map_across_the_antimeridian(tmp_path):
    land = Landscape(transform=Affine(0.01, 0, 179.6, 0, -0.01, -16), crs="EPSG:4326")
    raster = land.write(tmp_path / "fiji.tif")
    undermap.make_map(land.samples(40), "y", tmp_path, embeddings=raster, region="179.8,-16.5,-179.7,-16.1", quiet=True)
    assert np.std(read_layers(tmp_path / "map.tif")["prediction"] - land.truth[10:50, 20:70]) < 0.2 * land.truth.std()


def test_a_distant_region_is_calibrated_again():
    table = survey(200)
    model = undermap.fit(table, "y", quiet=True).model
    near, far = (undermap.predict(model, points=survey(100, 1, span=span), quiet=True) for span in (1, 3))
    assert near.model is model
    assert far.model.assessment.region.held_out_distance_m > 3 * model.assessment.region.held_out_distance_m
    assert far.to_json()["validation"]["rmse"] > model.metrics["validation"]["rmse"]


def test_nothing_is_replaced_without_leave_and_an_input_never(mapped):
    with pytest.raises(InputError, match="--overwrite"):
        undermap.fit(mapped.samples, "y", mapped.run, embeddings=mapped.raster)
    for options in ({"embeddings": mapped.raster}, {}):
        with pytest.raises(InputError, match="also an input"):
            undermap.predict(mapped.run, mapped.raster, overwrite=True, **options)


def test_a_map_of_unlike_ground_does_not_promise_the_validated_error(mapped, tmp_path):
    foreign = write_raster(tmp_path / "foreign.tif", mapped.landscape.codes[::-1], ORIGIN @ Affine.translation(80, 0))
    result = undermap.make_map(
        mapped.landscape.samples(with_embeddings=True), "y", tmp_path, embeddings=foreign, quiet=True
    )
    assert result.summary().startswith("Most of this region is unlike the samples")


def test_a_stock_says_what_it_is_and_is_audited_over_its_own_interval():
    sites = survey(30)
    horizons = pd.concat(
        sites.assign(depth_cm=span, oc_percent=sites["y"] / 5, bulk_density=1.2) for span in ("0-20", "20-40")
    )
    options = {"target": "oc_percent", "property": "soc", "stock": True, "quiet": True}
    fitted = undermap.fit(horizons, interval="0-30", **options)
    assert "oc_percent stock at 0-30 cm" in fitted.summary()
    with pytest.raises(InputError, match="predicts 0-30 cm"):
        undermap.predict(fitted, points=horizons, interval="0-20", **options)


def test_no_command_replaces_a_file_that_the_model_reads(mapped, tmp_path):
    raster, geology = mapped.landscape.write(tmp_path / "embeddings.tif"), tmp_path / "geology.gpkg"
    halves = [shapely.box(west, 4_649_400, west + 400, 4_650_000) for west in (450_000, 450_400)]
    zones = geopandas.GeoDataFrame({"unit": ["a", "b"]}, geometry=halves, crs=UTM)
    zones.to_file(geology)
    model = undermap.fit(mapped.samples, "y", embeddings=raster, categorical=f"{geology}:unit", units="m/s", quiet=True)
    for command, out, options in [
        (undermap.predict, raster, {"format": "shakemap"}),
        (undermap.predict, geology, {"points": mapped.samples}),
        (undermap.suggest, geology, {"n": 3}),
        (undermap.summarize, geology, {"zones": zones}),
    ]:
        with pytest.raises(InputError, match="also an input"):
            command(model, out=out, overwrite=True, **options)
