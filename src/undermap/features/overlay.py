"""The overlay of samples on their predictors, which leaves out the samples that have none."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from undermap.core.arrays import Flags, Floats
from undermap.core.errors import InputError
from undermap.features.predictors import Predictors, Values, check_agreement, has_values
from undermap.tables.samples import Samples

NO_EMBEDDING = "no embedding at this place"
# A source replaces a table's own embeddings when it covers this share of the rows that have them.
_COVERS = 0.8


@dataclass(frozen=True)
class Overlay:
    samples: Samples
    values: Values
    predictors: Predictors

    @property
    def embeddings(self) -> Floats:
        return self.values.embeddings

    def where(self, kept: Flags, reason: str) -> Overlay:
        return replace(self, samples=self.samples.without(~kept, reason), values=self.values.take(kept))

    def covariate_table(self) -> pd.DataFrame:
        """One row a kept sample; a categorical covariate is a pandas category."""
        recipe = self.predictors.recipe
        table = pd.DataFrame(self.values.covariates, columns=recipe.covariates)
        for name, classes in recipe.categories.items():
            table[name] = pd.Categorical.from_codes(table[name].fillna(-1).astype(int), classes)
        return table


def overlay_of(
    samples: Samples, predictors: Predictors, *, learning: bool = True, need_covariates: bool = True
) -> Overlay:
    """Read each sample's predictors. While ``learning``, the recipe takes its classes and sources from what is read."""
    samples, embeddings, afresh = _embeddings(samples, predictors, learning=learning)
    missing = ~has_values(embeddings)
    samples, embeddings = samples.without(missing, NO_EMBEDDING), embeddings[~missing]
    by_name = predictors.covariates_of(samples)
    if learning:
        recipe = predictors.recipe
        recipe = replace(
            recipe,
            categories={name: sorted(set(map(str, by_name[name])) - {""}) for name in recipe.categories},
            covariate_sources=[{**s.describe(), "names": list(s.names)} for s in predictors.covariate_sources],
            routes=[source.describe() for source in predictors.embedding_sources if afresh],
        )
        if predictors.embedding_sources and not afresh:
            # Only a table that states its scales can have several, and the model must know how many it takes.
            stated = (samples.embedding_origin or {}).get("scales", [])
            recipe = replace(recipe, source=None, scales=stated if len(stated) > 1 else [])
        predictors = replace(predictors, recipe=recipe)
    overlay = Overlay(samples, Values(embeddings, predictors.encode_covariates(by_name, len(samples))), predictors)
    for column, name in enumerate(predictors.recipe.covariates if need_covariates else []):
        if not (known := np.isfinite(overlay.values.covariates[:, column])).all():
            overlay = overlay.where(known, f"no value for the covariate {name}")
    return overlay


def _embeddings(samples: Samples, predictors: Predictors, *, learning: bool) -> tuple[Samples, Floats, bool]:
    own = samples.embeddings
    if not predictors.embedding_sources:
        assert own is not None
        return samples, own, False
    read = predictors.embeddings_at(samples.lon, samples.lat, samples.year)
    covered, source = has_values(read), str(predictors.recipe.source)
    if own is not None and own.shape == read.shape and learning:
        if covered.sum() < _COVERS * has_values(own).sum():
            check_agreement(own, read, np.nanstd(own, axis=0), source)
            note = (
                f"{source} covers only {covered.sum():,} samples, so the model learns from the table's own embeddings."
            )
            return samples.noting(note), own, False
        samples = samples.noting("The embeddings were read afresh from the source, in place of the table's own.")
    if len(covered) and covered.mean() < 0.5:
        _refuse_swapped(samples, predictors, covered.mean())
    return samples, read, True


def _refuse_swapped(samples: Samples, predictors: Predictors, covered_share: float) -> None:
    tried = np.unique(np.linspace(0, len(samples) - 1, 12).astype(int))
    if np.abs(samples.lon).max() > 90:
        return
    swapped = has_values(predictors.embeddings_at(samples.lat[tried], samples.lon[tried]))
    if swapped.mean() > covered_share + 0.5:
        raise InputError(
            f"In {samples.name}, latitude and longitude look swapped: {1 - covered_share:.0%} of the rows have no "
            f"embedding as they stand (the first is at longitude {samples.lon[0]:g}, latitude {samples.lat[0]:g}), but "
            "would the other way round. Swap the two headers, or name the longitudes with --x and the latitudes "
            "with --y."
        )
