"""Maps of many tiles and two UTM zones, from a replica of the archive."""

import errno
import os
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import rasterio
import rasterio.shutil
from distributed import LocalCluster

import undermap
from tests.replicas.archive import endless_archive
from tests.replicas.layout import FILES
from tests.replicas.server import Server
from tests.worlds import read_layers

REGION = "-96,43,-84.5,43.3"


@pytest.fixture(scope="module")
def country(data, tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("country"), np.random.default_rng(0)
    samples = pd.DataFrame({"lon": rng.uniform(-96, -84.5, 40), "lat": rng.uniform(43, 43.3, 40)})
    samples["y"] = np.sin(samples["lon"]) + 0.1 * rng.normal(size=40)
    with Server(folder, route=endless_archive(folder, data, (-96.5, 40, -84, 44))) as server:
        root = f"{server.url}/{FILES}"
        undermap.make_map(
            samples, "y", folder / "run", embeddings=root, scale=1280, region=REGION, resolution=250, quiet=True
        )
        arguments = ["predict", folder / "run", f"--region={REGION}", "--resolution", "250"]
        yield SimpleNamespace(server=server, run=folder / "run", arguments=arguments, map=folder / "run" / "map.tif")


def finished_tiles(folder):
    return len(list(folder.glob(".unfinished-*/*.tile")))


def wait_for_tiles(folder, process):
    deadline = time.monotonic() + 120
    while finished_tiles(folder) < 2:
        assert process.poll() is None, "the run ended before it could be interrupted"
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture
def slow_start(country, monkeypatch, tmp_path):
    """Start the map in another process. Once it has two tiles the server stalls, so that it cannot finish yet."""
    route, held = country.server.route, [True]

    def holding(request):
        while held[0] and finished_tiles(tmp_path) >= 2:
            time.sleep(0.02)
        return route(request)

    monkeypatch.setattr(country.server, "route", holding)
    processes = []

    def start(out, *more):
        command = [sys.executable, "-m", "undermap", *map(str, [*country.arguments, "--out", out, *more])]
        processes.append(subprocess.Popen(command, stdout=subprocess.DEVNULL))
        wait_for_tiles(out.parent, processes[-1])
        return processes[-1], lambda: held.__setitem__(0, False)

    yield start
    held[0] = False
    for process in processes:
        process.kill()


def test_one_equal_area_map_without_seams_from_the_files_that_it_touches(country, tmp_path):
    with rasterio.open(country.map) as file:
        assert "+proj=laea" in file.crs.to_proj4()
        assert file.overviews(1)
        assert set(np.unique(file.read(5, out_shape=(file.height // 4, file.width // 4)))) <= {0, 1, file.nodata}
        rows, columns = np.nonzero(file.read_masks(1))
        area = len(rows) * 250**2
        rows, columns = (axis[np.isin(columns % 512, (0, 511))][::7] for axis in (rows, columns))
        x, y = file.xy(rows, columns)
        crs = file.crs.to_wkt()
    assert area == pytest.approx(np.radians(11.5) * np.ptp(np.sin(np.radians([43, 43.3]))) * 6.376e6**2, rel=0.01)
    points = undermap.predict(country.run, points=pd.DataFrame({"x": x, "y": y}), crs=crs, quiet=True).table
    np.testing.assert_allclose(points["prediction"], read_layers(country.map)["prediction"][rows, columns], atol=2e-3)
    files = {request.path for request in country.server.log if request.path.endswith(".tiff")}
    assert len(files) < 0.45 * len(pd.read_parquet(country.run.parent / FILES / "aef_index.parquet"))


def test_a_killed_run_leaves_nothing_finished_and_resumes_to_the_same_bytes(country, slow_start, tmp_path, capsys):
    process, release = slow_start(tmp_path / "map.tif")
    process.kill()
    process.wait()
    release()
    assert all(path.name.startswith(".unfinished-") for path in tmp_path.iterdir())
    undermap.predict(country.run, tmp_path / "map.tif", region=REGION, resolution=250)
    assert "Resuming" in capsys.readouterr().err
    assert (tmp_path / "map.tif").read_bytes() == country.map.read_bytes()
    assert not list(tmp_path.glob(".unfinished-*"))


def test_a_cluster_that_loses_a_worker_gives_the_same_bytes(country, slow_start, tmp_path):
    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0", silence_logs=50
    ) as cluster:
        process, release = slow_start(tmp_path / "map.tif", "--scheduler", cluster.scheduler_address)
        os.kill(cluster.workers[0].pid, 9)
        release()
        assert process.wait(180) == 0
    assert (tmp_path / "map.tif").read_bytes() == country.map.read_bytes()


def test_tiles_of_another_run_are_not_used(mapped, tmp_path, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setattr("undermap.mapping.plan.write_geotiff", lambda *_: sys.exit())
        other = undermap.fit(mapped.samples.assign(y=-mapped.samples["y"]), "y", embeddings=mapped.raster)
        with pytest.raises(SystemExit):
            undermap.predict(other, tmp_path / "map.tif")
    undermap.predict(mapped.run, tmp_path / "map.tif", overwrite=True)
    assert "another model or grid" in capsys.readouterr().err
    assert (tmp_path / "map.tif").read_bytes() == (mapped.run / "map.tif").read_bytes()


def test_a_full_disk_is_a_clear_error(mapped, tmp_path, monkeypatch):
    def full(path, content):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full)
    with pytest.raises(undermap.InputError, match="is full"):
        undermap.predict(mapped.run, tmp_path / "map.tif")
    assert not (tmp_path / "map.tif").exists()


def test_an_enormous_grid_is_refused(country, tmp_path):
    for resolution, words in [(0.1, "The limit is"), (2, "--yes")]:
        with pytest.raises(undermap.InputError, match=words):
            undermap.predict(country.run, tmp_path / "map.tif", region=REGION, resolution=resolution)


def test_a_map_that_gdal_silently_cut_short_is_not_kept(mapped, tmp_path, monkeypatch):
    copy = rasterio.shutil.copy

    def cut_short(source, path, **options):
        copy(source, path, **options)
        os.truncate(path, path.stat().st_size - 2000)

    monkeypatch.setattr(rasterio.shutil, "copy", cut_short)
    with pytest.raises(undermap.InputError, match="disk has room"):
        undermap.predict(mapped.run, tmp_path / "map.tif")
    assert not (tmp_path / "map.tif").exists()
