"""``undermap compare --protocol paper --property temperature``."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import rasterio

from undermap.commands.compare import claim_files
from undermap.commands.inputs import INPUT_OPTIONS, open_inputs
from undermap.core.arrays import State
from undermap.core.embedding import EMBEDDING
from undermap.core.errors import InputError, import_extra
from undermap.core.options import Options
from undermap.core.outputs import staged
from undermap.core.running import RunOptions, running
from undermap.features.recipe import AreaOptions
from undermap.report.temperature_paper import headlines, write_report
from undermap.studies.temperature_paper.findings import Findings, study
from undermap.studies.temperature_paper.grid import MAP_NAMES, GridMaps, paper_grid
from undermap.tables.writing import write_table

_TABLES = ("comparison", "selection", "importance", "components", "split", "dropped")
_REPORT = "report.html"
_NOT_IN_THE_PAPER = (
    "learner",
    "cv",
    "transform",
    "features",
    "covariates",
    "categorical",
    "reference",
    "subset",
    "save",
)


@dataclass(frozen=True)
class TemperaturePaperResult:
    findings: Findings
    files: list[Path]

    @property
    def table(self) -> pd.DataFrame:
        """The rows of comparison.csv."""
        return self.findings.tables["comparison"]

    def summary(self) -> str:
        first, *others = headlines(self.findings)
        return "\n".join([first, *(f"- {line}" for line in others), *(f"Wrote {file}" for file in self.files)])

    def to_json(self) -> State:
        rows = json.loads(self.table.to_json(orient="records", double_precision=15))
        return {"comparison": rows, "files": [str(file) for file in self.files]}


def run(samples: Any, target: str | None, out: Path | None, keywords: State) -> TemperaturePaperResult:
    """Repeat the subsurface paper's experiment on these boreholes. ``keywords`` are the command's options."""
    keywords = {name: value for name, value in keywords.items() if value is not None}
    if fixed := [name for name in _NOT_IN_THE_PAPER if name in keywords]:
        raise InputError(f"The paper's protocol fixes its inputs, learner, split and outputs. Leave out --{fixed[0]}.")
    options = Options(keywords, *INPUT_OPTIONS)
    claim_files(out, [*(f"{table}.csv" for table in _TABLES), _REPORT, *MAP_NAMES], samples, keywords)
    import_extra("optax", "network")
    with running(options[RunOptions]):
        inputs = open_inputs(samples, target, options)
        if inputs.samples.depth is None:
            raise InputError(f"The protocol needs the depth of each reading in {inputs.samples.name}. Add --depth COL.")
        mappable = bool(inputs.predictors.embedding_sources)
        grid = paper_grid(inputs.region, inputs.predictors, options[AreaOptions].resolution) if mappable else None
        attached = inputs.attach(tiles=None if grid is None else [grid])
        findings = study(attached, inputs.region, grid, options[RunOptions].seed)
        return TemperaturePaperResult(findings, [] if out is None else _write(findings, out))


def _write(findings: Findings, out: Path) -> list[Path]:
    with staged(out) as stage:
        for name in _TABLES:
            write_table(findings.tables[name], stage / f"{name}.csv")
        if findings.maps is not None:
            _write_maps(findings.maps, stage)
        write_report(stage / _REPORT, findings)
        return sorted(out / path.name for path in stage.iterdir())


def _write_maps(maps: GridMaps, folder: Path) -> None:
    grid = maps.cells.grid
    layout = {"crs": grid.crs, "transform": grid.transform, "height": grid.height, "width": grid.width, "count": 2}
    for name, bands in maps.layers.items():
        with rasterio.open(
            folder / name, "w", "COG", dtype="float32", nodata=np.nan, overview_resampling="NEAREST", **layout
        ) as file:
            file.write(bands)
            file.descriptions, file.units = ("prediction", "applicable"), ("°C", "")
            file.update_tags(attribution=EMBEDDING.attribution)
