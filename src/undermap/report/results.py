"""What the commands return. A result has ``summary()`` for people and ``to_json()`` for programs."""

import json
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
lazy import pandas as pd

from undermap.core.arrays import State
from undermap.core.numbers import amount, number
from undermap.model.model import Model
from undermap.model.storage import FILE_NAME
from undermap.report.verdict import if_simulated, reminders, verdict
from undermap.validation.assessment import Mapped
lazy from undermap.model.fitting import ModelFit
lazy from undermap.studies.audit import CONFIDENCE

# A dataclass evaluates its annotations, and would load pandas for a map. An alias is evaluated only when asked.
type Frame = pd.DataFrame
FIT_FILES = (FILE_NAME, "metrics.json", "cv.csv", "dropped.csv", "report.html")
_AUDITED = {"rmse": "RMSE", "mae": "MAE", "bias": "Bias (map minus measured)", "r2": "R²", "coverage": "Coverage"}


@dataclass(frozen=True)
class Result(ABC):
    files: list[Path]

    def summary(self) -> str:
        """What the command prints."""
        return "\n".join([*self._lines(), *(f"Wrote {file}" for file in self.files)])

    def to_json(self) -> State:
        """What the command prints with ``--json``."""
        return self._entries() | {"files": [str(file) for file in self.files]}

    @abstractmethod
    def _lines(self) -> list[str]: ...

    @abstractmethod
    def _entries(self) -> State: ...


def bulleted(headline: str, *points: str) -> list[str]:
    return [headline, *(f"- {point}" for point in points)]


def records(table: Frame) -> list[State]:
    return json.loads(table.to_json(orient="records", double_precision=15))


@dataclass(frozen=True)
class FitResult(Result):
    model: Model
    cv: Frame  # each sample's held-out prediction
    dropped: Frame  # each row that was left out, with its reason
    maps: list[Path]

    @classmethod
    def of(cls, fit: ModelFit, files: list[Path], maps: list[Path]) -> Self:
        return cls(maps + files, fit.model, fit.held_out_table(), fit.samples.dropped_rows(), maps)

    @property
    def metrics(self) -> State:
        return self.model.metrics

    def _lines(self) -> list[str]:
        found = verdict(self.model)
        return bulleted(found.headline, *found.points)

    def _entries(self) -> State:
        return self.metrics


@dataclass(frozen=True)
class PredictResult(Result):
    model: Model  # as calibrated for these places
    applicable_share: float | None
    table: Frame | None = None  # for points: every input row, with the layers as columns
    notes: tuple[str, ...] = ()
    depths: tuple[float, ...] = ()  # that were asked for at the points

    def _lines(self) -> list[str]:
        return [*self.notes, *reminders(self.model, self.applicable_share, self._mapped, self.depths)]

    @property
    def _mapped(self) -> Mapped | None:
        return self.model.assessment.mapped if self.table is None else None

    def _entries(self) -> State:
        return {
            "applicable_share": self.applicable_share,
            "validation": self.model.metrics["validation"],
            **({"mapped_share": self._mapped.mapped_share} if self._mapped else {}),
            "has_skill": self.model.assessment.skill.has_skill,
            "recalibrated": self.model.assessment.recalibrated,
            **({"notes": list(self.notes)} if self.notes else {}),
        }


@dataclass(frozen=True, kw_only=True)
class AuditResult(PredictResult):
    scores: State

    def _lines(self) -> list[str]:
        lines = if_simulated(self.model)
        if seen := self.scores["n_in_training"]:
            lines.append(f"{seen:,} row(s) are at the model's own training samples: not independent, and not scored.")
        if dropped := self.scores["n_dropped"]:
            lines.append(f"{dropped:,} row(s) were left out; the status column says why.")
        return lines + (
            self._findings() if self.scores["n"] else ["No row is independent of the model, so there is no score."]
        )

    def _entries(self) -> State:
        return super()._entries() | {"audit": self.scores}

    def _findings(self) -> list[str]:
        found, promised = self.scores, self.model.assessment.scores
        weighted = ", weighted by stratum" if found["design"] == "stratified" else ""
        lines = [f"Scores on {found['n']:,} independent measurement(s){weighted}, with {CONFIDENCE:.0%} intervals:"]
        for name, label in _AUDITED.items():
            if found[name] is not None:
                values = [found[name], *found["intervals"].get(name, [])]
                value, *bounds = (f"{v:.0%}" if name == "coverage" else number(v) for v in values)
                unit = "" if name in ("r2", "coverage") else self.model.quantity.units or ""
                lines.append(f"- {label}: {value} {unit}".rstrip() + (f" ({' to '.join(bounds)})" if bounds else ""))
        if not found["intervals"]:
            return [*lines, "These are too few places to give intervals, or to judge the map."]
        against = found["against_validation"]
        error, level = amount(promised.rmse, self.model.quantity.units), found["level"]
        lines.append(f"The RMSE is {against['rmse']} the {error} that validation promised.")
        lines.append(f"The coverage of the map's intervals is {against['coverage']} the {level:.0%} intended.")
        if outside := found["n_not_applicable"]:
            others = found["rmse_where_applicable"]
            rest = "" if others is None else f" At the others the RMSE is {amount(others, self.model.quantity.units)}."
            lines.append(f"{outside:,} of these lie where the map is not applicable, and nothing was promised.{rest}")
        if np.prod(found["intervals"]["bias"]) > 0:
            lines.append(f"The map is too {'high' if found['bias'] > 0 else 'low'} here on average, beyond chance.")
        if found["design"] != "stratified":
            lines.append("The scores describe these places. For the whole region, draw a sample with suggest --audit.")
        return lines


@dataclass(frozen=True)
class CompareResult(Result):
    table: Frame  # the rows of comparison.csv
    findings: list[str]
    model: Model | None = None  # the winner, if it was saved

    def _lines(self) -> list[str]:
        shown = self.table.filter(["scheme", "area", "features", "learner", "rmse", "mae", "r2", "rmse_log", "r2_log"])
        table = shown.dropna(axis=1, how="all").to_string(index=False, float_format="{:.4g}".format, na_rep="")
        return [table, "", *bulleted(*self.findings)]

    def _entries(self) -> State:
        return {"comparison": records(self.table), "findings": self.findings}
