"""The one writer of rasters: tiles on disk, copied into a Cloud-Optimized GeoTIFF, with its style for QGIS."""

import errno
import os
import shutil
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from xml.etree.ElementTree import Element, ElementTree, SubElement, tostring

import numpy as np
import rasterio
import rasterio.shutil
from rasterio._err import CPLE_BaseError
from rasterio.errors import RasterioError
from rasterio.io import MemoryFile

from undermap.core.arrays import Floats, State
from undermap.core.errors import InputError
from undermap.core.running import thread_count
from undermap.geo.grid import Grid, Window

_PREVIEW_SIDE = 700
_GDAL_SETTINGS = {
    "GDAL_CACHEMAX": 64 * 2**20,
    "GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR",
    "GDAL_MAX_DATASET_POOL_SIZE": 16,  # open tiles: macOS allows a program 256 files
    "GDAL_PAM_ENABLED": "NO",
    # Compressing the temporary overviews would take half of the time.
    "COG_TMP_COMPRESSION": "NONE",
}
_VIRIDIS = ("#440154", "#3b528b", "#21918c", "#5ec962", "#fde725")


@dataclass(frozen=True)
class MapFile:
    """A float32 GeoTIFF; or, with ``classes``, one band of bytes with a colour table, where 0 is nodata."""

    suffix: str  # added to the stem of the output's name
    bands: dict[str, str]  # name -> units
    tags: dict[str, str] = field(default_factory=dict)
    classes: dict[int, tuple[str, str]] | None = None  # code -> label, "#rrggbb"
    nodata: float | None = -9999.0

    @property
    def blank(self) -> float | None:
        return 0 if self.classes else self.nodata


@dataclass(frozen=True)
class Preview:
    """One output, thinned to a size that can be drawn."""

    file: MapFile
    grid: Grid
    layers: dict[str, Floats]

    @property
    def applicable_share(self) -> float | None:
        applicable = self.layers.get("applicable")
        return None if applicable is None or np.isnan(applicable).all() else float(np.nanmean(applicable))


def tile_path(folder: Path, window: Window) -> Path:
    return folder / f"{window.row}-{window.column}.tile"


def write_tile(folder: Path, grid: Grid, window: Window, files: list[MapFile], arrays: list[Floats]) -> None:
    """One plain TIFF with every band of every file, renamed into place when it is whole."""
    bands, path = np.concatenate(arrays, dtype=np.float32), tile_path(folder, window)
    for band, blank in zip(bands, [file.blank for file in files for _ in file.bands], strict=True):
        np.copyto(band, np.nan if blank is None else blank, where=np.isnan(band))
    layout = {
        "count": len(bands),
        "height": window.height,
        "width": window.width,
        "transform": grid.part(window).transform,
    }
    with MemoryFile() as memory:
        with memory.open(driver="GTiff", dtype="float32", interleave="band", **layout) as tile:
            tile.write(bands)
        # Python, unlike GDAL, says when the disk is full.
        unfinished = path.with_suffix(f".{os.getpid()}")
        unfinished.write_bytes(memory.getbuffer())
    unfinished.replace(path)


def write_array(path: Path, grid: Grid, file: MapFile, bands: Floats) -> None:
    """A raster that is in memory, as (band, row, column) with NaN for nodata."""
    whole = Window(0, 0, grid.height, grid.width)
    with TemporaryDirectory(dir=path.parent) as folder:
        write_tile(Path(folder), grid, whole, [file], [bands])
        write_geotiff(path, grid, file, Path(folder), [whole])


def write_geotiff(path: Path, grid: Grid, file: MapFile, folder: Path, windows: list[Window], skipped: int = 0) -> None:
    """From the tiles in ``folder``, whose first ``skipped`` bands are other files'."""
    mosaic, unfinished = folder / f"{skipped}.part", path.with_suffix(".part")
    ElementTree(_virtual_raster(grid, file, windows, skipped)).write(mosaic, encoding="utf-8")
    # Averaged overviews would turn flags and classes into values that do not exist.
    options: State = {"overview_resampling": "NEAREST", "bigtiff": "IF_SAFER"}
    options |= {"compress": "DEFLATE", "level": 1, "predictor": "YES"}  # QGIS for macOS cannot open ZSTD.
    try:
        with rasterio.Env(**_GDAL_SETTINGS):
            rasterio.shutil.copy(mosaic, unfinished, driver="COG", num_threads=thread_count(), **options)
            _check_whole(unfinished)
    except (RasterioError, CPLE_BaseError) as error:
        if "No space left" in str(error) or shutil.disk_usage(path.parent).free < 2**26:
            raise OSError(errno.ENOSPC, str(error)) from error
        remedy = "Check that its disk has room, and allows a file of this size (ulimit -f)."
        raise InputError(f"{path.name} could not be written ({error}). {remedy}") from error
    unfinished.replace(path)


