"""The report of ``explain``: a choice from the study's tables, with figures."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from undermap.core.arrays import Array, Floats
from undermap.geo.globe import to_lonlat, to_xyz, wrap_longitude
from undermap.report.page import COLOURS, literal, new_axes, new_figure, write_page
from undermap.studies.explain.groups import POOLED
from undermap.studies.explain.importance import CLUSTER_CORRELATION
from undermap.studies.explain.significance import STRONG
from undermap.studies.explain.study import TABLES, Explanation
from undermap.tables.samples import Samples

type Tables = dict[str, pd.DataFrame]

# The CSV files hold everything; the page keeps to what can be read.
_MOST_DATASETS, _MOST_ROWS, _MOST_COLUMNS = 12, 30, 20
_SCORE_NAMES: dict[str, str] = {"rmse": "RMSE", "mae": "MAE", "r2": "R²", "nrmse": "nRMSE"}
_SCHEMES = {"spatial": "held-out ground", "out_of_bag": "out of bag", "bootstrap": "bootstrap mean"}
_HEADINGS = _SCORE_NAMES | {
    "feature": "dimension",
    "sd": "SD",
    "p_adjusted": "usual p",
    "p_spatial_adjusted": "spatial p",
    "features": "dimensions",
    "spatial_error": "standard error",
    "spatial": "held-out ground",
}
_BARS = 20
_LONGEST_LABEL = 26
_BLUE, _ORANGE = COLOURS[:2]


def write_explain_report(path: Path, study: Explanation, samples: Samples, credits: list[str]) -> None:
    tables = {name: study.tables.get(name, pd.DataFrame()) for name in TABLES}
    leading = [card.feature for card in study.cards]
    scores = tables["scores"].assign(scheme=tables["scores"]["scheme"].map(_SCHEMES))
    shown = {
        **{name: tables[name] for name in ("target", "correlation_rankings", "importance_agreement", "transfer")},
        "scores": scores,
        "clusters": _pooled(tables["cluster_importance"]).query("size > 1").sort_values("out_of_bag", ascending=False),
        "dropped": samples.dropped_rows()[:1000],
        **_correlation_tables(tables, leading),
        **_meaning_tables(tables, leading),
    }
    write_page(
        path,
        "explain.html",
        samples=samples,
        study=study,
        findings=study.findings,
        tables={name: _headed(table) for name, table in shown.items() if len(table)},
        figures={
            "map": _dataset_map(samples.lon, samples.lat, samples.dataset),
            **_correlation_figures(tables),
            **_forest_figures(tables),
            **_meaning_figures(tables, leading[:_MOST_COLUMNS]),
        },
        strong=STRONG,
        cluster_correlation=CLUSTER_CORRELATION,
        most_datasets=_MOST_DATASETS,
        credits=credits,
    )


def _headed(table: pd.DataFrame) -> pd.DataFrame:
    """Readable headings, unless the columns are the user's own labels."""
    return (
        table if table.columns.name else table.rename(columns=lambda name: _HEADINGS.get(name, name.replace("_", " ")))
    )


def _pooled(table: pd.DataFrame) -> pd.DataFrame:
    return table[table["dataset"] == POOLED].drop(columns="dataset")


def _each(table: pd.DataFrame, column: str, figure: Callable[[pd.DataFrame], Figure]) -> dict[str, Figure]:
    parts = [(name, part) for name, part in table.groupby(column, sort=False) if name != POOLED] if len(table) else []
    return {name: figure(part) for name, part in parts[:_MOST_DATASETS]}


def _grid(table: pd.DataFrame, rows: str, columns: str, values: str) -> pd.DataFrame:
    """Pivot, keeping the order in which the labels first appear."""
    return table.pivot(index=rows, columns=columns, values=values).loc[table[rows].unique(), table[columns].unique()]


def _correlation_tables(tables: Tables, leading: list[str]) -> Tables:
    correlations, found = tables["correlations"], {}
    if len(tables["strata"]):
        found["strata"] = (
            _grid(tables["strata"], "stratum", "dataset", "n")
            .fillna(0)
            .astype(int)[:200]
            .reset_index(allow_duplicates=True)
        )
    by_scope = {
        scope: part.set_index("feature").reindex(leading)
        for scope, part in correlations.groupby("scope")
        if scope in ("pooled", "centred")
    }
    columns = {"pearson": "r", "pearson_p_adjusted": "usual p", "pearson_p_spatial_adjusted": "spatial p"}
    parts = [
        by_scope[scope][list(columns)].rename(columns=columns).add_prefix(f"{scope} ")
        for scope in sorted(by_scope, reverse=True)
    ]
    found["leading"] = pd.concat(parts, axis=1).reset_index()
    if len(consistency := tables["correlation_consistency"]):
        strongest = consistency.sort_values("combined", key=abs, ascending=False).groupby("scope").head(8)
        found["consistency"] = strongest.sort_values("scope", kind="stable")
    return found


def _correlation_figures(tables: Tables) -> dict[str, Any]:
    by_scope = dict(list(tables["correlations"].groupby("scope")))
    figures = {
        "correlations": _strongest_correlations(by_scope["pooled"]),
        "dataset_correlations": _each(by_scope.get("dataset", pd.DataFrame()), "group", _strongest_correlations),
    }
    if (strata := by_scope.get("stratum")) is not None:
        strata = strata[strata["group"].isin(strata["group"].unique()[:_MOST_ROWS])]
        best = strata[strata["pearson_rank"] <= 4].sort_values("pearson_rank", kind="stable")["feature"].unique()
        r = _grid(strata, "group", "feature", "pearson")[sorted(best[:_MOST_COLUMNS]) or slice(None)]
        figures["strata"] = _heatmap(r, _grid(strata, "group", "feature", "pearson_significant"))
    return figures


