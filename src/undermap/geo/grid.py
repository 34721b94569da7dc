"""A raster's shape, transform and reference system, as one value."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from affine import Affine

from undermap.core.arrays import Array, Flags, Floats
from undermap.geo.globe import EARTH_RADIUS, WGS84, parse_crs, reproject, to_xyz, wrap_longitude

type Bounds = tuple[float, float, float, float]

# Straight lines between nodes this far apart stray from the globe by under a decimetre.
_LATTICE_METRES = 2000.0


def bounds_around(x: Floats, y: Floats, across: float, down: float) -> Bounds:
    """Of the points, with these margins."""
    return float(x.min() - across), float(y.min() - down), float(x.max() + across), float(y.max() + down)


class Window(NamedTuple):
    row: int
    column: int
    height: int
    width: int

    @classmethod
    def spanning(cls, tops: Array, bottoms: Array, lefts: Array, rights: Array) -> Window:
        """The cells that rectangles with these fractional edges touch."""
        row, column = math.floor(tops.min()), math.floor(lefts.min())
        return cls(row, column, math.ceil(bottoms.max()) - row, math.ceil(rights.max()) - column)

    def overlap(self, other: Window) -> Window:
        row, column = max(self.row, other.row), max(self.column, other.column)
        height = min(self.row + self.height, other.row + other.height) - row
        return Window(row, column, height, min(self.column + self.width, other.column + other.width) - column)

    def within(self, outer: Window) -> tuple[slice, slice]:
        """Its rows and columns in an array that fills ``outer``."""
        row, column = self.row - outer.row, self.column - outer.column
        return slice(row, row + self.height), slice(column, column + self.width)

    def split(self, height: int, width: int) -> Iterator[Window]:
        bottom, right = self.row + self.height, self.column + self.width
        for row in range(self.row, bottom, height):
            for column in range(self.column, right, width):
                yield Window(row, column, min(height, bottom - row), min(width, right - column))


@dataclass(frozen=True)
class Grid:
    """Cells are numbered row by row from row 0, which is the southern edge if the grid is bottom-up."""

    crs: str
    transform: Affine
    height: int
    width: int

    @classmethod
    def of(cls, dataset: Any) -> Grid:
        """The grid of an open rasterio dataset."""
        return cls(dataset.crs.to_wkt(), dataset.transform, dataset.height, dataset.width)

    @classmethod
    def covering(cls, bounds: Bounds, crs: str, step: float) -> Grid:
        """The north-up grid over ``bounds`` whose cell edges fall on multiples of ``step``."""
        # An edge that rounding has moved by a hair must not add a row.
        west, south = (math.floor(edge / step + 1e-6) for edge in bounds[:2])
        east, north = (math.ceil(edge / step - 1e-6) for edge in bounds[2:])
        return cls(
            crs, Affine(step, 0, west * step, 0, -step, north * step), max(north - south, 1), max(east - west, 1)
        )

    @property
    def size(self) -> int:
        return self.height * self.width

    @property
    def whole(self) -> Window:
        return Window(0, 0, self.height, self.width)

    @property
    def bounds(self) -> Bounds:
        """West, south, east and north in the grid's own units."""
        x, y = self.to_map(np.array([0.0, 0, self.height, self.height]), np.array([0.0, self.width, 0, self.width]))
        return float(x.min()), float(y.min()), float(x.max()), float(y.max())

    @property
    def cell_metres(self) -> float:
        """The height of a cell on the ground, taking the projection's units at face value."""
        crs = parse_crs(self.crs)
        unit = crs.axis_info[0].unit_conversion_factor * (EARTH_RADIUS if crs.is_geographic else 1.0)
        return math.hypot(self.transform.b, self.transform.e) * unit

    def part(self, window: Window) -> Grid:
        """The cells of ``window``, which may reach past the edges."""
        shift = Affine.translation(window.column, window.row)
        return Grid(self.crs, self.transform @ shift, window.height, window.width)

    def windows(self, height: int, width: int | None = None) -> Iterator[Window]:
        return self.whole.split(height, width or height)

    def holds(self, rows: Array, columns: Array) -> Flags:
        return (rows >= 0) & (rows < self.height) & (columns >= 0) & (columns < self.width)

    def north_up(self) -> Grid:
        if self.transform.e < 0:
            return self
        return replace(self, transform=self.transform @ Affine(1, 0, 0, 0, -1, self.height))

    def thinned(self, longest_side: int) -> Grid:
        """The same ground in fewer cells."""
        factor = max(max(self.height, self.width) / longest_side, 1)
        return self.resized(max(round(self.height / factor), 1), max(round(self.width / factor), 1))

    def resized(self, height: int, width: int) -> Grid:
        return Grid(self.crs, self.transform @ Affine.scale(self.width / width, self.height / height), height, width)

    def to_map(self, rows: Floats, columns: Floats) -> tuple[Floats, Floats]:
        """Coordinates of fractional cell positions, where (0.5, 0.5) is the centre of the first cell."""
        t = self.transform
        return t.a * columns + t.b * rows + t.c, t.d * columns + t.e * rows + t.f

    def to_cells(self, x: Floats, y: Floats, crs: str = WGS84) -> tuple[Floats, Floats]:
        """Fractional rows and columns of points; NaN where the projection does not reach."""
        x, y = reproject(x, y, crs, self.crs)
        with np.errstate(invalid="ignore"):
            if parse_crs(self.crs).is_geographic:
                x = wrap_longitude(x, (self.bounds[0] + self.bounds[2]) / 2)
            t = ~self.transform
            return t.d * x + t.e * y + t.f, t.a * x + t.b * y + t.c

    def centres(self, crs: str = WGS84) -> tuple[Floats, Floats]:
        """The centre of every cell, flattened."""
        rows, columns = np.meshgrid(np.arange(self.height) + 0.5, np.arange(self.width) + 0.5, indexing="ij")
        return reproject(*self.to_map(rows.ravel(), columns.ravel()), self.crs, crs)

    def lattice(self, side: int) -> tuple[Floats, Floats]:
        """``side`` x ``side`` coordinates from edge to edge, which show the grid's reach in another projection."""
        rows, columns = np.meshgrid(np.linspace(0, self.height, side), np.linspace(0, self.width, side))
        return self.to_map(rows.ravel(), columns.ravel())

    def xyz(self) -> Floats:
        """Earth-centred metres of every cell. Small cells are interpolated, as projecting each one is slow."""
        step = int(min(_LATTICE_METRES / self.cell_metres, 32))
        with np.errstate(invalid="ignore"):
            if step >= 2:
                down, across = _lattice_weights(self.height, step), _lattice_weights(self.width, step)
                rows, columns = np.mgrid[: down.shape[1], : across.shape[1]] * step + 0.5
                nodes = to_xyz(*reproject(*self.to_map(rows, columns), self.crs, WGS84))
                # One node past the edge of the world would spoil every cell.
                if np.isfinite(nodes).all():
                    return (down @ (across @ nodes).reshape(len(nodes), -1)).reshape(-1, 3)
            return to_xyz(*self.centres())


def _lattice_weights(cells: int, step: int) -> Floats:
    """The matrix that interpolates linearly from every ``step``-th cell to all of them."""
    nodes = np.arange(math.ceil((cells - 1) / step) + 1)
    return np.maximum(0.0, 1 - np.abs(np.arange(cells)[:, None] / step - nodes))
