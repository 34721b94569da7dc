"""Validating a method for a region: its scores, its rivals' on the same folds, and what they let us claim."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.spatial import KDTree

from undermap.core.arrays import Flags, Floats, State
from undermap.core.progress import notice
from undermap.features.encoding import surface_features
from undermap.geo.globe import arc_length, to_xyz
from undermap.geo.region import Region
from undermap.learners.estimator import Method, Training
from undermap.model.held_out import HeldOut, hold_out, trend_only
from undermap.model.model import Model, Trust
from undermap.validation.applicability import Applicability, DepthSupport
from undermap.validation.folds import FOLDS, make_folds, spatial_blocks
from undermap.validation.scores import interval_scores, log_scores, scores, signed_rank_p

# With so many rows, a fifth held out changes the error no more than a tenth does.
_ROWS_FOR_FEWER_FOLDS = 50_000
_SKILL_TEST, _RIVAL_TEST = 0.01, 0.05
# With fewer groups than this even a perfect model could hardly pass the test, so they are divided.
_FEWEST_BLOCKS = 10
_MUCH_FARTHER = 2.0


@dataclass(frozen=True)
class Validation:
    held_out: HeldOut
    random: HeldOut
    region_distances: Floats
    trust: Trust
    # Each rival's held-out predictions. Skill is measured against the first.
    baselines: dict[str, Floats] = field(default_factory=dict)


def validate(training: Training, method: Method, region: Region) -> Validation:
    """The method alone. ``with_baselines`` adds its rivals."""
    sites, region_xyz = training.sites, to_xyz(region.spread.lon, region.spread.lat)
    n_folds = FOLDS if len(sites) <= _ROWS_FOR_FEWER_FOLDS else FOLDS // 2
    folds, random_folds = (
        make_folds(scheme, sites.xyz, region_xyz=region_xyz, groups=training.groups, seed=method.seed, n_folds=n_folds)
        for scheme in (method.cv, "random")
    )
    held_out = random = hold_out(training, method, random_folds, "Validating with random folds")
    if not np.array_equal(folds, random_folds):
        held_out = hold_out(training, method, folds, f"Validating with {method.cv} folds", nearby=random)
    region_distances = arc_length(KDTree(sites.xyz, balanced_tree=False).query(region_xyz)[0])
    ground = held_out.situation.ground_distance
    trust = Trust(
        region.label,
        float(region_distances.mean()),
        float(ground.mean()),
        held_out.calibration,
        Applicability.fit(surface_features(sites), folds),
        None if sites.depth is None else DepthSupport.radius_for(sites.xyz, ground),
    )
    return Validation(held_out, random, region_distances, trust)


def with_baselines(validation: Validation, method: Method) -> Validation:
    training, folds = validation.held_out.training, validation.held_out.folds
    plain = replace(training, sites=training.sites.without_embeddings())
    interpolated = hold_out(plain, replace(method, learner="kriging"), folds, "Validating without embeddings")
    baselines = {} if training.sites.depth is None else {"depth_only": trend_only(training, folds)}
    baselines["mean"] = trend_only(replace(plain, sites=replace(plain.sites, depth=None)), folds)
    return replace(validation, baselines=baselines | {"kriging_without_embeddings": interpolated.prediction})


def is_much_farther(model: Model, lon: Floats, lat: Floats) -> bool:
    reached = max(model.trust.region_distance, model.trust.held_out_distance)
    return bool(model.ground_distance(to_xyz(lon, lat)).mean() > _MUCH_FARTHER * reached)


def calibrated_for(model: Model, region: Region) -> Model:
    """The model, calibrated anew if the region is much farther from the samples than it was validated for."""
    if not is_much_farther(model, region.spread.lon, region.spread.lat):
        return model
    notice("These places are much farther from the samples than the model was validated for. Calibrating again.")
    validation = validate(model.training, replace(model.method, cv="matched"), region)
    found, trust = score_held_out(validation.held_out, model.method.level), validation.trust
    notice(f"The RMSE on the new folds is {found['rmse']:.3g}, where it was {model.metrics['validation']['rmse']:.3g}.")
    if is_beyond_validation(trust):
        notice("No fold could be held out as far as these places lie, so the real error is probably larger still.")
    metrics = model.metrics | {"validation": {"scheme": "matched", **found}, "recalibrated": True}
    return replace(model, trust=trust, metrics=metrics)


def is_beyond_validation(trust: Trust) -> bool:
    return trust.region_distance > _MUCH_FARTHER * trust.held_out_distance


def score_held_out(held_out: HeldOut, level: float, rows: Flags | slice = slice(None)) -> State:
    observed, predicted = held_out.training.y[rows], held_out.prediction[rows]
    lower, upper = (bound[rows] for bound in held_out.interval(level))
    return (
        scores(observed, predicted) | log_scores(observed, predicted) | interval_scores(observed, lower, upper, level)
    )


def claims(validation: Validation, outliers: Flags) -> State:
    """Whether the model beats the simplest rival, and whether it beats interpolation, beyond chance.

    Neighbouring errors are alike, so the paired tests count blocks, not rows. They rank the blocks, or the one with
    the largest values would drown the rest.
    """
    training, kept = validation.held_out.training, ~outliers
    blocks = spatial_blocks(training.sites.xyz, groups=training.groups)
    if blocks.max() + 1 < _FEWEST_BLOCKS:
        blocks = spatial_blocks(training.sites.xyz)
    ours = (validation.held_out.prediction - training.y)[kept]

    def p_better(rival: Floats) -> float:
        return signed_rank_p(np.bincount(blocks[kept], ours**2 - (rival - training.y)[kept] ** 2))

    name, simplest = next(iter(validation.baselines.items()))
    p_skill, p_embeddings = p_better(simplest), p_better(validation.baselines["kriging_without_embeddings"])
    lower_error = np.mean(ours**2) < np.mean((simplest - training.y)[kept] ** 2)
    help_ = (
        "better" if p_embeddings < _RIVAL_TEST else "worse" if p_embeddings > 1 - _RIVAL_TEST else "no clear difference"
    )
    return {
        "skill": {"has_skill": bool(p_skill < _SKILL_TEST and lower_error), "against": name, "p_value": p_skill},
        "embeddings": {"against_interpolation": help_, "p_value": p_embeddings},
    }
