"""``undermap suggest``."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from undermap.commands.command import command
from undermap.core.arrays import State
from undermap.core.errors import InputError
from undermap.core.numbers import amount
from undermap.core.outputs import claim_outputs
from undermap.core.staging import staged
from undermap.mapping.products import Layers
from undermap.model.model import Model
from undermap.model.storage import load_model
from undermap.options import SuggestOptions
from undermap.properties.base import Property
from undermap.report.results import Result
from undermap.report.verdict import if_simulated
from undermap.studies.suggest import choose, open_survey
from undermap.tables.writing import table_file, write_table
lazy from undermap.report.suggestions import suggestion_figure


@dataclass(frozen=True)
class SuggestResult(Result):
    design: str  # "next", "first" or "audit"
    table: pd.DataFrame  # the places, by rank
    model: Model | None
    rmse: float | None  # expected over the region, before any new sample

    def _lines(self) -> list[str]:
        count, lines = len(self.table), if_simulated(self.model)
        if self.design == "audit":
            lines.append(
                f"{count:,} random place(s) in {self.table['stratum'].nunique()} strata. Add your measurements "
                "as a column, and score the map with: undermap predict MODEL --points TABLE --target COL --out FILE"
            )
        elif self.model is None or self.rmse is None:
            lines.append(f"{count:,} place(s) that cover the embeddings and the ground. If you take fewer, go by rank.")
        else:
            units = self.model.quantity.units
            lines.append(f"The map's error (RMSE) over the region is about {amount(self.rmse, units)}. Expect:")
            for size in sorted({size for size in (5, 10, 20, 50, 100, 200, 500) if size < count} | {count}):
                row = self.table.iloc[size - 1]
                lines.append(
                    f"- {amount(row['expected_rmse'], units)} ({row['expected_gain']:.0%} less) with {size} more"
                )
            if not self.model.assessment.skill.has_skill:
                lines.append("This model showed no skill, so these gains are a rough guess.")
        return lines

    def _entries(self) -> State:
        curve = {name: self.table[name].tolist() for name in ("expected_gain", "expected_rmse") if name in self.table}
        return {"design": self.design, "n": len(self.table), "rmse": self.rmse, **curve}


@command(SuggestOptions)
def suggest(options: SuggestOptions) -> SuggestResult:
    """Choose the ``n`` places, anywhere in the region or among ``points``, that would most improve the map.

    Without a ``model`` they are a first survey. Such places are the hardest ones, and overstate a map's error: to
    test a map, choose ``audit``, which draws a stratified random sample. A picture is written beside ``out``.

    Returns
    -------
    SuggestResult
        With the places, by rank, as ``table``.
    """
    if options.n is None:
        raise InputError("-n is the number of places. Give one from 1 to 1,000.")
    if options.audit and options.spacing:
        raise InputError(
            "An audit must give every place a known chance, which a spacing would not. Leave out --spacing."
        )
    model, rng = None if options.model is None else load_model(options.model), np.random.default_rng(options.seed)
    files = [file for table in table_file(options.out) for file in (table, Path(f"{table}.png"))]
    claim_outputs(files, options, model.inputs if model else ())
    depths = Layers.of(None, model.training.sites.depth if model else None, options.depths).depths
    survey = open_survey(model, int(options.n), options, Property(), rng)
    table, places, errors = choose(survey, options, depths, rng)
    if files:
        targets = survey.targets.samples
        figure = suggestion_figure(table, places, (targets.lon, targets.lat), errors, survey.model)
        with staged(files[0].parent) as stage:
            write_table(table, stage / files[0].name, *places)
            figure.savefig(stage / files[1].name, metadata={"Software": None})
    design = "audit" if options.audit else "first" if model is None else "next"
    return SuggestResult(
        files, design, table, survey.model, None if errors is None else float(np.sqrt(np.mean(errors**2)))
    )
