import json
import re

import geopandas
import numpy as np
import pandas as pd
import pytest
import shapely
from affine import Affine

import undermap
from tests.worlds import write_raster
from undermap import InputError
from undermap.core.embedding import EMBEDDING
from undermap.studies.compare import contest

QUICK = {"learner": "linear", "cv": "random", "quiet": True}


@pytest.fixture(scope="module")
def survey():
    """Simulated: the value follows one dimension, a covariate and a rock type."""
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(120, 3)) @ rng.normal(size=(3, 64)) + 0.3 * rng.normal(size=(120, 64))
    table = pd.DataFrame(vectors / np.linalg.norm(vectors, axis=1, keepdims=True), columns=EMBEDDING.bands)
    table = table.assign(lon=rng.uniform(10, 14, 120), lat=rng.uniform(50, 51, 120), wet=rng.normal(size=120))
    table = table.assign(rock=rng.choice([1, 2, 3], 120), noise=rng.normal(size=120))
    signal = table["A00"] / table["A00"].std() + table["wet"] + 3 * (table["rock"] == 2)
    return table.assign(value=10 + signal + 0.2 * rng.normal(size=120))


@pytest.fixture
def strips(tmp_path):
    """Four polygons, of which the last stops short of the easternmost samples."""
    boxes = [shapely.box(west, 49, min(west + 1, 13.8), 52) for west in range(10, 14)]
    frame = geopandas.GeoDataFrame({"name": ["a", "b", "c", "d"]}, geometry=boxes, crs=4326).to_crs(3035)
    frame.to_file(tmp_path / "strips.gpkg")
    return tmp_path / "strips.gpkg"


def test_the_command_scores_every_pairing_as_fit_would(cli, data, tmp_path):
    samples = data / "embeddings" / "nsw_farm.csv"
    done = cli("compare", samples, "--target", "esp_pct", "--out", tmp_path, "--cv", "block,random", "--json")
    table = pd.read_csv(tmp_path / "comparison.csv")
    assert list(table)[:8] == ["features", "learner", "scheme", "rmse", "mae", "r2", "rmse_log", "r2_log"]
    assert table["learner"].tolist() == ["kriging", "forest", "boosted", "linear", "kriging"] * 2
    assert table.groupby("scheme")["best"].sum().tolist() == [1, 1]
    assert (table["rmse_diff"] >= 0).all()
    assert len(json.loads(done.stdout)["comparison"]) == 10
    assert (tmp_path / "report.html").read_text().count('alt="Gap to the best"') == 2
    alone = undermap.fit(samples, "esp_pct", cv="random", learner="forest", quiet=True).metrics
    assert table["rmse"][6] == pytest.approx(alone["validation"]["rmse"], rel=1e-4)
    assert table["rmse"][9] == pytest.approx(alone["baselines"]["kriging_without_embeddings"]["rmse"], rel=1e-3)
    assert "already exists" in cli("compare", samples, "--target", "esp_pct", "--out", tmp_path, status=2).stderr


def test_each_set_sees_only_its_predictors_and_the_winner_is_saved(survey, tmp_path):
    sets = "embeddings,embeddings+wet,embeddings+wet+rock,rock"
    keywords = {"covariates": "noise,wet", "categorical": "rock", "features": sets, "save": True}
    result = undermap.compare(survey, "value", tmp_path, **keywords, **QUICK)
    # What each set misses has a variance of 2 for the rock type, and 1 for each of the others.
    assert result.table["rmse"].tolist() == pytest.approx([3**0.5, 2**0.5, 0.35, 2**0.5], abs=0.25)
    assert (result.table["rmse_diff_lower"] > 0).tolist() == [True, True, False, True]
    assert undermap.load_model(tmp_path).recipe.covariates == ["wet", "rock"]
    again = undermap.predict(tmp_path, points=survey.drop(columns="noise"), quiet=True).table
    assert np.std(again["prediction"] - survey["value"]) < 0.4


def test_noise_shows_no_skill(survey):
    assert undermap.compare(survey, "noise", **QUICK).findings[0].startswith("No skill")
    assert undermap.compare(survey, "value", covariates="wet", **QUICK).findings[0].startswith("With random folds")


def test_the_headline_gives_the_error_of_the_choice_and_not_of_the_luckiest(survey):
    rng, names, ratios = np.random.default_rng(0), [f"c{number}" for number in range(8)], []
    for _ in range(10):
        table = survey[:30].assign(**{name: rng.normal(size=30) for name in [*names, "value"]})
        result = undermap.compare(table, "value", covariates=names, features=names, **QUICK | {"learner": "forest"})
        assert result.findings[0].startswith("No skill")
        errors, stated = result.table["rmse"], float(re.search(r"RMSE of ([\d.]*\d)", result.findings[1])[1])
        ratios.append([errors.min() / errors.mean(), stated / errors.mean()])
    # The entries are equally good. Ten draws show the direction; the study's own test has enough for the size.
    own, stated = np.mean(ratios, axis=0)
    assert own + 0.03 < stated < 1.1


