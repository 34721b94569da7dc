"""From the name of an embedding source to the source."""

from pathlib import Path
from urllib.parse import urlsplit

from undermap.core.cache import disk_cache
from undermap.core.errors import InputError
from undermap.sources.rasters import RasterSource
from undermap.sources.source import Source
lazy from undermap.sources.archive import ArchiveSource, is_archive
lazy from undermap.sources.earthengine import EarthEngineSource

PUBLIC_ARCHIVE = "archive"
EARTH_ENGINE = "earthengine"


def named_by_user(given: str | Path) -> str:
    """The name to record for the user's ``--embeddings``."""
    name = str(given)
    if "://" in name:
        disk_cache().put(f"named {without_secrets(name)}", b"")
    elif name not in (PUBLIC_ARCHIVE, EARTH_ENGINE):
        return str(Path(name).expanduser().resolve())
    return name


def without_secrets(name: str | None) -> str | None:
    """A name that is safe in a file that will be passed on: an address loses its password and token."""
    if name is None or "://" not in name:
        return name
    parts = urlsplit(name)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], query="", fragment="").geturl()


def named_by_file(name: str) -> str:
    """A source that a model or table records. A stranger's file must not choose who learns the user's places."""
    if (
        "://" in name
        and urlsplit(name).hostname not in ("127.0.0.1", "localhost")
        and not disk_cache().has(f"named {name}")
    ):
        raise InputError(f"The embeddings came from {name}. To contact that address, give it as --embeddings.")
    if is_rasters(name) and (name.startswith(("//", "\\\\")) or not Path(name).exists()):
        raise InputError(f"The embeddings came from {name}, which is not here. Say where they are with --embeddings.")
    return name


def is_rasters(name: str) -> bool:
    if name in (PUBLIC_ARCHIVE, EARTH_ENGINE) or "://" in name:
        return False
    if not Path(name).is_dir():
        return True
    return not is_archive(name)


def open_embeddings(name: str, scale: float) -> Source:
    if is_rasters(name):
        return RasterSource(Path(name), "embeddings", scale)
    if name == EARTH_ENGINE:
        return EarthEngineSource(scale)
    return ArchiveSource(None if name == PUBLIC_ARCHIVE else name, scale)
