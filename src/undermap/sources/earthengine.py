"""Embeddings from Earth Engine. It is asked only for pixels, so that a scale means what it does in the archive."""

import hashlib
import json
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from affine import Affine
from numpy.lib.recfunctions import structured_to_unstructured
lazy import httplib2
lazy import requests
lazy from google.auth.exceptions import GoogleAuthError

from undermap.core.arrays import Floats, Ints, State
from undermap.core.cache import disk_cache
from undermap.core.embedding import EMBEDDING
from undermap.core.errors import InputError, ServiceError, import_extra
from undermap.core.running import in_parallel
from undermap.geo.grid import Bounds, Grid, Window, bounds_around
from undermap.sources.keeping import checked, kept
from undermap.sources.network import (
    certificate_file,
    obstacle,
    proxy_for,
    raise_if_blocked,
    require_valid_proxy,
    through_proxy,
)
from undermap.sources.services import KNOWN_PLACE, Service, match_known_pixel, service_url
from undermap.sources.utm import (
    FILE_METRES,
    Boxes,
    Pieces,
    Share,
    UtmEmbeddings,
    cells_between,
    equator_of,
    level_metres,
)
lazy from undermap.sources.sessions import adapted

COLLECTION = "GOOGLE/SATELLITE_EMBEDDING/V1/ANNUAL"

# Well under the service's limits: 5,000 features and 48 MiB a reply, and 40 requests at once.
_BATCH_PIXELS, _BLOCK_SIDE, _AT_ONCE = 1000, 256, 8
_MASKED = -2.0
_JSON_BYTES_A_PIXEL = 1500
_SILENT_SECONDS = 300
_requests, _signing_in = threading.BoundedSemaphore(_AT_ONCE), threading.Lock()


class _Part(NamedTuple):
    """The boxes in one block, the window that holds them, and the rows and columns of the pixels that they touch."""

    boxes: Boxes
    window: Window
    cells: Ints


class _Request:
    """The window of one dense block, or the single pixels of several sparse ones."""

    def __init__(self, grid: Grid, parts: list[_Part]) -> None:
        self._grid, self._parts, self._year = grid, parts, parts[0].boxes.year
        self._cells = np.hstack([part.cells for part in parts])
        self._window = parts[0].window if self._cells.shape[1] > _BATCH_PIXELS else None
        wanted = hashlib.sha256(str(self._window or self._cells.tolist()).encode()).hexdigest()
        self._key = _key(f"{self._year} {grid.crs} {grid.transform.a} {wanted}")

    def download_bytes(self) -> int:
        if disk_cache().has(self._key):
            return 0
        if self._window:
            return 4 * EMBEDDING.width * self._window.height * self._window.width
        return _JSON_BYTES_A_PIXEL * self._cells.shape[1]

    def shares(self) -> list[Share]:
        count = self._window.height * self._window.width if self._window else self._cells.shape[1]
        values, shares = kept(self._key, self._ask, partial(_vectors, count=count)), []
        for boxes, window, (rows, columns) in self._parts:
            if self._window:
                pixels = values.reshape(window.height, window.width, EMBEDDING.width)
            else:
                pixels = np.zeros((window.height, window.width, EMBEDDING.width), np.float32)
                pixels[rows - window.row, columns - window.column], values = values[: len(rows)], values[len(rows) :]
            shares.append(boxes.share(self._grid, window, np.moveaxis(pixels, -1, 0)))
        return shares

    def _ask(self) -> bytes:
        if self._window:
            return _asked(_ask_window, self._year, self._grid.part(self._window))
        return _asked(_ask_cells, self._year, self._grid, self._cells)


