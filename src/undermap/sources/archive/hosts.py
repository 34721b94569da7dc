"""Where an archive lives: one root that the user gave, or the public mirror with a second host behind it."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass, field

from undermap.core.errors import InputError, ServiceError
from undermap.core.progress import notice
from undermap.sources.remote import NotFoundError, Remote
from undermap.sources.services import service_url

# Requests to wait on at once. Latency, not bandwidth, limits small reads from an object store.
CONNECTIONS = 64

_FILES_SUFFIX, _MOSAIC_SUFFIX = "/aef/v1/annual", "/aef-mosaic"


@dataclass(frozen=True)
class Hosts:
    """Pickled copies compare equal, so a worker keeps what it holds in memory from one task to the next."""

    remotes: tuple[Remote, ...] = field(compare=False)
    mosaic: Remote | None = field(compare=False)
    _failed: set[str] = field(default_factory=set, compare=False)
    _identity: uuid.UUID = field(default_factory=uuid.uuid4)

    @classmethod
    def of(cls, root: str | None) -> Hosts:
        if root is None:
            first, second = (Remote(service_url(name)) for name in ("UNDERMAP_ARCHIVE", "UNDERMAP_ARCHIVE_FALLBACK"))
            return cls(
                (first,) if first.root == second.root else (first, second), Remote(service_url("UNDERMAP_MOSAIC"))
            )
        remote = Remote(root)
        if "://" in root and not remote.is_url:
            raise InputError(f"--embeddings cannot read {root}. Give the archive's https:// address, or a folder.")
        has_sibling = remote.is_url and remote.root.endswith(_FILES_SUFFIX)
        return cls((remote,), Remote(_MOSAIC_SUFFIX.join(root.rsplit(_FILES_SUFFIX, 1))) if has_sibling else None)

    @property
    def root(self) -> str:
        return self.remotes[0].root

    @property
    def is_url(self) -> bool:
        return self.remotes[0].is_url

    def first_to_answer[Result](
        self, read: Callable[[Remote], Result], is_cached: Callable[[Remote], bool] = lambda remote: False
    ) -> Result:
        """``read`` runs whole against one host, as the hosts need not hold the same bytes at the same offsets."""
        *preferred, last = sorted(self.remotes, key=lambda remote: (not is_cached(remote), remote.root in self._failed))
        for remote in preferred:
            try:
                return read(remote)
            except NotFoundError:
                continue
            except ServiceError:
                if remote.root not in self._failed:
                    self._failed.add(remote.root)
                    notice(f"{remote.root} is failing; trying {last.root}.")
        return read(last)
