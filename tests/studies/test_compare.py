import numpy as np
import pytest

from undermap.studies.compare.contest import METRICS, differences
from undermap.validation.scores import log_scores, scores


def test_each_difference_is_that_of_the_scores():
    observed, first, second = np.exp(np.random.default_rng(0).normal(size=(3, 200)))
    found = differences(observed, first, second, np.arange(200) % 20)
    ours, best = (scores(observed, own) | log_scores(observed, own) for own in (first, second))
    for metric in METRICS:
        assert found[f"{metric}_diff"] == pytest.approx(ours[metric] - best[metric])
        assert found[f"{metric}_diff_lower"] < found[f"{metric}_diff"] < found[f"{metric}_diff_upper"]


def test_intervals_respect_clusters():
    """Two equally good simulated methods, whose errors are alike within each cluster."""
    rng, clusters = np.random.default_rng(0), np.repeat(np.arange(30), 20)
    covered = []
    for _ in range(300):
        observed = rng.normal(size=600)
        first, second = observed + rng.normal(size=(2, 30))[:, clusters] + 0.3 * rng.normal(size=(2, 600))
        found = [differences(observed, first, second, units) for units in (clusters, np.arange(600))]
        covered.append([own["rmse_diff_lower"] < 0 < own["rmse_diff_upper"] for own in found])
    by_cluster, by_row = np.mean(covered, axis=0)
    assert 0.91 < by_cluster < 0.99
    assert by_row < 0.6


def test_one_cluster_gives_no_interval():
    observed, first, second = np.random.default_rng(0).normal(size=(3, 9))
    found = differences(observed, first, second, np.zeros(9, int))
    assert np.isnan(found["rmse_diff_lower"])
    assert "rmse_log_diff" not in found
