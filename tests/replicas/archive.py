"""Replicas of the AlphaEarth archive, made of real pixels.

``build_archive`` writes true overviews and a true mosaic for a few patches of ground. ``endless_archive`` covers a
whole country at every level, for timing. Serve either's folder; the archive's root is then ``{url}/{FILES}``.
"""

import bisect
from compression import zstd
from functools import cache, lru_cache
from itertools import product
from typing import NamedTuple

import google_crc32c
import numpy as np
import rasterio
import shapely
from rasterio.windows import Window

from tests.replicas import layout
from tests.replicas.layout import BLOCK, FILES, LEVELS, MOSAIC, MOSAIC_NORTH, MOSAIC_PIXEL, SIDE, Tile, project
from tests.replicas.server import ranged_reply

CONTERMINOUS_US = (-125.0, 24.5, -66.9, 49.4)


class Patch(NamedTuple):
    """10 m codes by band, row and column, with row 0 in the south."""

    year: int
    epsg: int
    west: int
    south: int
    codes: np.ndarray

    @property
    def bounds(self):
        return self.west, self.south, self.west + 10 * self.codes.shape[2], self.south + 10 * self.codes.shape[1]

    def random_points(self, count, seed=0, margin=0):
        """Longitudes and latitudes at least ``margin`` metres inside."""
        low, high = np.add(self.bounds[:2], margin), np.subtract(self.bounds[2:], margin)
        return project(*np.random.default_rng(seed).uniform(low, high, (count, 2)).T, self.epsg, 4326)


def decoded(codes):
    every = np.arange(-127, 128)
    return np.append(np.nan, np.sign(every) * (every / 127.5) ** 2)[codes.view(np.uint8) ^ 128]


def real_pixels(data):
    with rasterio.open(data / "embeddings" / "wisconsin_10m_int8.tif") as dataset:
        return dataset.read()[:, ::-1]


def services(url):
    """The environment in which a served replica is the public archive."""
    return {"UNDERMAP_ARCHIVE": f"{url}/{FILES}", "UNDERMAP_MOSAIC": f"{url}/{MOSAIC}"}


@cache
def standard_patches(data):
    """Ground at each awkward place. Where two zones overlap they disagree, so that reading the wrong one shows."""
    pixels = real_pixels(data)

    def around(year, epsg, x, y, side, seed):
        start = 17 * seed
        codes = np.pad(pixels, [(0, 0), (start, side), (start, side)], mode="symmetric")[:, :side, :side].copy()
        return Patch(year, epsg, int(round(x, -1)) - 5 * side, int(round(y, -1)) - 5 * side, codes)

    with rasterio.open(data / "embeddings" / "official_window_bottom_up.tif") as official:
        known = Patch(2024, 32613, int(official.transform.c), int(official.transform.f), official.read())
    patches = {
        "corner": around(2024, 32616, 336_160, 4_751_360, 400, 0),
        "earlier": around(2023, 32616, 336_160, 4_751_360, 400, 1),
        "west": around(2024, 32615, *project(-90, 44.3, 4326, 32615), 240, 2),
        "east": around(2024, 32616, *project(-90, 44.3, 4326, 32616), 240, 3),
        "north": around(2024, 32636, 510_240, 0, 200, 4),
        "south": around(2024, 32736, 510_240, 10**7, 200, 5),
        "fiji": around(2024, 32760, *project(180, -16.8, 4326, 32760), 160, 6),
        "overhang": around(2024, 32633, *project(18, 60, 4326, 32633), 100, 7),
        "known": known,
    }
    # The sea lies along the eastern side of the corner.
    patches["corner"].codes[:, :, 340:] = patches["earlier"].codes[:, :, 340:] = -128
    return patches


def standard_archive(data, tmp_path_factory):
    """The folder of a replica of ``standard_patches``, built once a test session."""
    folder = tmp_path_factory.getbasetemp() / "standard-archive"
    return folder if folder.exists() else build_archive(folder, standard_patches(data).values())


