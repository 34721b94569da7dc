"""Gradient-boosted trees: grown by XGBoost, then kept and walked as plain arrays.

A fitted model needs no XGBoost to predict, and a stored one never reaches XGBoost's parser.
"""

import json
from copy import copy
from dataclasses import KW_ONLY, dataclass
from itertools import chain
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import validate_data

from undermap.core.arrays import Array, Floats
from undermap.core.errors import import_extra
from undermap.learners.forest.trees import Trees, summed_on_threads
from undermap.learners.regressor import Regressor, checked_weights


@dataclass(repr=False, eq=False)
class Boosted(Regressor):
    """XGBoost under squared error.

    Choose it for thousands of rows whose predictors matter more than their positions, when there is time to search
    its parameters. Fitting needs the ``xgboost`` extra, and takes one thread so that their number cannot change it.

    Parameters
    ----------
    n_estimators
        The number of rounds. Fewer with the same seed are the start of more.
    learning_rate, max_depth, subsample, colsample_bytree, reg_lambda, max_bin, random_state
        XGBoost's own.
    """

    n_estimators: int = 300
    _: KW_ONLY
    learning_rate: float = 0.05
    max_depth: int = 6
    subsample: float = 0.8
    colsample_bytree: float = 0.6
    reg_lambda: float = 5.0
    max_bin: int = 64
    random_state: int = 0

    def fit(self, X: Floats, y: Floats, sample_weight: Floats | None = None) -> Self:
        X, y = validate_data(self, X, y, dtype=np.float32, y_numeric=True)
        weights = checked_weights(sample_weight, len(y))
        # Centred here, a target far from zero loses nothing to XGBoost's single precision.
        self.offset_ = float(np.average(y, weights=weights))
        xgboost, parameters = import_extra("xgboost", "xgboost"), self.get_params()
        rounds, seed = parameters.pop("n_estimators"), parameters.pop("random_state")
        rows = xgboost.QuantileDMatrix(X, y - self.offset_, weight=weights, max_bin=self.max_bin, nthread=1)
        seed = seed if isinstance(seed, int) else self._drawn_seed()
        booster = xgboost.train(parameters | {"seed": seed, "nthread": 1, "base_score": 0.0}, rows, rounds)
        grown = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]
        self.trees_ = _as_arrays(grown)
        return self

    def predict(self, X: Floats) -> Floats:
        X = self._to_predict(X)
        return summed_on_threads(self.trees_, X) + self.offset_

    def pruned(self, n_estimators: int) -> Self:
        """Without fitting again, the model that fewer rounds give."""
        if not 1 <= n_estimators <= self.trees_.size:
            raise ValueError("Boosted trees can be pruned only to fewer rounds.")
        smaller = copy(self).set_params(n_estimators=n_estimators)
        smaller.trees_ = self.trees_.first(n_estimators)
        return smaller


def _as_arrays(grown: list[dict[str, Any]]) -> Trees:
    def joined(key: str, kind: type) -> Array:
        return np.fromiter(chain.from_iterable(tree[key] for tree in grown), kind)

    left, condition = joined("left_children", np.int64), joined("split_conditions", np.float32)
    is_leaf, roots = left < 0, np.cumsum([0, *(len(tree["left_children"]) for tree in grown)])
    assert (is_leaf | (joined("right_children", np.int64) == left + 1)).all()
    # XGBoost sends a value equal to the threshold right, and keeps a leaf's value in place of its threshold.
    return Trees(
        roots=roots.astype(np.uint32),
        feature=np.where(is_leaf, 0, joined("split_indices", np.int64)).astype(np.uint32),
        threshold=np.where(is_leaf, np.float32(np.inf), np.nextafter(condition, np.float32(-np.inf))),
        left=np.where(is_leaf, np.arange(len(left)), left + np.repeat(roots[:-1], np.diff(roots))).astype(np.uint32),
        value=np.where(is_leaf, condition, 0).astype(np.float64),
    )
