"""The report of ``explain``: a choice from the study's tables, with figures."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from undermap.report import explain_figures as draw
from undermap.report.page import write_page
from undermap.studies.explain.cards import STRONG, findings
from undermap.studies.explain.groups import POOLED
from undermap.studies.explain.importance import CLUSTER_CORRELATION
from undermap.studies.explain.study import TABLES, Explanation
from undermap.tables.samples import Samples

type Tables = dict[str, pd.DataFrame]

# The CSV files hold everything; the page keeps to what can be read.
_MOST_DATASETS, _MOST_ROWS, _MOST_COLUMNS = 12, 30, 20
_SCHEMES = {"spatial": "held-out ground", "out_of_bag": "out of bag", "bootstrap": "bootstrap mean"}
_HEADINGS = draw.SCORE_NAMES | {
    "feature": "dimension",
    "sd": "SD",
    "p_adjusted": "usual p",
    "p_spatial_adjusted": "spatial p",
    "features": "dimensions",
    "spatial_error": "standard error",
    "spatial": "held-out ground",
}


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
        findings=findings(study.tables),
        tables={name: _headed(table) for name, table in shown.items() if len(table)},
        figures={
            "map": draw.dataset_map(samples.lon, samples.lat, samples.dataset),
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
        "correlations": draw.strongest_correlations(by_scope["pooled"]),
        "dataset_correlations": _each(by_scope.get("dataset", pd.DataFrame()), "group", draw.strongest_correlations),
    }
    if (strata := by_scope.get("stratum")) is not None:
        strata = strata[strata["group"].isin(strata["group"].unique()[:_MOST_ROWS])]
        best = strata[strata["pearson_rank"] <= 4].sort_values("pearson_rank", kind="stable")["feature"].unique()
        r = _grid(strata, "group", "feature", "pearson")[sorted(best[:_MOST_COLUMNS]) or slice(None)]
        figures["strata"] = draw.heatmap(r, _grid(strata, "group", "feature", "pearson_significant"))
    return figures


def _forest_figures(tables: Tables) -> dict[str, Any]:
    replicates, importance = tables["bootstrap_scores"], tables["importance"]
    largest = replicates["dataset"].unique()[: _MOST_DATASETS + 1]
    figures = {
        "scores": draw.score_distributions(replicates[replicates["dataset"].isin(largest)]),
        "importance": draw.importance_bars(_pooled(importance)),
        "ranks": draw.rank_dots(_pooled(importance)),
        "dataset_importance": _each(importance, "dataset", draw.importance_bars),
        "curves": _each(tables["local_samples"], "dataset", draw.learning_curve),
    }
    if "spatial" in tables["spatial_importance"]:
        figures["held_out"] = draw.held_out_bars(_pooled(tables["spatial_importance"]), "feature")
        figures["clusters"] = draw.held_out_bars(_pooled(tables["cluster_importance"]), "features")
    if len(tables["importance_ranks"]):
        figures["dataset_ranks"] = draw.rank_dots(tables["importance_ranks"])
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
        return draw.heatmap(r[strongest], _grid(meaning, "covariate", "feature", "significant"))

    figures: dict[str, Any] = {"dataset_meaning": _each(tables["meaning"], "dataset", covariate_heatmap)}
    if len(tables["meaning"]):
        figures["meaning"] = covariate_heatmap(_pooled(tables["meaning"]))
    if len(leading) > 1:
        half = _grid(tables["dimensions"], "feature", "other", "r").reindex(index=leading, columns=leading)
        figures["dimensions"] = draw.heatmap(half.fillna(half.T))
    return figures
