import json

import numpy as np
import pandas as pd
import pytest

import undermap
from undermap.core.embedding import EMBEDDING
from undermap.core.errors import InputError

QUICK = {"bootstraps": 3, "trees": 30, "quiet": True}


def survey(n=60):
    random = np.random.default_rng(0)
    X = random.normal(size=(n, 64))
    table = pd.DataFrame(X / np.linalg.norm(X, axis=1, keepdims=True), columns=EMBEDDING.bands)
    return table.assign(lon=10 + random.random(n), lat=45 + random.random(n), value=5 + X[:, 7])


def test_earth_engine_exports_relate_dimensions_to_radar(cli, data, tmp_path):
    exports = [data / "embeddings" / f"ee_export_{name}.csv" for name in ("iowa", "california")]
    options = ["--target", "crops", "--covariates", "S1_VV,S1_VH", "--dataset", "region", "--where", "dw_label < 2"]
    options += ["--bootstraps", 3, "--trees", 50]
    printed = json.loads(cli("explain", *exports, *options, "--out", tmp_path, "--json").stdout)
    assert sorted(printed["files"]) == sorted(map(str, tmp_path.iterdir()))
    importance = pd.read_csv(tmp_path / "importance.csv")
    assert list(importance) == ["dataset", "feature", "mean", "median", "sd", "lower", "upper", "mean_rank"]
    assert importance["feature"].tolist() == list(EMBEDDING.bands) * 3
    rows = pd.concat(map(pd.read_csv, exports), ignore_index=True).query("dw_label < 2")
    best = pd.read_csv(tmp_path / "meaning.csv").query("significant and dataset == 'all'").sort_values("r2").iloc[-1]
    assert best["r"] == pytest.approx(rows[best["feature"]].corr(rows[best["covariate"]]), abs=1e-6)
    assert f"(radar): r = {best['r']:.2f} overall" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("n", "signal", "typo", "verdict"),
    [
        (25, 0.5, 0, "too few to tell"),
        (60, 0, 60, "too few to tell"),
        (500, 0, 0, "no skill"),
        (150, 3, 0, "predict part"),
    ],
)
def test_the_verdict_tells_too_few_samples_from_no_effect(n, signal, typo, verdict):
    table = survey(n)
    table["value"] = signal * table["value"] + np.random.default_rng(1).normal(size=n) + typo * (table.index == 0)
    headline, *rest = undermap.explain(table, "value", **QUICK | {"trees": 100}).study.findings.sentences
    assert verdict in headline
    assert n < 500 or "too few" not in " ".join(rest)


def test_embeddings_that_only_tell_the_depth_have_no_skill():
    table = survey(150).assign(z=lambda rows: 100 * rows["value"])
    found = undermap.explain(table, "value", depth="z", **QUICK).study.findings
    assert not found.skilled
    assert found.sentences[1].endswith("above that of a line through depth.")


def test_threads_and_covariates_do_not_change_the_tables():
    table = survey().assign(leak=lambda rows: rows["value"] * 2)
    one = undermap.explain(table, "value", threads=1, **QUICK)
    many = undermap.explain(table, "value", threads=3, covariates="leak", **QUICK)
    for name in set(one.tables) - {"leading"}:
        pd.testing.assert_frame_equal(one.tables[name], many.tables[name], check_exact=True)
    assert not one.importance.equals(undermap.explain(table, "value", seed=1, **QUICK).importance)


def test_awkward_groups_and_columns_are_reported_and_skipped(tmp_path):
    hostile = "<script>$\\x$"
    table = survey(76).assign(A00=0.0, flat=1.0, rare=[1.0, 2.0] + [np.nan] * 74, soil=["=a()", "b"] * 37 + ["c", ""])
    table["country"] = [hostile] * 26 + ["all"] * 20 + ["level"] * 12 + ["few"] * 12 + ["tiny"] * 4 + [""] * 2
    table["patchy"] = table["A07"].where(table["country"] != "few")
    table.loc[table["country"] == "level", "value"] = 3.0
    table.loc[table["country"] == "all", ["lon", "lat"]] = 10.5, 45.5
    options = {"dataset": "country", "by": "soil", "covariates": "flat,rare,patchy", "categorical": "soil"}
    result = undermap.explain(table, "value", out=tmp_path, **options, **QUICK)
    notes = "\n".join(result.notes)
    for expected in (
        "tiny (4)",
        "level: the target is",
        "few (12)",
        "A00: constant",
        "flat and rare",
        "patchy and soil = c in few",
        "c (1)",
    ):
        assert expected in notes
    assert "Nothing can be held out spatially in all (dataset)" in notes
    assert result.importance["dataset"].unique().tolist() == ["all", hostile, "all (dataset)"]
    for name in ("correlations", "importance", "scores", "transfer", "local_samples", "meaning", "covariates"):
        assert result.tables[name].notna().all(axis=None)
    json.dumps(result.to_json(), allow_nan=False)
    assert "<script>" not in (tmp_path / "report.html").read_text("utf-8")


def test_overwriting_removes_only_its_own_stale_tables(tmp_path):
    table = survey().assign(soil="loam")
    undermap.explain(table, "value", by="soil", out=tmp_path, **QUICK)
    (tmp_path / "covariates.csv").write_text("the user's own")
    with pytest.raises(InputError, match="--overwrite"):
        undermap.explain(table, "value", out=tmp_path, **QUICK)
    undermap.explain(table, "value", out=tmp_path, overwrite=True, **QUICK)
    assert not (tmp_path / "strata.csv").exists()
    assert (tmp_path / "covariates.csv").read_text() == "the user's own"


@pytest.mark.parametrize(("option", "value"), [("bootstraps", 1), ("trees", 0), ("by", "absent")])
def test_bad_options_are_named(option, value):
    with pytest.raises(InputError, match=f"--{option}"):
        undermap.explain(survey(), "value", **QUICK | {option: value})
