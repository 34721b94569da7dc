"""The study in a few sentences."""

from typing import NamedTuple

import pandas as pd

from undermap.studies.explain.cards import LEAST_SKILL
from undermap.studies.explain.groups import POOLED, listed
from undermap.studies.explain.significance import FALSE_DISCOVERY_RATE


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
