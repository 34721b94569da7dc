"""``undermap predict --points TABLE --target COL``: a model scored on measurements that it has not seen."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from undermap.commands.predict import PredictResult, Request, layers_at
from undermap.commands.using import USE_OPTIONS, open_for_points
from undermap.core.arrays import Flags, Floats, State
from undermap.core.errors import InputError
from undermap.core.options import Options
from undermap.core.progress import notice
from undermap.features.recipe import MapOptions
from undermap.geo.globe import place_numbers, to_xyz
from undermap.model.model import Quantity
from undermap.report.numbers import amount, number
from undermap.report.verdict import SIMULATED
from undermap.studies.audit import CONFIDENCE, Design, audit_scores, in_training
from undermap.studies.suggest.strata import STRATUM, STRATUM_SHARE
from undermap.tables import units
from undermap.tables.columns import labels, numbers, refuse_cells
from undermap.tables.files import open_table
from undermap.tables.horizons import interval_label
from undermap.tables.measurements import values_of
from undermap.tables.names import find_column
from undermap.tables.options import TableOptions
from undermap.tables.samples import Samples
from undermap.tables.soils import PER_CENT
from undermap.tables.writing import with_columns, write_table
from undermap.validation.folds import spatial_blocks

_ANOTHER_UNIT = 6.0
_NAMES = {"rmse": "RMSE", "mae": "MAE", "bias": "Bias (map minus measured)", "r2": "R²", "coverage": "Coverage"}


@dataclass(frozen=True)
class AuditResult(PredictResult):
    scores: State = field(default_factory=dict)

    def summary(self) -> str:
        lines = [SIMULATED] if self.model.metrics.get("simulated") else []
        if seen := self.scores["n_in_training"]:
            lines.append(f"{seen:,} row(s) are at the model's own training samples: not independent, and not scored.")
        if dropped := self.scores["n_dropped"]:
            lines.append(f"{dropped:,} row(s) were left out; the status column says why.")
        lines += self._findings() if self.scores["n"] else ["No row is independent of the model, so there is no score."]
        return "\n".join([*lines, *(f"Wrote {file}" for file in self.files)])

    def to_json(self) -> State:
        return super().to_json() | {"audit": self.scores}

    def _findings(self) -> list[str]:
        found, promised = self.scores, self.model.metrics["validation"]
        weighted = ", weighted by stratum" if found["design"] == "stratified" else ""
        lines = [f"Scores on {found['n']:,} independent measurement(s){weighted}, with {CONFIDENCE:.0%} intervals:"]
        for name, label in _NAMES.items():
            if found[name] is not None:
                values = [found[name], *found["intervals"].get(name, [])]
                value, *bounds = (f"{v:.0%}" if name == "coverage" else number(v) for v in values)
                unit = "" if name in ("r2", "coverage") else self.model.quantity.units or ""
                lines.append(f"- {label}: {value} {unit}".rstrip() + (f" ({' to '.join(bounds)})" if bounds else ""))
        if not found["intervals"]:
            return [*lines, "These are too few places to give intervals, or to judge the map."]
        against = found["against_validation"]
        error, level = amount(promised["rmse"], self.model.quantity.units), found["level"]
        lines.append(f"The RMSE is {against['rmse']} the {error} that validation promised.")
        lines.append(f"The coverage of the map's intervals is {against['coverage']} the {level:.0%} intended.")
        if np.prod(found["intervals"]["bias"]) > 0:
            lines.append(f"The map is too {'high' if found['bias'] > 0 else 'low'} here on average, beyond chance.")
        if found["design"] != "stratified":
            lines.append("The scores describe these places. For the whole region, draw a sample with suggest --audit.")
        return lines


def audit(request: Request, target: str) -> AuditResult:
    files = request.claim_table()
    if request.options[MapOptions].depths is not None:
        raise InputError("Each measurement is scored at its own depth. Give --depth COL in place of --depths.")
    _check_interval(request.model.quantity.interval, interval_label(request.options[TableOptions].interval))
    options = _with_known_units(request, target)
    model, attached = open_for_points(request.model, request.points, options, target=target)
    samples = attached.samples
    layers = layers_at(model, attached, request.level, samples.depth)
    if samples.units is None or options is not request.options:
        _refuse_other_units(samples, model.quantity, layers["prediction"])
    observed = _in_model_units(samples, model.quantity)
    xyz = to_xyz(samples.lon, samples.lat)
    fresh = ~in_training(model.training, xyz, observed, samples.coordinate_step)
    scores: State = {
        "n": int(fresh.sum()),
        "n_in_training": int((~fresh).sum()),
        "n_dropped": len(samples.dropped),
        "units": model.quantity.units,
        "level": request.level,
    }
    if fresh.any():
        name, design = _design(samples, xyz, fresh)
        scores |= {"design": name} | audit_scores(observed[fresh], {k: v[fresh] for k, v in layers.items()}, design)
        promised = {"rmse": model.metrics["validation"]["rmse"], "coverage": request.level}
        scores["against_validation"] = {
            name: "above" if bounds[0] > value else "below" if bounds[1] < value else "in line with"
            for name, value in promised.items()
            if (bounds := scores["intervals"].get(name))
        }
    table = with_columns(samples, layers | {"observed": observed, "independent": fresh.astype(int)})
    for path in files:
        write_table(table, path)
    return AuditResult(model, files, float(layers["applicable"].mean()), table, scores)


def _check_interval(modelled: str | None, measured: str | None) -> None:
    if modelled and measured is None:
        notice(f"Each row is taken to stand for {modelled} cm, as the model's do. For horizons, give --interval.")
    elif modelled and measured != modelled:
        raise InputError(f"The model predicts {modelled} cm, not {measured}. Give --interval {modelled}.")


def _with_known_units(request: Request, target: str) -> Options:
    """A column of carbon that states no units, and is named like the one that the model learnt from, has its units."""
    quantity, table = request.model.quantity, request.options[TableOptions]
    if quantity.property != "soc" or table.units or table.join is not None or table.stock or target != quantity.name:
        return request.options
    points = open_table(request.points)
    if (column := find_column(points.table, target)) is None or units.states_units(points, column, units.CARBON, None):
        return request.options
    notice(f"{column} states no units, and is read in the model's ({quantity.units}). If it is not, give --units.")
    given = {name: value for group in USE_OPTIONS for name, value in vars(request.options[group]).items()}
    return Options(given | {"units": quantity.units}, *USE_OPTIONS)


def _refuse_other_units(samples: Samples, quantity: Quantity, predicted: Floats) -> None:
    found, expected = float(np.median(values_of(samples))), float(np.median(predicted))
    if min(found, expected) > 0 and max(found / expected, expected / found) > _ANOTHER_UNIT:
        raise InputError(
            f"In {samples.name}, {samples.target_name!r} is about {number(found)} where the model expects "
            f"{amount(expected, quantity.units)}, so it may be in other units. State them with --units."
        )


def _in_model_units(samples: Samples, quantity: Quantity) -> Floats:
    observed, theirs, ours = values_of(samples), samples.units, quantity.units
    if theirs is None or ours is None or theirs.casefold() == ours.casefold():
        return observed
    for kind in (units.CARBON, units.SPEED, units.TEMPERATURE, units.LENGTH):
        source, wanted = kind.named(theirs), kind.named(ours)
        if source and wanted and (source.name in PER_CENT) == (wanted.name in PER_CENT):
            notice(f"{samples.target_name} was converted from {theirs} to the model's {ours}.")
            return (observed - source.zero) * source.factor / wanted.factor + wanted.zero
    remedy = "For a stock, add --stock and --interval." if quantity.property == "soc" else "Convert the column."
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
