"""``undermap predict --format``: a model of Vs30 in the forms that engineers and hazard programs use."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from undermap.core.errors import InputError
from undermap.core.outputs import claim_outputs, output_named, staged
from undermap.geo.globe import METRES_PER_DEGREE, WGS84
from undermap.mapping.grids import map_grid
from undermap.mapping.plan import MapPlan, map_region
from undermap.mapping.products import Layers
from undermap.model.domain import for_points, for_region, layers_at
from undermap.model.model import Model
from undermap.options import PredictOptions
from undermap.properties.vs30.hazard_files import WATER, node_grid, site_model, write_shakemap_grid, write_site_model
from undermap.properties.vs30.layouts import SPEED
from undermap.properties.vs30.site_classes import (
    CAUTION,
    CLASSIFICATIONS,
    Classification,
    SiteClasses,
    class_probabilities,
    probability_names,
)
from undermap.properties.vs30.slope_proxy import PROXY_CELL_METRES
from undermap.report.results import PredictResult
from undermap.tables.reading import Layouts
from undermap.tables.writing import table_file, with_columns, write_table

_SITE_MODEL = "An OpenQuake site model", "site_model.csv", ".csv"
_MOST_CELLS = 400_000_000  # a GMT grid of the classic kind ends at 2 GB
_CELLS_WITHOUT_ASKING = 50_000_000
_FINEST_METRES = 5.0  # closer sites would coincide once their coordinates are rounded


def export_vs30(name: str, model: Model, options: PredictOptions, preset: Layouts) -> PredictResult:
    if options.depths is not None or options.isotherm is not None:
        raise InputError("Vs30 has no depth, so --format goes with neither --depths nor --isotherm.")
    model = _median_vs30(model, name)
    if name == "shakemap":
        result = _shakemap(model, options)
    elif name == "openquake":
        result = (
            _sites_on_region(model, options) if options.points is None else _sites_at_points(model, options, preset)
        )
    elif options.points is not None:
        result = _classes_at_points(model, options, preset, CLASSIFICATIONS[name])
    else:
        result = PredictResult(*map_region(model, SiteClasses(CLASSIFICATIONS[name], options.level), options))
    return replace(result, notes=(CAUTION, *result.notes))


def _median_vs30(model: Model, name: str) -> Model:
    """Site classes and hazard programs take the median, whatever the model was fitted to give."""
    quantity = model.quantity
    unit = SPEED.named(quantity.units or "")
    if unit is None or unit.name != "m/s" or model.has_depth:
        found = "varies with depth" if model.has_depth else f"is in {quantity.units or 'unknown units'}"
        raise InputError(
            f"--format {name} needs a model of Vs30 in m/s, but this one's target, {quantity.name}, {found}. "
            "Fit it with --property vs30."
        )
    return replace(model, method=replace(model.method, statistic="median"))


def _classes_at_points(
    model: Model, options: PredictOptions, preset: Layouts, classification: Classification
) -> PredictResult:
    files = claim_outputs(table_file(options.out), options, model.recipe.inputs)
    model, overlay = for_points(model, options.points, options, preset)
    prediction = model.predict(overlay.values, overlay.samples.xyz)
    layers = prediction.layers(options.level)
    columns = {
        **layers,
        "applicable": prediction.applicable.astype(int),
        "site_class": np.array(classification.names, object)[classification.classify(layers["prediction"])],
        **dict(zip(probability_names(classification), class_probabilities(prediction, classification), strict=True)),
    }
    table = with_columns(overlay.samples, columns)
    for path in files:
        write_table(table, path)
    return PredictResult(files, model, float(prediction.applicable.mean()), table)


def _sites_at_points(model: Model, options: PredictOptions, preset: Layouts) -> PredictResult:
    files = [_output(model, options, *_SITE_MODEL)] if options.out else []
    model, overlay = for_points(model, options.points, options, preset)
    samples, layers = overlay.samples, layers_at(model, overlay, options.level, None)
    sites = site_model(samples.lon, samples.lat, layers["prediction"])
    notes = [
        f"{len(rows):,} rows have no site ({reason}); the first is row {rows.iloc[0]}."
        for reason, rows in samples.dropped_rows().groupby("reason")["row"]
    ][:10]
    if repeated := len(samples) - len(sites):
        notes.append(f"{repeated:,} rows repeat a position, which OpenQuake takes only once.")
    for path in files:
        write_table(sites, path)
    return PredictResult(files, model, float(layers["applicable"].mean()), sites, tuple(notes))


def _sites_on_region(model: Model, options: PredictOptions) -> PredictResult:
    result, count = _converted_map(model, options, _output(model, options, *_SITE_MODEL), write_site_model)
    return replace(result, notes=(f"The site model has {count:,} sites.",))


def _shakemap(model: Model, options: PredictOptions) -> PredictResult:
    if options.points is not None or options.like is not None:
        raise InputError("ShakeMap reads a grid in degrees, so it takes --region and not --points or --like.")
    out = _output(model, options, "A ShakeMap grid", "vs30.grd", ".grd", ".nc", ".tif", ".tiff")
    result, filled = _converted_map(model, options, out, write_shakemap_grid, in_degrees=True)
    note = f"{filled:.0%} of the grid is water, outside the region or without predictors, and holds {WATER:g} m/s."
    return replace(result, notes=(note,))


def _output(model: Model, options: PredictOptions, what: str, usual_name: str, *suffixes: str) -> Path:
    if (out := output_named(options.out, usual_name, suffixes)) is None:
        raise InputError(f"{what} needs an --out that ends in {' or '.join(suffixes)}, such as {usual_name}.")
    return claim_outputs([out], options, model.recipe.inputs)[0]


def _converted_map[Outcome](
    model: Model,
    options: PredictOptions,
    out: Path,
    convert: Callable[[Path, Path], Outcome],
    *,
    in_degrees: bool = False,
) -> tuple[PredictResult, Outcome]:
    """Make the usual map out of sight, and write ``out`` from it."""
    model, predictors, region = for_region(model, options)
    grid = map_grid(region, predictors, resolution=options.resolution, like=options.like, yes=options.yes)
    if in_degrees:
        metres = options.resolution or min(grid.cell_metres, PROXY_CELL_METRES)
        # A whole number of cells to the degree, as in the USGS grid's 120.
        grid = node_grid(region.bounds(WGS84), 1 / max(round(METRES_PER_DEGREE / metres), 1))
    if grid.size > (_MOST_CELLS if options.yes else _CELLS_WITHOUT_ASKING) or grid.cell_metres < _FINEST_METRES:
        raise InputError(
            f"{out.name} would come from {grid.size:,} cells of {grid.cell_metres:,.0f} m. Choose a coarser "
            f"--resolution (at least {_FINEST_METRES:g} m) or a smaller --region; --yes allows {_MOST_CELLS:,} cells."
        )
    plan = MapPlan.of(region, predictors, Layers(options.level), out.with_suffix(".tif"), options, grid)
    predictors.confirm_download(tiles=plan.tiles, yes=options.yes)
    with staged(out.parent, out.name) as stage:
        (scratch := stage / "map").mkdir()
        (preview,) = plan.write(model, predictors, scratch)
        outcome = convert(scratch / plan.out.name, stage / out.name)
    return PredictResult([out], model, preview.applicable_share), outcome
