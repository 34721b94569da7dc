import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import rasterio

ROOT = Path(__file__).parents[1]


def test_a_wheel_runs_the_demo_outside_the_checkout(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    program = "import undermap.cli as cli; assert 'site' in cli.__file__; cli.main()"
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    done = subprocess.run(
        [sys.executable, "-c", program, "demo", "--json"],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        check=True,
    )
    result, demo = json.loads(done.stdout), tmp_path / "undermap-demo"
    assert 0.7 < result["validation"]["rmse"] / result["true_rmse"] < 1.4
    assert result["true_rmse_outside"] > 2 * result["true_rmse"], "the unsampled woods should be flagged"
    assert "simulated" in (demo / "report.html").read_text()
    with rasterio.open(demo / "map.tif") as file:
        assert "simulated" in file.tags()
