"""``undermap demo``."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import rasterio

from undermap.api.fit import FIT_FILES
from undermap.api.make_map import MAP_NAME, MapResult, labelled_map
from undermap.core.arrays import State
from undermap.core.files import refuse_existing, staged
from undermap.core.options import Options
from undermap.core.running import RunOptions, running
from undermap.report.numbers import number
from undermap.sources.simulated import LANDSCAPE_FILES, write_landscape


@dataclass(frozen=True)
class DemoResult(MapResult):
    true_rmse: float  # of the map, against the simulated truth

    def summary(self) -> str:
        return f"{super().summary()}\nAgainst the simulated truth, the map's real RMSE is {number(self.true_rmse)} %."

    def to_json(self) -> State:
        return super().to_json() | {"true_rmse": self.true_rmse}


def demo(out: str | Path = "undermap-demo", **keywords: Any) -> DemoResult:
    """Simulate a landscape with its samples in the folder ``out``, and map its soil carbon."""
    run, out = Options(keywords, RunOptions)[RunOptions], Path(out)
    refuse_existing([out / name for name in (*LANDSCAPE_FILES, *FIT_FILES, MAP_NAME)], overwrite=run.overwrite)
    with running(run), staged(out) as stage:
        truth = write_landscape(stage, run.seed)
    options = keywords | {"embeddings": out / "embeddings.tif", "property": "soc", "units": "%"}
    result = labelled_map(out / "samples.csv", "soc", out, options, {"simulated": True})
    with rasterio.open(result.maps[0]) as file:
        errors = file.read(1) - truth
    return DemoResult(**vars(result), true_rmse=float(np.sqrt(np.nanmean(errors**2))))
