"""The methods paragraph of a model's report."""

from pathlib import Path

from undermap import __version__
from undermap.core.numbers import amount, distance, number
from undermap.learners import LEARNERS
from undermap.model.model import Model

_SCHEMES = {
    "matched": (
        "cross-validation with folds matched to the region by nearest-neighbour distance (kNNDM; Linnenbrink and "
        "others, 2024)"
    ),
    "random": "random cross-validation",
    "block": "spatial block cross-validation",
    "group": "cross-validation that held out whole groups",
}
_SOURCES = {None: "supplied with the samples", "archive": "from the public archive", "earthengine": "from Earth Engine"}


def methods_paragraph(model: Model) -> str:
    recipe, method, scores, units = model.recipe, model.method, model.assessment.scores, model.quantity.units
    details = [_SOURCES.get(recipe.source) or f"from {Path(str(recipe.source)).name}"]
    if recipe.scales:
        details.append("at a scale of " + " and ".join(map(distance, recipe.scales)))
    if recipe.year and recipe.source:
        details.append(f"map year {recipe.year}")
    others = [*recipe.covariates, *(["depth"] if model.has_depth else [])]
    learner = LEARNERS[method.learner].describe(model.estimator.learner, has_covariates=bool(others))
    sentences = [
        f"We modelled {model.quantity.label} at {len(model.training.y):,} samples with undermap "
        f"{__version__}, from AlphaEarth Foundations embeddings (Brown and others, 2025; {', '.join(details)})"
        f"{' and ' * bool(others)}{', '.join(others)}.",
        f"The learner was {learner}.",
        "It was fitted to the residuals from a linear trend in depth, scaled by their growth with depth."
        * model.has_depth,
        f"The target was modelled as a logarithm, and predictions are the back-transformed {method.statistic}."
        * model.in_logs,
        f"Error was estimated by {model.assessment.n_folds}-fold {_SCHEMES[method.cv]}; the transform and "
        "all tuning were chosen again in each fold, and rows at one position were held out together.",
        f"The RMSE was {amount(scores.rmse, units)}, the MAE {amount(scores.mae, units)} and R² "
        f"{number(scores.r2, 2)}.",
        f"The {method.level:.0%} prediction intervals scale a spread, which grows with distance from the samples on "
        "the ground and among the predictors, by conformal quantiles of the held-out errors; scored with the other "
        f"folds' quantiles, they covered {scores.coverage:.1%}.",
        "The area of applicability follows Meyer and Pebesma (2021), unweighted, with a dissimilarity threshold of "
        f"{number(model.assessment.applicability.threshold)}.",
    ]
    return " ".join(filter(None, sentences))
