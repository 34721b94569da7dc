import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture
def make(program, tmp_path, monkeypatch):
    for name in ("Makefile", ".python-version", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)
    for inherited in ("MAKEFLAGS", "MAKELEVEL"):
        monkeypatch.delenv(inherited, raising=False)
    return lambda python: subprocess.run(
        [program("make"), "--dry-run", "demo", f"PYTHON={python}"], cwd=tmp_path, capture_output=True, text=True
    )


def older_python(path):
    """This Python, made to give an older version."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'#!/bin/sh\nexec "{sys.executable}" -c "import sys; sys.version_info = (3, 14, 9); $2"\n')
    path.chmod(0o755)
    return path


def test_an_older_or_absent_python_gets_one_line(make, tmp_path):
    assert make(sys.executable).returncode == 0
    for python in (older_python(tmp_path / "python"), "no-such-python"):
        done = make(python)
        (line,) = (done.stdout + done.stderr).splitlines()
        assert done.returncode and "needs Python 3.15" in line and "uv python install 3.15" in line


def test_a_python_that_is_a_command_line_or_prints_warnings_is_accepted(make):
    assert make(f"env PYTHONVERBOSE=1 {sys.executable}").returncode == 0


def test_an_environment_left_from_an_older_python_is_named(make, tmp_path):
    older_python(tmp_path / ".venv" / "bin" / "python")
    (line,) = make(sys.executable).stderr.splitlines()
    assert "delete the folder .venv" in line


def test_every_tool_is_told_the_same_python():
    settings, needed = (
        tomllib.loads((ROOT / "pyproject.toml").read_text()),
        (ROOT / ".python-version").read_text().strip(),
    )
    assert settings["project"]["requires-python"] == f">={needed}"
    assert settings["tool"]["mypy"]["python_version"] == needed
    assert settings["tool"]["ruff"]["target-version"] == f"py{needed.replace('.', '')}"
