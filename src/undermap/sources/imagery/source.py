"""Annual composites as a source. Places are taken a patch and a year at a time, and each result is cached."""

import hashlib
from collections.abc import Iterator
from datetime import date
from functools import partial
from typing import NamedTuple

import numpy as np

from undermap.core.arrays import Flags, Floats, Ints, State, groups
from undermap.core.cache import disk_cache
from undermap.core.errors import InputError, ServiceError, import_extra
from undermap.core.running import in_parallel
from undermap.geo.globe import WGS84, reproject, wrap_longitude
from undermap.geo.grid import Grid
from undermap.sources.imagery import composites
from undermap.sources.imagery.catalogue import edition, find_passes, read_asset, search
from undermap.sources.imagery.footprint import Footprints, reach_metres
from undermap.sources.imagery.sensors import sensor_of
from undermap.sources.imagery.stack import Stack
from undermap.sources.services import service_url
from undermap.sources.source import Source

_PATCHES_PER_DEGREE = 10
_LARGEST_SCALE = 10_000
# The observations (passes x pixels) that are held at once.
_OBSERVATIONS = 2**24
# Wider than any footprint's reach per metre, at the latitudes that are imaged.
_DEGREES_PER_METRE = 1 / 110_000
_PATCHES_AT_ONCE = 2
# Changes whenever the rules do, so that old results in the cache are not used.
_RULES_VERSION = 1


class _Patch(NamedTuple):
    """The places of one year in one tenth of a degree, which lies in one UTM zone."""

    points: Ints
    lon: Floats
    lat: Floats
    year: int


