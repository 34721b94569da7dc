"""A replica of the STAC catalogues, their token service and their storage.

Items are the recorded ones, moved to Flanders. Sentinel pixels are real and of that place. Landsat's dates and half of
its cloud flags are too; its other pixels are real Arctic observations, dealt out at random.
"""

import json
import threading
import time
import warnings
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import rasterio
import rdata
import shapely
from affine import Affine
from pyproj import Transformer
from rasterio.warp import transform_bounds

from tests.replicas.server import Server

CRS, WEST, NORTH, SIDE = "EPSG:32631", 501_360, 5_629_680, 640
# Landsat's pixel edges lie 15 m off the multiples of 30.
LANDSAT_WEST, LANDSAT_NORTH, LANDSAT_PIXELS = 501_345, 5_629_695, 22
EARTH_SEARCH_NAMES = {
    **{"B02": "blue", "B03": "green", "B04": "red", "B05": "rededge1", "B06": "rededge2", "B07": "rededge3"},
    **{"B08": "nir", "B8A": "nir08", "B11": "swir16", "B12": "swir22", "SCL": "scl"},
}
LANDSAT_BANDS = ("coastal", "blue", "green", "red", "nir08", "swir16", "swir22")
to_lonlat = Transformer.from_crs(CRS, "EPSG:4326", always_xy=True).transform


class Series(NamedTuple):
    """``bands`` are (date, row, column), as the catalogues store them."""

    times: pd.DatetimeIndex
    bands: dict


def _netcdf(path, name):
    with warnings.catch_warnings(action="ignore"), rasterio.open(f"netcdf:{path}:{name}") as file:
        stamps = file.tags()["NETCDF_DIM_timestamp_VALUES"].strip("{}").split(",")
        if start := file.tags().get("timestamp#units"):
            stamps = pd.Timestamp(start.removeprefix("seconds since ")) + pd.to_timedelta(np.int64(stamps), unit="s")
        return pd.DatetimeIndex(stamps), file.read()


@cache
def sentinel2(data):
    bands = {}
    for name in EARTH_SEARCH_NAMES:
        metres = 10 if name in ("B02", "B03", "B04", "B08") else 20
        times, bands[name] = _netcdf(data / f"imagery/flanders_S2_L2A_{metres}m.nc", name)
    return Series(times, {**bands, "SCL": bands["SCL"].astype("uint8")})


@cache
def sentinel1(data):
    bands = {}
    for name in ("VV", "VH"):
        times, decibels = _netcdf(data / "imagery/flanders_S1_GRD-ASCENDING_20m.nc", name)
        bands[name.lower()] = (10 ** (decibels * 1e-4 / 10)).astype("float32").repeat(2, 1).repeat(2, 2)
    return Series(times, bands)


@cache
def landsat(data):
    times, flags = _netcdf(data / "imagery/flanders_L8_L2-ST_10m.nc", "QA-PIXEL")
    with warnings.catch_warnings(action="ignore"):
        (table,) = rdata.read_rda(data / "imagery/landsat_c2_points.RData").values()
    columns = {f"SR_B{n}": band for n, band in enumerate(LANDSAT_BANDS, 1)} | {
        "QA_PIXEL": "qa_pixel",
        "QA_RADSAT": "qa_radsat",
    }
    table = table[table["SPACECRAFT_ID"] == "LANDSAT_8"][list(columns)].dropna()
    rows = np.random.default_rng(0).integers(len(table), size=(len(times), LANDSAT_PIXELS, LANDSAT_PIXELS))
    bands = {band: table[column].to_numpy("uint16")[rows] for column, band in columns.items()}
    bands["qa_pixel"][:, :11] = flags[:, :33:3, ::3]
    return Series(times + timedelta(hours=10.6), bands)


