"""Embeddings are stored zone by zone in UTM. This cuts squares along the zones' edges, and joins the parts."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from undermap.core.arrays import Array, Flags, Floats, Ints, groups
from undermap.core.embedding import EMBEDDING, unit_length
from undermap.geo.globe import METRES_PER_DEGREE, UTM_NORTH, UTM_SOUTH, WGS84, parse_crs, reproject, utm_zone
from undermap.geo.grid import Grid, Window
from undermap.sources.source import EmbeddingService
from undermap.sources.squares import add_squares

# The side of a stored file, and so the furthest that a zone's pixels can reach past its edge.
FILE_METRES = 81_920.0
# Less ground than this, in square metres, is rounding error.
_SLIVER = 1e-3


@dataclass(frozen=True)
class Boxes:
    """Rectangles in one zone and year. ``edges`` has rows west, south, east and north; a point has no extent."""

    year: int
    epsg: int
    ids: Ints
    edges: Floats
    points: bool

    def __getitem__(self, chosen: Array) -> Boxes:
        return replace(self, ids=self.ids[chosen], edges=self.edges[:, chosen])

    def on(self, grid: Grid) -> tuple[Floats, Floats, Floats, Floats]:
        """First row, last row, first column and last column, as fractions of the grid's cells."""
        t = grid.transform
        rows, columns = (self.edges[1::2] - t.f) / t.e, (self.edges[::2] - t.c) / t.a
        top, bottom = rows if t.e > 0 else rows[::-1]
        return top, bottom, columns[0], columns[1]

    def window(self, grid: Grid, block: Window) -> Window:
        """The part of ``block`` that they touch."""
        return Window.spanning(*self.on(grid)).overlap(block)

    def by_block(self, grid: Grid, height: int, width: int) -> Iterator[tuple[Window, Boxes]]:
        """Each block of the grid that is touched, with the boxes that touch it."""
        top, bottom, left, right = self.on(grid)
        rows = np.maximum(top, 0) // height, np.ceil(np.minimum(bottom, grid.height) / height)
        columns = np.maximum(left, 0) // width, np.ceil(np.minimum(right, grid.width) / width)
        inside = np.flatnonzero((top < grid.height) & (left < grid.width))
        box, row, column = cells_between(*(limit[inside] for limit in (*rows, *columns)))
        for members in groups(row, column):
            block = Window(int(row[members[0]]) * height, int(column[members[0]]) * width, height, width)
            yield block.overlap(grid.whole), self[inside[box[members]]]

    def share(self, grid: Grid, window: Window, pixels: Array) -> Share:
        """What ``pixels`` (band, row, column; codes or floats), which fill ``window``, add to each box."""
        top, bottom, left, right = self.on(grid)
        top, bottom, left, right = top - window.row, bottom - window.row, left - window.column, right - window.column
        if self.points:
            picked = np.take(
                pixels.reshape(EMBEDDING.width, -1), top.astype(int) * window.width + left.astype(int), axis=1
            )
            codes = picked if picked.dtype == np.int8 else EMBEDDING.encode(picked)
            return Share(self.ids, np.ascontiguousarray(codes.T), 1.0 * (codes[0] != EMBEDDING.nodata_code))

        sums, areas = np.zeros((len(top), EMBEDDING.width)), np.zeros(len(top))
        squares = (top + bottom) / 2, (left + right) / 2, (bottom - top) / 2, (right - left) / 2
        add_squares(pixels, squares, sums, areas)
        pixel_area = abs(grid.transform.determinant)
        return Share(self.ids, np.multiply(sums, pixel_area, dtype=np.float32), areas * pixel_area)


class Share(NamedTuple):
    """For squares, area-weighted sums and square metres. For points, codes, and 1 where they are valid."""

    ids: Ints
    sums: Array
    areas: Floats


def cells_between(row: Floats, end_row: Floats, column: Floats, end_column: Floats) -> tuple[Ints, Ints, Ints]:
    """Every cell of several windows, as the window's position, the row and the column."""
    widths = np.maximum(end_column - column, 0).astype(np.int64)
    counts = np.maximum(end_row - row, 0).astype(np.int64) * widths
    owner = np.repeat(np.arange(len(counts)), counts)
    down, across = np.divmod(np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner], widths[owner])
    return owner, row[owner].astype(np.int64) + down, column[owner].astype(np.int64) + across


