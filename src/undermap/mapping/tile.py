"""One tile of a map, as a pure function of the job and the tile's place."""

from dataclasses import dataclass

import numpy as np

from undermap.core.arrays import Floats
from undermap.features.predictors import Predictors, Values
from undermap.geo.grid import Grid, Window
from undermap.geo.region import Region
from undermap.mapping.products import Product
from undermap.model.model import Model

# Enough to keep the compiled loops busy, and few enough to stay in the processor's cache.
_CELLS_AT_ONCE = 32_768


@dataclass(frozen=True)
class MapJob:
    model: Model
    predictors: Predictors
    region: Region
    grid: Grid
    product: Product


def render_tile(job: MapJob, window: Window) -> list[Floats] | None:
    """For each file, (band, row, column) with NaN for nodata; None if the tile has no values at all."""
    tile = job.grid.part(window)
    wanted = job.region.on_tile(tile)
    if not wanted.any():
        return None
    values, cells, xyz = job.predictors.on_tile(tile, wanted), np.flatnonzero(wanted), tile.xyz()
    files = [np.full((len(file.bands), tile.size), np.nan, dtype=np.float32) for file in job.product.files(job.model)]
    for start in range(0, len(cells), _CELLS_AT_ONCE):
        rows = slice(start, start + _CELLS_AT_ONCE)
        part, part_cells = Values(values.embeddings[rows], values.covariates[rows]), cells[rows]
        if not (complete := part.complete).all():
            part, part_cells = part.take(complete), part_cells[complete]
        if len(part_cells):
            for file, bands in zip(
                files, job.product.compute(job.model, part, xyz.take(part_cells, axis=0)), strict=True
            ):
                for row, band in zip(file, bands, strict=True):
                    row[part_cells] = band
    if all(np.isnan(file).all() for file in files):
        return None
    return [file.reshape(-1, tile.height, tile.width) for file in files]
