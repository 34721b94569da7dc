"""The archive as a source: which route serves a read, and what it will cost."""

import threading
from collections.abc import Iterator
from functools import partial

import numpy as np
from cachetools import LRUCache, cached

from undermap.core.arrays import Flags, Floats, Ints, State
from undermap.core.embedding import EMBEDDING
from undermap.core.errors import ServiceError
from undermap.core.progress import notice
from undermap.geo.globe import WGS84, reproject
from undermap.geo.grid import Grid
from undermap.sources.archive.geotiffs import File, blocks_under, files_download_bytes, read_files
from undermap.sources.archive.index import Hosts, download_index, index_of
from undermap.sources.remote import NotFoundError, Remote
from undermap.sources.services import KNOWN_CODES, KNOWN_PLACE, Service, match_known_pixel, service_url
from undermap.sources.source import cells_as_points
from undermap.sources.utm import FILE_METRES, Boxes, Pieces, Share, UtmEmbeddings, level_metres
lazy from undermap.sources.archive.mosaic import Mosaic

# The official layout. Routes are chosen on these figures alone, so that the cache cannot change a result.
_BLOCK_PIXELS, _BLOCK_BYTES = 1024, 28e6
_BLOCK_METRES, _CHUNK_DEGREES, _CHUNK_BYTES = 10_240, 0.023, 2e6
# The files hold the exact pixel, and a map of the same ground needs them anyway: that is worth this many bytes.
_WORTH_OF_FILES = 2.5e8
# Cells this far apart each need a chunk of their own, and a block's worth of those costs less than the block.
_SCATTERED_CELL_METRES = _BLOCK_METRES * (_CHUNK_BYTES / _BLOCK_BYTES) ** 0.5
_MOSAIC_PIXEL_DEGREES = 9e-5
_CHECK_ATTEMPTS = 2


