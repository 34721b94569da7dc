"""The whole study, as tables."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from undermap.core.errors import InputError
from undermap.studies.explain.cards import Card, Findings, findings, leading_dimensions, write_cards
from undermap.studies.explain.correlations import across_groups, against_pooled, correlation_table, covariate_tables
from undermap.studies.explain.groups import (
    FEWEST_ROWS,
    POOLED,
    Group,
    Observations,
    count_strata,
    describe_target,
    labelled_groups,
    stacked,
    usable,
    varies,
)
from undermap.studies.explain.importance import ForestSettings, between_datasets, cluster_dimensions, forest_tables
from undermap.studies.explain.transfer import FEWEST_TO_LEARN, transfer_tables

TABLES = (
    "target",
    "strata",
    "correlations",
    "correlation_rankings",
    "correlation_consistency",
    "scores",
    "bootstrap_scores",
    "importance",
    "spatial_importance",
    "cluster_importance",
    "importance_agreement",
    "importance_ranks",
    "transfer",
    "local_samples",
    "meaning",
    "meaning_stability",
    "covariates",
    "dimensions",
    "leading",
)


@dataclass(frozen=True)
class Explanation:
    tables: dict[str, pd.DataFrame]  # those of ``TABLES`` that the data allow
    findings: Findings
    cards: list[Card]
    notes: list[str]  # what was skipped, and why
    settings: ForestSettings


def run_study(data: Observations, settings: ForestSettings) -> Explanation:
    if not varies(data.X).any():
        raise InputError("Every row has the same embedding, so there is nothing to explain. Choose a finer --scale.")
    notes: list[str] = []
    data = _with_clear_labels(data, notes)
    pooled, every_dataset = Group("pooled", POOLED, np.arange(len(data.y))), labelled_groups("dataset", data.dataset)
    datasets = usable(every_dataset, data.y, FEWEST_ROWS, "analysis", notes)
    strata = usable(labelled_groups("stratum", data.stratum), data.y, FEWEST_ROWS, "correlations", notes)
    correlations = correlation_table(data, [pooled, *datasets, *strata], settings.seed, notes)
    clusters, pairs = cluster_dimensions(data)
    tables = {
        "target": describe_target(data.y, [pooled, *every_dataset]),
        "strata": count_strata(data.stratum, [pooled, *datasets]),
        "correlations": correlations,
        "correlation_rankings": against_pooled(correlations),
        "correlation_consistency": across_groups(correlations),
        "dimensions": pairs,
    }
    modelled = [pooled, *usable(datasets, data.y, FEWEST_TO_LEARN, "forest", notes)]
    forests = [forest_tables(data, group, clusters, settings, notes) for group in modelled]
    tables |= {name: stacked(forest[name] for forest in forests) for name in forests[0]}
    tables |= between_datasets(tables["importance"]) | transfer_tables(data, datasets, settings, notes)
    leading = leading_dimensions(correlations, tables["importance"])
    tables |= covariate_tables(data, list(leading), [pooled, *datasets], notes)
    cards = write_cards(leading, tables)
    tables["leading"] = pd.DataFrame(card._asdict() | {"tracks": " ".join(card.tracks)} for card in cards)
    written = {name: tables[name] for name in TABLES if len(tables[name])}
    return Explanation(written, findings(tables, data), cards, notes, settings)


def _with_clear_labels(data: Observations, notes: list[str]) -> Observations:
    for scope, labels in (("dataset", data.dataset), ("stratum", data.stratum)):
        if labels is not None and (blank := int((labels == "").sum())):
            notes.append(f"Rows with no {scope} ({blank:,}) count in the pooled results, but in no {scope}.")
    if data.dataset is None or POOLED not in data.dataset:
        return data
    notes.append(f"The dataset {POOLED!r} is written '{POOLED} (dataset)', because {POOLED!r} means the pooled rows.")
    return replace(data, dataset=np.where(data.dataset == POOLED, f"{POOLED} (dataset)", data.dataset))
