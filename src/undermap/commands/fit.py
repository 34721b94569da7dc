"""``undermap fit``."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from undermap.commands.inputs import INPUT_OPTIONS, Inputs, open_inputs
from undermap.commands.maps import usual_product
from undermap.core.arrays import State
from undermap.core.options import Options
from undermap.core.outputs import input_paths, refuse_existing, staged
from undermap.core.running import RunOptions, running
from undermap.features.overlay import Attached
from undermap.features.recipe import MapOptions, PredictorOptions
from undermap.learners.estimator import Method, MethodOptions
from undermap.mapping.layout import map_grid
from undermap.mapping.tile import MapJob
from undermap.mapping.writing import Preview, compute_previews
from undermap.model.building import Built, build_model
from undermap.model.model import Model, Quantity
from undermap.model.storage import FILE_NAME, save_model
from undermap.report.verdict import verdict
from undermap.tables.horizons import interval_label
from undermap.tables.options import TableOptions
from undermap.tables.writing import write_table
lazy from undermap.model.slope_proxy import with_slope_proxy
lazy from undermap.report.model_report import write_model_report

FIT_FILES = (FILE_NAME, "metrics.json", "cv.csv", "dropped.csv", "report.html")
_PREVIEW_SIDE = 160
# Sketching a larger raster would take longer than the fit.
_MOST_PREVIEWED_CELLS = 20_000_000


@dataclass(frozen=True)
class FitResult:
    model: Model
    cv: pd.DataFrame  # each sample's held-out prediction
    dropped: pd.DataFrame  # each row that was left out, with its reason
    files: list[Path]

    @property
    def metrics(self) -> State:
        return self.model.metrics

    def summary(self) -> str:
        found = verdict(self.metrics)
        return "\n".join(
            [found.headline, *(f"- {point}" for point in found.points), *(f"Wrote {f}" for f in self.files)]
        )

    def to_json(self) -> State:
        return self.metrics | {"files": [str(file) for file in self.files]}


def fit(samples: Any, target: str | None = None, out: str | Path | None = None, **keywords: Any) -> FitResult:
    """Validate a model for the region where it will be used, and fit it to all the samples.

    ``samples`` is a path, a (Geo)DataFrame or a list of them, and the keywords are the command's options. With
    ``out``, the model, its scores, its held-out predictions and its report are written into that folder.
    """
    options = Options(keywords, *INPUT_OPTIONS, MethodOptions)
    files = [] if out is None else [Path(out) / name for name in FIT_FILES]
    refuse_existing(files, overwrite=options[RunOptions].overwrite, inputs=input_paths(samples, keywords))
    with running(options[RunOptions]):
        inputs = open_inputs(samples, target, options)
        method = method_of(inputs, options)
        attached = inputs.attach()
        built = build(inputs, attached, method, options)
        previews = _sketch(built.model, inputs, attached)
        built = with_applicable_share(built, previews)
        if out is not None:
            with staged(Path(out)) as stage:
                write_fit(stage, built, inputs, previews)
    return FitResult(built.model, built.held_out_table(), built.samples.dropped_rows(), files)


def method_of(inputs: Inputs, options: Options) -> Method:
    return Method.of(options[MethodOptions], inputs.preset, options[RunOptions].seed)


def build(inputs: Inputs, attached: Attached, method: Method, options: Options) -> Built:
    samples, table = attached.samples, options[TableOptions]
    quantity = Quantity(
        str(samples.target_name),
        samples.units,
        inputs.preset.name,
        samples.depth_name,
        table.depth_units,
        interval_label(table.interval),
        bool(table.stock),
    )
    built = build_model(attached, method, inputs.region, quantity)
    if quantity.property == "vs30":
        built = with_slope_proxy(built, attached.predictors, options[PredictorOptions].dem)
    return built


def with_applicable_share(built: Built, previews: list[Preview]) -> Built:
    shares = [preview.applicable_share for preview in previews]
    by_depth = {
        p.file.tags["depth_m"]: p.applicable_share
        for p in previews
        if "depth_m" in p.file.tags and "applicable" in p.layers
    }
    region = built.model.metrics["region"] | {"applicable_share": next(iter(shares), None)}
    return built.with_metrics(region=region | ({"applicable_share_by_depth": by_depth} if by_depth else {}))


def write_fit(stage: Path, built: Built, inputs: Inputs, previews: list[Preview]) -> None:
    save_model(built.model, stage / FILE_NAME)
    (stage / "metrics.json").write_text(json.dumps(built.model.metrics, indent=2, allow_nan=False) + "\n")
    write_table(built.held_out_table(), stage / "cv.csv")
    write_table(built.samples.dropped_rows(), stage / "dropped.csv")
    write_model_report(stage / "report.html", built, inputs.region, previews)


def _sketch(model: Model, inputs: Inputs, attached: Attached) -> list[Preview]:
    """A coarse map for the report, where it needs no download."""
    predictors, raster = attached.predictors, attached.predictors.raster
    if raster is None or predictors.columns or any(source.remote for source in predictors.sources):
        return []
    if sum(file.grid.size for file in raster.files) > _MOST_PREVIEWED_CELLS:
        return []
    grid = map_grid(inputs.region, predictors).thinned(_PREVIEW_SIDE)
    product = usual_product(model.quantity.property, model.method.level, model.training.sites.depth, MapOptions())
    return compute_previews(MapJob(model, predictors, inputs.region, grid, product))
