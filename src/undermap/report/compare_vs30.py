"""The Vs30 paper's table 1 and figure 1, for the user's data."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from undermap.mapping.writing import Preview
from undermap.properties.vs30 import CAUTION
from undermap.report.compare import (
    HEADINGS,
    SCHEME_MEANINGS,
    differences_picture,
    entry_name,
    error_of,
    reference_findings,
    remarks,
    write_comparison,
)
from undermap.report.diagnostics import observed_against_predicted
from undermap.report.maps import grid_around, sample_map
from undermap.report.page import COLOURS, Picture, new_figure
from undermap.report.vs30 import site_class_picture
from undermap.studies.compare.scoring import METRICS, REFERENCE
from undermap.studies.compare.study import Study
from undermap.studies.compare.vs30_paper import SPLIT, TECTONIC_BOUNDARY, YEAR, PaperRun

_LABEL = "Vs30 (m/s)"
_KEYS = ["features", "learner", "area"]
_METHODS = (
    "The target was log10 Vs30 and the predictors were standardised. A random fifth of the samples was set aside for "
    "the test, with no regard to repeated positions. On the rest, up to ten candidates from the paper's search spaces "
    "were scored by 3-fold cross-validation with five seeds (candidates.csv), and the best was fitted again. The "
    "spatial scores keep those settings, which were chosen with four fifths of the rows that they score, so they "
    "slightly favour the paper's learners; kriging was tuned again in each fold."
)


def paper_table(paper: PaperRun) -> pd.DataFrame:
    """Table 1, with each row's spatially held-out scores beside it."""
    on_split = paper.table["scheme"] == SPLIT
    split = paper.table.loc[on_split, [*_KEYS, "n_features", "n", *METRICS]]
    spatial = paper.table.loc[~on_split, [*_KEYS, *METRICS]]
    return split.merge(spatial, how="left", on=_KEYS, suffixes=("", f"_{paper.spatial_scheme}"))


def paper_findings(study: Study, paper: PaperRun) -> list[str]:
    table, winner, recipe = paper.table, paper.winner, study.attached.predictors.recipe
    split, spatial = _whole(paper, SPLIT), _whole(paper, paper.spatial_scheme)
    won, ours = (
        [rows.loc[(rows["features"] == features) & (rows["learner"] == learner)].iloc[0] for rows in (split, spatial)]
        for features, learner in ((winner.features, winner.learner), ("AE+slope", "kriging"))
    )
    settings = ", ".join(f"{name} {value}" for name, value in winner.parameters.items())
    found = [
        f"The paper's protocol chooses {entry_name(won[0])}, with {error_of(study, won[0])} on the random test fifth.",
        f"With {paper.spatial_scheme} folds it has {error_of(study, won[1])}.",
        f"undermap's default, kriging, has {error_of(study, ours[0])} on the test fifth, and "
        f"{error_of(study, ours[1])} with {paper.spatial_scheme} folds.",
        f"The choice ({settings}) was made by cross-validation on the training rows, among the feature sets that a map "
        "can use: those without tectonic status. It is the saved model, fitted to all the samples.",
    ]
    if study.area != "all":
        local = table[table["area"] != "all"]
        best = local[local["best"]].iloc[0]
        found.append(f"In {study.area}, the better of the two is {entry_name(best)}, with {error_of(study, best)}.")
    found += reference_findings(study, split if study.area == "all" else local)
    if recipe.year not in (None, YEAR) or not np.allclose(recipe.scales or [0], 1000, rtol=0.1):
        scale = f"{recipe.scales[0]:,.0f} m" if recipe.scales else "an unknown scale"
        layer = f", from {recipe.year}" if recipe.year not in (None, YEAR) else ""
        found.append(f"The paper's embeddings are of {YEAR} at 1 km. These are at {scale}{layer}.")
    return [*found, *remarks(study), CAUTION]


def write_paper_report(path: Path, study: Study, paper: PaperRun, preview: Preview | None) -> None:
    scheme, winner, tested = paper.spatial_scheme, paper.winner, paper.tested
    beside = {f"{metric}_{scheme}": f"{HEADINGS[metric]}, {scheme}" for metric in ("rmse", "rmse_log")}
    named = {"features": "Features", "learner": "Learner", "n_features": "Predictors"}
    table = (
        paper_table(paper)[[*named, *HEADINGS, *beside, "area"]].astype({"n_features": object}).replace({pd.NA: None})
    )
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
    parts = [
        {
            "title": "Table 1",
            "text": f"Scores on the {tested.sum():,} test samples, in m/s, then on all samples with {scheme} folds. "
            f"{SCHEME_MEANINGS[scheme]} AE is the AlphaEarth embedding, boosted is XGBoost, and the kriging and "
            f"{REFERENCE} rows are added to the paper's.",
            "table": table,
            "pictures": [
                differences_picture(study, _whole(paper, name))._replace(title=title)
                for name, title in ((SPLIT, "The test fifth"), (scheme, f"With {scheme} folds"))
            ],
        },
        {"title": "Figure 1", "text": "" if preview else no_map, "table": None, "pictures": panels},
    ]
    write_comparison(path, study, paper_findings(study, paper), parts, _METHODS)


def _whole(paper: PaperRun, scheme: str) -> pd.DataFrame:
    return paper.table[(paper.table["scheme"] == scheme) & (paper.table["area"] == "all")]


def _stations(study: Study) -> Figure:
    samples, spread = study.attached.samples, study.region.spread
    lon, lat = np.concatenate([samples.lon, spread.lon]), np.concatenate([samples.lat, spread.lat])
    grid = grid_around(lon, lat)
    figure = sample_map(grid, (samples.lon, samples.lat), study.training.y, _LABEL, (spread.lon, spread.lat))
    if lon.min() < TECTONIC_BOUNDARY < lon.max():
        meridian = grid.to_cells(np.full(50, TECTONIC_BOUNDARY), np.linspace(lat.min(), lat.max()))
        figure.axes[0].plot(*meridian[::-1], "k--", linewidth=1)
    return figure


def _importances(importances: pd.Series) -> Figure:
    figure, leading = new_figure(5.2, 3.4), importances.nlargest(10)[::-1]
    axes = figure.add_subplot(xlabel="Share of the fall in squared error")
    axes.barh(leading.index, leading.to_numpy(), color=COLOURS[0])
    axes.spines[["top", "right"]].set_visible(False)
    return figure
