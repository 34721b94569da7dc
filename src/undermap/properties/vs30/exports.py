"""``undermap predict --format``: a model of Vs30 in the forms that engineers and hazard programs use."""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.csv
import rasterio
from affine import Affine
from scipy.io import netcdf_file

from undermap.core.arrays import Floats
from undermap.core.embedding import EMBEDDING
from undermap.core.errors import InputError
from undermap.core.outputs import claim_outputs, output_named
from undermap.core.staging import staged
from undermap.geo.globe import METRES_PER_DEGREE, WGS84, widest_gap, wrap_longitude
from undermap.geo.grid import Bounds, Grid, Window
from undermap.geo.region import Region
from undermap.mapping.geotiff import MapFile, write_array
from undermap.mapping.plan import MapPlan, map_grid, map_region, what_is_mapped
from undermap.mapping.products import Layers
from undermap.model.domain import for_points, for_region, layers_at
from undermap.model.model import Model
from undermap.options import PredictOptions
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
_CLEAR_GAP_DEGREES = 30.0  # a region that leaves no wider gap in longitude goes round the world
# What the USGS global grid holds over water.
WATER = 600.0
_ACROSS = (
    "The grid's longitudes run on past 180°. ShakeMap overlooks it for a map that lies wholly east of that line, and "
    "takes its default Vs30. For such an event make another grid, with a --region whose west edge is -180."
)
_SITE_COLUMNS = ("lon", "lat", "vs30", "z1pt0", "z2pt5", "vs30measured")
# OpenQuake rounds coordinates to so many decimals, and then refuses a position that is repeated.
_DECIMALS = 5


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
    files = claim_outputs(table_file(options.out), options, model.inputs)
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
    result, notes = _converted_map(model, options, out, write_shakemap_grid, in_degrees=True)
    return replace(result, notes=notes)


def _output(model: Model, options: PredictOptions, what: str, usual_name: str, *suffixes: str) -> Path:
    if (out := output_named(options.out, usual_name, suffixes)) is None:
        raise InputError(f"{what} needs an --out that ends in {' or '.join(suffixes)}, such as {usual_name}.")
    return claim_outputs([out], options, model.inputs)[0]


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
        grid = node_grid(_bounds_in_degrees(region), 1 / max(round(METRES_PER_DEGREE / metres), 1))
    if grid.size > (_MOST_CELLS if options.yes else _CELLS_WITHOUT_ASKING) or grid.cell_metres < _FINEST_METRES:
        raise InputError(
            f"{out.name} would come from {grid.size:,} cells of {grid.cell_metres:,.0f} m. Choose a coarser "
            f"--resolution (at least {_FINEST_METRES:g} m) or a smaller --region; --yes allows {_MOST_CELLS:,} cells."
        )
    plan = MapPlan.of(region, predictors, Layers(options.level), out.with_suffix(".tif"), options, grid)
    predictors.confirm_download(tiles=plan.tiles, yes=options.yes)
    with staged(out.parent) as stage:
        (scratch := stage / "map").mkdir()
        (preview,) = plan.write(model, predictors, scratch)
        outcome = convert(scratch / plan.out.name, stage / out.name)
    model = model.with_findings(mapped=what_is_mapped([preview], region, own_grid=options.like is None))
    return PredictResult([out], model, preview.applicable_share), outcome


def site_model(lon: Floats, lat: Floats, vs30: Floats) -> pd.DataFrame:
    """One row a position. OpenQuake knows its columns' types by name, so there can be no others."""
    vs30 = np.round(vs30.astype(np.float64), 1)
    position = np.round([wrap_longitude(lon), lat], _DECIMALS)
    depths = z1pt0_metres(vs30).round(3), z2pt5_kilometres(vs30).round(4)
    columns = dict(zip(_SITE_COLUMNS, (*position, vs30, *depths, 0), strict=True))
    return pd.DataFrame(columns).drop_duplicates(["lon", "lat"], ignore_index=True)


