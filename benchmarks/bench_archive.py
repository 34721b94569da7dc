"""Reading the archive

A replica with the official layout and full-sized files of real pixels, on loopback with 50 ms added to each request.
Its server shares the machine. Each reader is a fresh process with an empty cache, timed after its imports
(for the map, Numba's start-up counts as one).

undermap reads the index, finds the files, averages and fills its cache. The peers are handed each block's window, on
32 threads. They read and decode it, and for the map warp it with GDAL's average; they skip the points' means and the
joining of files. rasterio runs with the best of several GDAL settings, in release 1.4 or 1.5, whichever is faster.
Scattered 10 m points cost the peers a 64-band block each, so they read 20 points and their figures are scaled up.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.harness import DATA, PYTHON_3_12, Row, peer_python
from tests.replicas.archive import endless_archive
from tests.replicas.layout import BLOCK, FILES, SIDE, Tile, project
from tests.replicas.server import Server
from undermap.geo.grid import Grid

QUICK = bool(os.environ.get("QUICK"))
GDAL_SETTINGS = (
    {"GDAL_NUM_THREADS": "1"},
    {"GDAL_NUM_THREADS": "1", "CPL_VSIL_CURL_CHUNK_SIZE": 1 << 20},
    {"GDAL_NUM_THREADS": "ALL_CPUS"},
)


class Reading(NamedTuple):
    seconds: float
    requests: float
    megabytes: float

    def __str__(self):
        return f"{self.seconds:.1f} s, {self.requests:,.0f} requests, {self.megabytes:,.0f} MB"


def windows_under(lon, lat, scale, level):
    """For each block that the squares touch, the smallest window that holds them."""
    pixel, half, found = 10 * 2**level, scale / 2 * (level > 0), []
    zones = 32601 + ((lon + 180) // 6).astype(int)
    for epsg in np.unique(zones).tolist():
        x, y = project(lon[zones == epsg], lat[zones == epsg], 4326, epsg)
        corners = np.hstack([[y + north, x + east] for north in (-half, half) for east in (-half, half)])
        for tile in Tile.over(2024, epsg, *corners[::-1].min(axis=1), *corners[::-1].max(axis=1)):
            cells = ((corners.T - (tile.south, tile.west)) // pixel).astype(int)
            cells = cells[((cells >= 0) & (cells < SIDE >> level)).all(axis=1)]
            for block in np.unique(cells // BLOCK, axis=0):
                inside = cells[(cells // BLOCK == block).all(axis=1)]
                window = np.column_stack([inside.min(axis=0), inside.max(axis=0) + 1]).tolist()
                transform = [pixel, 0, tile.west + pixel * window[1][0], 0, pixel, tile.south + pixel * window[0][0]]
                found.append({"path": tile.path, "epsg": epsg, "window": window, "transform": transform})
    return found


def measure(server, python, reader, job, times=1):
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "job.json").write_text(json.dumps(job))
        server.reset()
        command = [python, Path(__file__).with_name("archive_readers.py"), reader, Path(folder) / "job.json"]
        done = subprocess.run(command, env=os.environ | {"UNDERMAP_CACHE": folder}, stdout=subprocess.PIPE, check=True)
    return Reading(times * float(done.stdout), times * server.requests, times * server.bytes_sent / 1e6)


def cases():
    """A title, the scale, the places (or a grid), and one in how many the peers read."""
    generator, count, side = np.random.default_rng(0), *((100, 150e3) if QUICK else (1000, 650e3))

    def points(*box):
        return generator.uniform(box[:2], box[2:], (count, 2)).T

    yield f"{count:,} points at 10 m, across the US", 10, points(-120, 30, -75, 48), count // 20
    yield f"{count:,} points at 10 m, in one district", 10, points(-93.4, 42, -93.1, 42.1 if QUICK else 42.25), 1
    yield f"{count:,} points at 1 km, across a state", 1000, points(-96, 40, -94 if QUICK else -89, 44), 1
    grid = Grid.covering((300e3, 2000e3, 300e3 + side, 2000e3 + side), "EPSG:5070", 1000)
    yield f"{grid.size:,} cells at 1 km", 1000, grid, 1


def run():
    aef_loader = peer_python("aef-loader", "aef-loader", "rasterio", python=PYTHON_3_12)
    # Release 1.5 asks for each band of a coarse block on its own, where 1.4 joins them and is faster.
    rasterios = [sys.executable, peer_python("rasterio-1.4", "rasterio<1.5", python=PYTHON_3_12)]
    with tempfile.TemporaryDirectory() as folder, Server(folder, delay=0.05) as server:
        server.route = endless_archive(Path(folder), DATA)
        for case in cases():
            yield from compare(server, rasterios, aef_loader, *case)


def compare(server, rasterios, aef_loader, title, scale, places, thinning):
    job = {"root": f"{server.url}/{FILES}", "scale": scale, "level": int(np.log2(scale / 10))}
    if isinstance(places, Grid):
        (lon, lat), job = places.centres(), job | {"bounds": places.bounds, "crs": places.crs}
    else:
        (lon, lat), job = places, job | {"lon": places[0].tolist(), "lat": places[1].tolist()}
    undermap = measure(server, sys.executable, "undermap", job)
    job["windows"] = windows_under(lon[::thinning], lat[::thinning], scale, job["level"])
    peers = {
        "rasterio": min(
            measure(server, python, "rasterio", job | {"gdal": settings}, thinning)
            for python in rasterios
            for settings in GDAL_SETTINGS
        ),
        "aef-loader": measure(server, aef_loader, "aef-loader", job, thinning),
    }
    for name, peer in peers.items():
        yield Row(title, str(undermap), f"{name}: {peer}", f"{peer.seconds / undermap.seconds:.1f}× as fast")
