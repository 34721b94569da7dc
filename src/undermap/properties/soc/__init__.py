"""Soil organic carbon, as a content or as a stock."""

from undermap.core.errors import InputError
from undermap.options import PredictOptions, TableOptions
from undermap.properties.base import Property
lazy from undermap.model.model import Model
lazy from undermap.properties.soc.layouts import CARBON, read_carbon, units_to_assume
lazy from undermap.properties.soc.stocks import as_stock_per_centimetre
lazy from undermap.tables.samples import Samples
lazy from undermap.tables.units import Units


class SoilCarbon(Property):
    name = "soc"
    scale = 10.0
    units_remedy = "For a stock, add --stock and --interval."

    def check(self, options: TableOptions, *, is_chosen: bool) -> None:
        if options.stock and (not is_chosen or options.interval is None):
            raise InputError("--stock needs --property soc and a depth, such as --interval 0-30.")
        if (options.bulk_density or options.stones) and not options.stock:
            raise InputError("--bulk-density and --stones are for carbon stocks. Add --stock.")
        if options.carbon_fraction and not is_chosen:
            raise InputError("--carbon-fraction turns organic matter into carbon. Add --property soc.")

    def units(self) -> Units:
        return CARBON

    def assumed_units(self, model: Model, options: PredictOptions) -> str | None:
        if options.units or options.join is not None or options.stock or options.target != model.quantity.name:
            return None
        return units_to_assume(options, model.quantity.name, model.quantity.units)

    def read(self, samples: Samples, target: str | None, options: TableOptions) -> Samples:
        contents = read_carbon(samples, target, options)
        return as_stock_per_centimetre(samples, contents, options) if options.stock else contents