def test_a_typo_gives_noise_no_skill(survey):
    table = survey[:60].assign(ph=6.5 + 0.1 * survey["noise"])
    table.loc[0, "ph"] = 65
    assert undermap.compare(table, "ph", **QUICK | {"learner": "kriging,linear"}).findings[0].startswith("No skill")


def test_the_report_describes_only_what_ran(survey, tmp_path):
    def report(table, name, **keywords):
        undermap.compare(table, "value", tmp_path / name, quiet=True, **keywords)
        return (tmp_path / name / "report.html").read_text("utf-8")

    even = survey.assign(lon=10 + np.arange(120) % 12 / 10, lat=50 + np.arange(120) // 12 / 10)
    page = report(even.assign(z=10 + survey["noise"]), "even", learner="kriging", transform="none", depth="z")
    assert all(words in page for words in ("fell back to random", "position and depth alone", "a line through depth"))
    assert not any(words in page for words in ("ridge", "logarithm", "With matched", "<h2>Matched", "A reference"))
    clumped = survey.assign(lon=survey["lon"].round() + survey["noise"] / 50, lat=50 + survey["wet"] / 50)
    page = report(clumped, "clumped", learner="linear", region="9,49,15,51")
    assert all(words in page for words in ("ridge", "With matched", "With random"))
    assert not any(words in page for words in ("fell back", "Kriging", "luck"))


def test_a_median_gets_no_credit_for_being_judged_in_logarithms(survey):
    rng, many = np.random.default_rng(1), pd.concat([survey] * 10, ignore_index=True)
    many = many.assign(lon=rng.uniform(10, 14, 1200), vs30=300 * np.exp(rng.uniform(-2, 2, 1200)))
    result = undermap.compare(many, property="vs30", **QUICK)
    assert result.findings[0].startswith("No skill")


def test_polygons_are_left_out_one_at_a_time(survey, strips):
    by_column = survey.assign(strip=survey["lon"].astype(int))
    result = undermap.compare(survey, "value", **QUICK | {"cv": "group,random", "group": f"{strips}:name"})
    expected = [undermap.compare(by_column, "value", **QUICK | own) for own in ({"cv": "group", "group": "strip"}, {})]
    assert result.table["rmse"].tolist() == pytest.approx([own.table["rmse"][0] for own in expected], rel=0.01)
    assert "join the nearest" in result.summary()


def test_a_reference_and_a_subset_narrow_the_rows_for_every_entry(survey, strips, tmp_path):
    cells = np.array([[[9, 12, -1]]], np.float32)
    write_raster(tmp_path / "old.tif", cells, Affine(1, 0, 10, 0, -1, 51), "EPSG:4326", -1)
    table = undermap.compare(survey, "value", reference=tmp_path / "old.tif", **QUICK).table
    covered = survey[survey["lon"] < 12]
    assert table["n"].tolist() == [len(covered)] * 2
    assert table["mae"][1] == pytest.approx(np.abs(covered["value"] - np.where(covered["lon"] < 11, 9, 12)).mean())
    parts = [undermap.compare(survey, "value", subset=box, **QUICK).table for box in ("9,49,12,52", "12,49,15,52")]
    whole = undermap.compare(survey, "value", **QUICK).table
    assert parts[0]["rmse"][0] == table["rmse"][0]
    assert sum(part["mae"][0] * part["n"][0] for part in parts) == pytest.approx(whole["mae"][0] * 120)
    named = undermap.compare(survey, "value", subset=f"{strips}:name=B", **QUICK).table
    assert named["n"][0] == pytest.approx(survey["lon"].between(11, 12).sum(), abs=1)


def test_threads_do_not_change_the_table(survey):
    keywords = QUICK | {"learner": ["xgboost"], "features": "wet", "covariates": "wet"}
    first, second = (undermap.compare(survey, "value", threads=threads, **keywords).table for threads in (1, 3))
    assert first.equals(second)


def test_without_xgboost_the_default_goes_on(monkeypatch, capsys):
    monkeypatch.setattr(contest, "find_spec", lambda name: None)
    assert contest.learners_of(None) == ["kriging", "forest", "linear"]
    assert ".[xgboost]" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"learner": "linear,svm"}, "--learner cannot be 'svm'"),
        ({"cv": "group"}, "Give --group"),
        ({"features": "embeddings+slope"}, "'slope', which is not one of"),
        ({"features": "position"}, "Only kriging"),
        ({"features": "wet", "covariates": "wet", "save": True}, "Add 'embeddings'"),
        ({"subset": "0,0,1,1"}, "Only 0 of the 120"),
        ({"subset": "nowhere"}, "--subset nowhere"),
        ({"subset": "{}:name=z"}, "Its values include: a, b"),
        ({"group": "{}:state"}, "no field 'state'"),
        ({"reference": "absent.tif"}, "does not exist"),
    ],
)
def test_mistakes_are_named(survey, strips, keywords, message):
    keywords = {name: value.format(strips) if isinstance(value, str) else value for name, value in keywords.items()}
    with pytest.raises(InputError, match=message):
        undermap.compare(survey, "value", **QUICK | keywords)
