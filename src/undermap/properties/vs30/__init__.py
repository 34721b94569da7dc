"""Vs30, the mean speed of shear waves in the top 30 m."""

from typing import ClassVar

from undermap.options import CompareOptions, PredictOptions, PredictorOptions, TableOptions
from undermap.properties.base import Property
lazy from undermap.features.overlay import Overlay
lazy from undermap.mapping.geotiff import Preview
lazy from undermap.model.fitting import ModelFit
lazy from undermap.model.model import Model
lazy from undermap.properties.vs30.exports import export_vs30
lazy from undermap.properties.vs30.layouts import SPEED, read_vs30
lazy from undermap.properties.vs30.paper import run_vs30_paper
lazy from undermap.properties.vs30.report import site_class_section
lazy from undermap.properties.vs30.slope_proxy import best_slope_proxy
lazy from undermap.report.page import Section
lazy from undermap.report.results import PredictResult, Result
lazy from undermap.tables.samples import Samples
lazy from undermap.tables.units import Units
lazy from undermap.validation.assessment import RuleOfThumb


class Vs30(Property):
    name, label = "vs30", "Vs30"
    dated = has_horizons = False
    scale, covariates = 1000.0, ("log_slope",)
    transform, statistic = "log", "median"
    formats: ClassVar = {
        "nehrp": "nehrp",
        "asce7-22": "asce(7|722|72022)?",
        "eurocode8": "eurocode8?|ec8",
        "openquake": "openquake|oq",
        "shakemap": "shakemap",
    }

    def units(self) -> Units:
        return SPEED

    def read(self, samples: Samples, target: str | None, options: TableOptions) -> Samples:
        return read_vs30(samples, target, options)

    def rule_of_thumb(self, overlay: Overlay, options: PredictorOptions) -> RuleOfThumb | str:
        return best_slope_proxy(overlay, options.dem)

    def sections(self, fit: ModelFit, previews: list[Preview]) -> list[Section]:
        return [site_class_section(fit, previews)]

    def export(self, format: str, model: Model, options: PredictOptions, preset: Property) -> PredictResult:
        return export_vs30(format, model, options, preset)

    def paper(self, options: CompareOptions) -> Result:
        return run_vs30_paper(options, self)
