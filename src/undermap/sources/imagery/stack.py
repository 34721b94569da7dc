"""A year of observations of chosen pixels, read so that each block is fetched once for all of them."""

from collections.abc import Callable
from functools import partial

import numpy as np

from undermap.core.arrays import Array, Flags, Floats, Ints
from undermap.core.running import in_parallel
from undermap.geo.globe import reproject
from undermap.sources.cog import Cog
from undermap.sources.imagery.catalogue import Scene, read_asset
from undermap.sources.imagery.sensors import Sensor

_DOWNLOAD_THREADS = 32
_UNSEEN = -1
# With the offset in place, so low a number would be a reflectance of -0.01.
_DARK, _DARK_SHARE = 900, 0.002


class Stack:
    """Arrays are (pass, pixel). A pixel takes each pass from the best scene that saw it, so none counts twice."""

    def __init__(self, sensor: Sensor, passes: list[list[Scene]], x: Floats, y: Floats, crs: str) -> None:
        self.sensor, self._passes, self._crs = sensor, passes, crs
        self._places = {crs: (x, y)}
        self._files: dict[str, Cog] = {}
        self._scene_of = np.full((len(passes), len(x)), _UNSEEN, dtype=np.int8)
        self.clear: Flags = np.zeros(self._scene_of.shape, dtype=bool)
        self.each_pass(self._screen)

    def each_pass(self, task: Callable[[int], None]) -> None:
        list(in_parallel(task, range(len(self._passes)), threads=_DOWNLOAD_THREADS))

    def observe(self, index: int, band: str, wanted: Flags) -> Floats:
        """One pass's reflectance or backscatter at the ``wanted`` pixels, and NaN elsewhere."""
        values = np.full(len(wanted), np.nan)
        for number, scene in enumerate(self._passes[index]):
            pixels = np.flatnonzero(wanted & (self._scene_of[index] == number))
            if len(pixels):
                numbers = self._take(scene, self.sensor.assets[band], pixels).astype(np.float64)
                # Copies that have had the offset removed cannot be negative, so no copy is.
                scaled = np.maximum(numbers - (scene.zero or 0), 0) * self.sensor.gain
                values[pixels] = np.where(numbers > 0, scaled, np.nan)
        return values

    def series(self, band: str, wanted: Flags) -> Floats:
        values = np.empty(wanted.shape, dtype=np.float32)

        def fill(index: int) -> None:
            values[index] = self.observe(index, band, wanted[index])

        self.each_pass(fill)
        return values

    def _screen(self, index: int) -> None:
        first = next(iter(self.sensor.masks or self.sensor.assets.values()))
        for number, scene in enumerate(self._passes[index]):
            pixels = np.flatnonzero(self._scene_of[index] == _UNSEEN)
            if not len(pixels) or not self._is_legible(scene):
                continue
            flags = self._take(scene, first, pixels)
            seen = self.sensor.seen(flags)
            pixels, flags = pixels[seen], flags[seen]
            self._scene_of[index, pixels] = number
            for asset, usable in self.sensor.masks.items():
                pixels = pixels[usable(flags if asset == first else self._take(scene, asset, pixels))]
            self.clear[index, pixels] = True

    def _is_legible(self, scene: Scene) -> bool:
        """Dark pixels prove that the offset is gone. Without them, bright ground and the offset look alike."""
        if scene.zero is not None:
            return True
        blue = self._file(scene, self.sensor.assets["B2"])
        overview = blue.block(len(blue.grids) - 1, 0, 0)
        if overview is None:
            return False
        return bool(((overview > 0) & (overview < _DARK)).sum() > _DARK_SHARE * (overview > 0).sum())

    def _file(self, scene: Scene, asset: str) -> Cog:
        href = scene.hrefs[asset]
        if href not in self._files:
            self._files[href] = Cog(href, partial(read_asset, self.sensor, href))
        return self._files[href]

    def _take(self, scene: Scene, asset: str, pixels: Ints) -> Array:
        """The stored numbers under these pixels' centres; 0 where the file has none."""
        numbers = np.zeros(len(pixels), dtype=np.uint16 if self.sensor.masks else np.float32)
        if not len(pixels):
            return numbers
        file = self._file(scene, asset)
        grid, (tall, wide) = file.grids[0], file.block_shape(0)
        if grid.crs not in self._places:
            self._places[grid.crs] = reproject(*self._places[self._crs], self._crs, grid.crs)
        x, y = self._places[grid.crs]
        rows, columns = grid.to_cells(x[pixels], y[pixels], grid.crs)
        inside = np.flatnonzero((rows >= 0) & (rows < grid.height) & (columns >= 0) & (columns < grid.width))
        (down, row), (across, column) = (
            np.divmod(rows[inside].astype(int), tall),
            np.divmod(columns[inside].astype(int), wide),
        )
        blocks = down * grid.width + across
        for number in np.flatnonzero(np.bincount(blocks)):
            if (block := file.block(0, *divmod(int(number), grid.width))) is not None:
                here = blocks == number
                numbers[inside[here]] = block[row[here], column[here]]
        return numbers
