"""From field measurements and AlphaEarth embeddings to a validated map with honest uncertainty."""

# Lazy, so that the command line starts quickly.
lazy from undermap.commands.compare import compare
lazy from undermap.commands.doctor import doctor
lazy from undermap.commands.explain import explain
lazy from undermap.commands.fit import demo, fit, make_map
lazy from undermap.commands.predict import predict
lazy from undermap.commands.sample import sample
lazy from undermap.commands.suggest import suggest
lazy from undermap.commands.summarize import summarize
lazy from undermap.core.errors import InputError, ServiceError, UndermapError
lazy from undermap.learners.boosted import Boosted
lazy from undermap.learners.forest.regressor import Forest
lazy from undermap.learners.kriging.regressor import Kriging
lazy from undermap.learners.linear import Linear
lazy from undermap.learners.network import Network
lazy from undermap.model.model import Model
lazy from undermap.model.storage import load_model
lazy from undermap.validation.splitters import BlockFolds, MatchedFolds

__version__ = "0.1.0"
__all__ = [
    "BlockFolds",
    "Boosted",
    "Forest",
    "InputError",
    "Kriging",
    "Linear",
    "MatchedFolds",
    "Model",
    "Network",
    "ServiceError",
    "UndermapError",
    "compare",
    "demo",
    "doctor",
    "explain",
    "fit",
    "load_model",
    "make_map",
    "predict",
    "sample",
    "suggest",
    "summarize",
]
