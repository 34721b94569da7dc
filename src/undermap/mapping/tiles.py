"""The tiles of a map: each a pure function of the job and its place, made on threads or on a Dask cluster."""

import hashlib
import json
import pickle
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from undermap.core.arrays import Floats
from undermap.core.errors import InputError, import_extra
from undermap.core.outputs import file_stamps, hidden_prefix
from undermap.core.progress import notice, progress
from undermap.core.running import in_parallel, thread_count
from undermap.features.predictors import Predictors
from undermap.geo.grid import Grid, Window
from undermap.geo.region import Region
from undermap.mapping.geotiff import tile_path, write_tile
from undermap.mapping.products import Product
from undermap.model.model import Model
from undermap.model.storage import fingerprint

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
        part, part_cells = values.take(rows), cells[rows]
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


class TileStore:
    """Finished tiles, kept beside the output so that a killed run can resume. They go when the output appears."""

    def __init__(self, job: MapJob, folder: Path) -> None:
        self.job, self.files = job, job.product.files(job.model)
        self._prefix = f"{hidden_prefix()}tiles-"
        self.folder = folder / f"{self._prefix}{_identity(job)}"
        self.folder.mkdir(parents=True, exist_ok=True)
        if len(self._folders()) > 1:
            notice("Tiles left by an earlier run are of another model or grid, and are not used.")

    def fill(self, windows: list[Window], scheduler: str | None) -> list[Window]:
        """Make the tiles that are not here yet, and return those that have values."""
        job, missing = self.job, [window for window in windows if not self.has(window)]
        if len(missing) < len(windows):
            notice(f"Resuming: {len(windows) - len(missing):,} of {len(windows):,} tiles are already done.")
        if scheduler is None:
            # Extra threads let some tiles download while others are computed.
            threads = thread_count() + 2 * job.predictors.remote
            list(
                in_parallel(
                    lambda window: self.put(window, render_tile(job, window)), missing, "Mapping", threads=threads
                )
            )
        else:
            with progress("Mapping", len(missing)) as advance:
                for window, arrays in _tiles_from_cluster(scheduler, job, missing):
                    self.put(window, arrays)
                    advance()
        return [window for window in windows if self.has_values(window)]

    def has(self, window: Window) -> bool:
        return self._path(window).with_suffix(".empty").exists() or self.has_values(window)

    def has_values(self, window: Window) -> bool:
        # After a power cut, a file can have its name and not its content.
        least = 4 * window.height * window.width * sum(len(file.bands) for file in self.files)
        return self._path(window).exists() and self._path(window).stat().st_size >= least

    def put(self, window: Window, arrays: list[Floats] | None) -> None:
        if arrays is None:
            self._path(window).with_suffix(".empty").touch()
        else:
            write_tile(self.folder, self.job.grid, window, self.files, arrays)

    def remove(self) -> None:
        for folder in self._folders():
            shutil.rmtree(folder, ignore_errors=True)

    def _folders(self) -> list[Path]:
        return [path for path in self.folder.parent.iterdir() if path.name.startswith(self._prefix)]

    def _path(self, window: Window) -> Path:
        return tile_path(self.folder, window)


def _identity(job: MapJob) -> str:
    # A source notes its routes as it reads, but they follow from the rest.
    descriptions = [source.describe() | {"routes": None} for source in job.predictors.sources]
    stamps = [file_stamps(path) for path in job.predictors.paths]
    parts = [
        fingerprint(job.model),
        repr(job.grid),
        repr(job.product),
        job.predictors.recipe.year,
        descriptions,
        stamps,
    ]
    digest = hashlib.sha256(json.dumps(parts).encode())
    for area in job.region.areas:
        digest.update(area.identity())
    return digest.hexdigest()[:20]


def _tiles_from_cluster(
    address: str, job: MapJob, windows: list[Window]
) -> Iterator[tuple[Window, list[Floats] | None]]:
    """Workers read the sources themselves and send their tiles back, so they share no disk."""
    distributed = import_extra("distributed", "dask")
    try:
        client = distributed.Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address} ({error}). Check --scheduler.") from error
    with client:
        # As a task, the job can be made again when a worker dies; scattered data would be lost with it.
        shared = client.submit(pickle.loads, pickle.dumps(job))
        waiting = iter(windows)
        first = islice(waiting, max(3 * sum(client.nthreads().values()), 8))
        running = distributed.as_completed(
            [client.submit(_render, shared, window) for window in first], loop=client.loop
        )
        for future in running:
            yield future.result()
            for window in islice(waiting, 1):
                running.add(client.submit(_render, shared, window))


def _render(job: MapJob, window: Window) -> tuple[Window, list[Floats] | None]:
    _pin_blas()
    return window, render_tile(job, window)


@cache
def _pin_blas() -> None:
    threadpool_limits(1, user_api="blas")
