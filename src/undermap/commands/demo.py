"""``undermap demo``."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import rasterio

from undermap.commands.fit import FIT_FILES
from undermap.commands.make_map import MAP_NAME, MapResult, labelled_map
from undermap.core.arrays import State
from undermap.core.options import Options
from undermap.core.outputs import refuse_existing, staged
from undermap.core.running import RunOptions, running
from undermap.model.model import LAYERS
from undermap.report.numbers import number
from undermap.sources.simulated import LANDSCAPE_FILES, write_landscape


@dataclass(frozen=True)
class DemoResult(MapResult):
    # Of the map against the simulated truth, where it is applicable and where it is not.
    true_rmse: float
    true_rmse_outside: float | None

    def summary(self) -> str:
        return (
            f"{super().summary()}\nAgainst the simulated truth, the map's RMSE is {number(self.true_rmse)} % "
            f"where it is applicable and {number(self.true_rmse_outside)} % where it is not."
        )

    def to_json(self) -> State:
        return super().to_json() | {"true_rmse": self.true_rmse, "true_rmse_outside": self.true_rmse_outside}


def demo(out: str | Path = "undermap-demo", **keywords: Any) -> DemoResult:
    """Simulate a landscape with its samples in the folder ``out``, and map its soil carbon."""
    run, out = Options(keywords, RunOptions)[RunOptions], Path(out)
    refuse_existing([out / name for name in (*LANDSCAPE_FILES, *FIT_FILES, MAP_NAME)], overwrite=run.overwrite)
    with running(run), staged(out) as stage:
        truth = write_landscape(stage, run.seed)
    options = keywords | {"embeddings": out / "embeddings.tif", "property": "soc", "units": "%"}
    result = labelled_map(out / "samples.csv", "soc", out, options, {"simulated": True})
    with rasterio.open(result.maps[0]) as file:
        squares, applicable = (file.read(1) - truth) ** 2, file.read(LAYERS.index("applicable") + 1)
    inside, outside = (squares[applicable == flag] for flag in (1, 0))
    rmse_outside = float(np.sqrt(outside.mean())) if len(outside) else None
    return DemoResult(**vars(result), true_rmse=float(np.sqrt(inside.mean())), true_rmse_outside=rmse_outside)