class Catalogues:
    """Add scenes, then serve them. A file is written when it is first asked for, in blocks of ``block`` pixels."""

    def __init__(self, data, folder, block=32):
        self.data, self.folder, self.block = data, folder, block
        self.items = {"planetary": [], "earth-search": []}
        self.page, self.token_seconds, self.tokens = 40, 3600, {}
        self._files, self._writing = {}, threading.Lock()

    def add_all(self):
        return self.add_sentinel2().add_landsat().add_sentinel1()

    def add_sentinel2(
        self, catalogue="planetary", collection="sentinel-2-l2a", *, baseline="02.12", offset=0, applied=None, keep=None
    ):
        """``offset`` is added to the pixels; ``applied`` is what Earth Search says of it; ``keep`` picks columns."""
        template = f"{catalogue.replace('-', '')}_{collection}_item.json"
        series, batch = sentinel2(self.data), len(self.items[catalogue])
        for index, when in enumerate(series.times):
            assets = {}
            for name, pixels in series.bands.items():
                metres = SIDE // pixels.shape[1]
                layer = pixels[index] if name == "SCL" else np.where(pixels[index] > 0, pixels[index] + offset, 0)
                if keep:
                    layer = layer * keep(np.arange(len(layer)) * metres)
                assets[name if catalogue == "planetary" else EARTH_SEARCH_NAMES[name]] = layer, metres
            properties = {"s2:processing_baseline": baseline, "earthsearch:boa_offset_applied": applied}
            # The tiles of one pass are seconds apart.
            self._add(catalogue, template, when + timedelta(seconds=batch / 50), assets, properties)
        return self

    def add_landsat(self, **properties):
        series = landsat(self.data)
        for index, when in enumerate(series.times):
            assets = {name: (pixels[index], 30) for name, pixels in series.bands.items()}
            self._add("planetary", "planetary_landsat-c2-l2_item.json", when, assets, properties)
        return self

    def add_sentinel1(self, **properties):
        series = sentinel1(self.data)
        for index, when in enumerate(series.times):
            assets = {name: (pixels[index], 10) for name, pixels in series.bands.items()}
            self._add("planetary", "planetary_sentinel-1-rtc_items.json", when, assets, properties)
        return self

    def _add(self, catalogue, template, when, assets, properties):
        item = json.loads((self.data / "stac" / template).read_text())
        item = item[0] if isinstance(item, list) else item.get("features", [item])[0]
        box = transform_bounds(CRS, "EPSG:4326", WEST, NORTH - SIDE, WEST + SIDE, NORTH)
        item.update(id=f"{item['id']}_{len(self.items[catalogue])}", bbox=box, links=[])
        item["geometry"] = shapely.geometry.mapping(shapely.box(*box))
        item["properties"].update({"datetime": f"{when.isoformat()}Z", "proj:epsg": 32631, **properties})
        item["assets"] = {name: item["assets"][name] for name in assets}
        for name, (pixels, metres) in assets.items():
            west, north = (LANDSAT_WEST, LANDSAT_NORTH) if metres == 30 else (WEST, NORTH)
            transform = Affine(metres, 0, west, 0, -metres, north)
            path = f"/{catalogue}-{item['collection']}/{item['id']}/{name}.tif"
            self._files[path] = pixels, transform
            item["assets"][name].update({"href": path, "proj:shape": pixels.shape, "proj:transform": transform[:6]})
        self.items[catalogue].append(item)

    @contextmanager
    def serving(self, setenv, **options):
        """Start a Server, and point the services at it through ``setenv(name, value)``."""
        with Server(self.folder, route=self.route, **options) as server:
            setenv("UNDERMAP_PLANETARY_STAC", f"{server.url}/planetary")
            setenv("UNDERMAP_EARTH_SEARCH", f"{server.url}/earth-search")
            # Tokens outlive a server within one process, and ports are used again.
            setenv("UNDERMAP_PLANETARY_TOKENS", f"{server.url}/token/{time.time_ns()}")
            yield server

    def route(self, request):
        if request.path.endswith("/search"):
            return self._search(request)
        if request.path.startswith("/token/"):
            token, expiry = f"sp=r&sig={len(self.tokens)}", time.time() + self.token_seconds
            self.tokens[token] = request.path.rpartition("/")[2], expiry
            return 200, json.dumps(
                {"msft:expiry": datetime.fromtimestamp(expiry, UTC).isoformat(), "token": token}
            ).encode()
        if request.path.startswith("/planetary-"):
            container, expiry = self.tokens.get(request.query, ("", 0))
            if time.time() > expiry or container != request.path.split("/")[1]:
                return 403, b"AuthenticationFailed"
        if request.path in self._files:
            self.write(request.path)
        return None

    def write(self, *paths):
        """Write these files, or all of them, unless they exist."""
        with self._writing:
            for path in paths or self._files:
                if not (target := self.folder / path[1:]).exists():
                    target.parent.mkdir(parents=True, exist_ok=True)
                    self._write(target, *self._files[path])

    def _write(self, target, pixels, transform):
        real = pixels.dtype.kind == "f"
        layout = {"tiled": True, "blockxsize": self.block, "blockysize": self.block, "compress": "deflate"}
        profile = {"height": len(pixels), "width": len(pixels), "count": 1, "dtype": pixels.dtype, "crs": _crs()}
        profile |= {"transform": transform, "predictor": 3 if real else 2, "nodata": -32768 if real else 0}
        if "planetary-sentinel-2" in str(target) and pixels.itemsize == 2:
            profile |= {"nbits": 15, "predictor": 1}
        with rasterio.open(target, "w", driver="GTiff", **profile, **layout) as file:
            if transform.a == 30:
                file.update_tags(AREA_OR_POINT="Point")
            file.write(pixels, 1)

    def _search(self, request):
        catalogue, query = request.path.split("/")[1], json.loads(request.body)
        start, end = (
            pd.Timestamp(limit) for limit in query.get("datetime", "2000-01-01T00Z/2100-01-01T00Z").split("/")
        )
        area = shapely.box(*query.get("bbox", (-180, -90, 180, 90)))
        found = [
            item
            for item in self.items[catalogue]
            if item["collection"] in query["collections"]
            and start <= pd.Timestamp(item["properties"]["datetime"]) <= end
            and area.intersects(shapely.box(*item["bbox"]))
        ]
        cursor = "token" if catalogue == "planetary" else "next"
        first = int(query.get(cursor, 0))
        last = first + min(query.get("limit", 10), self.page)
        root = f"http://{request.headers['host']}"
        page = json.loads((self.data / f"stac/{catalogue.replace('-', '')}_post_page_envelope.json").read_text())
        link = {**page["links"][0], "href": root + request.path, "body": {**query, cursor: str(last)}}
        page.update(features=found[first:last], links=[link] if last < len(found) else [])
        return 200, json.dumps(page).replace(f'"href": "/{catalogue}-', f'"href": "{root}/{catalogue}-').encode()


@cache
def _crs():
    return rasterio.CRS.from_string(CRS)
