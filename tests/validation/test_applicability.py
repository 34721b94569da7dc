import json

import numpy as np
import pandas as pd
import pytest
import rasterio
from scipy.spatial.distance import cdist

from undermap.validation.applicability import Applicability, nearest_distance, reference_rows


def test_the_values_that_cast_asserts(data):
    expected = json.loads((data / "applicability" / "expected.json").read_text())
    train = pd.read_csv(data / "applicability" / "cookfarm_train.csv")[expected["predictors"]]
    with rasterio.open(data / "applicability" / "cookfarm_predictors.tif") as file:
        bands = dict(zip(file.descriptions, file.read(masked=True).filled(np.nan), strict=True))
    cells = pd.DataFrame({name: bands[name].ravel() for name in train}).dropna()
    features, places = (((table - train.mean()) / train.std()).to_numpy(np.float32) for table in (train, cells))
    applicability = Applicability.fit(features, np.arange(len(train)), np.ones(1))
    found = applicability.dissimilarity(nearest_distance(places, features))
    assert len(found) == expected["valid_cells"]
    assert applicability.threshold == pytest.approx(expected["threshold"], abs=1e-5)
    assert applicability.inside(found, 0).sum() == expected["cells_inside"]
    least, first, median, third, most = np.quantile(found, [0, 0.25, 0.5, 0.75, 1])
    summary = {"min": least, "q1": first, "median": median, "mean": found.mean(), "q3": third, "max": most}
    assert summary == pytest.approx(expected["dissimilarity_summary"], abs=1e-4)


def test_identical_vectors_do_not_shrink_the_threshold():
    features = np.random.default_rng(0).normal(size=(40, 64)).astype(np.float32)
    alone = Applicability.fit(features, np.arange(40), np.ones(1))
    repeated = Applicability.fit(np.tile(features, (5, 1)), np.repeat(np.arange(5), 40), np.ones(1))
    assert repeated.threshold == pytest.approx(alone.threshold, rel=0.04)


def test_the_reference_of_many_rows_keeps_the_rare_ones():
    features = np.random.default_rng(0).normal(size=(20_000, 8)).astype(np.float32)
    features[:5] += 30 * np.eye(5, 8, dtype=np.float32)
    reference = reference_rows(features)
    assert len(reference) <= 3000
    assert cdist(features[:5], features[reference]).min(axis=1).max() == 0
