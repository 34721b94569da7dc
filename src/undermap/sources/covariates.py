"""The built-in covariates: their names, and the sources that compute them."""

import re
from collections.abc import Iterable
from datetime import date

from undermap.core.arrays import Ints, State
from undermap.core.errors import require_choice
from undermap.sources.imagery.composites import BARE_SOIL_RULES
from undermap.sources.imagery.source import Landsat, Sentinel1, Sentinel2
from undermap.sources.source import CovariateFamily, FamilyOptions, Source
from undermap.sources.terrain.source import Terrain

# Opening, reopening, credits and doctor's checks all follow from this table. Every run imports these modules, so
# their heavy imports are lazy.
_TABLE: tuple[type[CovariateFamily], ...] = (Terrain, Sentinel2, Landsat, Sentinel1)
FAMILIES = {family.kind: family for family in _TABLE}
_FAMILY_OF = {name: family for family in _TABLE for name in family.members}

# The first pattern that matches a name's lower-case words decides.
_DOMAINS = {
    "bare soil": r"\b(s2|ls) soil\b|\bbare ?soil\b|\bbsi\b",
    "vegetation": r"\b(veg|g?ndvi|evi2?|[mo]?savi2?|ndwi|ndmi|ndre|lai|fapar)\b",
    "radar": r"\b(s1|sar|vv|vh|hh|hv|backscatter)\b",
    "terrain": r"\b(elev|elevation|altitude|dem|slope|aspect|curvature|twi|tpi|tri|roughness)\b",
}


def expand(name: str) -> list[str] | None:
    """The built-in names that a name or a family stands for, in any case; None if it is not built in."""
    wanted = name.strip().lower()
    return [member for member, family in _FAMILY_OF.items() if wanted in (member.lower(), family.kind)] or None


def domain_of(name: str) -> str:
    """What a covariate or a user's column observes: bare soil, vegetation, radar, terrain or other."""
    words = re.sub(r"[^a-z0-9]+", " ", name.lower())
    return next((domain for domain, pattern in _DOMAINS.items() if re.search(pattern, words)), "other")


def credits(names: Iterable[str], *, dem: str | None = None, years: Iterable[int] = ()) -> list[str]:
    """The wording that the providers of these built-in covariates require. A user's ``dem`` needs none of ours."""
    families = {_FAMILY_OF.get(name) for name in names} - ({Terrain} if dem else set())
    span = ", ".join(map(str, sorted(set(years)))) or f"2015-{date.today().year}"
    return [family.credit.format(years=span) for family in _TABLE if family in families]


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
    by_family: dict[type[CovariateFamily], list[str]] = {}
    for name in dict.fromkeys(names):
        require_choice("A built-in covariate", name, _FAMILY_OF)
        by_family.setdefault(_FAMILY_OF[name], []).append(name)
    return [family(tuple(members), scale, FamilyOptions(dem, bare_soil)) for family, members in by_family.items()]


def reopen(description: State, *, dem: str | None = None) -> Source:
    """The source that gave ``description``, whose ``kind`` is one of ``FAMILIES``. ``dem`` replaces its DEM."""
    family = FAMILIES[description["kind"]]
    for name in description["names"]:
        require_choice(f"The model's {family.kind} covariate", name, family.members)
    return family.reopen(description, dem)
