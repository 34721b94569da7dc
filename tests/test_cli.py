import json
import os
import subprocess
import sys


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "undermap", "--help"], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "pandas", "rich"}
    assert all(f"  {name} " in done.stdout for name in ("map", "sample", "fit", "predict", "explain", "demo", "doctor"))


def test_a_mistake_is_one_message_and_status_two(cli, mapped, tmp_path):
    mapped.samples.to_csv(tmp_path / "soil.csv", index=False)
    done = cli("fit", tmp_path / "soil.csv", "--target", "carbon", "--out", tmp_path / "run", status=2)
    assert len(done.stderr.splitlines()) == 1
    assert "soil.csv" in done.stderr
    assert "carbon" in done.stderr
    assert not (tmp_path / "run").exists()


def test_json_goes_to_standard_output_alone(cli, mapped, tmp_path):
    done = cli("predict", mapped.run / "model.undermap", "--out", tmp_path / "map.tif", "--json")
    assert json.loads(done.stdout)["files"] == [str(tmp_path / "map.tif")]
    assert (tmp_path / "map.tif").read_bytes() == (mapped.run / "map.tif").read_bytes()


def test_mapping_loads_no_library_of_tables_or_figures(mapped, tmp_path):
    program = "import sys, undermap; undermap.predict(*sys.argv[1:], quiet=True); print(*sys.modules)"
    loaded = subprocess.check_output(
        [sys.executable, "-c", program, mapped.run, tmp_path / "map.tif"], text=True
    ).split()
    assert "numba" in loaded
    assert not {"pandas", "sklearn", "matplotlib", "zarr", "rich"} & set(loaded)


def test_outputs_are_utf8_even_where_pythons_own_default_is_turned_off(cli, mapped, tmp_path):
    mapped.samples.assign(farm=["Łąka", "Grès"] * 30).to_csv(tmp_path / "soil.csv", index=False)
    legacy = os.environ | {"PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "LC_ALL": "C"}
    options = "--target", "y", "--dataset", "farm", "--embeddings", mapped.raster, "--quiet"
    cli("fit", tmp_path / "soil.csv", *options, "--out", tmp_path, env=legacy)
    assert all("Łąka" in (tmp_path / name).read_text() for name in ("cv.csv", "report.html"))
