"""The findings and the report of ``compare``."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from undermap.core.numbers import amount, number
from undermap.model.storage import FILE_NAME, save_model
from undermap.report.figures import observed_against_predicted
from undermap.report.page import COLOURS, Picture, Section, literal, new_axes, write_page
from undermap.report.results import CompareResult
from undermap.sources.covariates import credits_of
from undermap.studies.compare.contest import REFERENCE, Contest
from undermap.studies.compare.study import POSITION, Comparison
from undermap.tables.writing import write_table

COMPARE_FILES = ("comparison.csv", "dropped.csv", "report.html")
_METHODS = (
    "Every entry had the same rows and, within a scheme, the same folds. Rows at one position stayed in one fold. "
    "The transform, kriging's covariance and the linear model's ridge penalty were chosen again in each fold; the "
    "other learners kept their default settings. Kriging always uses position too; the others never do."
)
HEADINGS = {"rmse": "RMSE", "mae": "MAE", "r2": "R²", "rmse_log": "RMSE of log10", "r2_log": "R² of log10"}
SCHEME_MEANINGS = {
    "matched": "Held-out samples lie as far from the rest as the region does, so this is the error to expect of a map.",
    "random": "Held-out samples keep their neighbours, so this is the error close to the samples.",
    "block": "Square blocks of ground are held out.",
    "group": "Whole groups are held out, so this is the error in a group that has no samples.",
}


def entry_name(row: Any) -> str:
    return str(row["features"]) if row["learner"] == REFERENCE else f"{row['learner']} on {row['features']}"


def error_of(study: Comparison, row: Any) -> str:
    rmse = f"an RMSE of {amount(row['rmse'], study.overlay.samples.units)}"
    return rmse if study.ranked_by == "rmse" else f"{rmse} ({number(row['rmse_log'])} in log10)"


def _target_label(study: Comparison) -> str:
    """The header's own units may be those from before a conversion."""
    name, units = str(study.overlay.samples.target_name), study.overlay.samples.units
    return f"{name.partition(' (')[0]} ({units})" if units else name


def against_best(study: Comparison, row: Any) -> str:
    lower, upper = (row[f"{study.ranked_by}_diff_{end}"] for end in ("lower", "upper"))
    return "clearly worse" if lower > 0 else "clearly better" if upper < 0 else "not clearly different"


def reference_findings(study: Comparison, rows: pd.DataFrame) -> list[str]:
    return [
        f"On the same {row['n']:,} samples, {entry_name(row)} has {error_of(study, row)}: {against_best(study, row)}."
        for _, row in rows[rows["learner"] == REFERENCE].iterrows()
    ]


def remarks(study: Comparison) -> list[str]:
    dropped = len(study.overlay.samples.dropped)
    return [*study.notes, *[f"{dropped:,} row(s) were left out; dropped.csv gives each one's reason."] * (dropped > 0)]


def contest_findings(study: Comparison, contest: Contest) -> list[str]:
    """A headline, then the points that qualify it."""
    (scheme, first), *later = contest.table.groupby("scheme", sort=False)
    best, others = first[first["best"]].iloc[0], first[~first["best"] & (first["learner"] != REFERENCE)]
    found = [f"With {scheme} folds the best is {entry_name(best)}, with {error_of(study, best)}."]
    if not contest.has_skill:
        simplest = "the average of the samples" if study.training.sites.depth is None else "depth alone"
        found.insert(0, f"No skill is shown: with {scheme} folds, no entry beats {simplest} beyond chance.")
    if study.area != "all":
        found.append(f"Only the {best['n']:,} samples in {study.area} are scored. All of the samples are learnt from.")
    if not others.empty:
        tied = [entry_name(row) for _, row in others.iterrows() if against_best(study, row) != "clearly worse"]
        listed = "; ".join(tied) if len(tied) <= 4 else f"{len(tied)} of the {len(others)} others"
        found.append(f"Not clearly worse: {listed}." if tied else "Every other entry is clearly worse.")
    for _, row in others[others["features"] == POSITION].iterrows():
        found.append(f"Kriging on position alone has {error_of(study, row)}: {against_best(study, row)}.")
    for name, rows in later:
        own = rows[rows["best"]].iloc[0]
        found.append(f"With {name} folds the best is {entry_name(own)}, with {error_of(study, own)}.")
    return [*found, *reference_findings(study, first), *remarks(study)]


