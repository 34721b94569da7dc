"""Scenes: finding them through STAC, signing the requests for their files, and reading their pixels."""

import json
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from datetime import UTC, date, datetime
from functools import cache, partial
from typing import Any
from urllib.parse import urlsplit

import numpy as np

from undermap.core.arrays import Array, Flags, Floats, Ints, State
from undermap.core.errors import InputError, ServiceError, import_extra
from undermap.core.running import in_parallel
from undermap.geo.globe import reproject
from undermap.geo.grid import Bounds
from undermap.sources.cog import Cog
from undermap.sources.imagery.sensors import PLANETARY, Sensor, stored_zero
from undermap.sources.keeping import DamagedError, checked, kept
from undermap.sources.network import BlockedError, raise_if_blocked, through_proxy
from undermap.sources.remote import RESUME_ADVICE, USER_AGENT, NotFoundError, Remote, timeout_seconds
from undermap.sources.services import service_url
lazy from undermap.sources.sessions import adapted

_PAGE = 100
_RETRIES = 8
# Searches are slow to answer, compared with a read.
_SEARCH_PATIENCE = 6
_RENEW_SECONDS = 300
# Scenes of one satellite that are closer in time than this come from one pass.
_SAME_PASS_SECONDS = 1200

_tokens: dict[str, tuple[str, float]] = {}
_signing = threading.Lock()
_DOWNLOAD_THREADS = 32
_UNSEEN = -1
# As many of a year's scenes as the larger of these may be left out.
_FAULTY_SHARE, _FAULTY_SCENES = 0.1, 2
# With the offset in place, so low a number would be a reflectance of -0.01.
_DARK, _DARK_SHARE = 900, 0.002


@dataclass(frozen=True)
class Scene:
    """One whose entry in the catalogue makes no sense has only its ``id``."""

    id: str
    platform: str = ""
    time: float = 0.0
    collection: str = ""
    baseline: float = 0.0
    zero: float | None = None
    hrefs: dict[str, str] = field(default_factory=dict)


def stac_client() -> Any:
    return import_extra("pystac_client", "imagery")


def edition(year: int) -> str:
    """Part of a cache key. Scenes still arrive for some weeks after a year's end, so until then it changes daily."""
    return str(year) if date.today() >= date(year + 1, 2, 1) else f"{year} on {date.today()}"


def find_passes(sensor: Sensor, box: Bounds, year: int) -> list[list[Scene]]:
    """The year's passes over a box of degrees, each with its scenes (tiles and reprocessed copies) best first."""

    def ask() -> bytes:
        found = _search(sensor, bbox=box, datetime=f"{year}-01-01T00:00:00Z/{year}-12-31T23:59:59.999Z", limit=_PAGE)
        return zlib.compress(json.dumps([asdict(scene) for scene in found]).encode())

    key = f"scenes {service_url(sensor.catalogue)} {sensor.collections} {box} {edition(year)}"
    scenes = kept(key, ask, lambda stored: [Scene(**scene) for scene in json.loads(zlib.decompress(stored))])
    passes: list[list[Scene]] = []
    for scene in sorted((scene for scene in scenes if scene.hrefs), key=lambda scene: (scene.platform, scene.time)):
        if passes and passes[-1][0].platform == scene.platform and scene.time - passes[-1][0].time < _SAME_PASS_SECONDS:
            passes[-1].append(scene)
        else:
            passes.append([scene])
    for copies in passes:
        copies.sort(key=lambda scene: (-sensor.collections.index(scene.collection), scene.baseline, scene.id))
        copies.reverse()
    return passes + [[scene] for scene in scenes if not scene.hrefs]


def check_catalogue(sensor: Sensor) -> str:
    """Find one scene and read its first bytes."""
    scenes = [scene for scene in _search(sensor, retries=0, limit=10, max_items=10) if scene.hrefs]
    if not scenes:
        raise ServiceError(f"{service_url(sensor.catalogue)} lists no {sensor.label} scenes. Try again later.")
    read_asset(sensor, next(iter(scenes[0].hrefs.values())), 0, 16, attempts=1, read=Remote.read)
    return f"found and read {scenes[0].id}"


def _search(sensor: Sensor, *, retries: int = _RETRIES, **query: Any) -> list[Scene]:
    client = stac_client()
    url = f"{service_url(sensor.catalogue)}/search"

    def attempt(afresh: bool) -> list[Scene]:
        found = client.ItemSearch(url, stac_io=_connection(retries), collections=list(sensor.collections), **query)
        try:
            return [scene for item in found.items_as_dicts() if (scene := _scene(sensor, item))]
        except (client.exceptions.APIError, ValueError) as error:
            raise _failure(f"search for {sensor.label} scenes", url, error) from None

    return checked(f"The reply of {url}", attempt)


