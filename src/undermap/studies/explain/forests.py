"""The study's forests. Trees are scored as they grow and then forgotten, so memory does not follow their number."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from undermap.core.arrays import Floats, Ints
from undermap.core.running import in_parallel
from undermap.learners.forest.growing import Batch, RankedRows, Rules, batches, grow
from undermap.learners.forest.permuting import permute
from undermap.learners.forest.trees import summed_predictions
from undermap.validation.scores import scores

SCORES = ("rmse", "mae", "r2", "nrmse")
_NO_ROWS = np.empty(0, np.intp)


class Outcome(NamedTuple):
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
) -> Outcome:
    """``training`` may repeat rows. Predictors are shuffled among each tree's out-of-bag rows, or the held-out ones."""
    rules, unseen = Rules(math.isqrt(data.X.shape[1])), data.X[held_out]
    rows = held_out if shuffle_held_out else training

    def run_batch(batch: Batch) -> list[Floats]:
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
    return Outcome([rise / trees for rise in rises], sums / np.where(votes, votes, np.nan), predictions / trees)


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
