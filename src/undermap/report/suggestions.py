"""The picture of suggested places, and of what they are expected to gain."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from undermap.core.arrays import Floats
from undermap.geo.globe import WGS84, equal_area_crs, reproject
from undermap.geo.grid import Grid
from undermap.mapping.style import colour_range
from undermap.model.model import Model
from undermap.report.maps import Points, draw_samples, map_axes
from undermap.report.page import COLOURS, literal

_MOST_NUMBERED = 60


def suggestion_figure(
    table: pd.DataFrame, places: Points, region: Points, errors: Floats | None, model: Model | None
) -> Figure:
    """``places`` by rank, over dots that stand for the region, coloured by the map's expected ``errors``."""
    grid = _frame(*np.hstack([places, region]))
    figure, axes = map_axes(grid)
    if "expected_gain" in table:
        figure.set_size_inches(10.4, max(figure.get_figheight(), 3.8) + 0.5)
        left, right = figure.add_gridspec(1, 2, width_ratios=(5, 4))
        axes.set_subplotspec(left)
        _draw_gains(figure.add_subplot(right), table["expected_gain"].to_numpy(), has_model=model is not None)
    dots, size = grid.to_cells(*region)[::-1], 45 if len(region[0]) > 1000 else 90
    if model is None or errors is None:
        axes.scatter(*dots, s=size, color="#dde2e7", linewidths=0)
    else:
        low, high = colour_range(errors)
        shades = axes.scatter(*dots, c=errors, s=size, cmap="Blues", vmin=low - 0.2 * (high - low), vmax=high, lw=0)
        units = f" ({model.quantity.units})" if model.quantity.units else ""
        label = literal(f"Expected error of {model.quantity.name} today{units}. White dots are the samples so far")
        figure.colorbar(shades, ax=axes, location="bottom", extend="both", aspect=32, pad=0.02).set_label(label, size=9)
        draw_samples(axes, grid, model.sample_positions)
    rows, columns = grid.to_cells(*places)
    numbered = len(table) <= _MOST_NUMBERED
    axes.scatter(columns, rows, s=125 if numbered else 22, color=COLOURS[1], edgecolors="black", lw=0.6, zorder=3)
    for rank, (row, column) in enumerate(zip(rows, columns, strict=True) if numbered else (), 1):
        axes.text(column, row, str(rank), ha="center", va="center_baseline", size=7, zorder=4)
    simulated = " (simulated)" if model and model.metrics.get("simulated") else ""
    axes.set_title(f"{len(table):,} place(s) to sample{simulated}", size=11)
    return figure


def _frame(lon: Floats, lat: Floats) -> Grid:
    crs = equal_area_crs(lon, lat)
    x, y = reproject(lon, lat, WGS84, crs)
    margin = max(0.04 * max(np.ptp(x), np.ptp(y)), 20.0)
    return Grid.covering((x.min() - margin, y.min() - margin, x.max() + margin, y.max() + margin), crs, margin / 10)


def _draw_gains(axes: Axes, gains: Floats, *, has_model: bool) -> None:
    first = 0 if has_model else 1
    axes.plot(np.arange(first, len(gains) + 1), np.append(0, gains)[first:], color=COLOURS[0], marker="o", markersize=3)
    against = "RMSE" if has_model else "RMSE against one sample,\nunder an assumed covariance"
    axes.set(xlabel="Number of new samples", ylabel=f"Expected fall in {against}", xlim=(0, None), ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e6e9ec")
