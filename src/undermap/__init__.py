"""From field measurements and AlphaEarth embeddings to a validated map with honest uncertainty."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Imported on first use, so that the command line starts quickly.
_MODULE_OF = {
    "make_map": "api.make_map",
    "sample": "api.sample",
    "fit": "api.fit",
    "predict": "api.predict",
    "compare": "api.compare",
    "explain": "api.explain",
    "suggest": "api.suggest",
    "summarize": "api.summarize",
    "demo": "api.demo",
    "doctor": "api.doctor",
    "Model": "model.model",
    "load_model": "model.storage",
    "Kriging": "learners.kriging.estimator",
    "Forest": "learners.forest",
    "Boosted": "learners.boosted",
    "Network": "learners.network",
    "Linear": "learners.linear",
    "MatchedFolds": "validation.splitters",
    "BlockFolds": "validation.splitters",
    "UndermapError": "core.errors",
    "InputError": "core.errors",
    "ServiceError": "core.errors",
}
__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'undermap' has no attribute {name!r}")
    return getattr(import_module(f"undermap.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
