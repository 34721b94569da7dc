import numpy as np
import pytest

from undermap.studies.compare.contest import METRICS, best_elsewhere, differences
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


def test_the_luckiest_of_many_equal_entries_is_neither_flattered_nor_clearly_ahead():
    """Each has an error of 1."""
    rng, rows, found = np.random.default_rng(0), np.arange(100), []
    for errors in rng.normal(size=(100, 16, 100)):
        best = errors[(errors**2).sum(axis=1).argmin()]
        chosen = errors[best_elsewhere(errors**2, rows % 10), rows]
        ahead = [
            any(differences(np.zeros(100), own, best, rows % 50, count)["rmse_diff_lower"] > 0 for own in errors)
            for count in (16, 2)
        ]
        found.append([np.mean(best**2), np.mean(chosen**2), *ahead])
    own, of_the_choice, together, singly = np.mean(found, axis=0)
    assert own < 0.8
    assert of_the_choice == pytest.approx(1, abs=0.05)
    assert together <= 0.05 < 0.5 < singly


def test_one_cluster_gives_no_interval():
    observed, first, second = np.random.default_rng(0).normal(size=(3, 9))
    found = differences(observed, first, second, np.zeros(9, int))
    assert np.isnan(found["rmse_diff_lower"])
    assert "rmse_log_diff" not in found
