"""Real data as arrays, for the benchmarks of accuracy."""

import json

import numpy as np
import pandas as pd

from benchmarks.harness import DATA
from undermap.core.embedding import EMBEDDING
from undermap.features.encoding import Encoding
from undermap.features.predictors import Values
from undermap.features.recipe import Recipe
from undermap.geo.globe import to_xyz
from undermap.learners.estimator import Training
from undermap.sources.rasters import RasterSource

COUNTY_EMBEDDINGS = DATA / "embeddings" / "conus_county_means_2024.tif"


def training_of(table, target, depth=None):
    values = Values(table[list(EMBEDDING.bands)].to_numpy(np.float32), np.empty((len(table), 0), np.float32))
    depths = None if depth is None else table[depth].to_numpy(float)
    xyz = to_xyz(table["lon"].to_numpy(), table["lat"].to_numpy())
    sites = Encoding.fit(values, Recipe(None, []), depths).sites(values, xyz, depths)
    return Training(sites, table[target].to_numpy(float))


def read_table(name):
    return pd.read_csv(DATA / "embeddings" / name).rename(columns={"longitude": "lon", "latitude": "lat"})


def with_county_embeddings(table):
    source = RasterSource(COUNTY_EMBEDDINGS, "embeddings")
    embeddings = source.at_points(table["lon"].to_numpy(), table["lat"].to_numpy(), None)
    return pd.concat([table, pd.DataFrame(embeddings, columns=EMBEDDING.bands)], axis=1).dropna().reset_index(drop=True)


def vs30_table():
    features = json.loads((DATA / "labels" / "usgs_vs30_2015.json").read_text())["features"]
    rows = [(*feature["geometry"]["coordinates"][:2], float(feature["properties"]["vs30"])) for feature in features]
    return with_county_embeddings(pd.DataFrame(rows, columns=["lon", "lat", "vs30"]))


def borehole_table():
    table = pd.read_csv(DATA / "labels" / "boreholes_ny_pa.csv", encoding="latin1", lineterminator="\r")
    names = {"decimal_lo": "lon", "decimal_la": "lat", "calc_depth": "depth_m", "harrison_b": "temperature_c"}
    return with_county_embeddings(table[list(names)].rename(columns=names))


def clustered_draw(table, seed, clusters=14, size=30):
    """Whether each row is among the nearest to one of a few random rows."""
    xyz = to_xyz(table["lon"].to_numpy(), table["lat"].to_numpy())
    drawn = np.zeros(len(table), dtype=bool)
    for centre in np.random.default_rng(seed).choice(len(table), clusters, replace=False):
        drawn[np.argsort(np.linalg.norm(xyz - xyz[centre], axis=1))[:size]] = True
    return drawn
