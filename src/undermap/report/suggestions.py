"""The picture of suggested places, and of what they are expected to gain."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, ListedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from scipy.spatial import KDTree

from undermap.core.arrays import Floats
from undermap.geo.grid import Grid
from undermap.mapping.geotiff import colour_range
from undermap.model.model import Model
from undermap.report.figures import Points, draw_samples, grid_around, map_axes, placing
from undermap.report.page import COLOURS, literal

_MOST_NUMBERED = 60
_BLUES = LinearSegmentedColormap.from_list("errors", ["#dbe9f6", "#5aa0d0", "#08306b"])


def suggestion_figure(
    table: pd.DataFrame, places: Points, region: Points, errors: Floats | None, model: Model | None
) -> Figure:
    """``places`` by rank, over the region, which is coloured by the map's expected ``errors``."""
    grid = grid_around(*np.hstack([places, region]), least_margin=20.0, margin_cells=10)
    figure, axes = map_axes(grid)
    if "expected_gain" in table:
        figure.set_size_inches(10.4, max(figure.get_figheight(), 3.8) + 0.5)
        panels = figure.add_gridspec(1, 2, width_ratios=(5, 4))
        axes.set_subplotspec(panels[0])
        _draw_gains(figure.add_subplot(panels[1]), table["expected_gain"].to_numpy(), has_model=model is not None)
    shown = _filled(grid, region, np.ones(len(region[0])) if errors is None else errors)
    if model is None or errors is None:
        axes.imshow(shown, cmap=ListedColormap(["#dde2e7"]), **placing(axes, grid))
    else:
        low, high = colour_range(errors)
        shades = axes.imshow(shown, cmap=_BLUES, vmin=low, vmax=high, **placing(axes, grid))
        units = f" ({model.quantity.units})" if model.quantity.units else ""
        label = literal(f"Expected error of {model.quantity.label} today{units}. White dots are the samples so far")
        figure.colorbar(shades, ax=axes, location="bottom", extend="both", aspect=32, pad=0.02).set_label(label, size=9)
        draw_samples(axes, grid, model.sample_positions)
    rows, columns = grid.to_cells(*places)
    numbered = len(table) <= _MOST_NUMBERED
    axes.scatter(columns, rows, s=125 if numbered else 22, color=COLOURS[1], edgecolors="black", lw=0.6, zorder=6)
    for rank, (row, column) in enumerate(zip(rows, columns, strict=True) if numbered else (), 1):
        axes.text(column, row, str(rank), ha="center", va="center_baseline", size=7, zorder=7)
    simulated = " (simulated)" if model and model.assessment.simulated else ""
    axes.set_title(f"{len(table):,} place(s) to sample{simulated}", size=11)
    return figure


def _filled(grid: Grid, region: Points, values: Floats) -> Floats:
    """Each cell takes the value of the nearest place, if that is about as near as places are to each other."""
    tree = KDTree(np.column_stack(grid.to_cells(*region)))
    reach = np.clip(3 * np.median(tree.query(tree.data, k=2)[0][:, 1]), 2, 8)
    cells = np.moveaxis(np.indices((grid.height, grid.width)), 0, -1) + 0.5
    return np.append(values, np.nan)[tree.query(cells, distance_upper_bound=reach)[1]]


def _draw_gains(axes: Axes, gains: Floats, *, has_model: bool) -> None:
    first = 0 if has_model else 1
    axes.plot(np.arange(first, len(gains) + 1), np.append(0, gains)[first:], color=COLOURS[0], marker="o", markersize=3)
    against = "RMSE" if has_model else "RMSE against one sample,\nunder an assumed covariance"
    axes.set(xlabel="Number of new samples", ylabel=f"Expected fall in {against}", xlim=(0, None), ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e6e9ec")
