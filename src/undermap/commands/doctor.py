"""``undermap doctor``: which outside services work from here."""

import os
import platform
import uuid
from contextlib import suppress
from dataclasses import asdict, dataclass
from importlib.metadata import PackageNotFoundError, version
from textwrap import fill

import pyproj
import rasterio
import shapely

from undermap import __version__
from undermap.core.arrays import State
from undermap.core.cache import disk_cache
from undermap.core.errors import InputError, ServiceError, UndermapError
from undermap.core.running import in_parallel
from undermap.sources.covariates import FAMILIES
from undermap.sources.embeddings import EMBEDDING_SOURCES
from undermap.sources.network import proxy_name
from undermap.sources.regions import check_census
from undermap.sources.remote import RESUME_ADVICE
from undermap.sources.services import Service, service_url

_LIBRARIES = (
    *("numpy", "scipy", "numba", "pandas", "pyarrow", "duckdb", "scikit-learn", "rasterio", "pyproj", "shapely"),
    *("geopandas", "pyogrio", "obstore", "zarr", "tifffile", "imagecodecs", "matplotlib"),
    *("xgboost", "xgboost-cpu", "jax", "dask", "pystac-client", "pyflwdir", "earthengine-api"),
)


@dataclass(frozen=True)
class Check:
    """``status`` is "ok", "failed", or "not set up" for an optional service that lacks its extra or sign-in."""

    service: str
    status: str
    detail: str
    advice: str = ""


@dataclass(frozen=True)
class Diagnosis:
    """``network`` has the proxy, without its password, and the certificates that are set."""

    checks: list[Check]
    embeddings_reachable: bool
    versions: dict[str, str]
    network: dict[str, str | None]

    @property
    def exit_status(self) -> int:
        return 0 if self.embeddings_reachable else 1

    @property
    def ok(self) -> bool:
        return all(check.status != "failed" for check in self.checks)

    def summary(self) -> str:
        width = max(len(check.service) for check in self.checks)
        lines = []
        for check in self.checks:
            lines.append(f"{check.service:{width}}  {check.status:10}  {check.detail}")
            lines += [f"{'':{width + 14}}{check.advice}"] if check.advice else []
        if not self.embeddings_reachable:
            lines += ["", "No source of embeddings can be reached. --embeddings also takes rasters of your own."]
        versions = ", ".join(f"{name}={number}" for name, number in self.versions.items())
        lines += ["", fill(versions, 110, break_on_hyphens=False).replace("=", " ")]
        lines.append(", ".join(f"{name}: {setting or 'none'}" for name, setting in self.network.items()))
        return "\n".join(lines)

    def to_json(self) -> State:
        return {"ok": self.ok, **asdict(self)}


def doctor() -> Diagnosis:
    """Try each outside service with a small read, and the cache with a small write.

    Use it before a first long download, when a download fails, or when a new year of embeddings is released: it
    refreshes the list of years. The embedding services must return a pixel whose value is known.

    Returns
    -------
    Diagnosis
        A check for each service, with advice where it did not pass, and the versions that a bug report needs.
        A service that fails raises no error here.
    """
    of_embeddings = [service for load in EMBEDDING_SOURCES.values() for service in load().services()]
    services = [
        *of_embeddings,
        *(service for family in FAMILIES.values() for service in family.services()),
        Service("Census outline", check_census, "It is needed only for --region conus.", optional=True),
        Service("Cache", _check_cache, "Set UNDERMAP_CACHE to a folder with room that you can write to."),
    ]
    checks = list(in_parallel(_try, services, threads=len(services)))
    reachable = any(check.status == "ok" and not of.aid for of, check in zip(of_embeddings, checks, strict=False))
    network = {"proxy": proxy_name(service_url("UNDERMAP_ARCHIVE")), "SSL_CERT_FILE": os.environ.get("SSL_CERT_FILE")}
    return Diagnosis(checks, reachable, _versions(), network)


def _versions() -> dict[str, str]:
    found = {"undermap": __version__, "Python": platform.python_version(), "system": platform.platform()}
    found |= {"GDAL": rasterio.__gdal_version__, "PROJ": pyproj.proj_version_str, "GEOS": shapely.geos_version_string}
    for name in _LIBRARIES:
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    return found


def _try(service: Service) -> Check:
    try:
        return Check(service.name, "ok", service.check())
    except UndermapError as error:
        status = "not set up" if service.optional and isinstance(error, InputError) else "failed"
        return Check(service.name, status, str(error).replace(RESUME_ADVICE, ""), service.advice)
    except Exception as error:  # A broken library is when the rest of the report is wanted most.
        return Check(service.name, "failed", repr(error), "This is a bug. Please report it, with the versions below.")


def _check_cache() -> str:
    cache, key = disk_cache(), f"doctor {uuid.uuid4()}"
    cache.put(key, b"")
    if not cache.has(key):
        raise ServiceError(f"Cannot write to {cache.folder}.")
    cache.drop(key)
    return f"{cache.size() / 1e9:.1f} of {cache.limit / 1e9:g} GB used in {cache.folder}"
