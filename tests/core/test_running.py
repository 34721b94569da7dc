import subprocess
import sys
import time

import pytest

from undermap.core import progress
from undermap.core.running import in_parallel, running, thread_count


def test_tasks_keep_their_order_and_the_callers_settings_and_have_one_thread_each():
    def task(item):
        time.sleep(0.002 * (item % 3))
        return item, progress.quiet.get(), thread_count()

    with running(threads=3, quiet=True):
        assert list(in_parallel(task, range(20))) == [(item, True, 1) for item in range(20)]
        assert thread_count() == 3


def test_only_a_few_tasks_run_ahead_and_a_failure_stops_the_rest():
    started = []

    def task(item):
        started.append(item)
        time.sleep(0.2 * (item == 0))
        return 1 / item

    with pytest.raises(ZeroDivisionError):
        list(in_parallel(task, range(1000), threads=2))
    assert 2 <= len(started) <= 7


def test_a_blas_that_is_first_used_during_a_command_is_limited_too(monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "2")
    program = """
from threadpoolctl import threadpool_info
from undermap.core.running import running
with running():
    import scipy.linalg
    print({library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"})
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "{1}"
