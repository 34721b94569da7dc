"""``undermap fit``."""

from pathlib import Path

from undermap.commands.command import command
from undermap.core.outputs import claim_outputs, files_in, staged
from undermap.features.predictors import Predictors
from undermap.features.selection import read_inputs
from undermap.geo.region import Region
from undermap.mapping.geotiff import Preview
from undermap.mapping.grids import map_grid
from undermap.mapping.plan import applicable_share, sketch
from undermap.model.fitting import fit_model, method_for
from undermap.model.model import Model
from undermap.options import FitOptions, MappingOptions
from undermap.properties import property_for
from undermap.properties.base import Property
from undermap.report.results import FIT_FILES, FitResult
lazy from undermap.report.model_report import write_fit

_SKETCH_SIDE = 160
# Sketching a larger raster would take longer than the fit.
_MOST_SKETCHED_CELLS = 20_000_000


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
    fitted = fitted.with_findings(applicable=applicable_share(previews))
    if options.out is not None:
        with staged(Path(options.out)) as stage:
            write_fit(stage, fitted, previews, preset)
    return FitResult.of(fitted, files, maps=[])


def _coarse_map(model: Model, predictors: Predictors, region: Region, preset: Property) -> list[Preview]:
    """For the report and the applicable share, where it needs no download."""
    raster = predictors.raster
    if raster is None or predictors.columns or predictors.remote:
        return []
    if sum(file.grid.size for file in raster.files) > _MOST_SKETCHED_CELLS:
        return []
    product = preset.product(model.method.level, model.training.sites.depth, MappingOptions())
    return sketch(model, predictors, region, map_grid(region, predictors).thinned(_SKETCH_SIDE), product)
