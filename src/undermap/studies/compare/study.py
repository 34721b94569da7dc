"""What every entry of a comparison shares: the rows, their folds, the rows that are scored, and the features."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shapely

from undermap.core.arrays import Array, Flags, Floats, Ints
from undermap.core.embedding import EMBEDDING
from undermap.core.errors import InputError
from undermap.features.encoding import Encoding
from undermap.features.overlay import Overlay
from undermap.features.predictors import Values
from undermap.features.recipe import Recipe
from undermap.features.selection import Inputs
from undermap.geo.globe import WGS84, place_numbers, reproject, to_xyz
from undermap.geo.region import Region
from undermap.learners.estimator import Method, Training
from undermap.model.fitting import Conventions, method_for, training_of, within_bounds
from undermap.options import CompareOptions, FitOptions, as_list
from undermap.sources.rasters import RasterSource
from undermap.sources.regions import open_region
from undermap.sources.vectors import VECTOR_SUFFIXES, read_shapes
from undermap.tables.samples import Samples
from undermap.validation.assessment import RuleOfThumb
from undermap.validation.folds import FOLDS, make_folds, spatial_blocks
from undermap.validation.held_out import trend_only
from undermap.validation.skill import Gain, blocks_for_tests, gain_over

EMBEDDINGS, COVARIATES, POSITION = "embeddings", "covariates", "position"
FEWEST_SCORED = 5
# Enough for the states of a country. More groups are dealt into the usual number of folds.
MOST_GROUPS_LEFT_OUT = 60
_SELECTION = re.compile(
    rf"(?P<file>.+?(?:{'|'.join(map(re.escape, VECTOR_SUFFIXES))}))(?::(?P<field>[^=]+)(?:=(?P<value>.*))?)?", re.I
)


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


@dataclass(frozen=True)
class Comparison:
    overlay: Overlay
    encoding: Encoding
    training: Training  # with every feature
    method: Method
    region: Region
    groups: Ints | None  # those that the group scheme leaves out
    scored: Flags  # in the subset, and on every reference map
    area: str  # what to call those rows
    references: dict[str, Floats]
    notes: tuple[str, ...]

    @classmethod
    def of(cls, inputs: Inputs, options: CompareOptions, preset: Conventions) -> Comparison:
        """Polygons give groups to the group scheme alone. A column's groups stay together in every scheme."""
        overlay, region, polygons = inputs.overlay(), inputs.region, _polygons(options)
        method = method_for(FitOptions(options.samples, transform=options.transform, seed=options.seed), preset)
        samples, (encoding, training) = overlay.samples, training_of(overlay)
        method = within_bounds(method, samples)
        groups, notes = training.groups, []
        if polygons is not None:
            labels, outside = _groups_from_polygons(polygons, samples)
            groups = pd.factorize(labels)[0]
            notes += [f"{outside:,} samples lie outside every polygon of --group and join the nearest."] * (outside > 0)
        references = _reference_values(options.reference, samples, positive=method.statistic == "median")
        limits = {name: np.isfinite(values) for name, values in references.items()}
        if options.subset is not None:
            inside, label = _in_subset(options.subset, samples)
            limits = {label: inside} | limits
        scored = np.all([np.ones(len(samples), dtype=bool), *limits.values()], axis=0)
        area = " within ".join(name for name, inside in limits.items() if not inside.all()) or "all"
        if scored.sum() < FEWEST_SCORED:
            raise InputError(
                f"Only {scored.sum()} of the {len(samples):,} samples lie in {area}, and scoring needs "
                f"{FEWEST_SCORED}. Check that --subset and --reference cover the samples."
            )
        return cls(overlay, encoding, training, method, region, groups, scored, area, references, tuple(notes))

    @property
    def ranked_by(self) -> str:
        """A median is the best guess in logarithms, so it is judged in them."""
        return "rmse_log" if self.method.statistic == "median" and self.method.transform == "log" else "rmse"

    @property
    def has_depths(self) -> bool:
        depth = self.training.sites.depth
        return depth is not None and bool(np.ptp(depth))

    def judged(self, values: Floats) -> Floats:
        return values if self.ranked_by == "rmse" else np.log10(np.maximum(values, np.finfo(np.float32).tiny))

    def noting(self, note: str) -> Comparison:
        return replace(self, notes=(*self.notes, note))

    def with_rule(self, rule: RuleOfThumb | str | None, rows: Flags | slice) -> tuple[Comparison, dict[str, Floats]]:
        """A property's rule of thumb as a rival, if it has a value at each of ``rows``; else a note of why not."""
        if not isinstance(rule, RuleOfThumb):
            return self.noting(rule) if rule else self, {}
        name = rule.key.replace("_", " ")
        if missing := np.isnan(rule.values[rows]).sum():
            cause = f"{missing:,} samples lie off {rule.needs}. Give {rule.needs} as --subset too"
            return self.noting(f"The {name} was not scored: {cause}."), {}
        return self, {f"{name} ({rule.regime})": rule.values}

    def seen_through(self, features: FeatureSet) -> Training:
        return features.of(self.training, self.encoding, self.overlay.predictors.recipe)

    def folds(self, scheme: str) -> Ints:
        groups, n_folds = self._groups(scheme), FOLDS
        if scheme == "group" and groups is not None and groups.max() < MOST_GROUPS_LEFT_OUT:
            n_folds = MOST_GROUPS_LEFT_OUT
        region_xyz = to_xyz(self.region.spread.lon, self.region.spread.lat)
        xyz, seed = self.training.sites.xyz, self.method.seed
        return make_folds(scheme, xyz, region_xyz=region_xyz, groups=groups, seed=seed, n_folds=n_folds)

    def scheme_run(self, scheme: str, folds: Ints) -> str:
        """Matched folds fall back to the random ones."""
        return "random" if scheme == "matched" and np.array_equal(folds, self.folds("random")) else scheme

    def clusters(self, scheme: str, rows: Flags, divide: Callable[..., Ints] = spatial_blocks) -> Ints:
        """For each of ``rows``, the block of ground whose errors count as one observation."""
        xyz, groups = self.training.sites.xyz[rows], self._groups(scheme)
        if place_numbers(xyz).max() == 0:
            return np.zeros(len(xyz), dtype=np.int64)
        several = groups is not None and len(np.unique(groups[rows])) >= FEWEST_SCORED
        return divide(xyz, groups=groups[rows] if several and groups is not None else None)

    def skill(self, predicted: Floats, scheme: str, folds: Ints) -> Gain:
        """Of held-out predictions of the scored rows."""
        y, rows = self.judged(self.training.y), self.scored
        simplest, blocks = (
            trend_only(y, self.training.sites.depth, folds),
            self.clusters(scheme, rows, blocks_for_tests),
        )
        return gain_over(simplest[rows], self.judged(predicted), y[rows], blocks)

    def _groups(self, scheme: str) -> Ints | None:
        return self.groups if scheme == "group" else self.training.groups


