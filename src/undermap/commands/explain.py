"""``undermap explain``."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from undermap.commands.command import command
from undermap.core.arrays import State
from undermap.core.outputs import claim_outputs, files_in
from undermap.core.staging import staged
from undermap.features.selection import read_inputs
from undermap.options import ExplainOptions
from undermap.properties import property_for
from undermap.report.results import Result, records
from undermap.sources.covariates import credits_of
from undermap.studies.explain.groups import Observations
from undermap.studies.explain.importance import ForestSettings
from undermap.studies.explain.study import TABLES, Explanation, run_study
from undermap.tables.columns import require_column
from undermap.tables.samples import Samples
from undermap.tables.writing import write_table
lazy from undermap.report.explain import write_explain_report

_REPORT = "report.html"


@dataclass(frozen=True)
class ExplainResult(Result):
    """``tables`` holds each output table under the name of its file, such as ``importance`` and ``correlations``."""

    study: Explanation
    samples: Samples

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        return self.study.tables

    @property
    def importance(self) -> pd.DataFrame:
        return self.tables["importance"]

    @property
    def correlations(self) -> pd.DataFrame:
        return self.tables["correlations"]

    @property
    def notes(self) -> list[str]:
        return [*self.samples.notes, *self.study.notes]

    def summary(self) -> str:
        written = [f"Wrote {self.files[0]} and {len(self.tables)} tables."] if self.files else []
        return "\n".join([*self._lines(), *written])

    def _lines(self) -> list[str]:
        rows = f"{len(self.samples):,} rows used, {len(self.samples.dropped):,} left out."
        return [rows, *self.study.findings.sentences, *(f"Note: {note}" for note in self.notes)]

    def _entries(self) -> State:
        tables = {name: records(self.tables.get(name, pd.DataFrame())) for name in ("scores", "transfer", "leading")}
        return {"n_samples": len(self.samples), "n_dropped": len(self.samples.dropped), **tables, "notes": self.notes}


@command(ExplainOptions)
def explain(options: ExplainOptions) -> ExplainResult:
    """Find which embedding dimensions matter to the target, where, and what they observe.

    Choose it to understand the embeddings, or to see whether one survey's model carries over to another ``dataset``.
    It makes no map. Its ``covariates`` interpret the dimensions, and never enter a forest.

    Returns
    -------
    ExplainResult
        With ``importance``, ``correlations``, and every table by name in ``tables``.
    """
    claim_outputs(_files(options, TABLES), options)
    settings = ForestSettings(int(options.bootstraps), seed=options.seed)
    if options.trees is not None:
        settings = settings._replace(trees=int(options.trees), bootstrap_trees=int(options.trees))
    preset = property_for(options)
    inputs = read_inputs(options, preset, scale_from_region=False)
    stratum_column = None if options.by is None else require_column(inputs.samples, options.by, "--by")
    overlay = inputs.overlay(need_covariates=False)
    data = Observations.of(overlay, stratum_column, in_logs=(preset.statistic, preset.transform) == ("median", "log"))
    study, samples = run_study(data, settings), overlay.samples
    if data.depth is not None:
        samples = samples.noting(
            "The rows differ in depth, which is not a predictor here. --where can select one layer."
        )
    result = ExplainResult(_files(options, study.tables), study, samples)
    if options.out is not None:
        _write(result, Path(options.out), credits_of(overlay.predictors.recipe.covariate_sources, samples.year))
    return result


def _files(options: ExplainOptions, tables: Iterable[str]) -> list[Path]:
    return files_in(options.out, [_REPORT, *(f"{name}.csv" for name in tables)])


def _write(result: ExplainResult, folder: Path, credited: list[str]) -> None:
    earlier = (folder / _REPORT).read_text("utf-8", "replace") if (folder / _REPORT).exists() else ""
    # A table that the earlier report lists would otherwise pass for one of this run's.
    stale = [f"{name}.csv" for name in TABLES if name not in result.tables and f"<code>{name}.csv</code>" in earlier]
    with staged(folder, outdates=files_in(folder, stale)) as stage:
        for name, table in result.tables.items():
            write_table(table, stage / f"{name}.csv")
        write_explain_report(stage / _REPORT, result.study, result.samples, credited)
