"""``undermap fit``; ``map``, which goes on to make the map; and ``demo``, which maps a simulated landscape."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import rasterio

from undermap.commands.command import command
from undermap.core.arrays import State
from undermap.core.numbers import number
from undermap.core.outputs import claim_outputs, files_in
from undermap.core.staging import staged
from undermap.features.predictors import Predictors
from undermap.features.selection import read_inputs
from undermap.geo.region import Region
from undermap.mapping.geotiff import Preview
from undermap.mapping.plan import MapPlan, claim_maps, map_grid, sketch, what_is_mapped
from undermap.mapping.products import Layers
from undermap.model.fitting import fit_model, method_for
from undermap.model.model import LAYERS, Model
from undermap.options import DemoOptions, FitOptions, MakeMapOptions, MappingOptions
from undermap.properties import property_for
from undermap.properties.base import Property
from undermap.report.results import FIT_FILES, FitResult
lazy from undermap.report.model_report import write_fit
lazy from undermap.sources.simulated import LANDSCAPE_FILES, write_landscape

_SKETCH_SIDE = 160
_MAP_NAME = "map.tif"


@command(FitOptions)
def fit(options: FitOptions) -> FitResult:
    """Validate a model for the region where it will be used, and fit it to all the samples.

    Choose it over ``make_map`` to see whether the samples can support a map before any map is downloaded, or to make
    several maps from one model. It stays offline for a table that holds its own embeddings.

    Returns
    -------
    FitResult
        With ``model``, ``metrics``, ``cv``, ``dropped`` and, if there is an ``out``, ``files``.
    """
    files = claim_outputs(files_in(options.out, FIT_FILES), options)
    preset = property_for(options)
    method = method_for(options, preset)
    inputs = read_inputs(options, preset)
    overlay = inputs.overlay()
    fitted = fit_model(overlay, inputs.region, method, options, preset)
    previews = _coarse_map(fitted.model, overlay.predictors, inputs.region, preset)
    fitted = fitted.with_findings(mapped=what_is_mapped(previews, inputs.region))
    if options.out is not None:
        with staged(Path(options.out), replaces_run=True) as stage:
            write_fit(stage, fitted, previews, preset)
    return FitResult.of(fitted, files, maps=[])


def _coarse_map(model: Model, predictors: Predictors, region: Region, preset: Property) -> list[Preview]:
    """For the report and the applicable share, where it needs no download."""
    if not predictors.are_at_hand:
        return []
    product = preset.product(model.method.level, model.training.sites.depth, MappingOptions())
    return sketch(model, predictors, region, map_grid(region, predictors).thinned(_SKETCH_SIDE), product)


@command(MakeMapOptions)
def make_map(options: MakeMapOptions) -> FitResult:
    """Read the embeddings at the samples, validate for the region, fit, and write the map with its report.

    Choose it for a first map from a table. It does the work of ``fit`` and ``predict`` in one go.

    Returns
    -------
    FitResult
        With ``maps``, ``model``, ``metrics``, ``cv``, ``dropped`` and ``files``.
    """
    return _from_table_to_map(options)


def _from_table_to_map(options: MakeMapOptions, *, simulated: bool = False) -> FitResult:
    out = Path(options.out)
    files = claim_outputs(files_in(out, FIT_FILES), options)
    preset = property_for(options)
    method = method_for(options, preset)
    inputs = read_inputs(options, preset, for_map=True)
    product = preset.product(method.level, inputs.samples.depth, options)
    maps = claim_maps(out / _MAP_NAME, product, options, inputs.predictors.paths)
    plan = MapPlan.of(inputs.region, inputs.predictors, product, out / _MAP_NAME, options)
    overlay = inputs.overlay(tiles=plan.tiles)
    fitted = fit_model(overlay, inputs.region, method, options, preset).with_findings(simulated=simulated)
    with staged(out, replaces_run=True) as stage:
        previews = plan.write(fitted.model, overlay.predictors, stage)
        fitted = fitted.with_findings(mapped=what_is_mapped(previews, inputs.region, own_grid=options.like is None))
        write_fit(stage, fitted, previews, preset)
    return FitResult.of(fitted, files, maps)


@dataclass(frozen=True)
class DemoResult(FitResult):
    # Of the map against the simulated truth, where it is applicable and where it is not.
    true_rmse: float
    true_rmse_outside: float | None

    def summary(self) -> str:
        return (
            f"{super().summary()}\nAgainst the simulated truth, the map's RMSE is {number(self.true_rmse)} % "
            f"where it is applicable and {number(self.true_rmse_outside)} % where it is not."
        )

    def _entries(self) -> State:
        return self.metrics | {"true_rmse": self.true_rmse, "true_rmse_outside": self.true_rmse_outside}


@command(DemoOptions)
def demo(options: DemoOptions) -> DemoResult:
    """Simulate a landscape with its samples, and map its soil carbon.

    Choose it to try undermap offline, or to see files that every command can read.

    Returns
    -------
    DemoResult
        What ``make_map`` returns, with the map's ``true_rmse`` against the simulated truth.
    """
    out = Path(options.out)
    claim_outputs(files_in(out, (*FIT_FILES, *LANDSCAPE_FILES)), options)
    maps = claim_maps(out / _MAP_NAME, Layers(), options, ())
    with staged(out, outdates=[*files_in(out, FIT_FILES), *maps]) as stage:
        truth = write_landscape(stage, options.seed)
    survey = MakeMapOptions(
        out / "samples.csv", "soc", embeddings=out / "embeddings.tif", property="soc", units="%", **vars(options)
    )
    result = _from_table_to_map(survey, simulated=True)
    with rasterio.open(result.maps[0]) as file:
        squares, applicable = (file.read(1) - truth) ** 2, file.read(LAYERS.index("applicable") + 1)
    inside, outside = (squares[applicable == flag] for flag in (1, 0))
    rmse_outside = float(np.sqrt(outside.mean())) if len(outside) else None
    return DemoResult(**vars(result), true_rmse=float(np.sqrt(inside.mean())), true_rmse_outside=rmse_outside)
