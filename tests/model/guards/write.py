"""Small models of simulated data, each with what it predicted when it was saved.

``python -m tests.model.guards.write`` writes them for the format of the installed undermap, which must have no folder
here yet. Those of format 1 come from commit 7a1dadc with NumPy 2.4, and ``depth`` from that release's own tests.
"""

import json
import os
import shutil
import tempfile
import zipfile
from contextlib import ExitStack, chdir
from pathlib import Path
from unittest.mock import patch

import geopandas
import numpy as np
import pandas as pd
import shapely
from affine import Affine

import undermap
from tests.replicas.archive import Patch, build_archive, services
from tests.replicas.server import Server
from tests.worlds import UTM, Landscape, survey, write_raster
from undermap.learners.kriging.process import fit_process
from undermap.model.schema import FORMAT_VERSION
from undermap.sources.earthengine import EarthEngineSource
from undermap.sources.imagery.source import Imagery
from undermap.sources.rasters import RasterSource

ROWS = 24
WEST, NORTH = 450_000, 4_650_000
LAND = Landscape(20, 20, transform=Affine(500, 0, WEST, 0, -500, NORTH))
RASTER = {"embeddings": "embeddings.tif"}


def write_sources():
    """Into the working folder."""
    LAND.write("embeddings.tif", compress="deflate")
    rows, columns = np.indices(LAND.truth.shape, dtype=np.float32)
    hills = 300 + 40 * np.sin(rows / 3) * np.cos(columns / 2)
    for name, band in {"dem": hills, "rain": 600 + 9 * rows, "cover": (columns // 7).astype(np.uint8)}.items():
        write_raster(f"{name}.tif", band[None], LAND.transform, compress="deflate")
    halves = [shapely.box(WEST, NORTH - south, WEST + 10_000, NORTH - south + 5000) for south in (5000, 10_000)]
    geopandas.GeoDataFrame({"rock": ["grès", "shale"]}, geometry=halves, crs=UTM).to_file("geology.geojson")


def from_table(out, **options):
    table = survey(ROWS + 3).round(4)
    rng = np.random.default_rng(1)
    table = table.assign(
        sd=rng.uniform(0.1, 0.5, len(table)).round(2),
        farm=np.arange(len(table)) // 2,
        campaign=np.resize(["north", "south"], len(table)),
        year=np.resize([2021, 2022, 2022], len(table)),
    )
    undermap.fit(table[:ROWS], "y", out, quiet=True, **options)
    return table[ROWS:]


def approximate(out):
    with patch.dict(fit_process.__kwdefaults__, exact_rows=10):
        return from_table(out)


def from_rasters(out, table, target, **options):
    undermap.make_map(table, target, out, quiet=True, **RASTER, **options)
    return LAND.cells(np.array([7, 12, 18]), np.array([16, 9, 6]))[["lon", "lat"]]


def soc(out):
    sites = LAND.samples(ROWS).rename_axis("site").reset_index()
    horizons = pd.concat(
        sites.assign(depth_cm=depths, oc_percent=share * np.exp(sites["y"] / 2 - 5), bulk_density=1.3, stones_percent=5)
        for depths, share in [("0-10", 1.0), ("10-40", 0.6)]
    )
    options = {"property": "soc", "interval": "0-30", "stock": True, "transform": "log"}
    return from_rasters(out, horizons.drop(columns=["y", "r", "c"]), "oc_percent", **options)


def stations(count):
    return LAND.samples(count).assign(vs30=lambda table: 80 * np.exp(table["y"] / 6))


def vs30_paper(out):
    options = {"property": "vs30", "protocol": "paper", "dem": "dem.tif"}
    undermap.compare(stations(40), "vs30", out, quiet=True, **RASTER, **options)
    return LAND.samples(3, seed=1)[["lon", "lat"]]


def temperature(out):
    wells = LAND.samples(ROWS).assign(depth_m=np.linspace(400, 3000, ROWS).round())
    wells["bht_c"] = 10 + (15 + wells["y"]) * wells["depth_m"] / 1000
    points = from_rasters(out, wells, "bht_c", property="temperature", correction="harrison", depths="1000,2000")
    return points.assign(depth_m=[100, 1500, 5000])


def classes(out):
    predictors = {"covariates": "rain.tif,aspect", "categorical": "cover.tif,geology.geojson:rock", "dem": "dem.tif"}
    return from_rasters(out, LAND.samples(ROWS), "y", scale="500,1500", level=0.8, cv="block", **predictors)


def remembered_ground(out):
    """With a region, a mask, bounds and an extreme value."""
    table = LAND.samples(60)
    table.loc[3, "y"] = 90
    return from_rasters(out, table, "y", region="geology.geojson", mask="rain.tif", bounds="0,100")


def archive(out):
    """Its points bring their embeddings, so that predicting needs no archive."""
    land = Landscape(20, 20)
    ground = Patch(2024, 32615, WEST, NORTH - 200, land.codes[:, ::-1])
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(build_archive(Path(folder), [ground], mosaic=False)) as server,
        patch.dict(os.environ, services(server.url), UNDERMAP_ARCHIVE_FALLBACK=server.url, UNDERMAP_CACHE=folder),
    ):
        undermap.fit(land.samples(ROWS), "y", out, quiet=True)
    return land.samples(3, seed=1, with_embeddings=True)


def services_by_name(out):
    """Earth Engine and imagery as a model records them. The rasters stand in for their values."""
    with ExitStack() as stack:
        for kind, name, content in [(EarthEngineSource, "embeddings", "embeddings"), (Imagery, "rain", "continuous")]:
            read = RasterSource(Path(f"{name}.tif"), content).at_points
            stack.enter_context(
                patch.multiple(kind, at_points=read, years=lambda _: [2024], download_bytes=lambda *_: 0)
            )
        undermap.fit(LAND.samples(ROWS), "y", out, embeddings="earthengine", covariates="S1_VV", quiet=True)
    return LAND.samples(3, seed=1, with_embeddings=True)


def options_for(name, folder):
    """What predicting needs beyond the model and its points."""
    return {"quiet": True} | ({"covariates": f"S1_VV={folder / 'rain.tif'}"} if name == "services" else {})


# Each saves a model in the folder that it is given, and returns places to predict at.
CASES = {
    "kriging": lambda out: from_table(out, error="sd", group="farm", dataset="campaign", year="year", units="mg/kg"),
    "approximate": approximate,
    "forest": lambda out: from_table(out, learner="forest"),
    "boosted": lambda out: from_table(out, learner="boosted", transform="log"),
    "network": lambda out: from_table(out, learner="network", cv="random", seed=7),
    "linear": lambda out: from_table(out, learner="linear"),
    "soc": soc,
    "vs30": lambda out: from_rasters(out, stations(ROWS), "vs30", property="vs30", dem="dem.tif"),
    "vs30_paper": vs30_paper,
    "temperature": temperature,
    "classes": classes,
    "ground": remembered_ground,
    "archive": archive,
    "services": services_by_name,
}


def copy_model(source, target, edit):
    """With ``edit`` applied to the text of its model.json."""
    with zipfile.ZipFile(source) as before, zipfile.ZipFile(target, "w") as after:
        for member in before.infolist():
            content = before.read(member)
            after.writestr(member, edit(content.decode()) if member.filename == "model.json" else content)
    return target


def write(folder):
    """A file records the folder of its sources, and that alone is cut out."""
    prefix = json.dumps(f"{folder}{os.sep}")[1:-1]
    with chdir(folder):
        write_sources()
        for name, case in CASES.items():
            points = case(Path(name))
            layers = undermap.predict(name, points=points, **options_for(name, folder))
            assert not layers.to_json()["recalibrated"]
            then = layers.table[list(layers.model.layer_names)].add_prefix("then_")
            pd.concat([points.reset_index(drop=True), then], axis=1).to_csv(f"{name}.csv", index=False)
            copy_model(Path(name, "model.undermap"), f"{name}.undermap", lambda text: text.replace(prefix, ""))
            shutil.rmtree(name)


if __name__ == "__main__":
    new = Path(__file__).resolve().with_name(f"format_{FORMAT_VERSION}")
    new.mkdir()
    write(new)
