"""The forest as a scikit-learn regressor."""

import math
from copy import copy
from numbers import Integral, Real
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from undermap.core.arrays import Floats
from undermap.core.running import in_parallel
from undermap.learners.forest.bagging import Batch, batches
from undermap.learners.forest.growing import Rules, Training, grow
from undermap.learners.forest.predicting import summed_on_threads
from undermap.learners.forest.trees import Trees
from undermap.learners.weights import checked_weights


class Forest(RegressorMixin, BaseEstimator):
    """Breiman's random forest, with the defaults and stopping rules of the R package ranger.

    Parameters
    ----------
    n_estimators : the number of trees. A smaller forest with the same seed is the start of a larger one.
    max_features : the predictors tried at each node: a count, a fraction, "sqrt", or None for all.
    max_depth : the most splits between root and leaf.
    min_samples_leaf : the fewest bootstrap draws in a leaf.
    min_node_size : a node with this many draws or fewer is not split.

    Sizes count a row as often as it was drawn, where scikit-learn counts it once. ``sample_weight`` sets each row's
    chance of being drawn. Predictors are compared as float32.
    """

    def __init__(
        self,
        n_estimators: int = 500,
        *,
        max_features: int | float | str | None = "sqrt",
        max_depth: int | None = None,
        min_samples_leaf: int = 1,
        min_node_size: int = 5,
        random_state: int = 0,
    ) -> None:
        self.n_estimators = n_estimators
        self.max_features = max_features
        self.max_depth = max_depth
        self.min_samples_leaf = min_samples_leaf
        self.min_node_size = min_node_size
        self.random_state = random_state

    def fit(self, X: Floats, y: Floats, sample_weight: Floats | None = None) -> Self:
        X, y = validate_data(self, X, y, dtype=np.float32, y_numeric=True)
        rules, weights = self._rules(), checked_weights(sample_weight, len(y))
        X, y, weights = X[weights > 0], y[weights > 0], weights[weights > 0]
        chances = weights / weights.sum() if np.ptp(weights) else None
        training, seed = Training.of(X, y), check_random_state(self.random_state).randint(2**31 - 1)

        def grow_batch(batch: Batch) -> tuple[Trees, Floats]:
            bags = batch.bags(chances)
            return grow(training, bags.draws, bags.growing_seeds, rules)

        parts, gains = zip(*in_parallel(grow_batch, batches(self.n_estimators, len(y), [seed])), strict=True)
        self.trees_ = Trees.joined(parts)
        falls = np.concatenate(gains).sum(axis=0)
        self.feature_importances_ = falls / (falls.sum() or 1.0)
        return self

    def predict(self, X: Floats) -> Floats:
        check_is_fitted(self)
        X = validate_data(self, X, dtype=np.float32, reset=False, ensure_min_samples=0)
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
