"""Where to sample: the candidates, and which of them most reduce a map's variance or can audit it."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from undermap.core.arrays import Flags, Floats, Ints
from undermap.core.errors import InputError
from undermap.core.progress import notice
from undermap.core.running import in_parallel
from undermap.features.encoding import Encoding
from undermap.features.overlay import Overlay
from undermap.features.predictors import SPARSE_PLACES, Predictors
from undermap.features.selection import Defaults, select_predictors
from undermap.features.sites import Sites
from undermap.geo.globe import EARTH_RADIUS, SAME_PLACE_METRES, WGS84, arc_length, reproject, wrap_longitude
from undermap.geo.region import Region
from undermap.learners.estimator import Estimator, Training
from undermap.learners.kriging.covariance import Covariance
from undermap.learners.kriging.exact import Conditioned
from undermap.model.domain import for_points, for_region
from undermap.model.model import Model
from undermap.options import InputOptions, SuggestOptions
from undermap.sources.regions import open_region
from undermap.studies.posterior import Posterior, slopes
from undermap.tables.reading import read_samples
from undermap.tables.samples import Samples
from undermap.tables.writing import with_columns

_CANDIDATES, _TARGETS = 4000, 3000
_MOST_LISTED = 8000
_MOST_TRIES = 8_000_000
_ROWS_AT_ONCE = 512
_CLOSEST_METRES = 1.0
_SAYS_NOTHING = 1e12
STRATUM, STRATUM_SHARE = "stratum", "stratum_share"
_MOST_STRATA, _SAMPLES_A_STRATUM = 8, 6


class Survey(NamedTuple):
    model: Model | None  # as calibrated for the region
    n: int
    candidates: Overlay
    targets: Overlay


def open_survey(
    model: Model | None, n: int, given: SuggestOptions, preset: Defaults, rng: np.random.Generator
) -> Survey:
    """The mask narrows the candidates alone. A table of candidates stands for the region if nothing else can."""
    options, points = replace(given.as_group(InputOptions), mask=None), given.points
    if model is None and (options.covariates or options.categorical):
        raise InputError(
            "A first survey covers the embeddings and the ground. Leave out --covariates and --categorical."
        )
    calibrated, candidates, anywhere = model, None, replace(options, region=None)
    if options.region is not None and open_region(options.region).places is not None:
        plain = replace(anywhere, x=None, y=None, crs=None, where=None)
        calibrated, targets = _listed(model, options.region, plain, preset)
        candidates = targets if points is None else _listed(model, points, anywhere, preset)[1]
    else:
        if points is not None:
            calibrated, candidates = _listed(model, points, options, preset)
        if candidates is not None and _stands_for_region(candidates, model, options):
            targets = candidates
        else:
            calibrated, predictors, region = _open_region(model, options, preset)
            diggable = None if candidates else open_region(replace(region, places=None), given.mask)
            targets, drawn = _drawn(region, diggable, predictors, n, rng, yes=options.yes)
            candidates = candidates or drawn
    allowed = open_region(Region("everywhere", ()), given.mask).contains(candidates.samples.lon, candidates.samples.lat)
    if model is not None:
        allowed &= model.ground_distance(candidates.samples.xyz) > SAME_PLACE_METRES
    if allowed.sum() < n:
        raise InputError(
            f"-n asks for {n:,} places, but only {allowed.sum():,} candidates have embeddings, lie in the region and "
            "the mask, and are not sampled already. Choose a smaller -n, or allow more ground."
        )
    if allowed.sum() > _MOST_LISTED:
        notice(f"Choosing among a random {_MOST_LISTED:,} of the {allowed.sum():,} candidates.")
    everywhere = np.ones(len(targets.samples), dtype=bool)
    return Survey(
        calibrated, n, _some(candidates, allowed, _MOST_LISTED, rng), _some(targets, everywhere, _TARGETS, rng)
    )


def _listed(model: Model | None, table: Any, options: InputOptions, preset: Defaults) -> tuple[Model | None, Overlay]:
    if model is not None:
        return for_points(model, table, options, preset, read_depth=False)
    inputs = select_predictors(read_samples(table, None, options, preset), options, preset)
    outside = ~inputs.region.contains(inputs.samples.lon, inputs.samples.lat)
    return None, replace(inputs, samples=inputs.samples.without(outside, "outside the region")).overlay()


def _stands_for_region(candidates: Overlay, model: Model | None, options: InputOptions) -> bool:
    if candidates.predictors.columns:
        return True
    if candidates.predictors.embedding_sources:
        return model is None and options.region is None and candidates.predictors.raster is None
    return options.region is None or model is None or model.recipe.source is None


def _open_region(
    model: Model | None, options: InputOptions, preset: Defaults
) -> tuple[Model | None, Predictors, Region]:
    if model is not None:
        return for_region(model, options)
    if options.region is None and not Path(str(options.embeddings)).exists():
        raise InputError("Give a MODEL, or for a first survey say where: --region, --points or an --embeddings raster.")
    inputs = select_predictors(Samples.at("the region", *np.empty((2, 0))), options, preset)
    return None, inputs.predictors, inputs.region


def _drawn(
    region: Region, diggable: Region | None, predictors: Predictors, n: int, rng: np.random.Generator, *, yes: bool
) -> tuple[Overlay, Overlay]:
    """Random targets in the region, and candidates on the ground that is ``diggable``."""
    wanted = [(region, _TARGETS), *([(diggable, _CANDIDATES)] if diggable else [])]
    if predictors.is_costly(region.spread.square_metres):
        wanted = [(area, max(SPARSE_PLACES // 2, 3 * n)) for area, _ in wanted]
        notice("The region is too large to download whole at this scale, so a few hundred places stand for it.")
    drawn = [_scattered(area, predictors, count, rng) for area, count in wanted]
    # One read serves both sets, which lie in the same blocks.
    places = Samples.at("the region", *np.hstack(drawn))
    predictors.confirm_download(places, yes=yes)
    read = Overlay(places, predictors.at_points(places.lon, places.lat), predictors)
    is_target, complete = np.arange(len(places)) < len(drawn[0][0]), read.values.complete
    if (is_target & complete).sum() < 2:
        raise InputError(f"The region ({region.label}) has no embeddings. Check --region and --embeddings.")
    return read.where(is_target & complete, ""), read.where(~is_target & complete, "")


def _some(places: Overlay, allowed: Flags, most: int, rng: np.random.Generator) -> Overlay:
    return places.where(np.isin(np.arange(len(allowed)), rng.permutation(np.flatnonzero(allowed))[:most]), "")


def _scattered(region: Region, predictors: Predictors, count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Up to ``count`` distinct places, each part of the region as likely as another; on a raster, cell centres."""
    crs, raster = region.equal_area_crs, predictors.raster
    west, south, east, north = region.bounds(crs)
    tries = min(int(2 * count * (east - west) * (north - south) / max(region.spread.square_metres, 1.0)), _MOST_TRIES)
    tries = max(tries, 2 * count)
    lon, lat = reproject(rng.uniform(west, east, tries), rng.uniform(south, north, tries), crs, WGS84)
    inside = np.flatnonzero(np.isfinite(lon))
    inside = inside[region.contains(lon[inside], lat[inside])]
    lon, lat = lon[inside], lat[inside]
    if raster is not None and len(raster.files) == 1:
        grid = raster.files[0].grid
        rows, columns = np.floor(grid.to_cells(lon, lat))
        centres = reproject(*grid.to_map(rows + 0.5, columns + 0.5), grid.crs, WGS84)
        # A region of a few large cells keeps its scattered places, which differ on the ground.
        if len(np.unique(rows + 1j * columns)) >= count / 4:
            lon, lat = centres
    lon, lat = wrap_longitude(lon).round(7), lat.round(7)
    first = np.sort(np.unique(lon + 1j * lat, return_index=True)[1])
    first = first[region.contains(lon[first], lat[first])][:count]
    return lon[first], lat[first]


