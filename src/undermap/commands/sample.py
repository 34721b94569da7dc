"""``undermap sample``: a table with embeddings and covariates attached."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from undermap.commands.command import command
from undermap.core.arrays import Array, State
from undermap.core.embedding import EMBEDDING
from undermap.core.outputs import claim_outputs
from undermap.features.overlay import Overlay
from undermap.features.selection import select_predictors
from undermap.options import InputOptions, SampleOptions
from undermap.properties import property_for
from undermap.tables.embeddings import ORIGIN_COLUMNS
from undermap.tables.reading import read_samples
from undermap.tables.writing import table_file, with_columns, write_table


@dataclass(frozen=True)
class SampleResult:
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


@command(SampleOptions)
def sample(options: SampleOptions) -> SampleResult:
    """Attach embeddings and covariates to each row of a table.

    Choose it to download once and fit offline many times, or to take the embeddings into other software. A row that
    gets no values keeps its place, and its ``status`` says why. The source, year and scale go beside the vectors, so
    that a model fitted to the table is mapped from the same.

    Returns
    -------
    SampleResult
        With every input row, in order, as ``table``.
    """
    files = claim_outputs(table_file(options.out), options)
    reading = options.as_group(InputOptions)
    preset = property_for(reading)
    samples = read_samples(options.samples, None, reading, preset)
    overlay = select_predictors(samples, reading, preset, scale_from_region=False).overlay(need_covariates=False)
    table, recipe = _table(overlay), overlay.predictors.recipe
    for path in files:
        write_table(table, path)
    return SampleResult(
        table, next(iter(files), None), recipe.source, recipe.scales, recipe.routes, overlay.samples.notes
    )


def _table(overlay: Overlay) -> pd.DataFrame:
    samples, recipe = overlay.samples, overlay.predictors.recipe
    names = EMBEDDING.columns(recipe.scales)[: max(overlay.embeddings.shape[1], EMBEDDING.width)]
    columns: dict[str, Array] = dict(zip(names, overlay.embeddings.T, strict=True))
    covariates = overlay.covariate_table().drop(columns=overlay.predictors.columns)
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
