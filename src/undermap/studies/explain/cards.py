"""The study in words: its findings, and what the tables allow one to say about each leading dimension."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from undermap.studies.explain.groups import POOLED, Observations, listed
from undermap.studies.explain.significance import FALSE_DISCOVERY_RATE, STRONG, too_few

_LEADING_POOLED, _LEADING_IN_DATASET = 5, 2
_LEAST_SHARE = 0.05
_MOST_QUOTED = 5
_READINGS = (
    "Rises with",
    "Falls with",
    "Independent samples are too few to tell how it goes with",
    "Little or no correlation with",
)


class Card(NamedTuple):
    feature: str
    leads_by: str
    reach: str  # shared, local, undecided, reversed, pooled or unconfirmed
    datasets: str  # where it bears on the target
    target: str
    tracks: list[str]


def leading_dimensions(correlations: pd.DataFrame, importance: pd.DataFrame) -> dict[str, list[str]]:
    """The reasons for which each was chosen, the most important dimension first."""
    own = correlations[correlations["scope"].isin(["pooled", "dataset"])]
    strengths = {
        "importance": importance.set_index(["dataset", "feature"])["mean"],
        "correlation": own.set_index(["group", "feature"])["pearson"].abs(),
    }
    reasons: dict[str, list[str]] = {}
    for measure, strength in strengths.items():
        for dataset, part in strength[strength > 0].groupby(level=0, sort=False):
            for _, feature in part.nlargest(_LEADING_POOLED if dataset == POOLED else _LEADING_IN_DATASET).index:
                reasons.setdefault(feature, []).append(f"{measure} {_place(dataset)}")
    return dict(sorted(reasons.items(), key=lambda item: -strengths["importance"][POOLED, item[0]]))


def write_cards(leading: dict[str, list[str]], tables: dict[str, pd.DataFrame]) -> list[Card]:
    own, meaning = _with_target(tables["correlations"]), tables.get("meaning", pd.DataFrame())
    relied_on, cards = _relied_on(tables["spatial_importance"], tables["skill"]), []
    for feature, reasons in leading.items():
        tests = own[own["feature"] == feature].set_index("dataset")
        used_in = list(relied_on.loc[relied_on["feature"] == feature, "dataset"])
        reach, where, holds = _reach(tests, tests["significant"] | tests.index.isin(used_in))
        sentences = [_link(tests, "the target")]
        if used_in:
            sentences.append(f"On held-out ground, the forest relies on it {listed(map(_place, used_in))}.")
        tracks = _tracks(meaning[meaning["feature"] == feature]) if feature in set(meaning.get("feature", [])) else []
        cards.append(
            Card(feature, listed(reasons), reach, ", ".join(where), " ".join([*sentences, holds]).strip(), tracks)
        )
    return cards


def _with_target(correlations: pd.DataFrame) -> pd.DataFrame:
    """Pearson's tests in the pooled rows and the datasets, under the names that those of covariates have."""
    own = correlations[correlations["scope"].isin(["pooled", "dataset"])]
    return own.rename(columns={"group": "dataset", "pearson": "r"}).rename(
        columns=lambda name: name.removeprefix("pearson_")
    )


def _relied_on(importance: pd.DataFrame, skill: pd.DataFrame) -> pd.DataFrame:
    """Dimensions that clearly carry a twentieth of the held-out importance of a forest that has skill there."""
    if skill.empty:
        return importance[:0]
    skilled = skill.loc[skill["shown"], "dataset"]
    total = importance["spatial"].clip(lower=0).groupby(importance["dataset"]).transform("sum")
    clear = importance["spatial"] > np.maximum(2 * importance["spatial_error"], _LEAST_SHARE * total)
    return importance[clear & importance["dataset"].isin(skilled)]


def _link(tests: pd.DataFrame, subject: str) -> str:
    """A sentence for each reading, with r from only the groups that it is true of."""
    significant, sentences = tests["significant"], []
    readings = np.select([significant & (tests["r"] > 0), significant, too_few(tests)], [0, 1, 2], 3)
    for reading, r in tests["r"].groupby(readings):
        figures = [f"{value:.2f} {_place(name)}" for name, value in r[:_MOST_QUOTED].items()]
        more = f"; likewise in {len(r) - _MOST_QUOTED:,} more" * (len(r) > _MOST_QUOTED)
        sentences.append(f"{_READINGS[reading]} {subject}: r = {', '.join(figures)}{more}.")
    return " ".join(sentences)


def _place(dataset: str) -> str:
    return "overall" if dataset == POOLED else f"in {dataset}"