class Suggestion(NamedTuple):
    table: pd.DataFrame  # by rank
    places: tuple[Floats, Floats]
    errors: Floats | None  # that a model expects at each target, before any new sample


class Choice(NamedTuple):
    rows: Ints  # of the candidates, best first
    gains: Floats  # the share of the RMSE that the places up to each one are expected to remove


def choose(survey: Survey, options: SuggestOptions, depths: tuple[float, ...], rng: np.random.Generator) -> Suggestion:
    """The map matters at all the ``depths``, and a new sample is taken at the deepest."""
    if survey.model is None:
        columns, errors = _first_survey(survey, options, rng), None
    else:
        columns, errors = _for_model(survey, survey.model, options, depths, rng)
    samples, chosen = survey.candidates.samples, columns.index.to_numpy()
    return Suggestion(_table(samples, columns), (samples.lon[chosen], samples.lat[chosen]), errors)


def _first_survey(survey: Survey, options: SuggestOptions, rng: np.random.Generator) -> pd.DataFrame:
    encoding = Encoding.fit(survey.targets.values, survey.targets.predictors.recipe)
    candidates, targets = (
        encoding.sites(part.values, part.samples.xyz) for part in (survey.candidates, survey.targets)
    )
    if options.audit:
        main_axis = np.linalg.svd(targets.embeddings, full_matrices=False)[2][0]
        return stratified(candidates.embeddings @ main_axis, np.ones(len(candidates)), survey.n, rng)
    rows, gains = first_samples(candidates, targets, survey.n, options.spacing)
    return pd.DataFrame({"expected_gain": gains}, index=rows)