class EarthEngineSource(UtmEmbeddings):
    def __init__(self, scale: float) -> None:
        super().__init__(scale)
        self._years: list[int] = []

    def years(self) -> list[int]:
        self._years = self._years or kept(_key("years"), partial(_asked, _ask_years), _years_in)
        return self._years

    def describe(self) -> State:
        return {"kind": "earthengine", "collection": COLLECTION, "scale": self.scale}

    @classmethod
    def services(cls) -> list[Service]:
        advice = "It is needed only for --embeddings earthengine."
        return [Service("Earth Engine", check_earth_engine, advice, optional=True)]

    def download_bytes(self, lon: Floats, lat: Floats, years: Ints | None) -> int:
        zones = Pieces(lon, lat, self._each_year(years, len(lon)), self._half).in_own_zones()
        return sum(request.download_bytes() for request in self._plan(zones))

    def grid_download_bytes(self, tiles: list[Grid], year: int | None) -> int:
        sample = tiles[:: len(tiles) // 4 + 1]
        sampled = sum(self.download_bytes(*tile.centres(), self._each_year(year, tile.size)) for tile in sample)
        return sampled * sum(tile.size for tile in tiles) // max(sum(tile.size for tile in sample), 1)

    def _read(self, zones: list[Boxes], *, mapping: bool) -> Iterator[Share]:
        plan = list(self._plan(zones))
        label = None if mapping or not plan else "Asking Earth Engine"
        return chain.from_iterable(in_parallel(_Request.shares, plan, label, threads=_AT_ONCE))

    def _plan(self, zones: list[Boxes]) -> Iterator[_Request]:
        for boxes in zones:
            grid, batch, pixels = _lattice(boxes.epsg, level_metres(self.scale)), list[_Part](), 0
            for block, touching in boxes.by_block(grid, _BLOCK_SIDE, _BLOCK_SIDE):
                part = _part_of(grid, block, touching)
                pixels += part.cells.shape[1]
                if batch and pixels > _BATCH_PIXELS:
                    yield _Request(grid, batch)
                    batch, pixels = [], part.cells.shape[1]
                batch.append(part)
            if batch:
                yield _Request(grid, batch)


def check_earth_engine() -> str:
    [boxes] = Pieces(*KNOWN_PLACE, 0.0).in_own_zones()
    grid = _lattice(boxes.epsg, EMBEDDING.native_metres)
    reply = _asked(_ask_cells, boxes.year, grid, _part_of(grid, grid.whole, boxes).cells)
    verdict = match_known_pixel([np.frombuffer(reply, np.float32)])
    disk_cache().put(_key("years"), _asked(_ask_years))
    return verdict


def _lattice(epsg: int, pixel: float) -> Grid:
    """A whole zone and more, with pixel edges where the stored levels have theirs."""
    files_across, files_down, per_file = 64, 256, round(FILE_METRES / pixel)
    west, north = 500_000 - files_across / 2 * FILE_METRES, equator_of(epsg) + files_down / 2 * FILE_METRES
    return Grid(
        f"EPSG:{epsg}", Affine(pixel, 0, west, 0, -pixel, north), files_down * per_file, files_across * per_file
    )


def _part_of(grid: Grid, block: Window, boxes: Boxes) -> _Part:
    window = boxes.window(grid, block)
    top, bottom, left, right = boxes.on(grid)
    rows = np.clip([np.floor(top), np.ceil(bottom)], window.row, window.row + window.height)
    columns = np.clip([np.floor(left), np.ceil(right)], window.column, window.column + window.width)
    _, row, column = cells_between(*rows, *columns)
    return _Part(boxes, window, np.array(np.divmod(np.unique(row * grid.width + column), grid.width)))


def _layer(ee: Any, year: int, crs: str, bounds: Bounds) -> Any:
    """A zone's images are told by their reference system, as the spelling of their UTM_ZONE is not documented."""
    # An image's outline may stop at its zone's edge, short of its pixels.
    near = ee.Geometry.Rectangle((np.array(bounds) + FILE_METRES * np.array([-1, -1, 1, 1])).tolist(), crs, False)
    images = (
        ee.ImageCollection(COLLECTION)
        .filterDate(f"{year}-01-01", f"{year + 1}-01-01")
        .filterBounds(near)
        .map(lambda image: image.set("stored_in", image.select(0).projection().crs()))
        .filter(ee.Filter.eq("stored_in", crs))
    )
    # A mosaic of no images has no bands, which is an error to sample.
    blank = ee.Image.constant([0] * EMBEDDING.width).rename(list(EMBEDDING.bands)).selfMask()
    return ee.Image(ee.Algorithms.If(images.size(), images.mosaic(), blank))


def _ask_years(ee: Any) -> bytes:
    starts = ee.ImageCollection(COLLECTION).aggregate_array("system:time_start").distinct().getInfo()
    years = json.dumps(sorted({datetime.fromtimestamp(start / 1000, UTC).year for start in starts})).encode()
    _years_in(years)
    return years


def _years_in(data: bytes) -> list[int]:
    if not (years := [int(year) for year in json.loads(data)]):
        raise ValueError("it lists no years")
    return years


def _vectors(data: bytes, count: int) -> Floats:
    values = np.frombuffer(data, np.float32).reshape(count, EMBEDDING.width)
    if (np.abs(values) > 1.01).any():
        raise ValueError("its values are not from -1 to 1")
    return values


def _ask_cells(ee: Any, year: int, grid: Grid, cells: Ints) -> bytes:
    x, y = grid.to_map(*(cells + 0.5))
    centres = np.transpose([x, y]).tolist()
    points = [ee.Feature(ee.Geometry.Point(centre, grid.crs), {"row": row}) for row, centre in enumerate(centres)]
    sampled = _layer(ee, year, grid.crs, bounds_around(x, y, 0, 0)).sampleRegions(
        ee.FeatureCollection(points), ["row"], projection=ee.Projection(grid.crs, list(grid.transform)[:6])
    )
    reply = ee.data.computeFeatures({"expression": sampled, "fileFormat": "PANDAS_DATAFRAME"})
    # Masked points are left out without a word, so the reply is joined by row and never by position.
    values = np.full((len(points), EMBEDDING.width), np.nan, np.float32)
    if len(reply):
        values[reply["row"].to_numpy(int)] = reply[list(EMBEDDING.bands)].to_numpy()
    return _vectors(values.tobytes(), len(points)).tobytes()


def _ask_window(ee: Any, year: int, window: Grid) -> bytes:
    t = window.transform
    request = {
        "expression": _layer(ee, year, window.crs, window.bounds).unmask(_MASKED, False).toFloat(),
        "fileFormat": "NUMPY_NDARRAY",
        "grid": {
            "crsCode": window.crs,
            "dimensions": {"width": window.width, "height": window.height},
            "affineTransform": {"scaleX": t.a, "translateX": t.c, "scaleY": t.e, "translateY": t.f},
        },
    }
    values = structured_to_unstructured(ee.data.computePixels(request)[list(EMBEDDING.bands)], np.float32)
    return _vectors(np.where(values == _MASKED, np.float32("nan"), values).tobytes(), window.size).tobytes()


def _key(subject: str) -> str:
    return f"{service_url('UNDERMAP_EARTHENGINE')} {COLLECTION} {subject}"


def _asked(ask: Callable[..., bytes], *arguments: Any) -> bytes:
    """The client retries 429, 5xx and broken connections itself."""
    ee = import_extra("ee", "earthengine")
    url = service_url("UNDERMAP_EARTHENGINE")

    def attempt(afresh: bool) -> bytes:
        try:
            _sign_in(ee)
            with _requests:
                return ask(ee, *arguments)
        except (ee.EEException, GoogleAuthError, OSError) as error:
            raise_if_blocked("from Earth Engine", error, url)
            raise ServiceError(
                f"Earth Engine failed: {error}{through_proxy(url)}. Without --embeddings, the archive is used instead."
            ) from None

    return checked("Earth Engine's reply", attempt)


class _Transport:
    """In place of the client's own, which ignores SSL_CERT_FILE and would retry a refused certificate for a minute."""

    def __init__(self) -> None:
        self._session = adapted(requests.Session(), total=0)

    def request(self, uri: str, method: str = "GET", body: Any = None, headers: Any = None, **_: Any) -> Any:
        try:
            reply = self._session.request(method, uri, data=body, headers=headers, timeout=_SILENT_SECONDS)
        except requests.RequestException as error:
            if (found := obstacle(uri, error)) and not found.may_pass:
                raise_if_blocked("from Earth Engine", error, uri)
            raise ConnectionError(error) from None
        return httplib2.Response({**reply.headers, "status": reply.status_code}), reply.content


@contextmanager
def _settings_for_sign_in(url: str) -> Iterator[None]:
    """The first token is fetched by a session of the client's own, which only the environment can reach."""
    require_valid_proxy(url)
    wanted = {"REQUESTS_CA_BUNDLE": certificate_file(), f"{url.partition(':')[0]}_proxy": proxy_for(url)}
    before = {name: os.environ.get(name) for name, value in wanted.items() if value}
    os.environ.update({name: value for name, value in wanted.items() if value})
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def _sign_in(ee: Any) -> None:
    """A session that the caller has begun is used as it is."""
    advice = "Run `earthengine authenticate` and `earthengine set_project PROJECT`, or use the public archive."
    with _signing_in:
        if ee.data.is_initialized():
            return
        # With neither, Google's client would spend seconds looking for a cloud machine's credentials.
        if not (Path(ee.oauth.get_credentials_path()).exists() or os.environ.get("GOOGLE_APPLICATION_CREDENTIALS")):
            raise InputError(f"You are not signed in to Earth Engine. {advice}")
        try:
            with _settings_for_sign_in(url := service_url("UNDERMAP_EARTHENGINE")):
                ee.Initialize(url=url, http_transport=_Transport())
        except ee.EEException as error:
            ee.Reset()
            raise InputError(f"Earth Engine refused the sign-in: {' '.join(str(error).split())} {advice}") from None
