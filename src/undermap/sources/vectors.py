"""Vector files: their shapes, and polygons as a categorical predictor."""

from pathlib import Path
from typing import Any

import numpy as np
import shapely
lazy import geopandas
lazy from pyogrio.errors import DataLayerError, DataSourceError

from undermap.core.arrays import Floats, Ints, State
from undermap.core.errors import InputError
from undermap.core.outputs import note_inputs
from undermap.geo.globe import WGS84, reproject, wrap_longitude
from undermap.geo.shapes import mended
from undermap.sources.source import Source

VECTOR_SUFFIXES = (".geojson", ".json", ".gpkg", ".shp", ".zip", ".kml", ".fgb")


def read_shapes(source: Any) -> Any:
    """A GeoDataFrame with a reference system and valid shapes, from a file or from one that the caller has."""
    if isinstance(source, str | Path):
        if not Path(source).exists():
            raise InputError(f"{source} does not exist. Check the path.")
        note_inputs([Path(source)])
        try:
            shapes = geopandas.read_file(source)
        except (DataSourceError, DataLayerError) as error:
            raise InputError(f"{source} cannot be read as a vector file: {error}") from error
    else:
        shapes = source.to_frame("geometry") if isinstance(source, geopandas.GeoSeries) else source
    name = source if isinstance(source, str | Path) else "The GeoDataFrame"
    if not isinstance(shapes, geopandas.GeoDataFrame) or not (shapes.geometry.notna() & ~shapes.is_empty).any():
        raise InputError(f"{name} holds no shapes. Give a file of polygons.")
    if shapes.crs is None:
        raise InputError(f"{name} does not say its coordinate system. Save it with one (for a shapefile, the .prj).")
    west, south, east, north = shapes.total_bounds
    if shapes.crs.is_geographic and (max(abs(west), abs(east)) > 361 or max(abs(south), abs(north)) > 91):
        raise InputError(f"{name} says that it is in degrees, but reaches ({east:g}, {north:g}). Assign its real CRS.")
    valid = mended(shapes.geometry.to_numpy(), in_degrees=shapes.crs.is_geographic)
    return shapes.set_geometry(geopandas.GeoSeries(valid, shapes.index, shapes.crs, name=shapes.geometry.name))


class PolygonClasses(Source):
    """The value of ``field`` in the polygon under each place; the first polygon wins."""

    def __init__(self, path: Path, field: str, name: str | None = None) -> None:
        shapes = read_shapes(path)
        if field not in shapes.columns:
            fields = ", ".join(map(str, shapes.columns.drop(shapes.geometry.name)))
            raise InputError(f"{path} has no field {field!r}. Write {path}:FIELD, with one of: {fields}.")
        shapes = shapes[shapes[field].notna()]
        labels, self._codes = np.unique(shapes[field].astype(str).to_numpy(dtype=str), return_inverse=True)
        self.path, self.field = path.resolve(), field
        self.names, self.categories = (name or field,), dict(enumerate(labels.tolist()))
        self._shapes, self._crs = shapes.geometry.to_numpy(), shapes.crs.to_wkt()

    def describe(self) -> State:
        return {"kind": "polygons", "path": str(self.path), "field": self.field}

    def at_points(self, lon: Floats, lat: Floats, years: Ints | None) -> Floats:
        with np.errstate(invalid="ignore"):
            x, y = reproject(wrap_longitude(lon), lat, WGS84, self._crs)
        codes = np.full(len(x), np.nan, dtype=np.float32)
        for shape, code, (west, south, east, north) in zip(
            self._shapes, self._codes, shapely.bounds(self._shapes), strict=True
        ):
            near = np.flatnonzero((x >= west) & (x <= east) & (y >= south) & (y <= north) & np.isnan(codes))
            if len(near):
                # A copy, because a prepared shape cannot be shared between threads.
                codes[near[shapely.intersects_xy(shapely.from_wkb(shape.wkb), x[near], y[near])]] = code
        return codes[:, None]