def _for_model(
    survey: Survey, model: Model, options: SuggestOptions, depths: tuple[float, ...], rng: np.random.Generator
) -> tuple[pd.DataFrame, Floats]:
    candidates, targets = (
        model.predict(places.values, places.samples.xyz, np.resize(at, len(places.samples)) if depths else None)
        for places, at in ((survey.candidates, depths[-1:]), (survey.targets, depths))
    )
    own, errors = (
        found.spread * slopes(model.estimator.target, found.sites, found.expected) for found in (candidates, targets)
    )
    if options.audit:
        columns = stratified(own, own, survey.n, rng)
    else:
        rows, gains = next_samples(
            model.training,
            model.estimator,
            candidates.sites,
            targets.sites,
            survey.n,
            options.spacing,
            model.method.seed,
        )
        left = np.sqrt(np.mean(errors**2)) * (1 - gains)
        columns = pd.DataFrame({"expected_gain": gains, "expected_rmse": left}, index=rows)
    layers = pd.DataFrame(({"depth_m": depths[-1]} if depths else {}) | candidates.layers())
    return columns.join(layers.astype({"applicable": int})), errors


def _table(samples: Samples, columns: pd.DataFrame) -> pd.DataFrame:
    """The chosen candidates' own rows, by rank, with ``columns``."""
    ranked = columns.assign(rank=np.arange(len(columns)) + 1).sort_index()
    kept = samples.without(~np.isin(np.arange(len(samples)), ranked.index), "not chosen")
    table = with_columns(kept, dict(ranked.items())).iloc[kept.rows].drop(columns="status")
    table = table.astype({name: int for name in ("rank", "stratum", "applicable") if name in ranked})
    return table[["rank", *table.columns.drop("rank")]].sort_values("rank").reset_index(drop=True)


def next_samples(
    training: Training, estimator: Estimator, candidates: Sites, targets: Sites, n: int, spacing: float, seed: int
) -> Choice:
    """Add to a model's samples. ``targets`` stand for the region, and their errors count in the user's units."""
    posterior, target = Posterior.of(training, estimator, seed), estimator.target
    weights = slopes(target, targets, target.quantile(estimator.evaluate(targets).mean, targets)) ** 2
    candidates, targets = (posterior.process.metric.place(sites) for sites in (candidates, targets))
    rows, variances = _greedy(posterior.near(targets)[0], candidates, targets, weights, n, spacing)
    return Choice(rows, 1 - np.sqrt(variances[1:] / variances[0]))


def first_samples(candidates: Sites, targets: Sites, n: int, spacing: float) -> Choice:
    """With no measurement yet, assume that the target follows the embedding and the ground about equally.

    The gains are counted from a survey of one sample.
    """
    embedding_length = max(float(np.sqrt(targets.embeddings.var(axis=0).sum())), 1.0)
    extent = max(float(np.sqrt(targets.xyz.var(axis=0).sum())), 1.0)
    assumed = Covariance(0.45, embedding_length, 0.0, np.empty(0), np.full(2, 0.225), extent * np.array([0.3, 1]), 0.1)
    prior = Conditioned(assumed, targets.take(slice(1)), _SAYS_NOTHING)
    rows, variances = _greedy(prior, candidates, targets, np.ones(len(targets)), n, spacing)
    return Choice(rows, 1 - np.sqrt(variances[1:] / variances[1]))


