"""Whole files and byte ranges under a folder or a URL. A read returns every byte asked for, or raises."""

import os
import re
from datetime import timedelta
from functools import lru_cache, partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import obstore
from obstore.exceptions import BaseError, GenericError
from obstore.store import HTTPStore, LocalStore
from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, stop_after_delay, wait_random_exponential

from undermap import __version__
from undermap.core.cache import disk_cache
from undermap.core.errors import InputError, ServiceError
from undermap.core.running import in_parallel
from undermap.sources.services import kept

USER_AGENT = f"undermap/{__version__}"
RESUME_ADVICE = " Run the command again to resume; `undermap doctor` tests the connection."

_PATIENCE_SECONDS = 120
_LONGEST_WAIT_SECONDS = 2.0
# Bytes worth wasting to save a request, and the length past which a retry would waste more.
_GAP, _LONGEST_RUN = 1 << 16, 1 << 22
_AT_ONCE = 32


class NotFoundError(ServiceError):
    """The host answered, and has no such file."""


class Remote:
    """The files under ``root``. ``token`` is a query string for every request, and may also follow a ``?`` in ``root``.

    Passwords and tokens stay out of ``root``, and so out of messages, cache keys and model files.
    """

    def __init__(self, root: str, token: str = "", *, attempts: int = 10) -> None:
        self.is_url = root.lower().startswith(("http://", "https://"))
        self._attempts = attempts if self.is_url else 1
        if self.is_url:
            base, _, query = root.partition("?")
            self.root = re.sub(r"(?<=://)[^/]*@", "", base, count=1).rstrip("/")
            self._address = f"{base.rstrip('/')}?{token or query}".rstrip("?")
        else:
            self.root = self._address = str(Path(root).expanduser().resolve())

    def read(self, path: str, start: int = 0, end: int | None = None) -> bytes:
        """Bytes ``start`` to ``end``, or to the end of the file if that comes first. ``start=-n`` gives the last n."""
        return self.read_with_size(path, start, end)[0]

    def read_cached(self, path: str, start: int = 0, end: int | None = None) -> bytes:
        """The same, kept in the disk cache if it came over the network."""
        read = partial(self.read, path, start, end)
        return kept(self._key(path, start, end), read) if self.is_url else read()

    def read_with_size(self, path: str, start: int = 0, end: int | None = None) -> tuple[bytes, int]:
        """The bytes, and the length of the whole file."""
        # obstore's own retries miss replies that are short but well formed, so one policy here covers every fault.
        retrying = Retrying(
            retry=retry_if_exception_type(GenericError),
            stop=stop_after_attempt(self._attempts) | stop_after_delay(_PATIENCE_SECONDS),
            wait=wait_random_exponential(0.05, _LONGEST_WAIT_SECONDS),
            reraise=True,
        )
        try:
            return retrying(self._read_once, path, start, end)
        except FileNotFoundError:
            raise NotFoundError(f"{self.root}/{path} does not exist.") from None
        except (BaseError, OSError) as error:
            advice = RESUME_ADVICE if self.is_url else ""
            raise ServiceError(f"Could not read {self.root}/{path}: {_reason(error)}.{advice}") from None

    def read_ranges(self, path: str, spans: list[tuple[int, int]]) -> list[memoryview]:
        """The bytes of each (offset, length), in few requests."""
        runs: list[list[int]] = []
        run_of = {}
        for start, length in sorted(span for span in spans if span[1]):
            if not runs or start - runs[-1][1] > _GAP or start + length - runs[-1][0] > _LONGEST_RUN:
                runs.append([start, start])
            runs[-1][1] = max(runs[-1][1], start + length)
            run_of[start, length] = len(runs) - 1

        def read(run: list[int]) -> memoryview:
            data = self.read(path, *run)
            if len(data) < run[1] - run[0]:
                raise ServiceError(f"{self.root}/{path} is cut short: it ends before byte {run[1]:,}.")
            return memoryview(data)

        replies = list(in_parallel(read, runs, threads=_AT_ONCE if self.is_url else 1))

        def piece(start: int, length: int) -> memoryview:
            run = run_of[start, length]
            return replies[run][start - runs[run][0] :][:length]

        return [piece(*span) if span[1] else memoryview(b"") for span in spans]

    def is_cached(self, path: str, start: int = 0, end: int | None = None) -> bool:
        return disk_cache().has(self._key(path, start, end))

    def _key(self, path: str, start: int, end: int | None) -> str:
        return f"{self.root}/{path}#{start}-{end}"

    def _read_once(self, path: str, start: int, end: int | None) -> tuple[bytes, int]:
        # Even a whole file is asked for as a range, because the reply then states the true length.
        span: Any = {"suffix": -start} if start < 0 else {"offset": start} if end is None else (start, end)
        reply = obstore.get(_store(self._address, timeout_seconds()), path, options={"range": span})
        size = reply.meta["size"]
        expected = len(range(size)[start:end])
        data = reply.bytes().to_bytes()
        if len(data) != expected:
            raise GenericError(f"{len(data):,} of {expected:,} bytes arrived")
        return data, size


def timeout_seconds() -> float:
    """How long a host may stay silent before the request is made again."""
    text = os.environ.get("UNDERMAP_TIMEOUT", "10")
    if not re.fullmatch(r"\d*\.?\d+", text) or not float(text):
        raise InputError(f"UNDERMAP_TIMEOUT must be a number of seconds, such as 30, not {text!r}.")
    return float(text)


@lru_cache(maxsize=64)
def _store(address: str, timeout: float) -> HTTPStore | LocalStore:
    """One store a root, so that its connections are used again."""
    if not Remote(address).is_url:
        if not Path(address).is_dir():
            raise FileNotFoundError(address)
        return LocalStore(address)
    silence = timedelta(seconds=timeout)
    try:
        return HTTPStore.from_url(
            address,
            client_options={
                "allow_http": urlsplit(address).scheme == "http",
                "user_agent": USER_AGENT,
                "connect_timeout": silence,
                "read_timeout": silence,
                "timeout": timedelta(hours=1),
            },
            retry_config={"max_retries": 0},
        )
    except ValueError as error:
        raise InputError(f"{Remote(address).root} is not a valid URL: {_reason(error)}.") from None


def _reason(error: Exception) -> str:
    """The cause in a few words. obstore's text runs to many lines and repeats the URL, with its token."""
    text = str(error)
    if status := re.search(r"status code: (\d{3}[\w ]*)", text):
        return f"the host replied {status[1].strip()}"
    if "timedout" in text.lower().replace(" ", ""):
        return "the host stopped answering"
    if "RangeNotSupported" in text or "NotPartial" in text:
        return "the host does not serve byte ranges"
    causes = re.findall(r'(?:message|error): "([^"]+)"', text)
    return re.sub(r"https?://\S+", "the URL", causes[-1] if causes else text.partition("\n")[0])
