"""From polygons to the points that stand for them."""

import math
from typing import NamedTuple

import numpy as np
import shapely
from affine import Affine
from pyproj import Geod

from undermap.core.arrays import Array, Floats
from undermap.features.predictors import Predictors
from undermap.geo.globe import WGS84, equal_area_crs, parse_crs, reproject, same_crs, to_xyz, wrap_longitude
from undermap.geo.grid import Grid
from undermap.sources.regions import Footprint

_FEWEST_NODES = 400
_LARGEST_LATTICE = 4_000_000
_EARTH = Geod(ellps="WGS84")


class Nodes(NamedTuple):
    lon: Floats
    lat: Floats
    hectares: Floats
    skips_cells: bool = False


def polygons_of(shapes: Array) -> Array:
    """Each shape's polygons alone, so an empty one for a point, a line or no shape."""
    found = np.empty(len(shapes), dtype=object)
    for row, shape in enumerate(shapes):
        parts = shapely.get_parts(shapely.get_parts(shape))
        found[row] = shapely.MultiPolygon(list(parts[shapely.area(parts) > 0]))
    return found


def without_overlaps(shapes: Array) -> dict[int, shapely.Geometry]:
    """What is left of each shape that earlier ones overlap."""
    later, earlier = shapely.STRtree(shapes).query(shapes, predicate="intersects")
    later, earlier = later[later > earlier], earlier[later > earlier]
    shared = ~shapely.touches(shapes[later], shapes[earlier])
    later, earlier = later[shared], earlier[shared]
    rests = [
        shapely.difference(shapes[row], shapely.union_all(shapes[earlier[later == row]])) for row in np.unique(later)
    ]
    return dict(zip(np.unique(later).tolist(), polygons_of(np.array(rests, dtype=object)), strict=True))


def hectares(shape: shapely.Geometry, crs: str) -> float:
    """On the ellipsoid."""
    in_degrees = shapely.transform(_dense(shape), lambda x, y: reproject(x, y, crs, WGS84), interleaved=False)
    parts = shapely.get_parts(in_degrees)
    rings = [(ring, -1 if hole else 1) for part in parts for hole, ring in enumerate(shapely.get_rings(part))]
    return sum(sign * abs(_EARTH.polygon_area_perimeter(*ring.xy)[0]) for ring, sign in rings) / 1e4


class Layout:
    """Lays a lattice over a zone: the map's cells, divided for a small zone and skipped for one of over ``most``."""

    def __init__(self, crs: str, predictors: Predictors, most: int) -> None:
        self.crs, self.most, self.scale = crs, most, min(predictors.recipe.scales, default=0.0)
        self.grid: Grid | None = None
        self.reach: shapely.Geometry | None = None
        if (raster := predictors.raster) is None:
            return
        self.scale, first = max(self.scale, raster.cell_metres), raster.files[0].grid
        if self.scale < 1.5 * first.cell_metres and all(same_crs(file.grid.crs, first.crs) for file in raster.files):
            self.grid = first
        lon, lat = Footprint(raster).outline()
        x, y = reproject(wrap_longitude(lon), lat, WGS84, crs)
        if np.ptp(wrap_longitude(lon)) < 90 and np.isfinite([x, y]).all():
            self.reach = shapely.multipoints(np.column_stack([x, y])).convex_hull
            if parse_crs(crs).is_geographic:  # for zones whose longitudes run from 0 to 360
                self.reach = self.reach.union(shapely.transform(self.reach, lambda xy: xy + np.array([360, 0])))

    def nodes(self, shape: shapely.Geometry) -> Nodes:
        if self.reach is not None and not shape.within(self.reach):
            shape = polygons_of(np.array([shape.intersection(self.reach)]))[0]
        if shape.is_empty:
            return Nodes(*np.empty((3, 0)))
        grid = self.grid or self._grid_for(shape)
        in_cells = shapely.transform(_dense(shape), lambda x, y: grid.to_cells(x, y, self.crs), interleaved=False)
        if not np.isfinite(shapely.get_coordinates(in_cells)).all():
            return Nodes(*np.empty((3, 0)))
        parts = shapely.get_parts(in_cells)
        step = self._step(in_cells.area, shapely.area(shapely.envelope(parts)).sum())
        rows, columns = np.hstack([_lattice_in(part, step) for part in parts])
        if not len(rows):
            rows, columns = shapely.get_coordinates(in_cells.representative_point()).T
        lon, lat = reproject(*grid.to_map(rows, columns), grid.crs, WGS84)
        sizes = _cell_sizes(grid, rows, columns) if np.ptp(lat) > 0.1 else np.ones(len(rows))
        return Nodes(wrap_longitude(lon), lat, hectares(shape, self.crs) * sizes / sizes.sum(), step > 1)

    def _step(self, cells: float, cells_in_boxes: float) -> float:
        """In cells: a whole number or one over a whole number, so that every cell is treated alike."""
        finest = max(math.sqrt(cells / self.most), math.sqrt(cells_in_boxes / _LARGEST_LATTICE), 1e-6)
        if finest > 1:
            return math.ceil(finest)
        return 1 / min(math.ceil(math.sqrt(_FEWEST_NODES / max(cells, 1e-12))), math.floor(1 / finest))

    def _grid_for(self, shape: shapely.Geometry) -> Grid:
        """UTM, where the archive's cells lie, unless the zone is too wide for it."""
        x, y = shapely.get_coordinates(shape).T
        lon, lat = reproject(x, y, self.crs, WGS84)
        zone = int((lon.mean() + 180) // 6) % 60 + 1
        utm = f"EPSG:{(32600 if lat.mean() >= 0 else 32700) + zone}"
        return Grid(utm if np.ptp(lon) <= 6 else equal_area_crs(lon, lat), Affine.scale(self.scale, -self.scale), 1, 1)


def _dense(shape: shapely.Geometry) -> shapely.Geometry:
    """With enough vertices that its edges keep their course in another projection."""
    return shape if shape.is_empty else shapely.segmentize(shape, shape.length / 200)


def _cell_sizes(grid: Grid, rows: Floats, columns: Floats) -> Floats:
    """In proportion to the ground under each cell, which in some projections shrinks towards the poles."""
    here, down, across = (
        to_xyz(*reproject(*grid.to_map(rows + row, columns + column), grid.crs, WGS84))
        for row, column in ((0, 0), (0.1, 0), (0, 0.1))
    )
    return np.linalg.norm(np.cross(down - here, across - here), axis=1)


def _lattice_in(polygon: shapely.Geometry, step: float) -> Floats:
    """Rows and columns of the lattice's points, for a polygon in (row, column) coordinates."""
    offset, bounds = min(step, 1) / 2, np.reshape(polygon.bounds, (2, 2)).T
    axes = [
        offset + step * np.arange(math.ceil((low - offset) / step), math.floor((high - offset) / step) + 1)
        for low, high in bounds
    ]
    points = np.array(np.meshgrid(*axes, indexing="ij")).reshape(2, -1)
    shapely.prepare(polygon)
    return points[:, shapely.intersects_xy(polygon, *points)]
