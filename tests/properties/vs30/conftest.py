"""Measured Vs30 in California, thinned so that a fit is quick."""

import json

import geopandas
import pytest

import undermap


@pytest.fixture(scope="package")
def sources(data):
    return {
        "property": "vs30",
        "embeddings": data / "embeddings" / "conus_county_means_2024.tif",
        "dem": data / "terrain" / "california_30s.tif",
        "quiet": True,
    }


@pytest.fixture(scope="package")
def stations(data, tmp_path_factory):
    """Every seventh station of the compilation, in its published form."""
    document = json.loads((data / "labels" / "usgs_vs30_2015.json").read_text())
    path = tmp_path_factory.mktemp("stations") / "stations.json"
    path.write_text(json.dumps(document | {"features": document["features"][::7]}))
    return path


@pytest.fixture(scope="package")
def station_table(stations):
    table = geopandas.read_file(stations)
    return table.assign(lon=table.geometry.x, lat=table.geometry.y, vs30=table["vs30"].astype(float))


@pytest.fixture(scope="package")
def fitted(stations, sources, tmp_path_factory):
    out = tmp_path_factory.mktemp("vs30")
    undermap.make_map(stations, out=out, region="-119,33.5,-117.5,34.5", **sources)
    return out
