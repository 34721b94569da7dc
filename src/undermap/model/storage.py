"""The model file: a zip of one JSON document and NumPy arrays. Opening one runs no code."""

import errno
import hashlib
import io
import json
import math
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from undermap import __version__
from undermap.core.arrays import Array, State
from undermap.core.errors import InputError
from undermap.core.outputs import note_inputs
from undermap.core.paths import located, recorded
from undermap.core.staging import atomic_path, destination
from undermap.model.conversion import entries_of, model_from
from undermap.model.entries import DamageError, Reader, require
from undermap.model.model import Model
from undermap.model.schema import FORMAT_VERSION, MODELS, check_consistent, migrate

FILE_NAME = "model.undermap"
_DOCUMENT = "model.json"
_PATHS = ("source", "path", "dem", "root", "raster")
_LARGEST_DOCUMENT = 20_000_000
_LARGEST_MODEL = 8_000_000_000
_MOST_COMPRESSION = 100
# RuntimeError is zipfile's word for encryption, and for features that it does not know.
_BAD_ZIP = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError)


def save_model(model: Model, path: Path) -> None:
    folder = destination(path).parent
    entries = entries_of(replace(model, folder=folder))
    document, arrays = _pack(_with_paths(entries, recorded, folder))
    try:
        _checked(json.loads(document)["model"], arrays.__getitem__)
    except DamageError as error:
        raise AssertionError(f"A fault in undermap: it made a model that its file cannot hold ({error}).") from error
    with atomic_path(path) as unfinished, zipfile.ZipFile(unfinished, "w") as archive:
        # A bare ZipInfo has no date, so the same model gives the same bytes.
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), document)
        for number, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, version=(1, 0), allow_pickle=False)


def fingerprint(model: Model) -> str:
    document, arrays = _pack(entries_of(model))
    digest = hashlib.sha256(document.encode())
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def load_model(source: Any) -> Model:
    """Open a model once, to use it many times or to read its ``metrics``. Opening one runs no code.

    Parameters
    ----------
    source : path, Model or result of ``fit``
        A model file, or the folder that holds one. A model, or a result that holds one, is passed through.

    Returns
    -------
    Model
    """
    if isinstance(model := getattr(source, "model", source), Model):
        return model
    path = Path(source) / FILE_NAME if Path(source).is_dir() else Path(source)
    if path.exists() and not path.is_file():
        raise InputError(f"{path} cannot be read: it is not an ordinary file. Save the model to a disk first.")
    try:
        entries = _read(path)
    except FileNotFoundError, NotADirectoryError:
        raise InputError(
            f"{path} does not exist. Give the {FILE_NAME} that 'undermap fit' or 'undermap map' wrote."
        ) from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check its permissions and its disk.") from error
    except DamageError as error:
        raise InputError(f"{path} is damaged or is not an undermap model ({error}). Fit the model again.") from error
    note_inputs([path])
    folder = path.resolve().parent
    model = model_from(_with_paths(entries, located, folder))
    # Its metrics name the source as its file does.
    return model if entries["recipe"]["source"] == model.recipe.source else replace(model, folder=folder)


