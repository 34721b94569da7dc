"""Live checks of the public hosts against a pixel whose value is known."""

import numpy as np

from undermap.core.embedding import EMBEDDING
from undermap.core.errors import ServiceError
from undermap.sources import known_pixel
from undermap.sources.archive.blocks import Block, File
from undermap.sources.archive.hosts import Hosts
from undermap.sources.archive.index import download_index
from undermap.sources.archive.ranges import read_ranges
from undermap.sources.remote import Remote
from undermap.sources.services import service_url
from undermap.sources.zones import Pieces
lazy from undermap.sources.archive.mosaic import Mosaic

_ATTEMPTS = 2
_MOSAIC_PIXEL_DEGREES = 9e-5


def check_files(variable: str) -> str:
    """The index is fetched afresh, so that the cache learns of new years."""
    remote = Remote(service_url(variable), attempts=_ATTEMPTS)
    hosts = Hosts((remote,), None)
    index = download_index(hosts)
    place = np.array([known_pixel.LON]), np.array([known_pixel.LAT]), np.array([known_pixel.YEAR])
    [boxes] = Pieces(*place, 0.0).in_own_zones()
    found = []
    for path, _ in index.files_under(boxes):
        file = File(hosts, path, boxes.epsg, EMBEDDING.native_metres)
        level = file.level()
        for window, _ in boxes.by_block(level.grid, level.block_height, level.block_width):
            bands = read_ranges(remote, path, level.spans(window)[: len(known_pixel.CODES)])
            found.append(Block(file, level, window).unpack(bands, boxes.window(level.grid, window)).ravel().tolist())
    return f"years {index.years[0]} to {index.years[-1]}; {_verdict(found)}"


def check_mosaic() -> str:
    remote = Remote(service_url("UNDERMAP_MOSAIC"), attempts=_ATTEMPTS)
    # The rest may come from the cache.
    remote.read("zarr.json")
    east, north = np.mgrid[-1:2, -1:2].reshape(2, -1) * _MOSAIC_PIXEL_DEGREES
    codes = Mosaic(remote).codes_at(known_pixel.LON + east, known_pixel.LAT + north, np.full(9, known_pixel.YEAR))
    return _verdict(codes[:, : len(known_pixel.CODES)].tolist())


def _verdict(found: list[list[int]]) -> str:
    if known_pixel.CODES not in found:
        raise ServiceError(
            f"The known pixel should start {known_pixel.CODES}, but {found[0] if found else 'nothing'} was "
            "read: the data or its layout has changed."
        )
    return "the known pixel matches"