def read_preview(path: Path, file: MapFile) -> Preview:
    with rasterio.open(path) as dataset:
        grid = Grid.of(dataset).thinned(_PREVIEW_SIDE)
        bands = dataset.read(out_shape=(dataset.count, grid.height, grid.width)).astype(np.float32)
        bands[bands == dataset.nodata] = np.nan
    return Preview(file, grid, dict(zip(file.bands, bands, strict=True)))


def _virtual_raster(grid: Grid, file: MapFile, windows: list[Window], skipped: int) -> Element:
    root = Element("VRTDataset", rasterXSize=str(grid.width), rasterYSize=str(grid.height))
    SubElement(root, "SRS").text = grid.crs
    SubElement(root, "GeoTransform").text = ", ".join(map(repr, map(float, grid.transform.to_gdal())))
    metadata = SubElement(root, "Metadata")
    for key, text in file.tags.items():
        SubElement(metadata, "MDI", key=key).text = text
    for index, (name, units) in enumerate(file.bands.items(), 1):
        band = SubElement(root, "VRTRasterBand", dataType="Byte" if file.classes else "Float32", band=str(index))
        SubElement(band, "Description").text = name
        SubElement(band, "UnitType").text = units
        if file.blank is not None:
            SubElement(band, "NoDataValue").text = str(file.blank)
        if file.classes:
            _add_colours(band, file.classes)
        for window in windows:
            source = SubElement(band, "SimpleSource")
            SubElement(source, "SourceFilename", relativeToVRT="1").text = tile_path(Path(), window).name
            SubElement(source, "SourceBand").text = str(skipped + index)
            size = {"xSize": str(window.width), "ySize": str(window.height)}
            SubElement(source, "SrcRect", size, xOff="0", yOff="0")
            SubElement(source, "DstRect", size, xOff=str(window.column), yOff=str(window.row))
    return root


def _add_colours(band: Element, classes: dict[int, tuple[str, str]]) -> None:
    SubElement(band, "ColorInterp").text = "Palette"
    table = SubElement(band, "ColorTable")
    for code in range(max(classes) + 1):
        red, green, blue = bytes.fromhex(classes[code][1][1:]) if code in classes else (0, 0, 0)
        SubElement(table, "Entry", c1=str(red), c2=str(green), c3=str(blue), c4="255" if code else "0")


def _check_whole(path: Path) -> None:
    """GDAL does not always report a write that failed. Every block must be there, and the last one must decode."""
    with rasterio.open(path) as dataset:
        for (row, column), _ in dataset.block_windows(1):
            if not dataset.get_tag_item(f"BLOCK_OFFSET_{column}_{row}", "TIFF", bidx=1):
                raise RasterioError("a block is missing")
        dataset.read(window=((dataset.height - 1, dataset.height), (dataset.width - 1, dataset.width)))


def colour_range(values: Floats) -> tuple[float, float]:
    """The middle 96% of the values, so that a few extremes do not wash out the rest."""
    present = values[np.isfinite(values)]
    low, high = np.quantile(present, [0.02, 0.98]) if len(present) else (0.0, 1.0)
    return float(low), float(high if high > low else low + max(abs(low) * 1e-3, 1e-6))


def write_style(path: Path, file: MapFile, first_band: Floats) -> None:
    """QGIS applies it when it opens a GeoTIFF of the same name."""
    root = Element("qgis", version="3.22", styleCategories="Symbology")
    renderer = SubElement(SubElement(root, "pipe"), "rasterrenderer", band="1", opacity="1", alphaBand="-1")
    if file.classes:
        renderer.set("type", "paletted")
        palette = SubElement(renderer, "colorPalette")
        for code, (label, colour) in file.classes.items():
            SubElement(palette, "paletteEntry", value=str(code), label=label, color=colour, alpha="255")
    else:
        low, high = colour_range(first_band)
        renderer.attrib |= {
            "type": "singlebandpseudocolor",
            "classificationMin": str(low),
            "classificationMax": str(high),
        }
        limits = {"minimumValue": str(low), "maximumValue": str(high)}
        ramp = SubElement(SubElement(renderer, "rastershader"), "colorrampshader", limits, colorRampType="INTERPOLATED")
        for value, colour in zip(np.linspace(low, high, len(_VIRIDIS)).tolist(), _VIRIDIS, strict=True):
            SubElement(ramp, "item", value=str(value), label=f"{value:.4g}", color=colour, alpha="255")
    path.write_bytes(_signed(tostring(root, "utf-8")))


def _signed(style: bytes) -> bytes:
    return b"%b\n<!-- undermap %08x -->" % (style, zlib.crc32(style))


def is_own_style(path: Path) -> bool:
    """Whether it is just as ``write_style`` left it, and so holds nothing of the user's."""
    content = path.read_bytes() if path.is_file() else b""
    return content == _signed(content.rpartition(b"\n")[0])
