"""How a command runs: work spread over threads without changing the result."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context

import scipy.linalg  # noqa: F401  (never lazy: a BLAS can only be limited once it is loaded)
from threadpoolctl import threadpool_limits

from undermap.core import progress

_threads: ContextVar[int | None] = ContextVar("threads", default=None)


@contextmanager
def running(*, threads: int | None = None, quiet: bool = False) -> Iterator[None]:
    """BLAS keeps to one thread, because the order of its sums depends on the number."""
    with _threads.set(threads), progress.quiet.set(quiet), threadpool_limits(1, user_api="blas"):
        yield


def thread_count() -> int:
    """The threads that the caller may use: one, if it is itself a task of ``in_parallel``."""
    return _threads.get() or os.process_cpu_count() or 1


def in_parallel[Item, Result](
    task: Callable[[Item], Result], items: Sequence[Item], label: str | None = None, *, threads: int | None = None
) -> Iterator[Result]:
    """Yield ``task(item)`` in order. Only a few results wait at a time, so memory does not follow ``items``."""
    workers = min(threads or thread_count(), len(items))
    with progress.progress(label, len(items)) as advance:
        for result in map(task, items) if workers <= 1 else _on_threads(task, items, workers):
            advance()
            yield result


def _on_threads[Item, Result](task: Callable[[Item], Result], items: Sequence[Item], workers: int) -> Iterator[Result]:
    context = copy_context()
    context.run(_threads.set, 1)
    with ThreadPoolExecutor(workers) as pool:
        yield from pool.map(lambda item: context.copy().run(task, item), items, buffersize=3 * workers)
