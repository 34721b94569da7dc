"""``undermap suggest``."""

from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from undermap.commands.surveys import Survey, open_survey
from undermap.commands.using import USE_OPTIONS
from undermap.core.arrays import Floats, Ints, State
from undermap.core.errors import InputError
from undermap.core.options import Options
from undermap.core.outputs import input_paths, refuse_existing, staged
from undermap.core.running import RunOptions, running
from undermap.features.encoding import Encoding
from undermap.features.overlay import Attached
from undermap.geo.globe import to_xyz
from undermap.mapping.products import Layers, parse_depths
from undermap.model.model import Model, Prediction
from undermap.model.storage import load_model
from undermap.report.numbers import amount
from undermap.report.verdict import SIMULATED
from undermap.studies.posterior import slopes
from undermap.studies.suggest.choosing import first_samples, next_samples
from undermap.studies.suggest.strata import stratified
from undermap.tables.writing import check_table_path, with_columns, write_table
lazy from undermap.report.suggestions import suggestion_figure

_MOST_PLACES = 1000


@dataclass(frozen=True)
class SuggestResult:
    design: str  # "next", "first" or "audit"
    table: pd.DataFrame  # the places, by rank
    model: Model | None
    rmse: float | None  # expected over the region, before any new sample
    files: list[Path]

    def summary(self) -> str:
        count, lines = len(self.table), [SIMULATED] if self.model and self.model.metrics.get("simulated") else []
        if self.design == "audit":
            lines.append(
                f"{count:,} random place(s) in {self.table['stratum'].nunique()} strata. Add your measurements "
                "as a column, and score the map with: undermap predict MODEL --points TABLE --target COL --out FILE"
            )
        elif self.model is None or self.rmse is None:
            lines.append(f"{count:,} place(s) that cover the embeddings and the ground. If you take fewer, go by rank.")
        else:
            units = self.model.quantity.units
            lines.append(f"The map's error (RMSE) over the region is about {amount(self.rmse, units)}. Expect:")
            for size in sorted({size for size in (5, 10, 20, 50, 100, 200, 500) if size < count} | {count}):
                row = self.table.iloc[size - 1]
                lines.append(
                    f"- {amount(row['expected_rmse'], units)} ({row['expected_gain']:.0%} less) with {size} more"
                )
            if not self.model.metrics["skill"]["has_skill"]:
                lines.append("This model showed no skill, so these gains are a rough guess.")
        return "\n".join([*lines, *(f"Wrote {file}" for file in self.files)])

    def to_json(self) -> State:
        curve = {name: self.table[name].tolist() for name in ("expected_gain", "expected_rmse") if name in self.table}
        files = [str(file) for file in self.files]
        return {"design": self.design, "n": len(self.table), "rmse": self.rmse, **curve, "files": files}


def suggest(
    model: Any = None,
    n: int | None = None,
    out: str | Path | None = None,
    *,
    points: Any = None,
    spacing: float = 0.0,
    audit: bool = False,
    depths: Any = None,
    **keywords: Any,
) -> SuggestResult:
    """The ``n`` places, anywhere in the region or among ``points``, whose measurement would most improve the map.

    Without a ``model`` they are a first survey. With ``audit`` they are a stratified random sample instead. A picture
    is written beside ``out``. The other keywords are the command's options.
    """
    options, spacing = Options(keywords, *USE_OPTIONS), spacing or 0.0
    run = options[RunOptions]
    if not isinstance(n, Integral) or not 1 <= n <= _MOST_PLACES:
        raise InputError(f"-n is the number of places, from 1 to {_MOST_PLACES:,}, not {n!r}.")
    if not 0 <= spacing < np.inf:
        raise InputError(f"--spacing is a distance in metres, such as 100, not {spacing:g}.")
    if audit and spacing:
        raise InputError(
            "An audit must give every place a known chance, which a spacing would not. Leave out --spacing."
        )
    files = []
    if out is not None:
        check_table_path(out)
        files = [Path(out), Path(f"{out}.png")]
    refuse_existing(files, overwrite=run.overwrite, inputs=input_paths([model, points], keywords))
    with running(run):
        loaded, rng = None if model is None else load_model(model), np.random.default_rng(run.seed)
        if loaded is None:
            wanted_depths = parse_depths(depths, has_depth=False)
        else:
            refuse_existing(files, overwrite=True, inputs=loaded.recipe.inputs)
            wanted_depths = Layers.of(loaded.method.level, loaded.training.sites.depth, depths).depths
        survey = open_survey(loaded, points, int(n), keywords, rng)
        if survey.model is None:
            columns, errors = _first_survey(survey, int(n), spacing, audit, rng), None
        else:
            columns, errors = _for_model(survey, survey.model, int(n), spacing, audit, wanted_depths, rng)
        chosen = columns.index.to_numpy()
        design = "audit" if audit else "first" if loaded is None else "next"
        rmse = None if errors is None else float(np.sqrt(np.mean(errors**2)))
        result = SuggestResult(design, _table(survey.candidates, columns), survey.model, rmse, files)
        if files:
            _write(result, survey, chosen, errors)
    return result


