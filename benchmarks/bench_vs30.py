"""Vs30: the paper's protocol, the default learner, and the hand-off

The USGS compilation of 2015 with county-mean embeddings and a 4 km DEM, so no figure here is the paper's. The whole
`undermap compare --protocol paper` command, with its spatial scores, kriging, saved model and report, is timed against
vs30_plain.py, which only selects and tests. Unless FULL=1, the script searches one feature set with one seed, and the
time of that search is multiplied by 15. QUICK=1 leaves out the protocol's full search and its timing. The site model
and the grid are opened by OpenQuake's and ShakeMap's own readers, in an environment of their own.
"""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import pandas as pd

import undermap
from benchmarks.harness import DATA, PYTHON_3_12, Cost, Row, peer_python, run_program, run_undermap, speed_row
from benchmarks.tasks import COUNTY_EMBEDDINGS
from undermap.core.embedding import EMBEDDING
from undermap.core.running import running
from undermap.features.selection import read_inputs
from undermap.options import CompareOptions
from undermap.properties.vs30 import Vs30, experiment
from undermap.studies.compare.study import Comparison, for_the_table
from undermap.validation.held_out import hold_out
from undermap.validation.scores import log_scores

QUICK, FULL = bool(os.environ.get("QUICK")), bool(os.environ.get("FULL"))
SEARCH = replace(experiment.SEARCH, n_candidates=1, n_seeds=1) if QUICK else experiment.SEARCH
STATIONS = DATA / "labels" / "usgs_vs30_2015.json"
NATIONAL = {"property": "vs30", "embeddings": COUNTY_EMBEDDINGS, "dem": DATA / "terrain" / "conus_4km.tif"}
# OpenQuake's reader needs all of its requirements but GDAL, which has no wheel.
READERS_NEED = "numba scipy pandas h5py psutil requests pyzmq h3 decorator pillow toml alpha_shapes docutils geopandas"
READ_BACK = """
import sys
from mapio.reader import read
from openquake.commonlib import readinput
from openquake.commonlib.oqvalidation import OqParam
job = {"calculation_mode": "scenario", "gsim": "CampbellBozorgnia2014", "intensity_measure_types": "PGA"}
oq = OqParam(inputs={"job_ini": "<in-memory>", "site_model": [sys.argv[1]]}, **job)
oq.req_site_params = {"vs30", "z1pt0", "z2pt5", "vs30measured"}
sites, grid = readinput.get_site_model(oq), read(sys.argv[2])
print(len(sites), sites["vs30"].mean(), sites["vs30measured"].sum(), grid.getValue(34.05, -118.25))
"""


def run():
    with tempfile.TemporaryDirectory() as name, running(quiet=True):
        folder, study = Path(name), national_study()
        yield from protocol(folder, study)
        yield from states_held_out(folder, study)
        yield from california(folder)


def national_study():
    options = CompareOptions(STATIONS, group=f"{DATA / 'boundaries' / 'us_states.zip'}:NAME", **NATIONAL)
    return Comparison.of(read_inputs(for_the_table(options), Vs30()), options, Vs30())


def protocol(folder, study):
    their_errors = {}
    if QUICK:
        with patch.object(experiment, "SEARCH", SEARCH):
            undermap.compare(STATIONS, out=folder, protocol="paper", quiet=True, **NATIONAL)
    else:
        options = [word for name, value in NATIONAL.items() for word in (f"--{name}", value)]
        ours = run_undermap("compare", STATIONS, "--protocol", "paper", "--out", folder, *options)
        theirs, their_errors = plain_script(folder, study)
        yield speed_row("The paper's protocol", ours, "scikit-learn and XGBoost", theirs)
    table = pd.read_csv(folder / "table1.csv").set_index(["features", "learner"])
    for name, row in table.iterrows():
        peer = f"script: {their_errors[name]:.4f}" if name in their_errors else ""
        errors = f"{row['rmse_log']:.4f} ({row['rmse']:.1f} m/s); blocks {row['rmse_log_block']:.4f}"
        yield Row(f"Log RMSE, {name[1]} on {name[0]}", errors, peer)
    errors = table["rmse_log"]
    rivals = errors.drop("kriging", level=1).to_dict()
    rivals |= {(features, f"the script's {learner}"): error for (features, learner), error in their_errors.items()}
    yield ratio_row("random split (target 0.90)", errors["AE+slope", "kriging"], pd.Series(rivals))


