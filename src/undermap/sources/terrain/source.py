"""Terrain covariates. Each value depends on its place and scale alone, so points, maps and tiles agree."""

from pathlib import Path
from typing import Self

import numpy as np

from undermap.core.arrays import Floats, Ints, State
from undermap.core.errors import InputError, import_extra
from undermap.geo.globe import WGS84, reproject
from undermap.geo.grid import Grid
from undermap.sources.services import Service
from undermap.sources.source import Batch, CovariateFamily, FamilyOptions
from undermap.sources.squares import EDGE_NUDGE, SAME_SCALE
lazy from undermap.sources.terrain.attributes import describe_shape, flow_limit, specific_catchment
lazy from undermap.sources.terrain.copernicus import Copernicus, check_copernicus
lazy from undermap.sources.terrain.dem import Dem, DemFiles, Sheet, box_around, cell_steps, middle_cell, recorded_path

# The mean of a square with less ground than this is too far off centre to give a slope.
_LEAST_SHARE = 0.75
_LEAST_DRAINING_SLOPE = 1e-3
_OFFSETS = np.array([-1.0, 0.0, 1.0])


class Terrain(CovariateFamily):
    """``path`` is the user's DEM, or None for Copernicus."""

    kind = "terrain"
    largest_scale = 100_000
    members = ("elevation", "slope", "log_slope", "aspect", "curvature", "twi", "roughness")
    credit = (
        "Terrain was produced using Copernicus WorldDEM-30 © DLR e.V. 2010-2014 and © Airbus Defence and Space GmbH "
        "2014-2018 provided under COPERNICUS by the European Union and ESA; all rights reserved."
    )

    def __init__(self, names: tuple[str, ...], scale: float | None, options: FamilyOptions) -> None:
        super().__init__(names, scale, options)
        if "://" in (dem := str(options.dem or "copernicus")):
            raise InputError("--dem takes a raster or a folder on this computer, not a URL. Download it first.")
        if "twi" in names:
            import_extra("pyflwdir", "imagery")
        self.path = None if dem.lower() == "copernicus" else Path(dem).expanduser().resolve()
        self.dem: Dem = DemFiles(self.path) if self.path else Copernicus(scale)
        self.remote = self.path is None

    @classmethod
    def services(cls) -> list[Service]:
        return [Service.for_covariates("Copernicus DEM", check_copernicus)]

    @classmethod
    def reopen(cls, description: State, dem: str | Path | None) -> Self:
        recorded, fitted_at = description["dem"], description["metres"]
        path = dem or (recorded and recorded_path(recorded))
        source = super().reopen(description, path)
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
        return super().describe() | {
            "dem": self.path and str(self.path),
            "dem_metres": self.dem.cell_metres,
            "metres": self.metres,
            "flow_limit_metres": flow_limit(self.metres) * self.metres,
        }

    def download_bytes(self, lon: Floats, lat: Floats, years: Ints | None) -> int:
        return self.dem.download_bytes(lon, lat)

    def grid_download_bytes(self, tiles: list[Grid], year: int | None) -> int:
        if not tiles:
            return 0
        x, y = np.hstack([tile.lattice(16) for tile in tiles])
        return self.download_bytes(*reproject(x, y, tiles[0].crs, WGS84), None)

    def _coarsened(self, cell_metres: float) -> float | None:
        """The side of the squares, or None for the cells themselves. The coarsest sheet sets it for them all."""
        side = self.scale if self.scale and self.scale > SAME_SCALE * self.dem.cell_metres else self.dem.cell_metres
        return side if side > SAME_SCALE * cell_metres else None

    def _read(self, batch: Batch) -> Floats:
        lon, lat = batch.lon, batch.lat
        values = np.full((len(lon), len(self.names)), np.nan, dtype=np.float32)
        for sheet in self.dem.sheets(box_around(lon, lat, 1.0)):
            left = np.flatnonzero(np.isnan(values[:, 0]))
            rows, columns = sheet.grid.to_cells(lon[left], lat[left])
            row, column = np.floor(rows + EDGE_NUDGE), np.floor(columns + EDGE_NUDGE)
            if not (inside := sheet.grid.holds(row, column)).any():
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
            places = rows[on_ground] + EDGE_NUDGE, columns[on_ground] + EDGE_NUDGE
            catchment[on_ground] = specific_catchment(self.dem, sheet, *places, scale)
            shape["twi"] = np.log(catchment / np.maximum(shape["slope"], _LEAST_DRAINING_SLOPE))
        return np.where(on_ground, [shape[name] for name in self.names], np.nan).T
