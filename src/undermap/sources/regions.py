"""From what a user gives as a region or a mask to a Region."""

import io
from dataclasses import replace
from pathlib import Path
from typing import Any
lazy from zipfile import BadZipFile, ZipFile

import numpy as np
import shapely
lazy import geopandas
lazy from pyogrio.errors import DataSourceError

from undermap.core.arrays import Flags, Floats
from undermap.core.errors import InputError, ServiceError
from undermap.core.outputs import file_stamps
from undermap.geo.globe import WGS84, reproject
from undermap.geo.grid import Grid
from undermap.geo.region import Area, Polygons, Region, with_interior
from undermap.geo.shapes import mended
from undermap.options import as_list
from undermap.sources.keeping import DamagedError, checked, kept
from undermap.sources.rasters import RASTER_SUFFIXES, RasterSource
from undermap.sources.services import service_url
from undermap.sources.vectors import VECTOR_SUFFIXES, read_shapes
lazy from undermap.sources.remote import Remote
lazy from undermap.tables.reading import read_places

# The Census Bureau's cartographic boundary file.
STATES = "GENZ2018/shp/cb_2018_us_state_5m.zip"
# West, south, east and north. Alaska, Hawaii and the territories lie wholly outside.
CONUS_BOX = (-125.0, 24.0, -66.0, 49.5)


class Footprint(Area):
    """The cells of a raster that have values; as a mask, those that are not zero."""

    def __init__(self, raster: RasterSource, *, nonzero: bool = False) -> None:
        self.raster, self.nonzero = raster, nonzero

    def contains(self, lon: Floats, lat: Floats) -> Flags:
        values = self.raster.first_band(lon, lat, of_any_variable=not self.nonzero)
        return np.isfinite(values) & ((values != 0) | (not self.nonzero))

    def outline(self) -> tuple[Floats, Floats]:
        lattices = [reproject(*file.grid.lattice(33), file.grid.crs, WGS84) for file in self.raster.files]
        lon, lat = np.concatenate(lattices, axis=1)
        return with_interior(lon, lat, self.raster.spans)

    def identity(self) -> bytes:
        return f"{self.nonzero} {file_stamps(self.raster.path)}".encode()

    def on_tile(self, tile: Grid) -> Flags:
        # Where the embeddings have no values the map has none, so there is no need to read them twice.
        return np.ones(tile.size, dtype=bool) if self.raster.content == "embeddings" else super().on_tile(tile)


def open_region(
    region: Any, mask: Any = None, *, raster: RasterSource | None = None, around: tuple[Floats, Floats] | None = None
) -> Region:
    """The user's region; without one, the embedding ``raster``, else the buffered hull ``around`` the samples."""
    if region is not None:
        main = _read(region, "--region", nonzero=False)
        if raster is not None:
            main = replace(main, areas=(*main.areas, Footprint(raster)))
    elif raster is not None:
        main = Region(raster.path.name, (Footprint(raster),))
    elif around is not None:
        main = Region("the samples' buffered hull", (Polygons.around(*around),))
    else:
        raise InputError("Say where: give --region a vector file, a raster, or west,south,east,north.")
    if is_no_mask(mask):
        return main
    narrowing = _read(mask, "--mask", nonzero=True)
    return Region(f"{main.label}, masked by {narrowing.label}", main.areas + narrowing.areas, main.places)


def is_no_mask(mask: Any) -> bool:
    return mask is None or (isinstance(mask, str) and mask.lower() == "none")


def region_of_points(label: str, lon: Floats, lat: Floats) -> Region:
    return Region(label, (Polygons.around(lon, lat),), (lon, lat))


def _read(given: Any, option: str, *, nonzero: bool) -> Region:
    if isinstance(given, Region):
        return given
    if isinstance(given, shapely.Geometry):
        return Region("the given shape", (Polygons(mended(np.array([given]), in_degrees=True)[0], WGS84),))
    if hasattr(given, "geometry"):
        return _of_shapes("the given shapes", read_shapes(given))
    if hasattr(given, "columns"):
        return _of_table("the given points", given)
    if not isinstance(given, str | Path) or not Path(given).exists():
        return _of_words(given, option)
    path = Path(given)
    if path.is_dir() or path.suffix.lower() in RASTER_SUFFIXES:
        return Region(path.name, (Footprint(RasterSource(path, "continuous"), nonzero=nonzero),))
    if path.suffix.lower() in VECTOR_SUFFIXES:
        return _of_shapes(path.name, read_shapes(path))
    return _of_table(path.name, path)


def _of_words(given: Any, option: str) -> Region:
    if isinstance(given, str) and given.lower() == "conus":
        return Region("the conterminous United States", (_conus_outline(),))
    try:
        west, south, east, north = (float(item) for item in as_list(given))
    except TypeError, ValueError:
        raise InputError(f"{option} {given} is neither a file that exists nor west,south,east,north.") from None
    if not (-90 <= south < north <= 90 and -180 <= west <= 360 and -180 <= east <= 360 and west != east):
        raise InputError(f"{option} {given} is not west,south,east,north in degrees. Longitudes come first.")
    if east < west and east + 360 - west > 180:
        raise InputError(f"{option} {given} has its west edge east of its east edge. Write west,south,east,north.")
    return Region(f"{west:g}, {south:g} to {east:g}, {north:g}", (Polygons.box(west, south, east, north),))


def _of_shapes(label: str, shapes: Any) -> Region:
    parts = shapely.get_parts(shapes.geometry.to_numpy())
    polygons = parts[shapely.area(parts) > 0]
    if len(polygons):
        return Region(label, (Polygons(shapely.union_all(polygons), shapes.crs.to_wkt()),))
    x, y = shapely.get_coordinates(parts).T
    return region_of_points(label, *reproject(x, y, shapes.crs.to_wkt(), WGS84))


def _of_table(label: str, table: Any) -> Region:
    points = read_places(table)
    return region_of_points(label, points.lon, points.lat)


def _conus_outline() -> Area:
    remote = Remote(service_url("UNDERMAP_CENSUS"))
    # The outline is kept, not the reply, so that a proxy's error page cannot be.
    try:
        outline = kept(f"{remote.root}/{STATES}#conus", lambda: _download_conus(remote).wkb, shapely.from_wkb)
    except ServiceError as error:
        raise ServiceError(f"{error} --region also takes an outline of your own.") from None
    return Polygons(outline, WGS84)


def check_census() -> str:
    _download_conus(Remote(service_url("UNDERMAP_CENSUS"), attempts=2))
    return "the outline of the states can be read"


def _download_conus(remote: Remote) -> shapely.Geometry:
    name = f"{remote.root}/{STATES}"
    return checked(name, lambda afresh: _conus_in(remote.read(STATES), name))


def _conus_in(archive: bytes, name: str) -> shapely.Geometry:
    try:
        # GDAL passes over a member that fails its checksum.
        if ZipFile(io.BytesIO(archive)).testzip():
            raise BadZipFile
        states = geopandas.read_file(io.BytesIO(archive)).geometry
    except BadZipFile, DataSourceError:
        raise DamagedError(f"{name} is not a file of boundaries.") from None
    # Its datum, NAD83, is within two metres of WGS84.
    if (outline := shapely.union_all(states[states.within(shapely.box(*CONUS_BOX))])).is_empty:
        raise DamagedError(f"{name} holds none of the states.")
    return outline
