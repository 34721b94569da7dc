"""Where a model will be used."""

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import shapely

from undermap.core.arrays import Flags, Floats
from undermap.core.errors import InputError
from undermap.core.sharing import shared_property
from undermap.geo.globe import (
    CYLINDER,
    CYLINDER_REACH,
    WGS84,
    equal_area_crs,
    parse_crs,
    reproject,
    widest_gap,
    wrap_longitude,
)
from undermap.geo.grid import Bounds, Grid, Window

_SPREAD_POINTS = 1000
_LARGEST_LATTICE = 4_000_000
# GEOS builds a prepared geometry's index on first use, without a lock.
_GEOS = threading.Lock()


class Area(ABC):
    @abstractmethod
    def contains(self, lon: Floats, lat: Floats) -> Flags: ...

    @abstractmethod
    def outline(self) -> tuple[Floats, Floats]:
        """Longitudes and latitudes that enclose the area in any projection."""

    @abstractmethod
    def identity(self) -> bytes:
        """The same bytes for the same area, in any run."""

    def touches(self, tile: Grid) -> bool:
        """False only if no cell of the tile is inside. Quick."""
        return True

    def on_tile(self, tile: Grid) -> Flags:
        return self.contains(*tile.centres())


def with_interior(lon: Floats, lat: Floats, contains: Callable[[Floats, Floats], Flags]) -> tuple[Floats, Floats]:
    """An outline around a pole, over half the globe or off it fails to enclose its area, so whole degrees join it."""
    on_earth = np.isfinite(lon) & (np.abs(lat) <= 90)
    lon, lat = lon[on_earth], lat[on_earth]
    if on_earth.all() and widest_gap(lon)[1] > 180:
        return lon, lat
    more_lon, more_lat = np.mgrid[-180.0:181, -90.0:91].reshape(2, -1)
    inside = contains(more_lon, more_lat)
    return np.append(lon, more_lon[inside]), np.append(lat, more_lat[inside])


class Polygons(Area):
    def __init__(self, geometry: shapely.Geometry, crs: str) -> None:
        self.geometry, self.crs = geometry, crs

    @classmethod
    def box(cls, west: float, south: float, east: float, north: float) -> Polygons:
        """A box in degrees, which crosses the antimeridian if ``west`` is the greater."""
        return cls(shapely.box(west, south, east + 360 * (east < west), north), WGS84)

    @classmethod
    def around(cls, lon: Floats, lat: Floats) -> Polygons:
        """The convex hull of the points, widened by 3% of its span."""
        crs = equal_area_crs(lon, lat)
        points = np.column_stack(reproject(lon, lat, WGS84, crs))
        hull = shapely.convex_hull(shapely.linestrings(np.vstack([points, points[:1]])))
        hull = hull.buffer(max(0.03 * np.ptp(points, axis=0).max(), 20.0))
        if crs.startswith(CYLINDER):
            east, north = CYLINDER_REACH
            hull = hull.intersection(shapely.box(-east, -north, east, north))
        return cls(hull, crs)

    def _local(self, x: Floats, y: Floats, crs: str) -> tuple[Floats, Floats]:
        x, y = reproject(x, y, crs, self.crs)
        if parse_crs(self.crs).is_geographic:
            west, _, east, _ = self.geometry.bounds
            with np.errstate(invalid="ignore"):
                x = wrap_longitude(x, (west + east) / 2)
        return x, y

    def contains(self, lon: Floats, lat: Floats) -> Flags:
        x, y = self._local(lon, lat, WGS84)
        with _GEOS:
            shapely.prepare(self.geometry)
            return shapely.intersects_xy(self.geometry, x, y)

    def outline(self) -> tuple[Floats, Floats]:
        dense = shapely.segmentize(self.geometry, self.geometry.length / 400)
        x, y = shapely.get_coordinates(dense).T
        return with_interior(*reproject(x, y, self.crs, WGS84), self.contains)

    def identity(self) -> bytes:
        return self.crs.encode() + self.geometry.wkb

    def _relation(self, tile: Grid) -> tuple[bool, bool]:
        """Whether the tile may touch the polygons, and whether it surely lies inside them."""
        x, y = self._local(*tile.lattice(9), tile.crs)
        if not np.isfinite([x, y]).all() or np.ptp(x) > (90 if parse_crs(self.crs).is_geographic else 1e7):
            return True, False
        margin = 0.02 * max(np.ptp(x), np.ptp(y))
        envelope = shapely.box(x.min() - margin, y.min() - margin, x.max() + margin, y.max() + margin)
        with _GEOS:
            shapely.prepare(self.geometry)
            return self.geometry.intersects(envelope), self.geometry.contains(envelope)

    def touches(self, tile: Grid) -> bool:
        return self._relation(tile)[0]

    def on_tile(self, tile: Grid) -> Flags:
        touches, inside = self._relation(tile)
        return super().on_tile(tile) if touches and not inside else np.full(tile.size, inside)


