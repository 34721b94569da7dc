"""Annual composites as a source. Places are taken a patch and a year at a time, and each result is cached."""

import hashlib
import os
from collections.abc import Iterator
from datetime import date
from functools import partial
from typing import ClassVar

import numpy as np

from undermap.core.arrays import Floats, Ints, State, groups
from undermap.core.cache import disk_cache
from undermap.core.errors import require_choice
from undermap.core.progress import notice, quiet
from undermap.core.sharing import lock_for
from undermap.geo.globe import WGS84, reproject, utm_crs, wrap_longitude
from undermap.geo.grid import Bounds, Grid
from undermap.sources.imagery import composites
from undermap.sources.imagery.sensors import LANDSAT, SENTINEL1, SENTINEL2, Sensor
from undermap.sources.keeping import recalled
from undermap.sources.services import Service, service_url
from undermap.sources.source import Batch, CovariateFamily, FamilyOptions
from undermap.sources.squares import add_squares
lazy from undermap.sources.imagery.scenes import Scene, Stack, check_catalogue, edition, find_passes, stac_client

_PATCHES_PER_DEGREE = 10
# The observations (passes x pixels) that are held at once.
_OBSERVATIONS = 2**24
# Wider than any footprint's reach per metre, at the latitudes that are imaged.
_DEGREES_PER_METRE = 1 / 110_000
_PATCHES_AT_ONCE = 2
# Changes whenever the rules do, so that old results in the cache are not used.
_RULES_VERSION = 1
_BUFFER_METRES = 10.0
_STRIPS = 20
# Less than this much of a pixel is an accident of rounding.
_SLIVER = 1e-6


