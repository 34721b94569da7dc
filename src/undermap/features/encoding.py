"""From predictor values to the standardised features that learners and dissimilarity share."""

from dataclasses import dataclass

import numpy as np

from undermap.core.arrays import Array, Floats
from undermap.features.predictors import Values
from undermap.features.recipe import Recipe
from undermap.features.sites import Sites
from undermap.sources.aspect import east_and_north, is_aspect


@dataclass(frozen=True)
class Encoding:
    """Embeddings, then covariates (a class is one indicator each, aspect a sine and a cosine), then any depth."""

    n_classes: list[int]  # for each covariate; zero if it is a number
    circular: list[bool]
    means: Floats
    deviations: Floats

    @classmethod
    def fit(cls, values: Values, recipe: Recipe, depth: Floats | None = None) -> Encoding:
        n_classes = [len(recipe.categories.get(name, ())) for name in recipe.covariates]
        circular = [is_aspect(name) for name in recipe.covariates]
        columns = _expand(values.covariates, n_classes, circular, depth)
        blocks = (values.embeddings, columns)
        means = np.concatenate([block.mean(axis=0, dtype=np.float64) for block in blocks])
        deviations = np.concatenate([[column.std(ddof=1, dtype=np.float64) for column in block.T] for block in blocks])
        # Standardised, a rare class would be farther from the rest than any two embeddings are.
        widths = [count or 1 + turns for count, turns in zip(n_classes, circular, strict=True)]
        indicators = recipe.n_embedding + np.flatnonzero(np.repeat(n_classes, widths))
        deviations[indicators] = 1.0
        constant = deviations <= 1e-6 * np.abs(means) + 1e-30
        return cls(n_classes, circular, means.astype(np.float32), np.where(constant, 1, deviations).astype(np.float32))

    def sites(self, values: Values, xyz: Floats, depth: Floats | None = None) -> Sites:
        n_embedding = values.embeddings.shape[1]
        columns = _expand(values.covariates, self.n_classes, self.circular, depth)
        features = np.empty_like(values.embeddings, shape=(len(xyz), len(self.means)), dtype=np.float32)
        np.subtract(values.embeddings, self.means[:n_embedding], out=features[:, :n_embedding])
        np.subtract(columns, self.means[n_embedding:], out=features[:, n_embedding:])
        features /= self.deviations
        return Sites(features, n_embedding, xyz, depth, self.deviations[:n_embedding])


def surface_features(sites: Sites) -> Floats:
    """The features that dissimilarity compares. Depth has a rule of its own."""
    return sites.features if sites.depth is None else sites.features[:, :-1]


def _expand(covariates: Floats, n_classes: list[int], circular: list[bool], depth: Floats | None) -> Floats:
    columns: list[Array] = [np.empty((len(covariates), 0))]
    for values, count, turns in zip(covariates.T, n_classes, circular, strict=True):
        if count:
            columns.append(values[:, None] == np.arange(count))
        elif turns:
            columns += east_and_north(values)
        else:
            columns.append(values)
    return np.column_stack(columns if depth is None else [*columns, depth]).astype(np.float32)
