"""The one guard on outputs: they appear whole or not at all, and never over an input."""

import errno
import os
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol

from undermap.core.errors import InputError


class _Call(Protocol):
    """A command's options. Any of them but ``out`` may name an input."""

    @property
    def overwrite(self) -> bool: ...


def files_in(folder: str | os.PathLike[str] | None, names: Iterable[str]) -> list[Path]:
    return [] if folder is None else [Path(folder, name) for name in names]


def output_named(out: str | os.PathLike[str] | None, usual_name: str, suffixes: tuple[str, ...]) -> Path | None:
    """The file that ``out`` names, or the usual one in that folder; None unless it has one of ``suffixes``."""
    path = Path(out, "" if Path(out).suffix else usual_name) if out else None
    return path if path and path.suffix.lower() in suffixes else None


def claim_outputs(paths: list[Path], call: _Call, also_read: Iterable[object] = ()) -> list[Path]:
    """``paths``, unless one would replace an input, or any file without leave. Call it before the work is done."""
    given = [*(value for name, value in vars(call).items() if name != "out"), *also_read]
    items = [item for value in given for item in (value if isinstance(value, list | tuple) else [value])]
    sources = [Path(item) for item in items if isinstance(item, str | os.PathLike)]
    for path in paths:
        if blocker := next((parent for parent in path.parents if parent.is_file()), None):
            raise InputError(f"{blocker} is a file, but a folder is needed there. Choose another --out.")
        if not path.exists():
            continue
        if path.is_dir():
            raise InputError(f"{path} is a folder. Give --out the name of a file.")
        if any(_reads(source, path) for source in sources):
            raise InputError(f"{path} is also an input, and would be lost. Choose another --out.")
        if not call.overwrite:
            raise InputError(f"{path} already exists. Choose another --out, or add --overwrite to replace it.")
    return paths


def _reads(source: Path, path: Path) -> bool:
    """Whether an option's value names the file, alone or as in ``a,b``, ``NAME=FILE`` or ``FILE:PART``."""
    for name in {str(source), *re.split("[,=]", str(source))}:
        for candidate in (name, name.rpartition(":")[0]):
            with suppress(OSError, RuntimeError, ValueError):
                if Path(candidate).expanduser().samefile(path):
                    return True
    return False


@contextmanager
def staged(folder: Path, name: str = "") -> Iterator[Path]:
    """Yield a hidden folder whose files move into ``folder`` once the block has ended without error.

    What a killed run left under the same ``name`` goes too. Runs that may share a folder need different names.
    """
    prefix = f".unfinished-{zlib.crc32(os.fsencode(name)):08x}-"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        stage = Path(tempfile.mkdtemp(prefix=prefix, dir=folder))
        try:
            yield stage
            for path in sorted(stage.iterdir()):
                if path.is_file():
                    path.replace(folder / path.name)
            for left in folder.glob(f"{prefix}*"):
                shutil.rmtree(left, ignore_errors=True)
        finally:
            shutil.rmtree(stage, ignore_errors=True)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise InputError(f"The disk that holds {folder} is full. Free some space and run again.") from error
        if error.errno in (errno.EACCES, errno.EROFS):
            raise InputError(f"Cannot write to {folder}: {error.strerror}. Choose another --out.") from error
        raise


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path with the same name, which becomes ``path`` on success."""
    with staged(path.parent, path.name) as stage:
        yield stage / path.name


def file_stamps(path: Path) -> list[tuple[str, int, int]]:
    """The name, size and time of a file or of each in a folder: enough to tell that an input has changed."""
    files = [path]
    if path.is_dir():
        files = sorted(file for file in path.rglob("*") if re.search(r"\.(tif|nc4?$)", file.name, re.IGNORECASE))
    return [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