def _reach(tests: pd.DataFrame, confirmed: pd.Series) -> tuple[str, list[str], str]:
    """A word for how far a link holds, the datasets that confirm it, and a sentence."""
    local = tests.drop(POOLED)
    where = [name for name in local.index if confirmed[name]]
    absent = local.index[~too_few(local)].difference(where, sort=False)
    signs = np.sign(local["r"][local["significant"]])
    if not confirmed.any():
        return "unconfirmed", [], "It may lead by chance."
    if len(local) < 2:
        return "pooled", where, ""
    if not where and absent.empty:
        return "pooled", where, "In each dataset alone, the samples are too few to tell."
    if not where:
        return "pooled", where, "No single dataset confirms the link, so it may only reflect differences between them."
    if signs.nunique() > 1:
        rises, falls = listed(signs.index[signs > 0]), listed(signs.index[signs < 0])
        return "reversed", where, f"The link is positive in {rises} but negative in {falls}."
    if len(absent):
        return "local", where, f"The link is confirmed in {listed(where)}, and not in {listed(absent)}."
    if len(where) < len(local):
        return (
            "undecided",
            where,
            f"The link is confirmed in {listed(where)}; elsewhere the samples are too few to tell.",
        )
    return "shared", where, "The link holds in every dataset tested."


def _tracks(meaning: pd.DataFrame) -> list[str]:
    """For each domain, the covariate that is strongly and significantly correlated in the most groups."""
    strong = meaning[meaning["significant"] & (meaning["r"].abs() >= STRONG)]
    if strong.empty and len(undecided := meaning.loc[too_few(meaning), "covariate"].unique()):
        return [f"The samples are too few to tell whether it tracks {listed(undecided)}."]
    if strong.empty:
        return [f"No covariate is significantly correlated with it at |r| of {STRONG} or more."]
    support = strong.assign(size=strong["r"].abs()).groupby(["domain", "covariate"])["size"].agg(["count", "mean"])
    best = support.sort_values(["count", "mean"], ascending=False).reset_index().drop_duplicates("domain")
    sentences = []
    for domain, covariate in zip(best["domain"], best["covariate"], strict=True):
        tests = meaning[meaning["covariate"] == covariate].set_index("dataset")
        link = _link(tests, covariate if domain == "other" else f"{covariate} ({domain})")
        sentences.append(f"{link} {_reach(tests, tests['significant'])[2]}".strip())
    return sentences


class Findings(NamedTuple):
    skilled: bool
    sentences: list[str]


def findings(tables: dict[str, pd.DataFrame], data: Observations) -> Findings:
    r2 = tables["scores"].query("dataset == @POOLED").set_index("scheme")["r2"].dropna()
    pooled = _with_target(tables["correlations"]).query("dataset == @POOLED")
    undecided, skilled = too_few(pooled).sum(), False
    if "spatial" not in r2:
        sentences = ["No ground could be held out, so it is unknown whether the embeddings predict the target."]
    else:
        skill = tables["skill"].set_index("dataset").loc[POOLED]
        if skilled := bool(skill["shown"]):
            verdict = "The embeddings predict part of the target"
        # A forest of few rows fails for certain, even where there is something to learn.
        elif undecided or not skill["ruled_out"]:
            verdict = "The samples are too few to tell whether the embeddings predict the target"
        else:
            verdict = "The embeddings show little or no skill"
        mean = "the geometric mean" if data.in_logs else "the average"
        sentences = [
            f"{verdict} on held-out ground: R² {r2['spatial']:.2f}.",
            f"There the forest's RMSE{' in logarithms' * data.in_logs} is {abs(skill['gain']):.0%} "
            f"{'below' if skill['gain'] > 0 else 'above'} that of "
            f"{f'{mean} of the samples' if data.depth is None else 'a line through depth'}.",
        ]
    if "out_of_bag" in r2:
        sentences.append(f"Out of bag, where a row's neighbours are in the training set, R² is {r2['out_of_bag']:.2f}.")
    first = tables["importance"].query("dataset == @POOLED and mean > 0").nlargest(3, "mean")["feature"]
    chance = ", perhaps by chance" * (len(first) > 0 and not skilled)
    sentences += [
        f"Most important to the forest{chance}: {listed(first) or 'none'}.",
        f"Allowing for spatial autocorrelation, {pooled['significant'].sum()} of {len(pooled)} dimensions are "
        f"significantly correlated with the target; the usual test finds "
        f"{(pooled['p_adjusted'] < FALSE_DISCOVERY_RATE).sum()}.",
    ]
    if undecided:
        sentences.append(f"For {undecided} of the rest, the independent samples are too few to tell.")
    if len(tables["importance_ranks"]):
        shared, unsure = (
            listed(tables["leading"].query(f"reach == '{reach}'")["feature"]) for reach in ("shared", "undecided")
        )
        sentences.append(f"Leading dimensions confirmed in every dataset tested: {shared or 'none'}.")
        sentences += [f"For {unsure}, some datasets' samples are too few to tell."] * bool(unsure)
    if len(tables["transfer"]):
        span = dict.fromkeys(f"{value:.2f}" for value in tables["transfer"]["r2"].agg(["min", "max"]))
        sentences.append(f"In a dataset that the forest has not seen, R² is {' to '.join(span)}.")
    return Findings(skilled, sentences)
