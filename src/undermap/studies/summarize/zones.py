"""From polygons to the points that stand for them."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely
from affine import Affine
from pyproj import Geod

from undermap.core.arrays import Array, Floats
from undermap.core.errors import InputError
from undermap.core.progress import notice
from undermap.core.sharing import shared_property
from undermap.features.predictors import SPARSE_PLACES, Predictors
from undermap.geo.globe import WGS84, equal_area_crs, parse_crs, reproject, same_crs, to_xyz, utm_crs, wrap_longitude
from undermap.geo.grid import Grid
from undermap.geo.region import Polygons, Region
from undermap.geo.shapes import mended, polygons_in
from undermap.sources.regions import Footprint, open_region
from undermap.sources.vectors import read_shapes

_MOST_ZONES = 50_000
_NODES_IN_ALL, _NODES_A_ZONE = 4_000_000, (1000, 250_000)
_FEWEST_SPARSE_NODES = 16
_FEWEST_NODES = 400
_LARGEST_LATTICE = 4_000_000
_EARTH = Geod(ellps="WGS84")


class Nodes(NamedTuple):
    lon: Floats
    lat: Floats
    hectares: Floats
    skips_cells: bool = False


@dataclass(frozen=True)
class Zones:
    name: str
    frame: Any  # the user's GeoDataFrame
    shapes: Array
    crs: str
    hectares: Floats
    rests: dict[int, shapely.Geometry]  # what is left of each zone that earlier ones overlap

    @classmethod
    def read(cls, source: Any) -> Zones:
        name = Path(source).name if isinstance(source, str | Path) else "the zones"
        frame = read_shapes(source).reset_index(drop=True).rename(columns=str)
        if len(frame) > _MOST_ZONES:
            raise InputError(f"{name} has {len(frame):,} zones, and the limit is {_MOST_ZONES:,}. Split the file.")
        shapes, crs = _polygons_of(frame.geometry.to_numpy()), frame.crs.to_wkt()
        areas = np.array([hectares(shape, crs) for shape in shapes])
        if not areas.any() or not np.isfinite(areas).all():
            raise InputError(
                f"{name} holds no polygons on the globe. Give --zones the outlines of fields or districts."
            )
        return cls(name, frame, shapes, crs, areas, _without_overlaps(shapes))

    @property
    def in_total(self) -> set[int]:
        """The total takes what is left of an overlapped zone, as a further zone, in place of the whole."""
        return set(range(len(self.shapes) + len(self.rests))) - set(self.rests)

    @shared_property
    def total_hectares(self) -> float:
        return float(self.hectares.sum()) + sum(
            hectares(rest, self.crs) - self.hectares[row] for row, rest in self.rests.items()
        )

    def nodes(self, predictors: Predictors, mask: Any) -> list[Nodes]:
        """Of each zone, then of each rest."""
        shapes = [*self.shapes, *self.rests.values()]
        most = int(np.clip(_NODES_IN_ALL / len(shapes), *_NODES_A_ZONE))
        if predictors.is_costly(self.total_hectares * 1e4):
            most = max(SPARSE_PLACES // len(shapes), _FEWEST_SPARSE_NODES)
            notice(f"The zones are too large to download whole, so about {most:,} cells of each stand for it.")
        nodes = list(map(_Lattice(self.crs, predictors, most).nodes, shapes))
        if mask is not None:
            inside = open_region(Region("everywhere", ()), mask).contains(*np.hstack([zone[:2] for zone in nodes]))
            kept = np.split(inside, np.cumsum([len(zone.lon) for zone in nodes])[:-1])
            nodes = [Nodes(z.lon[k], z.lat[k], z.hectares[k], z.skips_cells) for z, k in zip(nodes, kept, strict=True)]
        if not any(len(zone.lon) for zone in nodes):
            raise self.nowhere()
        return nodes

    def nowhere(self) -> InputError:
        return InputError(
            f"No zone of {self.name} has embeddings. Check that --zones, --mask and --embeddings overlap."
        )


def _polygons_of(shapes: Array) -> Array:
    """Each shape's polygons alone, so an empty one for a point, a line or no shape."""
    found = np.empty(len(shapes), dtype=object)
    for row, shape in enumerate(shapes):
        found[row] = shapely.MultiPolygon(list(polygons_in(shape)))
    # The members of a collection may overlap.
    return mended(found, in_degrees=False)


def _without_overlaps(shapes: Array) -> dict[int, shapely.Geometry]:
    """What is left of each shape that earlier ones overlap."""
    later, earlier = shapely.STRtree(shapes).query(shapes, predicate="intersects")
    later, earlier = later[later > earlier], earlier[later > earlier]
    shared = ~shapely.touches(shapes[later], shapes[earlier])
    later, earlier = later[shared], earlier[shared]
    rests = [
        shapely.difference(shapes[row], shapely.union_all(shapes[earlier[later == row]])) for row in np.unique(later)
    ]
    return dict(zip(np.unique(later).tolist(), _polygons_of(np.array(rests, dtype=object)), strict=True))


def hectares(shape: shapely.Geometry, crs: str) -> float:
    """On the ellipsoid."""
    parts = shapely.get_parts(shape)
    if parse_crs(crs).is_geographic and shape.bounds[2] - shape.bounds[0] > 180:
        # A ring around over half the globe would be measured from its other side.
        quarters = [shape.intersection(shapely.box(west, -90, west + 90, 90)) for west in range(-180, 180, 90)]
        parts = np.concatenate([polygons_in(quarter) for quarter in quarters])
    dense = shapely.segmentize(parts, shape.length / 200) if len(parts) else parts
    parts = shapely.transform(dense, lambda x, y: reproject(x, y, crs, WGS84), interleaved=False)
    rings = [(ring, -1 if hole else 1) for part in parts for hole, ring in enumerate(shapely.get_rings(part))]
    return sum(sign * abs(_EARTH.polygon_area_perimeter(*ring.xy)[0]) for ring, sign in rings) / 1e4


class _Lattice:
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

    def nodes(self, shape: shapely.Geometry) -> Nodes:
        if self.reach is not None and not shape.within(self.reach):
            shape = _polygons_of(np.array([shape.intersection(self.reach)]))[0]
        if shape.is_empty:
            return Nodes(*np.empty((3, 0)))
        grid = self.grid or self._grid_for(shape)
        on_grid = shapely.transform(_dense(shape), lambda x, y: reproject(x, y, self.crs, grid.crs), interleaved=False)
        if not np.isfinite(shapely.get_coordinates(on_grid)).all():
            return Nodes(*np.empty((3, 0)))
        if parse_crs(grid.crs).is_geographic:
            on_grid = mended(np.array([on_grid]), in_degrees=True, centre=np.mean(grid.bounds[::2]).item())[0]
        in_cells = shapely.transform(on_grid, lambda x, y: grid.to_cells(x, y, grid.crs), interleaved=False)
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
        if np.ptp(lon) > 90:
            # A few corners do not show how much of the globe lies between them.
            lon, lat = Polygons(shape, self.crs).outline()
        crs = utm_crs(float(lon.mean()), float(lat.mean())) if np.ptp(lon) <= 6 else equal_area_crs(lon, lat)
        return Grid(crs, Affine.scale(self.scale, -self.scale), 1, 1)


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