def _greedy(
    known: Conditioned, candidates: Sites, targets: Sites, weights: Floats, n: int, spacing: float
) -> tuple[Ints, Floats]:
    """Take the best candidate, count it as measured, and repeat. Also the mean variance before and after each."""
    covariance, roots = known.covariance, np.sqrt(weights / weights.sum())
    of_candidates, of_targets = _explained(known, candidates), _explained(known, targets)
    cross = np.empty((len(candidates), len(targets)))

    def fill(rows: slice) -> None:
        cross[rows] = (covariance.between(candidates.take(rows), targets) - of_candidates[rows] @ of_targets.T) * roots

    list(in_parallel(fill, _blocks(candidates)))
    own = np.maximum(covariance.signal_variance - np.vecdot(of_candidates, of_candidates), 0)
    left = [roots**2 @ np.maximum(covariance.signal_variance - np.vecdot(of_targets, of_targets), 0) + covariance.noise]
    # After k picks the covariance is cross - at_candidates[:k].T @ at_targets[:k], which is never formed.
    at_candidates, at_targets = np.zeros((n, len(candidates))), np.zeros((n, len(targets)))
    reach, allowed, rows = np.vecdot(cross, cross), np.ones(len(candidates), dtype=bool), []
    ground = candidates.xyz * (EARTH_RADIUS / np.linalg.norm(candidates.xyz, axis=1))[:, None]
    for k in range(n):
        if not allowed.any():
            remedy = "a smaller --spacing or -n" if spacing else "a smaller -n"
            raise InputError(f"Only {k:,} of the {n:,} places fit, at least {spacing:g} m apart. Choose {remedy}.")
        best = int(np.where(allowed, reach / (own + covariance.noise), -np.inf).argmax())
        deviation, earlier = np.sqrt(own[best] + covariance.noise), at_candidates[:k, best]
        prior = covariance.between(candidates.take(slice(best, best + 1)), candidates)[0]
        u = (prior - of_candidates @ of_candidates[best] - earlier @ at_candidates[:k]) / deviation
        v = (cross[best] - earlier @ at_targets[:k]) / deviation
        reach += u * (u * (v @ v) - 2 * (cross @ v - (at_targets[:k] @ v) @ at_candidates[:k]))
        own, at_candidates[k], at_targets[k] = np.maximum(own - u**2, 0), u, v
        # On the ellipsoid a distance can be 0.6% shorter than on the sphere.
        allowed &= arc_length(np.linalg.norm(ground - ground[best], axis=1)) >= max(1.006 * spacing, _CLOSEST_METRES)
        rows.append(best)
        left.append(left[-1] - v @ v)
    return np.array(rows), np.array(left)


def _explained(known: Conditioned, places: Sites) -> Floats:
    return np.vstack(list(in_parallel(lambda rows: known.explained(places.take(rows)), _blocks(places))))


def _blocks(places: Sites) -> list[slice]:
    return [slice(start, start + _ROWS_AT_ONCE) for start in range(0, len(places), _ROWS_AT_ONCE)]


def stratified(order_by: Floats, errors: Floats, n: int, rng: np.random.Generator) -> pd.DataFrame:
    """``n`` candidates, as the index, in random order. Their known chances let them judge a map.

    Strata are equal shares of the candidates sorted by ``order_by``. Each gets two samples, then more in proportion
    to its expected ``errors`` (Neyman's allocation).
    """
    strata = np.array_split(np.argsort(order_by, kind="stable"), np.clip(n // _SAMPLES_A_STRATUM, 1, _MOST_STRATA))
    sizes, needs = np.array([len(rows) for rows in strata]), np.array([errors[rows].mean() for rows in strata])
    counts = np.full(len(strata), min(n, 2))
    for _ in range(n - counts.sum()):
        counts[np.where(counts < sizes, needs / (counts + 0.5), -1).argmax()] += 1
    shares = sizes / sizes.sum()
    table = pd.DataFrame(
        {
            STRATUM: np.repeat(np.arange(len(strata)) + 1, counts),
            STRATUM_SHARE: np.repeat(shares, counts),
            "weight": np.repeat(shares / counts, counts),
        },
        index=np.concatenate([rng.choice(*pair, replace=False) for pair in zip(strata, counts, strict=True)]),
    )
    return table.iloc[rng.permutation(n)]
