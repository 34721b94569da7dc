import numpy as np
import pytest
from scipy import stats

from undermap.studies.audit import Design, audit_scores
from undermap.studies.suggest import stratified
from undermap.validation.scores import scores


def test_independent_rows_get_the_textbook_intervals():
    rng = np.random.default_rng(0)
    observed = rng.normal(size=400)
    prediction = observed + rng.normal(0.2, 0.5, 400)
    layers = {"prediction": prediction, "lower": prediction - 0.8, "upper": prediction + 0.8}
    found = audit_scores(observed, layers, Design.clustered(np.arange(400)))
    assert {name: found[name] for name in ("rmse", "mae", "bias", "r2")} == pytest.approx(scores(observed, prediction))
    assert found["intervals"]["bias"] == pytest.approx(stats.ttest_rel(prediction, observed).confidence_interval())
    wilson = stats.binomtest(round(400 * found["coverage"]), 400).proportion_ci(method="wilson")
    assert found["intervals"]["coverage"] == pytest.approx(wilson, abs=1e-3)


def test_stratified_audits_are_unbiased_and_their_intervals_hold_the_population_scores():
    rng = np.random.default_rng(0)
    spread, prediction = rng.lognormal(0, 0.5, 4000), rng.normal(0, 2, 4000)
    observed = prediction + spread * rng.normal(0.3, 1, 4000)
    layers = {"prediction": prediction, "lower": prediction - 2, "upper": prediction + 2}
    truth = scores(observed, prediction) | {"coverage": np.mean(np.abs(observed - prediction) <= 2)}
    audits = []
    for _ in range(200):
        drawn = stratified(spread, spread, 80, rng).iloc[:70]  # ten places could not be reached
        design = Design.stratified(drawn["stratum"].to_numpy(), drawn["stratum_share"].to_numpy())
        audits.append(audit_scores(observed[drawn.index], {k: v[drawn.index] for k, v in layers.items()}, design))
    assert np.mean([found["mae"] for found in audits]) == pytest.approx(truth["mae"], rel=0.02)
    for name, value in truth.items():
        low, high = np.transpose([found["intervals"][name] for found in audits])
        assert 0.89 <= np.mean((low <= value) & (value <= high)) <= 0.995, name
