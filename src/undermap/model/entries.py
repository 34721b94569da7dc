"""The kinds of entry that a schema is written in, and the reading of a JSON value by one."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from undermap.core.arrays import Array

# ``str`` and ``bool`` stand for themselves, a dictionary for an object with just those keys, a list for one as long.
type Kind = type | dict[str, Kind] | list[Kind] | Number | OneOf | ListOf | MapOf | ArrayOf | Nullable | Absent | Tagged

# As a key of an object, it stands for each key that is not listed.
ANY_OTHER = "*"
# Its square is still a number.
_LARGEST = 1e150


class DamageError(Exception):
    """A file's content is not what its format allows. Nothing else may be reported as damage."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise DamageError(reason)


class Number(NamedTuple):
    low: float = -_LARGEST
    high: float = _LARGEST
    whole: bool = False
    or_text: str | None = None


class OneOf(NamedTuple):
    texts: tuple[str, ...]


class ListOf(NamedTuple):
    item: Kind
    length: str | None = None  # a name: all lists and axes of one name are equally long


class MapOf(NamedTuple):
    """An object whose keys are the user's own text."""

    item: Kind


class ArrayOf(NamedTuple):
    types: tuple[str, ...]
    axes: tuple[str | int | None, ...]  # each a named length, a fixed one, or any
    values: Number = Number()
    may_be_empty: bool = False


class Nullable(NamedTuple):
    otherwise: Kind


class Absent(NamedTuple):
    """Its key may be left out."""

    otherwise: Kind


class Tagged(NamedTuple):
    """One of several objects, chosen by the text that lies at ``path`` within it."""

    path: tuple[str, ...]
    variants: dict[str, Kind]


@dataclass
class Reader:
    array: Callable[[int], Array]
    _lengths: dict[str, int] = field(default_factory=dict)

    def read(self, value: Any, kind: Kind, where: str) -> Any:
        """``value`` with its arrays in place of their numbers, if it is of the ``kind``."""
        match kind:
            case type():
                require(type(value) is kind, f"{where} is not {'text' if kind is str else 'true or false'}")
            case Number(low, high, whole, or_text):
                if or_text is None or value != or_text:
                    allowed = (int,) if whole else (int, float)
                    require(type(value) in allowed and low <= value <= high, f"{where} cannot be {value!r:.40}")
                return value if whole or or_text else float(value)
            case OneOf(texts):
                require(value in texts, f"{where} cannot be {value!r:.40}")
            case Nullable(otherwise):
                return None if value is None else self.read(value, otherwise, where)
            case Absent(otherwise):
                return self.read(value, otherwise, where)
            case Tagged(path, variants):
                tag = value
                for key in path:
                    tag = tag.get(key) if type(tag) is dict else None
                self.read(tag, OneOf(tuple(variants)), ".".join([where, *path]))
                return self.read(value, variants[tag], where)
            case ListOf(item, length):
                require(type(value) is list, f"{where} is not a list")
                self._measure(len(value), length, where)
                return [self.read(entry, item, f"{where}[{number}]") for number, entry in enumerate(value)]
            case list():
                require(type(value) is list and len(value) == len(kind), f"{where} is not a list of {len(kind)}")
                return [self.read(entry, item, where) for entry, item in zip(value, kind, strict=True)]
            case MapOf(item):
                require(type(value) is dict, f"{where} is not an object")
                return {key: self.read(entry, item, f"{where}[{key!r:.40}]") for key, entry in value.items()}
            case dict():
                return self._object(value, kind, where)
            case ArrayOf():
                return self._array(value, kind, where)
        return value

    def _object(self, value: Any, kinds: dict[str, Kind], where: str) -> dict[str, Any]:
        require(type(value) is dict, f"{where} is not an object")
        for key in value:
            require(key in kinds or ANY_OTHER in kinds, f"{where} has an unknown entry {key!r:.40}")
        for key, kind in kinds.items():
            require(key in value or isinstance(kind, Absent), f"{where}.{key} is missing")
        return {
            key: self.read(entry, kinds[key if key in kinds else ANY_OTHER], f"{where}.{key}")
            for key, entry in value.items()
        }

    def _array(self, value: Any, kind: ArrayOf, where: str) -> Array:
        array = self.array(self._object(value, {"$array": Number(0, 1e9, whole=True)}, where)["$array"])
        require(array.dtype.isnative and array.dtype.name in kind.types, f"{where} holds {array.dtype.str}")
        require(array.ndim == len(kind.axes) and (array.size or kind.may_be_empty), f"{where} has the wrong shape")
        for found, length in zip(array.shape, kind.axes, strict=True):
            self._measure(found, length, where)
        for extreme in (array.min(), array.max()) if array.size else ():
            require(kind.values.low <= extreme.item() <= kind.values.high, f"{where} cannot hold {extreme}")
        return array

    def _measure(self, found: int, length: str | int | None, where: str) -> None:
        expected = self._lengths.setdefault(length, found) if isinstance(length, str) else length
        require(expected in (None, found), f"{where} has a length of {found:,} where {expected} is due")
