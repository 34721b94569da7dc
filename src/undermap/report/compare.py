"""The findings and the report of ``compare``."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.spatial import KDTree

from undermap.core.arrays import Ints
from undermap.core.numbers import amount, distance, number
from undermap.geo.globe import arc_length, to_xyz
from undermap.model.storage import FILE_NAME, save_model
from undermap.report.figures import observed_against_predicted
from undermap.report.page import COLOURS, Picture, Section, literal, new_axes, write_page
from undermap.report.results import CompareResult
from undermap.sources.covariates import credits_of
from undermap.studies.compare.contest import REFERENCE, Contest, Round
from undermap.studies.compare.study import POSITION, Comparison
from undermap.tables.writing import write_table
from undermap.validation.folds import distance_to_other_folds
from undermap.validation.scores import log_scores, scores
from undermap.validation.skill import LEAST_GAIN

COMPARE_FILES = ("comparison.csv", "dropped.csv", "report.html")
FELL_BACK = "Matched folds were asked for, but they fell back to random ones."
HEADINGS = {"rmse": "RMSE", "mae": "MAE", "r2": "R²", "rmse_log": "RMSE of log10", "r2_log": "R² of log10"}
_SCHEME_MEANINGS = {
    "matched": "Clusters of samples are held out, chosen so that the two distances below come as close as they can.",
    "random": "Positions are held out at random, so this is the error among the samples.",
    "block": "Square blocks of ground are held out.",
    "group": "Whole groups are held out, so this is the error in a group that has no samples.",
}
_LEARNER_METHODS = {
    "kriging": "Kriging used position too, and its covariance was chosen again in each fold.",
    "linear": "The linear model was not given position, and its ridge penalty was chosen again in each fold.",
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


def scheme_meaning(study: Comparison, scheme: str, folds: Ints) -> str:
    xyz, spread = study.training.sites.xyz, study.region.spread
    grouped = scheme == "random" and study.training.groups is not None
    held_out = float(distance_to_other_folds(xyz, folds).mean())
    region = float(arc_length(KDTree(xyz).query(to_xyz(spread.lon, spread.lat))[0]).mean())
    return (
        f"{_SCHEME_MEANINGS['group' if grouped else scheme]} On average a held-out sample lies {distance(held_out)} "
        f"from the nearest one that is learnt from, and the region lies {distance(region)} from the nearest sample."
    )


def against_best(study: Comparison, row: Any) -> str:
    """Beyond chance, and by enough to matter."""
    own, gap, lower, upper = (row[study.ranked_by + end] for end in ("", "_diff", "_diff_lower", "_diff_upper"))
    if not (lower > 0 or upper < 0) or abs(gap) < LEAST_GAIN * max(own, own - gap):
        return "not clearly different"
    return "clearly worse" if gap > 0 else "clearly better"


def reference_findings(study: Comparison, rows: pd.DataFrame) -> list[str]:
    best = entry_name(rows[rows["best"]].iloc[0])
    return [
        f"On the same {row['n']:,} samples, {entry_name(row)} has {error_of(study, row)}. Against {best}, that is "
        f"{against_best(study, row)}."
        for _, row in rows[rows["learner"] == REFERENCE].iterrows()
    ]


def remarks(study: Comparison) -> list[str]:
    dropped = len(study.overlay.samples.dropped)
    return [*study.notes, *[f"{dropped:,} row(s) were left out; dropped.csv gives each one's reason."] * (dropped > 0)]


def _winner(study: Comparison, played: Round) -> str:
    """With the error of the choice, which luck does not flatter as it does the winner's own."""
    observed, best = study.training.y[study.scored], played.table[played.table["best"]].iloc[0]
    error = error_of(study, scores(observed, played.chosen) | log_scores(observed, played.chosen))
    luck = "" if error == error_of(study, best) else " once the luck of being chosen is taken out"
    return f"With {played.scheme} folds the best is {entry_name(best)}, with {error}{luck}."


def _simplest(study: Comparison) -> str:
    if study.has_depths:
        return "a line through depth"
    return f"the {'average' if study.ranked_by == 'rmse' else 'geometric mean'} of the samples"


