"""``compare --protocol paper --property vs30``: the paper's table 1 and figure 1, for the user's data."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from undermap.core.errors import InputError
from undermap.core.outputs import claim_outputs, files_in
from undermap.core.staging import staged
from undermap.features.predictors import Predictors
from undermap.features.selection import read_inputs, require_enough
from undermap.geo.region import Polygons, Region
from undermap.learners import LEARNERS
from undermap.mapping.geotiff import Preview
from undermap.mapping.plan import map_grid, sketch
from undermap.mapping.products import Layers
from undermap.model.fitting import fit_model
from undermap.model.model import Model
from undermap.model.storage import FILE_NAME
from undermap.options import CompareOptions, as_list
from undermap.properties.base import Property
from undermap.properties.vs30.experiment import SLOPE, SPLIT, TECTONIC_BOUNDARY, YEAR, PaperRun, run_table_1
from undermap.properties.vs30.report import site_class_picture
from undermap.properties.vs30.site_classes import CAUTION
from undermap.report.compare import (
    COMPARE_FILES,
    FELL_BACK,
    HEADINGS,
    differences_picture,
    entry_name,
    error_of,
    reference_findings,
    remarks,
    scheme_meaning,
    write_comparison,
)
from undermap.report.figures import observed_against_predicted, samples_in_region
from undermap.report.page import COLOURS, Picture, Section, new_axes
from undermap.report.results import CompareResult
from undermap.sources.regions import CONUS_BOX
from undermap.studies.compare.contest import METRICS, REFERENCE, schemes_of
from undermap.studies.compare.study import Comparison, for_the_table
from undermap.tables.samples import Samples
from undermap.tables.writing import write_table

_MAP_SIDE = 600
_LABEL = "Vs30 (m/s)"
_KEYS = ["features", "learner", "area"]
_METHODS = (
    "The target was log10 Vs30 and the predictors were standardised. A random fifth of the samples was set aside for "
    "the test, with no regard to repeated positions or groups. On the rest, ten candidates from the paper's search "
    "space for each ensemble were scored by 3-fold cross-validation with five seeds (candidates.csv), and the best was "
    "fitted again. The linear model is ordinary least squares. The scores over folds keep those settings, which were "
    "chosen with four fifths of the rows that they score, so they slightly favour the ensembles. Kriging used position "
    "too, and was tuned again in each fold."
)


def run_vs30_paper(options: CompareOptions, preset: Property) -> CompareResult:
    if fixed := options.first_given("learner", "features", "transform", "categorical", "depth", "error"):
        raise InputError(f"The paper's protocol leaves no choice of --{fixed}. Leave out either it or --protocol.")
    options = replace(options, year=options.year or YEAR, covariates=as_list(options.covariates) or SLOPE)
    files = claim_outputs(files_in(options.out, [*COMPARE_FILES, "table1.csv", "candidates.csv", FILE_NAME]), options)
    LEARNERS["boosted"].require_extra()
    scheme = _spatial_scheme(options.cv, has_groups=options.group is not None)
    inputs = read_inputs(for_the_table(options), preset)
    recipe = inputs.predictors.recipe
    if [name.lower() for name in recipe.covariates] != [SLOPE] or len(recipe.scales) > 1:
        raise InputError(
            f"The paper has one --scale and one covariate, {SLOPE}. Give --dem, a column of that name, or "
            f"--covariates {SLOPE}=FILE.tif."
        )
    inputs = replace(inputs, samples=_conterminous(inputs.samples))
    require_enough(inputs.samples)
    study = Comparison.of(inputs, options, preset)
    study, baselines = study.with_rule(preset.rule_of_thumb(study.overlay, options), slice(None))
    paper, folds = run_table_1(study, scheme, baselines), study.folds(scheme)
    if (run := study.scheme_run(scheme, folds)) != scheme:
        study = study.noting(FELL_BACK)
    overlay = paper.winning_features.narrowed(study.overlay)
    method = replace(study.method, learner=paper.winner.learner, parameters=paper.winner.parameters)
    model = fit_model(overlay, study.region, method, options, preset).model
    result = CompareResult(files, paper.table, _findings(study, paper, run), model)
    if options.out is not None:
        preview = _winners_map(model, overlay.predictors, study.region, options)
        sections = _sections(study, paper, run, scheme_meaning(study, run, folds), preview)
        with staged(Path(options.out)) as stage:
            write_comparison(stage, study, result, sections, _METHODS)
            write_table(_table_1(paper), stage / "table1.csv")
            write_table(paper.candidates, stage / "candidates.csv")
    return result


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


def _winners_map(model: Model, predictors: Predictors, region: Region, options: CompareOptions) -> Preview | None:
    """Its predictors are downloaded only for a region that the user asked for."""
    if not predictors.embedding_sources or predictors.columns or (predictors.remote and options.region is None):
        return None
    grid = map_grid(region, predictors, yes=True).thinned(_MAP_SIDE)
    predictors.confirm_download(tiles=[grid], yes=options.yes)
    return next(iter(sketch(model, predictors, region, grid, Layers())), None)


def _table_1(paper: PaperRun) -> pd.DataFrame:
    """Table 1, with each row's spatially held-out scores beside it."""
    on_split = paper.table["scheme"] == SPLIT
    split = paper.table.loc[on_split, [*_KEYS, "n_features", "n", *METRICS]]
    spatial = paper.table.loc[~on_split, [*_KEYS, *METRICS]]
    return split.merge(spatial, how="left", on=_KEYS, suffixes=("", f"_{paper.spatial_scheme}"))