def plain_level(replica, patch, level):
    """Rasterio's read of the files under a patch: pixel centres in the patch's zone, and their values."""
    found = []
    for tile in Tile.over(patch.year, patch.epsg, *patch.bounds):
        with rasterio.open(replica / FILES / tile.path, **({"overview_level": level - 1} if level else {})) as file:
            (top, bottom), (left, right) = rasterio.transform.rowcol(
                file.transform, patch.bounds[::2], patch.bounds[1::2]
            )
            window = Window.from_slices(
                (max(top, 0), min(bottom + 1, file.height)), (max(left, 0), min(right + 1, file.width))
            )
            rows, columns = np.mgrid[window.toslices()]
            x, y = file.transform @ (columns.ravel() + 0.5, rows.ravel() + 0.5)
            found.append(np.column_stack([x, y, decoded(file.read(window=window)).reshape(64, -1).T]))
    pixels = np.vstack(found)
    return pixels[np.isfinite(pixels[:, 2])]


def build_archive(folder, patches, *, mosaic=True):
    """Write the files, their index and the mosaic. A file takes one patch; blocks outside it have length 0."""
    patch_of = {}
    for patch in patches:
        for tile in Tile.over(patch.year, patch.epsg, *patch.bounds):
            assert patch_of.setdefault(tile, patch) is patch, "two patches share a file"
            _write_file(folder / FILES / tile.path, tile, patch)
    layout.write_index(folder, patch_of)
    if mosaic:
        _write_mosaic(folder, patches)
    return folder


