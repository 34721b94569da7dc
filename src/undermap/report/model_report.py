"""The report of ``fit`` and ``map``."""

from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd

from undermap.core.arrays import State
from undermap.geo.region import Region
from undermap.mapping.writing import Preview
from undermap.model.building import Built
from undermap.model.model import Model
from undermap.report import diagnostics, maps
from undermap.report.methods import methods_paragraph
from undermap.report.page import Picture, Section, commonest_reasons, write_page
from undermap.report.verdict import verdict
from undermap.sources.covariates import credits_of

_MOST_LISTED = 500
_MOST_DEPTHS_DRAWN = 6
_APPLICABLE = {0: ("Outside", "#D55E00"), 1: ("Applicable", "#bfdcec")}
_RIVALS = {
    "mean": "The samples' average",
    "depth_only": "Depth alone",
    "kriging_without_embeddings": "Kriging without embeddings",
    "slope_proxy": "Slope proxy (Wald and Allen)",
}
_SCORES = {"rmse": "RMSE", "mae": "MAE", "bias": "Bias", "r2": "R²", "coverage": "Coverage"}


def write_model_report(path: Path, built: Built, region: Region, previews: list[Preview]) -> None:
    model, samples, metrics = built.model, built.samples, built.model.metrics
    cv, dropped = built.held_out_table(), samples.dropped_rows()
    suspects = cv.loc[built.outliers, ["row", "lon", "lat", "observed", "prediction"]]
    with_layers = [preview for preview in previews if "prediction" in preview.layers][:_MOST_DEPTHS_DRAWN]
    write_page(
        path,
        "model.html",
        metrics=metrics,
        samples=samples,
        verdict=verdict(metrics),
        maps=[p for preview in with_layers for p in _maps(built, preview)] or [_samples_and_region(built, region)],
        sections=_property_sections(built, previews),
        scores=_score_table(metrics),
        datasets=_rows("Dataset", metrics.get("datasets", {})),
        diagnostics=_diagnostics(built),
        suspects=suspects.head(_MOST_LISTED).astype({"row": str}).assign(lon=_degrees("lon"), lat=_degrees("lat")),
        reasons=commonest_reasons(dropped),
        dropped=dropped.head(_MOST_LISTED).astype(str),
        methods=methods_paragraph(model),
        credits=credits_of(model.recipe.covariate_sources, model.years),
    )


def target_label(model: Model) -> str:
    name, units = model.quantity.label(), model.quantity.units
    return f"{name} ({units})" if units else name


def _degrees(column: str) -> object:
    return lambda table: table[column].map("{:.5f}".format)


def _maps(built: Built, preview: Preview) -> list[Picture]:
    model, layers, grid = built.model, preview.layers, preview.grid
    places, label = (built.samples.lon, built.samples.lat), target_label(model)
    where = f" at {preview.file.tags['depth_m']} m" if "depth_m" in preview.file.tags else ""
    width = layers["upper"] - layers["lower"]
    return [
        Picture(
            maps.continuous_map(grid, layers["prediction"], label, places),
            f"Prediction{where}",
            f"The {model.method.statistic}. Dots are samples; north is up.",
        ),
        Picture(
            maps.continuous_map(grid, width, f"Interval width, {label}", places, "magma_r"),
            f"Uncertainty{where}",
            f"The width of the {model.method.level:.0%} interval for a new measurement.",
        ),
        Picture(
            maps.class_map(grid, layers["applicable"], _APPLICABLE, places),
            f"Applicability{where}",
            "Outside, the ground is unlike any that the model was tested on"
            + (", or too few wells nearby reach this depth." if where else "."),
        ),
    ]


def _samples_and_region(built: Built, region: Region) -> Picture:
    samples, spread = built.samples, region.spread
    lon, lat = np.concatenate([samples.lon, spread.lon]), np.concatenate([samples.lat, spread.lat])
    grid = maps.grid_around(lon, lat)
    figure = maps.sample_map(
        grid, (samples.lon, samples.lat), built.model.training.y, target_label(built.model), (spread.lon, spread.lat)
    )
    return Picture(figure, "Samples", f"Grey is the region that was validated for: {region.label}.")


def _diagnostics(built: Built) -> list[Picture]:
    model, held_out = built.model, built.validation.held_out
    scatter = diagnostics.observed_against_predicted(
        model.training.y, held_out.prediction, target_label(model), logarithmic=model.metrics["transform"] == "log"
    )
    return [
        Picture(scatter, "Observed against predicted", "Each sample was predicted by a model that had not seen it."),
        Picture(
            diagnostics.interval_calibration(held_out), "Interval calibration", "Honest intervals follow the diagonal."
        ),
        Picture(
            diagnostics.fold_distances(built.validation, model.method.cv),
            "Fold distances",
            "The estimate suits the region when the folds' curve follows the region's.",
        ),
    ]


def _score_table(metrics: State) -> pd.DataFrame:
    rows = {
        "This model, random folds": metrics["random"],
        **{_RIVALS[name]: found for name, found in metrics["baselines"].items()},
    }
    return _rows("Method", {f"This model, {metrics['validation']['scheme']} folds": metrics["validation"]} | rows)


def _rows(heading: str, by_name: dict[str, State]) -> pd.DataFrame:
    table = pd.DataFrame.from_dict(by_name, orient="index").reindex(columns=list(_SCORES)).astype(float)
    return table.rename(columns=_SCORES).rename_axis(heading).reset_index()


def _property_sections(built: Built, previews: list[Preview]) -> list[Section]:
    if (name := built.model.quantity.property) in ("vs30", "temperature"):
        return import_module(f"undermap.report.{name}").sections(built, previews)
    return []
