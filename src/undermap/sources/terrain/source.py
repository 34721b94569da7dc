"""Terrain covariates. Each value depends on its place and scale alone, so points, maps and tiles agree."""

from functools import partial
from pathlib import Path

import numpy as np

from undermap.core.arrays import Flags, Floats, Ints, State, groups
from undermap.core.errors import InputError, import_extra
from undermap.core.running import in_parallel
from undermap.geo.globe import WGS84, reproject
from undermap.geo.grid import Grid
from undermap.sources.source import Source
from undermap.sources.terrain.copernicus import Copernicus
from undermap.sources.terrain.dem import Dem, Sheet, box_around
from undermap.sources.terrain.files import DemFiles, recorded_path
from undermap.sources.terrain.flow import flow_limit, specific_catchment
from undermap.sources.terrain.ground import cell_steps, middle_cell
from undermap.sources.terrain.shape import describe_shape

# A scale this close to the DEM's cell size means the cell itself.
_SAME_SCALE = 1.2
# A place on the edge between two cells takes the same one however rounding falls.
_EDGE_NUDGE = 1e-6
# The mean of a square with less ground than this is too far off centre to give a slope.
_LEAST_SHARE = 0.75
_LEAST_DRAINING_SLOPE = 1e-3
_LARGEST_SCALE = 100_000
_BATCH = 32_768
_DOWNLOAD_THREADS = 8
_OFFSETS = np.array([-1.0, 0.0, 1.0])


