"""The figures of the ``explain`` report."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from undermap.core.arrays import Array, Floats
from undermap.geo.globe import to_lonlat, to_xyz, wrap_longitude
from undermap.report.page import COLOURS, literal, new_axes, new_figure

SCORE_NAMES: dict[str, str] = {"rmse": "RMSE", "mae": "MAE", "r2": "R²", "nrmse": "nRMSE"}
_BARS = 20
_LONGEST_LABEL = 26
_BLUE, _ORANGE = COLOURS[:2]


def _label(text: object) -> str:
    name = " ".join(str(text).split())
    return literal(name if len(name) <= _LONGEST_LABEL else name[: _LONGEST_LABEL - 1] + "…")


def _ranked_axes(names: pd.Series, measure: str, width: float = 4.2) -> tuple[Figure, Axes, Array]:
    (figure, axes), places = new_axes(width, 1.2 + 0.19 * len(names)), np.arange(len(names))
    axes.set_yticks(places, list(map(_label, names)), fontsize=9)
    axes.set(ylim=(len(names) - 0.3, -0.7), xlabel=measure)
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.axvline(0, color="0.5", linewidth=0.8)
    return figure, axes, places


def _legend(figure: Figure) -> None:
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)


def dataset_map(lon: Floats, lat: Floats, dataset: Array | None) -> Figure:
    figure = new_figure(6.4, 4.0)
    axes, labels = figure.subplots(), pd.Series("" if dataset is None else dataset, range(len(lon)))
    lon = wrap_longitude(lon, float(to_lonlat(to_xyz(lon, lat).mean(axis=0))[0]))
    largest = labels[labels != ""].value_counts().index[: len(COLOURS) - 1]
    parts = {_label(name): labels == name for name in largest}
    if not labels.isin(largest).all():
        parts["other rows"] = ~labels.isin(largest)
    dots = [
        axes.scatter(lon[rows], lat[rows], 8, colour, linewidths=0)
        for rows, colour in zip(parts.values(), COLOURS, strict=False)
    ]
    if len(largest):
        figure.legend(dots, list(parts), loc="outside right upper", frameon=False, markerscale=2)
    axes.set(xlabel="Longitude", ylabel="Latitude")
    axes.set_aspect(1 / max(np.cos(np.radians(lat.mean())), 0.1), adjustable="datalim")
    axes.ticklabel_format(useOffset=False)
    return figure


def strongest_correlations(correlations: pd.DataFrame) -> Figure:
    top = correlations.nsmallest(_BARS + 4, "pearson_rank").sort_values("pearson", ascending=False)
    figure, axes, places = _ranked_axes(top["feature"], "Correlation with the target")
    for method, colour, shift in (("pearson", _BLUE, -0.18), ("spearman", _ORANGE, 0.18)):
        axes.hlines(
            places + shift,
            top[f"{method}_lower"],
            top[f"{method}_upper"],
            colour,
            label=method.capitalize(),
            linewidth=1,
        )
        faces = np.where(top[f"{method}_significant"], colour, "white")
        axes.scatter(top[method], places + shift, 18, faces, edgecolors=colour, zorder=3)
    _legend(figure)
    return figure


def heatmap(r: pd.DataFrame, significant: pd.DataFrame | None = None) -> Figure:
    """Correlations, with a star where ``significant``."""
    margin = 0.085 * max(len(_label(name)) for name in r.index)
    figure = new_figure(1.6 + margin + 0.5 * r.shape[1], 0.9 + 0.26 * max(len(r), 4))
    axes = figure.subplots()
    figure.colorbar(
        axes.imshow(r, cmap="RdBu_r", vmin=-1, vmax=1, aspect="auto"),
        label="Pearson's r",
        fraction=0.3 / figure.get_figwidth(),
        pad=0.02,
    )
    axes.set_xticks(range(r.shape[1]), [name.replace("_", "\n") for name in r.columns], fontsize=9)
    axes.set_yticks(range(len(r)), list(map(_label, r.index)), fontsize=9)
    starred = np.zeros(r.shape, bool) if significant is None else significant.reindex_like(r).eq(True).to_numpy()
    for (row, column), value in np.ndenumerate(r.to_numpy()):
        text = "–" if np.isnan(value) else f"{value:.2f}" + ("*" if starred[row, column] else "")
        colour = "white" if abs(value) > 0.6 else "black"
        axes.text(column, row, text, color=colour, fontsize=8, ha="center", va="center", in_layout=False)
    return figure


def score_distributions(replicates: pd.DataFrame) -> Figure:
    parts = dict(list(replicates.groupby("dataset", sort=False)))
    figure = new_figure(9.0, 1.1 + 0.4 * len(parts))
    for axes, (score, name) in zip(figure.subplots(1, 4, sharey=True), SCORE_NAMES.items(), strict=True):
        values = [part[score].dropna() for part in parts.values()]
        style = {"medianprops": {"color": _BLUE}, "flierprops": {"markersize": 3}, "widths": 0.55}
        axes.boxplot(values, orientation="horizontal", manage_ticks=False, **style)
        axes.set(xlabel=name, ylim=(len(parts) + 0.5, 0.5))
        axes.xaxis.set_major_locator(MaxNLocator(3))
    figure.axes[0].set_yticks(range(1, len(parts) + 1), list(map(_label, parts)))
    return figure


def importance_bars(importance: pd.DataFrame) -> Figure:
    top = importance.nlargest(_BARS, "mean")
    figure, axes, places = _ranked_axes(top["feature"], "Rise in mean squared error")
    axes.barh(places, top["mean"], color=_BLUE)
    axes.hlines(places, top["lower"], top["upper"], "black", linewidth=0.9)
    return figure


def rank_dots(ranks: pd.DataFrame) -> Figure:
    top = ranks.nsmallest(_BARS, "mean_rank")
    figure, axes, places = _ranked_axes(top["feature"], "Mean rank (1 is the most important)")
    if "best_rank" in top:
        axes.hlines(places, top["best_rank"], top["worst_rank"], "0.6", linewidth=1)
    axes.scatter(top["mean_rank"], places, 24, _BLUE, zorder=3)
    return figure


def held_out_bars(importance: pd.DataFrame, names: str) -> Figure:
    top = importance.loc[importance[["out_of_bag", "spatial"]].max(axis=1).nlargest(_BARS).index]
    figure, axes, places = _ranked_axes(top[names], "Rise in mean squared error", 5.0)
    axes.barh(places - 0.2, top["out_of_bag"], 0.4, color=_ORANGE, label="Out of bag")
    axes.barh(
        places + 0.2,
        top["spatial"],
        0.4,
        color=_BLUE,
        label="Held-out ground",
        xerr=top["spatial_error"],
        error_kw={"linewidth": 0.8},
    )
    _legend(figure)
    return figure


def learning_curve(curve: pd.DataFrame) -> Figure:
    figure, axes = new_axes(4.2, 3.2)
    for (model, label), colour in zip(
        {"combined": "With the others", "local": "Local alone"}.items(), COLOURS, strict=False
    ):
        part = curve[curve["model"] == model]
        axes.plot(part["local_samples"], part["rmse"], "o-", color=colour, label=label)
        axes.fill_between(
            part["local_samples"], part["rmse_lowest"], part["rmse_highest"], color=colour, alpha=0.15, linewidth=0
        )
    axes.set(xlabel="Local samples", ylabel="RMSE", xticks=curve["local_samples"].unique())
    _legend(figure)
    return figure
