"""What ``fit`` and ``map`` write: the model, its scores and its report."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Protocol

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from undermap import __version__
from undermap.core.numbers import amount, distance, number
from undermap.learners import LEARNERS
from undermap.mapping.geotiff import Preview
from undermap.model.fitting import ModelFit
from undermap.model.model import Model
from undermap.model.storage import FILE_NAME, save_model
from undermap.report.figures import (
    class_map,
    continuous_map,
    observed_against_predicted,
    plain_log_ticks,
    samples_in_region,
)
from undermap.report.page import COLOURS, Picture, Section, new_axes, write_page
from undermap.report.verdict import verdict, without_embeddings
from undermap.sources.covariates import credits_of
from undermap.tables.writing import write_table
from undermap.validation.assessment import INTERPOLATION, CrossValidation
from undermap.validation.held_out import HeldOut
from undermap.validation.scores import Scores

_MOST_LISTED = 500
_MOST_DEPTHS_DRAWN = 6
_APPLICABLE = {0: ("Outside", "#D55E00"), 1: ("Applicable", "#bfdcec")}
_RIVALS = {
    "mean": "The samples' average",
    "depth_only": "Depth alone",
}
_SCORES = {"rmse": "RMSE", "mae": "MAE", "bias": "Bias", "r2": "R²", "coverage": "Coverage"}
_LEVELS = (0.2, 0.35, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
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


class Sections(Protocol):
    def sections(self, fit: ModelFit, previews: list[Preview]) -> list[Section]:
        """What a property adds to the report."""
        ...


def write_fit(stage: Path, fit: ModelFit, previews: list[Preview], preset: Sections) -> None:
    model, samples, cv, dropped = fit.model, fit.samples, fit.held_out_table(), fit.samples.dropped_rows()
    save_model(model, stage / FILE_NAME)
    (stage / "metrics.json").write_text(json.dumps(model.metrics, indent=2, allow_nan=False) + "\n")
    write_table(cv, stage / "cv.csv")
    write_table(dropped, stage / "dropped.csv")
    suspects = cv.loc[fit.outliers, ["row", "lon", "lat", "observed", "prediction"]]
    with_layers = [preview for preview in previews if "prediction" in preview.layers][:_MOST_DEPTHS_DRAWN]
    write_page(
        stage / "report.html",
        "model.html",
        model=model,
        samples=samples,
        verdict=verdict(model),
        maps=[p for preview in with_layers for p in _maps(fit, preview)] or [_samples_and_region(fit)],
        sections=preset.sections(fit, previews),
        scores=_score_table(fit),
        datasets=_rows("Dataset", {name: scores for name, (_, scores) in model.assessment.datasets.items()}),
        diagnostics=_diagnostics(fit),
        suspects=suspects.head(_MOST_LISTED).astype({"row": str}).assign(lon=_degrees("lon"), lat=_degrees("lat")),
        dropped=dropped.head(_MOST_LISTED).astype(str),
        methods=methods_paragraph(model),
        credits=credits_of(model.recipe.covariate_sources, model.years),
    )


def target_label(model: Model) -> str:
    name, units = model.quantity.label, model.quantity.units
    return f"{name} ({units})" if units else name


def _degrees(column: str) -> object:
    return lambda table: table[column].map("{:.5f}".format)


def _maps(fit: ModelFit, preview: Preview) -> list[Picture]:
    model, layers, grid = fit.model, preview.layers, preview.grid
    places, label = (fit.samples.lon, fit.samples.lat), target_label(model)
    where = f" at {preview.file.tags['depth_m']} m" if "depth_m" in preview.file.tags else ""
    width = layers["upper"] - layers["lower"]
    return [
        Picture(
            continuous_map(grid, layers["prediction"], label, places),
            f"Prediction{where}",
            f"The {model.method.statistic}. Dots are samples; north is up.",
        ),
        Picture(
            continuous_map(grid, width, f"Interval width, {label}", places, "magma_r"),
            f"Uncertainty{where}",
            f"The width of the {model.method.level:.0%} interval for a new measurement.",
        ),
        Picture(
            class_map(grid, layers["applicable"], _APPLICABLE, places),
            f"Applicability{where}",
            "Outside, the ground is unlike any that the model was tested on, or farther from the samples"
            + (", or too few wells nearby reach this depth." if where else "."),
        ),
    ]


def _samples_and_region(fit: ModelFit) -> Picture:
    region = fit.validation.region
    figure = samples_in_region(fit.samples, region, target_label(fit.model))[0]
    return Picture(figure, "Samples", f"Grey is the region that was validated for: {region.label}.")


def _score_table(fit: ModelFit) -> pd.DataFrame:
    found, titles = fit.model.assessment, _RIVALS | ({fit.rule.key: fit.rule.title} if fit.rule else {})
    plain = without_embeddings(fit.model)
    titles[INTERPOLATION] = plain[0].upper() + plain[1:]
    ours = {f"This model, {found.scheme} folds": found.scores, "This model, random folds": found.random}
    if found.scheme == "matched" and found.errors and found.errors.folds_were_random:
        del ours["This model, matched folds"]
    return _rows("Method", ours | {titles[name]: scores for name, scores in found.baselines.items()})


def _rows(heading: str, by_name: Mapping[str, Scores]) -> pd.DataFrame:
    table = pd.DataFrame(map(asdict, by_name.values()), list(by_name)).reindex(columns=list(_SCORES)).astype(float)
    return table.rename(columns=_SCORES).rename_axis(heading).reset_index()


def _diagnostics(fit: ModelFit) -> list[Picture]:
    model, held_out = fit.model, fit.validation.held_out
    scatter = observed_against_predicted(
        model.training.y, held_out.prediction, target_label(model), logarithmic=model.in_logs
    )
    return [
        Picture(scatter, "Observed against predicted", "Each sample was predicted by a model that had not seen it."),
        Picture(_interval_calibration(held_out), "Interval calibration", "Honest intervals follow the diagonal."),
        Picture(
            _fold_distances(fit.validation),
            "Fold distances",
            "The estimate suits the region when the folds' curve follows the region's.",
        ),
    ]


def _interval_calibration(held_out: HeldOut) -> Figure:
    figure, axes = new_axes(4.2, 4.0)
    observed = held_out.training.y
    covered = [np.mean((lower <= observed) & (observed <= upper)) for lower, upper in map(held_out.interval, _LEVELS)]
    axes.plot([0, 100], [0, 100], color=COLOURS[-1], linewidth=1)
    axes.plot(100 * np.array(_LEVELS), 100 * np.array(covered), "o-", color=COLOURS[0])
    axes.set(xlabel="Meant to hold (%)", ylabel="Held (%)", xlim=(0, 102), ylim=(0, 102))
    return figure


def _fold_distances(validation: CrossValidation) -> Figure:
    figure, axes = new_axes(4.2, 4.0)
    curves = {
        "Region": validation.region_distances,
        f"{validation.method.cv.capitalize()} folds": validation.held_out.errors.predictors.ground_distance,
        "Random folds": validation.random.errors.predictors.ground_distance,
    }
    shares = np.linspace(0.01, 1, 100)
    unit, metres = ("km", 1000) if np.median(validation.region_distances) > 2000 else ("m", 1)
    quantiles = np.maximum([np.quantile(distances, shares) for distances in curves.values()], 1.0) / metres
    for label, distances, colour, line in zip(curves, quantiles, ("k", *COLOURS), ("-", "-", "--"), strict=False):
        axes.plot(distances, 100 * shares, line, color=colour, label=label)
    axes.set(xscale="log", xlabel=f"Distance to the nearest training sample ({unit})", ylabel="Share within it (%)")
    plain_log_ticks(axes, "x", quantiles.min(), quantiles.max())
    axes.legend(frameon=False, loc="upper left", fontsize=9)
    return figure


def methods_paragraph(model: Model) -> str:
    recipe, method, scores, units = model.recipe, model.method, model.assessment.scores, model.quantity.units
    details = [_SOURCES.get(recipe.source) or f"from {Path(str(recipe.source)).name}"]
    if recipe.scales:
        details.append("at a scale of " + " and ".join(map(distance, recipe.scales)))
    if recipe.year and recipe.source:
        details.append(f"map year {recipe.year}")
    others = [*recipe.covariates, *(["depth"] if model.has_depth else [])]
    learner = LEARNERS[method.learner].describe(model.estimator.learner, has_covariates=bool(others))
    scheme = _SCHEMES[method.cv]
    if method.cv == "matched" and model.assessment.errors and model.assessment.errors.folds_were_random:
        scheme = (
            "random cross-validation, since no spatial folds matched the region's distances from the samples better"
        )
    sentences = [
        f"We modelled {model.quantity.label} at {len(model.training.y):,} samples with undermap "
        f"{__version__}, from AlphaEarth Foundations embeddings (Brown and others, 2025; {', '.join(details)})"
        f"{' and ' * bool(others)}{', '.join(others)}.",
        f"The learner was {learner}.",
        "It was fitted to the residuals from a linear trend in depth, scaled by their growth with depth."
        * model.has_depth,
        f"The target was modelled as a logarithm, and predictions are the back-transformed {method.statistic}"
        f"{', with the smearing factor of Duan (1983)' * (method.statistic == 'mean')}." * model.in_logs,
        f"Error was estimated by {model.assessment.n_folds}-fold {scheme}; the transform and "
        "all tuning were chosen again in each fold, and rows at one position were held out together.",
        f"The RMSE was {amount(scores.rmse, units)}, the MAE {amount(scores.mae, units)} and R² "
        f"{number(scores.r2, 2)}.",
        f"The {method.level:.0%} prediction intervals scale a spread, which grows with distance from the samples on "
        "the ground and among the predictors, by conformal quantiles of the held-out errors; scored with the other "
        f"folds' quantiles, they covered {scores.coverage:.1%}.",
        "The area of applicability follows Meyer and Pebesma (2021), unweighted, with a dissimilarity threshold of "
        f"{number(model.assessment.applicability.threshold)}, and ends "
        f"{distance(model.assessment.applicability.reach)} from the samples, as far as validation reached.",
    ]
    return " ".join(filter(None, sentences))
