"""One raster on disk, and its pixels as predictors."""

import re
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import rasterio
from rasterio.errors import NotGeoreferencedWarning, RasterioError

from undermap.core.arrays import Array
from undermap.core.embedding import EMBEDDING
from undermap.core.errors import InputError
from undermap.geo.globe import WGS84
from undermap.geo.grid import Grid, Window

RASTER_SUFFIXES = (".tif", ".tiff", ".vrt", ".img", ".grd", ".nc", ".asc", ".jp2", ".bil")


@dataclass(frozen=True)
class RasterFile:
    path: Path
    grid: Grid
    bands: tuple[int, ...]
    band_names: tuple[str | None, ...]
    holds_embeddings: bool
    in_strips: bool

    @classmethod
    def open(cls, path: Path, *, embeddings: bool) -> RasterFile:
        try:
            with (
                warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning),
                rasterio.open(path) as file,
            ):
                grid = Grid(_crs_of(path, file), file.transform, file.height, file.width)
                bands = _embedding_bands(path, file.descriptions) if embeddings else tuple(file.indexes)
                return cls(path, grid, bands, file.descriptions, embeddings, file.block_shapes[0][1] == file.width)
        except RasterioError as error:
            raise InputError(f"{path} cannot be read as a raster: {error}") from error

    def read(self, window: Window, bands: tuple[int, ...]) -> Array:
        """(band, row, column): int8 codes for coded embeddings, else float32 with NaN for nodata."""
        try:
            # Closing the file after each read keeps GDAL's block cache from growing with the region.
            with rasterio.open(self.path) as file:
                span = ((window.row, window.row + window.height), (window.column, window.column + window.width))
                if not self.holds_embeddings:
                    values = file.read(bands, window=span, masked=True).astype(np.float32).filled(np.nan)
                    for layer, band in zip(values, bands, strict=True):
                        layer[:] = layer * file.scales[band - 1] + file.offsets[band - 1]
                    return np.where(np.isfinite(values), values, np.float32(np.nan))
                return self._as_embeddings(file.read(bands, window=span), file.nodata)
        except RasterioError as error:
            raise InputError(f"{self.path} is damaged or cut short: {error.__cause__ or error}") from error

    def _as_embeddings(self, pixels: Array, nodata: float | None) -> Array:
        # Exports fill masked pixels with zeros. Zero is also a valid value, so only a whole vector of them counts.
        empty = pixels[0] == 0
        if len(pixels) > 1 and empty.any():
            empty[empty] = ~pixels[:, empty].any(axis=0)
        else:
            empty[:] = False
        if nodata:
            empty |= pixels[0] == nodata
        if pixels.dtype == np.int8:
            pixels[:, empty] = EMBEDDING.nodata_code
            return pixels
        values = pixels.astype(np.float32, copy=False)
        values[:, empty | ~np.isfinite(values[0])] = np.nan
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


def _crs_of(path: Path, file: rasterio.DatasetReader) -> str:
    if file.crs:
        return file.crs.to_wkt()
    west, south, east, north = file.bounds
    # GMT grids, such as the USGS Vs30 map, are in degrees without saying so.
    if path.suffix.lower() == ".grd" and max(abs(west), abs(east)) <= 361 and max(abs(south), abs(north)) <= 91:
        return WGS84
    raise InputError(f"{path} does not say its coordinate system. Assign one, in QGIS or with gdal_edit -a_srs.")


def _embedding_bands(path: Path, descriptions: tuple[str | None, ...]) -> tuple[int, ...]:
    named = {
        int(match[1]): band
        for band, text in enumerate(descriptions, 1)
        if (match := re.fullmatch(r"A(\d\d)", text or "")) and int(match[1]) < EMBEDDING.width
    }
    if len(named) == EMBEDDING.width:
        return tuple(named[dimension] for dimension in range(EMBEDDING.width))
    if len(descriptions) != EMBEDDING.width:
        raise InputError(
            f"{path} has {len(descriptions)} bands, but embeddings have {EMBEDDING.width} (A00 to A63). "
            "Give other rasters to --covariates."
        )
    return tuple(range(1, EMBEDDING.width + 1))


def raster_paths(path: Path) -> list[Path]:
    """The file itself, or the GeoTIFFs in a folder."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    if not path.is_dir():
        return [path]
    found = sorted(
        file
        for file in path.rglob("*")
        if file.suffix.lower() in (".tif", ".tiff") and not any(p.startswith(".") for p in file.relative_to(path).parts)
    )
    if not found:
        raise InputError(f"The folder {path} holds no .tif or .tiff file. Check the path.")
    return found
