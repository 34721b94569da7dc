import numpy as np
import pandas as pd
import pytest
import rasterio
from hypothesis import given
from hypothesis import strategies as st

import undermap
from tests.worlds import read_layers
from undermap.core.errors import InputError
from undermap.features.predictors import Predictors
from undermap.properties.temperature.products import first_crossing, gradient_depth


def share_within(layers, truth):
    return np.mean(((layers["lower"] <= truth) & (truth <= layers["upper"]))[np.isfinite(truth)])


def rmse(found, truth):
    return np.sqrt(np.nanmean((found - truth) ** 2))


def test_each_depth_has_its_map_and_intervals_widen(basin, run):
    widths = []
    for depth in (1000, 2000, 6000):
        layers, truth = read_layers(run / f"map_{depth}m.tif"), 10 + basin.gradient * depth / 1000
        assert rmse(layers["prediction"], truth) < 0.7 * np.nanstd(truth)
        assert share_within(layers, truth) > 0.85
        widths.append(layers["upper"] - layers["lower"])
    assert np.nanmin(np.diff(widths, axis=0)) > 0


def test_one_deep_well_does_not_license_a_deep_map(run):
    assert np.nanmean(read_layers(run / "map_2000m.tif")["applicable"]) > 0.7
    assert np.nanmax(read_layers(run / "map_6000m.tif")["applicable"]) == 0


def test_the_gradient_is_the_true_one_with_its_contrast(basin, run):
    layers, known = read_layers(run / "map_gradient.tif"), np.isfinite(basin.gradient)
    assert rmse(layers["gradient"], basin.gradient) < 0.5 * np.nanstd(basin.gradient)
    assert np.polyfit(layers["gradient"][known], basin.gradient[known], 1)[0] == pytest.approx(1, abs=0.15)
    assert share_within(layers, basin.gradient) > 0.85
    with rasterio.open(run / "map_gradient.tif") as file:
        assert file.tags()["units"] == file.units[0] == "°C/km"


def test_the_depth_to_a_temperature_is_the_true_one(basin, run):
    layers, truth = read_layers(run / "map_depth_to_70C.tif"), 60_000 / basin.gradient
    assert rmse(layers["depth"], truth) < 0.5 * np.nanstd(truth)
    assert share_within(layers, truth) > 0.85
    assert np.nanmean(layers["applicable"]) > 0.7


def test_an_isotherm_below_the_wells_is_not_applicable_and_one_never_reached_has_no_depth(run):
    deep, unreached = (read_layers(run / f"map_depth_to_{degrees}C.tif") for degrees in (160, 590))
    assert np.nanmedian(deep["depth"]) == pytest.approx(150_000 / 28, rel=0.1)
    assert np.nanmax(deep["applicable"]) == np.nanmax(unreached["applicable"]) == 0
    assert np.isnan(unreached["depth"]).all()


def test_points_at_the_isotherm_have_its_temperature(basin, run):
    rows, columns = np.arange(6, 60, 3), np.arange(6, 78, 4)
    depths = read_layers(run / "map_depth_to_70C.tif")["depth"][rows, columns]
    points = basin.landscape.cells(rows, columns).assign(depth_m=depths)
    assert undermap.predict(run, points=points, quiet=True).table["prediction"].to_numpy() == pytest.approx(70, abs=0.5)


def test_many_depths_read_the_embeddings_once_and_do_not_change_each_other(run, tmp_path, monkeypatch):
    tiles, read = [], Predictors.on_tile
    monkeypatch.setattr(Predictors, "on_tile", lambda *arguments: tiles.append(arguments[1]) or read(*arguments))
    result = undermap.predict(run, tmp_path / "t.tif", depths=[500, 2000, 2500], quiet=True)
    assert [path.name for path in result.files] == ["t_500m.tif", "t_2000m.tif", "t_2500m.tif", "t_gradient.tif"]
    assert len(tiles) == 1
    for name in ("2000m", "gradient"):
        np.testing.assert_equal(read_layers(tmp_path / f"t_{name}.tif"), read_layers(run / f"map_{name}.tif"))


def test_the_report_has_the_temperature_figures(run):
    page = (run / "report.html").read_text()
    for title in ("Geothermal gradient", "Depth to 70 °C", "Profiles", "Error and coverage by depth"):
        assert f'alt="{title}"' in page


def test_mostly_shallow_wells_with_classes_and_aspect_get_profiles_and_a_deep_gradient(basin, tmp_path):
    wells = pd.concat([basin.wells(5), basin.wells(10, seed=1, depths=(0, 20))], ignore_index=True)
    wells = wells.assign(rock=np.resize(["shale", "granite", "chalk"], 30), aspect=np.arange(30) * 12.0)
    fit = undermap.fit(
        wells, "bht_c", tmp_path, categorical="rock", covariates="aspect", learner="linear", **basin.options
    )
    assert 'alt="Profiles"' in (tmp_path / "report.html").read_text()
    assert gradient_depth(fit.model) == pytest.approx(wells["depth_m"][:10].median(), rel=0.05)


@pytest.mark.parametrize("isotherm", ["hot", "-5", "nan", "1000"])
def test_an_impossible_isotherm_is_refused(run, tmp_path, isotherm):
    with pytest.raises(InputError, match="--isotherm takes"):
        undermap.predict(run, tmp_path / "t.tif", isotherm=isotherm)


@given(st.lists(st.integers(0, 100), min_size=2, max_size=6), st.floats(0, 100))
def test_the_first_crossing_agrees_with_a_walk_down_the_profile(profile, degrees):
    depths = 100.0 * np.arange(len(profile))
    steps = np.arange(depths[-1] + 1)
    warm = steps[np.interp(steps, depths, profile) >= degrees]
    found = first_crossing(depths, np.array(profile, float)[:, None], degrees)[0]
    assert found == pytest.approx(warm[0], abs=1) if len(warm) else np.isnan(found)
