"""Hand-written vector code against its plain path

Each row is a task run as it is, and in another process with that one piece of learners/intrinsics.py on its plain path.
The two take turns, and the least of 15 times counts: processor time on one thread, or wall time for the two threads.
Unless stated, models learn from 1,060 rows of modelled soil carbon, and predict 10,000 real pixels in raster order.
"""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial

import numpy as np
import pandas as pd
import rasterio
from numba import njit

import undermap
from benchmarks.harness import DATA, Row
from undermap.core.embedding import EMBEDDING
from undermap.core.running import in_parallel, running
from undermap.learners import intrinsics

REPEATS = 15
PIECES = {
    "lanes": "Eight lanes: growing 200 trees",
    "kernel": "No reference counts: growing 200 trees",
    "bits_above": "`bits_above`: 200 trees at the pixels",
    "multiply_block": "`multiply_block`: kriging at the pixels",
    "lapack": "LAPACK without the GIL: two kriging fits of 3,000 rows on two threads",
}


def run():
    for piece, measure in PIECES.items():
        with (
            tempfile.TemporaryDirectory() as folder,
            _worker(piece, "fast", folder) as fast,
            _worker(piece, "plain", folder) as plain,
        ):
            ours, theirs = np.min([[_seconds(fast), _seconds(plain)] for _ in range(REPEATS)], axis=0)
        yield Row(measure, f"{1000 * ours:.0f} ms", f"plain: {1000 * theirs:.0f} ms", f"{theirs / ours:.2f}× as fast")


def _worker(piece, path, folder):
    # A cache of its own, as Numba's cannot tell that a piece was exchanged.
    environment = os.environ | {"NUMBA_CACHE_DIR": f"{folder}/{path}"}
    command = [sys.executable, "-m", "benchmarks.bench_intrinsics", piece, path]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment)


def _seconds(worker):
    print(file=worker.stdin, flush=True)
    return float(worker.stdout.readline())


def _make_plain(piece):
    """Before the modules that use the piece are imported."""
    if piece == "lanes":
        intrinsics.LANES = 1
        for name in ("splat", "if_at_most", "load_lanes", "store_lanes"):
            setattr(intrinsics, name, intrinsics.PLAIN_PATHS[name])
    elif piece == "kernel":
        intrinsics.kernel = partial(njit, nogil=True, error_model="numpy")
    elif piece == "lapack":
        intrinsics.HAS_INTRINSICS = False
    else:
        setattr(intrinsics, piece, intrinsics.PLAIN_PATHS[piece])


def _task(piece):
    table = pd.read_csv(DATA / "embeddings" / "conus_points_modelled_soil.csv")[: 3000 if piece == "lapack" else 1060]
    X, y = table[[*EMBEDDING.bands, "lon", "lat"]].to_numpy(), table["soc"].to_numpy()
    with rasterio.open(DATA / "embeddings" / "wisconsin_10m_float32.tif") as raster:
        pixels = raster.read().reshape(raster.count, -1).T
    pixels = np.resize(pixels[np.isfinite(pixels).all(axis=1)], (10_000, pixels.shape[1]))
    if piece == "bits_above":
        return partial(undermap.Forest(200).fit(X[:, :-2], y).predict, pixels)
    if piece == "multiply_block":
        offsets = 1e-4 * np.indices((100, 100)).reshape(2, -1).T
        return partial(undermap.Kriging().fit(X, y).predict, np.hstack([pixels, X[0, -2:] + offsets]))
    if piece == "lapack":
        return lambda: list(in_parallel(lambda _: undermap.Kriging().fit(X, y), range(2), threads=2))
    return partial(undermap.Forest(200).fit, X[:, :-2], y)


def _serve(piece, path):
    """Time the task once for each line of input."""
    if path == "plain":
        _make_plain(piece)
    clock = time.perf_counter if piece == "lapack" else time.process_time
    with running(threads=1):
        task = _task(piece)
        for _ in sys.stdin:
            start = clock()
            task()
            print(clock() - start, flush=True)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