def read_asset(
    sensor: Sensor, href: str, start: int, end: int, *, attempts: int = 10, read: Any = Remote.read_cached
) -> bytes:
    """Bytes of a scene's file, from the cache if they are there."""
    address = urlsplit(href)
    root, path = f"{address.scheme}://{address.netloc}", address.path.lstrip("/")
    container = f"{address.netloc.partition('.')[0]}/{path.partition('/')[0]}"
    token = _token(sensor, container, attempts - 1) if sensor.catalogue == PLANETARY else ""
    try:
        return read(Remote(root, token, attempts=attempts), path, start, end)
    except ServiceError as error:
        if not token or isinstance(error, NotFoundError) or "403" not in str(error).rpartition(path)[2]:
            raise
        # A token can lapse before its stated time.
        token = _token(sensor, container, attempts - 1, refused=token)
        return read(Remote(root, token, attempts=attempts), path, start, end)


def _token(sensor: Sensor, container: str, retries: int, refused: str = "") -> str:
    url = f"{service_url('UNDERMAP_PLANETARY_TOKENS')}/{container}"

    def attempt(afresh: bool) -> tuple[str, float]:
        try:
            reply = json.loads(_connection(retries).request(url))
            return reply["token"], datetime.fromisoformat(reply["msft:expiry"]).timestamp()
        except (stac_client().exceptions.APIError, ValueError, KeyError) as error:
            raise _failure(f"get leave to read {sensor.label} files", url, error) from None

    with _signing:
        token, renew_at = _tokens.get(url, ("", 0.0))
        if token == refused or time.time() > renew_at:
            try:
                token, expiry = checked(f"The reply of {url}", attempt)
            except ServiceError as error:
                raise BlockedError(str(error)) from None
            _tokens[url] = token, expiry - min(_RENEW_SECONDS, (expiry - time.time()) / 2)
        return token


@cache
def _connection(retries: int) -> Any:
    connection = stac_client().stac_api_io.StacApiIO(
        headers={"User-Agent": USER_AGENT},
        timeout=(timeout_seconds(), timeout_seconds() * (_SEARCH_PATIENCE if retries else 1)),
    )
    # A retry waits as long as a Retry-After header asks.
    adapted(
        connection.session,
        total=retries,
        connect=min(retries, 3),
        backoff_factor=0.25,
        status_forcelist=(429, 500, 502, 503, 504),
        allowed_methods=None,
        raise_on_status=False,
    ).hooks["response"].append(_require_features)
    return connection


def _require_features(reply: Any, **_: Any) -> None:
    """The client would take any other JSON for the end of the results."""
    if reply.status_code == 200 and reply.request.method == "POST" and b'"features"' not in reply.content:
        raise ValueError("it is no list of scenes")


def _scene(sensor: Sensor, item: State) -> Scene | None:
    """None if it is not of the kind wanted."""
    assets = [*sensor.masks, *sensor.assets.values()]
    try:
        properties = item["properties"]
        if not (sensor.accepts(properties) and set(assets) <= item["assets"].keys()):
            return None
        baseline = float(properties.get("s2:processing_baseline", 0))
        return Scene(
            item["id"],
            properties["platform"].lower(),
            datetime.fromisoformat(properties["datetime"]).astimezone(UTC).timestamp(),
            item["collection"],
            baseline,
            stored_zero(sensor, item, baseline),
            {asset: item["assets"][asset]["href"] for asset in assets},
        )
    except ValueError, LookupError, TypeError, AttributeError:
        return Scene(str(item.get("id")))


def _failure(action: str, url: str, error: Exception) -> Exception:
    # The client wraps whatever its session raises.
    if isinstance(error.__context__, InputError):
        return error.__context__
    status = getattr(error, "status_code", None)
    raise_if_blocked(url, OSError(f"status code: {status}") if status else error, url)
    if status in (401, 403):
        return ServiceError(
            f"Could not {action}: {url} refuses anonymous users ({status}){through_proxy(url)}. "
            "Leave these covariates out, or bring them as columns, from Earth Engine for example."
        )
    reason = (f"it replied {status}" if status else "it gave no usable reply") + through_proxy(url)
    # The session has retried everything but a body that is wrong or cut short.
    kind = ServiceError if status or "Max retries" in str(error) else DamagedError
    return kind(f"Could not {action} at {url}: {reason}. Check the connection, then run again to resume.")


