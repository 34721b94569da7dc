"""Paths as an output records them: relative to it, so that a project can be moved or sent."""

import os
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from undermap.core.cache import disk_cache

_PORTABLE = ("./", "../", "~/")


def portable(name: str, folder: Path) -> str:
    """``name`` as seen from ``folder``, if it is a path. One far from it starts at ``~`` or the root."""
    path, folder, home = Path(name), folder.resolve(), _home()
    if not path.is_absolute():
        return name
    if home.name and path.is_relative_to(home) and not folder.is_relative_to(home):
        return f"~/{path.relative_to(home).as_posix()}"
    if path.parts[:2] != folder.parts[:2]:
        return name
    relative = path.relative_to(folder, walk_up=True).as_posix()
    return relative if relative.startswith("../") else f"./{relative}"


def recorded(name: str, folder: Path, owners: Sequence[object]) -> str:
    """``portable``, and remembered on this machine in case the file that holds it is moved alone.

    Each of ``owners`` is a mark of the values that came from there, since other projects use the same names.
    """
    text = portable(name, folder)
    for key in (f"path {owner} {text}" for owner in owners if text != name):
        if disk_cache().get(key) != os.fsencode(name):
            disk_cache().put(key, os.fsencode(name))
    return text


def located(text: str, folder: Path, owners: Sequence[object]) -> str:
    """What ``recorded`` was given, or its like beside ``folder``."""
    if not text.startswith(_PORTABLE):
        return text
    path = os.path.normpath(_home() / text[2:] if text[0] == "~" else folder.resolve() / text)
    remembered = (os.fsdecode(found) for owner in owners if (found := disk_cache().get(f"path {owner} {text}")))
    return next((name for name in chain([path], remembered) if Path(name).exists()), path)


def _home() -> Path:
    try:
        return Path.home().resolve()
    except RuntimeError:  # a container's user may have none
        return Path("/")
