"""``undermap explain``."""

import json
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from undermap.commands.inputs import INPUT_OPTIONS, open_inputs
from undermap.core.embedding import EMBEDDING
from undermap.core.errors import InputError
from undermap.core.options import Options
from undermap.core.outputs import refuse_existing, staged
from undermap.core.running import RunOptions, running
from undermap.features.recipe import PredictorOptions
from undermap.geo.globe import to_xyz
from undermap.sources.covariates import credits
from undermap.studies.explain.findings import findings
from undermap.studies.explain.groups import Data
from undermap.studies.explain.importance import Settings
from undermap.studies.explain.study import TABLES, Study, run_study
from undermap.tables.columns import labels, require_column
from undermap.tables.samples import Samples
from undermap.tables.writing import write_table
lazy from undermap.report.explain import write_report

_REPORT = "report.html"


@dataclass(frozen=True)
class Explanation:
    """``tables`` holds each output table under the name of its file, such as ``importance`` and ``correlations``."""

    study: Study
    samples: Samples
    out: Path | None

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
        rows = f"{len(self.samples):,} rows used, {len(self.samples.dropped):,} left out."
        written = [f"Wrote {self.out / _REPORT} and {len(self.tables)} tables."] if self.out else []
        return "\n".join([rows, *findings(self.tables).sentences, *(f"Note: {note}" for note in self.notes), *written])

    def to_json(self) -> dict[str, Any]:
        records = {
            name: json.loads(self.tables.get(name, pd.DataFrame()).to_json(orient="records", double_precision=15))
            for name in ("scores", "transfer", "leading")
        }
        return {
            "n_samples": len(self.samples),
            "n_dropped": len(self.samples.dropped),
            **records,
            "notes": self.notes,
            "files": [str(self.out / name) for name in [_REPORT, *map("{}.csv".format, self.tables)]]
            if self.out
            else [],
        }


def explain(
    samples: Any,
    target: str | None = None,
    *,
    out: str | Path | None = None,
    by: str | None = None,
    bootstraps: int = 200,
    trees: int | None = None,
    **keywords: Any,
) -> Explanation:
    """Find which embedding dimensions matter to ``target``, where, and what they observe.

    ``samples`` is a path, a (Geo)DataFrame, or several. ``dataset`` names the column of surveys or countries, and
    ``by`` one of strata such as soil types. ``covariates`` interpret the dimensions and never enter a forest. Each of
    the ``bootstraps`` grows 700 trees and every other forest 1,000, unless ``trees`` sets both. With ``out``, the
    tables and ``report.html`` are written into that folder. The other keywords are those of the command.
    """
    options = Options(keywords, *INPUT_OPTIONS)
    run, folder = options[RunOptions], None if out is None else Path(out)
    settings = Settings(_count("--bootstraps", bootstraps, least=2), seed=run.seed)
    if trees is not None:
        settings = settings._replace(trees=_count("--trees", trees, least=1), bootstrap_trees=int(trees))
    outputs = [folder / name for name in [_REPORT, *map("{}.csv".format, TABLES)]] if folder else []
    refuse_existing(
        outputs,
        overwrite=run.overwrite,
        inputs=[*(samples if isinstance(samples, list | tuple) else [samples]), keywords.get("join")],
    )
    with running(run):
        inputs = open_inputs(samples, target, options, scale_from_region=False)
        stratum_column = None if by is None else require_column(inputs.samples, by, "--by")
        attached = inputs.attach(need_covariates=False)
        kept, recipe = attached.samples, attached.predictors.recipe
        if kept.depth is not None and np.ptp(kept.depth) > 0:
            kept = kept.noting("The rows differ in depth, which is not a predictor here. --where can select one layer.")
        assert kept.target is not None
        data = Data(
            attached.embeddings,
            kept.target,
            to_xyz(kept.lon, kept.lat),
            EMBEDDING.columns(recipe.scales),
            attached.covariate_table(),
            kept.dataset,
            None if stratum_column is None else labels(kept, stratum_column),
            kept.group,
        )
        result = Explanation(run_study(data, settings), kept, folder)
    if folder:
        built_in = [name for source in attached.predictors.covariate_sources for name in source.names]
        years = [] if kept.year is None else np.unique(kept.year).tolist()
        _write(result, folder, credits(built_in, dem=options[PredictorOptions].dem, years=years))
    return result


def _count(option: str, value: int, *, least: int) -> int:
    if not isinstance(value, Integral) or value < least:
        raise InputError(f"{option} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def _write(result: Explanation, folder: Path, credited: list[str]) -> None:
    earlier = (folder / _REPORT).read_text("utf-8", "replace") if (folder / _REPORT).exists() else ""
    with staged(folder) as stage:
        for name, table in result.tables.items():
            write_table(table, stage / f"{name}.csv")
        write_report(stage / _REPORT, result.study, result.samples, credited)
    # A table that the earlier report lists would otherwise pass for one of this run's.
    for name in set(TABLES) - set(result.tables):
        if f"<code>{name}.csv</code>" in earlier:
            (folder / f"{name}.csv").unlink(missing_ok=True)
