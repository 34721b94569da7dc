"""The forest as a scikit-learn regressor."""

import math
from copy import copy
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Self

import numpy as np
from sklearn.utils.validation import validate_data

from undermap.core.arrays import Floats
from undermap.core.running import in_parallel
from undermap.learners.forest.growing import RankedRows, Rules, TreeBatch, batches, grow
from undermap.learners.forest.trees import Trees, summed_on_threads
from undermap.learners.regressor import Regressor, checked_weights


@dataclass(repr=False, eq=False)
class Forest(Regressor):
    """Breiman's random forest, with the defaults and stopping rules of the R package ranger.

    Choose it to match a study that used ranger, or for thresholds and interactions among the predictors. It never
    predicts outside the range of the target. Predictors are compared as float32, and ``sample_weight`` sets each row's
    chance of being drawn. Sizes count a row as often as it was drawn, where scikit-learn counts it once.

    Parameters
    ----------
    n_estimators
        The number of trees. A smaller forest with the same seed is the start of a larger one.
    max_features
        The predictors tried at each node: a count, a fraction, "sqrt", or None for all.
    max_depth
        The most splits between root and leaf.
    min_samples_leaf, min_node_size
        The fewest bootstrap draws in a leaf, and the most in a node that is too small to split.
    random_state
        Seeds the draws of rows and predictors.
    """

    n_estimators: int = 500
    _: KW_ONLY
    max_features: int | float | str | None = "sqrt"
    max_depth: int | None = None
    min_samples_leaf: int = 1
    min_node_size: int = 5
    random_state: int = 0

    def fit(self, X: Floats, y: Floats, sample_weight: Floats | None = None) -> Self:
        X, y = validate_data(self, X, y, dtype=np.float32, y_numeric=True)
        rules, weights = self._rules(), checked_weights(sample_weight, len(y))
        X, y, weights = X[weights > 0], y[weights > 0], weights[weights > 0]
        chances = weights / weights.sum() if np.ptp(weights) else None
        ranked, seed = RankedRows.of(X, y), self._drawn_seed()

        def grow_batch(batch: TreeBatch) -> tuple[Trees, Floats]:
            bags = batch.bags(chances)
            return grow(ranked, bags.draws, bags.growing_seeds, rules)

        parts, gains = zip(*in_parallel(grow_batch, batches(self.n_estimators, len(y), [seed])), strict=True)
        self.trees_ = Trees.joined(parts)
        falls = np.concatenate(gains).sum(axis=0)
        self.feature_importances_ = falls / (falls.sum() or 1.0)
        return self

    def predict(self, X: Floats) -> Floats:
        X = self._to_predict(X)
        return summed_on_threads(self.trees_, X) / self.trees_.size

    def pruned(self, n_estimators: int, max_depth: int | None = None) -> Self:
        """Without fitting again, the forest that these lower limits give. It has no ``feature_importances_``."""
        if not 1 <= n_estimators <= self.trees_.size or (max_depth or math.inf) > (self.max_depth or math.inf):
            raise ValueError("A forest can be pruned only to fewer or shallower trees.")
        smaller = copy(self).set_params(n_estimators=n_estimators, max_depth=max_depth)
        vars(smaller).pop("feature_importances_", None)
        trees = self.trees_.first(n_estimators)
        smaller.trees_ = trees if max_depth is None else trees.cut_at(max_depth)
        return smaller

    def _rules(self) -> Rules:
        k, wanted = self.n_features_in_, self.max_features
        if wanted == "sqrt":
            tried = math.isqrt(k)
        elif isinstance(wanted, Integral) and int(wanted) >= 1:
            tried = min(int(wanted), k)
        elif wanted is None or (isinstance(wanted, Real) and 0 < float(wanted) <= 1):
            tried = max(int(float(wanted or 1) * k), 1)
        else:
            raise ValueError(f"max_features must be a count, a fraction, 'sqrt' or None, not {wanted!r}.")
        limits = {"min_node_size": self.min_node_size, "min_samples_leaf": self.min_samples_leaf}
        if self.max_depth is not None:
            limits["max_depth"] = self.max_depth
        for name, value in (limits | {"n_estimators": self.n_estimators}).items():
            if not isinstance(value, Integral) or value < 1:
                raise ValueError(f"{name} must be a whole number of at least 1, not {value!r}.")
        return Rules(tried, **{name: int(value) for name, value in limits.items()})
