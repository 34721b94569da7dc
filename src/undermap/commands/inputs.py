"""The steps that commands share between a user's table and samples with predictors."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from undermap.core.errors import InputError
from undermap.core.options import Options
from undermap.core.running import RunOptions
from undermap.features.overlay import Attached, attach
from undermap.features.predictors import Predictors
from undermap.features.recipe import AreaOptions, PredictorOptions
from undermap.features.selection import fixed_year, open_for_samples
from undermap.geo.grid import Grid
from undermap.geo.region import Region
from undermap.properties.presets import Preset, preset_for
from undermap.tables.options import TableOptions
from undermap.tables.reading import read_samples
from undermap.tables.samples import Samples

INPUT_OPTIONS = (TableOptions, PredictorOptions, AreaOptions, RunOptions)
FEWEST_SAMPLES = 20


@dataclass(frozen=True)
class Inputs:
    """A table that has been read, and sources that are open but not yet read."""

    samples: Samples
    predictors: Predictors
    region: Region
    preset: Preset
    yes: bool

    def attach(self, *, need_covariates: bool = True, tiles: list[Grid] | None = None) -> Attached:
        """State the download (with that of a map's ``tiles``), then read each sample's predictors."""
        self.predictors.confirm_download(self.samples, tiles, yes=self.yes)
        attached = attach(self.samples, self.predictors, need_covariates=need_covariates)
        require_enough(attached.samples)
        return attached


def open_inputs(
    table: Any,
    target: str | None,
    options: Options,
    *,
    needs_target: bool = True,
    for_map: bool = False,
    scale_from_region: bool = True,
) -> Inputs:
    """``options`` holds ``INPUT_OPTIONS``. Without ``scale_from_region``, the default scale is the source's finest."""
    table_options = options[TableOptions]
    preset = preset_for(table_options.property)
    samples = read_samples(table, target, table_options, needs_target=needs_target)
    require_enough(samples)
    samples, predictors, region = open_for_samples(
        samples,
        options[PredictorOptions],
        options[AreaOptions],
        preset,
        year=fixed_year(table_options.year),
        for_map=for_map,
        scale_from_region=scale_from_region,
    )
    return Inputs(samples, predictors, region, preset, options[RunOptions].yes)


def require_enough(samples: Samples) -> None:
    """Measurements must be enough to validate a model on, and must vary."""
    if samples.target is None:
        return
    if len(samples) < FEWEST_SAMPLES:
        reasons = "; ".join(
            f"{count:,}: {reason}" for reason, count in Counter(samples.dropped.values()).most_common(3)
        )
        raise InputError(
            f"{samples.name} has {len(samples)} usable rows, and at least {FEWEST_SAMPLES} are needed. "
            + (f"Rows left out ({reasons}). Mend these, or add samples." if reasons else "Add samples.")
        )
    if samples.target.min() == samples.target.max():
        raise InputError(
            f"In {samples.name}, {samples.target_name!r} is constant ({samples.target[0]:g} in every row), so there is "
            "nothing to map. Check --target and --where."
        )
