"""Mishaps with files: the user's own beside ours, inputs under other names, reruns, and two runs at once."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rasterio
import rasterio.shutil

import undermap
from undermap import InputError
from undermap.mapping import plan

FIT = {"model.undermap", "metrics.json", "cv.csv", "dropped.csv", "report.html"}


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def shown(folder):
    return {path.name for path in folder.iterdir()} - {".undermap-run.json"}


@pytest.fixture
def run(mapped, tmp_path):
    return shutil.copytree(mapped.run, tmp_path / "run")


@pytest.fixture
def refit(mapped, run):
    return lambda **options: undermap.fit(
        mapped.samples, "y", out=run, embeddings=mapped.raster, overwrite=True, quiet=True, **options
    )


@pytest.fixture
def no_work(monkeypatch):
    monkeypatch.setattr(plan.MapPlan, "write", lambda *_: pytest.fail("the work began"))


def test_a_style_of_the_users_is_not_replaced(mapped, tmp_path, no_work):
    (tmp_path / "map.qml").write_bytes((mapped.run / "map.qml").read_bytes().replace(b"#440154", b"#ff0000"))
    before = contents(tmp_path)
    with pytest.raises(InputError, match=r"map\.qml already exists"):
        undermap.predict(mapped.run, tmp_path / "map.tif")
    with pytest.raises(InputError, match=r"map\.qml already exists"):
        undermap.make_map(mapped.samples, "y", tmp_path, embeddings=mapped.raster)
    with pytest.raises(InputError, match=r"map\.qml already exists"):
        undermap.demo(out=tmp_path)
    assert contents(tmp_path) == before


def test_a_deleted_map_is_made_again_despite_its_untouched_style(mapped, run):
    (run / "map.tif").unlink()
    assert undermap.predict(mapped.run, run / "map.tif").files[0].exists()


def test_a_file_that_is_saved_during_the_run_is_not_replaced(mapped, tmp_path, monkeypatch):
    read_preview = plan.read_preview
    monkeypatch.setattr(plan, "read_preview", lambda *a: (tmp_path / "map.qml").write_text("mine") and read_preview(*a))
    with pytest.raises(InputError, match="appeared during the run"):
        undermap.predict(mapped.run, tmp_path / "map.tif")
    assert (tmp_path / "map.qml").read_text() == "mine"


@pytest.mark.parametrize("through", ["folder", "vrt", "vrt of a vrt", "link in a folder", "hard link"])
@pytest.mark.parametrize("option", ["embeddings", "mask", "like", "command map"])
def test_no_input_is_replaced_by_any_name(mapped, tmp_path, no_work, through, option):
    (tiles := tmp_path / "tiles").mkdir()
    given, victim = tmp_path / "other", Path(shutil.copy(mapped.raster, tiles / "map.tif"))
    given.mkdir()
    match through:
        case "folder":
            given = tiles
        case "link in a folder":
            (given / "a.tif").symlink_to(victim)
        case "hard link":
            (given / "a.tif").hardlink_to(victim)
        case _:
            rasterio.shutil.copy(victim, given := tmp_path / "a.vrt", driver="VRT")
            if through == "vrt of a vrt":
                text = given.read_text().replace("tiles/map.tif", "a.vrt")
                (given := tmp_path / "b.vrt").write_text(text)
    before = contents(tmp_path)
    with pytest.raises(InputError, match="is also an input"):
        if option == "command map":
            undermap.make_map(mapped.samples, "y", tiles, embeddings=given, overwrite=True)
        else:
            undermap.predict(mapped.run, victim, overwrite=True, **{option: given})
    assert contents(tmp_path) == before


def test_a_rerun_removes_only_what_the_earlier_run_wrote_and_nobody_changed(mapped, run, refit):
    undermap.predict(mapped.run, run / "other.tif")
    for name in ("map.tif.aux.xml", "other.tif.aux.xml", "notes.txt"):
        (run / name).write_text("<PAMDataset/>")
    with (run / "map.qml").open("a") as style:
        style.write("<!-- mine -->")
    refit()
    assert shown(run) == FIT | {"map.qml", "other.tif", "other.qml", "other.tif.aux.xml", "notes.txt"}


def test_a_rerun_keeps_what_predict_wrote_under_the_maps_name(mapped, run, refit):
    before = (run / "map.tif").read_bytes()
    undermap.predict(mapped.run, run / "map.tif", overwrite=True)
    refit()
    assert (run / "map.tif").read_bytes() == before


def test_a_rerun_keeps_the_earlier_map_if_it_reads_it(run, refit):
    refit(region=run / "map.tif")
    assert "map.tif" in shown(run)


def test_a_rerun_removes_maps_of_other_depths(mapped, tmp_path):
    wells = mapped.samples.assign(z=np.resize([100.0, 500, 900], len(mapped.samples)))
    options = {"embeddings": mapped.raster, "depth": "z", "resolution": 200, "overwrite": True}
    for depths in ("200,400", "400"):
        undermap.make_map(wells, "y", tmp_path, depths=depths, **options)
    assert shown(tmp_path) == FIT | {"map_400m.tif", "map_400m.qml"}


def test_a_replaced_raster_loses_its_statistics(mapped, run):
    with rasterio.open(run / "map.tif") as file:
        file.stats()
    assert "map.tif.aux.xml" in shown(run)
    undermap.predict(mapped.run, run / "map.tif", overwrite=True)
    assert "map.tif.aux.xml" not in shown(run)


def test_a_record_cannot_name_a_file_outside_its_folder(run, refit):
    record = json.loads((run / ".undermap-run.json").read_text())
    outside = Path(shutil.copy(run / "map.tif", run.parent))
    (run / ".undermap-run.json").write_text(json.dumps({"../map.tif": record["map.tif"]}))
    refit()
    assert outside.exists()


PAUSED = """
import sys, undermap
from undermap.mapping import plan
preview = plan.read_preview
plan.read_preview = lambda *given: (print(flush=True), sys.stdin.read(), preview(*given))[-1]
undermap.predict(sys.argv[1], sys.argv[2], quiet=True)
"""


@pytest.mark.parametrize("dies", [False, True])
def test_outputs_are_locked_and_their_folder_is_not(mapped, tmp_path, dies):
    out, pipes = tmp_path / "map.tif", {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    (alias := tmp_path / "alias").symlink_to(tmp_path)
    with subprocess.Popen([sys.executable, "-c", PAUSED, mapped.run, out], **pipes) as first:
        assert first.stdout.readline()
        for name in (out, alias / "map.tif"):
            with pytest.raises(InputError, match="Another run is writing"):
                undermap.predict(mapped.run, name, overwrite=True)
        with pytest.raises(InputError, match="Another run is writing"):
            undermap.make_map(mapped.samples, "y", tmp_path, embeddings=mapped.raster, overwrite=True)
        undermap.predict(mapped.run, tmp_path / "second.tif")
        undermap.fit(mapped.samples, "y", out=tmp_path, embeddings=mapped.raster, overwrite=True)
        if dies:
            first.kill()
            first.wait()
            undermap.predict(mapped.run, out)
    assert out.read_bytes() == (mapped.run / "map.tif").read_bytes()
    assert shown(tmp_path) == FIT | {"alias", "map.tif", "map.qml", "second.tif", "second.qml"}


def test_a_refused_run_leaves_no_folder(mapped, tmp_path):
    with pytest.raises(InputError, match="absent"):
        undermap.make_map(mapped.samples, "absent", tmp_path / "new" / "run")
    assert not shown(tmp_path)


@pytest.fixture
def project(mapped, tmp_path):
    """A folder in someone's home, with every kind of raster that a model records."""
    (data := tmp_path / "someone" / "project" / "data").mkdir(parents=True)
    raster = Path(shutil.copy(mapped.raster, data / "archive.tif"))
    with rasterio.open(raster) as file:
        heights = file.read(1).astype("float32") + 500
        layout = file.profile | {"count": 1, "dtype": "float32", "nodata": None}
    for name in ("dem", "wet", "mask"):
        with rasterio.open(data / f"{name}.tif", "w", **layout) as file:
            file.write(heights, 1)
    undermap.sample(mapped.samples, data / "table.csv", embeddings=raster)
    options = {"covariates": ["elevation", data / "wet.tif"], "dem": data / "dem.tif", "mask": data / "mask.tif"}
    result = undermap.make_map(data / "table.csv", "y", data.parent / "run", **options)
    assert result.metrics == json.loads((data.parent / "run" / "metrics.json").read_text())
    return data.parent