class Terrain(Source):
    """``path`` is the user's DEM, or None for Copernicus."""

    def __init__(self, names: tuple[str, ...], scale: float | None, path: Path | None) -> None:
        if scale and scale > _LARGEST_SCALE:
            raise InputError(f"Terrain cannot be seen at a scale of {scale:g} m. Use at most {_LARGEST_SCALE}.")
        if "twi" in names:
            import_extra("pyflwdir", "imagery")
        self.names, self.scale, self.path = names, scale, path
        self.dem: Dem = DemFiles(path) if path else Copernicus(scale)
        self.remote = path is None

    @classmethod
    def open(cls, names: tuple[str, ...], scale: float | None, dem: str | Path | None) -> Terrain:
        if not dem or str(dem).lower() == "copernicus":
            return cls(names, scale, None)
        if "://" in str(dem):
            raise InputError("--dem takes a raster or a folder on this computer, not a URL. Download it first.")
        return cls(names, scale, Path(dem).expanduser().resolve())

    @classmethod
    def reopen(cls, description: State, dem: str | None) -> Terrain:
        recorded, fitted_at = description["dem"], description["metres"]
        path = dem or (recorded and recorded_path(recorded))
        source = cls.open(tuple(description["names"]), description["scale"], path)
        # Slopes grow steeper as cells shrink, so a model holds only at the size that it was fitted at.
        if source.names != ("elevation",) and not 1 / 1.5 < fitted_at / source.metres < 1.5:
            raise InputError(
                f"The model was fitted on terrain at {fitted_at} m, but {path or 'Copernicus DEM'} would give it at "
                f"{source.metres:g} m. Give --dem the DEM that it was fitted with, or fit it again with this one."
            )
        return source

    @property
    def metres(self) -> float:
        """The side of the squares whose elevations are compared."""
        return round(self._coarsened(self.dem.cell_metres) or self.dem.cell_metres, 3)

    def describe(self) -> State:
        return {
            "kind": "terrain",
            "names": list(self.names),
            "scale": self.scale,
            "dem": self.path and str(self.path),
            "dem_metres": self.dem.cell_metres,
            "metres": self.metres,
            "flow_limit_metres": flow_limit(self.metres) * self.metres,
        }

    def at_points(self, lon: Floats, lat: Floats, years: Ints | None) -> Floats:
        return self._values(lon, lat, "Terrain")

    def on_tile(self, tile: Grid, wanted: Flags, year: int | None) -> Floats:
        lon, lat = tile.centres()
        return self._values(lon[wanted], lat[wanted], None)

    def _values(self, lon: Floats, lat: Floats, label: str | None) -> Floats:
        values = np.full((len(lon), len(self.names)), np.nan, dtype=np.float32)
        placed = np.flatnonzero(np.isfinite(lon) & (np.abs(lat) <= 90))
        batches = [
            placed[degree[start : start + _BATCH]]
            for degree in groups(np.floor(lat[placed]), np.floor(lon[placed]))
            for start in range(0, len(degree), _BATCH)
        ]
        threads = _DOWNLOAD_THREADS if self.remote else None
        results = in_parallel(partial(self._nearby, lon, lat), batches, label, threads=threads)
        for batch, result in zip(batches, results, strict=True):
            values[batch] = result
        return values

    def download_bytes(self, lon: Floats, lat: Floats, years: Ints | None) -> int:
        return self.dem.download_bytes(lon, lat) if isinstance(self.dem, Copernicus) else 0

    def grid_download_bytes(self, tiles: list[Grid], year: int | None) -> int:
        if not tiles:
            return 0
        x, y = np.hstack([tile.lattice(16) for tile in tiles])
        return self.download_bytes(*reproject(x, y, tiles[0].crs, WGS84), None)

    def _coarsened(self, cell_metres: float) -> float | None:
        """The side of the squares, or None for the cells themselves. The coarsest sheet sets it for them all."""
        side = self.scale if self.scale and self.scale > _SAME_SCALE * self.dem.cell_metres else self.dem.cell_metres
        return side if side > _SAME_SCALE * cell_metres else None

    def _nearby(self, all_lon: Floats, all_lat: Floats, batch: Ints) -> Floats:
        lon, lat = all_lon[batch], all_lat[batch]
        values = np.full((len(lon), len(self.names)), np.nan, dtype=np.float32)
        for sheet in self.dem.sheets(box_around(lon, lat, 1.0)):
            left = np.flatnonzero(np.isnan(values[:, 0]))
            rows, columns = sheet.grid.to_cells(lon[left], lat[left])
            row, column = np.floor(rows + _EDGE_NUDGE), np.floor(columns + _EDGE_NUDGE)
            inside = (row >= 0) & (row < sheet.grid.height) & (column >= 0) & (column < sheet.grid.width)
            if not inside.any():
                continue
            if scale := self._coarsened(middle_cell(sheet.grid)[0]):
                values[left[inside]] = self._on_sheet(sheet, rows[inside], columns[inside], scale)
            else:
                cells, cell_of = np.unique(row[inside] * sheet.grid.width + column[inside], return_inverse=True)
                row, column = np.divmod(cells, sheet.grid.width)
                values[left[inside]] = self._on_sheet(sheet, row + 0.5, column + 0.5, None)[cell_of]
        return values

    def _on_sheet(self, sheet: Sheet, rows: Floats, columns: Floats, scale: float | None) -> Floats:
        down, across = cell_steps(sheet.grid, rows, columns)
        tall, wide = (scale / np.abs(down), scale / np.abs(across)) if scale else np.ones((2, len(rows)))
        squares = np.broadcast_arrays(
            rows + _OFFSETS[:, None, None] * tall, columns + _OFFSETS[:, None] * wide, tall, wide
        )
        heights, shares = (part.reshape(3, 3, -1) for part in self.dem.means(sheet, *(s.ravel() for s in squares)))
        shares[1, 1] = 1
        heights[shares < _LEAST_SHARE] = np.nan
        shape = describe_shape(heights, down * tall, across * wide)
        on_ground = np.isfinite(heights[1, 1])
        if "twi" in self.names:
            catchment = np.full(len(rows), np.nan)
            places = rows[on_ground] + _EDGE_NUDGE, columns[on_ground] + _EDGE_NUDGE
            catchment[on_ground] = specific_catchment(self.dem, sheet, *places, scale)
            shape["twi"] = np.log(catchment / np.maximum(shape["slope"], _LEAST_DRAINING_SLOPE))
        return np.where(on_ground, [shape[name] for name in self.names], np.nan).T
