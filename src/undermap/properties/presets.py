"""The defaults that suit each property."""

from dataclasses import dataclass
from typing import Literal

from undermap.core.errors import require_choice


@dataclass(frozen=True)
class Preset:
    name: str | None = None
    label: str | None = None
    units: str | None = None  # what measurements are converted to; None keeps the table's, given in ``Samples.units``
    transform: str = "auto"
    scale: float | None = None  # metres; None leaves it to the source of embeddings
    covariates: tuple[str, ...] = ()
    statistic: Literal["mean", "median"] = "mean"
    dated: bool = True  # whether the date of a measurement chooses the annual layer


PRESETS = {
    "soc": Preset("soc", "Soil organic carbon", scale=10.0),
    "vs30": Preset("vs30", "Vs30", "m/s", "log", 1000.0, ("log_slope",), "median", dated=False),
    "temperature": Preset("temperature", "Temperature", "°C", "none", 1000.0, dated=False),
}


def preset_for(name: str | None) -> Preset:
    """The preset of a ``--property``, or a neutral one for None."""
    if name is None:
        return Preset()
    require_choice("--property", name, PRESETS)
    return PRESETS[name]