def _with_paths(entries: State, change: Callable[[str, Path, list[str]], str], folder: Path) -> State:
    """A copy in which each entry that can name a file has been through ``change``."""
    training, digest = entries["training"], hashlib.sha256(repr(float(entries["trust"]["region_distance"])).encode())
    for values in (training["y"], *(training["sites"][name] for name in sorted(training["sites"]))):
        if isinstance(values, np.ndarray):
            digest.update(values[:: len(values) // 1000 + 1].tobytes())
    owner = [digest.hexdigest()]

    def changed(entry: Any) -> Any:
        if isinstance(entry, list):
            return list(map(changed, entry))
        return entry and entry | {key: change(entry[key], folder, owner) for key in _PATHS if entry.get(key)}

    recipe = changed(entries["recipe"])
    recipe |= {key: changed(recipe[key]) for key in ("covariate_sources", "routes")}
    return entries | {"recipe": recipe} | {key: changed(entries[key]) for key in ("region", "mask")}


def _pack(entries: State) -> tuple[str, list[Array]]:
    arrays: list[Array] = []

    def plain(value: Array | np.generic) -> Any:
        if not isinstance(value, np.ndarray):
            return value.item()
        if not any(value is kept for kept in arrays):
            arrays.append(value)
        return {"$array": next(number for number, kept in enumerate(arrays) if kept is value)}

    document = {"format_version": FORMAT_VERSION, "written_by": __version__, "model": entries}
    return json.dumps(document, default=plain, allow_nan=False), arrays


def _checked(entries: Any, array: Callable[[int], Array], version: int = FORMAT_VERSION) -> State:
    entries = Reader(array).read(entries, MODELS[version], "model")
    check_consistent(entries)
    return migrate(entries, version)


def _read(path: Path) -> State:
    with path.open("rb") as file:
        with _unzipping():
            archive = zipfile.ZipFile(file)
        unpacked = sum(member.file_size for member in archive.infolist())
        most = min(_LARGEST_MODEL, _MOST_COMPRESSION * path.stat().st_size)
        require(unpacked <= most, f"it would unpack to {unpacked:,} bytes")
        document = _document(archive)
        version = document.get("format_version")
        if type(version) is not int or version < 1:
            raise DamageError("it states no format version")
        if version not in MODELS:
            raise InputError(
                f"{path} has format version {version!s:.20}, and this undermap reads up to {FORMAT_VERSION}. "
                "Upgrade undermap."
            )
        return _checked(document.get("model"), cache(partial(_array, archive)), version)


@contextmanager
def _unzipping() -> Iterator[None]:
    """Only for calls of zipfile, so that no error of our own code can pass for damage."""
    already_raised = sys.exception()
    try:
        yield
    except (*_BAD_ZIP, OSError) as error:
        # zipfile hides a failed read behind BadZipFile. An invalid seek comes of a bad offset, not of the disk.
        cause = error.__context__ if isinstance(error, zipfile.BadZipFile) else error
        if isinstance(cause, OSError) and cause is not already_raised and cause.errno != errno.EINVAL:
            raise cause from None
        raise DamageError(f"{error!s:.100}" or "it ends early") from error


def _member(archive: zipfile.ZipFile, name: str, largest: int = _LARGEST_MODEL) -> bytes:
    require(name in archive.namelist(), f"it holds no {name}")
    member = archive.getinfo(name)
    require(member.file_size <= largest, f"{name} is too long")
    require(member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED), f"{name} has an unknown compression")
    with _unzipping():
        return archive.read(name)


def _document(archive: zipfile.ZipFile) -> State:
    content = _member(archive, _DOCUMENT, _LARGEST_DOCUMENT)
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise DamageError(f"{_DOCUMENT} is not JSON") from error
    require(isinstance(document, dict), f"{_DOCUMENT} is not an object")
    return document


def _array(archive: zipfile.ZipFile, number: int) -> Array:
    content = _member(archive, f"{number}.npy")
    file = io.BytesIO(content)
    try:
        np.lib.format.read_magic(file)
        shape, by_columns, dtype = np.lib.format.read_array_header_1_0(file)
    except (ValueError, TypeError, SyntaxError, TokenError) as error:
        raise DamageError(f"{number}.npy is not an array") from error
    require(dtype.kind in "fiu" and len(shape) in (1, 2), f"{number}.npy is not a list or table of numbers")
    whole = len(content) == file.tell() + dtype.itemsize * math.prod(shape)
    require(whole and all(0 <= length <= len(content) for length in shape), f"{number}.npy has the wrong size")
    return np.ndarray(shape, dtype, content, file.tell(), order="F" if by_columns else "C").copy("K")
