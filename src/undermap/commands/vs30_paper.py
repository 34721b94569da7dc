"""``undermap compare --protocol paper --property vs30``."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from undermap.commands.compare import (
    COMPARE_FILES,
    CompareResult,
    claim_files,
    compare_options,
    open_study,
    with_baselines,
    write_tables,
)
from undermap.commands.fit import build
from undermap.commands.inputs import Inputs, open_inputs, require_enough
from undermap.core.arrays import State
from undermap.core.errors import InputError
from undermap.core.outputs import staged
from undermap.core.running import RunOptions, running
from undermap.features.predictors import Predictors
from undermap.geo.region import Polygons
from undermap.mapping.layout import map_grid
from undermap.mapping.products import Layers
from undermap.mapping.tile import MapJob
from undermap.mapping.writing import Preview, compute_previews
from undermap.model.model import Model
from undermap.model.storage import FILE_NAME
from undermap.report.compare_vs30 import paper_findings, paper_table, write_paper_report
from undermap.sources.regions import CONUS_BOX
from undermap.studies.compare.contest import learners_of, schemes_of
from undermap.studies.compare.study import CompareOptions
from undermap.studies.compare.vs30_paper import SLOPE, SPLIT, YEAR, run_paper
from undermap.tables.samples import Samples
from undermap.tables.writing import write_table

_FIXED = ("learner", "features", "transform", "categorical", "depth", "error")
_MAP_SIDE = 600


def run(samples: Any, target: str | None, out: Path | None, keywords: State) -> CompareResult:
    given = {name: value for name, value in keywords.items() if value is not None}
    if fixed := [name for name in _FIXED if name in given]:
        raise InputError(f"The paper's protocol leaves no choice of --{fixed[0]}. Leave out either it or --protocol.")
    options, polygons = compare_options({"year": YEAR, "covariates": SLOPE} | given)
    files = claim_files(out, [*COMPARE_FILES, "table1.csv", "candidates.csv", FILE_NAME], samples, keywords)
    with running(options[RunOptions]):
        learners_of("boosted")
        scheme = _spatial_scheme(options[CompareOptions].cv, has_groups="group" in given)
        inputs = open_inputs(samples, target, options)
        recipe = inputs.predictors.recipe
        if [name.lower() for name in recipe.covariates] != [SLOPE] or len(recipe.scales) > 1:
            raise InputError(
                f"The paper has one --scale and one covariate, {SLOPE}. Give --dem, a column of that name, or "
                f"--covariates {SLOPE}=FILE.tif."
            )
        inputs = replace(inputs, samples=_conterminous(inputs.samples))
        require_enough(inputs.samples)
        study, baselines = with_baselines(open_study(inputs, options, polygons), inputs, options, slice(None))
        paper = run_paper(study, scheme, baselines)
        attached = paper.winning_features.narrowed(study.attached)
        method = replace(study.method, learner=paper.winner.learner, parameters=paper.winner.parameters)
        model = build(inputs, attached, method, options).model
        if out is not None:
            preview = _sketch(model, attached.predictors, inputs, asked="region" in given)
            with staged(out) as stage:
                write_tables(stage, paper.table, study, model)
                write_table(paper_table(paper), stage / "table1.csv")
                write_table(paper.candidates, stage / "candidates.csv")
                write_paper_report(stage / "report.html", study, paper, preview)
    return CompareResult(paper.table, paper_findings(study, paper), model, files)


def _spatial_scheme(given: Any, *, has_groups: bool) -> str:
    usual = "group" if has_groups else "block"
    spatial = [name for name in schemes_of(given or usual, has_groups=has_groups) if name != SPLIT] or [usual]
    if len(spatial) > 1:
        raise InputError(f"The paper's table has room for one spatial scheme. Give --cv one of: {', '.join(spatial)}.")
    return spatial[0]


def _conterminous(samples: Samples) -> Samples:
    inside = Polygons.box(*CONUS_BOX).contains(samples.lon, samples.lat)
    if not inside.any():
        return samples.noting("No sample lies in the conterminous United States, so all are kept, unlike in the paper.")
    return samples.without(np.logical_not(inside), "outside the conterminous United States")


def _sketch(model: Model, predictors: Predictors, inputs: Inputs, *, asked: bool) -> Preview | None:
    """The winner's map for the figure. Its predictors are downloaded only for a region that the user ``asked`` for."""
    remote = any(source.remote for source in predictors.sources)
    if not predictors.embedding_sources or predictors.columns or (remote and not asked):
        return None
    grid = map_grid(inputs.region, predictors, yes=True).thinned(_MAP_SIDE)
    predictors.confirm_download(tiles=[grid], yes=inputs.yes)
    return next(
        iter(compute_previews(MapJob(model, predictors, inputs.region, grid, Layers(model.method.level)))), None
    )
