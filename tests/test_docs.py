"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shapely

import undermap
from tests.replicas.archive import services, standard_archive, standard_patches
from tests.replicas.server import Server
from tests.worlds import read_layers
from undermap.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page, kinds="sh|python"):
    return re.findall(rf"^```({kinds})\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(block):
    return [words for line in block.replace("\\\n", " ").splitlines() if (words := shlex.split(line, comments=True))]


def run_command(words, monkeypatch):
    """In this process, because each new one would spend longer on its imports than on the example."""
    assert words[0] == "undermap"
    monkeypatch.setattr(sys, "argv", words)
    with pytest.raises(SystemExit) as stop:
        main()
    assert stop.value.code == 0, words


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    return undermap.demo(tmp_path_factory.mktemp("demo"), quiet=True).maps[0].parent


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run(page, demo, tmp_path, monkeypatch):
    shutil.copytree(demo, tmp_path / "demo")
    monkeypatch.chdir(tmp_path)
    for kind, block in examples(page):
        if kind == "python":
            exec(compile(block, page.name, "exec"), {})
        else:
            for words in commands(block):
                run_command(words, monkeypatch)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_readmes_first_example_runs_from_coordinates_alone(data, tmp_path_factory, tmp_path, monkeypatch):
    patch = standard_patches(data)["corner"]
    lon, lat = patch.random_points(40, margin=1200)
    pd.DataFrame({"lon": lon, "lat": lat, "soc": 2 + 50 * (lat - lat.min())}).to_csv(
        tmp_path / "samples.csv", index=False
    )
    (tmp_path / "farm.geojson").write_text(shapely.to_geojson(shapely.multipoints(np.c_[lon, lat]).convex_hull))
    monkeypatch.chdir(tmp_path)
    with Server(standard_archive(data, tmp_path_factory)) as server:
        for variable, url in services(server.url).items():
            monkeypatch.setenv(variable, url)
        run_command(commands(examples(ROOT / "README.md", "console")[0][1])[1], monkeypatch)
    north_to_south = np.nanmean(read_layers(tmp_path / "run" / "map.tif")["prediction"][2:-2], axis=1)
    assert np.corrcoef(north_to_south, np.arange(len(north_to_south)))[0, 1] < -0.99
