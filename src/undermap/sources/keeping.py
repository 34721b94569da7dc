"""Nothing goes into the cache before it has been understood, and an entry that makes no sense is replaced."""

import errno
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field

from undermap.core.cache import disk_cache
from undermap.core.errors import ServiceError, UndermapError

_ATTEMPTS = 3


class DamagedError(ServiceError):
    """Bytes arrived, and are not what they should be."""


@dataclass
class _Trial:
    afresh: bool
    recalled: set[str] = field(default_factory=set)
    fetched: dict[str, bytes] = field(default_factory=dict)


_trial: ContextVar[_Trial] = ContextVar("trial")


def checked[Value](name: str, decode: Callable[[bool], Value]) -> Value:
    """``decode`` fetches bytes and makes sense of them. Those that it got by ``on_trial`` are kept only if it does.

    If it cannot, it is called again with ``afresh`` true, and then nothing comes from the cache.
    """
    for attempt in range(_ATTEMPTS):
        try:
            with _trial.set(trial := _Trial(afresh=attempt > 0)):
                value = decode(trial.afresh)
        except DamagedError as error:
            message = str(error)
        except UndermapError, MemoryError:
            raise
        except Exception as error:  # Given wrong bytes, a decoder may raise anything.
            if getattr(error, "errno", None) in (errno.EMFILE, errno.ENFILE):
                raise
            message = f"{name} is damaged: {(str(error) or repr(error)).splitlines()[0].rstrip('.')}."
        else:
            for key, data in trial.fetched.items():
                disk_cache().put(key, data)
            return value
        for key in list(trial.recalled):
            disk_cache().drop(key)
    raise ServiceError(message)


def on_trial(key: str, fetch: Callable[[], bytes]) -> bytes:
    """From the cache, or else fetched. Only for use inside ``checked``."""
    trial = _trial.get()
    if not trial.afresh and (data := disk_cache().get(key)) is not None:
        trial.recalled.add(key)
        return data
    if key not in trial.fetched:
        trial.fetched[key] = fetch()
    return trial.fetched[key]


def recalled[Value](key: str, decode: Callable[[bytes], Value]) -> Value | None:
    """What an entry holds. One that cannot be decoded is removed."""
    if (data := disk_cache().get(key)) is None:
        return None
    try:
        return decode(data)
    except Exception:
        disk_cache().drop(key)
        return None


def kept[Value](key: str, make: Callable[[], bytes], decode: Callable[[bytes], Value]) -> Value:
    """The same, or else made from replies that ``make`` has checked, and put there."""
    if (value := recalled(key, decode)) is None:
        value = decode(data := make())
        disk_cache().put(key, data)
    return value
