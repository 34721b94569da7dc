"""``undermap doctor``: which outside services work from here."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from typing import NamedTuple

from undermap.core.arrays import State
from undermap.core.cache import disk_cache
from undermap.core.errors import InputError, ServiceError, UndermapError
from undermap.core.running import in_parallel
from undermap.sources.archive.checks import check_files, check_mosaic
from undermap.sources.conus import check_census
from undermap.sources.covariates import SERVICE_CHECKS
from undermap.sources.earthengine import check_earth_engine
from undermap.sources.remote import RESUME_ADVICE

_NETWORK = "Check the connection, and HTTPS_PROXY if you are behind a proxy."


@dataclass(frozen=True)
class Check:
    """``status`` is "ok", "failed", or "not set up" for an optional service that lacks its extra or sign-in."""

    service: str
    status: str
    detail: str
    advice: str = ""


@dataclass(frozen=True)
class Diagnosis:
    checks: list[Check]

    @property
    def ok(self) -> bool:
        return all(check.status != "failed" for check in self.checks)

    def summary(self) -> str:
        width = max(len(check.service) for check in self.checks)
        lines = []
        for check in self.checks:
            lines.append(f"{check.service:{width}}  {check.status:10}  {check.detail}")
            lines += [f"{'':{width + 14}}{check.advice}"] if check.advice else []
        return "\n".join(lines)

    def to_json(self) -> State:
        return {"ok": self.ok, "checks": [asdict(check) for check in self.checks]}


class _Service(NamedTuple):
    name: str
    check: Callable[[], str]
    advice: str
    optional: bool = False


def doctor() -> Diagnosis:
    """Try each outside service with a small read, and the cache with a small write.

    The embedding services must return a pixel whose value is known. The list of years is refreshed on the way.
    """
    services = [
        _Service(
            "Archive",
            partial(check_files, "UNDERMAP_ARCHIVE"),
            f"{_NETWORK} The second host is used if it works; --embeddings also takes rasters of your own.",
        ),
        _Service(
            "Archive, second host",
            partial(check_files, "UNDERMAP_ARCHIVE_FALLBACK"),
            "It is needed only when the first host fails.",
        ),
        _Service("Archive mosaic", check_mosaic, "Without it, scattered 10 m points are a much larger download."),
        _Service("Earth Engine", check_earth_engine, "It is needed only for --embeddings earthengine.", optional=True),
        *(
            _Service(name, check, "It is needed only for the covariates made from it.", optional=True)
            for name, check in SERVICE_CHECKS.items()
        ),
        _Service("Census outline", check_census, "It is needed only for --region conus.", optional=True),
        _Service("Cache", _check_cache, "Set UNDERMAP_CACHE to a folder with room that you can write to."),
    ]
    return Diagnosis(list(in_parallel(_try, services, threads=len(services))))


def _try(service: _Service) -> Check:
    try:
        return Check(service.name, "ok", service.check())
    except UndermapError as error:
        status = "not set up" if service.optional and isinstance(error, InputError) else "failed"
        return Check(service.name, status, str(error).replace(RESUME_ADVICE, ""), service.advice)


def _check_cache() -> str:
    cache = disk_cache()
    cache.put("doctor", b"")
    if not cache.has("doctor"):
        raise ServiceError(f"Cannot write to {cache.folder}.")
    return f"{cache.size() / 1e9:.1f} of {cache.limit / 1e9:g} GB used in {cache.folder}"