class Imagery(CovariateFamily):
    remote = True
    largest_scale = 10_000
    usual_sensor: ClassVar[Sensor]

    def __init__(self, names: tuple[str, ...], scale: float | None, options: FamilyOptions) -> None:
        super().__init__(names, scale, options)
        stac_client()
        # Why each scene that has failed did, by id. It stays out for the run, so that neighbouring places agree.
        self._faults: dict[str, str] = {}

    @classmethod
    def sensor(cls) -> Sensor:
        return cls.usual_sensor

    @classmethod
    def services(cls) -> list[Service]:
        return [Service.for_covariates(cls.usual_sensor.label, lambda: check_catalogue(cls.sensor()))]

    @property
    def label(self) -> str:
        return f"{self.sensor().label} composites"

    def describe(self) -> State:
        return super().describe() | {"bare_soil": self.options.bare_soil}

    def years(self) -> list[int]:
        return list(range(self.usual_sensor.first_year, date.today().year))

    def download_bytes(self, lon: Floats, lat: Floats, years: Ints | None) -> int:
        sensor, blocks = self.sensor(), 0
        for patch in self._batches(lon, lat, years):
            if not disk_cache().has(self._key(patch)):
                x, y = reproject(patch.lon, patch.lat, WGS84, _utm(patch))
                blocks += len(groups(x // sensor.block_metres, y // sensor.block_metres))
        return self._bytes(blocks * (1 + 2 * _reach_metres(self.scale) / sensor.block_metres) ** 2)

    def grid_download_bytes(self, tiles: list[Grid], year: int | None) -> int:
        side = self.sensor().block_metres
        return self._bytes(sum(max(tile.size * min(tile.cell_metres / side, 1) ** 2, 1) for tile in tiles))

    def _bytes(self, blocks: float) -> int:
        sensor = self.sensor()
        # Four bands sort the observations, whichever are asked for.
        return int(blocks * sensor.band_bytes * min(len(self.names) + 4, len(sensor.assets)))

    def _threads(self, mapping: bool) -> int:
        return 1 if mapping else _PATCHES_AT_ONCE

    def _batches(self, lon: Floats, lat: Floats, years: Ints | None) -> Iterator[Batch]:
        """Patches: the places of one year in one tenth of a degree, which lies in one UTM zone."""
        lon, years = wrap_longitude(lon), np.full(len(lon), self.years()[-1]) if years is None else years
        imaged = np.isfinite(lon) & (np.abs(lat) < 84) & (years >= self.years()[0]) & (years <= date.today().year)
        for year in np.unique(years[imaged]):
            points = np.flatnonzero(imaged & (years == year))
            for group in groups(*(np.floor(axis[points] * _PATCHES_PER_DEGREE) for axis in (lat, lon))):
                yield Batch(points[group], lon[points[group]], lat[points[group]], int(year))

    def _key(self, patch: Batch) -> str:
        places = hashlib.sha256(patch.lon.tobytes() + patch.lat.tobytes()).hexdigest()
        catalogue = service_url(self.sensor().catalogue)
        return f"composites {_RULES_VERSION} {catalogue} {self.describe()} {edition(patch.year)} {places}"

    def _read(self, patch: Batch) -> Floats:
        key, shape = self._key(patch), (len(patch.points), len(self.names))
        if (stored := recalled(key, lambda data: np.frombuffer(data, np.float32).reshape(shape))) is not None:
            return stored
        passes = find_passes(self.sensor(), self._box(patch), patch.year)
        scenes = [scene for copies in passes for scene in copies]
        faults = {scene.id: "Its entry in the catalogue makes no sense." for scene in scenes if not scene.hrefs}
        faults |= {scene.id: self._faults[scene.id] for scene in scenes if scene.id in self._faults}
        known = None
        while known != len(faults):
            known, values = len(faults), self._composite(patch, passes, faults).astype(np.float32)
        for name, reason in sorted(faults.items()):
            with lock_for(name):
                if name not in self._faults:
                    self._faults[name] = reason
                    # The values differ for it, so even a quiet run says so.
                    with quiet.set(False):
                        notice(f"The {self.label} leave out the scene {name}. {reason}")
        if not faults:
            disk_cache().put(key, values.tobytes())
        return values

    def _composite(self, patch: Batch, passes: list[list[Scene]], faults: dict[str, str]) -> Floats:
        sensor, crs = self.sensor(), _utm(patch)
        if len(passes) < composites.LEAST_OBSERVATIONS:
            return np.full((len(patch.points), len(self.names)), np.nan)
        columns, rows = ((axis - sensor.anchor) / sensor.metres for axis in reproject(patch.lon, patch.lat, WGS84, crs))
        footprints = _Footprints(rows, columns, self.scale, sensor.metres)
        x, y = ((cells + 0.5) * sensor.metres + sensor.anchor for cells in (footprints.columns, footprints.rows))
        rule = partial(composites.optical, bare_soil=self.options.bare_soil) if sensor.roles else composites.radar
        pixels, step = np.empty((len(self.names), len(x)), dtype=np.float32), _OBSERVATIONS // len(passes)
        for start in range(0, len(x), step):
            part = slice(start, start + step)
            pixels[:, part] = rule(Stack(sensor, passes, x[part], y[part], crs, faults), self.names)
        return np.column_stack([footprints.means(layer) for layer in pixels])

    def _box(self, patch: Batch) -> Bounds:
        """The whole patch and a margin, so that the scenes found do not depend on which places are in it."""
        west, south = (np.floor(axis[0] * _PATCHES_PER_DEGREE) / _PATCHES_PER_DEGREE for axis in (patch.lon, patch.lat))
        side, margin = 1 / _PATCHES_PER_DEGREE, _reach_metres(self.scale) * _DEGREES_PER_METRE
        across = margin / np.cos(np.radians(south))
        box = np.clip([west - across, south - margin, west + side + across, south + side + margin], -180, 180)
        return tuple(box.round(3).tolist())


def _utm(patch: Batch) -> str:
    """The northern code even in the south, as Landsat has it. Sentinel's pixels lie on the same lattice in both."""
    return utm_crs(patch.lon[0], lat=0)


class Sentinel2(Imagery):
    kind = "sentinel2"
    usual_sensor = SENTINEL2["planetary"]
    members = composites.optical_names("S2", usual_sensor.assets)
    credit = "Contains modified Copernicus Sentinel data {years}."

    @classmethod
    def sensor(cls) -> Sensor:
        catalogue = os.environ.get("UNDERMAP_SENTINEL2", "planetary")
        require_choice("UNDERMAP_SENTINEL2", catalogue, SENTINEL2)
        return SENTINEL2[catalogue]


class Landsat(Imagery):
    kind = "landsat"
    usual_sensor = LANDSAT
    members = composites.optical_names("LS", usual_sensor.assets)
    credit = "Landsat 8 and 9 Collection 2 imagery courtesy of the U.S. Geological Survey."


class Sentinel1(Imagery):
    kind = "sentinel1"
    usual_sensor = SENTINEL1
    members = tuple(composites.RADAR)
    credit = (
        "Contains modified Copernicus Sentinel data {years}, "
        "terrain-corrected by Catalyst for the Microsoft Planetary Computer (CC BY 4.0)."
    )


class _Footprints:
    """The ground that values are averaged over: discs of 10 m radius, or squares of the given scale.

    They lie around fractional pixel positions. ``rows`` and ``columns`` are the pixels that they need.
    """

    def __init__(self, rows: Floats, columns: Floats, scale: float | None, pixel_metres: float) -> None:
        self._strips = (
            _disc_strips(_BUFFER_METRES) if scale is None else np.array([[0, scale / 2, scale / 2]])
        ) / pixel_metres
        reach = _reach_metres(scale) / pixel_metres - _SLIVER
        top, left = np.floor(rows.min() - reach), np.floor(columns.min() - reach)
        self._centres = rows - top, columns - left
        tops, lefts = (np.floor(centre - reach).astype(int).clip(0) for centre in self._centres)
        bottoms, rights = (np.ceil(centre + reach).astype(int) for centre in self._centres)
        corners = np.zeros((bottoms.max() + 1, rights.max() + 1), dtype=np.int32)
        for row, column, sign in ((tops, lefts, 1), (tops, rights, -1), (bottoms, lefts, -1), (bottoms, rights, 1)):
            np.add.at(corners, (row, column), sign)
        self._needed = corners.cumsum(axis=0, dtype=np.int32).cumsum(axis=1, dtype=np.int32) > 0
        needed_rows, needed_columns = np.nonzero(self._needed)
        self.rows: Ints = needed_rows + int(top)
        self.columns: Ints = needed_columns + int(left)

    def means(self, values: Floats) -> Floats:
        """Each footprint's area-weighted mean over the pixels that have a value."""
        plane = np.full((1, *self._needed.shape), np.nan, dtype=np.float32)
        plane[0, self._needed] = np.where(np.isfinite(values), values, np.nan)
        rows, columns = self._centres
        sums, areas = np.zeros((len(rows), 1)), np.zeros(len(rows))
        for offset, *halves in self._strips:
            half_height, half_width = (np.full(len(rows), half) for half in halves)
            add_squares(plane, (rows + offset, columns, half_height, half_width), sums, areas)
        return sums[:, 0] / np.where(areas > _SLIVER * self._strips[:, 2].max(), areas, np.nan)


def _reach_metres(scale: float | None) -> float:
    return _BUFFER_METRES if scale is None else scale / 2


def _disc_strips(radius: float) -> Floats:
    """The offset, half height and half width of level strips, each with the area of its slice of the disc."""
    edges = np.linspace(-1, 1, _STRIPS + 1)
    areas = np.diff(edges * np.sqrt(1 - edges**2) + np.arcsin(edges))
    heights = np.diff(edges)
    return radius * np.column_stack([edges[:-1] + heights / 2, heights / 2, areas / heights / 2])
