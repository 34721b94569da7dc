"""From the name of an embedding source to the source."""

from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit

from undermap.core.cache import disk_cache
from undermap.core.errors import InputError
from undermap.core.outputs import note_inputs
from undermap.sources.rasters import RasterSource
from undermap.sources.services import ARCHIVE_INDEX
from undermap.sources.source import EmbeddingService, Source
lazy from undermap.sources.archive.source import ArchiveSource
lazy from undermap.sources.earthengine import EarthEngineSource

PUBLIC_ARCHIVE = "archive"
# By the name that --embeddings gives. The lambdas keep the imports lazy.
EMBEDDING_SOURCES: dict[str, Callable[[], type[EmbeddingService]]] = {
    PUBLIC_ARCHIVE: lambda: ArchiveSource,
    "earthengine": lambda: EarthEngineSource,
}


def named_by_user(given: str | Path) -> str:
    """The name to record for the user's ``--embeddings``."""
    name = str(given)
    if "://" in name:
        disk_cache().put(f"named {without_secrets(name)}", b"")
    elif name not in EMBEDDING_SOURCES:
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
    return not (name in EMBEDDING_SOURCES or "://" in name or Path(name, ARCHIVE_INDEX).is_file())


def open_embeddings(name: str, scale: float) -> Source:
    if name in EMBEDDING_SOURCES:
        return EMBEDDING_SOURCES[name]()(scale)
    if is_rasters(name):
        return RasterSource(Path(name), "embeddings", scale)
    if "://" not in name:  # An archive on disk keeps its files in a folder for each year.
        note_inputs([Path(name, ARCHIVE_INDEX), *Path(name).glob("[12][0-9][0-9][0-9]")])
    return ArchiveSource(scale, name)
