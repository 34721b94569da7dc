"""How a command runs: its seed, its threads, and work spread over them without changing the result."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from typing import TypeVar

from undermap.core import progress
from undermap.core.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")

_threads: ContextVar[int | None] = ContextVar("threads", default=None)


@dataclass(frozen=True)
class RunOptions:
    seed: int = 0
    threads: int | None = None
    overwrite: bool = False
    quiet: bool = False
    yes: bool = False

    def __post_init__(self) -> None:
        if self.threads is not None and self.threads < 1:
            raise InputError(f"--threads must be at least 1, not {self.threads}.")
        if not 0 <= self.seed < 2**31:
            raise InputError(f"--seed must be a whole number from 0 to {2**31 - 1}, not {self.seed}.")


@contextmanager
def running(options: RunOptions) -> Iterator[None]:
    """Apply the options. BLAS keeps to one thread, because the order of its sums depends on the number."""
    import scipy.linalg  # noqa: F401  (a BLAS can only be limited once it is loaded)
    from threadpoolctl import threadpool_limits

    threads, quiet = _threads.set(options.threads), progress.quiet.set(options.quiet)
    try:
        with threadpool_limits(1, user_api="blas"):
            yield
    finally:
        _threads.reset(threads)
        progress.quiet.reset(quiet)


def thread_count() -> int:
    """The threads that the caller may use: one, if it is itself a task of ``in_parallel``."""
    return _threads.get() or (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)


def in_parallel(
    task: Callable[[Item], Result], items: Sequence[Item], label: str | None = None, *, threads: int | None = None
) -> Iterator[Result]:
    """Yield ``task(item)`` in order. Only a few results wait at a time, so memory does not follow ``items``."""
    workers = min(threads or thread_count(), len(items))
    with progress.progress(label, len(items)) as advance:
        for result in map(task, items) if workers <= 1 else _on_threads(task, items, workers):
            advance()
            yield result


def _on_threads(task: Callable[[Item], Result], items: Sequence[Item], workers: int) -> Iterator[Result]:
    def run_alone(item: Item) -> Result:
        _threads.set(1)
        return task(item)

    pool = ThreadPoolExecutor(workers)
    waiting: deque[Future[Result]] = deque()
    try:
        for item in items:
            waiting.append(pool.submit(copy_context().run, run_alone, item))
            if len(waiting) > 3 * workers:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
