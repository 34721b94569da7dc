import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score

import undermap
from tests.studies.fields import simulate
from undermap import InputError


@pytest.fixture(scope="module")
def field(tmp_path_factory):
    return simulate(tmp_path_factory.mktemp("field"), 2)


@pytest.fixture(scope="module")
def samples(field):
    return field.samples(180).rename(columns={"value": "soc"})


@pytest.fixture(scope="module")
def model(field, samples):
    keywords = {"embeddings": field.embeddings, "property": "soc", "units": "g/kg", "quiet": True}
    return undermap.fit(samples[:100], "soc", field.embeddings.parent / "run", **keywords)


def audit(model, points, target="soc", **keywords):
    return undermap.predict(model, points=points, target=target, quiet=True, **keywords)


def test_training_rows_are_predicted_but_not_scored(model, samples, tmp_path):
    samples[70:].round(5).to_csv(tmp_path / "new.csv", index=False)
    found = audit(model, tmp_path / "new.csv", out=tmp_path / "scored.csv").to_json()["audit"]
    table = pd.read_csv(tmp_path / "scored.csv")
    assert table["independent"].tolist() == [0] * 30 + [1] * 80 and table["prediction"].notna().all()
    fresh = table[30:]
    assert (found["n"], found["n_in_training"]) == (80, 30)
    assert found["r2"] == pytest.approx(r2_score(fresh["soc"], fresh["prediction"]))
    assert found["coverage"] == pytest.approx(fresh["soc"].between(fresh["lower"], fresh["upper"]).mean())
    assert all(low < found[name] < high for name, (low, high) in found["intervals"].items())
    assert "no score" in audit(model, samples[:100]).summary()


def test_a_map_that_fails_is_said_to(model, samples):
    result = audit(model, samples[100:].assign(soc=samples["soc"] + 12))
    assert result.scores["against_validation"] == {"rmse": "above", "coverage": "below"}
    assert "too low" in result.summary()


def test_units_are_converted_or_refused(model, samples):
    percent = samples[100:].assign(soc=samples["soc"] / 10)
    converted = audit(model, percent.rename(columns={"soc": "oc_percent"}), "oc_percent")
    assert converted.scores["rmse"] == pytest.approx(audit(model, samples[100:]).scores["rmse"])
    with pytest.raises(InputError, match="other units"):
        audit(model, percent)
    with pytest.raises(InputError, match="is in t C/ha, but the model predicts g/kg"):
        audit(model, percent, units="t/ha")


@pytest.mark.parametrize("rows", [[100], [100, 100, 100], [100, 101], [100, 101, 102]])
def test_a_few_rows_give_what_they_can(model, samples, rows):
    result = audit(model, samples.iloc[rows])
    assert np.isfinite(result.scores["rmse"]) and ("too few" in result.summary()) == (len(set(rows)) < 3)
    json.dumps(result.to_json(), allow_nan=False)
