"""Finished tiles, kept beside the output so that a killed run can resume."""

import hashlib
import json
import os
import shutil
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement

import numpy as np
from rasterio.io import MemoryFile

from undermap.core.arrays import Floats
from undermap.core.outputs import file_stamps
from undermap.core.progress import notice
from undermap.geo.grid import Window
from undermap.mapping.products import MapFile
from undermap.mapping.tile import MapJob
from undermap.model.storage import fingerprint

NODATA = -9999.0


class TileStore:
    """A tile is one plain TIFF with every band of every output, renamed into place when it is whole."""

    def __init__(self, job: MapJob, out: Path) -> None:
        self.job, self.files = job, job.product.files(job.model)
        self._prefix = f".unfinished-{out.stem}-tiles-"
        self.folder = out.parent / f"{self._prefix}{_identity(job)}"
        self.folder.mkdir(parents=True, exist_ok=True)
        if len(self._folders()) > 1:
            notice("Tiles left by an earlier run are of another model or grid, and are not used.")

    def has(self, window: Window) -> bool:
        return self._path(window).with_suffix(".empty").exists() or self.has_values(window)

    def has_values(self, window: Window) -> bool:
        # After a power cut, a file can have its name and not its content.
        least = 4 * window.height * window.width * sum(len(file.bands) for file in self.files)
        return self._path(window).exists() and self._path(window).stat().st_size >= least

    def put(self, window: Window, arrays: list[Floats] | None) -> None:
        path = self._path(window)
        if arrays is None:
            path.with_suffix(".empty").touch()
            return
        for file, array in zip(self.files, arrays, strict=True):
            np.copyto(array, 0 if file.classes else NODATA, where=np.isnan(array))
        bands, transform = np.concatenate(arrays), self.job.grid.part(window).transform
        shape = {"count": len(bands), "height": window.height, "width": window.width}
        with MemoryFile() as memory:
            with memory.open(driver="GTiff", dtype="float32", interleave="band", transform=transform, **shape) as tile:
                tile.write(bands)
            # Python, unlike GDAL, says when the disk is full.
            unfinished = path.with_suffix(f".{os.getpid()}")
            unfinished.write_bytes(memory.getbuffer())
        unfinished.replace(path)

    def mosaic(self, number: int, windows: list[Window], tags: dict[str, str]) -> Path:
        """A virtual raster of one output, which GDAL can copy without holding it in memory."""
        file, grid = self.files[number], self.job.grid
        first_band = sum(len(earlier.bands) for earlier in self.files[:number])
        root = Element("VRTDataset", rasterXSize=str(grid.width), rasterYSize=str(grid.height))
        SubElement(root, "SRS").text = grid.crs
        SubElement(root, "GeoTransform").text = ", ".join(map(repr, map(float, grid.transform.to_gdal())))
        metadata = SubElement(root, "Metadata")
        for key, text in (tags | file.tags).items():
            SubElement(metadata, "MDI", key=key).text = text
        for index, (name, units) in enumerate(file.bands.items(), 1):
            band = SubElement(root, "VRTRasterBand", dataType="Byte" if file.classes else "Float32", band=str(index))
            SubElement(band, "Description").text = name
            SubElement(band, "UnitType").text = units
            SubElement(band, "NoDataValue").text = str(0 if file.classes else NODATA)
            if file.classes:
                _add_colours(band, file)
            for window in windows:
                source = SubElement(band, "SimpleSource")
                SubElement(source, "SourceFilename", relativeToVRT="1").text = self._path(window).name
                SubElement(source, "SourceBand").text = str(first_band + index)
                size = {"xSize": str(window.width), "ySize": str(window.height)}
                SubElement(source, "SrcRect", size, xOff="0", yOff="0")
                SubElement(source, "DstRect", size, xOff=str(window.column), yOff=str(window.row))
        path = self.folder / f"{number}.part"
        ElementTree(root).write(path, encoding="utf-8")
        return path

    def remove(self) -> None:
        for folder in self._folders():
            shutil.rmtree(folder, ignore_errors=True)

    def _folders(self) -> list[Path]:
        return [path for path in self.folder.parent.iterdir() if path.name.startswith(self._prefix)]

    def _path(self, window: Window) -> Path:
        return self.folder / f"{window.row}-{window.column}.tile"


def _add_colours(band: Element, file: MapFile) -> None:
    assert file.classes is not None
    SubElement(band, "ColorInterp").text = "Palette"
    table = SubElement(band, "ColorTable")
    for code in range(max(file.classes) + 1):
        red, green, blue = bytes.fromhex(file.classes[code][1][1:]) if code in file.classes else (0, 0, 0)
        SubElement(table, "Entry", c1=str(red), c2=str(green), c3=str(blue), c4="255" if code else "0")


def _identity(job: MapJob) -> str:
    # A source notes its routes as it reads, but they follow from the rest.
    descriptions = [source.describe() | {"routes": None} for source in job.predictors.sources]
    stamps = [file_stamps(path) for path in job.predictors.paths]
    parts = [
        fingerprint(job.model),
        repr(job.grid),
        repr(job.product),
        job.predictors.recipe.year,
        descriptions,
        stamps,
    ]
    digest = hashlib.sha256(json.dumps(parts).encode())
    for area in job.region.areas:
        digest.update(area.identity())
    return digest.hexdigest()[:20]