def equator_of(epsg: int) -> float:
    """The equator's northing in a zone."""
    return 1e7 if epsg in UTM_SOUTH else 0.0


def level_metres(scale: float) -> float:
    """The pixel of the coarsest stored level that is no coarser than ``scale``."""
    return min(
        EMBEDDING.native_metres * 2 ** math.floor(math.log2(max(scale / EMBEDDING.native_metres, 1))), FILE_METRES
    )


def _boxes_at(year: int, epsg: int, ids: Ints, x: Floats, y: Floats, half: float) -> Boxes:
    # Rounding, and a nudge north-east, keep a point on a pixel's edge from changing sides with projection error.
    nudge = 0.0 if half else 1e-7
    x, y = np.round(x, 6) + nudge, np.round(y, 6) + nudge
    return Boxes(year, epsg, ids, np.stack([x - half, y - half, x + half, y + half]), points=not half)


class Pieces:
    """The squares around places, cut so that each piece of ground belongs to one zone and hemisphere."""

    def __init__(self, lon: Floats, lat: Floats, years: Ints, half: float) -> None:
        known = np.flatnonzero(np.isfinite(lon) & (np.abs(lat) <= 90))
        lon, lat = lon[known].astype(np.float64), lat[known].astype(np.float64)
        tall = 1.2 * half / METRES_PER_DEGREE
        wide = np.minimum(tall / np.cos(np.radians(lat)), 12)
        zones = utm_zone(lon - wide), utm_zone(lon + wide) + 1
        hemispheres = 1.0 * (lat + tall < 0), 1.0 + (lat - tall < 0)
        piece_of, self.south, self.zone = cells_between(*hemispheres, *zones)
        self.is_cut = (np.bincount(piece_of) > 1)[piece_of]
        self.place, self.lon, self.lat = known[piece_of], lon[piece_of], lat[piece_of]
        self.year, self.half = years[self.place].astype(np.int64), half

    def in_own_zones(self) -> list[Boxes]:
        return self._boxes(np.arange(len(self.place)), self.zone, self.south)

    def across_meridian(self, ids: Ints) -> list[Boxes]:
        """Those of ``ids`` that the next zone's overhang might cover, as that zone sees them."""
        east = self.lon[ids] + 177 - 6 * self.zone[ids]
        near = (3 - np.abs(east)) * METRES_PER_DEGREE * np.cos(np.radians(self.lat[ids])) < FILE_METRES
        ids = ids[near]
        return self._boxes(ids, self.zone[ids] + np.where(east[near] > 0, 1, -1), self.south[ids])

    def across_equator(self, ids: Ints) -> list[Boxes]:
        ids = ids[np.abs(self.lat[ids]) * METRES_PER_DEGREE < FILE_METRES]
        return self._boxes(ids, self.zone[ids], 1 - self.south[ids])

    def _boxes(self, ids: Ints, zone: Ints, south: Ints) -> list[Boxes]:
        epsg = np.where(south, UTM_SOUTH[0], UTM_NORTH[0]) + zone % 60
        found = []
        for members in groups(self.year[ids], epsg):
            code, chosen = int(epsg[members[0]]), ids[members]
            x, y = reproject(self.lon[chosen], self.lat[chosen], WGS84, f"EPSG:{code}")
            boxes = _boxes_at(int(self.year[chosen[0]]), code, chosen, x, y, self.half)
            found.append(self._trimmed(boxes) if self.is_cut[chosen].any() else boxes)
        return [boxes for boxes in found if len(boxes.ids)]

    def _trimmed(self, boxes: Boxes) -> Boxes:
        """The boxes, less the ground that belongs to other pieces."""
        cut = np.flatnonzero(self.is_cut[boxes.ids])
        ids, (west, south, east, north) = boxes.ids[cut], boxes.edges
        for edge, meridian, inner in ((west, -180.0, np.maximum), (east, -174.0, np.minimum)):
            x, _ = reproject(meridian + 6 * self.zone[ids], self.lat[ids], WGS84, f"EPSG:{boxes.epsg}")
            edge[cut] = inner(edge[cut], np.round(x, 6))
        equator = equator_of(boxes.epsg)
        north[cut] = np.where(self.south[ids], np.minimum(north[cut], equator), north[cut])
        south[cut] = np.where(self.south[ids], south[cut], np.maximum(south[cut], equator))
        return boxes[(west < east) & (south < north)]