class Imagery(Source):
    remote = True

    def __init__(self, family: str, names: tuple[str, ...], scale: float | None, bare_soil: str) -> None:
        if scale and scale > _LARGEST_SCALE:
            raise InputError(
                f"{names[0]} cannot be averaged over {scale:g} m. Use a scale of at most {_LARGEST_SCALE}."
            )
        import_extra("pystac_client", "imagery")
        self.family, self.names, self.scale, self.bare_soil = family, names, scale, bare_soil

    def describe(self) -> State:
        return {"kind": self.family, "names": list(self.names), "scale": self.scale, "bare_soil": self.bare_soil}

    def years(self) -> list[int]:
        return list(range({"landsat": 2013, "sentinel1": 2015, "sentinel2": 2016}[self.family], date.today().year))

    def at_points(self, lon: Floats, lat: Floats, years: Ints | None) -> Floats:
        return self._values(lon, lat, years, f"{sensor_of(self.family).label} composites")

    def on_tile(self, tile: Grid, wanted: Flags, year: int | None) -> Floats:
        lon, lat = (axis[wanted] for axis in tile.centres())
        return self._values(lon, lat, None if year is None else np.full(len(lon), year), None)

    def download_bytes(self, lon: Floats, lat: Floats, years: Ints | None) -> int:
        sensor, blocks = sensor_of(self.family), 0
        for patch in self._patches(lon, lat, years):
            if not disk_cache().has(self._key(patch)):
                x, y = reproject(patch.lon, patch.lat, WGS84, _utm(patch))
                blocks += len(np.unique(x // sensor.block_metres + 1j * (y // sensor.block_metres)))
        return self._bytes(blocks * (1 + 2 * reach_metres(self.scale) / sensor.block_metres) ** 2)

    def grid_download_bytes(self, tiles: list[Grid], year: int | None) -> int:
        side = sensor_of(self.family).block_metres
        return self._bytes(sum(max(tile.size * min(tile.cell_metres / side, 1) ** 2, 1) for tile in tiles))

    def _bytes(self, blocks: float) -> int:
        sensor = sensor_of(self.family)
        # Four bands sort the observations, whichever are asked for.
        return int(blocks * sensor.band_bytes * min(len(self.names) + 4, len(sensor.assets)))

    def _values(self, lon: Floats, lat: Floats, years: Ints | None, label: str | None) -> Floats:
        values = np.full((len(lon), len(self.names)), np.nan, dtype=np.float32)
        patches = list(self._patches(lon, lat, years))
        results = in_parallel(self._cached, patches, label, threads=_PATCHES_AT_ONCE if label else 1)
        for patch, result in zip(patches, results, strict=True):
            values[patch.points] = result
        return values

    def _patches(self, lon: Floats, lat: Floats, years: Ints | None) -> Iterator[_Patch]:
        lon, years = wrap_longitude(lon), np.full(len(lon), self.years()[-1]) if years is None else years
        imaged = np.isfinite(lon) & (np.abs(lat) < 84) & (years >= self.years()[0]) & (years <= date.today().year)
        for year in np.unique(years[imaged]):
            points = np.flatnonzero(imaged & (years == year))
            for group in groups(*(np.floor(axis[points] * _PATCHES_PER_DEGREE) for axis in (lat, lon))):
                yield _Patch(points[group], lon[points[group]], lat[points[group]], int(year))

    def _key(self, patch: _Patch) -> str:
        places = hashlib.sha256(patch.lon.tobytes() + patch.lat.tobytes()).hexdigest()
        catalogue = service_url(sensor_of(self.family).catalogue)
        return f"composites {_RULES_VERSION} {catalogue} {self.describe()} {edition(patch.year)} {places}"

    def _cached(self, patch: _Patch) -> Floats:
        if (stored := disk_cache().get(key := self._key(patch))) is None:
            disk_cache().put(key, stored := self._composite(patch).astype(np.float32).tobytes())
        return np.frombuffer(stored, dtype=np.float32).reshape(-1, len(self.names))

    def _composite(self, patch: _Patch) -> Floats:
        sensor, crs = sensor_of(self.family), _utm(patch)
        passes = find_passes(sensor, self._box(patch), patch.year)
        if len(passes) < composites.LEAST_OBSERVATIONS:
            return np.full((len(patch.points), len(self.names)), np.nan)
        columns, rows = ((axis - sensor.anchor) / sensor.metres for axis in reproject(patch.lon, patch.lat, WGS84, crs))
        footprints = Footprints(rows, columns, self.scale, sensor.metres)
        x, y = ((cells + 0.5) * sensor.metres + sensor.anchor for cells in (footprints.columns, footprints.rows))
        rule = partial(composites.optical, bare_soil=self.bare_soil) if sensor.roles else composites.radar
        pixels, step = np.empty((len(self.names), len(x)), dtype=np.float32), _OBSERVATIONS // len(passes)
        for start in range(0, len(x), step):
            part = slice(start, start + step)
            pixels[:, part] = rule(Stack(sensor, passes, x[part], y[part], crs), self.names)
        return np.column_stack([footprints.means(layer) for layer in pixels])

    def _box(self, patch: _Patch) -> tuple[float, float, float, float]:
        """The whole patch and a margin, so that the scenes found do not depend on which places are in it."""
        west, south = (np.floor(axis[0] * _PATCHES_PER_DEGREE) / _PATCHES_PER_DEGREE for axis in (patch.lon, patch.lat))
        side, margin = 1 / _PATCHES_PER_DEGREE, reach_metres(self.scale) * _DEGREES_PER_METRE
        across = margin / np.cos(np.radians(south))
        box = np.clip([west - across, south - margin, west + side + across, south + side + margin], -180, 180)
        return tuple(box.round(3).tolist())


def _utm(patch: _Patch) -> str:
    """The northern code even in the south, as Landsat has it. Sentinel's pixels lie on the same lattice in both."""
    return f"EPSG:{32601 + int((patch.lon[0] + 180) // 6) % 60}"


def check(family: str) -> str:
    """Find one scene and read its first bytes."""
    sensor = sensor_of(family)
    scenes = search(sensor, retries=0, limit=10, max_items=10)
    if not scenes:
        raise ServiceError(f"{service_url(sensor.catalogue)} lists no {sensor.label} scenes. Try again later.")
    read_asset(sensor, next(iter(scenes[0].hrefs.values())), 0, 16, attempts=1)
    return f"found and read {scenes[0].id}"
