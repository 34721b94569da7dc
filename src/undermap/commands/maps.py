"""What ``map`` and ``predict`` share: the plan of a map, made before any work is spent on it."""

from dataclasses import dataclass
from pathlib import Path

from undermap.core.arrays import Floats
from undermap.core.errors import InputError
from undermap.core.options import Options
from undermap.core.running import RunOptions
from undermap.features.predictors import Predictors
from undermap.features.recipe import AreaOptions, MapOptions
from undermap.geo.grid import Grid, Window
from undermap.geo.region import Region
from undermap.mapping.layout import map_grid, map_windows
from undermap.mapping.products import Layers, Product
from undermap.mapping.tile import MapJob
from undermap.mapping.writing import Preview, write_map
from undermap.model.model import Model
lazy from undermap.mapping.temperature import TemperatureLayers


@dataclass(frozen=True)
class MapPlan:
    region: Region
    grid: Grid
    windows: list[Window]
    scheduler: str | None

    @classmethod
    def of(cls, region: Region, predictors: Predictors, options: Options) -> MapPlan:
        mapping, resolution = options[MapOptions], options[AreaOptions].resolution
        grid = map_grid(region, predictors, resolution=resolution, like=mapping.like, yes=options[RunOptions].yes)
        return cls(region, grid, map_windows(grid, region, predictors), mapping.scheduler)

    @property
    def tiles(self) -> list[Grid]:
        return [self.grid.part(window) for window in self.windows]

    def write(self, model: Model, predictors: Predictors, product: Product, out: Path, stage: Path) -> list[Preview]:
        job = MapJob(model, predictors, self.region, self.grid, product)
        return write_map(job, self.windows, out, stage, self.scheduler)


def usual_product(preset: str | None, level: float, sampled_depths: Floats | None, options: MapOptions) -> Product:
    layers = Layers.of(level, sampled_depths, options.depths)
    if preset == "temperature" and sampled_depths is not None and sampled_depths.max() > sampled_depths.min():
        return TemperatureLayers.of(layers, options.isotherm)
    if options.isotherm is not None:
        raise InputError(
            "--isotherm needs a model of temperature at depth. Fit it with --property temperature --depth COL."
        )
    return layers
