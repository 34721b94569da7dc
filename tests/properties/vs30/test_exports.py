import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import rasterio
from affine import Affine

import undermap
from tests.worlds import Landscape
from undermap import InputError
from undermap.model.model import Quantity

LOS_ANGELES = "-118.8,33.6,-117.8,34.4"
ASSETS = pd.DataFrame(
    {
        "name": ["downtown", "same lot", "hills", "at sea", "unknown"],
        "lon": [-118.25, -118.250001, -118.1, -119.5, np.nan],
        "lat": [34.05, 34.05, 34.27, 32.0, np.nan],
    }
)


def bands(path):
    with rasterio.open(path) as file:
        return dict(zip(file.descriptions, file.read(masked=True), strict=True))


def test_the_proxy_is_scored_beside_the_model_and_the_report_gives_the_caution(fitted, sources):
    proxy, cv = (
        json.loads((fitted / "metrics.json").read_text())["baselines"]["slope_proxy"],
        pd.read_csv(fitted / "cv.csv"),
    )
    assert proxy["n"] == len(cv) > 100
    assert proxy["regime"] == "active"
    assert proxy["model_rmse"] == pytest.approx(np.sqrt(np.mean((cv["observed"] - cv["prediction"]) ** 2)), rel=1e-4)
    assert 0.08 < proxy["rmse_log"] < 0.2
    report = (fitted / "report.html").read_text()
    assert "does not replace a site investigation" in report
    assert 'alt="Site classes"' in report


def test_a_coarse_dem_gives_no_proxy(stations, sources, data):
    coarse = sources | {"dem": data / "terrain" / "conus_4km.tif"}
    result = undermap.compare(stations, learner="linear", cv="random", features="embeddings", **coarse)
    assert "reference" not in set(result.table["learner"])
    assert "only for a 30 arc-second slope" in result.summary()


def test_class_maps_agree_with_the_velocities_and_the_probabilities(fitted, tmp_path):
    undermap.predict(fitted, tmp_path / "c.tif", format="NEHRP", region=LOS_ANGELES, quiet=True)
    codes, layers = bands(tmp_path / "c.tif")["site_class"], bands(tmp_path / "c_vs30.tif")
    chances = bands(tmp_path / "c_probability.tif")
    assert np.array_equal(codes.mask, layers["prediction"].mask)
    assert 0 < codes.mask.mean() < 0.5
    assert (codes == 1 + np.digitize(layers["prediction"], [180, 360, 760, 1500])).all()
    assert set(codes.compressed()) >= {2, 3}
    assert list(chances) == ["p_E", "p_D", "p_C", "p_B", "p_A"]
    assert np.allclose(sum(chances.values()).compressed(), 1, atol=1e-5)
    assert min(chance.min() for chance in chances.values()) >= 0
    soft = (chances["p_E"] + chances["p_D"]).compressed()
    assert (soft[layers["upper"].compressed() < 360] > 0.93).all()
    assert (soft[layers["lower"].compressed() > 360] < 0.07).all()
    assert np.corrcoef(soft, np.log(layers["prediction"].compressed()))[0, 1] < -0.9
    with rasterio.open(tmp_path / "c.tif") as file:
        assert file.dtypes == ("uint8",)
        assert len({file.colormap(1)[code] for code in range(1, 6)}) == 5


@pytest.mark.parametrize(
    ("name", "classes", "bounds"),
    [("ASCE 7-22", "E DE D CD C BC B A", [152, 213, 305, 442, 640, 914, 1524]), ("ec8", "D C B A", [180, 360, 800])],
)
def test_classes_at_assets_keep_every_row(fitted, name, classes, bounds):
    table = undermap.predict(fitted, points=ASSETS, format=name, quiet=True).table
    assert table["name"].tolist() == ASSETS["name"].tolist()
    assert table["site_class"].notna().tolist() == [True, True, True, False, False]
    assert table["site_class"][:3].tolist() == [
        classes.split()[n] for n in np.digitize(table["prediction"][:3], bounds)
    ]
    assert np.allclose(table[[f"p_{name}" for name in classes.split()]][:3].sum(axis=1), 1)


def test_a_site_model_has_each_position_once_and_only_openquakes_columns(fitted, tmp_path):
    result = undermap.predict(fitted, tmp_path / "sites.csv", points=ASSETS, format="openquake", quiet=True)
    sites = pd.read_csv(tmp_path / "sites.csv")
    assert list(sites) == ["lon", "lat", "vs30", "z1pt0", "z2pt5", "vs30measured"]
    assert sites["lon"].tolist() == [-118.25, -118.1]
    assert (sites["vs30measured"] == 0).all()
    assert np.allclose(sites["z2pt5"], np.exp(7.089 - 1.144 * np.log(sites["vs30"])), atol=1e-4)
    assert "1 rows repeat a position" in result.summary()
    assert result.summary().count("have no site") == 2


