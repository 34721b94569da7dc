"""A random forest with ranger's rules, out-of-bag permutation importance and a fast map path."""

from undermap.learners.forest.estimator import Forest

__all__ = ["Forest"]