def _forest_figures(tables: Tables) -> dict[str, Any]:
    replicates, importance = tables["bootstrap_scores"], tables["importance"]
    largest = replicates["dataset"].unique()[: _MOST_DATASETS + 1]
    figures = {
        "scores": _score_distributions(replicates[replicates["dataset"].isin(largest)]),
        "importance": _importance_bars(_pooled(importance)),
        "ranks": _rank_dots(_pooled(importance)),
        "dataset_importance": _each(importance, "dataset", _importance_bars),
        "curves": _each(tables["local_samples"], "dataset", _learning_curve),
    }
    if "spatial" in tables["spatial_importance"]:
        figures["held_out"] = _held_out_bars(_pooled(tables["spatial_importance"]), "feature")
        figures["clusters"] = _held_out_bars(_pooled(tables["cluster_importance"]), "features")
    if len(tables["importance_ranks"]):
        figures["dataset_ranks"] = _rank_dots(tables["importance_ranks"])
    return figures


def _meaning_tables(tables: Tables, leading: list[str]) -> Tables:
    found = {"meaning_stability": tables["meaning_stability"]}
    tests = ["n", "r", "p_adjusted", "p_spatial_adjusted", "significant"]
    if len(tables["covariates"]):
        found["covariates"] = _pooled(tables["covariates"]).sort_values("r", key=abs, ascending=False)[
            ["covariate", "domain", *tests]
        ]
    if len(tables["meaning"]):
        pooled = _pooled(tables["meaning"]).sort_values("r", key=abs, ascending=False)
        strong = pooled[pooled["r"].abs() >= STRONG]
        text = (
            strong["covariate"]
            + strong["r"].map(" {:.2f}".format).astype(str)
            + strong["significant"].map({True: "*", False: ""}).astype(str)
        )
        domains = text.groupby([strong["feature"], strong["domain"]]).agg("; ".join).unstack()
        correlations = tables["correlations"]
        with_target = correlations[correlations["scope"] == "pooled"].set_index("feature")["pearson"][leading]
        table = domains.reindex(index=leading, columns=sorted(set(pooled["domain"]))).astype(object).fillna("")
        table.insert(0, "r with the target", with_target)
        found["meaning"] = table.rename_axis(columns=None).reset_index()
    return found


def _meaning_figures(tables: Tables, leading: list[str]) -> dict[str, Any]:
    def covariate_heatmap(meaning: pd.DataFrame) -> Figure:
        r = _grid(meaning.sort_values("domain", kind="stable"), "covariate", "feature", "r").reindex(columns=leading)
        strongest = r.index.isin(r.abs().max(axis=1).nlargest(_MOST_ROWS).index)
        return _heatmap(r[strongest], _grid(meaning, "covariate", "feature", "significant"))

    figures: dict[str, Any] = {"dataset_meaning": _each(tables["meaning"], "dataset", covariate_heatmap)}
    if len(tables["meaning"]):
        figures["meaning"] = covariate_heatmap(_pooled(tables["meaning"]))
    if len(leading) > 1:
        half = _grid(tables["dimensions"], "feature", "other", "r").reindex(index=leading, columns=leading)
        figures["dimensions"] = _heatmap(half.fillna(half.T))
    return figures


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


def _dataset_map(lon: Floats, lat: Floats, dataset: Array | None) -> Figure:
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


def _strongest_correlations(correlations: pd.DataFrame) -> Figure:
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


def _heatmap(r: pd.DataFrame, significant: pd.DataFrame | None = None) -> Figure:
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


def _score_distributions(replicates: pd.DataFrame) -> Figure:
    parts = dict(list(replicates.groupby("dataset", sort=False)))
    figure = new_figure(9.0, 1.1 + 0.4 * len(parts))
    for axes, (score, name) in zip(figure.subplots(1, 4, sharey=True), _SCORE_NAMES.items(), strict=True):
        values = [part[score].dropna() for part in parts.values()]
        style = {"medianprops": {"color": _BLUE}, "flierprops": {"markersize": 3}, "widths": 0.55}
        axes.boxplot(values, orientation="horizontal", manage_ticks=False, **style)
        axes.set(xlabel=name, ylim=(len(parts) + 0.5, 0.5))
        axes.xaxis.set_major_locator(MaxNLocator(3))
    figure.axes[0].set_yticks(range(1, len(parts) + 1), list(map(_label, parts)))
    return figure


def _importance_bars(importance: pd.DataFrame) -> Figure:
    top = importance.nlargest(_BARS, "mean")
    figure, axes, places = _ranked_axes(top["feature"], "Rise in mean squared error")
    axes.barh(places, top["mean"], color=_BLUE)
    axes.hlines(places, top["lower"], top["upper"], "black", linewidth=0.9)
    return figure


def _rank_dots(ranks: pd.DataFrame) -> Figure:
    top = ranks.nsmallest(_BARS, "mean_rank")
    figure, axes, places = _ranked_axes(top["feature"], "Mean rank (1 is the most important)")
    if "best_rank" in top:
        axes.hlines(places, top["best_rank"], top["worst_rank"], "0.6", linewidth=1)
    axes.scatter(top["mean_rank"], places, 24, _BLUE, zorder=3)
    return figure


def _held_out_bars(importance: pd.DataFrame, names: str) -> Figure:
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


def _learning_curve(curve: pd.DataFrame) -> Figure:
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
