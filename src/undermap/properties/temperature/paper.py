"""``compare --protocol paper --property temperature``: the paper's tables and its figures 2 and 3."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from undermap.core.arrays import Floats, State
from undermap.core.embedding import EMBEDDING
from undermap.core.errors import InputError
from undermap.core.numbers import distance, number
from undermap.core.outputs import claim_outputs, files_in
from undermap.core.staging import staged
from undermap.features.selection import read_inputs
from undermap.geo.grid import Grid
from undermap.learners import LEARNERS
from undermap.mapping.geotiff import MapFile, write_array
from undermap.model.fitting import training_of
from undermap.options import CompareOptions
from undermap.properties.base import Property
from undermap.properties.temperature.experiment import (
    BLOCKS,
    DEPTHS,
    LITERAL,
    MAP_NAMES,
    SPLIT,
    WITH,
    WITHOUT,
    Experiment,
    GridMaps,
    components,
    importance,
    map_networks,
    paper_grid,
    read_grid,
    run_experiment,
)
from undermap.report.figures import continuous_map, grid_around, observed_against_predicted, sample_map
from undermap.report.page import COLOURS, Picture, new_axes, write_page
from undermap.report.results import Result, bulleted, records
from undermap.tables.samples import Samples
from undermap.tables.writing import write_table

_TABLES = ("comparison", "selection", "importance", "components", "split", "dropped")
_NOT_IN_THE_PAPER = "learner", "cv", "transform", "features", "covariates", "categorical", "reference", "subset", "save"
_LABEL = "temperature (°C)"
_MOST_RANKED = 20
_COLUMNS = {"rmse": "RMSE (°C)", "mae": "MAE (°C)", "r2": "R²", "bias": "Bias (°C)", "n_tested": "Rows tested"}


@dataclass(frozen=True)
class TemperaturePaperResult(Result):
    samples: Samples
    experiment: Experiment
    maps: GridMaps | None  # None if there were only the table's own embeddings
    tables: dict[str, pd.DataFrame]

    @property
    def table(self) -> pd.DataFrame:
        """The rows of comparison.csv."""
        return self.tables["comparison"]

    def _lines(self) -> list[str]:
        return bulleted(*_headlines(self))

    def _entries(self) -> State:
        return {"comparison": records(self.table)}


def run_temperature_paper(options: CompareOptions, preset: Property) -> TemperaturePaperResult:
    if fixed := options.first_given(*_NOT_IN_THE_PAPER):
        raise InputError(f"The paper's protocol fixes its inputs, learner, split and outputs. Leave out --{fixed}.")
    claim_outputs(files_in(options.out, [*(f"{table}.csv" for table in _TABLES), "report.html", *MAP_NAMES]), options)
    LEARNERS["network"].require_extra()
    inputs = read_inputs(options, preset)
    if inputs.samples.depth is None:
        raise InputError(f"The protocol needs the depth of each reading in {inputs.samples.name}. Add --depth COL.")
    grid = (
        paper_grid(inputs.region, inputs.predictors, options.resolution)
        if inputs.predictors.embedding_sources
        else None
    )
    overlay = inputs.overlay(tiles=None if grid is None else [grid])
    samples, predictors = overlay.samples, overlay.predictors
    # A source that does not cover the boreholes gave way to the table's own embeddings, and cannot serve the map.
    cells = None if grid is None or not predictors.recipe.routes else read_grid(grid, inputs.region, predictors)
    encoding, training = training_of(overlay)
    experiment = run_experiment(training, options.seed)
    tables = {
        "comparison": experiment.comparison,
        "selection": experiment.selection_table(),
        "importance": importance(experiment, [*EMBEDDING.columns(predictors.recipe.scales), "depth"], options.seed),
        "components": components(
            {"boreholes": overlay.embeddings} | ({"grid": cells.values.embeddings} if cells else {})
        ),
        "split": _split_table(samples, experiment),
        "dropped": samples.dropped_rows(),
    }
    result = TemperaturePaperResult(
        [], samples, experiment, map_networks(experiment, encoding, cells) if cells else None, tables
    )
    return result if options.out is None else replace(result, files=_write(result, Path(options.out)))


def _split_table(samples: Samples, experiment: Experiment) -> pd.DataFrame:
    subset = np.where(experiment.tested, "test", "training")
    table = pd.DataFrame(samples.identifying_columns()).assign(
        region=experiment.regions, subset=subset, observed=samples.target
    )
    for column, features in (("with_embeddings", WITH), ("without_embeddings", WITHOUT)):
        table.loc[experiment.tested, column] = experiment.runs[features].predicted
    return table


def _write(result: TemperaturePaperResult, out: Path) -> list[Path]:
    file = MapFile("", {"prediction": "°C", "applicable": ""}, {"attribution": EMBEDDING.attribution}, nodata=np.nan)
    with staged(out) as stage:
        for name, table in result.tables.items():
            write_table(table, stage / f"{name}.csv")
        if maps := result.maps:
            for name, bands in maps.layers.items():
                write_array(stage / name, maps.cells.grid, file, bands)
        _write_report(stage / "report.html", result)
        return sorted(out / path.name for path in stage.iterdir())


def _headlines(result: TemperaturePaperResult) -> list[str]:
    scores = result.tables["comparison"].set_index(["features", "scheme"])

    def error(features: str, scheme: str) -> str:
        return f"{number(scores['rmse'][features, scheme])} °C"

    line = "a line through depth" if len(np.unique(np.asarray(result.samples.depth))) > 1 else "the mean"
    lines = [
        f"On the paper's split, its network has an RMSE of {error(WITH, SPLIT)} "
        f"and an R² of {number(scores['r2'][WITH, SPLIT])}.",
        f"Given depth and position in place of the embeddings it has {error(WITHOUT, SPLIT)}. "
        f"{line.capitalize()} has {error('depth', SPLIT)}, "
        f"and an R² of {number(scores['r2']['depth', SPLIT])} by itself.",
        f"The split tests wells that lie among the training wells. With whole blocks held out, the network has "
        f"{error(WITH, BLOCKS)} and {line} {error('depth', BLOCKS)}.",
    ]
    if LITERAL in result.experiment.runs:
        lines.append(
            f"Given the embedding alone, the network for 1,000 m has {error(LITERAL, SPLIT)} "
            f"and an R² of {number(scores['r2'][LITERAL, SPLIT])}, on only the test readings from 800 to 1,250 m."
        )
    else:
        lines.append("Too few wells have a reading from 800 to 1,250 m to train the network for 1,000 m.")
    if result.maps is None:
        lines.append(
            "There are no maps, as the table's own embeddings were used. --embeddings gives a source for them."
        )
    return lines


def _write_report(path: Path, result: TemperaturePaperResult) -> None:
    tables, experiment = result.tables, result.experiment
    write_page(
        path,
        Path(__file__).with_suffix(".html"),
        samples=result.samples,
        headlines=_headlines(result),
        n_regions=len(np.unique(experiment.regions)),
        scores=tables["comparison"][["features", "learner", "scheme", *_COLUMNS]]
        .rename(columns=_COLUMNS)
        .rename(columns={name: name.capitalize() for name in ("features", "learner", "scheme")}),
        selection=tables["selection"]
        .astype({"learning_rate": str, "chosen": bool})
        .set_axis(["Features", "Learning rate", "RMSE (°C)", "Chosen"], axis=1),
        boreholes=_figure_2(result),
        extraction=result.maps and _extraction(result.maps),
        maps=_figure_3(result.maps) if result.maps else [],
        dimensions=[_importance(tables["importance"]), _components(tables["components"])],
    )


def _figure_2(result: TemperaturePaperResult) -> list[Picture]:
    samples, runs = result.samples, result.experiment.runs
    assert samples.depth is not None and samples.target is not None
    wells = (samples.lon, samples.lat)
    grid = grid_around(*wells)
    pictures = [
        Picture(sample_map(grid, wells, samples.depth, "Depth (m)"), "2a. Depth of the readings"),
        Picture(sample_map(grid, wells, samples.target, "Temperature (°C)"), "2b. Observed temperature"),
    ]
    for title, features in (("2c. Without embeddings", WITHOUT), ("2d. With embeddings", WITH)):
        run = runs[features]
        scatter = observed_against_predicted(run.observed, run.predicted, _LABEL, logarithmic=False)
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
    figure = continuous_map(grid, prediction, "Temperature (°C)", colours="inferno")
    outside = np.pad(applicable == 0, 1)
    rows, columns = (np.arange(side) - 0.5 for side in outside.shape)
    hatching = figure.axes[0].contourf(columns, rows, outside, levels=[0.5, 1.5], colors="none", hatches=["///"])
    hatching.set(edgecolor="#9aa5b1", linewidth=0)
    return figure


def _importance(table: pd.DataFrame) -> Picture:
    depth = table.loc[table["feature"] == "depth", "rmse_increase"].item()
    leading = table[table["feature"] != "depth"].head(_MOST_RANKED)[::-1]
    figure, axes = new_axes(4.6, 4.2, xlabel="Rise in RMSE when shuffled (°C)")
    axes.barh(leading["feature"], leading["rmse_increase"], xerr=leading["sd"], color=COLOURS[0])
    axes.tick_params("y", labelsize=8)
    caption = f"The leading dimensions, on the test rows. Shuffling depth changes the RMSE by {number(depth)} °C."
    return Picture(figure, "Permutation importance", caption)


def _components(table: pd.DataFrame) -> Picture:
    figure, axes = new_axes(4.6, 4.2, xlabel="Principal components", ylabel="Variance explained (%)", ylim=(0, 102))
    shares = []
    for (places, rows), colour in zip(table.groupby("places"), COLOURS, strict=False):
        axes.plot(rows["component"], 100 * rows["cumulative"], ".-", color=colour, label=f"At the {places}")
        shares.append(f"At the {places}, the first three explain {rows['share'].head(3).sum():.0%}.")
        axes.legend(frameon=False, loc="lower right")
    return Picture(figure, "Principal components", " ".join(shares) or "The embeddings do not vary.")