def test_a_project_names_nobody_and_predicts_wherever_it_is_sent(project, tmp_path, monkeypatch):
    undermap.predict(project / "run", project / "points.csv", points=project / "data" / "table.csv")
    assert not [name for name, content in contents(project).items() if b"someone" in content]
    assert set(pd.read_csv(project / "points.csv")["embedding_source"]) == {"./data/archive.tif"}
    sent = project.rename(tmp_path / "sent")
    monkeypatch.setenv("UNDERMAP_CACHE", str(tmp_path / "another cache"))
    assert undermap.load_model(sent / "run").metrics == json.loads((sent / "run" / "metrics.json").read_text())
    again = undermap.predict(sent / "run", tmp_path / "again.tif").files[0]
    assert again.read_bytes() == (sent / "run" / "map.tif").read_bytes()
    assert undermap.make_map(sent / "data" / "table.csv", "y", tmp_path / "run").maps


def test_a_model_or_table_that_is_moved_alone_still_finds_its_rasters(project, tmp_path):
    model = shutil.copy(project / "run" / "model.undermap", tmp_path)
    again = undermap.predict(model, tmp_path / "again.tif").files[0]
    assert again.read_bytes() == (project / "run" / "map.tif").read_bytes()
    assert undermap.make_map(pd.read_csv(project / "data" / "table.csv"), "y", tmp_path / "run").maps


