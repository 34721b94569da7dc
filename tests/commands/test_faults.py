"""Each write, rename and request of a small map fails in turn, over the files of an earlier run."""

import errno
import os
import random
import shutil
import sys
from contextlib import contextmanager
from itertools import count
from types import SimpleNamespace

import pytest
import rasterio.shutil
from rasterio.errors import RasterioError

import undermap
from tests.commands.test_files_are_safe import contents
from tests.commands.test_from_coordinates import patch, survey  # noqa: F401
from tests.replicas.layout import project

WRITES = os.O_WRONLY | os.O_RDWR
ERRORS = (errno.ENOSPC, errno.EACCES, errno.EIO, errno.EFBIG, errno.EMFILE)
watchers = []


def audit(event, arguments):
    if watchers and (event in ("os.rename", "os.mkdir", "gdal") or (event == "open" and arguments[2] & WRITES)):
        watchers[0](event, str(arguments[0]))


sys.addaudithook(audit)


@contextmanager
def failing(number, folder):
    """Fail that step of those that change ``folder``. Yields a list, which holds the step if there was one."""
    steps, failed = count(), []

    def watch(event, path):
        if path.startswith(str(folder)) and next(steps) == number:
            failed.append((event, path))
            code = random.Random(number).choice(ERRORS)
            raise RasterioError("Write error") if event == "gdal" else OSError(code, os.strerror(code), path)

    watchers.append(watch)
    try:
        yield failed
    finally:
        watchers.clear()


@pytest.fixture
def job(public_archive, patch, survey, tmp_path, monkeypatch):  # noqa: F811
    copy = rasterio.shutil.copy
    monkeypatch.setattr(rasterio.shutil, "copy", lambda *a, **k: (sys.audit("gdal", a[1]), copy(*a, **k)))
    # Drawing writes no file, and would take most of the time.
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
    west, south, _, _ = patch.bounds
    lon, lat = project([west + 1700, west + 2100], [south + 1700, south + 2100], patch.epsg, 4326)
    (folder := tmp_path / "project").mkdir()
    survey.head(25).to_csv(folder / "samples.csv", index=False)
    options = {"region": (lon[0], lat[0], lon[1], lat[1]), "learner": "linear", "cv": "random", "overwrite": True}

    def run(**changes):
        undermap.make_map(folder / "samples.csv", "soc", folder / "run", threads=1, quiet=True, **options | changes)

    def state():
        return {name: content for name, content in contents(folder).items() if ".unfinished-" not in name}

    def check(fault):
        """A run either fails with a message and changes nothing, or succeeds. The next one succeeds."""
        shutil.rmtree(folder / "run")
        shutil.copytree(tmp_path / "earlier", folder / "run")
        with fault as failed:
            try:
                run()
            except undermap.UndermapError:
                assert state() == before, failed
                stopped.append(failed)
            else:
                assert state() == after, failed
        run()
        assert contents(folder) == after, failed
        return failed

    run()
    after, stopped = state(), []
    run(level=0.5)
    (folder / "run" / "map.tif.aux.xml").write_text("<PAMDataset/>")
    before = state()
    shutil.copytree(folder / "run", tmp_path / "earlier")
    assert before["run/map.tif"] != after["run/map.tif"]
    return SimpleNamespace(folder=folder, run=run, check=check, stopped=stopped)


@pytest.mark.parametrize("half", [0, 1])
def test_each_write_and_rename_fails_in_turn(job, half):
    for number in count(half, 2):
        if not job.check(failing(number, job.folder)):
            break
    assert len(job.stopped) > 20
    assert {event for ((event, _),) in job.stopped} >= {"open", "os.rename", "os.mkdir"}


def test_each_request_fails_in_turn(job, public_archive, tmp_path, monkeypatch):
    monkeypatch.setattr("tenacity.nap.time.sleep", lambda _: None)

    @contextmanager
    def refusing(number):
        """That request gets a bad answer however often it is repeated, and nothing is in the cache."""
        monkeypatch.setenv("UNDERMAP_CACHE", str(tmp_path / f"cache {number}"))
        seen, failed = {}, []
        reply = random.Random(number).choice([(500, b""), (403, b""), (200, b"<html>Please sign in</html>")])

        def route(request):
            if seen.setdefault((request.path, request.headers.get("range")), len(seen)) == number:
                failed.append((request.path, reply))
                return reply
            return None

        public_archive.route = route
        yield failed
        public_archive.route = None

    for number in count():
        if not job.check(refusing(number)):
            break
    assert len(job.stopped) > 5