class ArchiveSource(UtmEmbeddings):
    """The archive at ``root``, which is then the only host contacted, or the public one if ``root`` is None."""

    def __init__(self, scale: float, root: str | None = None) -> None:
        super().__init__(scale)
        self._hosts, self._is_public = Hosts.of(root), root is None
        self.remote = self._hosts.is_url
        self._routes: set[str] = set()

    def years(self) -> list[int]:
        return index_of(self._hosts).years

    def describe(self) -> State:
        root = None if self._is_public else self._hosts.root
        return {"kind": "archive", "root": root, "scale": self.scale, "routes": sorted(self._routes)}

    @classmethod
    def services(cls) -> list[Service]:
        first, second = (partial(_check_files, name) for name in ("UNDERMAP_ARCHIVE", "UNDERMAP_ARCHIVE_FALLBACK"))
        advice = (
            "Check the connection, and HTTPS_PROXY if you are behind a proxy. "
            "The second host is used if it works; --embeddings also takes rasters of your own."
        )
        return [
            Service("Archive", first, advice),
            Service("Archive, second host", second, "It is needed only when the first host fails."),
            Service(
                "Archive mosaic", _check_mosaic, "Without it, scattered 10 m points are a larger download.", aid=True
            ),
        ]

    def at_points(self, lon: Floats, lat: Floats, years: Ints | None) -> Floats:
        years = self._each_year(years, len(lon))
        if mosaic := self._mosaic_for_points(lon, lat, years):
            return self._through_mosaic(mosaic, lon, lat, years, "Reading embeddings")
        return super().at_points(lon, lat, years)

    def on_tile(self, tile: Grid, wanted: Flags, year: int | None) -> Floats:
        if mosaic := self._mosaic_for_cells(tile):
            lon, lat, _ = cells_as_points(tile, wanted, None)
            return self._through_mosaic(mosaic, lon, lat, self._each_year(year, len(lon)), None)
        return super().on_tile(tile, wanted, year)

    def download_bytes(self, lon: Floats, lat: Floats, years: Ints | None) -> int:
        years = self._each_year(years, len(lon))
        return self._download_bytes(lon, lat, years, self._mosaic_for_points(lon, lat, years))

    def grid_download_bytes(self, tiles: list[Grid], year: int | None) -> int:
        if not (tiles and self.remote):
            return 0
        mosaic = self._mosaic_for_cells(tiles[0])
        block_metres = min(_BLOCK_PIXELS * level_metres(self.scale), FILE_METRES)
        lon, lat = _probes(tiles, 0.0 if mosaic else block_metres / 4)
        return self._download_bytes(lon, lat, self._each_year(year, len(lon)), mosaic)

    def _read(self, zones: list[Boxes], *, mapping: bool) -> Iterator[Share]:
        if files := self._files_under(zones):
            self._routes.add("files")
        return read_files(files, mapping=mapping)

    def _files_under(self, zones: list[Boxes]) -> list[tuple[File, Boxes]]:
        index = index_of(self._hosts)
        return [
            (File(self._hosts, path, boxes.epsg, self.scale), touching)
            for boxes in zones
            for path, touching in index.files_under(boxes)
        ]

    def _download_bytes(self, lon: Floats, lat: Floats, years: Ints, mosaic: Mosaic | None) -> int:
        if not self.remote:
            return 0
        through_mosaic = 0
        if mosaic:
            served = self._listed(lon, lat, years)[0] & np.isin(years, mosaic.years)
            through_mosaic = mosaic.download_bytes(lon[served], lat[served], years[served])
            lon, lat, years = lon[~served], lat[~served], years[~served]
        zones = Pieces(lon, lat, years, self._half).in_own_zones()
        return through_mosaic + files_download_bytes(self._files_under(zones))

    def _listed(self, lon: Floats, lat: Floats, years: Ints) -> tuple[Flags, int]:
        """Which points the index has a file for, and how many full blocks those would take."""
        pieces, listed, blocks = Pieces(lon, lat, years, 0.0), np.zeros(len(lon), bool), 0
        for _, boxes in self._files_under(pieces.in_own_zones()):
            listed[pieces.place[boxes.ids]] = True
            blocks += _distinct((boxes.edges[0] - 500_000) // _BLOCK_METRES, boxes.edges[1] // _BLOCK_METRES)
        return listed, blocks

    def _mosaic_for_points(self, lon: Floats, lat: Floats, years: Ints) -> Mosaic | None:
        if self._half or not self._hosts.mosaic:
            return None
        listed, blocks = self._listed(lon, lat, years)
        chunks = _distinct(lon[listed] // _CHUNK_DEGREES + 1e5 * years[listed], lat[listed] // _CHUNK_DEGREES)
        return _mosaic_of(self._hosts) if chunks * _CHUNK_BYTES + _WORTH_OF_FILES < blocks * _BLOCK_BYTES else None

    def _mosaic_for_cells(self, tile: Grid) -> Mosaic | None:
        return None if self._half or tile.cell_metres < _SCATTERED_CELL_METRES else _mosaic_of(self._hosts)

    def _through_mosaic(self, mosaic: Mosaic, lon: Floats, lat: Floats, years: Ints, label: str | None) -> Floats:
        """The files have the last word wherever the mosaic has nothing, or fails."""
        listed, _ = self._listed(lon, lat, years)
        values = np.full((len(lon), len(self.names)), np.nan, np.float32)
        values[listed] = EMBEDDING.decode(mosaic.codes_at(lon[listed], lat[listed], years[listed], label))
        if not (empty := np.isnan(values[:, 0])).all():
            self._routes.add("mosaic")
        values[empty] = super().at_points(lon[empty], lat[empty], years[empty])
        return values


@cached(LRUCache(maxsize=4), condition=threading.Condition())
def _mosaic_of(hosts: Hosts) -> Mosaic | None:
    if not hosts.mosaic:
        return None
    try:
        return Mosaic(hosts.mosaic)
    except NotFoundError:
        return None
    except ServiceError as error:
        notice(f"Reading the archive's files, a larger download than its mosaic. {error}")
        return None


def _distinct(first: Floats, second: Floats) -> int:
    return len(np.unique(first + 1j * second))


def _probes(tiles: list[Grid], metres: float) -> tuple[Floats, Floats]:
    """Centres of cells about ``metres`` apart, each tile's corners among them."""
    step = max(metres / tiles[0].cell_metres, 1)
    origins: dict[tuple[int, int], list[tuple[float, float]]] = {}
    for tile in tiles:
        origins.setdefault((tile.height, tile.width), []).append((tile.transform.c, tile.transform.f))
    x, y, t = [], [], tiles[0].transform
    for shape, corners in origins.items():
        rows, columns = np.meshgrid(
            *(np.linspace(0, n - 1, int(np.ceil((n - 1) / step)) + 1) // 1 + 0.5 for n in shape)
        )
        west, north = np.transpose(corners)
        x.append(np.add.outer(west, t.a * columns + t.b * rows).ravel())
        y.append(np.add.outer(north, t.d * columns + t.e * rows).ravel())
    return reproject(np.concatenate(x), np.concatenate(y), tiles[0].crs, WGS84)


def _check_files(variable: str) -> str:
    """The index is fetched afresh, so that the cache learns of new years."""
    remote = Remote(service_url(variable), attempts=_CHECK_ATTEMPTS)
    hosts = Hosts((remote,), None)
    index = download_index(hosts)
    [boxes] = Pieces(*KNOWN_PLACE, 0.0).in_own_zones()
    files = [(File(hosts, path, boxes.epsg, EMBEDDING.native_metres), boxes) for path, _ in index.files_under(boxes)]
    found = []
    for block, _ in blocks_under(files):
        bands = remote.read_ranges(block.file.path, block.level.spans(block.window)[: len(KNOWN_CODES)])
        found.append(EMBEDDING.decode(block.unpack(bands, boxes.window(block.level.grid, block.window)).ravel()))
    return f"years {index.years[0]} to {index.years[-1]}; {match_known_pixel(found)}"


def _check_mosaic() -> str:
    remote = Remote(service_url("UNDERMAP_MOSAIC"), attempts=_CHECK_ATTEMPTS)
    # The rest may come from the cache.
    remote.read("zarr.json")
    east, north = np.mgrid[-1:2, -1:2].reshape(2, -1) * _MOSAIC_PIXEL_DEGREES
    lon, lat, year = KNOWN_PLACE
    codes = (mosaic := Mosaic(remote)).codes_at(lon + east, lat + north, year.repeat(9))
    for error in mosaic.failures.values():
        raise error
    return match_known_pixel(list(EMBEDDING.decode(codes)))
