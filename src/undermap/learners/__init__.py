"""Learners: arrays in, arrays out, no input or output of their own."""

from importlib import import_module
from typing import Any, Protocol, Self

from undermap.core.arrays import Floats
from undermap.core.errors import require_choice

LEARNERS = ("kriging", "forest", "boosted", "network", "linear")


class Regressor(Protocol):
    """A scikit-learn regressor. Every learner but kriging, which also needs positions, is one."""

    def __init__(self, *, random_state: int = 0, **parameters: Any) -> None: ...

    def fit(self, X: Floats, y: Floats, sample_weight: Floats | None = None) -> Self: ...

    def predict(self, X: Floats) -> Floats: ...


def regressor_class(name: str) -> type[Regressor]:
    require_choice("--learner", name, LEARNERS)
    return getattr(import_module(f"undermap.learners.{name}"), name.capitalize())