def plain_script(folder, study):
    samples, attached = study.overlay.samples, study.overlay
    table = pd.DataFrame(attached.embeddings, columns=EMBEDDING.bands).join(attached.covariate_table())
    table.assign(lon=samples.lon, vs30=samples.target).to_csv(folder / "plain.csv", index=False)
    script, share = Path(__file__).with_name("vs30_plain.py"), [] if FULL else [1, 1]
    cost = run_program(sys.executable, script, folder / "plain.csv", folder / "plain.json", *share)
    found = json.loads((folder / "plain.json").read_text())
    errors = {(row["features"], row["learner"]): row["rmse_log"] for row in found["rows"]}
    return Cost(cost.seconds + (0 if FULL else 14) * found["search_seconds"]), errors


def states_held_out(folder, study):
    tried, folds = pd.read_csv(folder / "candidates.csv"), study.folds("group")

    def error(learner, parameters):
        method = replace(study.method, learner=learner, parameters=parameters)
        return log_scores(study.training.y, hold_out(study.training, method, folds).prediction)["rmse_log"]

    rivals = {}
    for learner in SEARCH.spaces:
        chosen = tried[(tried["features"] == "AE+slope") & (tried["learner"] == learner)]["chosen"].argmax()
        rivals["AE+slope", learner] = error(learner, SEARCH.candidates(learner, 0)[chosen])
    yield ratio_row(f"each of {folds.max() + 1} states held out (target 1.00)", error("kriging", {}), pd.Series(rivals))


def ratio_row(how, ours, rivals):
    features, learner = rivals.idxmin()
    peer = f"{learner} on {features}: {rivals.min():.4f}"
    return Row(f"Log RMSE of the default learner, {how}", f"{ours:.4f}", peer, f"{ours / rivals.min():.2f}")


def california(folder):
    options = NATIONAL | {"dem": DATA / "terrain" / "california_30s.tif", "quiet": True}
    los_angeles = "-119,33.5,-117.5,34.5"
    fitted = undermap.fit(STATIONS, cv="block", region=los_angeles, **options)
    proxy = fitted.metrics["baselines"]["slope_proxy"]
    ours, theirs = proxy["model_rmse_log"], proxy["rmse_log"]
    measure = f"Log RMSE at {proxy['n']:,} Californian sites, blocks held out"
    yield Row(measure, f"{ours:.4f}", f"slope proxy: {theirs:.4f}", f"{ours / theirs:.2f}")

    sites, grid = folder / "sites.csv", folder / "vs30.grd"
    for name, path in (("openquake", sites), ("shakemap", grid)):
        undermap.predict(fitted, path, format=name, region=los_angeles, quiet=True)
    peer_python("openquake", "--no-deps", "openquake.engine", "mapio", python=PYTHON_3_12)
    python = peer_python("openquake", *READERS_NEED.split(), "fiona", "rasterio")
    printed = subprocess.run([python, "-c", READ_BACK, sites, grid], stdout=subprocess.PIPE, check=True, text=True)
    count, mean, measured, node = map(float, printed.stdout.split())
    written = pd.read_csv(sites)
    peer = f"OpenQuake reads {count:,.0f}, mean {mean:.1f} m/s, {measured:.0f} measured"
    yield Row("Site model", f"{len(written):,} sites, mean {written['vs30'].mean():.1f} m/s", peer)
    point = undermap.predict(fitted, points=pd.DataFrame({"lon": [-118.25], "lat": [34.05]}), quiet=True).table
    yield Row("ShakeMap grid at one node", f"{point['prediction'][0]:.1f} m/s", f"MapIO reads {node:.1f} m/s")
