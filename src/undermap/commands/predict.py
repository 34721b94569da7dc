"""``undermap predict``."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
lazy import pandas as pd

from undermap.commands.maps import MapPlan, usual_product
from undermap.commands.using import USE_OPTIONS, open_for_points, open_for_region
from undermap.core.arrays import Floats, State
from undermap.core.errors import InputError
from undermap.core.options import Options
from undermap.core.outputs import input_paths, refuse_existing, staged
from undermap.core.running import RunOptions, in_parallel, running
from undermap.features.recipe import MapOptions
from undermap.geo.globe import to_xyz
from undermap.learners.estimator import check_level
from undermap.mapping.products import Product, parse_depths
from undermap.mapping.writing import output_paths
from undermap.model.model import Model
from undermap.model.storage import load_model
from undermap.report.verdict import reminders
lazy from undermap.commands.audit import audit
lazy from undermap.commands.handoff import hand_off
lazy from undermap.features.overlay import Attached
lazy from undermap.tables.writing import check_table_path, with_columns, write_table

# A dataclass evaluates its annotations, and would load pandas for a map. An alias is evaluated only when asked.
type Table = pd.DataFrame

_ROWS_AT_ONCE = 16_384


@dataclass(frozen=True)
class PredictResult:
    model: Model  # as calibrated for these places
    files: list[Path]
    applicable_share: float | None
    table: Table | None = None  # for points: every input row, with the layers as columns

    def summary(self) -> str:
        return "\n".join([*reminders(self.model.metrics, self.applicable_share), *(f"Wrote {f}" for f in self.files)])

    def to_json(self) -> State:
        return {
            "files": [str(file) for file in self.files],
            "applicable_share": self.applicable_share,
            "validation": self.model.metrics["validation"],
            "recalibrated": self.model.metrics.get("recalibrated", False),
        }


@dataclass(frozen=True)
class Request:
    """One call of ``predict``."""

    model: Model
    out: Path | None
    points: Any
    level: float
    options: Options
    inputs: list[object]

    def refuse_existing(self, paths: list[Path]) -> None:
        refuse_existing(
            paths, overwrite=self.options[RunOptions].overwrite, inputs=self.inputs + self.model.recipe.inputs
        )

    def claim_table(self) -> list[Path]:
        """The table to write, if any, once it is known that it can be written."""
        if self.out is None:
            return []
        check_table_path(self.out)
        self.refuse_existing([self.out])
        return [self.out]


def predict(
    model: Any,
    out: str | Path | None = None,
    *,
    points: Any = None,
    target: str | None = None,
    format: str | None = None,
    level: float | None = None,
    **keywords: Any,
) -> PredictResult:
    """Map a region into the GeoTIFF ``out``, or predict at ``points``, a path or a (Geo)DataFrame.

    ``model`` is a path, a Model or the result of ``fit``. With ``target``, the model is scored on that column of
    the points. The other keywords are the command's options.
    """
    options = Options(keywords, *USE_OPTIONS, MapOptions)
    if target is not None and (points is None or format is not None):
        raise InputError("--target scores the model on measurements. Give them as --points, without --format.")
    with running(options[RunOptions]):
        loaded = load_model(model)
        level = loaded.method.level if level is None else level
        check_level(level)
        request = Request(
            loaded, Path(out) if out else None, points, level, options, input_paths([model, points], keywords)
        )
        if format is not None:
            return hand_off(request, format)
        if target is not None:
            return audit(request, target)
        if points is not None:
            return _predict_points(request)
        sampled = loaded.training.sites.depth
        return predict_map(request, usual_product(loaded.quantity.property, level, sampled, options[MapOptions]))


def predict_map(request: Request, product: Product) -> PredictResult:
    out = request.out
    if out is not None and not out.suffix:
        out = out / "map.tif"
    if out is None or out.suffix.lower() not in (".tif", ".tiff"):
        raise InputError("A map is a GeoTIFF, so --out must end in .tif. For a table, give --points.")
    paths = output_paths(out, product)
    request.refuse_existing(paths)
    model, predictors, region = open_for_region(request.model, request.options)
    plan = MapPlan.of(region, predictors, request.options)
    predictors.confirm_download(tiles=plan.tiles, yes=request.options[RunOptions].yes)
    with staged(out.parent, out.name) as stage:
        previews = plan.write(model, predictors, product, out, stage)
    shares = [preview.applicable_share for preview in previews if preview.applicable_share is not None]
    return PredictResult(model, paths, min(shares, default=None))


def layers_at(model: Model, attached: Attached, level: float, depth: Floats | None) -> dict[str, Floats]:
    """The layers at each kept row."""
    xyz = to_xyz(attached.samples.lon, attached.samples.lat)

    def predict_rows(rows: Any) -> dict[str, Floats]:
        return model.predict(attached.values.take(rows), xyz[rows], None if depth is None else depth[rows]).layers(
            level
        )

    parts = list(in_parallel(predict_rows, [slice(i, i + _ROWS_AT_ONCE) for i in range(0, len(xyz), _ROWS_AT_ONCE)]))
    layers = {name: np.concatenate([part[name] for part in parts]) for name in model.layer_names}
    return layers | {"applicable": layers["applicable"].astype(int)}


def _predict_points(request: Request) -> PredictResult:
    files = request.claim_table()
    depths = parse_depths(request.options[MapOptions].depths, has_depth=request.model.has_depth)
    model, attached = open_for_points(request.model, request.points, request.options, read_depth=not depths)
    samples = attached.samples
    if depths:
        # A profile: each input row once for each depth.
        columns = [np.full(len(samples), depth) for depth in depths]
        tables = [
            with_columns(samples, {"depth_m": d, **layers_at(model, attached, request.level, d)}) for d in columns
        ]
        table = pd.concat(tables).sort_index(kind="stable").reset_index(drop=True)
    else:
        table = with_columns(samples, layers_at(model, attached, request.level, samples.depth))
    for path in files:
        write_table(table, path)
    return PredictResult(model, files, float(table["applicable"].mean()), table)
