"""The multilayer perceptron of the subsurface paper. JAX trains it, and NumPy alone predicts."""

from undermap.learners.network.estimator import Network

__all__ = ["Network"]
