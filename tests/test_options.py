"""One declaration gives the command line, the Python signatures and their help."""

import inspect
import pydoc
import re
import subprocess
import sys
from pathlib import Path

import pytest

import undermap
from tests.worlds import survey
from undermap.cli import COMMANDS


@pytest.mark.parametrize("name", COMMANDS)
def test_python_and_the_command_line_take_the_same_options(name, cli):
    function = getattr(undermap, COMMANDS[name][0])
    flags = set(re.findall(r"^  (?:-\w, )?--([\w-]+)", cli(name, "--help").stdout, re.MULTILINE)) - {"json", "help"}
    keywords = set(inspect.signature(function).parameters) - {"samples", "model"}
    assert {flag.replace("-", "_") for flag in flags} == keywords
    assert all(f"\n{keyword} : " in inspect.getdoc(function) for keyword in keywords)


def test_the_manuals_calls_are_the_signatures():
    calls = re.findall(r"`(\w+)\(([\w, =]+)\)`", (Path(__file__).parents[1] / "docs" / "python.md").read_text())
    assert len(calls) >= 8
    for name, arguments in calls:
        positional = [argument for argument in arguments.split(", ") if "=" not in argument]
        keywords = {argument[:-1]: argument[:-1] for argument in arguments.split(", ") if "=" in argument}
        bound = inspect.signature(getattr(undermap, name)).bind(*positional, **keywords).arguments
        assert all(parameter == value for parameter, value in bound.items()), name


def test_explain_takes_its_folder_by_position(tmp_path):
    result = undermap.explain(survey(30), "y", tmp_path, bootstraps=2, trees=5, quiet=True)
    assert sorted(result.files) == sorted(tmp_path.iterdir())


def test_help_shows_types_and_defaults():
    text = " ".join(pydoc.render_doc(undermap.fit, renderer=pydoc.plaintext).split())
    assert "level: float = 0.9" in text
    assert "cv: Literal['matched', 'random', 'block', 'group'] = 'matched'" in text


def test_a_type_checker_sees_the_keywords(tmp_path):
    calls = "undermap.fit('a.csv', 'y', level=0.8)", "undermap.fit('a.csv', levl=0.8)", "undermap.demo(seed='one')"
    (tmp_path / "use.py").write_text("\n".join(["import undermap", *calls]))
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", "--no-error-summary", tmp_path / "use.py"]
    found = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[1]).stdout
    assert re.findall(r"use.py:(\d): error.*\[(.*)\]", found) == [("3", "call-arg"), ("4", "arg-type")]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"covariate": "slope"}, "no option 'covariate' in fit. Did you mean 'covariates'"),
        ({"Learner": "forest"}, "Did you mean 'learner'"),
        ({"zzz": 1}, "Choose from: bare_soil, "),
        ({"cv": "spatial"}, "--cv cannot be 'spatial'. Choose one of: matched, random, block, group"),
        ({"level": 90}, "--level is a share"),
        ({"level": "high"}, "--level is a share"),
        ({"threads": 1.5}, "--threads must be"),
    ],
)
def test_a_mistaken_option_is_named_before_any_file_is_read(keywords, message):
    with pytest.raises(undermap.InputError, match=message):
        undermap.fit("absent.csv", "y", **keywords)


def test_a_missing_table_is_named():
    with pytest.raises(undermap.InputError, match="A table is a path"):
        undermap.fit(samples=None, target="y")
    with pytest.raises(TypeError, match="missing a required argument: 'samples'"):
        undermap.fit()


def test_none_means_the_default(mapped):
    result = undermap.fit(mapped.samples, "y", embeddings=mapped.raster, level=None, cv=None, seed=None, quiet=True)
    assert result.metrics["validation"] == mapped.result.metrics["validation"]
