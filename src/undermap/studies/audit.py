"""A map's scores on independent measurements, each with its confidence interval."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.spatial import KDTree
from scipy.special import stdtrit

from undermap.core.arrays import Flags, Floats, Ints, State
from undermap.core.errors import InputError
from undermap.core.numbers import amount, number
from undermap.core.progress import notice
from undermap.geo.globe import SAME_PLACE_METRES, place_numbers
from undermap.learners.estimator import Training
from undermap.model.model import Model, Quantity
from undermap.studies.suggest import STRATUM, STRATUM_SHARE
from undermap.tables.columns import find_column, labels, numbers, refuse_cells
from undermap.tables.measurements import values_of
from undermap.tables.samples import Samples
from undermap.tables.units import LENGTH, PER_CENT, Units
from undermap.validation.folds import spatial_blocks
from undermap.validation.scores import scores

CONFIDENCE = 0.95
_ANOTHER_UNIT = 6.0


def audit(
    model: Model, samples: Samples, observed: Floats, layers: dict[str, Floats], level: float
) -> tuple[State, Flags]:
    """The scores, and which rows were independent of the model and so count in them."""
    xyz = samples.xyz
    fresh = ~_in_training(model.training, xyz, observed, samples.coordinate_step)
    found: State = {
        "n": int(fresh.sum()),
        "n_in_training": int((~fresh).sum()),
        "n_dropped": len(samples.dropped),
        "units": model.quantity.units,
        "level": level,
    }
    if fresh.any():
        name, design = _design(samples, xyz, fresh)
        found |= {"design": name} | audit_scores(observed[fresh], {k: v[fresh] for k, v in layers.items()}, design)
        inside = fresh & (layers["applicable"] == 1)
        found["n_not_applicable"] = int((fresh & ~inside).sum())
        found["rmse_where_applicable"] = (
            scores(observed[inside], layers["prediction"][inside])["rmse"] if inside.any() else None
        )
        found["against_validation"] = {
            name: "above" if bounds[0] > promised else "below" if bounds[1] < promised else "in line with"
            for name, promised in (("rmse", model.assessment.scores.rmse), ("coverage", level))
            if (bounds := found["intervals"].get(name))
        }
    return found, fresh


def check_interval(modelled: str | None, measured: str | None) -> None:
    if modelled and measured is None:
        notice(f"Each row is taken to stand for {modelled} cm, as the model's do. For horizons, give --interval.")
    elif modelled and measured != modelled:
        raise InputError(f"The model predicts {modelled} cm, not {measured}. Give --interval {modelled}.")


def refuse_other_units(samples: Samples, quantity: Quantity, predicted: Floats) -> None:
    found, expected = float(np.median(values_of(samples))), float(np.median(predicted))
    if min(found, expected) > 0 and max(found / expected, expected / found) > _ANOTHER_UNIT:
        raise InputError(
            f"In {samples.name}, {samples.target_name!r} is about {number(found)} where the model expects "
            f"{amount(expected, quantity.units)}, so it may be in other units. State them with --units."
        )


def in_model_units(samples: Samples, quantity: Quantity, kinds: list[Units], remedy: str) -> Floats:
    observed, theirs, ours = values_of(samples), samples.units, quantity.units
    if theirs is None or ours is None or theirs.casefold() == ours.casefold():
        return observed
    for kind in (*kinds, LENGTH):
        source, wanted = kind.named(theirs), kind.named(ours)
        if source and wanted and (source.name in PER_CENT) == (wanted.name in PER_CENT):
            notice(f"{samples.target_name} was converted from {theirs} to the model's {ours}.")
            return (observed - source.zero) * source.factor / wanted.factor + wanted.zero
    raise InputError(
        f"In {samples.name}, {samples.target_name!r} is in {theirs}, but the model predicts {ours}. {remedy}"
    )


def _design(samples: Samples, xyz: Floats, fresh: Flags) -> tuple[str, Design]:
    if all(find_column(samples.table, name) for name in (STRATUM, STRATUM_SHARE)):
        shares = numbers(samples, STRATUM_SHARE)
        complaint = "is not the share that 'suggest --audit' wrote. Restore it, or remove the column"
        refuse_cells(samples, str(find_column(samples.table, STRATUM_SHARE)), ~(shares > 0), complaint)
        strata = pd.factorize(labels(samples, STRATUM)[fresh])[0]
        first = np.unique(strata, return_index=True)[1]
        if (share := shares[fresh][first].sum()) < 0.99:
            notice(f"Some strata have no measurement, so the scores speak for {share:.0%} of the region.")
        return "stratified", Design.stratified(strata, shares[fresh])
    # Neighbouring errors are alike, so a block of ground or a group counts as one observation.
    groups = None if samples.group is None or len(set(samples.group[fresh])) < 2 else samples.group[fresh]
    places = place_numbers(xyz[fresh])
    return "unweighted", Design.clustered(spatial_blocks(xyz[fresh], groups=groups) if places.any() else places)


def _in_training(training: Training, xyz: Floats, observed: Floats, coordinate_step: float) -> Flags:
    """Rows at a sample's position, or with its very value and within the rounding of their own coordinates."""
    tree = KDTree(training.sites.xyz, balanced_tree=False)
    distances, nearest = tree.query(xyz, k=min(8, len(training.y)))
    copied = (distances <= 0.75 * coordinate_step) & np.isclose(training.y[nearest], observed[:, None], rtol=1e-9)
    return (distances[:, 0] <= SAME_PLACE_METRES) | copied.any(axis=1)


