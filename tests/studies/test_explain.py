import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.spatial.distance import cdist
from sklearn.ensemble import RandomForestRegressor

from undermap.core.embedding import EMBEDDING
from undermap.core.running import running
from undermap.geo.globe import to_xyz
from undermap.studies.explain.correlations import bootstrap_intervals
from undermap.studies.explain.groups import Observations
from undermap.studies.explain.importance import ForestSettings
from undermap.studies.explain.significance import correlate
from undermap.studies.explain.study import run_study

SMALL = ForestSettings(bootstraps=8, bootstrap_trees=100, trees=200)


@pytest.fixture(scope="module")
def planted():
    """A00 matters everywhere, A01 only in the east, A02 one way in each, and A03 everywhere but not linearly."""
    random = np.random.default_rng(0)
    east = np.arange(420) < 240
    X = np.round(random.normal(size=(420, 16)), 1)
    X[:, 5] = np.round(X[:, 0] + 0.5 * X[:, 5], 1)
    y = 20 + 1.5 * X[:, 0] + 2 * east * X[:, 1] + np.where(east, 1.5, -1.5) * X[:, 2] + 2.5 * np.abs(X[:, 3]) + east
    covariates = {
        "S1_VV": np.where(random.random(420) < 0.2, np.nan, X[:, 0] + random.normal(size=420)),
        "ndvi": np.where(east, 1, -1) * X[:, 1] + random.normal(size=420),
        "slope": random.normal(size=420),
    }
    xyz = to_xyz(random.random(420) + 5 * east, random.random(420))
    labels = np.where(east, "east", "west"), random.choice(["clay", "sand", "peat"], 420)
    return Observations(
        X, y + random.normal(size=420) / 2, xyz, list(EMBEDDING.bands[:16]), pd.DataFrame(covariates), *labels
    )


@pytest.fixture(scope="module")
def tables(planted):
    with running(quiet=True):
        return run_study(planted, SMALL).tables


@pytest.mark.parametrize(
    ("scope", "group"), [("pooled", "all"), ("dataset", "west"), ("stratum", "peat"), ("centred", "all")]
)
def test_correlations_are_scipys(planted, tables, scope, group):
    frame = pd.DataFrame(planted.X).assign(y=planted.y)
    if scope == "centred":
        frame -= frame.groupby(planted.dataset).transform("mean")
    elif scope != "pooled":
        frame = frame[getattr(planted, scope) == group]
    found = tables["correlations"].query("scope == @scope and group == @group")
    for method, test in (("pearson", stats.pearsonr), ("spearman", stats.spearmanr)):
        r, p = np.transpose([tuple(test(frame[column], frame["y"])) for column in range(16)])
        assert found[method].to_numpy() == pytest.approx(r, abs=1e-9)
        assert found[f"{method}_p"].to_numpy() == pytest.approx(p, rel=1e-6, abs=0)
        assert found[f"{method}_p_adjusted"].to_numpy() == pytest.approx(
            stats.false_discovery_control(p), rel=1e-6, abs=0
        )


def test_intervals_are_percentiles_of_scipys_correlations():
    random = np.random.default_rng(1)
    x, y = np.round(random.normal(size=(2, 40)), 1)
    streams = [np.random.default_rng([7, first]) for first in range(0, 500, 25)]
    draws = np.array([stream.integers(40, size=40) for stream in streams for _ in range(25)])
    plain, ranked = (x[draws], y[draws]), stats.rankdata([x[draws], y[draws]], axis=2)
    expected = [np.percentile(stats.pearsonr(*pair, axis=1).statistic, [2.5, 97.5]) for pair in (plain, ranked)]
    assert pytest.approx(np.array(expected)) == bootstrap_intervals(x[:, None], y, 7)[:, :, 0].T


def test_groups_combine_by_fishers_z(tables):
    local = tables["correlations"].query("scope == 'dataset' and feature == 'A01'")
    found = tables["correlation_consistency"].query("scope == 'dataset'").set_index("feature")
    assert found.loc["A01", "combined"] == pytest.approx(np.tanh(np.arctanh(local["pearson"]) @ [237, 177] / 414))
    assert found.loc[["A00", "A02"], "same_sign"].tolist() == [True, False]


def test_rankings_are_compared_by_spearman(tables):
    means = tables["importance"].pivot(index="feature", columns="dataset", values="mean")
    found = tables["importance_agreement"].set_index(["dataset", "other"]).loc["east", "west"]
    assert found["rank_correlation"] == pytest.approx(stats.spearmanr(means["east"], means["west"]).statistic)
    assert found["overlap"] == len({*means["east"].nlargest(8).index} & {*means["west"].nlargest(8).index})


def test_planted_shared_and_local_dimensions_are_recovered(tables):
    leading = tables["leading"].set_index("feature")
    assert leading.loc[["A00", "A01", "A02", "A03"], "reach"].tolist() == ["shared", "local", "reversed", "shared"]
    assert leading.loc["A01", "datasets"] == "east"
    assert "Rises with S1_VV (radar)" in leading.loc["A00", "tracks"]
    assert "positive in east but negative in west" in leading.loc["A01", "tracks"]
    ranks = tables["importance"].set_index(["dataset", "feature"])["mean_rank"]
    assert ranks["east", "A01"] < 2 < 5 < ranks["west", "A01"]


