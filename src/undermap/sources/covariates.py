"""The built-in covariates: their names, and the sources that compute them."""

import re
from collections.abc import Callable, Iterable
from datetime import date

from undermap.core.arrays import Ints, State
from undermap.core.errors import require_choice
from undermap.sources.source import Source
lazy from undermap.sources.imagery.source import Imagery
lazy from undermap.sources.imagery.source import check as check_imagery
lazy from undermap.sources.terrain import copernicus
lazy from undermap.sources.terrain.source import Terrain

BARE_SOIL_RULES = ("strict", "inverse")
INDICES = ("NDVI", "EVI", "SAVI", "NDWI")


def _optical(prefix: str, bands: str) -> list[str]:
    soil = [f"{prefix}_SOIL_{band}" for band in bands.split()]
    return [*soil, *(f"{prefix}_VEG_{part}" for part in (*bands.split(), *INDICES))]


FAMILIES = {
    "terrain": ["elevation", "slope", "log_slope", "aspect", "curvature", "twi", "roughness"],
    "sentinel2": _optical("S2", "B2 B3 B4 B5 B6 B7 B8 B8A B11 B12"),
    "landsat": _optical("LS", "B1 B2 B3 B4 B5 B6 B7"),
    "sentinel1": ["S1_VV", "S1_VH", "S1_VV_div_VH", "S1_VV_minus_VH"],
}
_FAMILY_OF = {name: family for family, names in FAMILIES.items() for name in names}
_EXPANSIONS = {**{name.lower(): [name] for name in _FAMILY_OF}, **FAMILIES}

# The first pattern that matches a name's lower-case words decides.
_DOMAINS = {
    "bare soil": r"\b(s2|ls) soil\b|\bbare ?soil\b|\bbsi\b",
    "vegetation": r"\b(veg|g?ndvi|evi2?|[mo]?savi2?|ndwi|ndmi|ndre|lai|fapar)\b",
    "radar": r"\b(s1|sar|vv|vh|hh|hv|backscatter)\b",
    "terrain": r"\b(elev|elevation|altitude|dem|slope|aspect|curvature|twi|tpi|tri|roughness)\b",
}

_CREDITS = {
    "terrain": (
        "Terrain was produced using Copernicus WorldDEM-30 © DLR e.V. 2010-2014 and © Airbus Defence and Space GmbH "
        "2014-2018 provided under COPERNICUS by the European Union and ESA; all rights reserved."
    ),
    "sentinel2": "Contains modified Copernicus Sentinel data {years}.",
    "landsat": "Landsat 8 and 9 Collection 2 imagery courtesy of the U.S. Geological Survey.",
    "sentinel1": (
        "Contains modified Copernicus Sentinel data {years}, "
        "terrain-corrected by Catalyst for the Microsoft Planetary Computer (CC BY 4.0)."
    ),
}


def expand(name: str) -> list[str] | None:
    """The built-in names that a name or a family stands for, in any case; None if it is not built in."""
    names = _EXPANSIONS.get(name.strip().lower())
    return None if names is None else list(names)


def domain_of(name: str) -> str:
    """What a covariate or a user's column observes: bare soil, vegetation, radar, terrain or other."""
    words = re.sub(r"[^a-z0-9]+", " ", name.lower())
    return next((domain for domain, pattern in _DOMAINS.items() if re.search(pattern, words)), "other")


def credits(names: Iterable[str], *, dem: str | None = None, years: Iterable[int] = ()) -> list[str]:
    """The wording that the providers of these built-in covariates require. A user's ``dem`` needs none of ours."""
    families = {_FAMILY_OF.get(name) for name in names} - ({"terrain"} if dem else set())
    span = ", ".join(map(str, sorted(set(years)))) or f"2015-{date.today().year}"
    return [credit.format(years=span) for family, credit in _CREDITS.items() if family in families]


def credits_of(descriptions: list[State], years: Ints | None) -> list[str]:
    """The same for the sources that a recipe records, at the samples' years."""
    distinct = [] if years is None else set(years.tolist())
    built_in = [source for source in descriptions if source["kind"] in FAMILIES]
    return [text for source in built_in for text in credits(source["names"], dem=source.get("dem"), years=distinct)]


def open_builtin(
    names: Iterable[str], *, scale: float | None, dem: str | None, bare_soil: str = "strict"
) -> list[Source]:
    """One source for each family among ``names``, which together give exactly those names.

    ``scale`` is the side in metres of the square that they are seen at. None means the DEM's own cells, and a
    buffer of 10 m for imagery.
    """
    require_choice("--bare-soil", bare_soil, BARE_SOIL_RULES)
    by_family: dict[str, list[str]] = {}
    for name in dict.fromkeys(names):
        require_choice("A built-in covariate", name, _FAMILY_OF)
        by_family.setdefault(_FAMILY_OF[name], []).append(name)
    return [_open(family, tuple(members), scale, dem, bare_soil) for family, members in by_family.items()]


def reopen(description: State, *, dem: str | None = None) -> Source:
    """The source that gave ``description``, whose ``kind`` is one of ``FAMILIES``. ``dem`` replaces its DEM."""
    family, names = description["kind"], tuple(description["names"])
    for name in names:
        require_choice(f"The model's {family} covariate", name, FAMILIES[family])
    if family == "terrain":
        return Terrain.reopen(description, dem)
    return _open(family, names, description["scale"], None, description["bare_soil"])


def _open(family: str, names: tuple[str, ...], scale: float | None, dem: str | None, bare_soil: str) -> Source:
    if family == "terrain":
        return Terrain.open(names, scale, dem)
    return Imagery(family, names, scale, bare_soil)


SERVICE_CHECKS: dict[str, Callable[[], str]] = {
    # The lambdas keep the imports lazy.
    "Copernicus DEM": lambda: copernicus.check(),
    "Sentinel-2": lambda: check_imagery("sentinel2"),
    "Landsat": lambda: check_imagery("landsat"),
    "Sentinel-1": lambda: check_imagery("sentinel1"),
}