def _xyz(places: Attached) -> Floats:
    return to_xyz(places.samples.lon, places.samples.lat)


def _first_survey(survey: Survey, n: int, spacing: float, audit: bool, rng: np.random.Generator) -> pd.DataFrame:
    encoding = Encoding.fit(survey.targets.values, survey.targets.predictors.recipe)
    candidates, targets = (encoding.sites(part.values, _xyz(part)) for part in (survey.candidates, survey.targets))
    if audit:
        main_axis = np.linalg.svd(targets.embeddings, full_matrices=False)[2][0]
        return stratified(candidates.embeddings @ main_axis, np.ones(len(candidates)), n, rng)
    rows, gains = first_samples(candidates, targets, n, spacing)
    return pd.DataFrame({"expected_gain": gains}, index=rows)


def _for_model(
    survey: Survey,
    model: Model,
    n: int,
    spacing: float,
    audit: bool,
    depths: tuple[float, ...],
    rng: np.random.Generator,
) -> tuple[pd.DataFrame, Floats]:
    """The chosen candidates' columns, and the expected error at each target.

    The map matters at all the ``depths``, and a new sample is taken at the deepest.
    """
    candidates, targets = (
        model.predict(places.values, _xyz(places), np.resize(at, len(places.samples)) if depths else None)
        for places, at in ((survey.candidates, depths[-1:]), (survey.targets, depths))
    )
    errors = _expected_errors(targets)
    if audit:
        own = _expected_errors(candidates)
        columns = stratified(own, own, n, rng)
    else:
        rows, gains = next_samples(
            model.training, model.estimator, candidates.sites, targets.sites, n, spacing, model.method.seed
        )
        left = np.sqrt(np.mean(errors**2)) * (1 - gains)
        columns = pd.DataFrame({"expected_gain": gains, "expected_rmse": left}, index=rows)
    layers = pd.DataFrame(({"depth_m": depths[-1]} if depths else {}) | candidates.layers())
    return columns.join(layers.astype({"applicable": int})), errors


def _expected_errors(prediction: Prediction) -> Floats:
    return prediction.spread * slopes(prediction.model.estimator.target, prediction.sites, prediction.expected)


def _table(candidates: Attached, columns: pd.DataFrame) -> pd.DataFrame:
    """The chosen candidates' own rows, by rank, with ``columns``."""
    samples = candidates.samples
    ranked = columns.assign(rank=np.arange(len(columns)) + 1).sort_index()
    kept = samples.without(~np.isin(np.arange(len(samples)), ranked.index), "not chosen")
    table = with_columns(kept, dict(ranked.items())).iloc[kept.rows].drop(columns="status")
    table = table.astype({name: int for name in ("rank", "stratum", "applicable") if name in ranked})
    return table[["rank", *table.columns.drop("rank")]].sort_values("rank").reset_index(drop=True)


def _write(result: SuggestResult, survey: Survey, chosen: Ints, errors: Floats | None) -> None:
    candidates, targets, model = survey.candidates.samples, survey.targets.samples, result.model
    places = candidates.lon[chosen], candidates.lat[chosen]
    figure = suggestion_figure(result.table, places, (targets.lon, targets.lat), errors, model)
    table_path, picture_path = result.files
    with staged(table_path.parent, table_path.name) as stage:
        write_table(result.table, stage / table_path.name, *places)
        figure.savefig(stage / picture_path.name, metadata={"Software": None})