@dataclass(frozen=True)
class Design:
    """How the rows were drawn: as ``units`` that err independently, within ``strata``."""

    weights: Floats  # they sum to one
    strata: Ints
    units: Ints

    @classmethod
    def clustered(cls, clusters: Ints) -> Design:
        return cls(np.full(len(clusters), 1 / len(clusters)), np.zeros(len(clusters), int), clusters)

    @classmethod
    def stratified(cls, strata: Ints, shares: Floats) -> Design:
        """Rows that were measured stand in for those of their stratum that were not."""
        counts = np.bincount(strata)[strata]
        # One row shows no scatter within its stratum, so the variance is then taken over all the rows together.
        return cls(shares / counts / np.sum(shares / counts), strata * (counts.min() > 1), np.arange(len(strata)))

    @property
    def freedom(self) -> int:
        return len(np.unique(self.units)) - len(np.unique(self.strata))

    @property
    def multiple(self) -> float:
        return float(stdtrit(self.freedom, (1 + CONFIDENCE) / 2))

    def variance(self, values: Floats) -> float:
        """Of the weighted mean of ``values``."""
        _, first, units = np.unique(self.units, return_index=True, return_inverse=True)
        totals, strata = np.bincount(units, self.weights * (values - self.weights @ values)), self.strata[first]
        return float(sum(len(own) * own.var(ddof=1) for own in (totals[strata == s] for s in np.unique(strata))))


def audit_scores(observed: Floats, layers: dict[str, Floats], design: Design) -> State:
    """The scores, and under ``intervals`` their bounds, unless the rows are too few to give any."""
    weights, errors = design.weights, layers["prediction"] - observed
    covered = 1.0 * ((layers["lower"] <= observed) & (observed <= layers["upper"]))
    squares, sizes, scatter = errors**2, np.abs(errors), (observed - weights @ observed) ** 2
    mse, mae, bias, coverage, spread = (
        float(weights @ values) for values in (squares, sizes, errors, covered, scatter)
    )
    varies = np.ptp(observed) > 0
    found = {"rmse": mse**0.5, "mae": mae, "bias": bias, "r2": 1 - mse / spread if varies else None}
    found["coverage"] = min(coverage, 1.0)
    if design.freedom < 2 or mse == 0:
        return found | {"intervals": {}}

    def reach(values: Floats) -> Floats:
        return np.array([-1, 1]) * design.multiple * np.sqrt(design.variance(values))

    # Quantities that cannot be negative get their intervals in logarithms.
    intervals = {
        "rmse": np.sqrt(mse * np.exp(reach(squares / mse))),
        "mae": mae * np.exp(reach(sizes / mae)),
        "bias": bias + reach(errors),
        **({"r2": 1 - mse / spread * np.exp(-reach(squares / mse - scatter / spread))} if varies else {}),
        "coverage": _wilson(min(coverage, 1.0), design.variance(covered), design),
    }
    return found | {"intervals": {name: bounds.tolist() for name, bounds in intervals.items()}}


def _wilson(share: float, variance: float, design: Design) -> Floats:
    """Wilson's interval, for the number of independent rows that would give a share this variance."""
    count = 1 / float(np.sum(design.weights**2))
    if np.sqrt(variance) > 1e-9:
        count = min(count, share * (1 - share) / variance)
    pull = design.multiple**2 / count
    bounds = (share + pull / 2 + np.array([-1, 1]) * np.sqrt(pull * share * (1 - share) + pull**2 / 4)) / (1 + pull)
    return np.array([np.clip(bounds[0], 0, share), np.clip(bounds[1], share, 1)])
