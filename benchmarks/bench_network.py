"""An epoch of the paper's network, against eager PyTorch.

Both learn the measured borehole temperatures from 64 embedding dimensions and depth, with the same layers, batches
of 128 and Adam. PyTorch has its fused Adam, tensors in place of a DataLoader, and one thread or all, whichever is
faster. Times are medians over epochs. The RMSE is on a fifth of the rows, averaged over seeds and the last five epochs.
"""

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.harness import Row, peer_python
from benchmarks.tasks import borehole_table, training_of
from undermap.core.running import running, thread_count
from undermap.learners.network import BATCH_ROWS, epochs, forward

EPOCHS, SEEDS = (15, 1) if os.environ.get("QUICK") else (40, 3)


def run():
    training = training_of(borehole_table(), "temperature_c", "depth_m")
    X, scale = training.sites.features, training.y.std()
    y = ((training.y - training.y.mean()) / scale).astype(np.float32)
    learnt, tested = np.split(
        np.random.default_rng(0).permutation(len(y)), [int(0.8 * len(y)) // BATCH_ROWS * BATCH_ROWS]
    )
    arrays = (X[learnt], y[learnt], X[tested], y[tested])
    with running():
        ours = np.array([in_jax(*arrays, seed) for seed in range(SEEDS)])
    theirs = min((in_torch(arrays, threads) for threads in {1, thread_count()}), key=lambda runs: np.median(runs[:, 0]))
    mine, peer = (1000 * np.median(runs[:, 0]) for runs in (ours, theirs))
    yield Row(
        f"An epoch of {len(learnt):,} rows", f"{mine:.1f} ms", f"PyTorch: {peer:.1f} ms", f"{peer / mine:.1f}× as fast"
    )
    mine, peer = (scale * runs[:, 1, -5:].mean() for runs in (ours, theirs))
    yield Row(f"RMSE after {EPOCHS} epochs", f"{mine:.2f} °C", f"PyTorch: {peer:.2f} °C", f"{mine / peer:.3f}")
    yield Row("The first epoch, with compilation", f"{ours[0, 0, 0]:.2f} s", f"PyTorch: {theirs[0, 0, 0]:.2f} s")


def in_jax(X, y, X_test, y_test, seed):
    trained, seconds, errors = epochs(X, y, np.ones(len(y)), 1e-3, np.random.default_rng(seed)), [], []
    for _ in range(EPOCHS):
        start = time.perf_counter()
        layers = next(trained)
        seconds.append(time.perf_counter() - start)
        errors.append(np.sqrt(np.mean((forward(layers, X_test) - y_test) ** 2)))
    return seconds, errors


def in_torch(arrays, threads):
    python, script = peer_python("torch", "torch>=2.16", "numpy"), Path(__file__).with_name("network_in_torch.py")
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder, "rows.npz"), *arrays)
        command = [python, script, path, *map(str, (threads, BATCH_ROWS, EPOCHS, SEEDS))]
        return np.array(json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout))
