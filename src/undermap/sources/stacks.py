"""From the bands that files store to the rasters that they make up, and the year of each."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from undermap.core.embedding import EMBEDDING
from undermap.core.errors import InputError
from undermap.core.progress import notice
from undermap.sources.bands import Bands
from undermap.sources.years import years_in_names

_BAND_NAME = re.compile(
    rf"(?:(?<![a-zA-Z\d]){EMBEDDING.prefix.lower()}|(?<![A-Z]){EMBEDDING.prefix})(\d\d?)(?![\da-f])"
)
_BAND_NUMBER = re.compile(r"(?<![a-z])(?:band|b|dim|channel)[-_ .]?(\d+)", re.IGNORECASE)
_NUMBER = re.compile(r"(?<!\d)0*(\d{1,3})(?!\d)")


class Stack(NamedTuple):
    """The bands of one raster, in order. They are on one grid."""

    parts: tuple[Bands, ...]
    year: int | None


def covariate_stacks(stored: list[Bands], name: str) -> list[Stack]:
    """A raster for each file, and for each year in it. Of its variables, one called ``name`` is taken alone."""
    stacks = []
    for parts in _grouped(stored, lambda bands: bands.path).values():
        parts = [bands for bands in parts if bands.variable.lower() == name.lower()] or parts
        variables = _grouped(parts, lambda bands: bands.variable).values()
        years = {bands.year for bands in parts} - {None}
        if all(Counter(bands.year for bands in steps) in (Counter(years), {None: 1}) for steps in variables):
            stacks += [Stack(tuple(b for b in parts if b.year in (None, year)), year) for year in years or [None]]
        else:
            # Steps that are not annual, such as months, are bands.
            stacks.append(Stack(tuple(parts), None))
    return stacks


def dated(stacks: list[Stack], folder: Path) -> list[Stack]:
    """A covariate's rasters with their years, if all have one."""
    years = _years(stacks, [_label(stack.parts[0].path, folder) for stack in stacks])
    if None in years and any(years):
        notice(f"{stacks[years.index(None)].parts[0]} is of no year, so {folder} is not read as annual layers.")
        years = [None] * len(years)
    return [stack._replace(year=year) for stack, year in zip(stacks, years, strict=True)]


def embedding_stacks(stored: list[Bands], folder: Path) -> list[Stack]:
    """A file with every band is a raster. Other bands make one with those of the same grid and year."""
    whole = {bands.path: found for bands in stored if (found := _whole(bands))}
    loose = _grouped((bands for bands in stored if bands.path not in whole), _ground)
    numbered = [band for parts in loose.values() for band in _numbered(parts, folder)]
    parts = [*whole.values(), *(band for band, _ in numbered)]
    labels = [_label(path, folder) for path in whole] + [_band_label(band, folder) for band, _ in numbered]
    years = _years([Stack((bands,), bands.year) for bands in parts], labels)
    if None in years and any(years):
        raise InputError(
            f"{parts[years.index(None)]} is of no year, but lies among embeddings of {next(filter(None, years))} and "
            "other years. Put its year in its name, or move it."
        )
    stacks = [Stack((bands,), year) for bands, year in zip(whole.values(), years, strict=False)]
    numbered = [(replace(band, year=year), n) for (band, n), year in zip(numbered, years[len(whole) :], strict=True)]
    rasters = _grouped(numbered, lambda band: (_ground(band[0]), band[0].year))
    stacks += [_stack(bands, among_grids=len(loose) > 1) for bands in rasters.values()]
    return sorted(stacks, key=lambda stack: min(bands.path for bands in stack.parts))


