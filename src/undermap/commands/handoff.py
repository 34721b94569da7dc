"""``undermap predict --format``: a model of Vs30 in the forms that engineers and hazard programs use."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from undermap.commands.maps import MapPlan
from undermap.commands.predict import PredictResult, Request, layers_at, predict_map
from undermap.commands.using import open_for_points, open_for_region
from undermap.core.errors import InputError
from undermap.core.outputs import staged
from undermap.core.running import RunOptions
from undermap.features.recipe import AreaOptions, MapOptions
from undermap.geo.globe import METRES_PER_DEGREE, WGS84, to_xyz
from undermap.mapping.hazard_files import node_grid, site_model, write_shakemap_grid, write_site_model
from undermap.mapping.layout import map_windows
from undermap.mapping.products import Layers
from undermap.mapping.site_classes import SiteClasses, class_probabilities, probability_names
from undermap.model.model import Model
from undermap.properties.vs30 import CAUTION, CLASSIFICATIONS, PROXY_CELL_METRES, WATER, Classification
from undermap.tables.units import SPEED
from undermap.tables.writing import with_columns, write_table

# Over a name's lower-case letters and digits.
_SPELLINGS = {
    "nehrp": "nehrp",
    "asce7-22": "asce(7|722|72022)?",
    "eurocode8": "eurocode8?|ec8",
    "openquake": "openquake|oq",
    "shakemap": "shakemap",
}
_MOST_CELLS = 400_000_000  # a GMT grid of the classic kind ends at 2 GB
_CELLS_WITHOUT_ASKING = 50_000_000
_FINEST_METRES = 5.0  # closer sites would coincide once their coordinates are rounded


@dataclass(frozen=True)
class HandOffResult(PredictResult):
    notes: list[str] = field(default_factory=list)

    def summary(self) -> str:
        return "\n".join([CAUTION, *self.notes, super().summary()])

    def to_json(self) -> dict:
        return super().to_json() | {"notes": [CAUTION, *self.notes]}


def hand_off(request: Request, format: str) -> PredictResult:
    spelled = re.sub("[^a-z0-9]", "", format.lower())
    name = next((name for name, pattern in _SPELLINGS.items() if re.fullmatch(pattern, spelled)), None)
    if name is None:
        raise InputError(f"--format cannot be {format!r}. Choose one of: {', '.join(_SPELLINGS)}.")
    mapping = request.options[MapOptions]
    if mapping.depths is not None or mapping.isotherm is not None:
        raise InputError("Vs30 has no depth, so --format goes with neither --depths nor --isotherm.")
    request = replace(request, model=_median_vs30(request.model, name))
    if name == "shakemap":
        return _shakemap(request)
    if name == "openquake":
        return _openquake_on_region(request) if request.points is None else _openquake_at_points(request)
    if request.points is not None:
        return _classes_at_points(request, CLASSIFICATIONS[name])
    return HandOffResult(**vars(predict_map(request, SiteClasses(CLASSIFICATIONS[name], request.level))))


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


def _classes_at_points(request: Request, classification: Classification) -> PredictResult:
    files = request.claim_table()
    model, attached = open_for_points(request.model, request.points, request.options)
    prediction = model.predict(attached.values, to_xyz(attached.samples.lon, attached.samples.lat))
    layers = prediction.layers(request.level)
    columns = {
        **layers,
        "applicable": prediction.applicable.astype(int),
        "site_class": np.array(classification.names, object)[classification.classify(layers["prediction"])],
        **dict(zip(probability_names(classification), class_probabilities(prediction, classification), strict=True)),
    }
    table = with_columns(attached.samples, columns)
    for path in files:
        write_table(table, path)
    return HandOffResult(model, files, float(prediction.applicable.mean()), table)


def _openquake_at_points(request: Request) -> PredictResult:
    files = [] if request.out is None else [_output(request, "An OpenQuake site model", "site_model.csv", ".csv")]
    model, attached = open_for_points(request.model, request.points, request.options)
    samples, layers = attached.samples, layers_at(model, attached, request.level, None)
    sites, dropped = site_model(samples.lon, samples.lat, layers["prediction"]), samples.dropped_rows()
    notes = [
        f"{len(rows):,} rows have no site ({reason}); the first is row {rows.iloc[0]}."
        for reason, rows in dropped.groupby("reason")["row"]
    ][:10]
    if repeated := len(samples) - len(sites):
        notes.append(f"{repeated:,} rows repeat a position, which OpenQuake takes only once.")
    for path in files:
        write_table(sites, path)
    return HandOffResult(model, files, float(layers["applicable"].mean()), sites, notes)


def _openquake_on_region(request: Request) -> PredictResult:
    out = _output(request, "An OpenQuake site model", "site_model.csv", ".csv")
    result, count = _converted_map(request, out, lambda plan: plan, write_site_model)
    return replace(result, notes=[f"The site model has {count:,} sites."])


def _shakemap(request: Request) -> PredictResult:
    if request.points is not None or request.options[MapOptions].like is not None:
        raise InputError("ShakeMap reads a grid in degrees, so it takes --region and not --points or --like.")
    out = _output(request, "A ShakeMap grid", "vs30.grd", ".grd", ".nc", ".tif", ".tiff")
    resolution = request.options[AreaOptions].resolution

    def in_degrees(plan: MapPlan) -> MapPlan:
        metres = resolution or min(plan.grid.cell_metres, PROXY_CELL_METRES)
        # A whole number of cells to the degree, as in the USGS grid's 120.
        step = 1 / max(round(METRES_PER_DEGREE / metres), 1)
        return replace(plan, grid=node_grid(plan.region.bounds(WGS84), step))

    result, filled = _converted_map(request, out, in_degrees, write_shakemap_grid)
    note = f"{filled:.0%} of the grid is water, outside the region or without predictors, and holds {WATER:g} m/s."
    return replace(result, notes=[note])


def _output(request: Request, what: str, usual_name: str, *suffixes: str) -> Path:
    out = request.out
    if out is not None and not out.suffix:
        out = out / usual_name
    if out is None or out.suffix.lower() not in suffixes:
        raise InputError(f"{what} needs an --out that ends in {' or '.join(suffixes)}, such as {usual_name}.")
    request.refuse_existing([out])
    return out


def _converted_map[Outcome](
    request: Request, out: Path, regrid: Callable[[MapPlan], MapPlan], convert: Callable[[Path, Path], Outcome]
) -> tuple[HandOffResult, Outcome]:
    """Make the usual map out of sight, and write ``out`` from it."""
    yes = request.options[RunOptions].yes
    model, predictors, region = open_for_region(request.model, request.options)
    plan = regrid(MapPlan.of(region, predictors, request.options))
    if plan.grid.size > (_MOST_CELLS if yes else _CELLS_WITHOUT_ASKING) or plan.grid.cell_metres < _FINEST_METRES:
        raise InputError(
            f"{out.name} would come from {plan.grid.size:,} cells of {plan.grid.cell_metres:,.0f} m. Choose a coarser "
            f"--resolution (at least {_FINEST_METRES:g} m) or a smaller --region; --yes allows {_MOST_CELLS:,} cells."
        )
    plan = replace(plan, windows=map_windows(plan.grid, region, predictors))
    predictors.confirm_download(tiles=plan.tiles, yes=yes)
    with staged(out.parent, out.name) as stage:
        (scratch := stage / "map").mkdir()
        vs30_map = out.with_suffix(".tif")
        (preview,) = plan.write(model, predictors, Layers(request.level), vs30_map, scratch)
        outcome = convert(scratch / vs30_map.name, stage / out.name)
    return HandOffResult(model, [out], preview.applicable_share), outcome
