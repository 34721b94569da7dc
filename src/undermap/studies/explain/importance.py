"""How well a forest predicts the target, and which dimensions it leans on."""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.stats import rankdata

from undermap.core.arrays import Floats, Ints
from undermap.core.errors import InputError
from undermap.core.running import in_parallel
from undermap.learners.forest.growing import RankedRows, Rules, TreeBatch, batches, grow
from undermap.learners.forest.permuting import permute
from undermap.learners.forest.trees import summed_predictions
from undermap.studies.explain.groups import POOLED, Group, Observations, stacked, varies
from undermap.studies.explain.significance import TOP, agreement, ranks, standardised
from undermap.validation.folds import Fold, block_folds, for_each_fold, in_row_order
from undermap.validation.held_out import trend_only
from undermap.validation.scores import clustered_mean, scores
from undermap.validation.skill import LEAST_GAIN, blocks_for_tests, gain_over

MOST_ROWS = 10_000
CLUSTER_CORRELATION = 0.6
_FOLDS = 5
# Each use of random numbers has its own stream.
_THINNING, _SINGLE, _RESAMPLING, _BOOTSTRAP, _SPATIAL = range(5)
SCORES = ("rmse", "mae", "r2", "nrmse")
_NO_ROWS = np.empty(0, np.intp)


class ForestSettings(NamedTuple):
    bootstraps: int = 200
    bootstrap_trees: int = 700
    trees: int = 1000
    seed: int = 0


def thinned(rows: Ints, seed: int, most: int = MOST_ROWS) -> Ints:
    return np.sort(np.random.default_rng([seed, _THINNING]).permutation(rows)[:most])


def cluster_dimensions(data: Observations) -> tuple[Ints, pd.DataFrame]:
    """Each dimension's cluster, from 0, by average linkage on |r|; and r for every pair that varies."""
    kept = varies(data.X)
    scores, r = standardised(data.X[:, kept]), np.zeros((len(kept), len(kept)))
    r[np.ix_(kept, kept)] = np.clip(scores.T @ scores / len(scores), -1, 1)
    first, second = np.triu_indices(len(kept), 1)
    clusters = fcluster(linkage(1 - np.abs(r[first, second]), "average"), 1 - CLUSTER_CORRELATION, "distance") - 1
    names, together = np.array(data.features), clusters[first] == clusters[second]
    pairs = pd.DataFrame(
        {"feature": names[first], "other": names[second], "r": r[first, second], "same_cluster": together}
    )
    return clusters, pairs[kept[first] & kept[second]].reset_index(drop=True)


def forest_tables(
    data: Observations, group: Group, clusters: Ints, settings: ForestSettings, notes: list[str]
) -> dict[str, pd.DataFrame]:
    rows = thinned(group.rows, settings.seed)
    if len(rows) < len(group.rows):
        notes.append(f"The forests for {group} use {len(rows):,} of {len(group.rows):,} rows, drawn at random.")
    training, groupings = RankedRows.of(data.X[rows], data.y[rows]), [np.arange(len(clusters)), clusters]
    single = run_forest(training, np.arange(len(rows)), settings.trees, [settings.seed, _SINGLE], groupings=groupings)
    importance, replicates = _bootstrap(training, settings, f"Bootstraps for {group}")
    scores = [
        {"scheme": "out_of_bag", **four_scores(training.y, single.out_of_bag)},
        {"scheme": "bootstrap", "n": len(rows), **replicates[list(SCORES)].mean()},
    ]
    if unscored := replicates[list(SCORES)].isna().any(axis=1).sum():
        notes.append(
            f"In {group}, {unscored} bootstraps lack R² or nRMSE: the rows left out are constant or average 0."
        )
    if not importance["mean"].any():
        notes.append(f"No dimension has any importance in {group}, so there is no ranking to compare.")
    members = pd.Series(data.features).groupby(clusters).agg(" ".join)
    singly = pd.DataFrame({"feature": data.features, "out_of_bag": single.importance[0]})
    jointly = pd.DataFrame({"features": members, "size": np.bincount(clusters), "out_of_bag": single.importance[1]})
    skill = []
    try:
        held_together = None if data.held_together is None else data.held_together[rows]
        folds = block_folds(data.xyz[rows], groups=held_together, seed=settings.seed, n_folds=_FOLDS)
    except InputError:
        notes.append(f"Nothing can be held out spatially in {group}: all share one position or one --group.")
    else:
        predicted, spatial = _spatial(training, folds, groupings, settings)
        scores.append({"scheme": "spatial", **four_scores(training.y, predicted)})
        skill.append(_skill(data, rows, predicted, folds, blocks_for_tests(data.xyz[rows], held_together)))
        singly, jointly = singly.join(spatial[0]), jointly.join(spatial[1])
    tables = {
        "scores": pd.DataFrame(scores),
        "skill": pd.DataFrame(skill, columns=["gain", "shown", "ruled_out"]),
        "bootstrap_scores": replicates,
        "importance": importance.set_axis(data.features).reset_index(names="feature"),
        "spatial_importance": singly,
        "cluster_importance": jointly,
    }
    for table in tables.values():
        table.insert(0, "dataset", group.name)
    return tables


