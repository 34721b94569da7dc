import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestRegressor
from sklearn.model_selection import PredefinedSplit, cross_val_predict

import undermap


@pytest.mark.parametrize(("target", "has_skill"), [("ph", False), ("esp_pct", True)])
def test_the_verdict_on_the_farm(data, target, has_skill):
    result = undermap.fit(data / "embeddings" / "nsw_farm.csv", target, quiet=True)
    assert ("no skill" not in result.summary()) == has_skill


def test_australian_carbon_beats_a_forest_on_the_same_folds(data):
    path = data / "embeddings" / "australia_soc.csv"
    result = undermap.fit(path, "soc_percent", quiet=True)
    table, metrics = pd.read_csv(path), result.metrics
    forest = RandomForestRegressor(60, max_features=8, min_samples_split=6, random_state=0)
    predicted = cross_val_predict(
        forest, table.filter(regex=r"^A\d"), table["soc_percent"], cv=PredefinedSplit(result.cv["fold"])
    )
    assert metrics["validation"]["rmse"] < np.sqrt(np.mean((predicted - table["soc_percent"]) ** 2))
    assert metrics["random"]["rmse"] < metrics["validation"]["rmse"]
    assert metrics["skill"]["has_skill"]
    assert metrics["transform"] == "log"
    assert 0.86 < metrics["validation"]["coverage"] < 0.94
