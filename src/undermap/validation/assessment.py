"""Validating a method for a region, and all that this finds. Every claim about a model is written from it."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
lazy import pandas as pd

from undermap.core.arrays import Flags, Floats, Ints, State
from undermap.core.sharing import shared_property
from undermap.features.encoding import surface_features
from undermap.geo.globe import arc_length, to_xyz
from undermap.geo.region import Region
from undermap.learners import LEARNERS
from undermap.learners.estimator import Method, Training
from undermap.validation.applicability import Applicability, DepthSupport, reach_of
from undermap.validation.folds import FOLDS, make_folds
from undermap.validation.held_out import HeldOut, hold_out, trend_only
from undermap.validation.intervals import Calibration
from undermap.validation.sampling import Sampling, depth_trend, weigh_samples
from undermap.validation.scores import Scores, interval_scores, scores
from undermap.validation.skill import blocks_for_tests, gain_over
lazy from undermap.tables.samples import Samples

# With so many rows, a fifth held out changes the error no more than a tenth does.
_ROWS_FOR_FEWER_FOLDS = 50_000
_MUCH_FARTHER = 2.0
_MOST_DATASETS, _MOST_NAMED = 50, 5
_FEWEST_PLACES = 30
_MOST_BANDS, _ROWS_A_BAND = 8, 20
# Embeddings that save this share of the error are worth their download.
_LEAST_EMBEDDING_GAIN = 0.02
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
    gain: float | None = None  # the share of its RMSE that is saved, on the scale that the model is judged on


class EmbeddingGain(NamedTuple):
    against_interpolation: str  # better, worse or no clear difference
    p_value: float
    gain: float | None = None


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


class Mapped(NamedTuple):
    """What a map of the region shows. A share is None where no map could be made."""

    applicable_share: float | None = None  # of the cells that have values
    applicable_share_by_depth: dict[str, float | None] | None = None
    mapped_share: float | None = None  # of the region that was asked for

    def entries(self) -> State:
        known = {name: value for name, value in self._asdict().items() if value is not None}
        return {"applicable_share": self.applicable_share} | known


@dataclass(frozen=True)
class ErrorProfile:
    """What one RMSE does not tell."""

    median: float  # of the errors' sizes
    rmse_where_applicable: float  # from the validation that set what is applicable
    by_depth: list[list[float]]  # the top, the bottom and the RMSE of bands that hold equal numbers of rows
    folds_were_random: bool

    def at_depth(self, depth: float) -> float | None:
        """None far outside the depths that were tested."""
        tops, bottoms, errors = np.transpose(self.by_depth)
        if not tops[0] / 1.25 <= depth <= bottoms[-1] * 1.25:
            return None
        middles = (tops + bottoms) / 2
        inside = float(np.clip(depth, middles[0], middles[-1]))
        slope = np.polyfit(middles, errors, 1)[0]
        return float(max(np.interp(inside, middles, errors) + slope * (depth - inside), errors.min() / 2))


@dataclass(frozen=True)
class Extremes:
    """The rows that lie far from what the others predict. They count like any other."""

    rows: list[int]  # in the file, for the few farthest
    values: list[float]
    mean_shift: float  # by which they move the samples' mean
    # How many such values a sample holds is chance: the standard error of the shift, and the shift by one of them.
    shift_error: float
    shift_of_one: float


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
    # A model of format 1 lacks these.
    errors: ErrorProfile | None = None
    extremes: Extremes | None = None
    sampling: Sampling | None = None
    mapped: Mapped | None = None  # known once the region is mapped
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
    nearest_rows: Ints  # to each place that stands for the region
    weights: Floats | None = None  # that make the rows stand for the region, if they do not as they are
    sampling: Sampling | None = None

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
        distances, nearest = KDTree(xyz, balanced_tree=False).query(region_xyz)
        return cls(method, region, held_out, random, arc_length(distances), nearest)

    def weighted_for(self, over_region: Floats | None) -> CrossValidation:
        """``over_region`` is the map at places that stand for its applicable part. Else the nearest samples do."""
        training, reach = self.random.training, reach_of(self.held_out.errors.predictors.ground_distance)
        can_weight = True
        if over_region is None or len(over_region) < _FEWEST_PLACES:
            within = self.region_distances <= max(reach, float(self.region_distances.min()))
            departures = self.random.prediction - depth_trend(training.y, training.sites.depth)
            over_region = departures[self.nearest_rows[within]]
            # A sample stands for the ground nearest to it only where samples are dense.
            can_weight = bool(
                self.region_distances.mean() < _MUCH_FARTHER * self.random.errors.predictors.ground_distance.mean()
            )
        sampling, weights = weigh_samples(self.random, over_region, self._judged)
        if not can_weight:
            sampling, weights = replace(sampling, weighted=False), None
        return replace(self, weights=weights, sampling=sampling)

    @shared_property
    def baselines(self) -> dict[str, Floats]:
        """Each rival's predictions on the same folds. Skill is measured against the first."""
        training, folds = self.held_out.training, self.held_out.folds
        plain, depth = replace(training, sites=training.sites.without_embeddings()), training.sites.depth
        interpolated = hold_out(plain, replace(self.method, learner="kriging"), folds, "Validating without embeddings")
        by_depth = {} if depth is None else {"depth_only": trend_only(training.y, depth, folds)}
        return by_depth | {"mean": trend_only(training.y, None, folds), INTERPOLATION: interpolated.prediction}

    def assess(self, samples: Samples, extreme: Flags, rule: RuleOfThumb | None = None) -> Assessment:
        held_out, sites = self.held_out, self.held_out.training.sites
        y, predicted, ground = held_out.training.y, held_out.prediction, held_out.errors.predictors.ground_distance
        findings = self._for_region()
        if rule is not None:
            rows = np.isfinite(rule.values)
            ours = Scores.of(y[rows], predicted[rows])
            beside = {
                "n": int(rows.sum()),
                "regime": rule.regime,
                "model_rmse": ours.rmse,
                "model_rmse_log": ours.rmse_log,
            }
            findings["baselines"][rule.key] = RuleScores.of(y[rows], rule.values[rows], None, **beside)
        sizes = {} if samples.dataset is None else pd.Series(samples.dataset).value_counts().head(_MOST_DATASETS)
        return Assessment(
            **findings,
            applicability=Applicability.fit(surface_features(sites), held_out.folds, ground),
            depth_radius=None if sites.depth is None else DepthSupport.radius_for(sites.xyz, ground),
            random=self._scores(self.random, weights=self.weights),
            datasets={
                str(name): (int(n), self._scores(held_out, samples.dataset == name)) for name, n in sizes.items()
            },
            n_dropped=len(samples.dropped),
            n_outliers=int(extreme.sum()),
            rmse_without_outliers=scores(y[~extreme], predicted[~extreme])["rmse"],
            errors=self._error_profile(findings["scores"].rmse),
            extremes=self._extremes(samples.identifying_columns()["row"], extreme) if extreme.any() else None,
            sampling=self.sampling,
        )

    def recalibrate(self, earlier: Assessment) -> Assessment:
        """Errors, intervals and claims are found anew. What is applicable stays, or asking for more would widen it."""
        known = earlier.errors.rmse_where_applicable if earlier.errors else earlier.scores.rmse
        return replace(
            earlier, **self._for_region(), errors=self._error_profile(known), mapped=Mapped(), recalibrated=True
        )

    def _for_region(self) -> State:
        held_out = self.held_out
        ground = held_out.errors.predictors.ground_distance
        return {
            "region": Reach(self.region.label, float(self.region_distances.mean()), float(ground.mean())),
            "scheme": self.method.cv,
            "n_folds": len(held_out.targets),
            "scores": self._scores(held_out, weights=self.weights),
            "calibration": held_out.calibration.weighted(held_out.residuals, self.weights),
            "baselines": {
                name: Scores.of(held_out.training.y, rival, self.weights) for name, rival in self.baselines.items()
            },
            "skill": self._skill(),
            "embeddings": self._embedding_gain(),
        }

    def _scores(
        self, held_out: HeldOut, rows: Flags | slice = slice(None), weights: Floats | None = None
    ) -> HeldOutScores:
        observed, level = held_out.training.y[rows], self.method.level
        lower, upper = (bound[rows] for bound in held_out.interval(level, weights))
        return HeldOutScores.of(
            observed, held_out.prediction[rows], weights, **interval_scores(observed, lower, upper, level, weights)
        )

    def _judged(self, values: Floats) -> Floats:
        """A median is the best guess in logarithms, so it is judged in them."""
        y = self.held_out.training.y
        in_logs = self.method.statistic == "median" and self.method.transform == "log" and y.min() > 0
        return np.log(np.maximum(values, y.min() / 100)) if in_logs else values

    @shared_property
    def _blocks(self) -> Ints:
        return blocks_for_tests(self.held_out.training.sites.xyz, self.held_out.training.groups)

    def _skill(self) -> Skill:
        training = self.held_out.training
        y = self._judged(training.y)
        simplest = trend_only(y, training.sites.depth, self.held_out.folds)
        gain = gain_over(simplest, self._judged(self.held_out.prediction), y, self._blocks)
        return Skill(gain.is_clear(), next(iter(self.baselines)), gain.p_value, gain.share)

    def _embedding_gain(self) -> EmbeddingGain:
        training = self.held_out.training
        y, ours, plain = map(self._judged, (training.y, self.held_out.prediction, self.baselines[INTERPOLATION]))
        gain, loss = gain_over(plain, ours, y, self._blocks), gain_over(ours, plain, y, self._blocks)
        better = gain.is_clear(_LEAST_EMBEDDING_GAIN) and bool(np.ptp(training.sites.embeddings, axis=0).any())
        if better and not LEARNERS[self.method.learner].uses_position and training.sites.covariates.size:
            # The gain could be the learner's own, with the covariates.
            alike = hold_out(
                replace(training, sites=training.sites.without_embeddings()), self.method, self.held_out.folds
            )
            better = gain_over(self._judged(alike.prediction), ours, y, self._blocks).is_clear(_LEAST_EMBEDDING_GAIN)
        outcome = "better" if better else "worse" if loss.is_clear(_LEAST_EMBEDDING_GAIN) else "no clear difference"
        return EmbeddingGain(outcome, gain.p_value, gain.share)

    def _error_profile(self, rmse_where_applicable: float) -> ErrorProfile:
        errors, depth = self.held_out.prediction - self.held_out.training.y, self.held_out.training.sites.depth
        bands = []
        if depth is not None and np.ptp(depth) > 0:
            ranks = pd.Series(depth).rank(pct=True).to_numpy()
            band_of = np.ceil(ranks * np.clip(len(depth) // _ROWS_A_BAND, 2, _MOST_BANDS))
            for rows in (band_of == band for band in np.unique(band_of)):
                bands.append(
                    [float(depth[rows].min()), float(depth[rows].max()), float(np.mean(errors[rows] ** 2) ** 0.5)]
                )
        return ErrorProfile(
            float(np.median(np.abs(errors))),
            rmse_where_applicable,
            bands * (len(bands) > 1),
            self.held_out is self.random,
        )

    def _extremes(self, line_numbers: Ints, extreme: Flags) -> Extremes:
        y = self.random.training.y
        shifts = (y - self.random.prediction)[extreme] / len(y)
        named = np.flatnonzero(extreme)[np.argsort(-np.abs(shifts))[:_MOST_NAMED]]
        variance = float(shifts @ shifts)
        return Extremes(
            line_numbers[named].tolist(),
            y[named].tolist(),
            float(y.mean() - y[~extreme].mean()),
            variance**0.5,
            float(np.sum(shifts**3)) / (variance or 1.0),
        )
