"""``undermap doctor``: which outside services work from here."""

from dataclasses import asdict, dataclass

from undermap.core.arrays import State
from undermap.core.cache import disk_cache
from undermap.core.errors import InputError, ServiceError, UndermapError
from undermap.core.running import in_parallel
from undermap.sources.covariates import FAMILIES
from undermap.sources.embeddings import EMBEDDING_SOURCES
from undermap.sources.regions import check_census
from undermap.sources.remote import RESUME_ADVICE
from undermap.sources.services import Service
from undermap.sources.source import Source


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


def doctor() -> Diagnosis:
    """Try each outside service with a small read, and the cache with a small write.

    Use it before a first long download, when a download fails, or when a new year of embeddings is released: it
    refreshes the list of years. The embedding services must return a pixel whose value is known.

    Returns
    -------
    Diagnosis
        A check for each service, with advice where it did not pass. A service that fails raises no error here.
    """
    sources: list[type[Source]] = [*(load() for load in EMBEDDING_SOURCES.values()), *FAMILIES.values()]
    services = [
        *(service for source in sources for service in source.services()),
        Service("Census outline", check_census, "It is needed only for --region conus.", optional=True),
        Service("Cache", _check_cache, "Set UNDERMAP_CACHE to a folder with room that you can write to."),
    ]
    return Diagnosis(list(in_parallel(_try, services, threads=len(services))))


def _try(service: Service) -> Check:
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
