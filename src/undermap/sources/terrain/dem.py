"""Elevation as a set of sheets, and its means over squares that may span several of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from undermap.core.arrays import Floats, groups
from undermap.geo.globe import METRES_PER_DEGREE, WGS84, reproject, wrap_longitude
from undermap.geo.grid import Bounds, Grid, Window, bounds_around
from undermap.sources.squares import add_squares
from undermap.sources.terrain.ground import cell_sides

_CHUNK = 512
_WHOLE = 1 - 1e-6


@dataclass(frozen=True, eq=False)
class Sheet:
    """``read`` gives a window's metres as float32, with NaN for nodata."""

    grid: Grid
    read: Callable[[Window], Floats]


class Dem(ABC):
    cell_metres: float
    is_one_sheet = False

    @abstractmethod
    def sheets(self, box: Bounds) -> list[Sheet]:
        """The sheets that may touch a box of degrees, best first. Its longitudes may pass 180."""

    def means(
        self, home: Sheet, rows: Floats, columns: Floats, heights: Floats, widths: Floats
    ) -> tuple[Floats, Floats]:
        """The mean elevation of squares given in the cells of ``home``, and the share of each that has values."""
        means, shares = _on_sheet(home, rows, columns, heights, widths)
        short = np.flatnonzero(shares < _WHOLE)
        if len(short) and not self.is_one_sheet:
            lon, lat = reproject(*home.grid.to_map(rows[short], columns[short]), home.grid.crs, WGS84)
            tall, wide = cell_sides(home.grid, rows[short], columns[short])
            tall, wide = tall * heights[short], wide * widths[short]
            for sheet in self.sheets(box_around(lon, lat, max(tall.max(), wide.max()))):
                if sheet is home:
                    continue
                row, column = sheet.grid.to_cells(lon, lat)
                cell_tall, cell_wide = cell_sides(sheet.grid, row, column)
                more, share = _on_sheet(sheet, row, column, tall / cell_tall, wide / cell_wide)
                # Sheets may overlap, so a further one stands only for what is still lacking.
                share = np.minimum(share, 1 - shares[short])
                shares[short] += share
                means[short] += (more - means[short]) * share / np.maximum(shares[short], 1e-12)
        # Rounding to the precision of the elevations keeps flat ground exactly flat.
        return np.where(shares > 1 - _WHOLE, means, np.nan).astype(np.float32), shares


def box_around(lon: Floats, lat: Floats, metres: float) -> Bounds:
    lon, reach = wrap_longitude(lon, lon[0]), metres / METRES_PER_DEGREE
    across = min(reach / max(np.cos(np.radians(np.abs(lat).max())), 1e-6), 180)
    return bounds_around(lon, lat, across, reach)


def _on_sheet(sheet: Sheet, rows: Floats, columns: Floats, heights: Floats, widths: Floats) -> tuple[Floats, Floats]:
    """Means, which are 0 where there are none, and shares."""
    half_heights, half_widths = heights / 2, widths / 2
    tops, bottoms = np.maximum(rows - half_heights, 0), np.minimum(rows + half_heights, sheet.grid.height)
    lefts, rights = np.maximum(columns - half_widths, 0), np.minimum(columns + half_widths, sheet.grid.width)
    touching = np.flatnonzero((tops < bottoms) & (lefts < rights))
    means, shares = np.zeros(len(rows)), np.zeros(len(rows))
    for chunk in groups(tops[touching] / _CHUNK, lefts[touching] / _CHUNK):
        at = touching[chunk]
        top, left = int(tops[at].min()), int(lefts[at].min())
        height, width = int(np.ceil(bottoms[at].max())) - top, int(np.ceil(rights[at].max())) - left
        sums, areas = np.zeros((len(at), 1)), np.zeros(len(at))
        for part in sheet.grid.part(Window(top, left, height, width)).windows(4 * _CHUNK):
            window = part._replace(row=top + part.row, column=left + part.column)
            centres = rows[at] - window.row, columns[at] - window.column
            add_squares(sheet.read(window)[None], *centres, half_heights[at], half_widths[at], sums, areas)
        means[at], shares[at] = sums[:, 0] / np.maximum(areas, 1e-12), areas / (heights[at] * widths[at])
    return means, shares
