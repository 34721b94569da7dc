"""Values, bounds and ground, each against what is known of a simulated landscape."""

import geopandas
import numpy as np
import pytest
import shapely
from scipy.special import expit

import undermap
from tests.worlds import ORIGIN, UTM, read_layers, survey, write_raster
from undermap.core.embedding import EMBEDDING
from undermap.learners.kriging.process import fit_process

WEST, NORTH = ORIGIN @ (0, 0)
LAYERS = ["prediction", "lower", "upper"]


def box(west, east):
    """Columns of the landscape, in metres from its edge."""
    return geopandas.GeoDataFrame(geometry=[shapely.box(WEST + west, NORTH - 600, WEST + east, NORTH)], crs=UTM)


def at_places(table, **options):
    return undermap.predict(undermap.fit(table[:150], "y", quiet=True, **options), points=table[150:], quiet=True).table


@pytest.mark.parametrize("transform", ["none", "log"])
@pytest.mark.parametrize("exact_rows", [6000, 50])
def test_extreme_values_keep_their_mass(transform, exact_rows, monkeypatch):
    monkeypatch.setitem(fit_process.__kwdefaults__, "exact_rows", exact_rows)
    table = survey(900)
    plain = at_places(table, transform=transform)["prediction"].mean()
    table.loc[[3, 77], "y"] += 150
    assert at_places(table, transform=transform)["prediction"].mean() - plain == pytest.approx(2, rel=0.25)


def test_extreme_values_that_lie_together_stay_where_they_are():
    table = survey(400, noise=0.1)
    bog = table.loc[[5] * 3].reset_index(drop=True)
    bog = bog.assign(lon=bog["lon"] + [1e-3, 2e-3, 3e-3], y=bog["y"] + [40, 41, 39])
    fitted = undermap.fit([table.drop(index=5), bog], "y", quiet=True)
    found = undermap.predict(fitted, points=table, quiet=True).table
    assert found["prediction"][5] > table["y"][5] + 20
    assert np.median(found["prediction"] - table["y"]) < 0.2


@pytest.mark.parametrize("learner", ["kriging", "forest", "linear"])
def test_the_verdict_names_an_extreme_row_and_how_far_it_moves_the_mean(learner):
    table = survey(80)
    table.loc[6, "y"] = 110
    result = undermap.fit(table, "y", learner=learner, quiet=True)
    shift = table["y"].mean() - table["y"].drop(6).mean()
    assert result.metrics["extremes"]["rows"] == [7]
    assert f"raise the mean by {shift:.2f}: row 7 (110)" in result.summary()


@pytest.mark.parametrize("learner", ["kriging", "linear"])
@pytest.mark.parametrize(
    ("options", "high"), [({"units": "%"}, 100), ({"bounds": ",100"}, 100), ({"bounds": (0, 99.99)}, 99.99)]
)
def test_no_layer_leaves_the_bounds_and_intervals_still_cover(learner, options, high):
    table = survey(900).assign(y=lambda t: 99.9 * expit(2.5 * (t["y"] - 9.5)))
    found, free = (at_places(table, learner=learner, **given) for given in (options, {}))
    assert free["upper"].max() > 105
    assert (found[LAYERS].min().min(), found[LAYERS].max().max()) == (0, high)
    covered, covered_freely = (part["y"].between(part["lower"], part["upper"]).mean() for part in (found, free))
    assert covered == pytest.approx(covered_freely, abs=0.01)


def test_a_per_cent_is_not_capped_where_samples_exceed_it():
    found = at_places(survey(200).assign(y=lambda t: 30 * t["y"]), units="%")
    assert found["prediction"].mean() == pytest.approx(found["y"].mean(), rel=0.02)


def test_a_reading_a_hair_below_zero_is_kept_and_opens_no_negative_values():
    table = survey(400).assign(y=lambda t: np.maximum(t["y"] - 9, 0.1))
    table.loc[0, "y"] = -0.01
    fitted = undermap.fit(table[:150], "y", quiet=True)
    assert fitted.metrics["n_dropped"] == 0
    assert undermap.predict(fitted, points=table, quiet=True).table[LAYERS].min().min() == 0
    assert at_places(survey(400).assign(y=lambda t: t["y"] - 10))["prediction"].min() < -1


