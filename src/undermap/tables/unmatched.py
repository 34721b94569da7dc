"""Text in ``--where`` that no cell holds. With ``!=`` it would keep every row, and nobody would notice."""

import difflib
import re
from dataclasses import replace

import numpy as np
import pandas as pd

from undermap.core.errors import InputError
from undermap.tables.columns import key, labels, words
from undermap.tables.samples import Samples

_ALIKE = 0.75
_SHORTEST_MISSPELT = 4


def with_unmatched(samples: Samples, column: str, texts: list[str], as_part: bool) -> Samples:
    """``samples`` with a note of the texts that match no cell, unless one looks like a mistake."""
    cells = pd.unique(labels(replace(samples, rows=np.arange(len(samples.table))), column)).tolist()
    held = {text for text in texts if any(text in cell for cell in cells)} if as_part else set(cells)
    missing = [text for text in texts if text and text not in held]
    if not missing:
        return samples
    encoding = samples.understood.get("encoding", "UTF-8")
    remedy = "Name the file's encoding, as in --encoding cp1250, or save it as CSV UTF-8"
    # A cell that the condition names as well is not what was meant.
    others = [cell for cell in cells if not (any(text in cell for text in held) if as_part else cell in texts)]
    keys = {cell: key(cell) for cell in others if cell}
    for text in missing:
        problem = f"--where has {text!r}, which no cell of {column!r} in {samples.name} holds"
        if text.encode(encoding, "replace").decode(encoding) != text:
            raise InputError(f"{problem}. The file was read as {encoding}, which has no such letters. {remedy}.")
        if near := _nearest(text, keys, as_part):
            raise InputError(f"{problem}. Did you mean {near[:60]!r}?" + f" If that is garbled: {remedy}." * _odd(near))
    return samples.noting(f"No cell of {column} holds {' or '.join(map(repr, missing))}, which --where names.")


def _nearest(text: str, keys: dict[str, str], as_part: bool) -> str | None:
    """A cell that differs in case, accents or punctuation, by a wrong code page, or by a slip of the pen."""
    garbled = re.compile("".join(re.escape(c) if c.isascii() else r"(?:[^ -~]{1,3}|\?)" for c in text), re.IGNORECASE)
    may_be_garbled, wanted = not text.isascii() and bool(re.search("[a-zA-Z]", text)), key(text)
    for cell, simple in keys.items():
        if wanted and (wanted in simple if as_part else wanted == simple):
            return cell
        if may_be_garbled and (garbled.search(cell) if as_part else garbled.fullmatch(cell)):
            return cell
    if as_part or len(wanted) < _SHORTEST_MISSPELT:
        return None
    codes = _codes(text)
    alike = {simple: cell for cell, simple in keys.items() if _codes(cell) == codes}
    return next((alike[simple] for simple in difflib.get_close_matches(wanted, alike, 1, _ALIKE)), None)


def _codes(text: str) -> list[str]:
    """Its numbers and single letters: plot 12 is no slip for plot 13, nor is class C for class D."""
    return [part.lstrip("0") for word in words(text) for part in re.findall(r"\d+|^.$", word)]


def _odd(cell: str) -> bool:
    return not cell.isascii() or "?" in cell
