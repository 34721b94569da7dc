"""Whole files and byte ranges under a folder or a URL. A read returns every byte asked for, or raises."""

import codecs
import os
import re
import threading
from datetime import timedelta
from functools import lru_cache, partial
from pathlib import Path
from typing import Any
lazy from urllib.request import getproxies

import obstore
from obstore.exceptions import BaseError, GenericError
from obstore.store import HTTPStore, LocalStore
from tenacity import RetryCallState, Retrying, retry_if_exception_type, wait_random_exponential

from undermap import __version__
from undermap.core.cache import disk_cache
from undermap.core.errors import InputError, ServiceError
from undermap.core.running import in_parallel
from undermap.sources.keeping import DamagedError, on_trial
from undermap.sources.network import (
    certificate_file,
    obstacle,
    proxy_for,
    raise_if_blocked,
    require_valid_proxy,
    through_proxy,
)

USER_AGENT = f"undermap/{__version__}"
RESUME_ADVICE = " Run the command again to resume; `undermap doctor` tests the connection."

_LONGEST_WAIT_SECONDS = 2.0
# Bytes worth wasting to save a request, and the length past which a retry would waste more.
_GAP, _LONGEST_RUN = 1 << 16, 1 << 22
_AT_ONCE = 32
# A connection is an open file, of which macOS allows 256, and each host keeps those that are idle.
_connections = threading.BoundedSemaphore(max(os.sysconf("SC_OPEN_MAX") // 4, 8) if hasattr(os, "sysconf") else 256)
# A proxy that has never let a request through to a host is more likely set wrong than busy.
_ATTEMPTS_AT_A_STRANGE_PROXY = 3
_reached: set[str] = set()
_SETTINGS = ("SSL_CERT_FILE", "HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", "NO_PROXY", "no_proxy")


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
        """The same, from the disk cache if they are there. Use it inside ``checked``, which decides what is kept."""
        read = partial(self.read, path, start, end)
        return on_trial(self._key(path, start, end), read) if self.is_url else read()

    def read_with_size(self, path: str, start: int = 0, end: int | None = None) -> tuple[bytes, int]:
        """The bytes, and the length of the whole file."""
        # obstore's own retries miss replies that are short but well formed, so one policy here covers every fault.
        retrying = Retrying(
            retry=retry_if_exception_type(GenericError),
            stop=self._is_hopeless,
            wait=wait_random_exponential(0.05, _LONGEST_WAIT_SECONDS),
            reraise=True,
        )
        try:
            return retrying(self._read_once, path, start, end)
        except FileNotFoundError:
            raise NotFoundError(f"{self.root}/{path} does not exist.") from None
        except (BaseError, OSError) as error:
            name, reason = f"{self.root}/{path}", _reason(error)
            if not self.is_url:
                raise ServiceError(f"Could not read {name}: {reason}.") from None
            raise_if_blocked(name, error, self.root)
            if "replied 416" in reason:
                raise DamagedError(f"{name} is cut short: it ends before byte {start:,}.") from None
            raise ServiceError(f"Could not read {name}: {reason}{through_proxy(self.root)}.{RESUME_ADVICE}") from None

    def _is_hopeless(self, state: RetryCallState) -> bool:
        """Attempts are counted and not timed, so a slow link may take as long as it needs. Only silence is timed."""
        error = state.outcome and state.outcome.exception()
        if error and (found := obstacle(self.root, error)):
            strange = self.root not in _reached and state.attempt_number >= _ATTEMPTS_AT_A_STRANGE_PROXY
            if strange or not found.may_pass:
                return True
        return state.attempt_number >= self._attempts or "status code: 416" in str(error)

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
                raise DamagedError(f"{self.root}/{path} is cut short: it ends before byte {run[1]:,}.")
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
        with _connections:
            reply = obstore.get(self._store(), path, options={"range": span})
            _reached.add(self.root)
            size, data = reply.meta["size"], reply.bytes().to_bytes()
        if len(data) != (expected := len(range(size)[start:end])):
            raise GenericError(f"{len(data):,} of {expected:,} bytes arrived")
        return data, size

    def _store(self) -> HTTPStore | LocalStore:
        if not self.is_url:
            return _folder(self._address)
        return _host(self._address, timeout_seconds(), *map(os.environ.get, _SETTINGS))


def timeout_seconds() -> float:
    """How long a host may stay silent before the request is made again."""
    text = os.environ.get("UNDERMAP_TIMEOUT", "10")
    if not re.fullmatch(r"\d*\.?\d+", text) or not float(text):
        raise InputError(f"UNDERMAP_TIMEOUT must be a number of seconds, such as 30, not {text!r}.")
    return float(text)


@lru_cache(maxsize=64)
def _folder(path: str) -> LocalStore:
    if not Path(path).is_dir():
        raise FileNotFoundError(path)
    return LocalStore(path)


@lru_cache(maxsize=64)
def _host(address: str, timeout: float, *settings: str | None) -> HTTPStore:
    """One store a root, so that its connections are used again until the settings change."""
    silence, root = timedelta(seconds=timeout), Remote(address).root
    options: Any = {
        "allow_http": address.lower().startswith("http:"),
        "user_agent": USER_AGENT,
        "connect_timeout": silence,
        "read_timeout": silence,
        "timeout": timedelta(days=30),
    }
    # Left alone, obstore heeds SSL_CERT_FILE only on Linux, and exempts other hosts than the other clients do.
    if file := certificate_file():
        options["root_certificate"] = Path(file).read_bytes().removeprefix(codecs.BOM_UTF8)
    try:
        require_valid_proxy(root)
        exempt = getproxies().get("no", "")
        if proxy := proxy_for(root):
            options |= {"proxy_url": proxy, "proxy_excludes": exempt}
        elif exempt:
            # There is no option for no proxy, so one is named that serves no host.
            options |= {"proxy_url": root, "proxy_excludes": "*,0.0.0.0/0,::/0"}
        return HTTPStore.from_url(address, client_options=options, retry_config={"max_retries": 0})
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{root} is not a valid URL: {_reason(error)}.") from None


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
