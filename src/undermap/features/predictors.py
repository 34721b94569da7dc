"""A recipe with its sources open: the one path by which samples and map cells get their predictors."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from undermap.core.arrays import Flags, Floats, Ints
from undermap.core.embedding import EMBEDDING
from undermap.core.errors import InputError
from undermap.core.progress import notice
from undermap.features.recipe import Recipe
from undermap.geo.grid import Grid
from undermap.sources.rasters import RasterSource
from undermap.sources.source import Source
lazy from undermap.tables.columns import labels, numbers
lazy from undermap.tables.samples import Samples

UNSEEN_CLASS = -1
_LARGE_DOWNLOAD = 5e9
_MOST_CELLS_AT_HAND = 20_000_000
# About 1.4 GB of the archive. Past that, scattered places cost about 2 MB each, so few are read.
_MOST_REMOTE_CELLS = 5e7
SPARSE_PLACES = 800


def has_values(rows: Floats) -> Flags:
    return np.isfinite(np.add.reduce(rows, axis=1))


class Values(NamedTuple):
    """One row a place, NaN where missing. A categorical covariate is its position in the recipe's list of classes."""

    embeddings: Floats
    covariates: Floats

    def take(self, rows: Flags | Ints | slice) -> Values:
        return Values(self.embeddings[rows], self.covariates[rows])

    @property
    def complete(self) -> Flags:
        return has_values(self.embeddings) & has_values(self.covariates)


