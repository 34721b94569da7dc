"""Downloads kept on disk, one checksummed file an entry, so that runs need no lock to share them."""

import hashlib
import os
import threading
import uuid
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path

from undermap.core.errors import InputError
from undermap.core.progress import notice

_DEFAULT_GB = 20.0
_CHECKSUM_BYTES = 4
# The folder is measured again each time this share of the limit has been written.
_SLACK = 0.1


class DiskCache:
    """Bytes by key. Past ``limit`` bytes, the entries that were used longest ago go first."""

    def __init__(self, folder: Path, limit: int) -> None:
        self.folder, self.limit = folder, limit
        self._lock = threading.Lock()
        self._room = 0.0
        self._warned = False

    def has(self, key: str) -> bool:
        return os.access(self._path(key), os.R_OK)

    def get(self, key: str) -> bytes | None:
        """The entry, or None if it is absent or damaged."""
        path = self._path(key)
        try:
            with path.open("rb", buffering=0) as file:
                checksum, data = file.read(_CHECKSUM_BYTES), file.readall()
        except OSError:
            return None
        if checksum != _checksum(key, data):
            return None
        with suppress(OSError):
            os.utime(path)
        return data

    def put(self, key: str, *parts: bytes | memoryview) -> None:
        """Keep the parts as one entry. A full or read-only disk costs a notice, not the run."""
        if (size := sum(map(len, parts))) > self.limit:
            return
        path = self._path(key)
        unfinished = path.with_name(f"{uuid.uuid4().hex}.entry")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with unfinished.open("wb") as file:
                file.writelines([_checksum(key, *parts), *parts])
            unfinished.replace(path)
        except OSError as error:
            with suppress(OSError):
                unfinished.unlink()
            if not self._warned:
                self._warned = True
                notice(f"Cannot keep downloads in {self.folder}: {error.strerror}. UNDERMAP_CACHE chooses another.")
            return
        with self._lock:
            self._room -= size + _CHECKSUM_BYTES
            if self._room < 0:
                self._room = min(self.limit - self._trim(), _SLACK * self.limit)

    def drop(self, key: str) -> None:
        with suppress(OSError):
            self._path(key).unlink()

    def size(self) -> int:
        return sum(size for _, size, _ in self._entries())

    def _trim(self) -> int:
        entries = sorted(self._entries())
        total = sum(size for _, size, _ in entries)
        for _, size, path in entries:
            if total <= (1 - _SLACK) * self.limit:
                break
            with suppress(OSError):
                path.unlink()
            total -= size
        return total

    def _entries(self) -> list[tuple[int, int, Path]]:
        """Time of last use, size and path. The pattern spares whatever else a user keeps in the folder."""
        found = []
        for path in self.folder.glob("downloads/[0-9a-f][0-9a-f]/*.entry"):
            with suppress(OSError):
                status = path.stat()
                found.append((status.st_mtime_ns, status.st_size, path))
        return found

    def _path(self, key: str) -> Path:
        digest = hashlib.sha256(key.encode()).hexdigest()
        return self.folder / f"downloads/{digest[:2]}/{digest[2:40]}.entry"


def _checksum(key: str, *parts: bytes | memoryview) -> bytes:
    running = zlib.crc32(key.encode())
    for part in parts:
        running = zlib.crc32(part, running)
    return running.to_bytes(_CHECKSUM_BYTES, "little")


def disk_cache() -> DiskCache:
    """The cache in ``UNDERMAP_CACHE`` or the platform's folder, of at most ``UNDERMAP_CACHE_GB`` gigabytes."""
    return _cache_at(os.environ.get("UNDERMAP_CACHE"), os.environ.get("UNDERMAP_CACHE_GB"))


@cache
def _cache_at(folder: str | None, gigabytes: str | None) -> DiskCache:
    try:
        limit = int(float(gigabytes or _DEFAULT_GB) * 1e9)
    except ValueError, OverflowError:
        raise InputError(f"UNDERMAP_CACHE_GB must be a number of gigabytes, such as 20, not {gigabytes!r}.") from None
    return DiskCache(Path(folder).expanduser() if folder else user_cache_path("undermap"), limit)
