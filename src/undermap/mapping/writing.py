"""A whole map: its tiles computed side by side, then copied into Cloud-Optimized GeoTIFFs."""

import errno
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import rasterio
import rasterio.shutil
from rasterio._err import CPLE_BaseError
from rasterio.errors import RasterioError

from undermap import __version__
from undermap.core.arrays import Floats
from undermap.core.embedding import EMBEDDING
from undermap.core.errors import InputError
from undermap.core.progress import notice, progress
from undermap.core.running import in_parallel, thread_count
from undermap.geo.grid import Grid, Window
from undermap.mapping.products import MapFile, Product
from undermap.mapping.style import write_style
from undermap.mapping.tile import MapJob, render_tile
from undermap.mapping.tile_store import TileStore
lazy from undermap.mapping.cluster import tiles_from_cluster

_PREVIEW_SIDE = 700
_GDAL_SETTINGS = {
    "GDAL_CACHEMAX": 64 * 2**20,
    "GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR",
    "GDAL_PAM_ENABLED": "NO",
    # Compressing the temporary overviews would take half of the time.
    "COG_TMP_COMPRESSION": "NONE",
}


@dataclass(frozen=True)
class Preview:
    """One output, thinned to a size that can be drawn."""

    file: MapFile
    grid: Grid
    layers: dict[str, Floats]

    @property
    def applicable_share(self) -> float | None:
        applicable = self.layers.get("applicable")
        return None if applicable is None or np.isnan(applicable).all() else float(np.nanmean(applicable))


def output_paths(out: Path, product: Product) -> list[Path]:
    return [out.with_name(out.stem + suffix + out.suffix) for suffix in product.suffixes]


def write_map(
    job: MapJob, windows: list[Window], out: Path, stage: Path, scheduler: str | None = None
) -> list[Preview]:
    """Write the job's files into ``stage``, under the names that they will have beside ``out``."""
    store = TileStore(job, out)
    missing = [window for window in windows if not store.has(window)]
    if len(missing) < len(windows):
        notice(f"Resuming: {len(windows) - len(missing):,} of {len(windows):,} tiles are already done.")
    if scheduler is None:
        _render_here(job, missing, store)
    else:
        with progress("Mapping", len(missing)) as advance:
            for window, arrays in tiles_from_cluster(scheduler, job, missing):
                store.put(window, arrays)
                advance()
    filled = [window for window in windows if store.has_values(window)]
    previews = []
    for number, path in enumerate(output_paths(stage / out.name, job.product) if filled else []):
        _copy_as_cog(store.mosaic(number, filled, _tags(job)), path)
        previews.append(read_preview(path, store.files[number]))
        write_style(path.with_suffix(".qml"), store.files[number], next(iter(previews[-1].layers.values())))
    store.remove()
    if not filled:
        raise InputError(
            f"No cell of the region ({job.region.label}) has all its predictors. Check --region and --mask."
        )
    return previews


def _render_here(job: MapJob, windows: list[Window], store: TileStore) -> None:
    # Extra threads let some tiles download while others are computed.
    threads = thread_count() + 2 * any(source.remote for source in job.predictors.sources)
    for _ in in_parallel(
        lambda window: store.put(window, render_tile(job, window)), windows, "Mapping", threads=threads
    ):
        pass


def _tags(job: MapJob) -> dict[str, str]:
    model, recipe = job.model, job.predictors.recipe
    tags = {
        "target": model.quantity.label(),
        "units": model.quantity.units,
        "statistic": model.method.statistic,
        "learner": model.method.learner,
        "has_skill": str(model.metrics["skill"]["has_skill"]).lower(),
        "dissimilarity_threshold": f"{model.trust.applicability.threshold:.6g}",
        "embedding_year": recipe.year,
        "embedding_scale_m": "+".join(f"{scale:g}" for scale in recipe.scales),
        "simulated": "yes: not a real place" if model.metrics.get("simulated") else None,
        "attribution": EMBEDDING.attribution,
        "software": f"undermap {__version__}",
    }
    return {key: str(value) for key, value in tags.items() if value}


def _copy_as_cog(mosaic: Path, path: Path) -> None:
    # Averaged overviews would turn flags and classes into values that do not exist.
    options = {
        "compress": "ZSTD",
        "level": 1,
        "predictor": "YES",
        "overview_resampling": "NEAREST",
        "bigtiff": "IF_SAFER",
    }
    try:
        with rasterio.Env(**_GDAL_SETTINGS):
            rasterio.shutil.copy(mosaic, path.with_suffix(".part"), driver="COG", num_threads=thread_count(), **options)
            _check_whole(path.with_suffix(".part"))
    except (RasterioError, CPLE_BaseError) as error:
        if "No space left" in str(error) or shutil.disk_usage(path.parent).free < 2**26:
            raise OSError(errno.ENOSPC, str(error)) from error
        raise InputError(f"{path.name} could not be written ({error}). Check that its disk has room.") from error
    path.with_suffix(".part").replace(path)


def _check_whole(path: Path) -> None:
    """GDAL does not always report a write that failed. Every block must be there, and the last one must decode."""
    with rasterio.open(path) as dataset:
        for (row, column), _ in dataset.block_windows(1):
            if not dataset.get_tag_item(f"BLOCK_OFFSET_{column}_{row}", "TIFF", bidx=1):
                raise RasterioError("a block is missing")
        dataset.read(window=((dataset.height - 1, dataset.height), (dataset.width - 1, dataset.width)))


def read_preview(path: Path, file: MapFile) -> Preview:
    with rasterio.open(path) as dataset:
        grid = Grid.of(dataset).thinned(_PREVIEW_SIDE)
        bands = dataset.read(out_shape=(dataset.count, grid.height, grid.width)).astype(np.float32)
        bands[bands == dataset.nodata] = np.nan
    return Preview(file, grid, dict(zip(file.bands, bands, strict=True)))


def compute_previews(job: MapJob) -> list[Preview]:
    """The job's outputs, for a grid that is small enough to be one tile."""
    arrays = render_tile(job, Window(0, 0, job.grid.height, job.grid.width)) or []
    return [
        Preview(file, job.grid, dict(zip(file.bands, bands, strict=True)))
        for file, bands in zip(job.product.files(job.model), arrays, strict=False)
    ]
