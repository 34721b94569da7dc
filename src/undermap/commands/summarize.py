"""``undermap summarize``."""

from dataclasses import dataclass
from pathlib import Path

import geopandas
import numpy as np
import pandas as pd
import shapely

from undermap.commands.command import command
from undermap.core.arrays import State
from undermap.core.numbers import amount, number
from undermap.core.outputs import claim_outputs
from undermap.core.staging import staged
from undermap.mapping.products import Layers
from undermap.model.domain import calibrated_for, map_predictors, mask_for
from undermap.model.model import Model
from undermap.model.storage import load_model
from undermap.options import SummarizeOptions
from undermap.report.results import Result
from undermap.report.verdict import reminders
from undermap.sources.regions import region_of_points
from undermap.studies.posterior import Posterior
from undermap.studies.summarize.means import ZonalMeans
from undermap.studies.summarize.zones import Zones
from undermap.tables.samples import Samples
from undermap.tables.writing import table_file, write_table


@dataclass(frozen=True)
class SummarizeResult(Result):
    model: Model  # as calibrated for these zones
    table: pd.DataFrame  # one row a zone, and a depth if there are several
    total: pd.DataFrame  # the same for all the zones together, with overlaps counted once
    level: float

    def _lines(self) -> list[str]:
        share, units = float(self.total["applicable_share"].min()), self.model.quantity.units
        lines = reminders(self.model, share, depths=tuple(self.total.get("depth_m", ())))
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
        return lines

    def _entries(self) -> State:
        totals = self.total.to_dict("records")
        return {
            "units": self.model.quantity.units,
            "level": self.level,
            "total": totals[0],
            **({"total_by_depth": totals} if self.model.has_depth else {}),
        }


@command(SummarizeOptions)
def summarize(options: SummarizeOptions) -> SummarizeResult:
    """Give the mean of each of ``zones``, with an interval for its true value, and tonnes for a stock.

    Choose it over averaging a map's pixels: neighbours err together, so a zone's interval cannot be had from theirs.
    ``out`` gets one row a zone, and a second file beside it the total.

    Returns
    -------
    SummarizeResult
        With one row a zone as ``table``, and all of them together as ``total``.
    """
    model = load_model(options.model)
    files = [file for table in table_file(options.out) for file in (table, table.with_stem(f"{table.stem}_total"))]
    claim_outputs(files, options, model.inputs)
    level = options.level or model.method.level
    depths = Layers.of(level, model.training.sites.depth, options.depths).depths
    zones = Zones.read(options.zones)
    predictors = map_predictors(model, options)
    nodes = zones.nodes(predictors, mask_for(model, options.mask))
    lon, lat, weights = np.hstack([zone[:3] for zone in nodes])
    step = len(lon) // 100_000 + 1
    predictors.confirm_download(Samples.at(zones.name, lon[::step], lat[::step]), yes=options.yes)
    typical = np.random.default_rng(0).choice(len(lon), 2000, p=weights / weights.sum())
    model = calibrated_for(model, region_of_points(zones.name, lon[typical], lat[typical]))
    posterior = Posterior.of(model.training, model.estimator, model.method.seed)
    table, total = ZonalMeans(model, predictors, posterior, level).tables(zones, nodes, depths)
    if files:
        _write(table, total, zones, *files)
    return SummarizeResult(files, model, table, total, level)


def _write(table: pd.DataFrame, total: pd.DataFrame, zones: Zones, table_path: Path, total_path: Path) -> None:
    if total_path.suffix.lower() not in (".csv", ".tsv", ".parquet"):
        total = geopandas.GeoDataFrame(total, geometry=[shapely.union_all(zones.shapes)] * len(total), crs=zones.crs)
    with staged(table_path.parent) as stage:
        write_table(table, stage / table_path.name)
        write_table(total, stage / total_path.name)
