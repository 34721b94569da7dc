"""Ordinary input that breaks a plain Gaussian process."""

import numpy as np
import pandas as pd
import pytest

import undermap
from tests.worlds import sites_of, survey
from undermap.core.embedding import EMBEDDING
from undermap.learners.estimator import Method, Training
from undermap.validation.folds import random_folds
from undermap.validation.held_out import hold_out

NEW = survey(300, seed=1)


def true_error(table, new=NEW, **options):
    result = undermap.fit(table, "y", quiet=True, **options)
    predicted = undermap.predict(result, points=new, quiet=True).table
    assert np.isfinite(predicted[["prediction", "lower", "upper", "dissimilarity"]]).all(axis=None)
    return result, np.sqrt(np.mean((predicted["prediction"] - new["truth"].to_numpy()) ** 2))


@pytest.fixture(scope="module")
def clean_error():
    return true_error(survey(80))[1]


def test_duplicate_rows_change_nothing(clean_error):
    result, error = true_error(pd.concat([survey(80)] * 3, ignore_index=True))
    assert error == pytest.approx(clean_error, rel=0.02)
    assert result.metrics["validation"]["rmse"] > 0.3, "a copy must not predict its twin"


@pytest.mark.parametrize("count", [20, 80])
def test_a_typing_error_is_named_and_counts_but_leaves_the_pattern(count):
    table = survey(count)
    clean, excess = true_error(table)[1], 99 * table.loc[5, "y"]
    table.loc[5, "y"] *= 100
    result = true_error(table)[0]
    found = undermap.predict(result, points=survey(300, seed=9), quiet=True).table
    errors = found["prediction"] - found["truth"]
    assert errors.mean() == pytest.approx(excess / count, rel=0.05)
    assert errors.std() < 1.4 * clean
    assert np.flatnonzero(result.cv["outlier"]).tolist() == [5]
    assert result.metrics["validation"]["rmse"] > 50


def test_zeros_under_a_logarithm():
    def skewed(table):
        return table.assign(**{name: np.maximum(np.exp(0.7 * (table[name] - 10)) - 0.6, 0) for name in ("y", "truth")})

    result, error = true_error(skewed(survey(120)), skewed(NEW), transform="log")
    assert (result.cv["observed"] == 0).sum() > 10
    assert error < 0.5 * skewed(NEW)["truth"].std()
    assert result.cv["lower"].min() >= 0


@pytest.mark.parametrize("shared", [["lon", "lat"], list(EMBEDDING.bands), ["lon", "lat", *EMBEDDING.bands], ["y"]])
def test_most_rows_alike(shared):
    table = survey(60)
    table.loc[:49, shared] = table.loc[0, shared].to_numpy(np.float32)
    assert true_error(table)[1] < 1.6 * NEW["truth"].std()


def test_one_embedding_for_every_row_leaves_interpolation():
    table = survey(60)
    table[list(EMBEDDING.bands)] = table.loc[0, list(EMBEDDING.bands)].to_numpy(np.float32)
    metrics = undermap.fit(table, "y", quiet=True).metrics
    assert metrics["validation"]["rmse"] == pytest.approx(
        metrics["baselines"]["kriging_without_embeddings"]["rmse"], rel=0.05
    )


def test_the_antimeridian_is_nothing_special(clean_error):
    _, error = true_error(survey(80, centre=(180, 48)), survey(300, seed=1, centre=(180, 48)))
    assert error == pytest.approx(clean_error, rel=0.01)


def test_noise_is_not_called_skill():
    noise = np.random.default_rng(0).normal(size=(12, 20))
    claims = [
        undermap.fit(survey(20, seed).assign(y=y), "y", quiet=True).metrics["skill"] for seed, y in enumerate(noise)
    ]
    assert not any(claim["has_skill"] for claim in claims)


def test_intervals_from_twenty_five_rows_hold_their_share():
    held = []
    for seed in range(25):
        table = survey(225, seed)
        found = undermap.fit(table[:25], "y", quiet=True, cv="random")
        new = undermap.predict(found, points=table[25:], quiet=True).table
        held.append(new["y"].between(new["lower"], new["upper"]).mean())
    assert 0.86 < np.mean(held) < 0.95


def test_held_out_values_play_no_part_in_their_own_predictions():
    table = survey(60)
    sites, y = sites_of(table), table["y"].to_numpy()
    folds = random_folds(sites.xyz)
    honest, altered = (hold_out(Training(sites, values), Method(), folds) for values in (y, np.where(folds, y, y**3)))
    assert np.array_equal(honest.prediction[folds == 0], altered.prediction[folds == 0])


def test_a_measurements_own_error_lessens_its_weight():
    table = survey(120).assign(sd=np.tile([0.05, 3.0], 60))
    table["y"] = table["truth"] + table["sd"] * np.random.default_rng(0).normal(size=120)
    assert true_error(table, error="sd")[1] < 0.7 * true_error(table)[1]


@pytest.mark.parametrize(
    ("table", "options", "words"),
    [
        (survey(30).assign(y=4.2), {}, "constant"),
        (survey(19), {}, "at least 20"),
        (survey(30).assign(lon=10.0, lat=48.0), {}, "one position"),
        (survey(30).assign(y=np.arange(-3.0, 27)), {"transform": "log"}, "no logarithm"),
        (survey(30), {"cv": "group"}, "--group"),
        (survey(30), {"level": 90}, "such as 0.9"),
        (survey(30), {"covariates": "y"}, "is the target"),
        (survey(30), {"covariates": "rainfal"}, "rainfal"),
        (survey(30), {"lerner": "forest"}, "no option 'lerner'"),
    ],
)
def test_what_cannot_be_fitted_is_explained(table, options, words):
    with pytest.raises(undermap.InputError, match=words):
        undermap.fit(table, "y", quiet=True, **options)


def test_a_few_groups_do_not_hide_real_skill():
    table = survey(100).assign(farm=lambda rows: np.digitize(rows["lon"], [9.75, 10, 10.25]))
    assert undermap.fit(table, "y", group="farm", cv="group", quiet=True).metrics["skill"]["has_skill"]
