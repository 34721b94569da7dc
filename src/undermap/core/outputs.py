"""The one guard on outputs: never over an input, never over a file without leave, and one run at a time."""

import errno
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

lazy import filelock

from undermap.core.errors import InputError

UNFINISHED = ".unfinished-"
_NO_LOCKS = (errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP)  # as some network disks answer
_SECONDS_FOR_A_LOCK = 0.3

type Identity = tuple[int, int] | Path


class Call(Protocol):
    """A command's options. Any of them but ``out`` may name an input."""

    @property
    def overwrite(self) -> bool: ...


@dataclass
class Claims:
    """What one command reads and will write."""

    held: ExitStack = field(default_factory=ExitStack)
    locked: list[Path] = field(default_factory=list)
    read: set[Identity | None] = field(default_factory=set)
    to_replace: dict[Path, set[Identity | None]] = field(default_factory=dict)  # each as itself and its folders
    must_be_new: set[Path] = field(default_factory=set)
    overwrite: bool = False

    def reads(self, path: Path) -> bool:
        return not self.read.isdisjoint(_with_folders(path))

    def lock(self, path: Path) -> bool:
        """Hold ``path`` until the command ends or dies, unless another run does."""
        if path in self.locked:
            return True
        for folder in reversed([folder for folder in path.parents if not folder.exists()]):
            folder.mkdir(exist_ok=True)
            self.held.callback(_remove, folder)
        file = path.with_name(f"{hidden_prefix(path.name)[:-1]}.lock")
        try:
            # Writable by all, or one that a killed run left would block other users.
            self.held.enter_context(filelock.FileLock(file, _SECONDS_FOR_A_LOCK, mode=0o666))
        except filelock.Timeout:
            return False
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
        # While it is still held, so that no other run can have locked this very file.
        self.held.callback(_remove, file)
        self.locked.append(path)
        return True

    def refuse_lost_inputs(self) -> None:
        for path, identities in self.to_replace.items():
            if not self.read.isdisjoint(identities):
                raise InputError(f"{path} is also an input, and would be lost. Choose another --out.")


_claims: ContextVar[Claims | None] = ContextVar("claims", default=None)


@contextmanager
def guarding() -> Iterator[None]:
    """The span of one command. One that another calls shares its claims."""
    with ExitStack() as held, _claims.set(_claims.get() or Claims(held)):
        yield


def current_claims() -> Claims:
    return _claims.get() or Claims()


def files_in(folder: str | os.PathLike[str] | None, names: Iterable[str]) -> list[Path]:
    return [] if folder is None else [Path(folder, name) for name in names]


def output_named(out: str | os.PathLike[str] | None, usual_name: str, suffixes: tuple[str, ...]) -> Path | None:
    """The file that ``out`` names, or the usual one in that folder; None unless it has one of ``suffixes``."""
    path = Path(out, "" if Path(out).suffix else usual_name) if out else None
    return path if path and path.suffix.lower() in suffixes else None


def claim_outputs(
    paths: list[Path], call: Call, also_read: Iterable[object] = (), *, side_files: Iterable[Path] = ()
) -> list[Path]:
    """``paths``, locked, unless one would replace an input, or any file without leave. Call it before the work."""
    claims, every = current_claims(), [*paths, *side_files]
    given = [*(value for name, value in vars(call).items() if name != "out"), *also_read]
    items = [item for value in given for item in (value if isinstance(value, list | tuple) else [value])]
    note_inputs(file for item in items if isinstance(item, str | os.PathLike) for file in _files_named(os.fspath(item)))
    for path in every:
        if blocker := next((parent for parent in path.parents if parent.is_file()), None):
            raise InputError(f"{blocker} is a file, but a folder is needed there. Choose another --out.")
        if path.is_dir():
            raise InputError(f"{path} is a folder. Give --out the name of a file.")
    for path in paths:
        with writing_to(path.parent):
            if not claims.lock(path):
                raise InputError(f"Another run is writing {path}. Wait until it ends, or choose another --out.")
    claims.to_replace |= {path: _with_folders(path) for path in every if path.exists(follow_symlinks=False)}
    claims.refuse_lost_inputs()
    claims.overwrite = call.overwrite
    if not call.overwrite:
        claims.must_be_new.update(every)
        if taken := next((path for path in every if path in claims.to_replace), None):
            raise InputError(f"{taken} already exists. Choose another --out, or add --overwrite to replace it.")
    return paths


def note_inputs(paths: Iterable[Path]) -> None:
    """Every reader names what it opens, so that no output replaces it. A folder stands for all that it holds."""
    claims = current_claims()
    claims.read |= set(map(_identity, paths)) - {None}
    claims.refuse_lost_inputs()


def _files_named(text: str) -> Iterator[Path]:
    """Those in an option's value, alone or as in ``a,b``, ``NAME=FILE`` or ``FILE:PART``."""
    for name in {text, *re.split("[,=]", text)}:
        for candidate in (name, name.rpartition(":")[0]):
            with suppress(RuntimeError):  # as for ~nobody
                yield from filter(Path.is_file, [Path(candidate).expanduser()])


def _identity(path: Path) -> Identity | None:
    """The same for every name and link of a file, where its disk numbers files."""
    try:
        status = path.stat()
    except OSError, ValueError:
        return None
    return (status.st_dev, status.st_ino) if status.st_ino else path.resolve()


def _with_folders(path: Path) -> set[Identity | None]:
    return set(map(_identity, (path, *path.resolve().parents)))


def hidden_prefix(name: str | None = None) -> str:
    """How the unfinished work on an output is named. A command's is named by the first that it has locked."""
    name = current_claims().locked[0].name if name is None else name
    return f"{UNFINISHED}{zlib.crc32(os.fsencode(name)):08x}-"


def _remove(path: Path) -> None:
    """A file, or a folder if it is empty."""
    with suppress(OSError):
        path.rmdir() if path.is_dir() else path.unlink()


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise InputError(f"The disk that holds {folder} is full. Free some space and run again.") from error
        if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise InputError(f"Cannot write to {folder}: {error.strerror}. Choose another --out.") from error
        raise


def file_stamps(path: Path) -> list[tuple[str, int, int]]:
    """The name, size and time of a file or of each in a folder: enough to tell that an input has changed."""
    files = [path]
    if path.is_dir():
        files = sorted(file for file in path.rglob("*") if re.search(r"\.(tif|nc4?$)", file.name, re.IGNORECASE))
    return [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