class Stack:
    """A year of observations of chosen pixels, read so that each block is fetched once for all of them.

    Arrays are (pass, pixel). A pixel takes each pass from the best scene that saw it, so none counts twice.
    ``faults`` gives the reason, by id, for each scene that is left out. One that fails is added to it, and whatever
    was made from this stack must then be made again.
    """

    def __init__(
        self, sensor: Sensor, passes: list[list[Scene]], x: Floats, y: Floats, crs: str, faults: dict[str, str]
    ) -> None:
        self.sensor, self._passes, self._crs, self._faults = sensor, passes, crs, faults
        self._require_few_faults()
        self._places = {crs: (x, y)}
        self._files: dict[str, Cog] = {}
        self._scene_of = np.full((len(passes), len(x)), _UNSEEN, dtype=np.int8)
        self.clear: Flags = np.zeros(self._scene_of.shape, dtype=bool)
        self.each_pass(self._screen)

    def each_pass(self, task: Callable[[int], None]) -> None:
        list(in_parallel(task, range(len(self._passes)), threads=_DOWNLOAD_THREADS))

    def observe(self, index: int, band: str, wanted: Flags) -> Floats:
        """One pass's reflectance or backscatter at the ``wanted`` pixels, and NaN elsewhere."""
        values = np.full(len(wanted), np.nan)
        for number, scene in enumerate(self._passes[index]):
            pixels = np.flatnonzero(wanted & (self._scene_of[index] == number))
            if not len(pixels):
                continue
            with self._excusing(scene):
                numbers = self._take(scene, self.sensor.assets[band], pixels).astype(np.float64)
                # Copies that have had the offset removed cannot be negative, so no copy is.
                scaled = np.maximum(numbers - (scene.zero or 0), 0) * self.sensor.gain
                values[pixels] = np.where(numbers > 0, scaled, np.nan)
        return values

    def series(self, band: str, wanted: Flags) -> Floats:
        values = np.empty(wanted.shape, dtype=np.float32)

        def fill(index: int) -> None:
            values[index] = self.observe(index, band, wanted[index])

        self.each_pass(fill)
        return values

    def _screen(self, index: int) -> None:
        first = next(iter(self.sensor.masks or self.sensor.assets.values()))
        for number, scene in enumerate(self._passes[index]):
            pixels = np.flatnonzero(self._scene_of[index] == _UNSEEN)
            if not len(pixels) or scene.id in self._faults:
                continue
            with self._excusing(scene):
                if not self._is_legible(scene):
                    continue
                flags = self._take(scene, first, pixels)
                seen = self.sensor.seen(flags)
                pixels, flags = pixels[seen], flags[seen]
                self._scene_of[index, pixels] = number
                for asset, usable in self.sensor.masks.items():
                    pixels = pixels[usable(flags if asset == first else self._take(scene, asset, pixels))]
                self.clear[index, pixels] = True

    @contextmanager
    def _excusing(self, scene: Scene) -> Iterator[None]:
        try:
            yield
        except BlockedError:
            raise
        except ServiceError as error:
            self._faults.setdefault(scene.id, str(error).replace(RESUME_ADVICE, ""))
            self._require_few_faults()

    def _require_few_faults(self) -> None:
        """Many bad scenes are a bad service, and a composite without them would be of another season."""
        scenes = [scene.id for copies in self._passes for scene in copies]
        failed = [self._faults[name] for name in scenes if name in self._faults]
        if len(failed) > max(_FAULTY_SHARE * len(scenes), _FAULTY_SCENES):
            raise ServiceError(f"Too many {self.sensor.label} scenes cannot be read. {failed[0]}{RESUME_ADVICE}")

    def _is_legible(self, scene: Scene) -> bool:
        """Dark pixels prove that the offset is gone. Without them, bright ground and the offset look alike."""
        if scene.zero is not None:
            return True
        blue = self._file(scene, self.sensor.assets["B2"])
        overview = blue.block(len(blue.grids) - 1, 0, 0)
        if overview is None:
            return False
        return bool(((overview > 0) & (overview < _DARK)).sum() > _DARK_SHARE * (overview > 0).sum())

    def _file(self, scene: Scene, asset: str) -> Cog:
        if scene.id in self._faults:
            raise ServiceError(self._faults[scene.id])
        href = scene.hrefs[asset]
        if href not in self._files:
            self._files[href] = Cog(href, partial(read_asset, self.sensor, href))
        return self._files[href]

    def _take(self, scene: Scene, asset: str, pixels: Ints) -> Array:
        """The stored numbers under these pixels' centres; 0 where the file has none."""
        numbers = np.zeros(len(pixels), dtype=np.uint16 if self.sensor.masks else np.float32)
        if not len(pixels):
            return numbers
        file = self._file(scene, asset)
        grid, (tall, wide) = file.grids[0], file.block_shape(0)
        if grid.crs not in self._places:
            self._places[grid.crs] = reproject(*self._places[self._crs], self._crs, grid.crs)
        x, y = self._places[grid.crs]
        rows, columns = grid.to_cells(x[pixels], y[pixels], grid.crs)
        inside = np.flatnonzero(grid.holds(rows, columns))
        down, row = np.divmod(rows[inside].astype(int), tall)
        across, column = np.divmod(columns[inside].astype(int), wide)
        blocks = down * grid.width + across
        for number in np.flatnonzero(np.bincount(blocks)):
            if (block := file.block(0, *divmod(int(number), grid.width))) is not None:
                here = blocks == number
                numbers[inside[here]] = block[row[here], column[here]]
        return numbers
