"""Rasters on disk as a source: embeddings, continuous covariates or classes."""

import re
from pathlib import Path
from typing import Literal

import numpy as np

from undermap.core.arrays import Array, Flags, Floats, Ints, State, groups
from undermap.core.embedding import EMBEDDING, unit_length
from undermap.core.running import in_parallel
from undermap.geo.globe import METRES_PER_DEGREE, same_crs
from undermap.geo.grid import Grid, Window
from undermap.sources.raster_file import RasterFile, raster_paths
from undermap.sources.source import Source
from undermap.sources.squares import add_squares
lazy from undermap.sources.decoding import decode_tile

type Content = Literal["embeddings", "continuous", "classes"]

_CHUNK = 512
# A scale this close to the pixel size means the pixel itself.
_SAME_SCALE = 1.2
# A place on the edge between two pixels takes the same one however rounding falls.
_EDGE_NUDGE = 1e-6


class RasterSource(Source):
    """A file or a folder. Where files overlap the first wins; files named for different years are annual layers."""

    def __init__(self, path: Path, content: Content, scale: float | None = None, name: str | None = None) -> None:
        self.path, self.content = path.resolve(), content
        self.files = [RasterFile.open(file, embeddings=content == "embeddings") for file in raster_paths(self.path)]
        self.cell_metres = max(file.grid.cell_metres for file in self.files)
        self.scale = self.cell_metres if scale is None or content == "classes" else scale
        self._year_of = _years_in_names([file.path for file in self.files], self.path)
        self.label = name or path.stem
        first = self.files[0]
        if content == "embeddings":
            self.names = EMBEDDING.bands
        elif len(first.bands) == 1 or content == "classes":
            self.names = (self.label,)
        else:
            self.names = tuple(text or f"{self.label}_{band}" for band, text in enumerate(first.band_names, 1))

    def describe(self) -> State:
        return {
            "kind": "raster",
            "path": str(self.path),
            "content": self.content,
            "scale": self.scale,
            "name": self.label,
        }

    def years(self) -> list[int]:
        return sorted(set(self._year_of.values()))

    def at_points(self, lon: Floats, lat: Floats, years: Ints | None) -> Floats:
        values = np.full((len(lon), len(self.names)), np.nan, dtype=np.float32)
        if not self._year_of or years is None:
            self._fill(values, np.arange(len(lon)), lon, lat, self._files_of(None))
        else:
            for year in np.unique(years):
                self._fill(values, np.flatnonzero(years == year), lon, lat, self._files_of(int(year)))
        return values

    def on_tile(self, tile: Grid, wanted: Flags, year: int | None) -> Floats:
        if len(self.files) == 1 and not self._averages(self.files[0]):
            pixels = self._same_pixels(self.files[0], tile)
            if pixels is not None:
                pixels = pixels.reshape(len(pixels), -1)
                pixels = pixels if wanted.all() else np.compress(wanted, pixels, axis=1)
                return (decode_tile(pixels) if pixels.dtype == np.int8 else pixels).T
        return super().on_tile(tile, wanted, year)

    def spans(self, lon: Floats, lat: Floats) -> Flags:
        """Whether each point is within the edges of a file. Nothing is read."""
        inside = np.zeros(len(lon), dtype=bool)
        for file in self.files:
            rows, columns = file.grid.to_cells(lon, lat)
            inside |= (rows >= 0) & (rows < file.grid.height) & (columns >= 0) & (columns < file.grid.width)
        return inside

    def first_band(self, lon: Floats, lat: Floats) -> Floats:
        """The first band under each point, which is enough to tell where there are values."""
        values = np.full((len(lon), 1), np.nan, dtype=np.float32)
        for file in self._files_of(None):
            _take_pixels(file, values, np.flatnonzero(np.isnan(values[:, 0])), lon, lat)
        return values[:, 0]

    def _files_of(self, year: int | None) -> list[RasterFile]:
        if not self._year_of:
            return self.files
        year = year or self.years()[-1]
        return [file for file in self.files if self._year_of[file.path] == year]

    def _averages(self, file: RasterFile) -> bool:
        return self.content != "classes" and self.scale > _SAME_SCALE * file.grid.cell_metres

    def _fill(self, values: Floats, points: Ints, lon: Floats, lat: Floats, files: list[RasterFile]) -> None:
        if finer := [file for file in files if self._averages(file)]:
            sums, areas = np.zeros((len(points), len(self.names))), np.zeros(len(points))
            for file in finer:
                _sum_squares(file, lon[points], lat[points], self.scale, sums, areas)
            with np.errstate(invalid="ignore"):
                values[points] = unit_length(sums) if self.content == "embeddings" else sums / areas[:, None]
        for file in files:
            if not self._averages(file):
                _take_pixels(file, values, points[np.isnan(values[points, 0])], lon, lat)

    def _same_pixels(self, file: RasterFile, tile: Grid) -> Array | None:
        """The file's pixels, if the tile is a window of it, perhaps upside down."""
        if not same_crs(file.grid.crs, tile.crs):
            return None
        relative = ~file.grid.transform @ tile.transform
        flipped = relative.e < 0
        row, column = relative.f - tile.height * flipped, relative.c
        window = Window(round(row), round(column), tile.height, tile.width)
        actual = (relative.a, relative.b, relative.d, abs(relative.e), row, column)
        inside = (
            0 <= window.row <= file.grid.height - tile.height and 0 <= window.column <= file.grid.width - tile.width
        )
        if not inside or not np.allclose(actual, (1, 0, 0, 1, window.row, window.column), rtol=0, atol=1e-6):
            return None
        pixels = file.read(window, file.bands[: len(self.names)])
        return pixels[:, ::-1] if flipped else pixels