def for_the_table(options: CompareOptions) -> CompareOptions:
    """Without a ``--group`` of polygons, which the table's reader would take for a column."""
    return replace(options, group=None) if _polygons(options) else options


def _polygons(options: CompareOptions) -> str | None:
    return str(options.group) if _SELECTION.fullmatch(str(options.group)) else None


def _groups_from_polygons(given: str | Path, samples: Samples) -> tuple[Array, int]:
    """Each sample's value of ``FILE[:FIELD]``, and how many samples lie outside and so take the nearest polygon's."""
    shapes, field = _selected(str(given))
    labels = (shapes.index if field is None else shapes[field]).astype(str).to_numpy()
    points = shapely.points(*reproject(samples.lon, samples.lat, WGS84, shapes.crs.to_wkt()))
    tree, found = shapely.STRtree(shapes.geometry.to_numpy()), np.full(len(points), -1)
    polygons, inside = shapely.STRtree(points).query(tree.geometries, predicate="intersects")
    found[inside[::-1]] = polygons[::-1]  # the first polygon wins
    outside = found < 0
    if outside.all():
        raise InputError(f"No sample lies in a polygon of {given}. Give --group polygons that cover the samples.")
    found[outside] = tree.nearest(points[outside])
    return labels[found], int(outside.sum())


def _in_subset(given: Any, samples: Samples) -> tuple[Flags, str]:
    """Which samples lie in a region, or in the polygons of ``FILE:FIELD=VALUE``; and what to call that area."""
    selection = _SELECTION.fullmatch(given) if isinstance(given, str) else None
    if selection and selection["field"] and selection["value"] is None:
        raise InputError(f"--subset {given} names a field but no value. Write FILE:FIELD=VALUE.")
    chosen = selection["value"] if selection else None
    try:
        region = open_region(_selected(given)[0] if chosen else given)
    except InputError as error:
        raise InputError(str(error).replace("--region", "--subset")) from None
    return region.contains(samples.lon, samples.lat), chosen or region.label


def _reference_values(given: Any, samples: Samples, *, positive: bool) -> dict[str, Floats]:
    """Each existing map's cell under each sample. A map of a ``positive`` quantity has no value where it has zero."""
    maps: dict[str, Floats] = {}
    for path in [Path(given)] if isinstance(given, str) and Path(given).exists() else map(Path, as_list(given)):
        values = RasterSource(path, "continuous").first_band(samples.lon, samples.lat).astype(np.float64)
        maps[str(path) if path.name in maps else path.name] = np.where(positive & (values <= 0), np.nan, values)
    return maps


def _selected(given: str) -> tuple[Any, str | None]:
    selection = _SELECTION.fullmatch(given)
    assert selection is not None
    file, field, value = selection.groups()
    shapes = read_shapes(file)
    if field is None:
        return shapes, None
    if field not in shapes.columns:
        fields = ", ".join(map(str, shapes.columns.drop(shapes.geometry.name)))
        raise InputError(f"{file} has no field {field!r}. Choose one of: {fields}.")
    labels = shapes[field].dropna().astype(str)
    kept = labels if value is None else labels[labels.str.casefold() == value.casefold()]
    if kept.empty:
        examples = ", ".join(labels.drop_duplicates().head(5)) or "none"
        raise InputError(f"No polygon of {file} has {field} = {value or 'any value'}. Its values include: {examples}.")
    return shapes.loc[kept.index], field