def test_a_raster_in_the_home_folder_is_named_without_it(mapped, tmp_path, monkeypatch):
    (home := tmp_path / "someone").mkdir()
    monkeypatch.setenv("HOME", str(home))
    undermap.fit(mapped.samples, "y", out=tmp_path / "run", embeddings=shutil.copy(mapped.raster, home / "e.tif"))
    assert not [name for name, content in contents(tmp_path / "run").items() if b"someone" in content]
    assert undermap.load_model(tmp_path / "run").recipe.source == str(home / "e.tif")


@pytest.mark.parametrize("source", ["GTIFF_DIR:1:{}", "vrt://{}?bands=1", "/vsisubfile/0,{}"])
def test_a_source_in_gdals_own_notation_is_an_input_too(mapped, tmp_path, no_work, source):
    victim, virtual = shutil.copy(mapped.raster, tmp_path / "map.tif"), tmp_path / "a.vrt"
    rasterio.shutil.copy(victim, virtual, driver="VRT")
    virtual.write_text(virtual.read_text().replace('"1">map.tif', f'"0">{source.format(victim)}'))
    with pytest.raises(InputError, match="is also an input"):
        undermap.predict(mapped.run, victim, mask=virtual, overwrite=True)


def test_a_changed_map_keeps_its_style(run, refit):
    with rasterio.open(run / "map.tif", "r+", IGNORE_COG_LAYOUT_BREAK="YES") as file:
        file.update_tags(checked="yes")
    refit()
    assert shown(run) == FIT | {"map.tif", "map.qml"}


def test_a_file_that_is_moved_alone_never_takes_another_projects_raster(mapped, tmp_path):
    for name, sign in (("one", 1), ("two", -1)):
        (folder := tmp_path / name).mkdir()
        with rasterio.open(mapped.raster) as file, rasterio.open(folder / "e.tif", "w", **file.meta) as copy:
            copy.write(file.read()[::sign])
        undermap.sample(mapped.samples, folder / "table.csv", embeddings=folder / "e.tif")
        undermap.fit(folder / "table.csv", "y", out=folder)
    own = str(tmp_path / "one" / "e.tif")
    assert undermap.load_model(shutil.copy(tmp_path / "one" / "model.undermap", tmp_path)).recipe.source == own
    assert undermap.fit(pd.read_csv(tmp_path / "one" / "table.csv").head(100), "y").model.recipe.source == own


def test_a_staged_table_names_rasters_from_its_own_folder(mapped, tmp_path):
    places = mapped.samples.assign(lat=mapped.samples["lat"] + 0.002)
    undermap.sample(places, tmp_path / "table.csv", embeddings=shutil.copy(mapped.raster, tmp_path / "e.tif"))
    undermap.suggest(mapped.run, points=tmp_path / "table.csv", n=3, out=tmp_path / "next.csv")
    assert set(pd.read_csv(tmp_path / "next.csv")["embedding_source"]) == {"./e.tif"}
