"""Figures that several reports share: maps with samples, a scale bar and a legend, and observed against predicted."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from undermap.core.arrays import Floats
from undermap.core.numbers import distance
from undermap.geo.globe import WGS84, equal_area_crs, reproject, to_xyz
from undermap.geo.grid import Grid, bounds_around
from undermap.geo.region import Region
from undermap.mapping.geotiff import colour_range
from undermap.report.page import COLOURS, literal, new_axes, new_figure
from undermap.tables.measurements import values_of
from undermap.tables.samples import Samples

type Points = tuple[Floats, Floats]
_MOST_DRAWN = 4000
# On a map of much of the globe, no one scale holds.
_LONGEST_SCALE_BAR = 3e6


def grid_around(lon: Floats, lat: Floats, *, least_margin: float = 0.04, margin_cells: int = 4) -> Grid:
    crs = equal_area_crs(lon, lat)
    x, y = reproject(lon, lat, WGS84, crs)
    margin = max(0.04 * float(np.max([np.ptp(x), np.ptp(y)])), least_margin)
    return Grid.covering(bounds_around(x, y, margin, margin), crs, margin / margin_cells)


def map_axes(grid: Grid) -> tuple[Figure, Axes]:
    """Empty axes in the grid's cell units, true to shape at its centre."""
    across, down = _cell_size(grid)
    shape = min(max(grid.height * down / (grid.width * across), 0.45), 1.25)
    figure = new_figure(4.6, 4.5 * shape + 0.75)
    axes = figure.add_subplot(xlim=(0, grid.width), ylim=(grid.height, 0), xticks=[], yticks=[], aspect=down / across)
    axes.set_anchor("N")
    axes.spines[:].set_color("#c5ccd3")
    span = grid.width * across / 4
    if span > _LONGEST_SCALE_BAR:
        return figure, axes
    power = 10.0 ** math.floor(math.log10(span))
    length = max(step * power for step in (1, 2, 5) if step * power <= span)
    end = 0.04 + length / (grid.width * across)
    backing = {"facecolor": "white", "alpha": 0.75, "edgecolor": "none", "pad": 1}
    axes.plot([0.04, end], [0.035] * 2, "k", linewidth=3, solid_capstyle="butt", transform=axes.transAxes, zorder=5)
    axes.text(
        0.04, 0.06, distance(length).replace(".0 ", " "), transform=axes.transAxes, size=9, bbox=backing, zorder=5
    )
    return figure, axes


def continuous_map(
    grid: Grid, values: Floats, label: str, samples: Points | None = None, colours: str = "viridis"
) -> Figure:
    figure, axes = map_axes(grid)
    low, high = colour_range(values)
    image = axes.imshow(values, cmap=colours, vmin=low, vmax=high, **placing(axes, grid))
    figure.colorbar(
        image, location="bottom", label=literal(label), extend="both", shrink=0.85, aspect=32, pad=0.02, panchor=False
    )
    draw_samples(axes, grid, samples)
    return figure


def class_map(grid: Grid, codes: Floats, classes: dict[int, tuple[str, str]], samples: Points | None = None) -> Figure:
    """``classes`` gives each code's label and colour."""
    figure, axes = map_axes(grid)
    colours = ListedColormap([classes.get(code, ("", "none"))[1] for code in range(max(classes) + 1)])
    axes.imshow(codes, cmap=colours, vmin=-0.5, vmax=max(classes) + 0.5, **placing(axes, grid))
    keys: list[Patch | Line2D] = [Patch(color=colour, label=literal(label)) for label, colour in classes.values()]
    if samples is not None:
        draw_samples(axes, grid, samples)
        keys.append(
            Line2D([], [], marker="o", linestyle="", markersize=4, color="k", markerfacecolor="w", label="Sample")
        )
    figure.legend(handles=keys, loc="outside lower center", ncols=min(len(keys), 3), frameon=False, fontsize=9)
    return figure


def sample_map(grid: Grid, samples: Points, values: Floats, label: str, region: Points | None = None) -> Figure:
    """The samples coloured by value, over dots that stand for the region."""
    figure, axes = map_axes(grid)
    if region is not None:
        axes.scatter(*grid.to_cells(*region)[::-1], s=9, color="#dde2e7", linewidths=0)
    shown = drawn_rows(len(values))
    low, high = colour_range(values)
    rows, columns = grid.to_cells(samples[0][shown], samples[1][shown])
    dots = axes.scatter(
        columns, rows, c=values[shown], s=26 if len(shown) < 300 else 10, vmin=low, vmax=high, linewidths=0
    )
    figure.colorbar(
        dots, location="bottom", label=literal(label), extend="both", shrink=0.85, aspect=32, pad=0.02, panchor=False
    )
    return figure


def samples_in_region(samples: Samples, region: Region, label: str) -> tuple[Figure, Grid]:
    places, spread = (samples.lon, samples.lat), (region.spread.lon, region.spread.lat)
    grid = grid_around(*np.hstack([places, spread]))
    return sample_map(grid, places, values_of(samples), label, spread), grid


def draw_samples(axes: Axes, grid: Grid, samples: Points | None) -> None:
    if samples is not None:
        shown = drawn_rows(len(samples[0]))
        rows, columns = grid.to_cells(samples[0][shown], samples[1][shown])
        size, edge = (9, 0.5) if len(shown) < 500 else (2.5, 0.25)
        axes.scatter(columns, rows, s=size, color="white", edgecolors="black", linewidths=edge)


def drawn_rows(count: int) -> np.ndarray:
    """All rows, or as many as a figure can show."""
    return np.random.default_rng(0).permutation(count)[:_MOST_DRAWN]


def placing(axes: Axes, grid: Grid) -> dict:
    return {"extent": (0, grid.width, grid.height, 0), "aspect": axes.get_aspect(), "interpolation": "nearest"}


def _cell_size(grid: Grid) -> tuple[float, float]:
    """The width and height on the ground, in metres, of the middle cell."""
    rows, columns = grid.height / 2 + np.array([0, 0, 1.0]), grid.width / 2 + np.array([0, 1.0, 0])
    centre, *others = to_xyz(*reproject(*grid.to_map(rows, columns), grid.crs, WGS84))
    across, down = np.linalg.norm(others - centre, axis=1)
    return float(across), float(down)


def observed_against_predicted(observed: Floats, predicted: Floats, label: str, *, logarithmic: bool) -> Figure:
    figure, axes = new_axes(4.2, 4.0)
    shown = drawn_rows(len(observed))
    low, high = min(observed.min(), predicted.min()), max(observed.max(), predicted.max())
    axes.plot([low, high], [low, high], color=COLOURS[-1], linewidth=1)
    size, opacity = (18, 0.7) if len(shown) < 400 else (7, 0.35)
    axes.scatter(predicted[shown], observed[shown], s=size, alpha=opacity, color=COLOURS[0], linewidths=0)
    if logarithmic and high > 8 * low > 0:
        axes.set(xscale="log", yscale="log")
        plain_log_ticks(axes, "xy", float(low), float(high))
    axes.set(xlabel=f"Predicted {literal(label)}", ylabel=f"Observed {literal(label)}")
    return figure


def plain_log_ticks(axes: Axes, sides: str, low: float, high: float) -> None:
    steps = (1.0,) if high > 300 * low else (1.0, 3.0) if high > 40 * low else (1.0, 2.0, 5.0)
    for side in sides:
        axis = getattr(axes, f"{side}axis")
        axis.set_major_locator(LogLocator(subs=steps))
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
        axis.set_minor_formatter(NullFormatter())