def _grouped[Item, Key](items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    found: dict[Key, list[Item]] = {}
    for item in items:
        found.setdefault(key(item), []).append(item)
    return found


def _ground(bands: Bands) -> Hashable:
    grid = bands.grid
    return grid.crs, grid.height, grid.width, *(f"{value + 0:.10g}" for value in grid.transform)


def _label(path: Path, folder: Path) -> str:
    return "" if path == folder else path.relative_to(folder).with_suffix("").as_posix()


def _band_label(band: Bands, folder: Path) -> str:
    return " / ".join(filter(None, (_label(band.path, folder), band.variable, band.names[0])))


def _years(stacks: list[Stack], labels: list[str]) -> list[int | None]:
    """Those of a dimension of time, else those of the names. One year alone is no series."""
    own = [stack.year for stack in stacks]
    if None not in own and len(set(own)) > 1:
        return own
    named = years_in_names(labels, [stack.parts[0].grid for stack in stacks])
    return [one or other for one, other in zip(own, named, strict=True)] if len(set(own) - {None}) > 1 else named


def _whole(bands: Bands) -> Bands | None:
    if bands.variable:
        return None
    named = {name: at for at, name in enumerate(bands.names)}
    if bands.names != EMBEDDING.bands and named.keys() >= set(EMBEDDING.bands):
        return bands.take(*(named[name] for name in EMBEDDING.bands))
    return bands if len(bands.indexes) == EMBEDDING.width else None


def _numbered(parts: list[Bands], folder: Path) -> list[tuple[Bands, int]]:
    """Each band of one grid that is part of an embedding, and its place in it."""
    half = EMBEDDING.width // 2
    parts = [bands for bands in parts if bands.variable and len(bands.indexes) > half] or parts
    singles = [bands.take(at) for bands in parts for at in range(len(bands.indexes))]
    labels = [_band_label(band, folder) for band in singles]
    readings = []
    for pattern in (_BAND_NAME, _BAND_NUMBER, _NUMBER):
        found = [[*map(int, pattern.findall(label))] for label in labels]
        most = max(map(len, found))
        for at in (*range(-1, -most - 1, -1), *range(most)):
            readings.append(([each[at] if -len(each) <= at < len(each) else None for each in found], pattern))
    # The bands are the numbers that vary most. Among those that vary enough, the likeliest comes first.
    numbers, pattern = max(readings, key=lambda one: min(len(set(one[0]) - {None}), half + 1), default=([], _NUMBER))
    if not readings or (pattern is not _BAND_NAME and len(set(numbers) - {None}) < 2):
        count = sum(len(bands.indexes) for bands in parts if (bands.path, bands.year) == (parts[0].path, parts[0].year))
        raise InputError(
            f"{parts[0].path} has {count} bands, but embeddings have {EMBEDDING.width} ({EMBEDDING.band_range}). "
            "A file or variable for each band needs the band in its name. Give other rasters to --covariates."
        )
    first = int(0 not in numbers and (EMBEDDING.width in numbers or pattern is not _BAND_NAME))
    return [(band, n - first) for band, n in zip(singles, numbers, strict=True) if n is not None]


def _stack(numbered: list[tuple[Bands, int]], *, among_grids: bool) -> Stack:
    places = _grouped(numbered, lambda band: band[1])
    year = numbered[0][0].year
    of_year = f" of {year}" if year else ""
    for number, bands in places.items():
        if number >= EMBEDDING.width:
            raise InputError(
                f"With {bands[0][0]} there are more bands than the {EMBEDDING.width} of embeddings "
                f"({EMBEDDING.band_range}). Give other rasters to --covariates."
            )
        if len(bands) > 1:
            one, other = (f"{band}{f' (band {band.indexes[0]})' * bool(band.variable)}" for band, _ in bands[:2])
            raise InputError(
                f"The embeddings{of_year} have band {EMBEDDING.bands[bands[0][1]]} twice: in {one} and in {other}. "
                "Keep one of each band for each year."
            )
    if missing := [number for number in range(EMBEDDING.width) if number not in places]:
        names = ", ".join(EMBEDDING.bands[number] for number in missing[:5]) + ", ..." * (len(missing) > 5)
        gap = f"after {places[missing[0] - 1][0][0]}" if missing[0] else f"before {places[min(places)][0][0]}"
        raise InputError(
            f"The embeddings{of_year} have {len(places)} bands of {EMBEDDING.width}. Missing: {names}, {gap}. "
            f"Add each missing band{', on the same grid as the others' * among_grids}."
        )
    # Neighbours in one file are read together.
    ordered = (places[number][0][0] for number in range(EMBEDDING.width))
    runs = [list(run) for _, run in groupby(ordered, str)]
    parts = [replace(run[0], indexes=tuple(b.indexes[0] for b in run), names=(None,) * len(run)) for run in runs]
    return Stack(tuple(parts), year)
