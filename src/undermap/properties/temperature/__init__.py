"""Temperature at depth, from boreholes."""

from undermap.core.errors import InputError
from undermap.options import CompareOptions, MappingOptions, TableOptions
from undermap.properties.base import Property
lazy from undermap.core.arrays import Floats
lazy from undermap.mapping.geotiff import Preview
lazy from undermap.mapping.products import Layers, Product
lazy from undermap.model.fitting import ModelFit
lazy from undermap.properties.temperature.layouts import TEMPERATURE, read_temperatures
lazy from undermap.properties.temperature.paper import run_temperature_paper
lazy from undermap.properties.temperature.products import TemperatureLayers
lazy from undermap.properties.temperature.report import depth_sections
lazy from undermap.report.page import Section
lazy from undermap.report.results import Result
lazy from undermap.tables.samples import Samples
lazy from undermap.tables.units import Units


class Temperature(Property):
    name, label = "temperature", "Temperature"
    dated = has_horizons = False
    reads_depth = from_surface = True
    scale, transform = 1000.0, "none"

    def check(self, options: TableOptions, *, is_chosen: bool) -> None:
        if options.correction == "harrison" and not is_chosen:
            raise InputError("--correction harrison is for borehole temperatures. Add --property temperature.")

    def units(self) -> Units:
        return TEMPERATURE

    def read(self, samples: Samples, target: str | None, options: TableOptions) -> Samples:
        return read_temperatures(samples, target, options)

    def product(self, level: float | None, sampled_depths: Floats | None, options: MappingOptions) -> Product:
        if sampled_depths is None or sampled_depths.max() == sampled_depths.min():
            return super().product(level, sampled_depths, options)
        return TemperatureLayers.of(Layers.of(level, sampled_depths, options.depths), options.isotherm)

    def sections(self, fit: ModelFit, previews: list[Preview]) -> list[Section]:
        return depth_sections(fit, previews)

    def paper(self, options: CompareOptions) -> Result:
        return run_temperature_paper(options, self)
