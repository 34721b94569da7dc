"""What differs between sensors and catalogues: assets, masks, and the meaning of stored numbers."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from undermap.core.arrays import Array, Flags, State

PLANETARY, EARTH_SEARCH = "UNDERMAP_PLANETARY_STAC", "UNDERMAP_EARTH_SEARCH"

# No data, defective, cloud shadow, two grades of cloud, cirrus and snow.
_UNUSABLE_CLASSES = (0, 1, 3, 8, 9, 10, 11)
# Fill, dilated cloud, cirrus, cloud, shadow and snow.
_UNUSABLE_BITS = 0b111111


class Sensor(NamedTuple):
    """Pixels lie on a lattice of ``metres`` that passes through (``anchor``, ``anchor``) in UTM."""

    label: str
    first_year: int
    catalogue: str
    # Best first, where two hold the same acquisition.
    collections: tuple[str, ...]
    metres: float
    # The asset of each band, and the band that plays each part in the indices.
    assets: dict[str, str]
    roles: Mapping[str, str] = frozendict()
    # For each asset of flags, which of its values leave a pixel usable.
    masks: Mapping[str, Callable[[Array], Flags]] = frozendict()
    # Whether a pixel was seen at all, from the first mask or else the first band.
    seen: Callable[[Array], Flags] = lambda numbers: numbers > 0
    accepts: Callable[[State], bool] = lambda properties: True
    gain: float = 1.0
    anchor: float = 0.0
    # A rough year's download for one band of one block, and the side of a block.
    band_bytes: float = 12e6
    block_metres: float = 5120.0


def _sentinel2(catalogue: str, collections: tuple[str, ...], assets: str, classes: str) -> Sensor:
    return Sensor(
        "Sentinel-2",
        2016,
        catalogue,
        collections,
        10.0,
        dict(zip(("B2", "B3", "B4", "B5", "B6", "B7", "B8", "B8A", "B11", "B12"), assets.split(), strict=True)),
        {"blue": "B2", "green": "B3", "red": "B4", "nir": "B8", "swir1": "B11", "swir2": "B12"},
        {classes: lambda values: ~np.isin(values, _UNUSABLE_CLASSES)},
        gain=1e-4,
    )


SENTINEL2 = {
    "planetary": _sentinel2(PLANETARY, ("sentinel-2-l2a",), "B02 B03 B04 B05 B06 B07 B08 B8A B11 B12", "SCL"),
    "earth-search": _sentinel2(
        EARTH_SEARCH,
        ("sentinel-2-c1-l2a", "sentinel-2-l2a"),
        "blue green red rededge1 rededge2 rededge3 nir nir08 swir16 swir22",
        "scl",
    ),
}

LANDSAT = Sensor(
    "Landsat",
    2013,
    PLANETARY,
    ("landsat-c2-l2",),
    30.0,
    {"B1": "coastal", "B2": "blue", "B3": "green", "B4": "red", "B5": "nir08", "B6": "swir16", "B7": "swir22"},
    {"blue": "B2", "green": "B3", "red": "B4", "nir": "B5", "swir1": "B6", "swir2": "B7"},
    {"qa_pixel": lambda flags: flags & _UNUSABLE_BITS == 0, "qa_radsat": lambda flags: flags == 0},
    seen=lambda flags: flags > 1,
    accepts=lambda properties: (
        properties.get("platform") in ("landsat-8", "landsat-9")
        and properties.get("landsat:collection_category") == "T1"
    ),
    gain=2.75e-5,
    anchor=15.0,
    band_bytes=4e6,
    block_metres=7680.0,
)

SENTINEL1 = Sensor(
    "Sentinel-1",
    2015,
    PLANETARY,
    ("sentinel-1-rtc",),
    10.0,
    {"VV": "vv", "VH": "vh"},
    accepts=lambda properties: (
        properties.get("sar:instrument_mode") == "IW" and {"VV", "VH"} <= set(properties.get("sar:polarizations", ()))
    ),
    band_bytes=80e6,
)


def stored_zero(sensor: Sensor, item: State, baseline: float) -> float | None:
    """The stored number that means zero; None where the record cannot be trusted to say."""
    if sensor is LANDSAT:
        return 0.2 / sensor.gain
    # The processing baseline decides, not the date: old scenes gain the offset when they are reprocessed.
    if baseline < 4:
        return 0.0
    if sensor.catalogue == EARTH_SEARCH and item["collection"] == "sentinel-2-l2a":
        # This collection has mostly removed the offset already, at times from scenes that deny it.
        return 0.0 if item["properties"].get("earthsearch:boa_offset_applied") else None
    return 1000.0
