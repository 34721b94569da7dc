"""The report of the subsurface paper's temperature protocol, with its figures 2 and 3."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from undermap.core.arrays import Floats
from undermap.geo.grid import Grid
from undermap.report import diagnostics, maps
from undermap.report.numbers import distance, number
from undermap.report.page import COLOURS, Picture, commonest_reasons, new_figure, write_page
from undermap.studies.temperature_paper.experiment import BLOCKS, LITERAL, SPLIT, WITH, WITHOUT
from undermap.studies.temperature_paper.findings import Findings
from undermap.studies.temperature_paper.grid import DEPTHS, MAP_NAMES, GridMaps

_LABEL = "temperature (°C)"
_MOST_RANKED = 20
_COLUMNS = {"rmse": "RMSE (°C)", "mae": "MAE (°C)", "r2": "R²", "bias": "Bias (°C)", "n_tested": "Rows tested"}


def headlines(findings: Findings) -> list[str]:
    scores = findings.tables["comparison"].set_index(["features", "scheme"])

    def error(features: str, scheme: str) -> str:
        return f"{number(scores['rmse'][features, scheme])} °C"

    lines = [
        f"On the paper's split, its network has an RMSE of {error(WITH, SPLIT)} "
        f"and an R² of {number(scores['r2'][WITH, SPLIT])}.",
        f"Without embeddings it has {error(WITHOUT, SPLIT)}. A line through depth has {error('depth', SPLIT)}, "
        f"and an R² of {number(scores['r2']['depth', SPLIT])} by itself.",
        f"The split tests wells that lie among the training wells. With whole blocks held out, the network has "
        f"{error(WITH, BLOCKS)} and the line {error('depth', BLOCKS)}.",
    ]
    if LITERAL in findings.experiment.runs:
        lines.append(
            f"Given the embedding alone, the network for 1,000 m has {error(LITERAL, SPLIT)} "
            f"and an R² of {number(scores['r2'][LITERAL, SPLIT])}."
        )
    else:
        lines.append("Too few wells have a reading from 800 to 1,250 m to train the network for 1,000 m.")
    if findings.maps is None:
        lines.append(
            "There are no maps, as the table's own embeddings were used. --embeddings gives a source for them."
        )
    return lines


def write_report(path: Path, findings: Findings) -> None:
    tables, experiment = findings.tables, findings.experiment
    write_page(
        path,
        "temperature_paper.html",
        samples=findings.samples,
        headlines=headlines(findings),
        n_regions=len(np.unique(experiment.regions)),
        scores=tables["comparison"][["features", "learner", "scheme", *_COLUMNS]]
        .rename(columns=_COLUMNS)
        .rename(columns={name: name.capitalize() for name in ("features", "learner", "scheme")}),
        selection=tables["selection"]
        .astype({"learning_rate": str, "chosen": bool})
        .set_axis(["Features", "Learning rate", "RMSE (°C)", "Chosen"], axis=1),
        boreholes=_figure_2(findings),
        extraction=findings.maps and _extraction(findings.maps),
        maps=_figure_3(findings.maps) if findings.maps else [],
        dimensions=[_importance(tables["importance"]), _components(tables["components"])],
        reasons=commonest_reasons(tables["dropped"]),
    )


def _figure_2(findings: Findings) -> list[Picture]:
    samples, runs = findings.samples, findings.experiment.runs
    assert samples.depth is not None and samples.target is not None
    wells = (samples.lon, samples.lat)
    grid = maps.grid_around(*wells)
    pictures = [
        Picture(maps.sample_map(grid, wells, samples.depth, "Depth (m)"), "2a. Depth of the readings"),
        Picture(maps.sample_map(grid, wells, samples.target, "Temperature (°C)"), "2b. Observed temperature"),
    ]
    for title, features in (("2c. Without embeddings", WITHOUT), ("2d. With embeddings", WITH)):
        run = runs[features]
        scatter = diagnostics.observed_against_predicted(run.observed, run.predicted, _LABEL, logarithmic=False)
        pictures.append(Picture(scatter, title, f"The test rows, predicted from {features}."))
    return pictures


def _extraction(found: GridMaps) -> str:
    cells = found.cells
    return (
        f"The region has {cells.n_in_region:,} cells of {distance(cells.grid.cell_metres)}, and "
        f"{len(cells.numbers) / cells.n_in_region:.1%} of them have an embedding at their centre."
    )


def _figure_3(found: GridMaps) -> list[Picture]:
    titles = [*(f"{depth:,.0f} m" for depth in DEPTHS), "1,000 m, from the embedding alone"]
    return [
        Picture(_hatched(found.cells.grid, *bands), title, f"Applicable on {np.nanmean(bands[1]):.1%} of the map.")
        for name, title in zip(MAP_NAMES, titles, strict=True)
        if (bands := found.layers.get(name)) is not None
    ]


def _hatched(grid: Grid, prediction: Floats, applicable: Floats) -> Figure:
    figure = maps.continuous_map(grid, prediction, "Temperature (°C)", colours="inferno")
    outside = np.pad(applicable == 0, 1)
    rows, columns = (np.arange(side) - 0.5 for side in outside.shape)
    hatching = figure.axes[0].contourf(columns, rows, outside, levels=[0.5, 1.5], colors="none", hatches=["///"])
    hatching.set(edgecolor="#9aa5b1", linewidth=0)
    return figure


def _importance(table: pd.DataFrame) -> Picture:
    depth = table.loc[table["feature"] == "depth", "rmse_increase"].item()
    leading = table[table["feature"] != "depth"].head(_MOST_RANKED)[::-1]
    figure = new_figure(4.6, 4.2)
    axes = figure.add_subplot(xlabel="Rise in RMSE when shuffled (°C)")
    axes.barh(leading["feature"], leading["rmse_increase"], xerr=leading["sd"], color=COLOURS[0])
    axes.tick_params("y", labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    caption = f"The leading dimensions, on the test rows. Shuffling depth raises the RMSE by {number(depth)} °C."
    return Picture(figure, "Permutation importance", caption)


def _components(table: pd.DataFrame) -> Picture:
    figure = new_figure(4.6, 4.2)
    axes = figure.add_subplot(xlabel="Principal components", ylabel="Variance explained (%)", ylim=(0, 102))
    axes.spines[["top", "right"]].set_visible(False)
    shares = []
    for (places, rows), colour in zip(table.groupby("places"), COLOURS, strict=False):
        axes.plot(rows["component"], 100 * rows["cumulative"], ".-", color=colour, label=f"At the {places}")
        shares.append(f"At the {places}, the first three explain {rows['share'].head(3).sum():.0%}.")
        axes.legend(frameon=False, loc="lower right")
    return Picture(figure, "Principal components", " ".join(shares) or "The embeddings do not vary.")