def _skill(data: Observations, rows: Ints, predicted: Floats, folds: Ints, blocks: Ints) -> tuple[float, bool, bool]:
    """The gain over the simplest rival, whether it is clear, and whether one that matters is ruled out."""
    y, predicted = (np.log(values) if data.in_logs else values for values in (data.y[rows], predicted))
    rival = trend_only(y, None if data.depth is None else data.depth[rows], folds)
    gain = gain_over(rival, predicted, y, blocks)
    _, shortfall, _ = clustered_mean((predicted - y) ** 2 - ((1 - LEAST_GAIN) * (rival - y)) ** 2, blocks)
    return gain.share, gain.is_clear(), shortfall > 0


def _bootstrap(training: RankedRows, settings: ForestSettings, label: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    n, k = training.X.shape

    def replicate(number: int) -> tuple[Floats, dict[str, float]]:
        drawn = np.sort(np.random.default_rng([settings.seed, _RESAMPLING, number]).integers(n, size=n))
        left_out, seed = np.flatnonzero(np.bincount(drawn, minlength=n) == 0), [settings.seed, _BOOTSTRAP, number]
        outcome = run_forest(
            training, drawn, settings.bootstrap_trees, seed, held_out=left_out, groupings=[np.arange(k)]
        )
        return outcome.importance[0], {"bootstrap": number + 1, **four_scores(training.y[left_out], outcome.held_out)}

    importances, scores = zip(*in_parallel(replicate, range(settings.bootstraps), label), strict=True)
    rises = np.array(importances)
    lower, median, upper = np.percentile(rises, [2.5, 50, 97.5], axis=0)
    summary = {
        "mean": rises.mean(axis=0),
        "median": median,
        "sd": rises.std(axis=0, ddof=1),
        "lower": lower,
        "upper": upper,
    }
    return pd.DataFrame(summary).assign(mean_rank=rankdata(-rises, axis=1).mean(axis=0)), pd.DataFrame(scores)


def _spatial(
    training: RankedRows, folds: Ints, groupings: list[Ints], settings: ForestSettings
) -> tuple[Floats, list[pd.DataFrame]]:
    """Held-out predictions, and for each grouping the importance with its standard error over the folds."""

    def grow_without(fold: Fold) -> ForestOutcome:
        kept, held_out, seed = (
            np.flatnonzero(fold.training),
            np.flatnonzero(fold.held_out),
            [settings.seed, _SPATIAL, fold.number],
        )
        return run_forest(
            training, kept, settings.trees, seed, held_out=held_out, groupings=groupings, shuffle_held_out=True
        )

    # The threads go to each forest's trees, which divide among them more evenly than five folds do.
    outcomes, shares = for_each_fold(folds, grow_without, threads=1), np.bincount(folds) / len(folds)
    predicted, tables = in_row_order(folds, (outcome.held_out for outcome in outcomes)), []
    for rises in map(np.array, zip(*(outcome.importance for outcome in outcomes), strict=True)):
        mean = shares @ rises
        error = np.sqrt(shares**2 @ (rises - mean) ** 2 * len(shares) / (len(shares) - 1))
        tables.append(pd.DataFrame({"spatial": mean, "spatial_error": error}))
    return predicted, tables


def between_datasets(importance: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """How each two rankings agree, the pooled one included, and each dimension's rank over the datasets."""
    means = importance.pivot(index="feature", columns="dataset", values="mean")[importance["dataset"].unique()]
    pairs = [{"dataset": a, "other": b, **agreement(means[a], means[b])} for a, b in combinations(means.columns, 2)]
    places = means.drop(columns=POOLED).apply(ranks)
    spread = {"mean_rank": places.mean(axis=1), "best_rank": places.min(axis=1), "worst_rank": places.max(axis=1)}
    table = (
        pd.DataFrame(spread).assign(times_in_top=(places <= TOP).sum(axis=1)).sort_values("mean_rank", kind="stable")
    )
    return {
        "importance_agreement": pd.DataFrame(pairs),
        "importance_ranks": stacked([table.reset_index()] * (places.shape[1] > 1)),
    }


class ForestOutcome(NamedTuple):
    importance: list[Floats]  # for each grouping of the predictors: the rise in mean squared error, averaged over trees
    out_of_bag: Floats  # for each row among which predictors were shuffled; NaN if every tree drew it
    held_out: Floats


def run_forest(
    data: RankedRows,
    training: Ints,
    trees: int,
    seed: Sequence[int],
    *,
    held_out: Ints = _NO_ROWS,
    groupings: Sequence[Ints] = (),
    shuffle_held_out: bool = False,
) -> ForestOutcome:
    """``training`` may repeat rows. Predictors are shuffled among each tree's out-of-bag rows, or the held-out ones.

    Trees are scored as they grow and then forgotten, so memory does not follow their number.
    """
    rules, unseen = Rules(math.isqrt(data.X.shape[1])), data.X[held_out]
    rows = held_out if shuffle_held_out else training

    def run_batch(batch: TreeBatch) -> list[Floats]:
        bags = batch.bags()
        grown, _ = grow(data, training[bags.draws], bags.growing_seeds, rules)
        scored = np.ones((batch.trees, len(rows)), bool) if shuffle_held_out else bags.left_out()
        permuted = [permute(grown, data, rows, scored, units, bags.shuffling_seeds) for units in groupings]
        sums = permuted[0].predictions if permuted else np.full(len(rows), np.nan)
        return [
            summed_predictions(grown, unseen),
            sums,
            scored.sum(axis=0, dtype=float),
            *(each.rise for each in permuted),
        ]

    parts = in_parallel(run_batch, batches(trees, len(training), seed))
    predictions, sums, votes, *rises = reduce(lambda totals, part: list(map(np.add, totals, part, strict=True)), parts)
    return ForestOutcome([rise / trees for rise in rises], sums / np.where(votes, votes, np.nan), predictions / trees)


def four_scores(observed: Floats, predicted: Floats) -> dict[str, float]:
    """Over the rows that have a prediction. R² is NaN if they are constant, and nRMSE if their mean is zero."""
    known = np.isfinite(predicted)
    found = scores(observed[known], predicted[known])
    rmse, mae, r2 = (np.nan if (value := found[name]) is None else value for name in SCORES[:3])
    return {
        "n": int(known.sum()),
        "rmse": rmse,
        "mae": mae,
        "r2": r2,
        "nrmse": rmse / (abs(float(observed[known].mean())) or np.nan),
    }
