"""The compositing rules: which observations are bare soil or vegetation, their medians, and the indices."""

from collections.abc import Callable, Collection
from functools import cache

import numpy as np

from undermap.core.arrays import Flags, Floats
lazy from undermap.sources.imagery.scenes import Stack

BARE_SOIL_RULES = ("strict", "inverse")
LEAST_OBSERVATIONS = 5
# The margin keeps a ratio of whole numbers that equals a threshold from passing it by rounding.
_NDVI_THRESHOLD, _NBR2_THRESHOLD = 0.25 + 1e-9, 0.125 + 1e-9

type Band = Callable[[str], Floats]

_INDICES: dict[str, Callable[[Band], Floats]] = {
    "NDVI": lambda band: _contrast(band("nir"), band("red")),
    "EVI": lambda band: 2.5 * (band("nir") - band("red")) / (band("nir") + 6 * band("red") - 7.5 * band("blue") + 1),
    "SAVI": lambda band: 1.5 * (band("nir") - band("red")) / (band("nir") + band("red") + 0.5),
    "NDWI": lambda band: _contrast(band("green"), band("nir")),
}
# From each polarisation's median, in decibels.
RADAR: dict[str, Callable[[Band], Floats]] = {
    "S1_VV": lambda band: band("VV"),
    "S1_VH": lambda band: band("VH"),
    "S1_VV_div_VH": lambda band: 10 ** ((band("VV") - band("VH")) / 10),
    "S1_VV_minus_VH": lambda band: band("VV") - band("VH"),
}


def optical_names(prefix: str, bands: Collection[str]) -> tuple[str, ...]:
    return *(f"{prefix}_SOIL_{band}" for band in bands), *(f"{prefix}_VEG_{part}" for part in (*bands, *_INDICES))


def optical(stack: Stack, names: tuple[str, ...], bare_soil: str) -> list[Floats]:
    """One value a pixel for each name, such as ``S2_SOIL_B4`` or ``LS_VEG_NDVI``."""
    roles, parts = stack.sensor.roles, [name.split("_")[1:] for name in names]
    covers = {cover: np.zeros_like(stack.clear) for cover, _ in parts}

    def classify(index: int) -> None:
        bands = (stack.observe(index, roles[role], stack.clear[index]) for role in ("nir", "red", "swir1", "swir2"))
        for cover, flags in sort_cover(*bands, bare_soil=bare_soil).items():
            if cover in covers:
                covers[cover][index] = flags

    stack.each_pass(classify)
    for flags in covers.values():
        flags &= flags.sum(axis=0) >= LEAST_OBSERVATIONS
    either = np.logical_or.reduce(list(covers.values()))

    @cache
    def medians(band: str) -> dict[str, Floats]:
        series = stack.series(band, either)
        return {cover: median(np.where(flags, series, np.nan)) for cover, flags in covers.items()}

    with np.errstate(invalid="ignore", divide="ignore"):
        return [
            _INDICES[part](lambda role: medians(roles[role])["VEG"]) if part in _INDICES else medians(part)[cover]
            for cover, part in parts
        ]


def sort_cover(nir: Floats, red: Floats, swir1: Floats, swir2: Floats, *, bare_soil: str) -> dict[str, Flags]:
    ndvi, nbr2 = _contrast(nir, red), _contrast(swir1, swir2)
    green, covered = ndvi > _NDVI_THRESHOLD, nbr2 > _NBR2_THRESHOLD
    not_bare = green | covered if bare_soil == "strict" else green & covered
    return {"VEG": green & covered, "SOIL": np.isfinite(ndvi + nbr2) & ~not_bare}


def radar(stack: Stack, names: tuple[str, ...]) -> list[Floats]:
    @cache
    def decibels(band: str) -> Floats:
        return median(10 * np.log10(stack.series(band, stack.clear)))

    return [RADAR[name](decibels) for name in names]


def median(series: Floats) -> Floats:
    """Each column's median, or NaN if it has too few observations. One sort is far quicker than np.nanmedian."""
    ordered = np.ascontiguousarray(series.T)
    ordered.sort(axis=1)
    count, pixel = np.count_nonzero(~np.isnan(ordered), axis=1), np.arange(len(ordered))
    middle = (ordered[pixel, (count - 1) // 2] + ordered[pixel, count // 2]) / 2
    return np.where(count >= LEAST_OBSERVATIONS, middle, np.nan)


def _contrast(first: Floats, second: Floats) -> Floats:
    with np.errstate(invalid="ignore", divide="ignore"):
        return (first - second) / (first + second)