def _findings(study: Comparison, paper: PaperRun, run: str) -> list[str]:
    table, winner, recipe = paper.table, paper.winner, study.overlay.predictors.recipe
    split, spatial = _whole(paper, SPLIT), _whole(paper, paper.spatial_scheme)
    won, ours = (
        [rows.loc[(rows["features"] == features) & (rows["learner"] == learner)].iloc[0] for rows in (split, spatial)]
        for features, learner in ((winner.features, winner.learner), ("AE+slope", "kriging"))
    )
    settings = ", ".join(f"{name} {value}" for name, value in winner.parameters.items())
    found = [
        f"The paper's protocol chooses {entry_name(won[0])}, with {error_of(study, won[0])} on the random test fifth.",
        f"With {run} folds it has {error_of(study, won[1])}.",
        f"undermap's default learner, kriging, on AE, slope and position has {error_of(study, ours[0])} on the test "
        f"fifth, and {error_of(study, ours[1])} with {run} folds.",
        f"The choice ({settings}) was made by cross-validation on the training rows, among the feature sets that a map "
        "can use: those without tectonic status. It is the saved model, fitted to all the samples.",
    ]
    if study.area != "all":
        local = table[table["area"] != "all"]
        best = local[local["best"]].iloc[0]
        found.append(
            f"On the {best['n']:,} test samples in {study.area}, the lower error of that choice and kriging is from "
            f"{entry_name(best)}: {error_of(study, best)}."
        )
    found += reference_findings(study, split if study.area == "all" else local)
    if len(set(study.overlay.samples.lon < TECTONIC_BOUNDARY)) == 1:
        found.append("Every sample lies on one side of 105° W, so tectonic status is constant and tells nothing.")
    if recipe.year not in (None, YEAR) or not np.allclose(recipe.scales or [0], 1000, rtol=0.1):
        scale = f"{recipe.scales[0]:,.0f} m" if recipe.scales else "an unknown scale"
        layer = f", from {recipe.year}" if recipe.year not in (None, YEAR) else ""
        found.append(f"The paper's embeddings are of {YEAR} at 1 km. These are at {scale}{layer}.")
    return [*found, *remarks(study), CAUTION]


def _sections(study: Comparison, paper: PaperRun, run: str, meaning: str, preview: Preview | None) -> list[Section]:
    """``run`` names the folds as they ran."""
    scheme, winner, tested = paper.spatial_scheme, paper.winner, paper.tested
    beside = {f"{metric}_{scheme}": f"{HEADINGS[metric]}, {run} folds" for metric in ("rmse", "rmse_log")}
    named = {"features": "Features", "learner": "Learner", "n_features": "Predictors"}
    table = _table_1(paper)[[*named, *HEADINGS, *beside, "area"]].astype({"n_features": object}).replace({pd.NA: None})
    table = table.drop(columns=["area"] * (study.area == "all")).rename(
        columns=named | HEADINGS | beside | {"area": "Area"}
    )
    scatter = observed_against_predicted(
        study.training.y[tested], winner.entry.predicted[tested], _LABEL, logarithmic=True
    )
    panels = [
        Picture(_stations(study), "a. Measurements", "The paper's tectonic boundary, 105° W, is dashed if in view."),
        Picture(scatter, "b. The test fifth", f"Predicted by {winner.learner} on {winner.features}."),
        *([site_class_picture(preview, "c. The winner's map")] if preview else []),
        Picture(_importances(paper.importances), "d. The ten leading predictors", "In the best random forest."),
    ]
    no_map = "Panel c is left out, as its predictors are not at hand. Give --region and --embeddings to draw it."
    added = f"kriging and {REFERENCE}" if (paper.table["learner"] == REFERENCE).any() else "kriging"
    text = (
        f"Scores on the {tested.sum():,} test samples, in m/s, then on all samples with {run} folds. {meaning} AE is "
        f"the AlphaEarth embedding, boosted is XGBoost, and the {added} rows are added to the paper's."
    )
    if study.area != "all":
        text += f" The last rows score only the test samples in {study.area}."
    gaps = [
        differences_picture(study, _whole(paper, name))._replace(title=title)
        for name, title in ((SPLIT, "The test fifth"), (scheme, f"With {run} folds"))
    ]
    return [Section("Table 1", [text], gaps, table), Section("Figure 1", [] if preview else [no_map], panels)]


def _whole(paper: PaperRun, scheme: str) -> pd.DataFrame:
    return paper.table[(paper.table["scheme"] == scheme) & (paper.table["area"] == "all")]


def _stations(study: Comparison) -> Figure:
    samples, spread = study.overlay.samples, study.region.spread
    lon, lat = np.hstack([(samples.lon, samples.lat), spread[:2]])
    figure, grid = samples_in_region(samples, study.region, _LABEL)
    if lon.min() < TECTONIC_BOUNDARY < lon.max():
        meridian = grid.to_cells(np.full(50, TECTONIC_BOUNDARY), np.linspace(lat.min(), lat.max()))
        figure.axes[0].plot(*meridian[::-1], "k--", linewidth=1)
    return figure


def _importances(importances: pd.Series) -> Figure:
    figure, axes = new_axes(5.2, 3.4, xlabel="Share of the fall in squared error")
    leading = importances.nlargest(10)[::-1]
    axes.barh(leading.index, leading.to_numpy(), color=COLOURS[0])
    return figure
