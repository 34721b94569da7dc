"""Work that threads share, done by the first while the others wait."""

import functools
import threading
from collections.abc import Hashable
from typing import Any, Self, overload
from weakref import WeakValueDictionary

_locks: WeakValueDictionary[Hashable, threading.RLock] = WeakValueDictionary()
_lookup = threading.Lock()


def lock_for(*key: Hashable) -> threading.RLock:
    """One lock a key, for as long as anyone wants it. An object that holds no lock of its own can be pickled."""
    with _lookup:
        return _locks.setdefault(key, threading.RLock())


class shared_property[Value](functools.cached_property[Value]):  # noqa: TID251
    """A ``cached_property`` that is computed once, however many threads ask at the same time."""

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type | None = None) -> Value: ...
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        # Once the instance has the value, Python no longer comes here.
        with lock_for(id(instance), self.attrname):
            return super().__get__(instance, owner)
