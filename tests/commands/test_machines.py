"""Limits and permissions of other people's machines. Those of Windows are simulated."""

import errno
import gzip
import os
import resource
import shutil
import stat
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest
import rasterio
from rasterio.windows import Window

import undermap
from tests.commands.test_files_are_safe import contents
from tests.replicas.server import Server
from undermap import InputError
from undermap.core.staging import atomic_path
from undermap.tables import files, sheets


def limited(kind, most):
    return lambda: resource.setrlimit(kind, (most, most))


def test_an_installation_with_nowhere_to_cache_still_maps(cli, mapped, tmp_path):
    # Root may write anywhere, but not below a file.
    (tmp_path / "file").touch()
    nowhere = {"NUMBA_CACHE_DIR": str(tmp_path / "file" / "x"), "UNDERMAP_CACHE": str(tmp_path / "file" / "y")}
    nowhere["NUMBA_CACHE_LOCATOR_CLASSES"] = "UserProvidedCacheLocator"
    cli("predict", mapped.run, "--out", tmp_path / "map.tif", env=os.environ | nowhere)
    assert (tmp_path / "map.tif").read_bytes() == (mapped.run / "map.tif").read_bytes()


def test_a_cache_that_fills_up_does_not_stop_a_compiled_loop(tmp_path, monkeypatch):
    import numba.core.caching

    from undermap.core.compiling import compiled

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(numba.core.caching.IndexDataCacheFile, "save", full)
    assert compiled()(lambda x: 2 * x)(21) == 42


def test_a_folder_of_more_tiles_than_may_be_open(cli, mapped, tmp_path):
    (tiles := tmp_path / "tiles").mkdir()
    with rasterio.open(mapped.raster) as whole:
        side = whole.width // 18
        for row in range(0, whole.height, side):
            for column in range(0, whole.width, side):
                part = Window(column, row, side, side).crop(whole.height, whole.width)
                grid = {"width": part.width, "height": part.height, "transform": whole.window_transform(part)}
                with rasterio.open(tiles / f"r{row}c{column}.tif", "w", **whole.meta | grid) as tile:
                    tile.write(whole.read(window=part))
    assert len(list(tiles.iterdir())) > 256
    options = ("--embeddings", tiles, "--threads", 16, "--out", tmp_path / "map.tif")
    cli("predict", mapped.run, *options, preexec_fn=limited(resource.RLIMIT_NOFILE, 256))
    with rasterio.open(tmp_path / "map.tif") as ours, rasterio.open(mapped.run / "map.tif") as whole:
        assert ours.read(1).mean() == pytest.approx(whole.read(1).mean(), rel=1e-4)


@pytest.mark.parametrize("out", ["map.tif", "points.csv", "points.parquet", "points.gpkg", "points.geojson"])
def test_a_limit_on_file_size_is_a_message_and_costs_no_file(cli, mapped, tmp_path, out):
    mapped.samples.to_csv(tmp_path / "sites.csv")
    (tmp_path / out).write_text("earlier")
    points = ("--points", tmp_path / "sites.csv") * out.startswith("points")
    limit = limited(resource.RLIMIT_FSIZE, 2000)
    done = cli("predict", mapped.run, *points, "--out", tmp_path / out, "--overwrite", status=2, preexec_fn=limit)
    assert "ulimit -f" in done.stderr
    assert "Traceback" not in done.stderr
    assert (tmp_path / out).read_text() == "earlier"


def test_a_gzip_past_the_limit_is_refused_without_being_kept(tmp_path, monkeypatch):
    for module in (files, sheets):
        monkeypatch.setattr(module, "MAX_BYTES", 2**25)
    (path := tmp_path / "large.csv.gz").write_bytes(gzip.compress(b"lon,lat\n" + b"10.5,50.5\n" * 2**22, 1))
    tracemalloc.start()
    with pytest.raises(InputError, match="unpacked"):
        files.open_table(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**23
    path.write_bytes(gzip.compress(b"lon,lat\n" + b"10.5,50.5\n" * 2**18, 1))
    assert len(files.open_table(path)) == 2**18


def test_maps_are_in_deflate_with_a_predictor(mapped):
    with rasterio.open(mapped.run / "map.tif") as file:
        structure = file.tags(ns="IMAGE_STRUCTURE")
    assert (structure["COMPRESSION"], structure["PREDICTOR"]) == ("DEFLATE", "3")


def test_files_are_staged_in_a_folder_of_ordinary_permissions(tmp_path):
    """On Windows, files inherit those of the folder in which they were made."""
    (tmp_path / "ordinary").mkdir()
    with atomic_path(tmp_path / "file") as path:
        assert stat.S_IMODE(path.parent.stat().st_mode) == stat.S_IMODE((tmp_path / "ordinary").stat().st_mode)


@pytest.mark.parametrize("held", ["map.tif", "report.html"])
def test_a_file_that_windows_holds_open_stops_the_whole_set(mapped, tmp_path, monkeypatch, held):
    run, replace = shutil.copytree(mapped.run, tmp_path / "run"), os.replace
    before = contents(run)

    def as_on_windows(source, target):
        if run / held in (Path(source), Path(target)):
            raise PermissionError(errno.EACCES, "The file is being used by another process")
        replace(source, target)

    monkeypatch.setattr(os, "replace", as_on_windows)
    with pytest.raises(InputError, match=f"{held} cannot be replaced.*QGIS"):
        undermap.make_map(mapped.samples.head(60), "y", run, embeddings=mapped.raster, overwrite=True)
    assert {name: content for name, content in contents(run).items() if "-tiles-" not in name} == before


def test_a_pipe_in_cp1252_takes_any_name(cli, mapped, tmp_path):
    mapped.samples.rename(columns={"y": "σ"}).to_csv(tmp_path / "sites.csv")
    windows = {"env": os.environ | {"PYTHONIOENCODING": "cp1252"}, "encoding": "cp1252"}
    options = ("--target", "σ", "--embeddings", mapped.raster, "--out", tmp_path)
    assert "\\u03c3" in cli("fit", tmp_path / "sites.csv", *options, **windows).stdout


def test_a_full_disk_under_the_printed_result_is_a_message():
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-u", "-m", "undermap", "--version"]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, check=False)
    assert (done.returncode, done.stderr) == (2, "Error: No space left on device. Free some space and run again.\n")


MANY_READS = """
import sys
from undermap.core.running import in_parallel
from undermap.sources.remote import Remote
remote = Remote(sys.argv[1], attempts=1)
assert set(in_parallel(lambda _: remote.read("file"), range(400), threads=400)) == {b"content"}
"""


def test_more_requests_at_once_than_files_may_be_open(tmp_path):
    (tmp_path / "file").write_bytes(b"content")
    with Server(tmp_path, delay=0.4) as server:
        limit = limited(resource.RLIMIT_NOFILE, 256)
        subprocess.run([sys.executable, "-c", MANY_READS, server.url], preexec_fn=limit, check=True)
    assert server.requests == 400