def _years_in_names(paths: list[Path], folder: Path) -> dict[Path, int]:
    found = [re.findall(r"(?<![\da-zA-Z])(20[1-4]\d)(?!\d)", str(path.relative_to(folder))) for path in paths]
    if any(len(set(years)) != 1 for years in found) or len({years[0] for years in found}) < 2:
        return {}
    return {path: int(years[0]) for path, years in zip(paths, found, strict=True)}


def _by_chunk(file: RasterFile, rows: Floats, columns: Floats) -> list[Ints]:
    """The points of each chunk of the file, so that no read is large and none is repeated."""
    height, width = (max(_CHUNK**2 // file.grid.width, 1), 2**31) if file.in_strips else (_CHUNK, _CHUNK)
    return list(groups(rows // height, columns // width))


def _take_pixels(file: RasterFile, values: Floats, points: Ints, lon: Floats, lat: Floats) -> None:
    rows, columns = (np.floor(cells + _EDGE_NUDGE) for cells in file.grid.to_cells(lon[points], lat[points]))
    inside = (rows >= 0) & (rows < file.grid.height) & (columns >= 0) & (columns < file.grid.width)
    points, rows, columns = points[inside], rows[inside], columns[inside]

    def take(chunk: Ints) -> None:
        row, column = rows[chunk].astype(int), columns[chunk].astype(int)
        window = Window(row.min(), column.min(), np.ptp(row) + 1, np.ptp(column) + 1)
        pixels = file.read(window, file.bands[: values.shape[1]])
        taken = pixels.reshape(len(pixels), -1).take((row - window.row) * window.width + column - window.column, axis=1)
        values[points[chunk]] = EMBEDDING.decode(np.ascontiguousarray(taken.T)) if taken.dtype == np.int8 else taken.T

    list(in_parallel(take, _by_chunk(file, rows, columns)))


def _sum_squares(file: RasterFile, lon: Floats, lat: Floats, side: float, sums: Floats, areas: Floats) -> None:
    grid = file.grid
    rows, columns = grid.to_cells(lon, lat)
    # A short step north and one east show how large a pixel is on the ground, in any projection.
    step = 1 / METRES_PER_DEGREE
    north, east = grid.to_cells(lon, lat + step), grid.to_cells(lon + step / np.cos(np.radians(lat)), lat)
    with np.errstate(invalid="ignore"):
        half_heights = side / 2 * np.hypot(north[0] - rows, east[0] - rows)
        half_widths = side / 2 * np.hypot(north[1] - columns, east[1] - columns)
        tops, bottoms = np.maximum(rows - half_heights, 0), np.minimum(rows + half_heights, grid.height)
        lefts, rights = np.maximum(columns - half_widths, 0), np.minimum(columns + half_widths, grid.width)
    touching = np.flatnonzero((tops < bottoms) & (lefts < rights))
    for chunk in _by_chunk(file, tops[touching], lefts[touching]):
        points = touching[chunk]
        top, left = int(tops[points].min()), int(lefts[points].min())
        height, width = int(np.ceil(bottoms[points].max())) - top, int(np.ceil(rights[points].max())) - left
        chunk_sums, chunk_areas = sums[points], areas[points]
        for part in grid.part(Window(top, left, height, width)).windows(2 * _CHUNK):
            window = Window(top + part.row, left + part.column, part.height, part.width)
            add_squares(
                file.read(window, file.bands[: sums.shape[1]]),
                rows[points] - window.row,
                columns[points] - window.column,
                half_heights[points],
                half_widths[points],
                chunk_sums,
                chunk_areas,
            )
        sums[points], areas[points] = chunk_sums, chunk_areas
