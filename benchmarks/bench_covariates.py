"""Terrain and satellite covariates.

Imagery: 1,000 random points in a replica of the Planetary Computer on loopback, which serves real Sentinel-2 pixels of
a 640 m patch and adds 50 ms to each request. Both tools find the scenes of 2018, read four bands and the scene
classes, and give the median red reflectance of vegetation, starting with empty caches. odc-stac searches once and loads
each point with 32 threads and GDAL's settings for cloud storage. It is timed on the first points, after one that fills
GDAL's cache, and scaled to 1,000. One load of the whole patch, which only so small an area allows, is shown beside it.

Terrain: log_slope for every 1 km cell of the conterminous US from a 4 km DEM, in tiles, on all cores.
"""

import os
import tempfile
import warnings
from pathlib import Path

import numpy as np
import odc.stac
import pystac_client
import requests
from odc.geo.geobox import GeoBox

from benchmarks.harness import DATA, Cost, Row, speed_row, timed
from tests.replicas.stac import CRS, NORTH, SIDE, WEST, Catalogues, to_lonlat
from undermap.core.running import in_parallel
from undermap.geo.grid import Grid
from undermap.sources.covariates import open_builtin

QUICK = bool(os.environ.get("QUICK"))
POINTS, PEER_POINTS, YEAR = 1000, 1 if QUICK else 5, 2017 if QUICK else 2018


def search():
    token = requests.get(f"{os.environ['UNDERMAP_PLANETARY_TOKENS']}/127/planetary-sentinel-2-l2a", timeout=60).json()
    url = f"{os.environ['UNDERMAP_PLANETARY_STAC']}/search"
    found = pystac_client.ItemSearch(url, collections=["sentinel-2-l2a"], datetime=str(YEAR), limit=100)
    return list(found.items()), lambda href: f"{href}?{token['token']}"


def with_odc(items, sign, box):
    cube = odc.stac.load(
        items,
        bands=["B04", "B08", "B11", "B12", "SCL"],
        geobox=GeoBox.from_bbox(box, CRS, resolution=10),
        resampling="nearest",
        groupby="id",
        patch_url=sign,
        pool=32,
    )
    red, nir, swir1, swir2 = (cube[band].to_numpy() / 1e4 for band in ("B04", "B08", "B11", "B12"))
    ndvi, nbr2 = ((nir - red) / (nir + red)).round(9), ((swir1 - swir2) / (swir1 + swir2)).round(9)
    green = np.isin(cube["SCL"], [2, 4, 5, 6, 7]) & (ndvi > 0.25) & (nbr2 > 0.125)
    return np.where(green.sum(axis=0) >= 5, np.nanmedian(np.where(green, red, np.nan), axis=0), np.nan)


def imagery(folder):
    row, column = np.random.default_rng(0).integers(SIDE // 10, size=(2, POINTS))
    x, y = WEST + 10.0 * column + 5, NORTH - 10.0 * row - 5
    catalogues = Catalogues(DATA, folder / "scenes").add_sentinel2()
    catalogues.write()
    (source,) = open_builtin(["S2_VEG_B4"], scale=10, dem=None)
    odc.stac.configure_rio(cloud_defaults=True, CPL_VSIL_CURL_CACHE_SIZE=2**30)
    with catalogues.serving(os.environ.__setitem__, delay=0.05) as server, warnings.catch_warnings(action="ignore"):
        os.environ["UNDERMAP_CACHE"] = str(folder / "compiled")
        source.at_points(*to_lonlat(x[:1], y[:1]), np.array([2017]))
        os.environ["UNDERMAP_CACHE"] = str(folder / "cache")
        server.reset()
        values, ours = timed(source.at_points, *to_lonlat(x, y), np.full(POINTS, YEAR))
        reads = [(request.path, request.headers["range"]) for request in server.log if "range" in request.headers]

        def point(index):
            return with_odc(*scenes, (x[index] - 5, y[index] - 5, x[index] + 5, y[index] + 5)).item()

        scenes, finding = timed(search)
        _, first = timed(point, 0)
        theirs, later = timed(lambda: [point(index) for index in range(1, PEER_POINTS + 1)])
        # A new token makes new addresses, which GDAL has not cached.
        patch, whole = timed(lambda: with_odc(*search(), (WEST, NORTH - SIDE, WEST + SIDE, NORTH)))
    np.testing.assert_allclose(values[1 : PEER_POINTS + 1, 0], theirs, atol=1e-6)
    np.testing.assert_allclose(values[:, 0], patch[row, column], atol=1e-6)
    scaled = Cost(finding.seconds + first.seconds + later.seconds / PEER_POINTS * (POINTS - 1))
    yield speed_row("1,000 points, a year of Sentinel-2", ours, f"odc-stac by point (from {PEER_POINTS + 1})", scaled)
    yield speed_row("The same", ours, "odc-stac, the whole patch at once", whole)
    yield Row("Range requests, and repeats among them", f"{len(reads):,} and {len(reads) - len(set(reads))}")


def terrain():
    (source,) = open_builtin(["log_slope"], scale=1000, dem=str(DATA / "terrain/conus_4km.tif"))
    grid = Grid.covering((-2.36e6, 0.27e6, -1e6 if QUICK else 2.26e6, 3.18e6), "EPSG:5070", 1000)
    tiles = [grid.part(window) for window in grid.windows(512)]
    _, cost = timed(list, in_parallel(lambda tile: source.on_tile(tile, np.ones(tile.size, bool), None), tiles))
    yield Row(f"log_slope on {grid.size / 1e6:.1f} million cells", f"{cost.seconds:.1f} s")


def run():
    environment = dict(os.environ)
    try:
        with tempfile.TemporaryDirectory() as folder:
            yield from imagery(Path(folder))
    finally:
        os.environ.clear()
        os.environ.update(environment)
    yield from terrain()