def write_site_model(vs30_map: Path, path: Path) -> int:
    """Write a site for the centre of each cell that has a value, and count them."""
    count, options = 0, pyarrow.csv.WriteOptions(include_header=False)
    with rasterio.open(vs30_map) as source, path.open("wb") as file:
        file.write(",".join(_SITE_COLUMNS).encode() + b"\n")
        for _, block in source.block_windows(1):
            vs30 = source.read(1, window=block).ravel()
            if (has_value := vs30 != source.nodata).any():
                tile = Grid.of(source).part(Window(block.row_off, block.col_off, block.height, block.width))
                lon, lat = tile.centres()
                sites = site_model(lon[has_value], lat[has_value], vs30[has_value])
                pyarrow.csv.write_csv(pyarrow.Table.from_pandas(sites, preserve_index=False), file, options)
                count += len(sites)
    return count


def _bounds_in_degrees(region: Region) -> Bounds:
    """Across the antimeridian the east edge passes 180, as GMT and ShakeMap need longitudes that only rise."""
    opposite, gap = widest_gap(region.spread.lon)
    centre = opposite - 180 if gap > _CLEAR_GAP_DEGREES else 0.0
    west, south, east, north = region.bounds(f"+proj=longlat +datum=WGS84 +lon_wrap={centre:.0f}")
    turns = 360 * math.floor((west + 180 + 1e-9) / 360)
    return west - turns, south, east - turns, north


def node_grid(bounds: Bounds, step: float) -> Grid:
    """The grid in degrees whose cell centres fall on multiples of ``step``, as the USGS grid's nodes do."""
    west, south = (math.floor(edge / step + 1e-6) for edge in bounds[:2])
    east, north = (math.ceil(edge / step - 1e-6) for edge in bounds[2:])
    transform = Affine(step, 0, (west - 0.5) * step, 0, -step, (north + 0.5) * step)
    return Grid(WGS84, transform, north - south + 1, east - west + 1)


def write_shakemap_grid(vs30_map: Path, path: Path) -> tuple[str, ...]:
    """Write a GMT grid, or a GeoTIFF if ``path`` ends so, with no cell empty. Return what to note of it."""
    with rasterio.open(vs30_map) as source:
        vs30, grid = source.read(1), Grid.of(source)
        empty = vs30 == source.nodata
    vs30[empty] = WATER
    remarks = {"remark": f"{CAUTION} Cells with no prediction hold {WATER:g} m/s.", "source": EMBEDDING.attribution}
    if path.suffix.lower() in (".tif", ".tiff"):
        write_array(path, grid, MapFile("", {"vs30": "m/s"}, remarks, nodata=None), vs30[None])
    else:
        _write_gmt(path, grid, vs30, remarks)
    filled = empty.mean()
    note = f"{filled:.0%} of the grid is water, outside the region or without predictors, and holds {WATER:g} m/s."
    return (note, _ACROSS) if grid.bounds[2] - grid.transform.a > 180 else (note,)


def _write_gmt(path: Path, grid: Grid, vs30: Floats, remarks: dict[str, str]) -> None:
    lon = grid.to_map(np.zeros(grid.width), np.arange(grid.width) + 0.5)[0]
    lat = grid.to_map(np.arange(grid.height) + 0.5, np.zeros(grid.height))[1]
    variables = {
        "lon": (("lon",), lon, "longitude", "degrees_east"),
        "lat": (("lat",), lat[::-1], "latitude", "degrees_north"),
        "z": (("lat", "lon"), vs30[::-1], "Vs30", "m/s"),
    }
    with netcdf_file(path, "w", version=1) as file:
        for name, value in {"Conventions": "COARDS, CF-1.5", "title": "Median Vs30", **remarks}.items():
            setattr(file, name, value)
        file.createDimension("lon", grid.width)
        file.createDimension("lat", grid.height)
        for name, (dimensions, values, long_name, units) in variables.items():
            variable = file.createVariable(name, values.dtype, dimensions)
            variable[:] = values
            variable.long_name, variable.units = long_name, units
            variable.actual_range = np.array([values.min(), values.max()], np.float64)


def z1pt0_metres(vs30: Floats) -> Floats:
    """The depth at which shear waves reach 1 km/s, by Chiou and Youngs (2014) for California."""
    return ((vs30**4 + 571.0**4) / (1360.0**4 + 571.0**4)) ** (-7.15 / 4)


def z2pt5_kilometres(vs30: Floats) -> Floats:
    """The depth at which shear waves reach 2.5 km/s, by Campbell and Bozorgnia (2014) for California."""
    return np.exp(7.089 - 1.144 * np.log(vs30))