def test_each_direction_is_that_of_the_figures_beside_it(tables):
    text = " ".join(tables["leading"]["target"] + " " + tables["leading"]["tracks"])
    claims = re.findall(r"(Rises|Falls) with [^:]*: (.*?)\.(?: |$)", text)
    assert {direction for direction, _ in claims} == {"Rises", "Falls"}
    for direction, figures in claims:
        assert {float(r) > 0 for r in re.findall(r"-?\d\.\d\d", figures)} == {direction == "Rises"}


def test_a_small_dataset_does_not_make_a_shared_link_local(planted):
    divided = replace(planted, dataset=np.where(np.arange(420) % 35, "large", "small"), stratum=None)
    card = run_study(divided, SMALL._replace(bootstraps=2)).tables["leading"].set_index("feature").loc["A00"]
    assert (card["reach"], card["datasets"]) == ("undecided", "large")
    assert re.search(r"too few to tell[^:]*: r = \S+ in small", card["target"])


def test_a_cluster_matters_more_than_either_member(tables):
    cluster = tables["cluster_importance"].query("dataset == 'all' and size > 1").squeeze()
    singly = tables["spatial_importance"].query("dataset == 'all'").set_index("feature").loc[["A00", "A05"]]
    assert cluster["features"] == "A00 A05"
    assert cluster["spatial"] > singly["spatial"].max() > 0


def test_covariates_use_the_rows_that_have_them(planted, tables):
    known = planted.covariates["S1_VV"].notna()
    expected = stats.pearsonr(planted.X[known, 0], planted.covariates["S1_VV"][known])
    found = tables["meaning"].query("dataset == 'all' and feature == 'A00' and covariate == 'S1_VV'").squeeze()
    assert (found["n"], found["rank"], found["domain"]) == (known.sum(), 1, "radar")
    assert (found["r"], found["r2"], found["p"]) == pytest.approx(
        (expected[0], expected[0] ** 2, expected[1]), abs=0, rel=1e-6
    )


def test_scores_are_near_scikit_learns(planted, tables):
    peer = RandomForestRegressor(100, max_features="sqrt", min_samples_split=5, oob_score=True, random_state=0)
    pooled = tables["scores"].query("dataset == 'all' and scheme == 'out_of_bag'").squeeze()
    assert pooled["r2"] == pytest.approx(peer.fit(planted.X, planted.y).oob_score_, abs=0.04)
    assert pooled["nrmse"] == pytest.approx(pooled["rmse"] / planted.y.mean())
    east = planted.dataset == "east"
    errors = peer.fit(planted.X[east], planted.y[east]).predict(planted.X[~east]) - planted.y[~east]
    assert tables["transfer"].set_index("dataset")["rmse"]["west"] == pytest.approx(np.mean(errors**2) ** 0.5, rel=0.05)


def test_local_samples_lower_the_error(tables):
    curve = tables["local_samples"].query("dataset == 'west'").set_index(["model", "local_samples"])["rmse"]
    assert curve["combined"].index.tolist() == [0, 5, 10, 20, 50]
    assert curve["combined", 50] < curve["combined", 0]
    assert curve["local", 50] < curve["local", 5]


def test_repeated_rows_flatter_out_of_bag_but_not_held_out_ground():
    random = np.random.default_rng(2)
    X, y, lonlat = (np.repeat(random.normal(size=(80, k)), 3, axis=0) for k in (16, 1, 2))
    tables = run_study(Observations(X, y[:, 0], to_xyz(*lonlat.T), list(EMBEDDING.bands[:16])), SMALL).tables
    r2 = tables["scores"].set_index("scheme")["r2"]
    assert r2["out_of_bag"] > 0.7 > 0.05 > r2["spatial"]
    assert set(tables["leading"]["reach"]) == {"unconfirmed"}


@pytest.mark.parametrize("reach", [0.1, 0.4])
def test_smooth_noise_keeps_the_false_discovery_rate(reach):
    random = np.random.default_rng(3)
    places = random.random((250, 2))
    smooth = np.linalg.cholesky(np.exp(-cdist(places, places) / reach))
    tests = correlate(smooth @ random.normal(size=(250, 300)), smooth @ random.normal(size=(250, 64)), places)
    # Where every discovery is false, the rate is the share of studies that make any.
    usual, spatial = (
        (stats.false_discovery_control(tests[p].to_numpy().reshape(300, 64), axis=1) < 0.05).any(axis=1).mean()
        for p in ("p", "p_spatial")
    )
    assert spatial <= 0.05 < 0.8 < usual


def test_copies_of_a_row_count_once_in_a_large_table():
    random = np.random.default_rng(4)
    x, y, places = (np.repeat(random.normal(size=(800, k)), 4, axis=0) for k in (1, 1, 3))
    assert correlate(x, y, places)["effective_n"][0] == pytest.approx(800, rel=0.15)
