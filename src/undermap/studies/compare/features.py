"""Sets of predictors, each a choice of columns from the features of all."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from undermap.core.arrays import Ints
from undermap.core.embedding import EMBEDDING
from undermap.core.errors import InputError
from undermap.features.encoding import Encoding
from undermap.features.overlay import Overlay
from undermap.features.predictors import Values
from undermap.features.recipe import Recipe
from undermap.learners.estimator import Training
from undermap.options import as_list

EMBEDDINGS, COVARIATES, POSITION = "embeddings", "covariates", "position"


@dataclass(frozen=True)
class FeatureSet:
    """Depth, where there is any, is in every set. An empty set leaves kriging the positions alone."""

    label: str
    scales: tuple[int, ...]  # positions in the recipe's list
    covariates: tuple[str, ...]

    @property
    def is_empty(self) -> bool:
        return not (self.scales or self.covariates)

    def can_be_saved(self, recipe: Recipe) -> bool:
        return len(self.scales) * EMBEDDING.width == recipe.n_embedding

    def of(self, training: Training, encoding: Encoding, recipe: Recipe) -> Training:
        columns, n_embedding = self._columns(encoding, recipe), len(self.scales) * EMBEDDING.width
        features, spreads = training.sites.features.take(columns, axis=1), encoding.deviations[columns[:n_embedding]]
        sites = replace(training.sites, features=features, n_embedding=n_embedding, embedding_spreads=spreads)
        return replace(training, sites=sites)

    def narrowed(self, overlay: Overlay) -> Overlay:
        """The same samples, as if only this set's covariates had been asked for."""
        predictors, recipe = overlay.predictors, overlay.predictors.recipe
        kept = [name for name in recipe.covariates if name in self.covariates]
        described = [
            source | {"names": names}
            for source in recipe.covariate_sources
            if (names := [name for name in source["names"] if name in kept])
        ]
        categories = {name: classes for name, classes in recipe.categories.items() if name in kept}
        predictors = replace(
            predictors,
            recipe=replace(recipe, covariates=kept, categories=categories, covariate_sources=described),
            covariate_sources=[source for source in predictors.covariate_sources if set(source.names) & set(kept)],
        )
        covariates = overlay.values.covariates[:, np.isin(recipe.covariates, kept)]
        return Overlay(overlay.samples, Values(overlay.embeddings, covariates), predictors)

    def _columns(self, encoding: Encoding, recipe: Recipe) -> Ints:
        chosen = np.ones(len(encoding.means), dtype=bool)
        chosen[: recipe.n_embedding] = np.isin(np.arange(recipe.n_embedding) // EMBEDDING.width, self.scales)
        start = recipe.n_embedding
        for name, classes, circular in zip(recipe.covariates, encoding.n_classes, encoding.circular, strict=True):
            width = classes or 1 + circular
            chosen[start : start + width], start = name in self.covariates, start + width
        return np.flatnonzero(chosen)


def feature_sets(given: Any, recipe: Recipe) -> list[FeatureSet]:
    """The sets of ``--features``, such as ``embeddings,embeddings+slope``; or those that tell what each part adds."""
    every_scale = tuple(range(recipe.n_embedding // EMBEDDING.width))
    by_scale = {f"{EMBEDDINGS}_{scale:.0f}m": (number,) for number, scale in enumerate(recipe.scales)}
    parts = {name: FeatureSet(name, (), (name,)) for name in recipe.covariates}
    parts |= {name: FeatureSet(name, scales, ()) for name, scales in (by_scale | {EMBEDDINGS: every_scale}).items()}
    parts[POSITION] = FeatureSet(POSITION, (), ())
    usual = [EMBEDDINGS, *(by_scale if len(by_scale) > 1 else []), POSITION]
    if recipe.covariates:
        parts[COVARIATES] = FeatureSet(COVARIATES, (), tuple(recipe.covariates))
        usual = [f"{EMBEDDINGS}+{COVARIATES}", *usual[:-1], COVARIATES, POSITION]
    return [_parse(label, parts) for label in dict.fromkeys(map(str, as_list(given) or usual))]


def _parse(label: str, parts: dict[str, FeatureSet]) -> FeatureSet:
    names = [label] if label in parts else re.split(r"\s*\+\s*", label)
    if unknown := [name for name in names if name not in parts]:
        raise InputError(
            f"--features has {unknown[0]!r}, which is not one of: {', '.join(parts)}. Join these with +, and name any "
            "further predictor in --covariates or --categorical first."
        )
    scales = sorted({scale for name in names for scale in parts[name].scales})
    covariates = dict.fromkeys(covariate for name in names for covariate in parts[name].covariates)
    return FeatureSet(label, tuple(scales), tuple(covariates))
