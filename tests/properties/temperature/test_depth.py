import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import undermap
from tests.worlds import read_layers
from undermap.core.errors import InputError
from undermap.model.storage import save_model


def profiles(model, places, depths):
    table = undermap.predict(model, points=places, depths=depths, quiet=True).table
    assert list(table["depth_m"]) == list(depths) * len(places)
    return table["prediction"].to_numpy().reshape(len(places), -1)


def test_the_readings_of_a_well_share_a_fold(run, wells):
    folds = pd.read_csv(run / "cv.csv")["fold"]
    assert folds.nunique() > 1
    assert folds.groupby(wells["well"]).nunique().max() == 1


def test_skill_is_measured_against_depth_alone(basin, run, wells):
    metrics = json.loads((run / "metrics.json").read_text())
    assert metrics["skill"]["against"] == "depth_only"
    assert metrics["skill"]["has_skill"]
    noise = np.random.default_rng(0).normal(0, 3, len(wells))
    uniform = undermap.fit(wells.assign(bht_c=10 + 0.028 * wells["depth_m"] + noise), "bht_c", **basin.options).metrics
    assert uniform["validation"]["r2"] > 0.95
    assert not uniform["skill"]["has_skill"]


def test_profiles_start_near_the_surface_temperature_and_rise(basin, run):
    found = profiles(run, basin.wells(30, seed=2)[["lon", "lat"]], range(0, 6001, 250))
    assert np.abs(found[:, 0] - 10).max() < 3
    assert np.diff(found).min() > 0


def test_points_are_predicted_at_their_own_depths(basin, run):
    new = basin.wells(150, seed=3)
    found = undermap.predict(run, points=new, quiet=True).table
    assert (found["prediction"] - new["bht_c"]).std() < 3
    assert 0.82 < new["bht_c"].between(found["lower"], found["upper"]).mean() < 0.98
    with pytest.raises(InputError, match="depth"):
        undermap.predict(run, points=new[["lon", "lat"]], quiet=True)


@pytest.mark.parametrize("learner", ["kriging", "boosted"])
def test_there_is_no_cold_bias_below_the_wells(basin, learner):
    model = undermap.fit(basin.wells(40, depths=(400, 1800)), "bht_c", learner=learner, **basin.options)
    deep = basin.wells(100, seed=4, depths=(3000, 4000))
    found = undermap.predict(model, points=deep, quiet=True).table
    assert abs((found["prediction"] - deep["bht_c"]).mean()) < 3
    assert deep["bht_c"].between(found["lower"], found["upper"]).mean() > 0.8
    assert not found["applicable"].any()


def test_any_target_can_have_depth(basin, tmp_path):
    cores = basin.wells(40, depths=(2, 60)).rename(columns={"depth_m": "z", "bht_c": "porosity"})
    cores["porosity"] = 40 - 0.4 * cores["z"] + np.random.default_rng(0).normal(size=len(cores))
    options = {"depth": "z", "group": "well", "embeddings": basin.raster, "quiet": True}
    result = undermap.make_map(cores, "porosity", tmp_path, depths="10,50", **options)
    assert [path.name for path in result.maps] == ["map_10m.tif", "map_50m.tif"]
    assert [np.nanmean(read_layers(path)["prediction"]) for path in result.maps] == pytest.approx([36, 20], abs=1)
    with pytest.raises(InputError, match="--isotherm needs"):
        undermap.predict(result, tmp_path / "hot.tif", isotherm=80)


def test_the_smu_layout_in_fahrenheit_and_feet_gives_the_same_model(basin, run, wells, tmp_path):
    imperial = np.arange(len(wells)) % 3 > 0
    smu = pd.DataFrame(
        {
            "HeaderURI": wells["well"],
            "LatDegree": wells["lat"],
            "LongDegree": wells["lon"],
            "DepthOfMeasurement": wells["depth_m"] / np.where(imperial, 0.3048, 1),
            "LengthUnits": np.where(imperial, "ft", "m"),
            "CorrectedTemperature": np.where(imperial, wells["bht_c"] * 1.8 + 32, wells["bht_c"]),
            "TemperatureUnits": np.where(imperial, "F", "C"),
        }
    )
    smu.to_csv(tmp_path / "smu.csv", index=False)
    result = undermap.fit(tmp_path / "smu.csv", property="temperature", embeddings=basin.raster, quiet=True)
    expected = undermap.predict(run, points=wells, quiet=True).table["prediction"].to_numpy()
    assert result.cv["observed"].to_numpy() == pytest.approx(wells["bht_c"].to_numpy())
    assert undermap.predict(result, points=smu, quiet=True).table["prediction"].to_numpy() == pytest.approx(
        expected, abs=0.1
    )


def test_real_profiles_rise_and_deep_readings_are_covered(data):
    table = pd.read_csv(data / "labels" / "boreholes_ny_pa.csv", encoding="latin-1").sample(400, random_state=0)
    table = table[["decimal_lo", "decimal_la", "calc_depth", "bht_c"]]
    options = {"property": "temperature", "depth": "calc_depth", "depth_units": "m", "correction": "harrison"}
    raster = data / "embeddings" / "conus_county_means_2024.tif"
    result = undermap.fit(table, "bht_c", embeddings=raster, region="-81,39.5,-74,43.5", quiet=True, **options)
    deep = result.cv[result.cv["depth_m"] > 2000]
    assert 0.82 < deep["observed"].between(deep["lower"], deep["upper"]).mean() < 0.98
    found = profiles(result, table[["decimal_lo", "decimal_la"]][:200], range(0, 6001, 250))
    assert np.abs(found[:, 0] - 9).max() < 3  # The region's mean air temperature is about 9 °C.
    assert np.diff(found).min() > 0


def test_a_saved_network_predicts_without_jax_and_fitting_names_the_extra(basin, tmp_path):
    wells = basin.wells(15)
    wells.to_csv(tmp_path / "wells.csv", index=False)
    result = undermap.fit(wells, "bht_c", learner="network", cv="random", **basin.options)
    save_model(result.model, tmp_path / "model.undermap")
    script = """
import sys
sys.modules.update(jax=None, jaxlib=None, optax=None)
import undermap
from undermap.learners.network import Network
undermap.predict("model.undermap", "found.csv", points="wells.csv")
Network().fit([[0], [1]], [0, 1])
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert "This needs the 'network' extra" in done.stderr
    expected = undermap.predict(result, points=wells, quiet=True).table["prediction"].to_numpy()
    assert pd.read_csv(tmp_path / "found.csv")["prediction"].to_numpy() == pytest.approx(expected, abs=1e-3)
