"""The study in words: its findings, and what the tables allow one to say about each leading dimension."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from undermap.studies.explain.groups import POOLED, listed
from undermap.studies.explain.significance import FALSE_DISCOVERY_RATE

STRONG = 0.3  # the least |r| with a covariate that is worth naming
LEAST_SKILL = 0.1  # below this held-out R², importances mean little
_LEADING_POOLED, _LEADING_IN_DATASET = 5, 2
_LEAST_SHARE = 0.05
_MOST_QUOTED = 4
_DIRECTIONS = {
    frozenset(): "No significant correlation with",
    frozenset({1}): "Rises with",
    frozenset({-1}): "Falls with",
    frozenset({1, -1}): "Goes both ways with",
}


class Card(NamedTuple):
    feature: str
    leads_by: str
    reach: str  # shared, local, reversed, pooled or unconfirmed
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
    correlations, meaning = tables["correlations"], tables.get("meaning", pd.DataFrame())
    own = correlations[correlations["scope"].isin(["pooled", "dataset"])]
    own = own.rename(columns={"group": "dataset", "pearson": "r", "pearson_significant": "significant"})
    relied_on, cards = _relied_on(tables["spatial_importance"], tables["scores"]), []
    for feature, reasons in leading.items():
        tests = own[own["feature"] == feature].set_index("dataset")
        used_in = list(relied_on.loc[relied_on["feature"] == feature, "dataset"])
        reach, where, holds = _reach(tests, tests["significant"] | tests.index.isin(used_in))
        sentences = [_link(tests, "the target")]
        if used_in:
            sentences.append(f"On held-out ground, the forest relies on it {listed(map(_place, used_in))}.")
        tracks = _tracks(meaning[meaning["feature"] == feature]) if len(meaning) else []
        cards.append(
            Card(feature, listed(reasons), reach, ", ".join(where), " ".join([*sentences, holds]).strip(), tracks)
        )
    return cards


def _relied_on(importance: pd.DataFrame, scores: pd.DataFrame) -> pd.DataFrame:
    """Dimensions that clearly carry a twentieth of the held-out importance of a forest that has skill there."""
    if "spatial" not in importance:
        return importance[:0]
    skilled = scores.loc[(scores["scheme"] == "spatial") & (scores["r2"] >= LEAST_SKILL), "dataset"]
    total = importance["spatial"].clip(lower=0).groupby(importance["dataset"]).transform("sum")
    clear = importance["spatial"] > np.maximum(2 * importance["spatial_error"], _LEAST_SHARE * total)
    return importance[clear & importance["dataset"].isin(skilled)]


def _link(tests: pd.DataFrame, subject: str) -> str:
    """The direction that the significant correlations show, and r for the pooled rows and the largest datasets."""
    signs = frozenset(np.sign(tests["r"][tests["significant"]]))
    figures = (f"{r:.2f} {_place(name)}" for name, r in tests["r"][: _MOST_QUOTED + 1].items())
    return f"{_DIRECTIONS[signs]} {subject}: r = {', '.join(figures)}."


def _place(dataset: str) -> str:
    return "overall" if dataset == POOLED else f"in {dataset}"


def _reach(tests: pd.DataFrame, confirmed: pd.Series) -> tuple[str, list[str], str]:
    """A word for how far a link holds, the datasets that confirm it, and a sentence."""
    local = tests.drop(POOLED)
    where = [name for name in local.index if confirmed[name]]
    signs = np.sign(local["r"][local["significant"]])
    if not confirmed.any():
        return "unconfirmed", [], "It may lead by chance."
    if len(local) < 2:
        return "pooled", where, ""
    if not where:
        return "pooled", where, "No single dataset confirms the link, so it may only reflect differences between them."
    if signs.nunique() > 1:
        rises, falls = listed(signs.index[signs > 0]), listed(signs.index[signs < 0])
        return "reversed", where, f"The link is positive in {rises} but negative in {falls}."
    if len(where) < len(local):
        return "local", where, f"The link is confirmed only in {listed(where)}."
    return "shared", where, "The link holds in every dataset tested."


def _tracks(meaning: pd.DataFrame) -> list[str]:
    """For each domain, the covariate that is strongly and significantly correlated in the most groups."""
    strong = meaning[meaning["significant"] & (meaning["r"].abs() >= STRONG)]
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


def findings(tables: dict[str, pd.DataFrame]) -> Findings:
    scores = tables["scores"]
    r2 = scores[scores["dataset"] == POOLED].set_index("scheme")["r2"].dropna()
    skilled = bool(r2.get("spatial", 0) >= LEAST_SKILL)
    if "spatial" not in r2:
        sentences = ["No ground could be held out, so it is unknown whether the embeddings predict the target."]
    else:
        verdict = "predict part of the target" if skilled else "show little or no skill"
        advice = "" if skilled else " Read the rankings with care."
        sentences = [f"The embeddings {verdict} on held-out ground: R² {r2['spatial']:.2f}.{advice}"]
    if "out_of_bag" in r2:
        sentences.append(f"Out of bag, where a row's neighbours are in the training set, R² is {r2['out_of_bag']:.2f}.")
    importance, correlations = tables["importance"], tables["correlations"]
    pooled = correlations[correlations["scope"] == "pooled"]
    usual = (pooled["pearson_p_adjusted"] < FALSE_DISCOVERY_RATE).sum()
    first = importance[(importance["dataset"] == POOLED) & (importance["mean"] > 0)].nlargest(3, "mean")["feature"]
    sentences += [
        f"Most important to the forest: {listed(first) or 'none'}.",
        f"Allowing for spatial autocorrelation, {pooled['pearson_significant'].sum()} of {len(pooled)} dimensions are "
        f"significantly correlated with the target; the usual test finds {usual}.",
    ]
    if "importance_ranks" in tables:
        shared = tables["leading"].query("reach == 'shared'")["feature"]
        sentences.append(f"Leading dimensions that hold in every dataset: {listed(shared) or 'none'}.")
    if "transfer" in tables:
        lowest, highest = tables["transfer"]["r2"].agg(["min", "max"])
        sentences.append(f"In a dataset that the forest has not seen, R² runs from {lowest:.2f} to {highest:.2f}.")
    return Findings(skilled, sentences)
