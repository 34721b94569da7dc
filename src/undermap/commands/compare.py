"""``undermap compare``."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from undermap.commands.fit import build
from undermap.commands.inputs import INPUT_OPTIONS, Inputs, open_inputs
from undermap.core.arrays import Floats, State
from undermap.core.errors import InputError, require_choice
from undermap.core.options import Options
from undermap.core.outputs import input_paths, refuse_existing, staged
from undermap.core.running import RunOptions, running
from undermap.features.recipe import PredictorOptions
from undermap.learners.estimator import Method, MethodOptions
from undermap.model.model import Model
from undermap.model.storage import FILE_NAME, save_model
from undermap.report.compare import contest_findings, write_contest_report
from undermap.studies.compare.contest import Contest, learners_of, pairings_of, run_contest, schemes_of
from undermap.studies.compare.features import feature_sets
from undermap.studies.compare.places import names_polygons
from undermap.studies.compare.study import CompareOptions, Study
from undermap.tables.writing import write_table
lazy from undermap.commands import temperature_paper, vs30_paper
lazy from undermap.model.slope_proxy import slope_proxy

COMPARE_FILES = ("comparison.csv", "dropped.csv", "report.html")


@dataclass(frozen=True)
class CompareResult:
    table: pd.DataFrame  # the rows of comparison.csv
    findings: list[str]
    model: Model | None  # the winner, if it was saved
    files: list[Path]

    def summary(self) -> str:
        shown = self.table.filter(["scheme", "area", "features", "learner", "rmse", "mae", "r2", "rmse_log", "r2_log"])
        table = shown.dropna(axis=1, how="all").to_string(index=False, float_format="{:.4g}".format, na_rep="")
        headline, *points = self.findings
        return "\n".join([table, "", headline, *(f"- {p}" for p in points), *(f"Wrote {f}" for f in self.files)])

    def to_json(self) -> State:
        rows = json.loads(self.table.to_json(orient="records", double_precision=15))
        return {"comparison": rows, "findings": self.findings, "files": [str(file) for file in self.files]}


def compare(
    samples: Any,
    target: str | None = None,
    out: str | Path | None = None,
    *,
    protocol: str | None = None,
    **keywords: Any,
) -> Any:
    """Score feature sets, learners and ways of holding rows out, on shared folds.

    ``samples`` is a path, a (Geo)DataFrame or a list of them, and the keywords are the command's options; ``learner``,
    ``cv`` and ``features`` take lists. ``protocol="paper"`` repeats the experiment of the paper on ``property``
    instead. The result's ``table`` holds the scores, which ``out`` receives with a report.
    """
    folder = None if out is None else Path(out)
    if protocol is not None:
        return _follow_paper(protocol, samples, target, folder, keywords)
    options, polygons = compare_options(keywords)
    asked = options[CompareOptions]
    files = claim_files(folder, [*COMPARE_FILES, *[FILE_NAME] * asked.save], samples, keywords)
    with running(options[RunOptions]):
        learners = learners_of(asked.learner)
        schemes = schemes_of(asked.cv, has_groups=keywords.get("group") is not None)
        inputs = open_inputs(samples, target, options)
        recipe = inputs.predictors.recipe
        pairings = pairings_of(feature_sets(asked.features, recipe), learners)
        if asked.save and not any(pairing.features.can_be_saved(recipe) for pairing in pairings):
            raise InputError("A saved model has the embeddings at every scale. Add 'embeddings' to --features.")
        study = open_study(inputs, options, polygons)
        study, baselines = with_baselines(study, inputs, options, study.scored)
        study = replace(study, references=study.references | baselines)
        contest = run_contest(study, pairings, schemes)
        study, model = _fit_winner(study, contest, inputs, options) if asked.save else (study, None)
        findings = contest_findings(study, contest)
        if folder is not None:
            with staged(folder) as stage:
                write_tables(stage, contest.table, study, model)
                write_contest_report(stage / "report.html", study, contest)
    return CompareResult(contest.table, findings, model, files)


def compare_options(keywords: State) -> tuple[Options, Any]:
    """The options; and apart from them a ``--group`` of polygons, which the table's reader would take for a column."""
    polygons = keywords["group"] if names_polygons(keywords.get("group")) else None
    return Options(keywords | ({"group": None} if polygons else {}), *INPUT_OPTIONS, CompareOptions), polygons


def claim_files(folder: Path | None, names: list[str], samples: Any, keywords: State) -> list[Path]:
    files = [] if folder is None else [folder / name for name in names]
    refuse_existing(files, overwrite=bool(keywords.get("overwrite")), inputs=input_paths(samples, keywords))
    return files


def open_study(inputs: Inputs, options: Options, polygons: Any) -> Study:
    asked = options[CompareOptions]
    method = Method.of(MethodOptions(transform=asked.transform), inputs.preset, options[RunOptions].seed)
    return Study.of(inputs.attach(), method, inputs.region, asked, polygons)


def with_baselines(study: Study, inputs: Inputs, options: Options, rows: Any) -> tuple[Study, dict[str, Floats]]:
    """The property's own rule of thumb, if it has a value at each of ``rows``; else a note of why not."""
    if inputs.preset.name != "vs30":
        return study, {}
    proxy = slope_proxy(study.attached.samples, study.attached.predictors, options[PredictorOptions].dem)
    if isinstance(proxy, str):
        return study.noting(proxy), {}
    if missing := np.isnan(proxy.vs30[rows]).sum():
        note = f"The slope proxy was not scored: {missing:,} samples lie off the DEM. Give the DEM as --subset too."
        return study.noting(note), {}
    return study, {f"slope proxy ({proxy.regime})": proxy.vs30}


def write_tables(stage: Path, table: pd.DataFrame, study: Study, model: Model | None) -> None:
    write_table(table, stage / "comparison.csv")
    write_table(study.attached.samples.dropped_rows(), stage / "dropped.csv")
    if model is not None:
        save_model(model, stage / FILE_NAME)


def _fit_winner(study: Study, contest: Contest, inputs: Inputs, options: Options) -> tuple[Study, Model]:
    """The best under the first scheme, of the sets that a model can hold."""
    errors = contest.table[study.ranked_by].to_numpy()[: len(contest.pairings)]
    ranked = [contest.pairings[number] for number in np.argsort(errors, kind="stable")]
    features, learner = next(pairing for pairing in ranked if pairing.features.can_be_saved(inputs.predictors.recipe))
    model = build(inputs, features.narrowed(study.attached), replace(study.method, learner=learner), options).model
    return study.noting(f"The saved model is {learner} on {features.label}, the best with the embeddings."), model


def _follow_paper(protocol: str, samples: Any, target: str | None, out: Path | None, keywords: State) -> Any:
    require_choice("--protocol", protocol, ["paper"])
    if keywords.get("property") == "vs30":
        return vs30_paper.run(samples, target, out, keywords)
    if keywords.get("property") == "temperature":
        return temperature_paper.run(samples, target, out, keywords)
    raise InputError(
        "--protocol paper needs --property vs30 or --property temperature. "
        "The analyses of the soil carbon paper are in 'undermap explain'."
    )
