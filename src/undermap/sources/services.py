"""Outside services: their addresses, and how ``doctor`` tries them."""

import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from undermap.core.arrays import Floats
from undermap.core.embedding import EMBEDDING
from undermap.core.errors import ServiceError

_AEF_BUCKET = "https://s3.us-west-2.amazonaws.com/us-west-2.opendata.source.coop/tge-labs"

# By the environment variable that replaces each.
SERVICES = {
    "UNDERMAP_ARCHIVE": f"{_AEF_BUCKET}/aef/v1/annual",
    "UNDERMAP_ARCHIVE_FALLBACK": "https://storage.googleapis.com/alphaearth_foundations/satellite_embedding/v1/annual",
    "UNDERMAP_MOSAIC": f"{_AEF_BUCKET}/aef-mosaic",
    "UNDERMAP_EARTHENGINE": "https://earthengine-highvolume.googleapis.com",
    "UNDERMAP_DEM": "https://copernicus-dem-30m.s3.eu-central-1.amazonaws.com",
    "UNDERMAP_EARTH_SEARCH": "https://earth-search.aws.element84.com/v1",
    "UNDERMAP_PLANETARY_STAC": "https://planetarycomputer.microsoft.com/api/stac/v1",
    "UNDERMAP_PLANETARY_TOKENS": "https://planetarycomputer.microsoft.com/api/sas/v1/token",
    "UNDERMAP_CENSUS": "https://www2.census.gov/geo/tiger",
}

ARCHIVE_INDEX = "aef_index.parquet"

# A pixel of the official embeddings, in Colorado: its longitude, latitude and year, and the codes of its first bands.
KNOWN_PLACE = np.array([-105.959068]), np.array([39.959343]), np.array([2024])
KNOWN_CODES = [24, -58, 14, 41]


class Service(NamedTuple):
    """``check`` makes a small read and says what it found. If it raises, ``advice`` is shown.

    One that is an ``aid`` to another service gives nothing alone.
    """

    name: str
    check: Callable[[], str]
    advice: str
    optional: bool = False
    aid: bool = False

    @classmethod
    def for_covariates(cls, name: str, check: Callable[[], str]) -> Service:
        return cls(name, check, "It is needed only for the covariates made from it.", optional=True)


def service_url(variable: str) -> str:
    return os.environ.get(variable, SERVICES[variable]).rstrip("/")


def match_known_pixel(vectors: Sequence[Floats]) -> str:
    """Raise unless one of the vectors, which were read at or beside the known pixel, is that pixel's."""
    expected = EMBEDDING.decode(np.array(KNOWN_CODES, np.int8))
    found = [vector[: len(expected)] for vector in vectors]
    if not any(np.allclose(start, expected, atol=1e-6) for start in found):
        raise ServiceError(
            f"The known pixel should start {expected}, but {found[0] if found else 'nothing'} was "
            "read: the data or its layout has changed."
        )
    return "the known pixel matches"
