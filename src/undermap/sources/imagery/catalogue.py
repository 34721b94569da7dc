"""Finding scenes through STAC, and signing the requests for their files."""

import json
import threading
import time
import zlib
from dataclasses import asdict, dataclass
from datetime import UTC, date, datetime
from functools import cache
from typing import Any
from urllib.parse import urlsplit

lazy from urllib3 import Retry

from undermap.core.arrays import State
from undermap.core.cache import disk_cache
from undermap.core.errors import ServiceError, import_extra
from undermap.geo.grid import Bounds
from undermap.sources.imagery.sensors import PLANETARY, Sensor, stored_zero
from undermap.sources.remote import USER_AGENT, NotFoundError, Remote, timeout_seconds
from undermap.sources.services import service_url

_PAGE = 100
_RETRIES = 8
# Searches are slow to answer, compared with a read.
_SEARCH_PATIENCE = 6
_RENEW_SECONDS = 300
# Scenes of one satellite that are closer in time than this come from one pass.
_SAME_PASS_SECONDS = 1200

_tokens: dict[str, tuple[str, float]] = {}
_signing = threading.Lock()


@dataclass(frozen=True)
class Scene:
    id: str
    platform: str
    time: float
    collection: str
    baseline: float
    zero: float | None
    hrefs: dict[str, str]


def edition(year: int) -> str:
    """Part of a cache key. Scenes still arrive for some weeks after a year's end, so until then it changes daily."""
    return str(year) if date.today() >= date(year + 1, 2, 1) else f"{year} on {date.today()}"


def find_passes(sensor: Sensor, box: Bounds, year: int) -> list[list[Scene]]:
    """The year's passes over a box of degrees, each with its scenes (tiles and reprocessed copies) best first."""
    key = f"scenes {service_url(sensor.catalogue)} {sensor.collections} {box} {edition(year)}"
    if (stored := disk_cache().get(key)) is None:
        period = f"{year}-01-01T00:00:00Z/{year}-12-31T23:59:59.999Z"
        found = [asdict(scene) for scene in search(sensor, bbox=box, datetime=period, limit=_PAGE)]
        disk_cache().put(key, stored := zlib.compress(json.dumps(found).encode()))
    scenes = [Scene(**scene) for scene in json.loads(zlib.decompress(stored))]
    passes: list[list[Scene]] = []
    for scene in sorted(scenes, key=lambda scene: (scene.platform, scene.time)):
        if passes and passes[-1][0].platform == scene.platform and scene.time - passes[-1][0].time < _SAME_PASS_SECONDS:
            passes[-1].append(scene)
        else:
            passes.append([scene])
    for copies in passes:
        copies.sort(key=lambda scene: (-sensor.collections.index(scene.collection), scene.baseline, scene.id))
        copies.reverse()
    return passes


def search(sensor: Sensor, *, retries: int = _RETRIES, **query: Any) -> list[Scene]:
    client = import_extra("pystac_client", "imagery")
    url = f"{service_url(sensor.catalogue)}/search"
    found = client.ItemSearch(url, stac_io=_connection(retries), collections=list(sensor.collections), **query)
    assets = [*sensor.masks, *sensor.assets.values()]
    try:
        return [
            _scene(sensor, item, assets)
            for item in found.items_as_dicts()
            if sensor.accepts(item["properties"]) and set(assets) <= item["assets"].keys()
        ]
    except (client.exceptions.APIError, ValueError, KeyError) as error:
        raise _failure(f"search for {sensor.label} scenes", url, error) from None


def read_asset(sensor: Sensor, href: str, start: int, end: int, *, attempts: int = 10) -> bytes:
    """Bytes of a scene's file, from the cache if they are there."""
    address = urlsplit(href)
    root, path = f"{address.scheme}://{address.netloc}", address.path.lstrip("/")
    if sensor.catalogue != PLANETARY:
        return Remote(root, attempts=attempts).read_cached(path, start, end)
    container = f"{address.netloc.partition('.')[0]}/{path.partition('/')[0]}"
    token = _token(sensor, container, attempts - 1)
    try:
        return Remote(root, token, attempts=attempts).read_cached(path, start, end)
    except ServiceError as error:
        if isinstance(error, NotFoundError) or "403" not in str(error).rpartition(path)[2]:
            raise
        # A token can lapse before its stated time.
        token = _token(sensor, container, attempts - 1, refused=token)
        return Remote(root, token, attempts=attempts).read_cached(path, start, end)


def _token(sensor: Sensor, container: str, retries: int, refused: str = "") -> str:
    url = f"{service_url('UNDERMAP_PLANETARY_TOKENS')}/{container}"
    with _signing:
        token, renew_at = _tokens.get(url, ("", 0.0))
        if token == refused or time.time() > renew_at:
            try:
                reply = json.loads(_connection(retries).request(url))
                token, expiry = reply["token"], datetime.fromisoformat(reply["msft:expiry"]).timestamp()
            except (import_extra("pystac_client", "imagery").exceptions.APIError, ValueError, KeyError) as error:
                raise _failure(f"get leave to read {sensor.label} files", url, error) from None
            _tokens[url] = token, expiry - min(_RENEW_SECONDS, (expiry - time.time()) / 2)
        return token


@cache
def _connection(retries: int) -> Any:
    # Retry waits as long as a Retry-After header asks.
    policy = Retry(
        retries,
        connect=min(retries, 3),
        backoff_factor=0.25,
        status_forcelist=(429, 500, 502, 503, 504),
        allowed_methods=None,
        raise_on_status=False,
    )
    return import_extra("pystac_client.stac_api_io", "imagery").StacApiIO(
        headers={"User-Agent": USER_AGENT},
        timeout=(timeout_seconds(), timeout_seconds() * (_SEARCH_PATIENCE if retries else 1)),
        max_retries=policy,
    )


def _scene(sensor: Sensor, item: State, assets: list[str]) -> Scene:
    properties = item["properties"]
    return Scene(
        item["id"],
        properties["platform"].lower(),
        datetime.fromisoformat(properties["datetime"]).astimezone(UTC).timestamp(),
        item["collection"],
        float(properties.get("s2:processing_baseline", 0)),
        stored_zero(sensor, item),
        {asset: item["assets"][asset]["href"] for asset in assets},
    )


def _failure(action: str, url: str, error: Exception) -> ServiceError:
    status = getattr(error, "status_code", None)
    if status in (401, 403):
        return ServiceError(
            f"Could not {action}: {url} refuses anonymous users ({status}). "
            "Leave these covariates out, or bring them as columns, from Earth Engine for example."
        )
    reason = f"it replied {status}" if status else "it gave no usable reply"
    return ServiceError(f"Could not {action} at {url}: {reason}. Check the connection, then run again to resume.")
