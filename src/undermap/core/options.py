"""Keyword options, dealt out to the dataclasses that define them."""

from collections.abc import Iterable
from dataclasses import fields
from typing import Any

from undermap.core.errors import InputError


class Options:
    """The keywords of one call. A keyword that none of ``groups`` defines is an error; None means the default."""

    def __init__(self, given: dict[str, Any], *groups: type) -> None:
        known = {field.name for group in groups for field in fields(group)}
        if unknown := sorted(given.keys() - known):
            raise InputError(f"There is no option {unknown[0]!r} here. Choose from: {', '.join(sorted(known))}.")
        self._given = {name: value for name, value in given.items() if value is not None}

    def __getitem__[Group](self, group: type[Group]) -> Group:
        names = {field.name for field in fields(group)}  # type: ignore[arg-type]
        return group(**{name: value for name, value in self._given.items() if name in names})


def as_list(value: Any) -> list[Any]:
    """The items of an option given as ``"a,b"``, as a sequence, or as one value."""
    if value is None:
        return []
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return list(value) if isinstance(value, Iterable) else [value]


def as_numbers(option: str, value: Any) -> list[float]:
    try:
        return [float(item) for item in as_list(value)]
    except TypeError, ValueError:
        raise InputError(f"{option} takes numbers separated by commas, such as 10,1000, not {value!r}.") from None
