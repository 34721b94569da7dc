"""The official archive's file formats, written directly because GDAL takes seconds over each 8192-pixel file."""

import hashlib
import struct
from compression import zstd
from itertools import product
from typing import NamedTuple

import geopandas
import numpy as np
import shapely
import zarr
from pyproj import Transformer

FILES, MOSAIC = "tge-labs/aef/v1/annual", "tge-labs/aef-mosaic"
BUCKET = "us-west-2.opendata.source.coop"
SIDE, BLOCK, LEVELS, FILE_METRES = 8192, 1024, 14, 81_920
GAP, HEADER = 8, 90_000
MOSAIC_PIXEL, MOSAIC_NORTH = 8.983111749910169e-05, 83.68570533713473

_TYPES = {"ascii": 2, "<u2": 3, "<u4": 4, "<f8": 12, "<u8": 16}
_NAMES = "".join(f'<Item name="DESCRIPTION" sample="{n}" role="description">A{n:02d}</Item>' for n in range(64))
_transformers = {}


def project(x, y, source, target):
    if (source, target) not in _transformers:
        _transformers[source, target] = Transformer.from_crs(source, target, always_xy=True)
    return _transformers[source, target].transform(x, y)


class Tile(NamedTuple):
    """One file. Its edges follow the northern lattice, counted from the equator in both hemispheres."""

    year: int
    epsg: int
    west: int
    south: int

    @classmethod
    def over(cls, year, epsg, west, south, east, north):
        equator = 10**7 * (epsg > 32700)
        wests = range(int(west - (west - 500_000) % FILE_METRES), int(np.ceil(east)), FILE_METRES)
        souths = range(int(south - (south - equator) % FILE_METRES), int(np.ceil(north)), FILE_METRES)
        return [cls(year, epsg, *corner) for corner in product(wests, souths)]

    @property
    def zone(self):
        return f"{self.epsg % 100}{'S' if self.epsg > 32700 else 'N'}"

    @property
    def path(self):
        image = hashlib.sha256(repr(self).encode()).hexdigest()[:16]
        return f"{self.year}/{self.zone}/x{image}-0000000000-0000000000.tiff"

    def outline(self):
        """In degrees, cut at the zone's meridians."""
        box = shapely.box(self.west, self.south, self.west + FILE_METRES, self.south + FILE_METRES)
        lon, lat = project(*shapely.get_coordinates(box.segmentize(FILE_METRES / 16)).T, self.epsg, 4326)
        centre = 6 * (self.epsg % 100) - 183
        ring = np.column_stack([centre + (lon - centre + 180) % 360 - 180, lat])
        return shapely.Polygon(ring) & shapely.box(centre - 3, -90, centre + 3, 90)


def write_index(folder, tiles):
    rows = [
        {
            "crs": f"EPSG:{tile.epsg}",
            "path": f"s3://{BUCKET}/{FILES}/{tile.path}",
            "year": tile.year,
            "utm_zone": tile.zone,
            "utm_west": float(tile.west),
            "utm_south": float(tile.south),
            "utm_east": float(tile.west + FILE_METRES),
            "utm_north": float(tile.south + FILE_METRES),
            "geom": tile.outline(),
        }
        for tile in tiles
    ]
    frame = geopandas.GeoDataFrame(rows, geometry="geom", crs=4326)
    frame[["wgs84_west", "wgs84_south", "wgs84_east", "wgs84_north"]] = frame.bounds
    (folder / FILES).mkdir(parents=True, exist_ok=True)
    frame.rename_axis("fid").reset_index().to_parquet(folder / FILES / "aef_index.parquet")


def blocks_across(level):
    return max((SIDE >> level) // BLOCK, 1)


def pack(codes, row=0, column=0):
    """Each band of a block that holds ``codes`` at this row and column, padded with nodata as the real ones are."""
    block, packed = np.full((BLOCK, BLOCK), -128, np.int8), []
    for band in codes:
        block[row : row + band.shape[0], column : column + band.shape[1]] = band
        packed.append(zstd.compress(block, 1))
    return packed


def arrange(blocks):
    """From ``{(level, row, column): bands}``, the block tables, and each (offset, bytes) with coarse levels first."""
    tables = [np.zeros((2, 64, blocks_across(level), blocks_across(level)), np.int64) for level in range(LEVELS)]
    offset, pieces = HEADER, []
    for _, band, row, column, level in sorted((-lv, b, r, c, lv) for lv, r, c in blocks for b in range(64)):
        data = blocks[level, row, column][band]
        tables[level][:, band, row, column] = offset, len(data)
        pieces.append((offset, data))
        offset += len(data) + GAP
    return tables, pieces


def header(tile, tables):
    """A bottom-up, band-separate BigTIFF with a directory for each level."""
    data = b"II" + struct.pack("<HHHQ", 43, 8, 0, 16)
    for level, (offsets, lengths) in enumerate(tables):
        tags = {
            254: ("<u4", [int(level > 0)]),
            256: ("<u2", [SIDE >> level]),
            257: ("<u2", [SIDE >> level]),
            258: ("<u2", [8] * 64),
            259: ("<u2", [50_000]),
            262: ("<u2", [1]),
            277: ("<u2", [64]),
            284: ("<u2", [2]),
            317: ("<u2", [1]),
            322: ("<u2", [BLOCK]),
            323: ("<u2", [BLOCK]),
            324: ("<u8", offsets),
            325: ("<u4", lengths),
            338: ("<u2", [0] * 63),
            339: ("<u2", [2] * 64),
            42113: ("ascii", "-128"),
        }
        if not level:
            tags[34264] = ("<f8", [10, 0, 0, tile.west, 0, 10, 0, tile.south, 0, 0, 0, 0, 0, 0, 0, 1])
            tags[34735] = ("<u2", [1, 1, 0, 3, 1024, 0, 1, 1, 1025, 0, 1, 1, 3072, 0, 1, tile.epsg])
            tags[42112] = ("ascii", f"<GDALMetadata>{_NAMES}</GDALMetadata>")
        data += _directory(tags, len(data), last=level == len(tables) - 1)
    return data.ljust(HEADER, b"\0")


def _directory(tags, start, *, last):
    entries, values, values_start = struct.pack("<Q", len(tags)), b"", start + 16 + 20 * len(tags)
    for tag, (kind, value) in sorted(tags.items()):
        array = np.frombuffer(value.encode() + b"\0", np.uint8) if kind == "ascii" else np.asarray(value, kind)
        inline = array.tobytes()
        if len(inline) > 8:
            inline, values = struct.pack("<Q", values_start + len(values)), values + inline + bytes(len(inline) % 2)
        entries += struct.pack("<HHQ8s", tag, _TYPES[kind], array.size, inline)
    return entries + struct.pack("<Q", 0 if last else values_start + len(values)) + values


def create_mosaic(folder, years):
    """The empty array, at its real size."""
    transform = [MOSAIC_PIXEL, 0.0, -180.0, 0.0, -MOSAIC_PIXEL, MOSAIC_NORTH]
    group = zarr.create_group(folder / MOSAIC, attributes={"proj:code": "EPSG:4326", "spatial:transform": transform})
    group.create_array("time", data=np.array(years, np.int32), dimension_names=["time"])
    return group.create_array(
        "embeddings",
        shape=(len(years), 64, 1_859_584, 4_009_984),
        dtype="int8",
        fill_value=-128,
        shards=(1, 64, 4096, 4096),
        chunks=(1, 64, 256, 256),
        compressors=zarr.codecs.ZstdCodec(level=3),
        dimension_names=["time", "band", "y", "x"],
    )