class RegionPoints(NamedTuple):
    """Places that stand for a region, each for an equal share of it."""

    lon: Floats
    lat: Floats
    square_metres: float


@dataclass(frozen=True)
class Region:
    """The ground inside every one of ``areas``. Given as points, it keeps them as ``places``."""

    label: str
    areas: tuple[Area, ...]
    places: tuple[Floats, Floats] | None = None

    def contains(self, lon: Floats, lat: Floats) -> Flags:
        inside = np.ones(len(lon), dtype=bool)
        for area in self.areas:
            inside[inside] = area.contains(lon[inside], lat[inside])
        return inside

    def touches(self, tile: Grid) -> bool:
        return all(area.touches(tile) for area in self.areas)

    def on_tile(self, tile: Grid) -> Flags:
        inside = np.ones(tile.size, dtype=bool)
        for area in self.areas:
            if inside.any():
                inside &= area.on_tile(tile)
        return inside

    @shared_property
    def _outlines(self) -> list[tuple[Floats, Floats]]:
        return [area.outline() for area in self.areas]

    @shared_property
    def equal_area_crs(self) -> str:
        return equal_area_crs(*self._outlines[0])

    def bounds(self, crs: str) -> Bounds:
        return self._bounds(lambda lon, lat: reproject(lon, lat, WGS84, crs))

    def window(self, grid: Grid) -> Window:
        """The cells of ``grid``, or of its continuation, that the region spans."""

        def to_cells(lon: Floats, lat: Floats) -> tuple[Floats, Floats]:
            rows, columns = grid.to_cells(lon, lat)
            if len(lon) and parse_crs(grid.crs).is_geographic and grid.transform.b == 0:
                turn = 360 / abs(grid.transform.a)
                # An outline that crosses the seam of a world-wide grid reaches both of its ends.
                if 360 * (1 - np.ptp(columns) / turn) < widest_gap(lon)[1] - 1e-3:
                    return np.append(rows, rows[[0, 0]]), np.append(columns, (grid.width + np.array([-turn, turn])) / 2)
            return rows, columns

        top, left, bottom, right = self._bounds(to_cells)
        row, column = math.floor(top + 0.01), math.floor(left + 0.01)
        return Window(row, column, max(math.ceil(bottom - 0.01) - row, 1), max(math.ceil(right - 0.01) - column, 1))

    def _bounds(self, project: Callable[[Floats, Floats], tuple[Floats, Floats]]) -> Bounds:
        boxes = []
        for lon, lat in self._outlines:
            points = np.column_stack(project(lon, lat))
            points = points[np.isfinite(points).all(axis=1)]
            if len(points):
                boxes.append([*points.min(axis=0), *points.max(axis=0)])
        if not boxes:
            raise self._empty()
        (west, south), (east, north) = np.max(boxes, axis=0)[:2], np.min(boxes, axis=0)[2:]
        if west >= east or south >= north:
            raise self._empty()
        return float(west), float(south), float(east), float(north)

    @shared_property
    def spread(self) -> RegionPoints:
        """About a thousand places: a regular lattice, or the region's own points."""
        bounds = self.bounds(self.equal_area_crs)
        box_area = (bounds[2] - bounds[0]) * (bounds[3] - bounds[1])
        cells = 2.0 * _SPREAD_POINTS
        while True:
            step = np.sqrt(box_area / cells)
            lon, lat = Grid.covering(bounds, self.equal_area_crs, step).centres()
            inside = self.contains(lon, lat)
            if inside.sum() >= _SPREAD_POINTS or cells >= _LARGEST_LATTICE:
                break
            cells = min(cells * 1.5 * _SPREAD_POINTS / max(int(inside.sum()), 30), _LARGEST_LATTICE)
        area = float(inside.sum() * step**2)
        if self.places is not None:
            lon, lat = self.places
            inside = self.contains(lon, lat)
        if not inside.any():
            raise self._empty()
        chosen = np.flatnonzero(inside)
        if len(chosen) > 2 * _SPREAD_POINTS:
            chosen = np.sort(np.random.default_rng(0).choice(chosen, 2 * _SPREAD_POINTS, replace=False))
        return RegionPoints(lon[chosen], lat[chosen], area)

    def _empty(self) -> InputError:
        return InputError(
            f"The region ({self.label}) holds no ground to map. Check that --region, --mask and the embeddings overlap."
        )
