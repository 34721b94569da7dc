"""The whole protocol, from boreholes with their embeddings to tables and maps."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from undermap.core.embedding import EMBEDDING
from undermap.features.overlay import Attached
from undermap.geo.grid import Grid
from undermap.geo.region import Region
from undermap.model.building import training_of
from undermap.studies.temperature_paper.dimensions import components, importance
from undermap.studies.temperature_paper.experiment import WITH, WITHOUT, Experiment, run_experiment
from undermap.studies.temperature_paper.grid import GridMaps, map_networks, read_cells
from undermap.tables.samples import Samples


@dataclass(frozen=True)
class Findings:
    samples: Samples
    experiment: Experiment
    maps: GridMaps | None  # None if there were only the table's own embeddings
    tables: dict[str, pd.DataFrame]


def study(attached: Attached, region: Region, grid: Grid | None, seed: int) -> Findings:
    samples, predictors = attached.samples, attached.predictors
    # A source that does not cover the boreholes gave way to the table's own embeddings, and cannot serve the map.
    cells = None if grid is None or not predictors.recipe.routes else read_cells(grid, region, predictors)
    encoding, training = training_of(attached)
    experiment = run_experiment(training, seed)
    embeddings = {"boreholes": attached.embeddings} | ({} if cells is None else {"grid": cells.values.embeddings})
    tables = {
        "comparison": experiment.comparison,
        "selection": experiment.selection_table(),
        "importance": importance(experiment, [*EMBEDDING.columns(predictors.recipe.scales), "depth"], seed),
        "components": components(embeddings),
        "split": _split_table(samples, experiment),
        "dropped": samples.dropped_rows(),
    }
    return Findings(samples, experiment, None if cells is None else map_networks(experiment, encoding, cells), tables)


def _split_table(samples: Samples, experiment: Experiment) -> pd.DataFrame:
    table = pd.DataFrame(
        {
            "row": np.asarray(samples.line_numbers)[samples.rows],
            "lon": samples.lon,
            "lat": samples.lat,
            "depth_m": samples.depth,
            "region": experiment.regions,
            "subset": np.where(experiment.tested, "test", "training"),
            "observed": samples.target,
        }
    )
    for column, features in (("with_embeddings", WITH), ("without_embeddings", WITHOUT)):
        table.loc[experiment.tested, column] = experiment.runs[features].predicted
    return table
