"""The outline of the conterminous United States, from the Census Bureau's cartographic boundary file."""

import io

import shapely
lazy import geopandas
lazy from pyogrio.errors import DataSourceError

from undermap.core.cache import disk_cache
from undermap.core.errors import ServiceError
from undermap.geo.globe import WGS84
from undermap.geo.region import Area, Polygons
from undermap.sources.remote import Remote
from undermap.sources.services import service_url

STATES = "GENZ2018/shp/cb_2018_us_state_5m.zip"
# West, south, east and north. Alaska, Hawaii and the territories lie wholly outside.
CONUS_BOX = (-125.0, 24.0, -66.0, 49.5)


def conus_outline() -> Area:
    remote = Remote(service_url("UNDERMAP_CENSUS"))
    # The outline is kept, not the reply, so that a proxy's error page cannot be.
    key = f"{remote.root}/{STATES}#conus"
    if (outline := disk_cache().get(key)) is None:
        try:
            disk_cache().put(key, outline := _download(remote).wkb)
        except ServiceError as error:
            raise ServiceError(f"{error} --region also takes an outline of your own.") from None
    return Polygons(shapely.from_wkb(outline), WGS84)


def check_census() -> str:
    _download(Remote(service_url("UNDERMAP_CENSUS"), attempts=2))
    return "the outline of the states can be read"


def _download(remote: Remote) -> shapely.Geometry:
    try:
        states = geopandas.read_file(io.BytesIO(remote.read(STATES))).geometry
    except DataSourceError:
        raise ServiceError(f"{remote.root}/{STATES} is not a file of boundaries.") from None
    # Its datum, NAD83, is within two metres of WGS84.
    return shapely.union_all(states[states.within(shapely.box(*CONUS_BOX))])