@dataclass(frozen=True)
class Predictors:
    recipe: Recipe
    embedding_sources: list[Source] = field(default_factory=list)  # one a scale; none if a table's own are used
    covariate_sources: list[Source] = field(default_factory=list)

    @property
    def sources(self) -> list[Source]:
        return self.embedding_sources + self.covariate_sources

    @property
    def remote(self) -> bool:
        return any(source.remote for source in self.sources)

    @property
    def are_at_hand(self) -> bool:
        """Whether any place can be read with no download, in less time than a fit takes."""
        if self.raster is None or self.columns or self.remote:
            return False
        return sum(file.grid.size for file in self.raster.files) <= _MOST_CELLS_AT_HAND

    @property
    def raster(self) -> RasterSource | None:
        return next((source for source in self.embedding_sources if isinstance(source, RasterSource)), None)

    @property
    def paths(self) -> list[Path]:
        """The files and folders on disk that the sources read."""
        named = [source.describe().get(key) for source in self.sources for key in ("path", "dem")]
        return [Path(name) for name in named if isinstance(name, str) and "://" not in name]

    @property
    def columns(self) -> list[str]:
        """The covariates that only a table can give."""
        given = {name for source in self.covariate_sources for name in source.names}
        return [name for name in self.recipe.covariates if name not in given]

    def is_costly(self, square_metres: float) -> bool:
        """Whether this much ground is too large to download whole. The cache has no say, so it changes no result."""
        return (
            self.remote
            and square_metres / min(self.recipe.scales, default=EMBEDDING.native_metres) ** 2 > _MOST_REMOTE_CELLS
        )

    def require_mappable(self) -> None:
        if self.columns:
            raise InputError(
                f"The model needs the covariate {self.columns[0]!r}, which came from a column. "
                f"Give it as a raster, --covariates {self.columns[0]}=FILE.tif, or predict at --points that have it."
            )

    def embeddings_at(self, lon: Floats, lat: Floats, years: Ints | None = None) -> Floats:
        return np.hstack([self._at(source, lon, lat, years) for source in self.embedding_sources])

    def at_points(self, lon: Floats, lat: Floats) -> Values:
        """The predictors at any places, in the map year."""
        self.require_mappable()
        return Values(self.embeddings_at(lon, lat), self.encode_covariates(self.covariates_at(lon, lat), len(lon)))

    def covariates_at(self, lon: Floats, lat: Floats, years: Ints | None = None) -> dict[str, np.ndarray]:
        """Each covariate that a source gives: numbers, or for a categorical one labels, with "" for none."""
        return self._by_name([self._at(source, lon, lat, years) for source in self.covariate_sources])

    def covariates_of(self, samples: Samples) -> dict[str, np.ndarray]:
        in_columns = {
            name: (labels if name in self.recipe.categories else numbers)(samples, name) for name in self.columns
        }
        return in_columns | self.covariates_at(samples.lon, samples.lat, samples.year)

    def on_tile(self, tile: Grid, wanted: Flags) -> Values:
        embeddings, covariates = (
            [source.on_tile(tile, wanted, self._map_year(source)) for source in sources]
            for sources in (self.embedding_sources, self.covariate_sources)
        )
        stacked = embeddings[0] if len(embeddings) == 1 else np.hstack(embeddings)
        return Values(stacked, self.encode_covariates(self._by_name(covariates), len(stacked)))

    def encode_covariates(self, by_name: dict[str, np.ndarray], n_rows: int) -> Floats:
        encoded = np.empty((n_rows, len(self.recipe.covariates)), dtype=np.float32)
        for column, name in enumerate(self.recipe.covariates):
            if name in self.recipe.categories:
                codes = {"": np.nan} | {label: code for code, label in enumerate(self.recipe.categories[name])}
                encoded[:, column] = [codes.get(label, UNSEEN_CLASS) for label in by_name[name]]
            else:
                encoded[:, column] = by_name[name]
        return encoded

    def years_for(self, source: Source, years: Ints | None, n_rows: int) -> Ints | None:
        """The nearest layer that the source has to each year, or to the map year."""
        available = np.array(source.years())
        if not len(available):
            return None
        years = np.full(n_rows, self.recipe.year or available[-1]) if years is None else years
        distinct, positions = np.unique(years, return_inverse=True)
        return available[np.abs(distinct[:, None] - available).argmin(axis=1)][positions]

    def confirm_download(
        self, samples: Samples | None = None, tiles: list[Grid] | None = None, *, yes: bool = False
    ) -> None:
        """State how much will be downloaded, and refuse a very large amount without ``yes``."""
        size = 0
        for source in self.sources:
            if samples is not None:
                size += source.download_bytes(
                    samples.lon, samples.lat, self.years_for(source, samples.year, len(samples))
                )
            if tiles:
                size += source.grid_download_bytes(tiles, self._map_year(source))
        amount = f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{max(size / 1e6, 0.1):,.1f} MB"
        if size > _LARGE_DOWNLOAD and not yes:
            raise InputError(
                f"This would download about {amount}. Add --yes to go ahead, "
                "or choose a smaller --region, a coarser --scale, or fewer --covariates from imagery."
            )
        if size:
            notice(f"About {amount} to download.")

    def _map_year(self, source: Source) -> int | None:
        years = self.years_for(source, None, 1)
        return None if years is None else int(years[0])

    def _at(self, source: Source, lon: Floats, lat: Floats, years: Ints | None) -> Floats:
        return source.at_points(lon, lat, self.years_for(source, years, len(lon)))

    def _by_name(self, blocks: list[Floats]) -> dict[str, np.ndarray]:
        by_name: dict[str, np.ndarray] = {}
        for source, block in zip(self.covariate_sources, blocks, strict=True):
            for name, values in zip(source.names, block.T, strict=True):
                by_name.setdefault(name, _labels(values, source) if name in self.recipe.categories else values)
        return by_name


def _labels(codes: Floats, source: Source) -> np.ndarray:
    distinct, positions = np.unique(codes, return_inverse=True)
    names = source.categories or {}
    return np.array(["" if np.isnan(code) else names.get(int(code), f"{code:.9g}") for code in distinct], object)[
        positions
    ]


def check_agreement(own: Floats, from_source: Floats, deviations: Floats, source: str | None) -> None:
    """Refuse a source whose vectors, at the samples, are not the ones that the model learnt from."""
    both = has_values(from_source) & has_values(own)
    if both.sum() < 3:
        notice(f"{source} hardly overlaps the samples, so it could not be checked against their embeddings.")
        return
    gap = np.median(np.linalg.norm(own[both] - from_source[both], axis=1))
    between_samples = np.sqrt(2 * np.sum(deviations**2))
    if gap > 0.4 * between_samples:
        raise InputError(
            f"At the {both.sum():,} samples checked, the embeddings of {source} differ from the samples' own by "
            f"{gap:.2f} (two samples typically differ by {between_samples:.2f}), so they are of another year, scale or "
            "kind. Run 'undermap map' or 'fit' with these --embeddings; or, to map another year on purpose, give "
            "--year."
        )


def require_year(source: Source, year: int | None) -> None:
    if year is not None and source.years() and year not in source.years():
        raise InputError(f"There is no layer for {year}. Give --year one of: {', '.join(map(str, source.years()))}.")