class UtmEmbeddings(EmbeddingService):
    """Embeddings at one scale: a place's own pixel at 10 m, else the unit-length mean over its square."""

    def __init__(self, scale: float) -> None:
        super().__init__(scale)
        self._half = self.scale / 2 if scale > EMBEDDING.native_metres else 0.0

    @abstractmethod
    def _read(self, zones: list[Boxes], *, mapping: bool) -> Iterator[Share]:
        """Every share of every box, in an order that the other boxes do not affect."""

    def at_points(self, lon: Floats, lat: Floats, years: Ints | None) -> Floats:
        return self._at_places(lon, lat, self._each_year(years, len(lon)), mapping=False)

    def on_tile(self, tile: Grid, wanted: Flags, year: int | None) -> Floats:
        rows, columns = np.divmod(np.flatnonzero(wanted), tile.width)
        x, y = tile.to_map(rows + 0.5, columns + 0.5)
        years = self._each_year(year, len(x))
        if not len(x) or not (epsg := _zone_holding(tile, self._half)):
            return self._at_places(*reproject(x, y, tile.crs, WGS84), years, mapping=True)
        # The tile is already in its zone's coordinates, so only cells that found nothing need projecting.
        ids = np.arange(len(x))
        totals = _Totals(ids, len(x), points=not self._half)
        totals.add(self._read([_boxes_at(int(years[0]), epsg, ids, x, y, self._half)], mapping=True))
        values, empty = totals.vectors(), totals.empty()
        values[empty] = self._at_places(*reproject(x[empty], y[empty], tile.crs, WGS84), years[empty], mapping=True)
        return values

    def _at_places(self, lon: Floats, lat: Floats, years: Ints, *, mapping: bool) -> Floats:
        pieces = Pieces(lon, lat, years, self._half)
        totals = _Totals(pieces.place, len(lon), points=not self._half)
        totals.add(self._read(pieces.in_own_zones(), mapping=mapping))
        for in_overhang in (pieces.across_meridian, pieces.across_equator):
            totals.add(self._read(in_overhang(totals.empty()), mapping=mapping))
        return totals.vectors()


class _Totals:
    """Shares, added up by place."""

    def __init__(self, place_of_piece: Ints, places: int, *, points: bool) -> None:
        self._place, self._points = place_of_piece, points
        self._sums: Array = np.zeros((places, EMBEDDING.width), np.int8 if points else np.float32)
        self._areas = np.zeros(len(place_of_piece))

    def add(self, shares: Iterator[Share]) -> None:
        for ids, sums, areas in shares:
            if not (useful := areas > _SLIVER).all():
                ids, sums, areas = ids[useful], sums[useful], areas[useful]
            if self._points:
                self._sums[self._place[ids]] = sums
            else:
                # Two pieces of one square meet in a share only when both are read from one zone's overhang.
                first = np.diff(self._place[ids], prepend=-1) != 0
                self._sums[self._place[ids[first]]] += (
                    sums if first.all() else np.add.reduceat(sums, first.nonzero()[0])
                )
            self._areas[ids] += areas

    def empty(self) -> Ints:
        return np.flatnonzero(self._areas == 0)

    def vectors(self) -> Floats:
        self._sums[np.bincount(self._place, self._areas, len(self._sums)) == 0] = (
            EMBEDDING.nodata_code if self._points else 0
        )
        return EMBEDDING.decode(self._sums) if self._points else unit_length(self._sums)


@lru_cache(maxsize=64)
def _utm_code(crs: str) -> int | None:
    code = parse_crs(crs).to_epsg() if parse_crs(crs).utm_zone else None
    return code if code in UTM_NORTH or code in UTM_SOUTH else None


def _zone_holding(tile: Grid, half: float) -> int | None:
    """The tile's own reference system, if that is the zone that owns all the ground under its squares."""
    if not (epsg := _utm_code(tile.crs)):
        return None
    west, south, east, north = tile.bounds
    lon, lat = reproject(np.array([west, west, east, east]), np.array([south, north, south, north]), tile.crs, WGS84)
    corners = Pieces(lon, lat, np.zeros(4, int), half + EMBEDDING.native_metres).in_own_zones()
    return epsg if [(boxes.epsg, len(boxes.ids)) for boxes in corners] == [(epsg, 4)] else None
