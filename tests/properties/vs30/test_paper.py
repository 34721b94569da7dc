from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold, cross_val_score, train_test_split

import undermap
from undermap import InputError
from undermap.learners import regressor_class
from undermap.properties.vs30 import experiment
from undermap.sources.rasters import RasterSource

# The paper's search with a fortieth of the trees.
SMALL = replace(
    experiment.SEARCH,
    spaces={
        learner: space | {"n_estimators": [5, 10]} if "n_estimators" in space else space
        for learner, space in experiment.SEARCH.spaces.items()
    },
    n_seeds=2,
)


@pytest.mark.parametrize("learner", ["forest", "boosted"])
def test_sharing_fits_changes_no_candidates_score(learner):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(90, 6)).astype(np.float32)
    y = X[:, 0] + rng.normal(size=90)
    spaces = {
        "forest": {"max_depth": [None, 2, 4]},
        "boosted": {"max_depth": [4], "subsample": [0.7], "reg_lambda": [1]},
    }
    search = replace(SMALL, spaces={learner: SMALL.spaces[learner] | spaces[learner]})
    folds = {"cv": KFold(3, shuffle=True, random_state=7), "scoring": "neg_root_mean_squared_error"}
    one_by_one = [
        -np.mean([cross_val_score(regressor_class(learner)(random_state=s, **own), X, y, **folds) for s in (7, 8)])
        for own in search.candidates(learner, 7)
    ]
    assert np.allclose(search.errors(learner, X, y, 7), one_by_one, rtol=1e-12)


def test_the_split_has_the_papers_sizes():
    assert list(map(len, experiment.held_out_rows(2886, 0))) == [2308, 578]


def test_the_protocol_gives_table_1_figure_1_and_a_model_that_maps(
    stations, station_table, sources, data, tmp_path, monkeypatch
):
    monkeypatch.setattr(experiment, "SEARCH", replace(SMALL, n_seeds=1, n_candidates=3))
    result = undermap.compare(
        stations,
        out=tmp_path,
        protocol="paper",
        reference=data / "terrain" / "usgs_vs30_northridge.grd",
        region="-125,32,-100,49",
        **sources | {"dem": data / "terrain" / "conus_4km.tif"},
    )
    table, tried = pd.read_csv(tmp_path / "table1.csv"), pd.read_csv(tmp_path / "candidates.csv")
    assert table["n_features"][:11].tolist() == [66] * 3 + [65] * 3 + [64] * 3 + [2, 65]
    assert table["learner"][9:].tolist() == [
        "linear",
        "kriging",
        "kriging",
        result.model.method.learner,
        "kriging",
        "reference",
    ]
    assert (table["rmse_log_block"][:12] > 0).all()
    assert table["n"][12:].nunique() == 1
    assert table["n"][12] < table["n"][0]

    dropped = pd.read_csv(tmp_path / "dropped.csv")
    assert "outside the conterminous United States" in set(dropped["reason"])
    kept = station_table.drop(index=dropped["row"] - 1)
    X = RasterSource(sources["embeddings"], "embeddings").at_points(
        kept["lon"].to_numpy(), kept["lat"].to_numpy(), None
    )
    X_train, X_test, y_train, y_test = train_test_split(
        X.astype(float), np.log10(kept["vs30"]), test_size=0.2, random_state=0
    )
    errors = LinearRegression().fit(X_train, y_train).predict(X_test) - y_test
    assert table["rmse_log"][8] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-3)

    chosen = tried.loc[tried[tried["features"].isin(["AE", "AE+slope"])]["search_rmse_log"].idxmin()]
    saved = undermap.load_model(tmp_path)
    assert (saved.method.learner, saved.method.parameters["n_estimators"]) == (
        chosen["learner"],
        chosen["n_estimators"],
    )
    assert undermap.predict(saved, tmp_path / "c.tif", format="nehrp", region="-119,34,-118,35", quiet=True).files
    report = (tmp_path / "report.html").read_text()
    assert all(f'alt="{panel}. ' in report for panel in "abcd")
    assert "does not replace a site investigation" in report


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"learner": "forest"}, "no choice of --learner"),
        ({"cv": "block,matched"}, "one spatial scheme"),
        ({"covariates": "elevation"}, "one covariate, log_slope"),
        ({"property": "soc"}, "--property vs30 or --property temperature"),
        ({"protocol": "mine"}, "Choose one of: paper"),
    ],
)
def test_what_the_protocol_fixes_cannot_be_changed(stations, sources, keywords, message):
    with pytest.raises(InputError, match=message):
        undermap.compare(stations, **{"protocol": "paper"} | sources | keywords)
