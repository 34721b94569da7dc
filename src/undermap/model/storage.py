"""The model file: a zip of one JSON document and NumPy arrays. Opening one runs no code."""

import dataclasses
import hashlib
import json
import math
import types
import typing
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from undermap import __version__
from undermap.core.arrays import Array
from undermap.core.errors import InputError
from undermap.core.files import atomic_path
from undermap.learners import Regressor, regressor_class
from undermap.model.consistency import check_consistent
from undermap.model.model import Model

FILE_NAME = "model.undermap"
FORMAT_VERSION = 1
_DOCUMENT = "model.json"
_LARGEST_DOCUMENT = 20_000_000
_LARGEST_MODEL = 8_000_000_000
_MOST_COMPRESSION = 100
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, LookupError, TypeError, ValueError, AttributeError)
_STRAIN = (ArithmeticError, AssertionError, MemoryError, RuntimeError)


def save_model(model: Model, path: Path) -> None:
    document, arrays = _pack(model)
    with atomic_path(path) as unfinished, zipfile.ZipFile(unfinished, "w") as archive:
        # A bare ZipInfo has no date, so the same model gives the same bytes.
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), document)
        for number, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def fingerprint(model: Model) -> str:
    document, arrays = _pack(model)
    digest = hashlib.sha256(document.encode())
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def load_model(source: Any) -> Model:
    """Open a model file, or the one in a folder. A model, or a result that holds one, is passed through."""
    if isinstance(model := getattr(source, "model", source), Model):
        return model
    path = Path(source) / FILE_NAME if Path(source).is_dir() else Path(source)
    if not path.is_file():
        raise InputError(f"{path} does not exist. Give the {FILE_NAME} that 'undermap fit' or 'undermap map' wrote.")
    try:
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
            if unpacked > min(_LARGEST_MODEL, _MOST_COMPRESSION * path.stat().st_size):
                raise ValueError(f"it would unpack to {unpacked:,} bytes")
            if archive.getinfo(_DOCUMENT).file_size > _LARGEST_DOCUMENT:
                raise ValueError("its description is too long")
            document = json.loads(archive.read(_DOCUMENT))
            if document["format_version"] != FORMAT_VERSION:
                raise InputError(
                    f"{path} has format version {document['format_version']!r:.20}, and this undermap reads "
                    f"{FORMAT_VERSION}. Upgrade undermap."
                )
            model = _Unpacker(archive, document["model"]["method"]["learner"]).typed(document["model"], Model)
        check_consistent(model)
    except InputError:
        raise
    except _DAMAGE + _STRAIN as error:
        raise InputError(
            f"{path} is damaged or is not an undermap model ({error!s:.200}). Fit the model again."
        ) from error
    return model


def _pack(model: Model) -> tuple[str, list[Array]]:
    arrays: list[Array] = []

    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            if not any(value is kept for kept in arrays):
                arrays.append(value)
            return {"$array": next(number for number, kept in enumerate(arrays) if kept is value)}
        if isinstance(value, np.generic):
            return value.item()
        if dataclasses.is_dataclass(value):
            return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return {"$regressor": value.state()}

    document = {"format_version": FORMAT_VERSION, "written_by": __version__, "model": model}
    return json.dumps(document, default=plain, allow_nan=False), arrays


class _Unpacker:
    """Rebuilds values by the annotations of our own classes: the file never names a class."""

    def __init__(self, archive: zipfile.ZipFile, learner: str) -> None:
        self.archive, self.learner = archive, learner
        self.arrays: dict[int, Array] = {}

    def typed(self, value: Any, kind: Any) -> Any:
        origin, arguments = typing.get_origin(kind), typing.get_args(kind)
        if origin in (types.UnionType, typing.Union):
            if value is None and type(None) in arguments:
                return None
            if Regressor in arguments and "$regressor" in value:
                return regressor_class(self.learner).from_state(self.untyped(value["$regressor"]))
            return self.typed(value, arguments[0])
        if dataclasses.is_dataclass(kind) and isinstance(kind, type):
            hints = typing.get_type_hints(kind)
            return kind(**{name: self.typed(item, hints[name]) for name, item in value.items()})
        if origin is list and isinstance(value, list):
            return [self.typed(item, arguments[0]) for item in value]
        if origin is dict:
            return {name: self.typed(item, arguments[1]) for name, item in value.items()}
        if origin is np.ndarray:
            array = self.array(value["$array"])
            if not np.issubdtype(array.dtype, typing.get_origin(typing.get_args(arguments[1])[0])):
                raise ValueError(f"an array holds {array.dtype}")
            if not np.isfinite(array).all():
                raise ValueError("an array holds a number that is not finite")
            return array
        if kind is float and isinstance(value, int | float) and math.isfinite(value):
            return float(value)
        if kind is Any or (kind is not float and type(value) is kind):
            return value
        raise ValueError(f"{value!r:.40} is not {kind}")

    def untyped(self, value: Any) -> Any:
        if isinstance(value, dict):
            return self.array(value["$array"]) if "$array" in value else {k: self.untyped(v) for k, v in value.items()}
        return [self.untyped(item) for item in value] if isinstance(value, list) else value

    def array(self, number: int) -> Array:
        if number not in self.arrays:
            with self.archive.open(f"{number:d}.npy") as member:
                self.arrays[number] = np.lib.format.read_array(member, allow_pickle=False)
                member.read()  # the checksum is tested at the end
        return self.arrays[number]