def contest_findings(study: Comparison, contest: Contest) -> list[str]:
    """A headline, then the points that qualify it."""
    (scheme, _, first, *_), *later = contest.rounds
    best, others = first[first["best"]].iloc[0], first[~first["best"] & (first["learner"] != REFERENCE)]
    found = [_winner(study, contest.rounds[0])]
    if not contest.has_skill:
        found.insert(0, f"No skill is shown: with {scheme} folds, the best does not clearly beat {_simplest(study)}.")
    if study.area != "all":
        found.append(f"Only the {best['n']:,} samples in {study.area} are scored. All of the samples are learnt from.")
    if not others.empty:
        tied = [entry_name(row) for _, row in others.iterrows() if against_best(study, row) != "clearly worse"]
        listed = "; ".join(tied) if len(tied) <= 4 else f"{len(tied)} of the {len(others)} others"
        found.append(f"Not clearly worse: {listed}." if tied else "Every other entry is clearly worse.")
    for _, row in others[others["features"] == POSITION].iterrows():
        given = "position and depth" if study.has_depths else "position"
        found.append(f"Kriging on {given} alone has {error_of(study, row)}: {against_best(study, row)}.")
    found += [_winner(study, played) for played in later]
    if set(contest.table["scheme"]) - {played.scheme for played in contest.rounds}:
        found.append(FELL_BACK)
    return [*found, *reference_findings(study, first), *remarks(study)]


def contest_methods(study: Comparison, contest: Contest) -> str:
    found = ["Every entry had the same rows and, within a scheme, the same folds. Rows at one position shared a fold."]
    if study.has_depths:
        found.append("Depth was a predictor in every feature set.")
    if study.method.transform == "auto":
        found.append("Whether to learn the target's logarithm was chosen again in each fold.")
    found += [
        _LEARNER_METHODS.get(name, f"The {name} learner was not given position, and kept its default settings.")
        for name in dict.fromkeys(pairing.learner for pairing in contest.pairings)
    ]
    if len(contest.pairings) > 1:
        found.append(
            "The best entry's score in a table owes something to luck. So the error stated at the top, and skill, are "
            "those of predicting each part of the rows by the entry that was best on the other parts."
        )
    found.append(
        f"Skill is an {HEADINGS[study.ranked_by]} at least {LEAST_GAIN:.0%} below that of {_simplest(study)}, "
        "beyond chance."
    )
    return " ".join(found)


def contest_sections(study: Comparison, contest: Contest) -> list[Section]:
    sections = [
        Section(
            f"{scheme.capitalize()} folds",
            [scheme_meaning(study, scheme, folds)],
            [differences_picture(study, rows)],
            _ranking(study, rows),
        )
        for scheme, folds, rows, *_ in contest.rounds
    ]
    observed, predicted = study.training.y[study.scored], contest.rounds[0].best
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
    methods: str,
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
        n_entries=result.table.groupby(["features", "learner"]).ngroups,
        has_reference=(result.table["learner"] == REFERENCE).any(),
        credits=credits_of(recipe.covariate_sources, samples.year),
    )


def differences_picture(study: Comparison, rows: pd.DataFrame) -> Picture:
    caption = (
        "Bars are 95% intervals that hold for all entries at once. An entry differs clearly from the best if its bar "
        f"misses zero and the gap is {LEAST_GAIN:.0%} or more."
    )
    return Picture(_differences(study, rows.sort_values(study.ranked_by)), "Gap to the best", caption)


def _ranking(study: Comparison, rows: pd.DataFrame) -> pd.DataFrame:
    ranked, gap = rows.sort_values(study.ranked_by, kind="stable"), f"{study.ranked_by}_diff"
    gaps = [
        "best" if row["best"] else "{} ({} to {})".format(*(number(row[gap + e], 2) for e in ("", "_lower", "_upper")))
        for _, row in ranked.iterrows()
    ]
    table = ranked[["features", "learner", *HEADINGS]].dropna(axis=1, how="all")
    table = table.rename(columns=HEADINGS | {"features": "Features", "learner": "Learner"})
    return table.assign(**{f"{HEADINGS[study.ranked_by]} above the best (95% interval)": gaps})


def _differences(study: Comparison, rows: pd.DataFrame) -> Figure:
    metric, worse = study.ranked_by, [against_best(study, row) == "clearly worse" for _, row in rows.iterrows()]
    (figure, axes), places = new_axes(6.4, 0.9 + 0.27 * len(rows)), np.arange(len(rows))
    gap, lower, upper = (rows[f"{metric}_diff{end}"] for end in ("", "_lower", "_upper"))
    colours = np.where(rows["learner"] == REFERENCE, COLOURS[1], np.where(worse, COLOURS[-1], COLOURS[0]))
    axes.axvline(0, color="#c5ccd3", linewidth=1)
    axes.hlines(places, lower, upper, colors=colours.tolist(), linewidth=2)
    axes.scatter(gap, places, c=colours, zorder=3)
    axes.set_yticks(places, [literal(entry_name(row)[:48]) for _, row in rows.iterrows()], fontsize=9)
    axes.set(xlabel=f"{HEADINGS[metric]} above the best", ylim=(len(rows) - 0.4, -0.6))
    axes.locator_params("x", nbins=5)
    return figure