def test_rows_outside_stated_bounds_are_listed():
    table = survey(40)
    table.loc[2, "y"] = 65
    assert undermap.fit(table, "y", bounds="0,14.5", quiet=True).dropped.to_numpy().tolist() == [
        [3, "impossible value: outside 0 to 14.5"]
    ]
    for bounds in ("14,0", "7", "a,b", (1, 2, 3)):
        with pytest.raises(undermap.InputError, match="--bounds takes"):
            undermap.fit(table, "y", bounds=bounds, quiet=True)


def test_asking_for_more_ground_makes_no_more_of_it_applicable():
    fitted = undermap.fit(survey(120), "y", quiet=True)
    near, far = survey(300, seed=1, span=1.3), survey(300, seed=2, centre=(14.0, 48.0))
    alone = undermap.predict(fitted, points=near, quiet=True)
    together = undermap.predict(fitted, points=[near, far], quiet=True)
    assert (alone.to_json()["recalibrated"], together.to_json()["recalibrated"]) == (False, True)
    assert 0.5 < alone.applicable_share < 0.95
    assert together.table["applicable"].tolist() == [*alone.table["applicable"], *[0] * len(far)]


def test_skill_is_judged_again_for_distant_ground():
    table = survey(250).assign(y=lambda t: 10 + np.sin(15 * t["lon"]) * np.sin(15 * t["lat"]))
    fitted = undermap.fit(table, "y", cv="random", quiet=True)
    far = undermap.predict(fitted, points=survey(50, centre=(13.0, 48.0)), quiet=True)
    assert (fitted.metrics["skill"]["has_skill"], far.to_json()["has_skill"]) == (True, False)
    assert "No skill was proven for this model on this ground" in far.summary()


def test_a_model_remembers_its_region_and_mask(mapped, tmp_path):
    mask = write_raster(tmp_path / "mask.tif", np.repeat(np.arange(60) >= 20, 80).reshape(1, 60, 80).astype(np.uint8))
    run = undermap.make_map(
        mapped.samples, "y", tmp_path, embeddings=mapped.raster, region=box(100, 500), mask=mask, quiet=True
    )

    def cells(**options):
        out = undermap.predict(tmp_path, tmp_path / "again.tif", overwrite=True, quiet=True, **options).files[0]
        return np.isfinite(read_layers(out)["prediction"]).sum()

    assert cells() == 40 * 40
    assert (tmp_path / "again.tif").read_bytes() == run.maps[0].read_bytes()
    assert (cells(region=box(100, 800)), cells(mask="none")) == (70 * 40, 40 * 60)
    assert undermap.summarize(tmp_path, box(100, 500), quiet=True).total["mapped_ha"][0] == pytest.approx(16, rel=0.01)
    with pytest.raises(undermap.InputError, match="also an input"):
        undermap.predict(tmp_path, mask, overwrite=True)
    mask.unlink()
    with pytest.raises(undermap.InputError, match=r"--mask was .*mask\.tif, which is not here"):
        cells()


def test_a_region_that_is_mostly_without_predictors_is_the_first_thing_said(mapped, tmp_path):
    result = undermap.make_map(mapped.samples, "y", tmp_path, embeddings=mapped.raster, region=box(0, 3200), quiet=True)
    assert result.metrics["region"]["mapped_share"] == pytest.approx(0.25, abs=0.02)
    for said in (result.summary(), undermap.predict(result, tmp_path / "again.tif", quiet=True).summary()):
        assert said.split()[0] in ("74%", "75%", "76%", "77%")
    assert mapped.result.metrics["region"]["mapped_share"] == 1


@pytest.mark.parametrize("learner", ["kriging", "linear"])
def test_constant_embeddings_beat_nothing_and_the_rival_is_named_for_its_covariates(learner):
    table = survey(100)
    table[list(EMBEDDING.bands)] = table.loc[0, list(EMBEDDING.bands)].to_numpy()
    result = undermap.fit(table, "y", covariates="truth", learner=learner, quiet=True)
    assert result.metrics["embeddings"]["against_interpolation"] != "better"
    assert "kriging on position and truth" in result.summary()


