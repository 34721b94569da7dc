import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import undermap
from tests.worlds import read_layers
from undermap.core.errors import InputError
from undermap.features.selection import read_inputs
from undermap.options import CompareOptions
from undermap.properties.temperature import Temperature, experiment
from undermap.properties.temperature.experiment import components, paper_grid


@pytest.fixture(scope="module")
def paper(basin, tmp_path_factory):
    folder, wells = tmp_path_factory.mktemp("paper"), basin.wells(200)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(experiment, "LEARNING_RATES", (1e-2, 1e-9))
        patch.setattr(experiment, "_FOLDS", 2)
        return folder, wells, undermap.compare(wells, "bht_c", folder, protocol="paper", **basin.options)


def test_the_scores_are_those_of_the_test_wells(paper):
    folder, wells, result = paper
    split, table = pd.read_csv(folder / "split.csv"), pd.read_csv(folder / "comparison.csv")
    assert split.groupby(wells["well"])["subset"].nunique().max() == 1
    test, scores = split[split["subset"] == "test"], table.set_index(["features", "scheme"])["rmse"]
    assert len(test) == len(wells) / 5
    for column, features in (("with_embeddings", "embeddings+depth"), ("without_embeddings", "depth+position")):
        rmse = np.sqrt(np.mean((test[column] - test["observed"]) ** 2))
        assert scores[features, "80/20 split"] == pytest.approx(rmse, rel=1e-4)
    assert scores["embeddings+depth", "80/20 split"] < scores["depth", "80/20 split"]
    assert {"features", "learner", "scheme", "rmse", "mae", "r2", "rmse_log", "r2_log"} <= set(table.columns)
    assert len(json.loads(json.dumps(result.to_json(), allow_nan=False))["comparison"]) == len(table)


def test_selection_refuses_a_rate_that_cannot_learn_and_depth_matters_most(paper):
    selection, importance = (pd.read_csv(paper[0] / f"{name}.csv") for name in ("selection", "importance"))
    assert list(selection.query("chosen == 1")["learning_rate"]) == [1e-2] * 3
    assert len(importance) == 65
    assert importance["feature"][0] == "depth"


def test_the_maps_follow_the_truth_and_are_not_applicable_below_the_wells(basin, paper):
    folder, _, result = paper
    assert result.experiment.runs[experiment.LITERAL].network.n_features_in_ == 64
    for name, depth in (("2000m", 2), ("1000m_embeddings_only", 1)):
        layers, truth = read_layers(folder / f"map_{name}.tif"), 10 + basin.gradient * depth
        assert np.nanmean((layers["prediction"] - truth) ** 2) < 0.7 * np.nanvar(truth)
        assert np.nanmean(layers["applicable"]) > 0.7
    assert np.nanmax(read_layers(folder / "map_6000m.tif")["applicable"]) == 0
    page = (folder / "report.html").read_text()
    assert all(f'alt="{title}' in page for title in ("2a.", "2b.", "2c.", "2d.", "1,000 m", "6,000 m"))


def test_the_national_grid_has_the_papers_size(data, basin):
    options = basin.options | {"embeddings": data / "embeddings" / "conus_county_means_2024.tif"}
    inputs = read_inputs(CompareOptions(basin.wells(15), "bht_c", **options), Temperature())
    grid = paper_grid(inputs.region, inputs.predictors, None)
    assert grid.cell_metres == 20_000
    assert inputs.predictors.on_tile(grid, inputs.region.on_tile(grid)).complete.sum() == pytest.approx(20_971, rel=0.1)
    with pytest.raises(InputError, match="coarser --resolution"):
        paper_grid(inputs.region, inputs.predictors, 1000)


@given(st.lists(st.integers(1, 30), min_size=1, max_size=8), st.integers(0, 100))
def test_each_region_gives_a_fifth_of_its_wells(sizes, seed):
    region_of_well = np.repeat(np.arange(len(sizes)), sizes)
    wells = np.random.default_rng(seed).permutation(np.repeat(np.arange(sum(sizes)), 2))
    tested = experiment.stratified_fifth(region_of_well[wells], wells, seed)
    assert not set(wells[tested]) & set(wells[~tested])
    assert np.abs(np.bincount(region_of_well[wells], tested) / 2 - np.array(sizes) / 5).max() < 1


def test_components_share_out_a_known_variance():
    vectors = np.random.default_rng(0).normal(size=(20_000, 3)) * np.sqrt([1, 6, 3]) + 5
    assert list(components({"wells": vectors})["share"]) == pytest.approx([0.6, 0.3, 0.1], abs=0.01)


def test_what_the_protocol_fixes_or_lacks_is_named(basin):
    wells, options = basin.wells(15), basin.options | {"protocol": "paper"}
    with pytest.raises(InputError, match="Leave out --covariates"):
        undermap.compare(wells, "bht_c", covariates="slope", **options)
    with pytest.raises(InputError, match="Add --depth"):
        undermap.compare(wells.drop(columns="depth_m"), "bht_c", **options)
