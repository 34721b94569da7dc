"""The leading dimensions, and what the tables allow one to say about each."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from undermap.analysis.explain.groups import POOLED, listed

STRONG = 0.3  # the least |r| with a covariate that is worth naming
_LEADING_POOLED, _LEADING_IN_DATASET = 5, 2
_LEAST_SHARE = 0.05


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
                reasons.setdefault(feature, []).append(measure if dataset == POOLED else f"{measure} in {dataset}")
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
        sentences = [f"{_link(tests, tests['significant'], 'the target')}."]
        if used_in:
            places = listed("the pooled rows" if name == POOLED else name for name in used_in)
            sentences.append(f"On held-out ground, the forest relies on it in {places}.")
        tracks = _tracks(meaning[meaning["feature"] == feature]) if len(meaning) else []
        cards.append(
            Card(feature, listed(reasons), reach, ", ".join(where), " ".join([*sentences, holds]).strip(), tracks)
        )
    return cards


def _relied_on(importance: pd.DataFrame, scores: pd.DataFrame) -> pd.DataFrame:
    """Dimensions that clearly carry a twentieth of the held-out importance of a forest that beats the mean there."""
    if "spatial" not in importance:
        return importance[:0]
    skilled = scores.loc[(scores["scheme"] == "spatial") & (scores["r2"] > 0), "dataset"]
    total = importance["spatial"].clip(lower=0).groupby(importance["dataset"]).transform("sum")
    clear = importance["spatial"] > np.maximum(2 * importance["spatial_error"], _LEAST_SHARE * total)
    return importance[clear & importance["dataset"].isin(skilled)]


def _link(tests: pd.DataFrame, confirmed: pd.Series, subject: str) -> str:
    """The pooled correlation if it is confirmed, else the strongest that is."""
    if not confirmed.any():
        return f"No significant correlation with {subject} (r = {tests['r'][POOLED]:.2f})"
    name = POOLED if confirmed[POOLED] else tests["r"][confirmed].abs().idxmax()
    r, where = tests["r"][name], "" if name == POOLED else f" in {name}"
    return f"{'Rises' if r > 0 else 'Falls'} with {subject}{where} (r = {r:.2f})"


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
        return "pooled", where, "No single dataset confirms this: it may only reflect differences between them."
    if signs.nunique() > 1:
        rises, falls = listed(signs.index[signs > 0]), listed(signs.index[signs < 0])
        return "reversed", where, f"The sign changes: positive in {rises}, negative in {falls}."
    if len(where) < len(local):
        others = listed(name for name in local.index if name not in where)
        return "local", where, f"This holds in {listed(where)}, but is not confirmed in {others}."
    against = " Within them the sign is opposite to the pooled one." * bool((signs * tests["r"][POOLED] < 0).any())
    return "shared", where, f"This holds in every dataset tested ({listed(where)}).{against}"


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
        link = _link(tests, tests["significant"] & (tests["r"].abs() >= STRONG), covariate)
        sentences.append(
            f"{domain.capitalize()}: {link[0].lower()}{link[1:]}. {_reach(tests, tests['significant'])[2]}".strip()
        )
    return sentences
