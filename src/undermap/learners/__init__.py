"""Learners: arrays in, arrays out, no input or output of their own."""

from undermap.core.errors import require_choice
from undermap.learners.kriging.learner import KrigingLearner
from undermap.learners.protocol import Learner, RegressionLearner
lazy from undermap.learners.boosted import Boosted
lazy from undermap.learners.forest.regressor import Forest
lazy from undermap.learners.linear import Linear
lazy from undermap.learners.network import Network
lazy from undermap.learners.regressor import Regressor

LEARNERS: dict[str, Learner] = {
    "kriging": KrigingLearner(),
    "forest": RegressionLearner("a random forest (Breiman, 2001)", lambda: Forest),
    "boosted": RegressionLearner(
        "gradient-boosted trees (XGBoost; Chen and Guestrin, 2016)", lambda: Boosted, {"xgboost": "xgboost"}
    ),
    "network": RegressionLearner(
        "a neural network with hidden layers of 128, 64 and 32 units",
        lambda: Network,
        {"jax": "network", "optax": "network"},
    ),
    "linear": RegressionLearner("linear regression", lambda: Linear),
}


def regressor_class(name: str) -> type[Regressor]:
    regressions = {key: learner for key, learner in LEARNERS.items() if isinstance(learner, RegressionLearner)}
    require_choice("--learner", name, regressions)
    return regressions[name].regressor()
