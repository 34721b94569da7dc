"""What every predictor answers: its values at points, and on a tile of a grid."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar, NamedTuple, Self

import numpy as np

from undermap.core.arrays import Flags, Floats, Ints, State, groups
from undermap.core.embedding import EMBEDDING
from undermap.core.errors import InputError
from undermap.core.running import in_parallel
from undermap.geo.grid import Grid
from undermap.sources.services import Service

_LARGEST_SCALE = 200_000
_BATCH_POINTS = 32_768
_DOWNLOAD_THREADS = 8


class Source(ABC):
    """Predictors at one scale.

    Values are float32, one row a place and one column a name, and NaN where the source has none. A read that
    fails raises; it never becomes NaN. A source can be pickled for a worker, and called from several threads.
    """

    names: tuple[str, ...]
    # For a categorical predictor, the label of each code; its one column holds the codes.
    categories: dict[int, str] | None = None
    # Waiting on a network is worth more threads than there are cores.
    remote = False

    @abstractmethod
    def at_points(self, lon: Floats, lat: Floats, years: Ints | None) -> Floats:
        """Values at each point in its own year. None means the latest year; timeless sources ignore it."""

    def on_tile(self, tile: Grid, wanted: Flags, year: int | None) -> Floats:
        """Values at the centres of the ``wanted`` cells (flattened), equal to ``at_points`` there."""
        return self.at_points(*cells_as_points(tile, wanted, year))

    @abstractmethod
    def describe(self) -> State:
        """JSON for the model file and the report: at least ``kind``, and whatever reopens the same source."""

    def years(self) -> list[int]:
        """The annual layers that exist, in order; empty if the source has no years."""
        return []

    def download_bytes(self, lon: Floats, lat: Floats, years: Ints | None) -> int:
        """About how much ``at_points`` would download, given what is already cached."""
        return 0

    def grid_download_bytes(self, tiles: list[Grid], year: int | None) -> int:
        """About how much a map of these tiles would download, given what is already cached."""
        return 0

    @classmethod
    def services(cls) -> list[Service]:
        """What ``doctor`` tries for this kind of source."""
        return []


def cells_as_points(tile: Grid, wanted: Flags, year: int | None) -> tuple[Floats, Floats, Ints | None]:
    lon, lat = tile.centres()
    return lon[wanted], lat[wanted], None if year is None else np.full(int(wanted.sum()), year)


class EmbeddingService(Source):
    """Embeddings that ``--embeddings`` chooses by name."""

    names = EMBEDDING.bands
    remote = True

    def __init__(self, scale: float) -> None:
        if not 0 < scale <= _LARGEST_SCALE:
            finest = EMBEDDING.native_metres
            raise InputError(f"--scale must be between {finest:g} and {_LARGEST_SCALE} metres, not {scale:g}.")
        self.scale = float(scale)

    def _each_year(self, years: Ints | int | None, count: int) -> Ints:
        existing = self.years()
        if unknown := np.setdiff1d(existing if years is None else years, existing).tolist():
            raise InputError(f"There are no embeddings for {unknown[0]}. Choose from: {', '.join(map(str, existing))}.")
        return np.broadcast_to(existing[-1] if years is None else years, count)


class Batch(NamedTuple):
    """Places that are read together. ``points`` numbers them among all that were asked for."""

    points: Ints
    lon: Floats
    lat: Floats
    year: int = 0


class FamilyOptions(NamedTuple):
    """Every family is given these, and uses those that concern it."""

    dem: str | Path | None = None
    bare_soil: str = "strict"


class CovariateFamily(Source):
    """Some of a family of built-in covariates, seen in squares of ``scale`` metres, or else at their finest."""

    # Its name in --covariates and in model files, and the names of all its covariates.
    kind: ClassVar[str]
    members: ClassVar[tuple[str, ...]]
    # The wording that its provider requires, which may mention {years}.
    credit: ClassVar[str]
    largest_scale: ClassVar[int]

    def __init__(self, names: tuple[str, ...], scale: float | None, options: FamilyOptions) -> None:
        if scale and scale > self.largest_scale:
            raise InputError(
                f"{names[0]} cannot be averaged over {scale:g} m. Use a scale of at most {self.largest_scale}."
            )
        self.names, self.scale, self.options = names, scale, options

    @classmethod
    def reopen(cls, description: State, dem: str | Path | None) -> Self:
        options = FamilyOptions(dem, description.get("bare_soil", "strict"))
        return cls(tuple(description["names"]), description["scale"], options)

    def describe(self) -> State:
        return {"kind": self.kind, "names": list(self.names), "scale": self.scale}

    @property
    def label(self) -> str:
        return self.kind.capitalize()

    @abstractmethod
    def _read(self, batch: Batch) -> Floats:
        """A row for each place, which the other places of the batch do not affect."""

    def at_points(self, lon: Floats, lat: Floats, years: Ints | None) -> Floats:
        return self._gather(lon, lat, years, mapping=False)

    def on_tile(self, tile: Grid, wanted: Flags, year: int | None) -> Floats:
        return self._gather(*cells_as_points(tile, wanted, year), mapping=True)

    def _gather(self, lon: Floats, lat: Floats, years: Ints | None, *, mapping: bool) -> Floats:
        values = np.full((len(lon), len(self.names)), np.nan, dtype=np.float32)
        batches = list(self._batches(lon, lat, years))
        results = in_parallel(self._read, batches, None if mapping else self.label, threads=self._threads(mapping))
        for batch, result in zip(batches, results, strict=True):
            values[batch.points] = result
        return values

    def _batches(self, lon: Floats, lat: Floats, years: Ints | None) -> Iterator[Batch]:
        """A square degree at a time, whatever the year. Places in no batch have no values."""
        placed = np.flatnonzero(np.isfinite(lon) & (np.abs(lat) <= 90))
        for degree in groups(np.floor(lat[placed]), np.floor(lon[placed])):
            for start in range(0, len(degree), _BATCH_POINTS):
                points = placed[degree[start : start + _BATCH_POINTS]]
                yield Batch(points, lon[points], lat[points])

    def _threads(self, mapping: bool) -> int | None:
        return _DOWNLOAD_THREADS if self.remote else None