def _write_file(path, tile, patch):
    row, column = (patch.south - tile.south) // 10, (patch.west - tile.west) // 10
    codes = patch.codes[:, max(-row, 0) : SIDE - row, max(-column, 0) : SIDE - column]
    row, column, blocks = max(row, 0), max(column, 0), {}
    sums = np.nan_to_num(decoded(codes).astype(np.float32))
    for level in range(LEVELS):
        spans = [
            range(first // BLOCK, (first + n - 1) // BLOCK + 1)
            for first, n in zip((row, column), codes.shape[1:], strict=True)
        ]
        for down, across in product(*spans):
            top, left = row - down * BLOCK, column - across * BLOCK
            part = codes[:, max(-top, 0) : BLOCK - top, max(-left, 0) : BLOCK - left]
            blocks[level, down, across] = layout.pack(part, max(top, 0), max(left, 0))
        sums = np.pad(sums, [(0, 0), (row % 2, (row + sums.shape[1]) % 2), (column % 2, (column + sums.shape[2]) % 2)])
        sums = sums[:, ::2, ::2] + sums[:, 1::2, ::2] + sums[:, ::2, 1::2] + sums[:, 1::2, 1::2]
        row, column, length = row // 2, column // 2, np.linalg.norm(sums, axis=0)
        rounded = np.rint(np.sign(sums) * np.sqrt(np.abs(sums) / np.maximum(length, 1e-9)) * 127.5)
        codes = np.where(length > 0, rounded.clip(-127, 127), -128).astype(np.int8)
    tables, pieces = layout.arrange(blocks)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(layout.header(tile, tables) + bytes(layout.GAP).join(data for _, data in pieces))


def _write_mosaic(folder, patches):
    """The nearest pixel of the zone that owns the ground."""
    years = sorted({patch.year for patch in patches})
    array = layout.create_mosaic(folder, years)
    for patch in patches:
        lon, lat = project(*np.meshgrid(patch.bounds[::2], patch.bounds[1::2]), patch.epsg, 4326)
        centre = 6 * (patch.epsg % 100) - 183
        lon = centre + ((lon - centre + 180) % 360 - 180).clip(-3, 3)
        lat = lat.clip(None, 0) if patch.epsg > 32700 else lat.clip(0, None)
        rows = np.arange(*np.rint((MOSAIC_NORTH - np.array([lat.max(), lat.min()])) / MOSAIC_PIXEL), dtype=int)
        columns = np.arange(*np.rint((np.array([lon.min(), lon.max()]) + 180) / MOSAIC_PIXEL), dtype=int)
        centres = np.meshgrid((columns + 0.5) * MOSAIC_PIXEL - 180, MOSAIC_NORTH - (rows + 0.5) * MOSAIC_PIXEL)
        x, y = project(*centres, 4326, patch.epsg)
        padded = np.pad(patch.codes, [(0, 0), (1, 1), (1, 1)], constant_values=-128)
        row = ((y - patch.south) // 10 + 1).clip(0, padded.shape[1] - 1).astype(int)
        column = ((x - patch.west) // 10 + 1).clip(0, padded.shape[2] - 1).astype(int)
        array[years.index(patch.year), :, rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1] = padded[:, row, column]


def endless_archive(folder, data, bounds=CONTERMINOUS_US, year=2024):
    """Write an index over ``bounds`` (northern degrees, or a polygon), and return the ``route`` for a Server.

    Files and shards are full-sized and exist only as replies, so a country takes seconds and no disk. Each repeats
    the same real pixels, drawn at random: levels and mosaic do not agree with one another, so use it for timing.
    """
    area = bounds if isinstance(bounds, shapely.Geometry) else shapely.box(*bounds)
    tiles = []
    for zone in range(int(area.bounds[0] + 180) // 6, int(area.bounds[2] + 180) // 6 + 1):
        part = (area.envelope & shapely.box(6 * zone - 180, 0, 6 * zone - 174, 84)).segmentize(0.25)
        x, y = project(*shapely.get_coordinates(part).T, 4326, 32601 + zone)
        tiles += Tile.over(year, 32601 + zone, x.min(), y.min(), x.max(), y.max())
    tile_at = {f"/{FILES}/{tile.path}": tile for tile in tiles if area.intersects(tile.outline())}
    layout.write_index(folder, tile_at.values())
    layout.create_mosaic(folder, [year])

    pixels, generator = real_pixels(data).reshape(64, -1), np.random.default_rng(0)

    def drawn(side):
        return np.take(pixels, generator.integers(pixels.shape[1], size=(side, side)), axis=1)

    packed = cache(lambda side: layout.pack(drawn(side)))
    places = [(level, *at) for level in range(LEVELS) for at in np.ndindex((layout.blocks_across(level),) * 2)]
    tables, pieces = layout.arrange({place: packed(min(SIDE >> place[0], BLOCK)) for place in places})
    header_of = lru_cache(256)(lambda tile: layout.header(tile, tables))
    chunk = zstd.compress(drawn(256), 3)
    table = np.column_stack([np.arange(256) * len(chunk), np.full(256, len(chunk))]).astype("<u8").tobytes()
    shard = [(number * len(chunk), chunk) for number in range(256)]
    shard.append((256 * len(chunk), table + google_crc32c.value(table).to_bytes(4, "little")))

    def route(request):
        if request.path in tile_at:
            return _reply_from(request, [(0, header_of(tile_at[request.path])), *pieces])
        return _reply_from(request, shard) if request.path.startswith(f"/{MOSAIC}/embeddings/c/") else None

    return route


def _reply_from(request, pieces):
    """A range of the file that holds each (offset, bytes), with zeros between."""

    def read(start, end):
        first, last = (bisect.bisect(pieces, place, key=lambda piece: piece[0]) for place in (start, end))
        body = bytearray(end - start)
        for offset, data in pieces[first - 1 : last]:
            part = memoryview(data)[max(start - offset, 0) : end - offset]
            body[max(offset - start, 0) : max(offset - start, 0) + len(part)] = part
        return memoryview(body)

    return ranged_reply(request, pieces[-1][0] + len(pieces[-1][1]), read)
