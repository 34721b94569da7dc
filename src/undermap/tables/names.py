"""Column names, matched as a person would: whatever their case, accents, punctuation or stated units."""

import difflib
import re
import unicodedata
from collections.abc import Callable, Iterable

import pandas as pd

from undermap.core.errors import InputError

_BRACKETS = re.compile(r"\([^)]*\)|\[[^\]]*\]")
_COLUMNS_SHOWN = 20


def words(name: object) -> list[str]:
    """The lower-case words of a name, without accents."""
    letters = unicodedata.normalize("NFKD", str(name))
    return re.findall(r"[^\W_]+", "".join(c for c in letters if not unicodedata.combining(c)).casefold())


def key(name: object) -> str:
    return "".join(words(name))


def bare_key(name: object) -> str:
    """The key of a name without what it says in brackets."""
    return key(_BRACKETS.sub("", unicodedata.normalize("NFKC", str(name))))


def find_column(table: pd.DataFrame, name: str) -> str | None:
    """The column called ``name``: exactly, else ignoring case and punctuation, else ignoring brackets too."""
    if name in table.columns:
        return name
    for simplify in (key, bare_key):
        matches = [column for column in table.columns if simplify(column) == key(name) != ""]
        if len(matches) > 1:
            raise InputError(f"{name!r} could be the column {matches[0]!r} or {matches[1]!r}. Give its exact name.")
        if matches:
            return matches[0]
    return None


def recognise(columns: Iterable[str], *patterns: str) -> str | None:
    """The first column whose name fits the first pattern that any fits."""
    keys = {column: (key(column), bare_key(column)) for column in columns}
    for pattern in patterns:
        for column, spellings in keys.items():
            if any(re.fullmatch(pattern, spelling) for spelling in spellings):
                return column
    return None


def list_columns(table: pd.DataFrame) -> str:
    names = [str(column)[:40] for column in table.columns if not re.fullmatch(r"A\d\d(_.+m)?", str(column))]
    return ", ".join(names[:_COLUMNS_SHOWN]) + (" ..." if len(names) > _COLUMNS_SHOWN else "")


def no_such_column(file: str, table: pd.DataFrame, name: str, option: str | None) -> InputError:
    by_key = {key(column): column for column in table.columns}
    close = difflib.get_close_matches(key(name), by_key, 1) or [k for k in by_key if k.startswith(key(name))]
    return InputError(
        f"{file} has no column {name!r}{f' ({option})' if option else ''}. "
        + (f"Did you mean {by_key[close[0]]!r}? " if close else "")
        + f"Its columns are: {list_columns(table)}."
    )


def distinct_names(names: Iterable[object], identity: Callable[[str], str] = str) -> list[str]:
    """Names without stray spaces. A blank one becomes ``column 3``, and a second ``soc`` becomes ``soc [2]``."""
    taken: dict[str, str] = {}
    for position, given in enumerate(names, 1):
        name = first = " ".join(str(given).replace("\ufeff", "").split()) or f"column {position}"
        copy = 1
        while identity(name) in taken:
            copy += 1
            name = f"{first} [{copy}]"
        taken[identity(name)] = name
    return list(taken.values())