def test_a_regions_sites_are_the_predictions_at_their_positions(fitted, tmp_path):
    undermap.predict(fitted, tmp_path, format="openquake", region=LOS_ANGELES, quiet=True)
    sites = pd.read_csv(tmp_path / "site_model.csv")
    again = undermap.predict(fitted, points=sites[["lon", "lat"]], quiet=True).table
    assert len(sites) > 200
    assert np.allclose(sites["vs30"], again["prediction"], rtol=0.01)
    assert [path.name for path in tmp_path.iterdir()] == ["site_model.csv"]


@pytest.mark.parametrize("name", ["vs30.grd", "vs30.tif"])
def test_a_shakemap_grid_has_30_arc_second_nodes_and_no_gaps(fitted, tmp_path, name):
    undermap.predict(fitted, tmp_path / name, format="shakemap", region=LOS_ANGELES, quiet=True)
    nodes = pd.DataFrame({"lon": [-118.25, -118.1, -118.7], "lat": [34.05, 34.275, 33.7]})
    with rasterio.open(tmp_path / name) as file:
        assert file.shape == (97, 121)
        assert file.xy(0, 0) == pytest.approx((-118.8, 34.4))
        assert (file.read(1) > 100).all()
        found = [value[0] for value in file.sample(nodes.to_numpy())]
    expected = undermap.predict(fitted, points=nodes, quiet=True).table["prediction"]
    assert expected.isna().tolist() == [False, False, True]
    assert found == pytest.approx(expected.fillna(600).tolist(), rel=0.02)


@pytest.mark.parametrize(
    ("crs", "transform"),
    [
        ("EPSG:4326", Affine(0.02, 0, 179.5, 0, -0.02, -16)),
        ("EPSG:4326", Affine(0.02, 0, -180.5, 0, -0.02, -16)),
        ("EPSG:32760", Affine(2000, 0, 770_000, 0, -2000, 8_230_000)),
    ],
)
def test_a_shakemap_grid_across_180_has_rising_longitudes_and_both_sides(tmp_path, crs, transform):
    land = Landscape(50, 50, transform=transform, crs=crs)
    samples = land.samples().assign(vs30=lambda table: 300 + 10 * table["y"])
    given = {"embeddings": land.write(tmp_path / "embeddings.tif"), "quiet": True}
    model = undermap.fit(samples, "vs30", units="m/s", learner="linear", **given).model
    nodes = pd.DataFrame({"lon": [179.75 + 1 / 120, 180.125, 180.25 + 1 / 120], "lat": -16.5 - 1 / 120})
    expected = undermap.predict(model, points=nodes, quiet=True).table["prediction"].to_numpy()
    for number, (region, west, east) in enumerate(
        [
            (None, 179.5, 180.5),
            ("179.6,-16.8,-179.7,-16.2", 179.6, 180.3),
            ("180.1,-16.8,180.3,-16.2", -179.9, -179.7),
            ("-180,-16.8,-179.7,-16.2", -180, -179.7),
        ]
    ):
        result = undermap.predict(model, tmp_path / f"{number}.grd", format="shakemap", region=region, quiet=True)
        assert ("past 180°" in result.summary()) == (east > 180)
        with rasterio.open(result.files[0]) as file:
            assert (file.xy(0, 0)[0], file.xy(0, file.width - 1)[0]) == pytest.approx(
                (west, east), abs=1e-6 if region else 0.05
            )
            found = [value[0] for value in file.sample(nodes.to_numpy() - [360 * (west < 0), 0])]
        assert found[west < 0 :] == pytest.approx(expected[int(west < 0) :], rel=1e-3)


def test_only_a_model_in_metres_a_second_is_handed_over(fitted):
    model = undermap.load_model(fitted)
    of_means = replace(model, quantity=Quantity("v", "v", "m/s"), method=replace(model.method, statistic="mean"))
    ours, theirs = (undermap.predict(m, points=ASSETS, format="oq", quiet=True).table for m in (model, of_means))
    assert ours.equals(theirs)
    for units in (None, "ft/s", "%"):
        with pytest.raises(InputError, match=f"in {units or 'unknown units'}. Fit it with --property vs30"):
            undermap.predict(replace(model, quantity=Quantity("v", "v", units)), points=ASSETS, format="nehrp")


@pytest.mark.parametrize(
    ("name", "keywords", "message"),
    [
        ("a.tif", {"format": "ibc"}, "Choose one of: nehrp"),
        ("a.tif", {"format": "openquake"}, r"ends in \.csv"),
        ("a.grd", {"format": "shakemap", "points": ASSETS}, "not --points"),
        ("a.csv", {"format": "openquake", "resolution": 5, "region": LOS_ANGELES}, "coarser --resolution"),
        ("a.tif", {"format": "nehrp", "depths": 10}, "no depth"),
    ],
)
def test_mistakes_are_named_and_write_nothing(fitted, tmp_path, name, keywords, message):
    with pytest.raises(InputError, match=message):
        undermap.predict(fitted, tmp_path / name, quiet=True, **keywords)
    assert not list(tmp_path.iterdir())
