"""``undermap summarize``."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import geopandas
import numpy as np
import pandas as pd
import shapely

from undermap.commands.using import map_predictors
from undermap.core.arrays import Array, State
from undermap.core.errors import InputError
from undermap.core.options import Options
from undermap.core.outputs import input_paths, refuse_existing, staged
from undermap.core.progress import notice
from undermap.core.running import RunOptions, running
from undermap.features.predictors import Predictors
from undermap.features.recipe import PredictorOptions
from undermap.learners.estimator import check_level
from undermap.mapping.products import Layers
from undermap.model.model import Model
from undermap.model.storage import load_model
from undermap.model.validating import calibrated_for
from undermap.properties.soc import STOCK_UNITS
from undermap.report.numbers import amount, number
from undermap.report.verdict import reminders
from undermap.sources.regions import region_of_points
from undermap.sources.vectors import read_shapes
from undermap.studies.places import SPARSE_PLACES, as_samples, in_mask, is_costly
from undermap.studies.posterior import Posterior
from undermap.studies.summarize.tables import Figures, Summary
from undermap.studies.summarize.zones import Layout, Nodes, hectares, polygons_of, without_overlaps
from undermap.tables.samples import Samples
from undermap.tables.units import CARBON
from undermap.tables.writing import check_table_path, with_columns, write_table

_MOST_ZONES = 50_000
_NODES_IN_ALL, _NODES_A_ZONE = 4_000_000, (1000, 250_000)
_FEWEST_SPARSE_NODES = 16


@dataclass(frozen=True)
class ZoneOptions:
    mask: Any = None
    depths: Any = None
    year: int | str | None = None
    level: float | None = None


@dataclass(frozen=True)
class SummarizeResult:
    model: Model  # as calibrated for these zones
    table: pd.DataFrame  # one row a zone, and a depth if there are several
    total: pd.DataFrame  # the same for all the zones together, with overlaps counted once
    level: float
    files: list[Path]

    def summary(self) -> str:
        lines, units = (
            reminders(self.model.metrics, float(self.total["applicable_share"].min())),
            self.model.quantity.units,
        )
        for row in self.total.to_dict("records"):
            depth = f" at {row['depth_m']:g} m" if "depth_m" in row else ""
            lines.append(
                f"All {row['zones']:,} zone(s){depth}: {number(row['area_ha'])} ha, of which "
                f"{number(row['mapped_ha'])} are mapped. The mean is {amount(row['mean'], units)} "
                f"({self.level:.0%} interval: {number(row['lower'])} to {number(row['upper'])})."
            )
            if "tonnes" in row:
                bounds = f"{number(row['tonnes_lower'])} to {number(row['tonnes_upper'])}"
                lines.append(f"The mapped ground holds {number(row['tonnes'])} t ({bounds}).")
        if empty := int((self.table["status"] != "ok").sum()) // len(self.total):
            lines.append(f"{empty:,} zone(s) have no mean; the status column says why.")
        return "\n".join([*lines, *(f"Wrote {file}" for file in self.files)])

    def to_json(self) -> State:
        totals = self.total.to_dict("records")
        return {
            "files": [str(file) for file in self.files],
            "units": self.model.quantity.units,
            "level": self.level,
            "total": totals[0],
            **({"total_by_depth": totals} if self.model.has_depth else {}),
        }


def summarize(model: Any, zones: Any, out: str | Path | None = None, **keywords: Any) -> SummarizeResult:
    """The mean of each of ``zones``, a vector file or a GeoDataFrame, with an interval for its true value.

    A model of stocks also gives tonnes. ``out`` gets one row a zone, and a second file beside it the total. The other
    keywords are the command's options.
    """
    options = Options(keywords, ZoneOptions, PredictorOptions, RunOptions)
    own, run = options[ZoneOptions], options[RunOptions]
    files = []
    if out is not None:
        check_table_path(out)
        files = [Path(out), Path(out).with_stem(f"{Path(out).stem}_total")]
    refuse_existing(files, overwrite=run.overwrite, inputs=input_paths([model, zones], keywords))
    with running(run):
        loaded = load_model(model)
        refuse_existing(files, overwrite=True, inputs=loaded.recipe.inputs)
        level = loaded.method.level if own.level is None else own.level
        check_level(level)
        depths = Layers.of(level, loaded.training.sites.depth, own.depths).depths
        name, frame = _read_zones(zones)
        shapes, crs = polygons_of(frame.geometry.to_numpy()), frame.crs.to_wkt()
        areas = np.array([hectares(shape, crs) for shape in shapes])
        if not areas.any() or not np.isfinite(areas).all():
            raise InputError(
                f"{name} holds no polygons on the globe. Give --zones the outlines of fields or districts."
            )
        predictors = map_predictors(loaded, options)

        # The total takes what is left of an overlapped zone, as a further zone, in place of the whole.
        rests = without_overlaps(shapes)
        in_total = set(range(len(shapes) + len(rests))) - set(rests)
        area = areas.sum() + sum(hectares(rest, crs) - areas[row] for row, rest in rests.items())
        nodes = _lay_nodes([*shapes, *rests.values()], crs, area, predictors, own.mask)
        loaded = _prepared(loaded, predictors, name, nodes, yes=run.yes)
        posterior = Posterior.of(loaded.training, loaded.estimator, loaded.method.seed)
        summary = Summary(loaded, predictors, posterior, level)
        tables, totals = [], []
        for depth in depths or [None]:
            by_zone, total = summary.figures(nodes, in_total, depth)
            if total is None:
                raise _nowhere(name)
            labels = {} if depth is None else {"depth_m": depth}
            tables.append(_zone_table(frame, areas, by_zone, labels, loaded))
            totals.append(
                {"zones": len(shapes), **labels, "area_ha": area, **_columns([total], [area], loaded).iloc[0]}
            )
        table = pd.concat(tables).sort_index(kind="stable").reset_index(drop=True)
        result = SummarizeResult(loaded, table, pd.DataFrame(totals), level, files)
        if files:
            _write(result, shapes, crs)
    return result


def _read_zones(zones: Any) -> tuple[str, Any]:
    name = Path(zones).name if isinstance(zones, str | Path) else "the zones"
    frame = read_shapes(zones).reset_index(drop=True).rename(columns=str)
    if len(frame) > _MOST_ZONES:
        raise InputError(f"{name} has {len(frame):,} zones, and the limit is {_MOST_ZONES:,}. Split the file.")
    return name, frame


def _lay_nodes(shapes: list[Any], crs: str, area: float, predictors: Predictors, mask: Any) -> list[Nodes]:
    most = int(np.clip(_NODES_IN_ALL / len(shapes), *_NODES_A_ZONE))
    if is_costly(predictors, area * 1e4):
        most = max(SPARSE_PLACES // len(shapes), _FEWEST_SPARSE_NODES)
        notice(f"The zones are too large to download whole, so about {most:,} cells of each stand for it.")
    layout = Layout(crs, predictors, most)
    nodes = [layout.nodes(shape) for shape in shapes]
    if mask is None:
        return nodes
    lon, lat = np.hstack([zone[:2] for zone in nodes])
    inside = in_mask(mask, lon, lat)
    kept = np.split(inside, np.cumsum([len(zone.lon) for zone in nodes])[:-1])
    return [Nodes(z.lon[k], z.lat[k], z.hectares[k], z.skips_cells) for z, k in zip(nodes, kept, strict=True)]


def _prepared(model: Model, predictors: Predictors, name: str, nodes: list[Nodes], *, yes: bool) -> Model:
    """State the download, and calibrate the model for the zones."""
    lon, lat, weights = np.hstack([zone[:3] for zone in nodes])
    if not len(lon):
        raise _nowhere(name)
    step = len(lon) // 100_000 + 1
    predictors.confirm_download(as_samples(name, lon[::step], lat[::step]), yes=yes)
    typical = np.random.default_rng(0).choice(len(lon), 2000, p=weights / weights.sum())
    return calibrated_for(model, region_of_points(name, lon[typical], lat[typical]))


def _nowhere(name: str) -> InputError:
    return InputError(f"No zone of {name} has embeddings. Check that --zones, --mask and --embeddings overlap.")


def _columns(figures: list[Figures], areas: Any, model: Model) -> pd.DataFrame:
    columns = pd.DataFrame(figures, columns=Figures._fields)
    # A zone that is mapped throughout shows one area, not two that differ by rounding.
    columns["mapped_ha"] = np.where(columns["mapped_ha"] > np.multiply(areas, 1 - 1e-6), areas, columns["mapped_ha"])
    unit = CARBON.named(model.quantity.units or "")
    if unit is not None and unit.name in (STOCK_UNITS, "kg C/m²"):
        for name, source in (("tonnes", "mean"), ("tonnes_lower", "lower"), ("tonnes_upper", "upper")):
            columns[name] = columns[source] * unit.factor * columns["mapped_ha"]
    return columns


def _zone_table(frame: Any, areas: Array, by_zone: dict[int, Figures], labels: State, model: Model) -> pd.DataFrame:
    missing = Figures(0.0, np.nan, np.nan, np.nan, np.nan)
    columns = _columns([by_zone.get(row, missing) for row in range(len(frame))], areas, model)
    rows, added = np.arange(len(frame)), {name: np.full(len(frame), value) for name, value in labels.items()}
    zones = Samples("the zones", frame, range(len(frame)), rows, *np.empty((2, len(frame))))
    table = with_columns(zones, added | {"area_ha": areas} | dict(columns.items()))
    table["status"] = np.select([areas == 0, columns["mean"].isna()], ["not a polygon", "no cell has a value"], "ok")
    return table


def _write(result: SummarizeResult, shapes: Array, crs: str) -> None:
    (table_path, total_path), total = result.files, result.total
    if total_path.suffix.lower() not in (".csv", ".tsv", ".parquet"):
        total = geopandas.GeoDataFrame(total, geometry=[shapely.union_all(shapes)] * len(total), crs=crs)
    with staged(table_path.parent, table_path.name) as stage:
        write_table(result.table, stage / table_path.name)
        write_table(total, stage / total_path.name)
