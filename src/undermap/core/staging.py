"""Outputs appear whole and together, or not at all, and what they outdate goes with the earlier ones."""

import hashlib
import json
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from undermap.core.errors import InputError
from undermap.core.outputs import UNFINISHED, current_claims, hidden_prefix, writing_to

# The name and checksum of each file that the last fit or map wrote in a folder.
RECORD = ".undermap-run.json"
# What GDAL and QGIS keep beside a raster about its pixels: statistics and overviews.
_ABOUT_PIXELS = (".aux.xml", ".ovr")
_RASTERS = (".tif", ".tiff", ".grd", ".nc")


@contextmanager
def staged(
    folder: Path, name: str | None = None, *, replaces_run: bool = False, outdates: Iterable[Path] = ()
) -> Iterator[Path]:
    """Yield a hidden folder whose files move into ``folder`` once the block has ended without error.

    What a killed run left goes too, as do ``outdates``. With ``replaces_run``, so do the unmodified files of the last
    such run.
    """
    prefix = hidden_prefix(name)
    with writing_to(folder):
        # On Windows, a folder from mkdtemp would hand its private permissions on to the files.
        (stage := folder / f"{prefix}{secrets.token_hex(4)}").mkdir(parents=True)
        try:
            yield stage
            _move_in(stage, folder, [*filter(Path.exists, outdates), *_outdated(stage, folder, replaces_run)])
            for left in folder.glob(f"*{prefix}*"):
                shutil.rmtree(left, ignore_errors=True)
        finally:
            shutil.rmtree(stage, ignore_errors=True)


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path with the same name, which becomes ``path`` on success."""
    with staged(path.parent, path.name) as stage:
        yield stage / path.name


def destination(path: Path) -> Path:
    """Where a file will lie once it has left its stage."""
    return path.parent.with_name(path.name) if path.parent.name.startswith(UNFINISHED) else path


def _names(stage: Path) -> list[str]:
    return sorted(path.name for path in stage.iterdir() if path.is_file())


def _outdated(stage: Path, folder: Path, replaces_run: bool) -> list[Path]:
    """The files that must go though nothing replaces them. The record is brought up to date in ``stage``."""
    claims, names, earlier = current_claims(), _names(stage), _recorded(folder)
    others = {name: checksum for name, checksum in earlier.items() if name not in names}
    stale: list[Path] = []
    if replaces_run:
        (stage / RECORD).write_text(json.dumps({name: _checksum(stage / name) for name in names}))
        stale = _unchanged(folder, others) if claims.overwrite else []
    elif others != earlier:
        (stage / RECORD).write_text(json.dumps(others))
    rasters = [name for name in (*names, *(path.name for path in stale)) if name.lower().endswith(_RASTERS)]
    sides = [folder / (name + suffix) for name in rasters for suffix in _ABOUT_PIXELS]
    return stale + [path for path in sides if path.is_file() and not claims.reads(path)]


def _unchanged(folder: Path, checksums: dict[str, str]) -> list[Path]:
    """The recorded files that nobody has changed or is using, now locked. A map that stays keeps its style."""
    claims, present = current_claims(), [folder / name for name in _names(folder)]
    free = [path for path in present if path.name in checksums and not claims.reads(path) and claims.lock(path)]
    unchanged = [path for path in free if _checksum(path) == checksums[path.name]]
    staying = {path.stem for path in present if path.suffix == ".tif" and path not in unchanged}
    return [path for path in unchanged if path.suffix != ".qml" or path.stem not in staying]


def _recorded(folder: Path) -> dict[str, str]:
    try:
        return dict(json.loads((folder / RECORD).read_bytes()))
    except OSError, ValueError, TypeError:
        return {}


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _move_in(stage: Path, folder: Path, outdated: list[Path]) -> None:
    """The earlier files step aside first, so that the folder never mixes two runs, and return if anything fails."""
    arriving = [(stage / name, folder / name) for name in _names(stage)]
    replaced = [target for _, target in arriving if target.exists(follow_symlinks=False)]
    if late := next((path for path in replaced if path in current_claims().must_be_new or path.is_dir()), None):
        raise InputError(f"{late} appeared during the run. Move it, or add --overwrite to replace it.")
    aside, leaving = stage.with_name(f"earlier-files{stage.name}"), outdated + replaced  # not hidden, in case of a kill
    if leaving:
        for path, _ in arriving:  # Or a power cut could take both the old and the new.
            with path.open("r+b") as file, suppress(OSError):
                os.fsync(file.fileno())
    if len(arriving) == 1 and not outdated:
        leaving = []  # One rename does it all.
    elif leaving:
        aside.mkdir()
    done: list[tuple[Path, Path]] = []
    try:
        for source, target in [(path, aside / path.name) for path in leaving] + arriving:
            _rename(source, target)
            done.append((source, target))
    except BaseException as error:
        try:
            for source, target in reversed(done):
                target.replace(source)
        except OSError:
            raise InputError(
                f"The files in {folder} could not be replaced. The earlier ones are in {aside}."
            ) from error
        with suppress(OSError):
            aside.rmdir()
        raise
    for path in outdated + replaced:  # The command may go on to read a new file that has the same number.
        current_claims().to_replace.pop(path, None)


def _rename(source: Path, target: Path) -> None:
    try:
        source.replace(target)
    except PermissionError as error:
        raise InputError(
            f"{target.name} cannot be replaced: {error.strerror}. Close it in any program that has it open, such as "
            "QGIS or Excel, and run again. No file was changed."
        ) from error
