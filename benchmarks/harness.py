"""What the benchmarks share. Each is a module with ``run() -> Iterator[Row]``."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

DATA = Path(os.environ.get("UNDERMAP_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
PEERS = Path(__file__).parents[1] / ".peers"
# For the peers that have no build for our own Python.
PYTHON_3_12 = os.environ.get("PYTHON_3_12", "python3.12")


class Row(NamedTuple):
    measure: str
    undermap: str
    peer: str = ""
    ratio: str = ""


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_gb: float = 0.0


def timed(function, *arguments, **keywords):
    """The result of a call, and its cost."""
    start = time.perf_counter()
    result = function(*arguments, **keywords)
    return result, Cost(time.perf_counter() - start)


def run_program(*command, **keywords):
    """The wall time and peak memory of a whole process."""
    # A child starts with its parent's peak memory, so a small go-between starts and measures it.
    go_between = (
        "import resource, subprocess, sys, time; start = time.perf_counter();"
        "subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True);"
        "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-c", go_between, *map(str, command)]
    seconds, kilobytes = subprocess.run(command, stdout=subprocess.PIPE, check=True, **keywords).stdout.split()
    return Cost(float(seconds), int(kilobytes) / 1e6)


def run_undermap(*arguments, **keywords):
    return run_program(sys.executable, "-m", "undermap", *arguments, "--quiet", "--overwrite", **keywords)


def speed_row(measure, ours, peer_name, theirs):
    ratio = f"{theirs.seconds / ours.seconds:.1f}× as fast"
    return Row(measure, f"{ours.seconds:.1f} s", f"{peer_name}: {theirs.seconds:.1f} s", ratio)


def peer_python(name, *requirements, python=sys.executable):
    """The interpreter of an environment that holds a peer, kept apart from undermap's own."""
    interpreter = PEERS / name / "bin" / "python"
    uv = Path(sys.executable).with_name("uv")
    if not interpreter.exists():
        subprocess.run([uv, "venv", "-q", "--seed", "--python", python, PEERS / name], check=True)
    subprocess.run([interpreter, "-m", "pip", "install", "-q", *requirements], check=True)
    return interpreter
