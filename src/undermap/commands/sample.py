"""``undermap sample``: a table with embeddings and covariates attached."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from undermap.commands.inputs import open_inputs
from undermap.core.arrays import Array, State
from undermap.core.embedding import EMBEDDING
from undermap.core.options import Options
from undermap.core.outputs import input_paths, refuse_existing
from undermap.core.running import RunOptions, running
from undermap.features.overlay import Attached
from undermap.features.recipe import AreaOptions, PredictorOptions
from undermap.tables.embeddings import ORIGIN_COLUMNS
from undermap.tables.options import TableOptions
from undermap.tables.writing import check_table_path, with_columns, write_table


@dataclass(frozen=True)
class Sampled:
    """``table`` holds every input row in order. ``source`` is None if the table's own embeddings were kept."""

    table: pd.DataFrame
    path: Path | None
    source: str | None
    scales: list[float]
    routes: list[State]
    notes: tuple[str, ...]

    @property
    def statuses(self) -> dict[str, int]:
        return dict(Counter(self.table["status"]).most_common())

    def summary(self) -> str:
        statuses = self.statuses
        at = " and ".join(f"{scale:,.0f} m" for scale in self.scales)
        origin = f"embeddings from {self.source} at {at}" if self.source else "the table's own embeddings"
        return "\n".join(
            [
                f"{statuses.pop('ok', 0):,} of {len(self.table):,} rows are complete, with {origin}.",
                *(f"  {count:,}: {status}" for status, count in list(statuses.items())[:5]),
                *([f"Wrote {self.path}."] if self.path else []),
            ]
        )

    def to_json(self) -> State:
        return {
            "out": self.path and str(self.path),
            "n_rows": len(self.table),
            "statuses": self.statuses,
            "source": self.source,
            "scales": self.scales,
            "routes": self.routes,
            "notes": list(self.notes),
        }


def sample(samples: Any, out: str | Path | None = None, **keywords: Any) -> Sampled:
    """Attach embeddings and covariates to each row of ``samples``: a path, several, or a (Geo)DataFrame.

    The keywords are the command's options, such as ``embeddings``, ``year``, ``scale`` and ``covariates``. A row that
    gets no values keeps its place, and its ``status`` says why. The source, year and scale go beside the vectors, so
    that a model fitted to the table is mapped from the same.
    """
    options = Options(keywords, TableOptions, PredictorOptions, AreaOptions, RunOptions)
    path = None if out is None else Path(out)
    if path:
        check_table_path(path)
        refuse_existing([path], overwrite=options[RunOptions].overwrite, inputs=input_paths(samples, keywords))
    with running(options[RunOptions]):
        opened = open_inputs(samples, None, options, needs_target=False, scale_from_region=False)
        attached = opened.attach(need_covariates=False)
    table, recipe = _table(attached), attached.predictors.recipe
    if path:
        write_table(table, path)
    return Sampled(table, path, recipe.source, recipe.scales, recipe.routes, attached.samples.notes)


def _table(attached: Attached) -> pd.DataFrame:
    samples, recipe = attached.samples, attached.predictors.recipe
    names = EMBEDDING.columns(recipe.scales)[: max(attached.embeddings.shape[1], EMBEDDING.width)]
    columns: dict[str, Array] = dict(zip(names, attached.embeddings.T, strict=True))
    covariates = attached.covariate_table().drop(columns=attached.predictors.columns)
    columns |= {name: column.to_numpy() for name, column in covariates.items()}
    if recipe.source:
        years = np.full(len(samples), np.nan) if samples.year is None else samples.year
        scale = "+".join(f"{scale:g}" for scale in recipe.scales)
        origin = np.full(len(samples), recipe.source), years, np.full(len(samples), scale)
        columns |= dict(zip(ORIGIN_COLUMNS, origin, strict=True))
    table = with_columns(samples, columns)
    for name in reversed(covariates.columns):
        table.loc[samples.rows[covariates[name].isna()], "status"] = f"no value for the covariate {name}"
    return table
