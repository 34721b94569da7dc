"""Which numbers in the names of rasters are years. Annual layers lie on the same ground, and tiles do not."""

import re
from collections import Counter
from collections.abc import Sequence
from datetime import date
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from undermap.core.errors import InputError
from undermap.geo.grid import Grid

# A year, alone or at the start of a date, and not a length.
_YEAR = re.compile(r"(?<!\d)(19[5-9]\d|20\d\d)((?:0[1-9]|1[0-2])(?:[0-3]\d(?:\d{6})?)?)?(?!\d|k?m(?![a-z\d]))")
_UUID = re.compile(r"[a-f\d]{8}(?:-[a-f\d]{4}){3}-[a-f\d]{12}")
_HASH = re.compile(r"(?<![a-z\d])(?!aef)(?=\d*[a-f])[a-f\d]{6,}(?![a-z\d])")
# What stands before, and after, a number that says where a file lies.
_PLACE_BEFORE = re.compile(
    r"((?<![a-z])([xnsewrchv]|lon|lat|row|col|tile|part|chunk|block|sheet|id|offset)[-_= ]?|x[-_=]?\d+[-_]?y[-_=]?"
    r"|(?<![a-z\d])[nsew]?\d+[.,p])$"
)
_PLACE_AFTER = re.compile(r"[nsew](?![a-z])|[-_]?x[-_=]?\d|[.,]\d")
_NUMBER_BEFORE, _NUMBER_AFTER = re.compile(r"(?<![a-z\d])\d{1,7}[-_ x]$"), re.compile(r"[-_ x]\d{1,7}(?![a-z\d])")
_LAYERS_COMPARED = 64


class _Needs(IntEnum):
    """What files with different numbers must share, for those to be years."""

    NOTHING = 0
    GROUND = 1
    GRID = 2


class _Number(NamedTuple):
    year: int
    needs: _Needs


def years_in_names(names: Sequence[str], grids: Sequence[Grid]) -> list[int | None]:
    """The year in each name; all None unless there are several years."""
    numbers = _numbers(names)
    most = max(map(len, numbers))
    readings: dict[tuple[int | None, ...], tuple[int, _Needs]] = {}
    # The year is the plainest number of each name, or has the same place in each.
    choices = [[min(found, key=lambda number: number.needs, default=None) for found in numbers]]
    choices += [
        [found[at] if -len(found) <= at < len(found) else None for found in numbers] for at in range(-most, most)
    ]
    for choice in choices:
        years = tuple(number and number.year for number in choice)
        if years not in readings and len(set(years) - {None}) > 1:
            needs = max(number.needs for number in choice if number)
            # Names of which only some hold a number are less likely to hold years.
            if _share(max(needs, _Needs(None in years)), years, grids):
                readings[years] = years.count(None), needs
    if not readings:
        return [None] * len(names)
    first, *others = (years for years, doubt in readings.items() if doubt == min(readings.values()))
    for other in others:
        for name, one, another in zip(names, first, other, strict=True):
            # A span such as 2021-01-01_2022-01-01 is the year of its start.
            if one and another and another - one not in (0, 1):
                raise InputError(f"{name} may be of {one} or of {another}. Leave one year in the name of each file.")
    return list(first)


def _numbers(names: Sequence[str]) -> list[list[_Number]]:
    texts = [_UUID.sub("#", name.lower()) for name in names]
    # Letters that all the names share, as in bd2021, are no hash.
    if len({re.sub(r"\d+", "0", " ".join(_HASH.findall(text))) for text in texts}) > 1:
        texts = [_HASH.sub("#", text) for text in texts]
    return [[_Number(int(match[1]), _needs(match)) for match in _YEAR.finditer(text)] for text in texts]


def _needs(match: re.Match[str]) -> _Needs:
    before, after = match.string[: match.start()], match.string[match.end() :]
    if _PLACE_BEFORE.search(before) or (_PLACE_AFTER.match(after) and not before.endswith(("aef", "year"))):
        return _Needs.GRID
    beside_number = _NUMBER_BEFORE.search(before) or _NUMBER_AFTER.match(after)
    in_word = before[-1:].isalpha() and not before.endswith(("aef", "year"))
    return _Needs(bool(match[2] or beside_number or in_word or not 2010 <= int(match[1]) <= date.today().year))


def _share(needs: _Needs, years: Sequence[int | None], grids: Sequence[Grid]) -> bool:
    """Whether at least half of the years have that much in common with another."""
    if needs == _Needs.NOTHING:
        return True
    layers = [(grid, year) for grid, year in dict.fromkeys(zip(grids, years, strict=True)) if year]
    uses = Counter(grid for grid, _ in layers)
    sharing, enough = {year for grid, year in layers if uses[grid] > 1}, len({year for _, year in layers}) / 2
    if needs == _Needs.GROUND and len(sharing) < enough:
        lon, lat = np.concatenate([grid.resized(1, 1).centres() for grid, _ in layers], axis=1)
        of_layers = np.array([year for _, year in layers])
        for grid, year in layers[:: len(layers) // _LAYERS_COMPARED + 1]:
            if len(met := {year, *of_layers[grid.holds(*grid.to_cells(lon, lat))].tolist()}) > 1:
                sharing |= met
    return len(sharing) >= enough
