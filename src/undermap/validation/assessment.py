"""Validating a method for a region, and all that this finds. Every claim about a model is written from it."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
lazy import pandas as pd
lazy from scipy.stats import wilcoxon

from undermap.core.arrays import Flags, Floats, State
from undermap.core.sharing import shared_property
from undermap.features.encoding import surface_features
from undermap.geo.globe import arc_length, to_xyz
from undermap.geo.region import Region
from undermap.learners.estimator import Method, Training
from undermap.validation.applicability import Applicability, DepthSupport
from undermap.validation.folds import FOLDS, make_folds, spatial_blocks
from undermap.validation.held_out import HeldOut, hold_out, trend_only
from undermap.validation.intervals import Calibration
from undermap.validation.scores import Scores, interval_scores, scores
lazy from undermap.tables.samples import Samples

# With so many rows, a fifth held out changes the error no more than a tenth does.
_ROWS_FOR_FEWER_FOLDS = 50_000
_SKILL_TEST, _RIVAL_TEST = 0.01, 0.05
# With fewer groups than this even a perfect model could hardly pass the test, so they are divided.
_FEWEST_BLOCKS = 10
_MUCH_FARTHER = 2.0
_MOST_DATASETS = 50
INTERPOLATION = "kriging_without_embeddings"


@dataclass(frozen=True)
class HeldOutScores(Scores):
    coverage: float
    interval_width: float
    interval_score: float


@dataclass(frozen=True)
class RuleScores(Scores):
    """Of a rule of thumb, on the ``n`` rows where it applies, beside the model's own errors on those rows."""

    n: int
    regime: str
    model_rmse: float
    model_rmse_log: float | None


class RuleOfThumb(NamedTuple):
    """What a property's field predicts without samples."""

    key: str  # among the baselines
    title: str
    regime: str  # which of its variants was used
    needs: str  # what it is worked out from
    values: Floats  # at each sample; NaN where it does not apply


class Skill(NamedTuple):
    has_skill: bool
    against: str  # the simplest baseline
    p_value: float


class EmbeddingGain(NamedTuple):
    against_interpolation: str  # better, worse or no clear difference
    p_value: float


class Reach(NamedTuple):
    """Mean distances in metres: from the region to the nearest sample, and from a held-out row to its training rows."""

    label: str
    mean_distance_m: float
    held_out_distance_m: float

    @property
    def beyond_validation(self) -> bool:
        return self.mean_distance_m > _MUCH_FARTHER * self.held_out_distance_m

    def falls_short_of(self, mean_distance_m: float) -> bool:
        return mean_distance_m > _MUCH_FARTHER * max(self.mean_distance_m, self.held_out_distance_m)


class ApplicableShare(NamedTuple):
    """Of a map's cells. None where no map could be made."""

    overall: float | None
    by_depth: dict[str, float | None]


@dataclass(frozen=True)
class Assessment:
    """All that validation found for one region. It does not hold for one that lies much farther from the samples."""

    region: Reach
    scheme: str
    n_folds: int | None
    scores: HeldOutScores
    calibration: Calibration
    applicability: Applicability
    depth_radius: float | None
    random: HeldOutScores  # from random folds
    baselines: dict[str, Scores]
    datasets: dict[str, tuple[int, HeldOutScores]]  # each with its number of rows
    skill: Skill
    embeddings: EmbeddingGain
    n_dropped: int
    n_outliers: int
    rmse_without_outliers: float
    applicable: ApplicableShare | None = None  # known once the region is mapped
    simulated: bool = False
    recalibrated: bool = False


