"""The address of every outside service, and the environment variable that replaces it."""

import os

_AEF_BUCKET = "https://s3.us-west-2.amazonaws.com/us-west-2.opendata.source.coop/tge-labs"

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


def service_url(variable: str) -> str:
    return os.environ.get(variable, SERVICES[variable]).rstrip("/")
