"""Notices and progress bars, on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

lazy from rich.console import Console
lazy from rich.progress import Progress

quiet: ContextVar[bool] = ContextVar("quiet", default=False)

_SECONDS_BETWEEN_LINES = 5.0


def notice(text: str) -> None:
    if not quiet.get():
        print(text, file=sys.stderr, flush=True)


@contextmanager
def progress(label: str | None, total: int) -> Iterator[Callable[[], None]]:
    """Yield a function to call after each of ``total`` steps: a bar on a terminal, else an occasional line."""
    if label is None or quiet.get():
        yield lambda: None
    elif sys.stderr.isatty():
        with Progress(console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task(label, total=total)
            yield lambda: bar.advance(task)
    else:
        done, last_line = 0, time.monotonic()

        def advance() -> None:
            nonlocal done, last_line
            done += 1
            if time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
                last_line = time.monotonic()
                notice(f"{label}: {done:,} of {total:,}")

        yield advance
