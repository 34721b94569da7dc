import pickle
import time
from dataclasses import dataclass, field
from threading import Barrier

import pytest

from undermap.core import sharing
from undermap.core.running import in_parallel
from undermap.core.sharing import shared_property


@dataclass(frozen=True)
class Slow:
    wait: object = lambda: time.sleep(0.1)
    calls: list = field(default_factory=list)

    @shared_property
    def value(self):
        self.calls.append(1)
        self.wait()
        return object()


def test_threads_that_ask_together_get_one_value_computed_once():
    slow = Slow()
    assert len(set(in_parallel(lambda _: slow.value, range(8), threads=8))) == len(slow.calls) == 1
    assert not sharing._locks


def test_one_object_does_not_wait_for_another():
    together = Barrier(2, timeout=20)
    assert len(set(in_parallel(lambda slow: slow.value, [Slow(together.wait), Slow(together.wait)], threads=2))) == 2


def test_a_failure_is_not_kept_and_leaves_no_lock_behind():
    slow = Slow([0].pop)
    slow.wait()
    for _ in range(2):
        with pytest.raises(IndexError):
            _ = slow.value
    assert len(pickle.loads(pickle.dumps(slow)).calls) == 2