def test_the_headline_gives_the_error_at_each_mapped_depth(mapped, tmp_path):
    wells = mapped.landscape.samples(200).assign(depth=np.linspace(500, 3000, 200))
    wells["y"] = wells["y"] + wells["depth"] / 500 * np.random.default_rng(0).normal(size=200)
    options = {"embeddings": mapped.raster, "depth": "depth", "depths": "600,2900,9000", "quiet": True}
    wells["y"] += 10 * mapped.landscape.truth[wells["r"], wells["c"]]
    headline = undermap.make_map(wells, "y", tmp_path, **options).summary().splitlines()[0]
    shallow, deep = (float(headline.split(f" at {depth} m")[0].split()[-1]) for depth in (600, 2900))
    assert (shallow, deep) == (pytest.approx(1.8, abs=1), pytest.approx(5.8, abs=1.5))
    assert "an unknown amount at 9000 m" in headline


def test_the_methods_say_when_matched_folds_were_random(tmp_path):
    lon, lat = np.indices((7, 7)).reshape(2, -1) / 10
    assert undermap.fit(survey(49).assign(lon=lon + 10, lat=lat), "y", tmp_path, quiet=True).metrics["errors"][
        "folds_were_random"
    ]
    page = (tmp_path / "report.html").read_text()
    assert "10-fold random cross-validation" in page
    assert "kNNDM" not in page


def test_a_stray_sample_does_not_make_distant_ground_applicable():
    table = survey(150, span=0.3)
    table.loc[0, ["lon", "lat"]] = 11.0, 48.0
    between = survey(50, seed=1, centre=(10.55, 48.0), span=0.1)
    fitted = undermap.fit(table, "y", region="9.85,47.85,10.15,48.15", quiet=True)
    assert undermap.predict(fitted, points=between, quiet=True).applicable_share == 0


def test_a_sampled_bog_is_mapped_where_it_is_and_zones_hold_their_means(mapped):
    landscape, rng = mapped.landscape, np.random.default_rng(0)
    rows, columns = np.indices(landscape.truth.shape)
    truth = landscape.truth + 100 * (np.hypot(rows - 30, columns - 50) < 5)
    table = landscape.cells(np.r_[rng.integers(5, 60, 200), 28, 30, 32], np.r_[rng.integers(5, 80, 200), 49, 52, 49])
    table["y"] = truth[table["r"], table["c"]] + rng.normal(0, 1.5, len(table))
    fitted = undermap.fit(table, "y", embeddings=mapped.raster, transform="none", quiet=True)
    assert undermap.predict(fitted, points=table[-3:], quiet=True).table["prediction"].min() > 80
    for west in (100, 450, 650):
        zone = undermap.summarize(fitted, box(west, west + 100), quiet=True).total.iloc[0]
        assert zone["lower"] < truth[:, west // 10 : west // 10 + 10].mean() < zone["upper"]


@pytest.mark.parametrize(("units", "stray", "high"), [("% w/w", 50, 100), ("%", 108, 108)])
def test_a_per_cent_goes_no_higher_than_a_stray_sample(units, stray, high):
    table = survey(400).assign(y=lambda t: 99.9 * expit(2.5 * (t["y"] - 9.5)))
    table.loc[0, "y"] = stray
    assert at_places(table, units=units)["upper"].max() == high


def test_bounds_hold_in_predict_and_in_probabilities():
    table = survey(60).assign(y=lambda t: 200 + 20 * np.abs(t["y"] - 9))
    fitted = undermap.fit(table, "y", units="m/s", bounds="200,", quiet=True)
    assert undermap.predict(fitted, points=table, format="nehrp", quiet=True).table["p_E"].max() == 0
    assert undermap.predict(fitted, points=table, bounds=",230", quiet=True).table[LAYERS].max().tolist() == [230] * 3
