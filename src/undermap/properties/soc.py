"""Formulas for soil organic carbon."""

from undermap.core.arrays import Floats

STOCK_UNITS = "t C/ha"


def stock_per_centimetre(carbon_percent: Floats, bulk_density: Floats, stone_fraction: Floats) -> Floats:
    """t C/ha in a layer 1 cm thick, from the fine earth's density in g/cm³ and the stones' share of the volume."""
    # 1 g/cm² is 100 t/ha, which cancels the per cent.
    return carbon_percent * bulk_density * (1 - stone_fraction)
