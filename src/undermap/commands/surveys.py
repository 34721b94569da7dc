"""The places that ``suggest`` works with: where one may sample, and where the map matters."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from undermap.commands.using import USE_OPTIONS, open_for_points, open_for_region
from undermap.core.arrays import Flags, State
from undermap.core.errors import InputError
from undermap.core.options import Options
from undermap.core.progress import notice
from undermap.core.running import RunOptions
from undermap.features.overlay import Attached, attach
from undermap.features.predictors import Predictors
from undermap.features.recipe import AreaOptions, PredictorOptions
from undermap.features.selection import fixed_year, open_for_samples
from undermap.geo.globe import to_xyz
from undermap.geo.region import Region
from undermap.model.model import Model
from undermap.properties.presets import preset_for
from undermap.sources.regions import open_region
from undermap.studies.places import SPARSE_PLACES, as_samples, in_mask, is_costly, scattered
from undermap.tables.options import TableOptions
from undermap.tables.reading import read_samples
from undermap.tables.samples import Samples

_CANDIDATES, _TARGETS = 4000, 3000
_MOST_LISTED = 8000
_SAME_PLACE_METRES = 1.5


class Survey(NamedTuple):
    model: Model | None  # as calibrated for the region
    candidates: Attached
    targets: Attached


def open_survey(model: Model | None, points: Any, n: int, keywords: State, rng: np.random.Generator) -> Survey:
    """The mask narrows the candidates alone. A table of candidates stands for the region if nothing else can."""
    region, mask = keywords.get("region"), keywords.get("mask")
    keywords = keywords | {"mask": None}
    if model is None and (keywords.get("covariates") or keywords.get("categorical")):
        raise InputError(
            "A first survey covers the embeddings and the ground. Leave out --covariates and --categorical."
        )
    candidates = None
    if region is not None and open_region(region).places is not None:
        for_region, targets = _listed(model, region, keywords | dict.fromkeys(("region", "x", "y", "crs", "where")))
        candidates = targets if points is None else _listed(model, points, keywords | {"region": None})[1]
    else:
        if points is not None:
            for_region, candidates = _listed(model, points, keywords)
        if candidates is not None and _stands_for_region(candidates, model, keywords):
            targets = candidates
        else:
            for_region, candidates, targets = _in_region(model, candidates, mask, n, keywords, rng)
    lon, lat = candidates.samples.lon, candidates.samples.lat
    allowed = in_mask(mask, lon, lat)
    if model is not None:
        allowed &= model.ground_distance(to_xyz(lon, lat)) > _SAME_PLACE_METRES
    if allowed.sum() < n:
        raise InputError(
            f"-n asks for {n:,} places, but only {allowed.sum():,} candidates have embeddings, lie in the region and "
            "the mask, and are not sampled already. Choose a smaller -n, or allow more ground."
        )
    if allowed.sum() > _MOST_LISTED:
        notice(f"Choosing among a random {_MOST_LISTED:,} of the {allowed.sum():,} candidates.")
    everywhere = np.ones(len(targets.samples), dtype=bool)
    return Survey(for_region, _some(candidates, allowed, _MOST_LISTED, rng), _some(targets, everywhere, _TARGETS, rng))


def _listed(model: Model | None, table: Any, keywords: State) -> tuple[Model | None, Attached]:
    options = Options(keywords, *USE_OPTIONS)
    if model is not None:
        return open_for_points(model, table, options, read_depth=False)
    samples, predictors, region = _open_without_model(read_samples(table, None, options[TableOptions]), options)
    samples = samples.without(~region.contains(samples.lon, samples.lat), "outside the region")
    predictors.confirm_download(samples, yes=options[RunOptions].yes)
    return None, attach(samples, predictors)


def _stands_for_region(candidates: Attached, model: Model | None, keywords: State) -> bool:
    if candidates.predictors.columns:
        return True
    if candidates.predictors.embedding_sources:
        return model is None and keywords.get("region") is None and candidates.predictors.raster is None
    return keywords.get("region") is None or model is None or model.recipe.source is None


def _in_region(
    model: Model | None, candidates: Attached | None, mask: Any, n: int, keywords: State, rng: np.random.Generator
) -> tuple[Model | None, Attached, Attached]:
    options = Options(keywords, *USE_OPTIONS)
    if model is not None:
        model, predictors, region = open_for_region(model, options)
    elif options[AreaOptions].region is None and not Path(str(options[PredictorOptions].embeddings)).exists():
        raise InputError("Give a MODEL, or for a first survey say where: --region, --points or an --embeddings raster.")
    else:
        _, predictors, region = _open_without_model(as_samples("the region", *np.empty((2, 0))), options)
    wanted = [(region, _TARGETS)]
    if candidates is None:
        wanted.append((open_region(replace(region, places=None), mask), _CANDIDATES))
    if is_costly(predictors, region.spread.square_metres):
        wanted = [(area, max(SPARSE_PLACES // 2, 3 * n)) for area, _ in wanted]
        notice("The region is too large to download whole at this scale, so a few hundred places stand for it.")
    drawn = [scattered(area, predictors, count, rng) for area, count in wanted]
    # One read serves both sets, which lie in the same blocks.
    places = as_samples("the region", *np.hstack(drawn))
    predictors.confirm_download(places, yes=options[RunOptions].yes)
    read = Attached(places, predictors.at_points(places.lon, places.lat), predictors)
    is_target, complete = np.arange(len(places)) < len(drawn[0][0]), read.values.complete
    if (is_target & complete).sum() < 2:
        raise InputError(f"The region ({region.label}) has no embeddings. Check --region and --embeddings.")
    return model, candidates or _where(read, ~is_target & complete), _where(read, is_target & complete)


def _open_without_model(samples: Samples, options: Options) -> tuple[Samples, Predictors, Region]:
    table = options[TableOptions]
    preset, year = preset_for(table.property), fixed_year(table.year)
    return open_for_samples(samples, options[PredictorOptions], options[AreaOptions], preset, year=year)


def _some(places: Attached, allowed: Flags, most: int, rng: np.random.Generator) -> Attached:
    return _where(places, np.isin(np.arange(len(allowed)), rng.permutation(np.flatnonzero(allowed))[:most]))


def _where(places: Attached, kept: Flags) -> Attached:
    return replace(places, samples=places.samples.without(~kept, "not chosen"), values=places.values.take(kept))