def contest_sections(study: Comparison, contest: Contest) -> list[Section]:
    sections = [
        Section(
            f"{str(scheme).capitalize()} folds",
            [SCHEME_MEANINGS[str(scheme)]],
            [differences_picture(study, rows)],
            _ranking(study, rows),
        )
        for scheme, rows in contest.table.groupby("scheme", sort=False)
    ]
    observed, predicted = study.training.y[study.scored], contest.best_predictions[study.scored]
    scatter = observed_against_predicted(
        observed, predicted, _target_label(study), logarithmic=bool(observed.min() > 0)
    )
    sections[0].pictures.append(Picture(scatter, "The best entry", "Each sample as predicted while it was held out."))
    return sections


def write_comparison(
    stage: Path,
    study: Comparison,
    result: CompareResult,
    sections: list[Section],
    methods: str = _METHODS,
    tone: str = "",
) -> None:
    """``COMPARE_FILES``, and the result's model if it has one."""
    samples, recipe = study.overlay.samples, study.overlay.predictors.recipe
    write_table(result.table, stage / "comparison.csv")
    write_table(samples.dropped_rows(), stage / "dropped.csv")
    if result.model is not None:
        save_model(result.model, stage / FILE_NAME)
    write_page(
        stage / "report.html",
        "compare.html",
        samples,
        study=study,
        recipe=recipe,
        findings=result.findings,
        tone=tone,
        sections=sections,
        methods=methods,
        credits=credits_of(recipe.covariate_sources, samples.year),
    )


def differences_picture(study: Comparison, rows: pd.DataFrame) -> Picture:
    caption = "Bars are 95% intervals. An entry whose bar reaches zero cannot be told from the best."
    return Picture(_differences(rows.sort_values(study.ranked_by), study.ranked_by), "Gap to the best", caption)


def _ranking(study: Comparison, rows: pd.DataFrame) -> pd.DataFrame:
    ranked, gap = rows.sort_values(study.ranked_by, kind="stable"), f"{study.ranked_by}_diff"
    gaps = [
        "best" if row["best"] else "{} ({} to {})".format(*(number(row[gap + e], 2) for e in ("", "_lower", "_upper")))
        for _, row in ranked.iterrows()
    ]
    table = ranked[["features", "learner", *HEADINGS]].dropna(axis=1, how="all")
    table = table.rename(columns=HEADINGS | {"features": "Features", "learner": "Learner"})
    return table.assign(**{f"{HEADINGS[study.ranked_by]} above the best (95% interval)": gaps})


def _differences(rows: pd.DataFrame, metric: str) -> Figure:
    (figure, axes), places = new_axes(6.4, 0.9 + 0.27 * len(rows)), np.arange(len(rows))
    gap, lower, upper = (rows[f"{metric}_diff{end}"] for end in ("", "_lower", "_upper"))
    colours = np.where(rows["learner"] == REFERENCE, COLOURS[1], np.where(lower > 0, COLOURS[-1], COLOURS[0]))
    axes.axvline(0, color="#c5ccd3", linewidth=1)
    axes.hlines(places, lower, upper, colors=colours.tolist(), linewidth=2)
    axes.scatter(gap, places, c=colours, zorder=3)
    axes.set_yticks(places, [literal(entry_name(row)[:48]) for _, row in rows.iterrows()], fontsize=9)
    axes.set(xlabel=f"{HEADINGS[metric]} above the best", ylim=(len(rows) - 0.4, -0.6))
    axes.locator_params("x", nbins=5)
    return figure
