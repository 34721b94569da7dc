"""Numba's loops, kept on disk where there is a disk that will take them."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

lazy import numba


def compiled(**options: Any) -> Callable[[Any], Any]:
    def decorate(function: Any) -> Any:
        loop = numba.njit(nogil=True, **options)(function)
        # Numba raises if it finds no folder to write in, and again if that disk is full. Neither need stop a run.
        with suppress(RuntimeError, AttributeError):
            loop.enable_caching()
            save = loop._cache.save_overload

            def save_if_possible(*compilation: Any) -> None:
                with suppress(OSError):
                    save(*compilation)

            loop._cache.save_overload = save_if_possible
        return loop

    return decorate
