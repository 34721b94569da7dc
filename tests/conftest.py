import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("quick")
# As in this process, a warning fails any Python that a test starts.
os.environ["PYTHONWARNINGS"] = "error"

REAL_DATA = Path(os.environ.get("UNDERMAP_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))


def skip_outside_ci(reason):
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def data():
    """The folder of real data, which is not ours to distribute."""
    if not REAL_DATA.is_dir():
        skip_outside_ci("the real data is absent; set UNDERMAP_TEST_DATA to its folder")
    return REAL_DATA


@pytest.fixture(scope="session")
def program():
    """Find a program on the path."""
    return lambda name: shutil.which(name) or skip_outside_ci(f"{name} is not installed")


@pytest.fixture(scope="session", autouse=True)
def closed_port(tmp_path_factory):
    """Point every outside service at a loopback port that refuses connections."""
    from undermap.sources.services import SERVICES

    with socket.socket() as unused, pytest.MonkeyPatch.context() as patch:
        unused.bind(("127.0.0.1", 0))
        root = f"http://127.0.0.1:{unused.getsockname()[1]}"
        for variable in SERVICES:
            patch.setenv(variable, root)
        patch.setenv("UNDERMAP_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield root


@pytest.fixture(autouse=True)
def empty_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("UNDERMAP_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def cli():
    """Run the real program."""

    def run(*arguments, status=0, **keywords):
        command = [sys.executable, "-m", "undermap", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, check=False, **keywords)
        assert done.returncode == status, done.stderr
        return done

    return run


@pytest.fixture(scope="session")
def mapped(tmp_path_factory):
    """One small simulated landscape, its files, and a finished map of it. Do not write into its folder."""
    import undermap
    from tests.worlds import Landscape

    folder, landscape = tmp_path_factory.mktemp("mapped"), Landscape()
    raster, samples = landscape.write(folder / "embeddings.tif"), landscape.samples()
    result = undermap.make_map(samples, "y", folder / "run", embeddings=raster, quiet=True)
    return SimpleNamespace(landscape=landscape, raster=raster, samples=samples, result=result, run=folder / "run")
