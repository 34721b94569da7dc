"""The network as a scikit-learn regressor."""

from itertools import islice
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.preprocessing import StandardScaler
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from undermap.core.arrays import Floats
from undermap.learners.weights import checked_weights
lazy from undermap.learners.network.training import batches_an_epoch, epochs

_STOPPING_SHARE = 0.1
# Limits in batches, which bind on large tables, where a few epochs teach as much as many do on small ones.
_MOST_BATCHES, _PATIENCE_BATCHES = 100_000, 8000
_ROWS_AT_ONCE = 2048


class Network(RegressorMixin, BaseEstimator):
    """Hidden layers of 128, 64 and 32 units, each with ReLU and batch normalisation, and 30% dropout on the first two.

    Parameters
    ----------
    learning_rate : that of Adam, which minimises the squared error over batches of 128 rows.
    max_epochs : the most passes over the rows.
    patience : a tenth of the rows is set aside, and training stops when their error has not fallen for so many
        epochs. The best epoch is kept.

    Predictors and target are standardised inside. Fitting needs the ``network`` extra, and predicting does not.
    """

    def __init__(
        self, *, learning_rate: float = 1e-3, max_epochs: int = 200, patience: int = 20, random_state: int = 0
    ) -> None:
        self.learning_rate = learning_rate
        self.max_epochs = max_epochs
        self.patience = patience
        self.random_state = random_state

    def fit(self, X: Floats, y: Floats, sample_weight: Floats | None = None) -> Self:
        X, y = validate_data(self, X, y, dtype=np.float32, y_numeric=True, ensure_min_samples=2)
        weights = checked_weights(sample_weight, len(y), fewest=2)
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))
        rows = rng.permutation(np.flatnonzero(weights))
        X, y, weights = X[rows], y[rows], weights[rows]
        scaler = StandardScaler(copy=False).fit(X)
        self.means_, self.deviations_ = scaler.mean_.astype(np.float32), scaler.scale_.astype(np.float32)
        self.centre_, self.scale_ = float(y.mean()), float(y.std())
        X, y = scaler.transform(X), (y - self.centre_) / (self.scale_ or 1.0)

        aside = max(round(_STOPPING_SHARE * len(y)), 1)
        batches = batches_an_epoch(len(y) - aside)
        patience = min(self.patience, _PATIENCE_BATCHES // batches + 2)
        trained = epochs(X[aside:], y[aside:], weights[aside:], float(self.learning_rate), rng)
        lowest, self.n_epochs_ = np.inf, 0
        for epoch, layers in enumerate(islice(trained, min(self.max_epochs, _MOST_BATCHES // batches + 1)), 1):
            error = np.average((forward(layers, X[:aside]) - y[:aside]) ** 2, weights=weights[:aside])
            if error < lowest:
                lowest, self.n_epochs_, self.layers_ = error, epoch, layers
            elif epoch - self.n_epochs_ >= patience:
                break
        if not self.n_epochs_:
            raise ValueError("No epoch gave a finite error. Check max_epochs, and lower learning_rate.")
        return self

    def predict(self, X: Floats) -> Floats:
        check_is_fitted(self)
        X = validate_data(self, X, dtype=np.float32, reset=False, ensure_min_samples=0)
        return self.centre_ + self.scale_ * forward(self.layers_, (X - self.means_) / self.deviations_)


def forward(layers: list[tuple[Floats, Floats]], X: Floats) -> Floats:
    predicted = np.empty(len(X))
    for start in range(0, len(X), _ROWS_AT_ONCE):
        values = X[start : start + _ROWS_AT_ONCE]
        for weights, bias in layers[:-1]:
            values = np.maximum(values @ weights + bias, 0)
        predicted[start : start + _ROWS_AT_ONCE] = (values @ layers[-1][0] + layers[-1][1])[:, 0]
    return predicted
