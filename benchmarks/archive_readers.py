"""The timed side of bench_archive: ``python archive_readers.py READER JOB.json`` prints seconds, imports excluded.

It imports nothing of undermap's at the top, because aef-loader runs in an environment of its own.
"""

import asyncio
import json
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from itertools import product
from pathlib import Path

import numpy as np
import rasterio
from affine import Affine
from rasterio.warp import Resampling, reproject, transform_bounds

THREADS = 32


def undermap_reader(job):
    for on_first_use in ("pandas", "undermap.sources.archive.mosaic"):
        import_module(on_first_use)
    from undermap.core.running import in_parallel
    from undermap.geo.grid import Grid
    from undermap.sources.archive.source import ArchiveSource
    from undermap.sources.squares import add_squares

    if "bounds" in job:
        # Numba starts as part of the imports: a map needs it for the model in any case.
        add_squares(np.zeros((1, 200, 200), np.int8), tuple(np.full((4, 1), 100.0)), np.zeros((1, 1)), np.zeros(1))

    def read():
        source = ArchiveSource(job["scale"], job["root"])
        if "bounds" in job:
            grid = Grid.covering(job["bounds"], job["crs"], job["scale"])
            tiles = [grid.part(window) for window in grid.windows(512)]
            # As many at once as a map reads on two cores.
            values = list(in_parallel(lambda t: source.on_tile(t, np.ones(t.size, bool), None), tiles, threads=4))
        else:
            values = [source.at_points(np.array(job["lon"]), np.array(job["lat"]), None)]
        assert all(np.isfinite(part).all() for part in values)

    return read


def finish(job, task, codes):
    """What is left for a peer's user to do: decode, and for a map, average onto its cells."""
    assert (codes != -128).all()
    values = codes.astype(np.float32) / 127.5
    values *= np.abs(values)
    if "bounds" in job:
        source, crs, step = Affine(*task["transform"]), f"EPSG:{task['epsg']}", job["scale"]
        bounds = *(source * (0, 0)), *(source * values.shape[:0:-1])
        west, south, east, north = np.round(np.divide(transform_bounds(crs, job["crs"], *bounds), step)).astype(int)
        cells = np.empty((64, north - south + 1, east - west + 1), np.float32)
        target = Affine(step, 0, west * step, 0, -step, north * step)
        grids = {"src_transform": source, "src_crs": crs, "dst_transform": target, "dst_crs": job["crs"]}
        reproject(values, cells, resampling=Resampling.average, **grids)


def rasterio_reader(job):

    settings = {
        "GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR",
        "GDAL_INGESTED_BYTES_AT_OPEN": 131072,
        "GDAL_HTTP_MERGE_CONSECUTIVE_RANGES": "YES",
        "CPL_VSIL_CURL_CACHE_SIZE": 1 << 29,
        **job["gdal"],
    }
    level = {"overview_level": job["level"] - 1} if job["level"] else {}

    # GDAL fetches the bands of a full block one after another, so they are shared among threads.
    band_groups = [group.tolist() for group in np.split(np.arange(1, 65), 1 if job["level"] else 4)]

    def read_window(task, bands):
        with rasterio.Env(**settings), rasterio.open(f"{job['root']}/{task['path']}", **level) as file:
            finish(job, task, file.read(bands, window=tuple(task["window"])))

    def read():
        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(lambda pair: read_window(*pair), product(job["windows"], band_groups)))

    return read


def aef_loader_reader(job):
    import aef_loader.reader
    import zarr
    from aef_loader import VirtualTiffReader
    from aef_loader.types import AEFTileInfo
    from obstore.store import HTTPStore
    from odc.geo.geobox import GeoBox

    # It refuses an overview that has no georeferencing of its own. The windows are in pixels, so any will do.
    aef_loader.reader._get_geobox_from_dataset = lambda cube, crs: GeoBox(
        (cube.sizes["y"], cube.sizes["x"]), Affine.scale(10), crs
    )
    zarr.config.set({"async.concurrency": 64})
    host, _, folder = job["root"].partition("/tge-labs")
    store = HTTPStore.from_url(host, client_options={"allow_http": True, "timeout": "10min"})

    class LoopbackReader(VirtualTiffReader):
        def _get_store(self, protocol, bucket):
            return store

    def read_window(cube, task):
        finish(job, task, cube.isel(time=0, y=slice(*task["window"][0]), x=slice(*task["window"][1])).to_numpy())

    async def read_file(reader, path, turns):
        tasks = [task for task in job["windows"] if task["path"] == path]
        tile = AEFTileInfo(path, f"s3://replica/tge-labs{folder}/{path}", 2024, (0, 0, 0, 0), tasks[0]["epsg"], "zone")
        async with turns:
            cube = (await reader.open_tiles_by_zone([tile], ifd=job["level"]))["zone"]["embeddings"]
            await asyncio.gather(*(asyncio.to_thread(read_window, cube, task) for task in tasks))

    async def read_all():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(THREADS))
        async with LoopbackReader() as reader:
            turns = asyncio.Semaphore(THREADS)
            await asyncio.gather(*(read_file(reader, path, turns) for path in {t["path"] for t in job["windows"]}))

    return lambda: asyncio.run(read_all())


if __name__ == "__main__":
    readers = {"undermap": undermap_reader, "rasterio": rasterio_reader, "aef-loader": aef_loader_reader}
    read = readers[sys.argv[1]](json.loads(Path(sys.argv[2]).read_text()))
    warnings.simplefilter("ignore")
    start = time.perf_counter()
    read()
    print(time.perf_counter() - start)
