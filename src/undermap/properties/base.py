"""What a ground property is. This one stands for any quantity; a field's own overrides what the field knows better."""

from typing import ClassVar

from undermap.core.errors import InputError
from undermap.options import CompareOptions, MappingOptions, PredictOptions, PredictorOptions, TableOptions
lazy from undermap.core.arrays import Floats
lazy from undermap.features.overlay import Overlay
lazy from undermap.mapping.geotiff import Preview
lazy from undermap.mapping.products import Layers, Product
lazy from undermap.model.fitting import ModelFit
lazy from undermap.model.model import Model
lazy from undermap.report.page import Section
lazy from undermap.report.results import PredictResult, Result
lazy from undermap.tables.measurements import read_any_quantity
lazy from undermap.tables.samples import Samples
lazy from undermap.tables.units import Units
lazy from undermap.validation.assessment import RuleOfThumb


class Property:
    """It is handed down to the packages above, each of which names what it needs of it in a protocol."""

    name: str | None = None

    # tables.reading.Layouts
    dated = True
    reads_depth = False
    # features.selection.Defaults
    scale: float | None = None
    covariates: tuple[str, ...] = ()
    # model.fitting.Conventions
    label: str | None = None
    transform = "auto"
    statistic = "mean"
    from_surface = False

    has_horizons = True  # whether --interval applies
    units_remedy = "Convert the column."  # for measurements whose units cannot be turned into a model's
    formats: ClassVar[dict[str, str]] = {}  # of predict --format, each with a pattern over its letters and digits

    def check(self, options: TableOptions, *, is_chosen: bool) -> None:
        """Refuse this property's own options where they do not apply."""

    def units(self) -> Units | None:
        """Those that measurements can be converted between."""
        return None

    def assumed_units(self, model: Model, options: PredictOptions) -> str | None:
        """The units of new measurements that state none, where they can be taken from the model."""
        return None

    def read(self, samples: Samples, target: str | None, options: TableOptions) -> Samples:
        return read_any_quantity(samples, target, options)

    def rule_of_thumb(self, overlay: Overlay, options: PredictorOptions) -> RuleOfThumb | str | None:
        return None

    def product(self, level: float | None, sampled_depths: Floats | None, options: MappingOptions) -> Product:
        """The files of a map."""
        if options.isotherm is not None:
            raise InputError(
                "--isotherm needs a model of temperature at depth. Fit it with --property temperature --depth COL."
            )
        return Layers.of(level, sampled_depths, options.depths)

    def sections(self, fit: ModelFit, previews: list[Preview]) -> list[Section]:
        """What it adds to a model's report."""
        return []

    def export(self, format: str, model: Model, options: PredictOptions, preset: Property) -> PredictResult:
        """Write one of ``formats``. Any points are read as ``preset`` reads them."""
        raise NotImplementedError

    def paper(self, options: CompareOptions) -> Result:
        """Repeat the published experiment."""
        raise NotImplementedError
