"""Rasters on disk as a source: embeddings, continuous covariates or classes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Literal

import numpy as np
import rasterio
from rasterio.errors import RasterioError

from undermap.core.arrays import Array, Flags, Floats, Ints, State, groups
from undermap.core.embedding import EMBEDDING, unit_length
from undermap.core.errors import InputError
from undermap.core.outputs import note_inputs
from undermap.core.running import in_parallel
from undermap.core.sharing import shared_property
from undermap.geo.globe import METRES_PER_DEGREE, WGS84, same_crs
from undermap.geo.grid import Grid, Window
from undermap.sources.aspect import east_and_north, is_aspect, mean_aspect
from undermap.sources.bands import Bands, bands_of
from undermap.sources.netcdf import NETCDF_SUFFIXES, variables_of
from undermap.sources.network import raise_if_blocked, share_certificates_with_gdal
from undermap.sources.source import Source
from undermap.sources.squares import CHUNK, EDGE_NUDGE, SAME_SCALE, WHOLE, ReadWindow, sum_squares
from undermap.sources.stacks import covariate_stacks, dated, embedding_stacks
lazy from undermap.sources.decoding import decode_tile

RASTER_SUFFIXES = (".tif", ".tiff", ".vrt", ".img", ".grd", ".asc", ".jp2", ".bil", *NETCDF_SUFFIXES)

type Content = Literal["embeddings", "continuous", "classes"]

# Values that mean nodata in any raster, declared or not, as does anything past ``_HUGE``.
_SURE_CODES = np.array(
    [-9998, -9999, -9999.9, -9999.99, -32767, -32768, -99999, -999999, -9999999, -(2**31), 2**31, 2**32], np.float32
)
_HUGE = 9e19
# These are also ordinary values, so the rest of the band decides.
_DOUBTFUL_CODES = np.array(
    [-99, -99.9, -99.99, -128, -999, -999.9, -999.99, -8888, 255, 999, 999.9, 9999, 32767, 65535, 99999], np.float32
)
# No ground lies this far from sea level.
_LOWEST, _HIGHEST = -9998.0, 32000.0
# A band is judged by at most this many patches each way, of this many pixels a side.
_PATCHES, _PATCH = 16, 128


@dataclass(frozen=True)
class RasterFile:
    """One raster on one grid. Its bands may lie in several files, or variables of a file."""

    parts: tuple[Bands, ...]
    content: Content | Literal["heights"]
    year: int | None = None
    others: tuple[tuple[Bands, ...], ...] = ()  # a few rasters of its folder

    @classmethod
    def open(cls, path: Path, content: Content | Literal["heights"]) -> RasterFile:
        return cls.open_all(path, content)[0]

    @classmethod
    def open_all(cls, path: Path, content: Content | Literal["heights"], name: str | None = None) -> list[RasterFile]:
        share_certificates_with_gdal()
        stored = [bands for file in raster_paths(path) for bands in _stored_in(file)]
        if content == "embeddings":
            return [cls(parts, content, year) for parts, year in embedding_stacks(stored, path)]
        stacks = covariate_stacks(stored, name or path.stem)
        stacks = stacks if content == "heights" else dated(stacks, path)
        few = [stack.parts for stack in stacks[:: len(stacks) // 8 + 1]]
        return [cls(parts, content, year, tuple(p for p in few if p is not parts)) for parts, year in stacks]

    @property
    def path(self) -> Path:
        return self.parts[0].path

    @property
    def grid(self) -> Grid:
        return self.parts[0].grid

    @property
    def in_strips(self) -> bool:
        return self.parts[0].in_strips

    @property
    def band_names(self) -> list[str | None]:
        if not self.parts[0].variable:
            return [name for part in self.parts for name in part.names]
        variables = [part.variable for part in self.parts for _ in part.indexes]
        if len(set(variables)) == 1:
            return [None] * len(variables)
        return [
            name if variables.count(name) == 1 else f"{name}_{variables[: at + 1].count(name)}"
            for at, name in enumerate(variables)
        ]

    def require_one_variable(self) -> None:
        """Where only the first band is read, the order of a file's variables must not choose it."""
        if len(variables := list(dict.fromkeys(part.variable for part in self.parts))) > 1:
            raise InputError(
                f"{self.path} has several variables ({', '.join(variables[:5])}{', ...' * (len(variables) > 5)}), but "
                f"one is needed. Name the file after it, as in {variables[0]}{self.path.suffix}, or save it alone."
            )

    @property
    def _chunk(self) -> tuple[int, int]:
        return (max(CHUNK**2 // self.grid.width, 1), 2**31) if self.in_strips else (CHUNK, CHUNK)

    def take_pixels(self, values: Floats, points: Ints, x: Floats, y: Floats, crs: str = WGS84) -> None:
        """Fill those rows of ``values`` whose ``points`` lie on the file."""
        rows, columns = (np.floor(cells + EDGE_NUDGE) for cells in self.grid.to_cells(x[points], y[points], crs))
        inside = self.grid.holds(rows, columns)
        points, rows, columns = points[inside], rows[inside], columns[inside]

        def take(chunk: Ints) -> None:
            row, column = rows[chunk].astype(int), columns[chunk].astype(int)
            window = Window(row.min(), column.min(), np.ptp(row) + 1, np.ptp(column) + 1)
            pixels = self.read(window, values.shape[1]).reshape(-1, window.height * window.width)
            taken = pixels.take((row - window.row) * window.width + column - window.column, axis=1).T
            values[points[chunk]] = EMBEDDING.decode(np.ascontiguousarray(taken)) if taken.dtype == np.int8 else taken

        list(in_parallel(take, groups(rows // self._chunk[0], columns // self._chunk[1])))

    def sum_squares(
        self, lon: Floats, lat: Floats, side: float, read: ReadWindow, count: int
    ) -> tuple[Floats, Floats, Floats]:
        """Each square's sums, how many of its pixels have values, and what share of it those are."""
        grid = self.grid
        rows, columns = grid.to_cells(lon, lat)
        # A short step north and one east show how large a pixel is on the ground, in any projection.
        step = 1 / METRES_PER_DEGREE
        north, east = grid.to_cells(lon, lat + step), grid.to_cells(lon + step / np.cos(np.radians(lat)), lat)
        with np.errstate(invalid="ignore"):
            half_heights = side / 2 * np.hypot(north[0] - rows, east[0] - rows)
            half_widths = side / 2 * np.hypot(north[1] - columns, east[1] - columns)
        squares, sums, areas = (
            (rows, columns, half_heights, half_widths),
            np.zeros((len(lon), count)),
            np.zeros(len(lon)),
        )
        sum_squares(grid, read, squares, sums, areas, chunk=self._chunk, side=2 * CHUNK)
        return sums, areas, np.divide(areas, 4 * half_heights * half_widths, out=np.zeros(len(lon)), where=areas > 0)

    def read_uncovered(self, window: Window, count: int, earlier: list[RasterFile]) -> Array:
        """Like ``read``, with nodata in the pixels that ``earlier`` files cover with values, corner to corner."""
        pixels, part = self.read(window, count), self.grid.part(window)
        lattice = part.lattice(9)
        if not (earlier := [file for file in earlier if file._may_overlap(*lattice, part.crs)]):
            return pixels
        rows, columns = np.indices(pixels.shape[1:]).reshape(2, -1)
        for down, across in product((0.01, 0.99), repeat=2):
            x, y = part.to_map(rows + down, columns + across)
            # It takes several bands to tell an empty embedding from a zero.
            found = np.full((len(x), 8 if self.content == "embeddings" else 1), np.nan, dtype=np.float32)
            for file in earlier:
                file.take_pixels(found, np.flatnonzero(np.isnan(found[:, 0])), x, y, part.crs)
            covered = np.isfinite(found[:, 0])
            rows, columns = rows[covered], columns[covered]
        pixels[:, rows, columns] = EMBEDDING.nodata_code if pixels.dtype == np.int8 else np.nan
        return pixels

    def _may_overlap(self, x: Floats, y: Floats, crs: str) -> bool:
        return all(
            np.fmax.reduce(cells) > EDGE_NUDGE and np.fmin.reduce(cells) < size - EDGE_NUDGE
            for cells, size in zip(self.grid.to_cells(x, y, crs), (self.grid.height, self.grid.width), strict=True)
        )

    def read(self, window: Window, count: int) -> Array:
        """The first ``count`` bands: int8 codes for coded embeddings, else float32 with NaN for nodata."""
        layers: list[Array] = []
        gaps = np.zeros((window.height, window.width), dtype=bool)
        part, *others = _first(self.parts, count)

        def add(part: Bands, file: rasterio.DatasetReader) -> None:
            if self.content == "embeddings":
                layers.append(_unpacked(part, file, window, gaps))
            else:
                layers.append(self._numbers(part, file, window, sum(map(len, layers))))

        try:
            # Closing the file after each read keeps GDAL's block cache from growing with the region.
            with part.open() as file:
                add(part, file)
                # While one variable is open, the others of its file open sooner.
                for part in others:
                    with part.open() as other:
                        add(part, other)
        except RasterioError as error:
            raise_if_blocked(f"a source of {part}", error.__cause__ or error)
            raise InputError(f"{part} is damaged or cut short: {error.__cause__ or error}") from error
        pixels = layers[0] if len(layers) == 1 else np.concatenate(layers)
        return self._as_embeddings(pixels, gaps) if self.content == "embeddings" else pixels

    def _numbers(self, part: Bands, file: rasterio.DatasetReader, window: Window, first: int) -> Floats:
        values = _stored_numbers(part, file, window)
        for at, (layer, band) in enumerate(zip(values, part.indexes, strict=True), first):
            # A file that names its own code is believed about the doubtful ones.
            if file.nodata is None or np.isnan(file.nodata):
                for code in _codes_in(layer, _DOUBTFUL_CODES):
                    if code in self._undeclared_codes[at]:
                        layer[layer == code] = np.nan
            layer[:] = layer * file.scales[band - 1] + file.offsets[band - 1]
        if self.content == "heights":
            values[(values < _LOWEST) | (values > _HIGHEST)] = np.nan
        return values

    @shared_property
    def _undeclared_codes(self) -> list[list[float]]:
        """For each band, the doubtful codes that no other value comes halfway to.

        The same patches decide for every read, so that samples and tiles agree.
        """
        found = []
        for band in range(len(self.band_names)):
            # A sheet that is all sea shows nothing, so the others speak for it.
            sampled = (_ordinary_values(parts, band) for parts in (self.parts, *self.others))
            values = next((values for values in sampled if values.any()), np.zeros(1))
            low, high = 2 * float(values.min(initial=0)), 2 * float(values.max(initial=0))
            # Beside nothing but zeros, 255 means yes. Among classes it is one more.
            high = high if values.any() and self.content != "classes" else np.inf
            found.append([code for code in _DOUBTFUL_CODES if not low <= code <= high])
        return found

    def _as_embeddings(self, pixels: Array, gaps: Flags) -> Array:
        # Exports fill masked pixels with zeros. Zero is also a valid value, so only a whole vector of them counts.
        empty = pixels[0] == 0
        if len(pixels) > 1 and empty.any():
            empty[empty] = ~pixels[:, empty].any(axis=0)
        else:
            empty[:] = False
        empty |= gaps
        if pixels.dtype == np.int8:
            pixels[:, empty] = EMBEDDING.nodata_code
            return pixels
        with np.errstate(over="ignore"):
            values = pixels.astype(np.float32, copy=False)
        values[:, empty] = np.nan
        largest = max(np.fmax.reduce(values, axis=None), -np.fmin.reduce(values, axis=None))
        if not largest > 1.01:
            return values
        codes = np.nan_to_num(values, nan=EMBEDDING.nodata_code)
        if codes.min() < EMBEDDING.nodata_code or codes.max() > 127 or (codes != np.rint(codes)).any():
            raise InputError(
                f"{self.path} holds values as large as {largest:g}, so they are neither embeddings (-1 to 1) nor their "
                "int8 codes. Export it without rescaling, and declare its nodata value."
            )
        return EMBEDDING.decode(codes.astype(np.int8))


def _stored_in(path: Path) -> list[Bands]:
    note_inputs([path])
    try:
        return variables_of(path) if path.suffix.lower() in NETCDF_SUFFIXES else [bands_of(path)]
    except RasterioError as error:
        raise InputError(f"{path} cannot be read as a raster: {error}") from error


def _first(parts: tuple[Bands, ...], count: int) -> Iterator[Bands]:
    for part in parts:
        if count > 0:
            yield part if count >= len(part.indexes) else part.take(*range(count))
        count -= len(part.indexes)


def _unpacked(part: Bands, file: rasterio.DatasetReader, window: Window, gaps: Flags) -> Array:
    """Bands of an embedding, with their scale and offset. The pixels that have no value are added to ``gaps``."""
    pixels, scales, offsets = part.pixels(file, window), file.scales, file.offsets
    packed = set(scales) != {1} or any(offsets)
    # Zero is a valid value, whatever an export declares.
    if file.nodata or (file.nodata == 0 and any(offsets)):
        gaps |= (pixels == file.nodata).any(axis=0) if packed else pixels[0] == file.nodata
    if packed:
        stored, pixels = pixels, np.empty(pixels.shape, dtype=np.float32)
        for at, band in enumerate(part.indexes):
            pixels[at] = stored[at] * scales[band - 1] + offsets[band - 1]
    if pixels.dtype == np.int8:
        gaps |= pixels[0] == EMBEDDING.nodata_code
    else:
        with np.errstate(over="ignore"):
            gaps |= _surely_missing(pixels[0].astype(np.float32, copy=False))
    return pixels


def _stored_numbers(part: Bands, file: rasterio.DatasetReader, window: Window) -> Floats:
    with np.errstate(over="ignore"):
        values = np.ma.filled(part.pixels(file, window, masked=True).astype(np.float32), np.nan)
    values[_surely_missing(values)] = np.nan
    return values


def _ordinary_values(parts: tuple[Bands, ...], band: int) -> Floats:
    *_, last = _first(parts, band + 1)
    with (part := last.take(-1)).open() as file:
        starts = [range(0, size, max(_PATCH, math.ceil(size / _PATCHES))) for size in file.shape]
        patches = [Window(row, column, _PATCH, _PATCH).overlap(part.grid.whole) for row, column in product(*starts)]
        values = np.concatenate([_stored_numbers(part, file, patch).ravel() for patch in patches])
    return values[np.isfinite(values) & ~np.isin(values, _DOUBTFUL_CODES)]


def _surely_missing(values: Floats) -> Flags:
    return ~(np.abs(values) < _HUGE) | np.isin(values, _codes_in(values, _SURE_CODES))


def _codes_in(values: Floats, codes: Floats) -> list[float]:
    low, high = np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)
    return [code for code in codes if low <= code <= high and code in values]


def raster_paths(path: Path) -> list[Path]:
    """The file itself, or the GeoTIFFs in a folder, or else its NetCDF files."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    if not path.is_dir():
        return [path]
    files = sorted(file for file in path.rglob("*") if not any(p.startswith(".") for p in file.relative_to(path).parts))
    for suffixes in ((".tif", ".tiff"), NETCDF_SUFFIXES):
        if found := [file for file in files if file.suffix.lower() in suffixes]:
            return found
    raise InputError(f"The folder {path} holds no .tif, .tiff or .nc file. Check the path.")


class RasterSource(Source):
    """A file or a folder. Where files overlap the first wins; those of different years are annual layers."""

    def __init__(self, path: Path, content: Content, scale: float | None = None, name: str | None = None) -> None:
        self.path, self.content = path.resolve(), content
        self.label = name or path.stem
        self.files = RasterFile.open_all(self.path, content, self.label)
        self.cell_metres = max(file.grid.cell_metres for file in self.files)
        self.scale = self.cell_metres if scale is None or content == "classes" else scale
        first = self.files[0]
        if content == "classes":
            first.require_one_variable()
        if content == "embeddings":
            self.names = EMBEDDING.bands
        elif len(first.band_names) == 1 or content == "classes":
            self.names = (self.label,)
        else:
            self.names = tuple(text or f"{self.label}_{band}" for band, text in enumerate(first.band_names, 1))
        self._aspects = [band for band, name in enumerate(self.names) if is_aspect(name)]

    def describe(self) -> State:
        return {
            "kind": "raster",
            "path": str(self.path),
            "content": self.content,
            "scale": self.scale,
            "name": self.label,
        }

    def years(self) -> list[int]:
        return sorted({file.year for file in self.files if file.year})

    def at_points(self, lon: Floats, lat: Floats, years: Ints | None) -> Floats:
        values = np.full((len(lon), len(self.names)), np.nan, dtype=np.float32)
        if not self.years() or years is None:
            self._fill(values, np.arange(len(lon)), lon, lat, self._files_of(None))
        else:
            for year in np.unique(years):
                self._fill(values, np.flatnonzero(years == year), lon, lat, self._files_of(int(year)))
        return values

    def on_tile(self, tile: Grid, wanted: Flags, year: int | None) -> Floats:
        if len(files := self._files_of(year)) == 1 and not self._averages(files[0]):
            pixels = self._same_pixels(files[0], tile)
            if pixels is not None:
                pixels = pixels.reshape(len(pixels), -1)
                pixels = pixels if wanted.all() else np.compress(wanted, pixels, axis=1)
                return (decode_tile(pixels) if pixels.dtype == np.int8 else pixels).T
        return super().on_tile(tile, wanted, year)

    def spans(self, lon: Floats, lat: Floats) -> Flags:
        """Whether each point is within the edges of a file. Nothing is read."""
        inside = np.zeros(len(lon), dtype=bool)
        for file in self.files:
            inside |= file.grid.holds(*file.grid.to_cells(lon, lat))
        return inside

    def first_band(self, lon: Floats, lat: Floats, *, of_any_variable: bool = False) -> Floats:
        """The first band under each point, which is enough to tell where there are values."""
        if not of_any_variable:
            self.files[0].require_one_variable()
        values = np.full((len(lon), 1), np.nan, dtype=np.float32)
        for file in self._files_of(None):
            file.take_pixels(values, np.flatnonzero(np.isnan(values[:, 0])), lon, lat)
        return values[:, 0]

    def _files_of(self, year: int | None) -> list[RasterFile]:
        if not (years := self.years()):
            return self.files
        return [file for file in self.files if file.year == (year or years[-1])]

    def _averages(self, file: RasterFile) -> bool:
        return self.content != "classes" and self.scale > SAME_SCALE * file.grid.cell_metres

    def _fill(self, values: Floats, points: Ints, lon: Floats, lat: Floats, files: list[RasterFile]) -> None:
        """A square takes what it still lacks from each file in turn. Pixels as large as it are taken as they are."""
        count, shares = len(self.names) + len(self._aspects), np.zeros(len(points))
        parts = []
        for index, file in enumerate(files):
            lacking = np.isnan(values[points, 0]) & (shares < WHOLE)
            if not self._averages(file):
                file.take_pixels(values, points[lacking & (shares == 0)], lon, lat)
                lacking &= shares > 0
            if len(at := np.flatnonzero(lacking)):
                read = partial(self._read_to_average, file, files[:index])
                sums, areas, share = file.sum_squares(lon[points[at]], lat[points[at]], self.scale, read, count)
                if not (found := areas > 0).all():
                    at, sums, areas, share = at[found], sums[found], areas[found], share[found]
                share = np.minimum(share, 1 - shares[at])
                shares[at] += share
                parts.append((at, sums, share / areas))
        if len(parts) == 1:
            at, sums, weights = parts[0]
            values[points[at]] = self._means(sums, shares[at] / weights)
        elif parts:
            totals, at = np.zeros((len(points), count)), np.flatnonzero(shares)
            for rows, sums, weights in parts:
                totals[rows] += sums * weights[:, None]
            values[points[at]] = self._means(totals[at], shares[at])

    def _read_to_average(self, file: RasterFile, earlier: list[RasterFile], window: Window) -> Array:
        """An aspect's band holds its part towards the east, and a further band that towards the north."""
        pixels = file.read_uncovered(window, len(self.names), earlier)
        if not self._aspects:
            return pixels
        pixels[self._aspects], north = east_and_north(pixels[self._aspects])
        return np.concatenate([pixels, north])

    def _means(self, sums: Floats, areas: Floats) -> Floats:
        if self.content == "embeddings":
            return unit_length(sums)
        means = sums / areas[:, None]
        means[:, self._aspects] = mean_aspect(means[:, self._aspects], means[:, len(self.names) :])
        return means[:, : len(self.names)]

    def _same_pixels(self, file: RasterFile, tile: Grid) -> Array | None:
        """The file's pixels, if the tile is a window of it, perhaps upside down."""
        if not same_crs(file.grid.crs, tile.crs):
            return None
        relative = ~file.grid.transform @ tile.transform
        flipped = relative.e < 0
        row, column = relative.f - tile.height * flipped, relative.c
        window = Window(round(row), round(column), tile.height, tile.width)
        actual = (relative.a, relative.b, relative.d, abs(relative.e), row, column)
        inside = window.overlap(file.grid.whole) == window
        if not inside or not np.allclose(actual, (1, 0, 0, 1, window.row, window.column), rtol=0, atol=1e-6):
            return None
        pixels = file.read(window, len(self.names))
        return pixels[:, ::-1] if flipped else pixels
