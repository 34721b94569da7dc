"""The errors that undermap raises on purpose."""

from collections.abc import Collection
from importlib import import_module
from types import ModuleType


class UndermapError(Exception):
    """The root of every error whose message is meant for the user."""

    exit_status = 1


class InputError(UndermapError, ValueError):
    """Something the user can mend. The message names the file, row or column, the value and the remedy."""

    exit_status = 2


class ServiceError(UndermapError):
    """An outside service still failed after retries."""


def require_choice(option: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise InputError(f"{option} cannot be {value!r}. Choose one of: {', '.join(choices)}.")


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or name the extra that installs it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"This needs the '{extra}' extra ({module} is missing). "
            f'In your clone of undermap, run pip install ".[{extra}]", or uv tool install ".[{extra}]" if you used uv.'
        ) from error
