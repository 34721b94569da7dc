"""Figures of how a validation went."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from undermap.core.arrays import Floats
from undermap.model.held_out import HeldOut
from undermap.model.validating import Validation
from undermap.report.maps import drawn_rows
from undermap.report.page import COLOURS, literal, new_figure

_LEVELS = (0.2, 0.35, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


def _square_axes() -> tuple[Figure, Axes]:
    figure = new_figure(4.2, 4.0)
    axes = figure.add_subplot()
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _plain_log_ticks(axes: Axes, sides: str, low: float, high: float) -> None:
    steps = (1.0,) if high > 300 * low else (1.0, 3.0) if high > 40 * low else (1.0, 2.0, 5.0)
    for side in sides:
        axis = getattr(axes, f"{side}axis")
        axis.set_major_locator(LogLocator(subs=steps))
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
        axis.set_minor_formatter(NullFormatter())


def observed_against_predicted(observed: Floats, predicted: Floats, label: str, *, logarithmic: bool) -> Figure:
    figure, axes = _square_axes()
    shown = drawn_rows(len(observed))
    low, high = min(observed.min(), predicted.min()), max(observed.max(), predicted.max())
    axes.plot([low, high], [low, high], color=COLOURS[-1], linewidth=1)
    size, opacity = (18, 0.7) if len(shown) < 400 else (7, 0.35)
    axes.scatter(predicted[shown], observed[shown], s=size, alpha=opacity, color=COLOURS[0], linewidths=0)
    if logarithmic and high > 8 * low > 0:
        axes.set(xscale="log", yscale="log")
        _plain_log_ticks(axes, "xy", float(low), float(high))
    axes.set(xlabel=f"Predicted {literal(label)}", ylabel=f"Observed {literal(label)}")
    return figure


def interval_calibration(held_out: HeldOut) -> Figure:
    figure, axes = _square_axes()
    observed = held_out.training.y
    covered = [np.mean((lower <= observed) & (observed <= upper)) for lower, upper in map(held_out.interval, _LEVELS)]
    axes.plot([0, 100], [0, 100], color=COLOURS[-1], linewidth=1)
    axes.plot(100 * np.array(_LEVELS), 100 * np.array(covered), "o-", color=COLOURS[0])
    axes.set(xlabel="Meant to hold (%)", ylabel="Held (%)", xlim=(0, 102), ylim=(0, 102))
    return figure


def fold_distances(validation: Validation, scheme: str) -> Figure:
    figure, axes = _square_axes()
    curves = {
        "Region": validation.region_distances,
        f"{scheme.capitalize()} folds": validation.held_out.situation.ground_distance,
        "Random folds": validation.random.situation.ground_distance,
    }
    shares = np.linspace(0.01, 1, 100)
    unit, metres = ("km", 1000) if np.median(validation.region_distances) > 2000 else ("m", 1)
    quantiles = np.maximum([np.quantile(distances, shares) for distances in curves.values()], 1.0) / metres
    for label, distances, colour, line in zip(curves, quantiles, ("k", *COLOURS), ("-", "-", "--"), strict=False):
        axes.plot(distances, 100 * shares, line, color=colour, label=label)
    axes.set(xscale="log", xlabel=f"Distance to the nearest training sample ({unit})", ylabel="Share within it (%)")
    _plain_log_ticks(axes, "x", quantiles.min(), quantiles.max())
    axes.legend(frameon=False, loc="upper left", fontsize=9)
    return figure