@dataclass(frozen=True)
class CrossValidation:
    """Every row held out, in the method's folds and in random ones."""

    method: Method
    region: Region
    held_out: HeldOut
    random: HeldOut
    region_distances: Floats

    @classmethod
    def run(cls, training: Training, method: Method, region: Region) -> CrossValidation:
        xyz, region_xyz = training.sites.xyz, to_xyz(region.spread.lon, region.spread.lat)
        n_folds = FOLDS if len(xyz) <= _ROWS_FOR_FEWER_FOLDS else FOLDS // 2
        folds, random_folds = (
            make_folds(scheme, xyz, region_xyz=region_xyz, groups=training.groups, seed=method.seed, n_folds=n_folds)
            for scheme in (method.cv, "random")
        )
        held_out = random = hold_out(training, method, random_folds, "Validating with random folds")
        if not np.array_equal(folds, random_folds):
            held_out = hold_out(training, method, folds, f"Validating with {method.cv} folds", nearby=random)
        return cls(method, region, held_out, random, arc_length(KDTree(xyz, balanced_tree=False).query(region_xyz)[0]))

    @shared_property
    def baselines(self) -> dict[str, Floats]:
        """Each rival's predictions on the same folds. Skill is measured against the first."""
        training, folds = self.held_out.training, self.held_out.folds
        plain, depth = replace(training, sites=training.sites.without_embeddings()), training.sites.depth
        interpolated = hold_out(plain, replace(self.method, learner="kriging"), folds, "Validating without embeddings")
        by_depth = {} if depth is None else {"depth_only": trend_only(training.y, depth, folds)}
        return by_depth | {"mean": trend_only(training.y, None, folds), INTERPOLATION: interpolated.prediction}

    def assess(self, samples: Samples, outliers: Flags, rule: RuleOfThumb | None = None) -> Assessment:
        y, predicted = self.held_out.training.y, self.held_out.prediction
        baselines = {name: Scores.of(y, rival) for name, rival in self.baselines.items()}
        if rule is not None:
            rows = np.isfinite(rule.values)
            ours = Scores.of(y[rows], predicted[rows])
            beside = {
                "n": int(rows.sum()),
                "regime": rule.regime,
                "model_rmse": ours.rmse,
                "model_rmse_log": ours.rmse_log,
            }
            baselines[rule.key] = RuleScores.of(y[rows], rule.values[rows], **beside)
        sizes = {} if samples.dataset is None else pd.Series(samples.dataset).value_counts().head(_MOST_DATASETS)
        skill, embeddings = self._claims(~outliers)
        return Assessment(
            **self._for_region(),
            random=self._scores(self.random),
            baselines=baselines,
            datasets={
                str(name): (int(n), self._scores(self.held_out, samples.dataset == name)) for name, n in sizes.items()
            },
            skill=skill,
            embeddings=embeddings,
            n_dropped=len(samples.dropped),
            n_outliers=int(outliers.sum()),
            rmse_without_outliers=scores(y[~outliers], predicted[~outliers])["rmse"],
        )

    def recalibrate(self, earlier: Assessment) -> Assessment:
        """The errors and intervals are found anew. The rivals are not run again."""
        return replace(earlier, **self._for_region(), applicable=ApplicableShare(None, {}), recalibrated=True)

    def _for_region(self) -> State:
        held_out, sites = self.held_out, self.held_out.training.sites
        ground = held_out.errors.predictors.ground_distance
        return {
            "region": Reach(self.region.label, float(self.region_distances.mean()), float(ground.mean())),
            "scheme": self.method.cv,
            "n_folds": len(held_out.targets),
            "scores": self._scores(held_out),
            "calibration": held_out.calibration,
            "applicability": Applicability.fit(surface_features(sites), held_out.folds),
            "depth_radius": None if sites.depth is None else DepthSupport.radius_for(sites.xyz, ground),
        }

    def _scores(self, held_out: HeldOut, rows: Flags | slice = slice(None)) -> HeldOutScores:
        observed, level = held_out.training.y[rows], self.method.level
        lower, upper = (bound[rows] for bound in held_out.interval(level))
        return HeldOutScores.of(observed, held_out.prediction[rows], **interval_scores(observed, lower, upper, level))

    def _claims(self, kept: Flags) -> tuple[Skill, EmbeddingGain]:
        """Whether the model beats the simplest rival, and whether it beats interpolation, beyond chance.

        Neighbouring errors are alike, so the paired tests count blocks, not rows. They rank the blocks, or the one with
        the largest values would drown the rest.
        """
        training = self.held_out.training
        blocks = spatial_blocks(training.sites.xyz, groups=training.groups)
        if blocks.max() + 1 < _FEWEST_BLOCKS:
            blocks = spatial_blocks(training.sites.xyz)

        def excess_over(rival: str) -> Floats:
            return ((self.held_out.prediction - training.y) ** 2 - (self.baselines[rival] - training.y) ** 2)[kept]

        def p_better(rival: str) -> float:
            by_block = np.bincount(blocks[kept], excess_over(rival))
            unequal = by_block[by_block != 0]
            return float(wilcoxon(unequal, alternative="less", method="exact").pvalue) if len(unequal) else 1.0

        simplest = next(iter(self.baselines))
        p_skill, p_gain = p_better(simplest), p_better(INTERPOLATION)
        gain = "better" if p_gain < _RIVAL_TEST else "worse" if p_gain > 1 - _RIVAL_TEST else "no clear difference"
        has_skill = bool(p_skill < _SKILL_TEST and excess_over(simplest).mean() < 0)
        return Skill(has_skill, simplest, p_skill), EmbeddingGain(gain, p_gain)
