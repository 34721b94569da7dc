"""How a model sees its predictors. It is stored, so that the map sees them as the samples did."""

from dataclasses import dataclass, field
from typing import Any

from undermap.core.arrays import State
from undermap.core.embedding import EMBEDDING


@dataclass(frozen=True)
class PredictorOptions:
    embeddings: Any = None
    scale: Any = None
    covariates: Any = None
    categorical: Any = None
    dem: Any = None
    bare_soil: str = "strict"


@dataclass(frozen=True)
class AreaOptions:
    region: Any = None
    mask: Any = None
    resolution: float | None = None


@dataclass(frozen=True)
class MapOptions:
    depths: Any = None
    isotherm: Any = None
    like: Any = None
    scheduler: str | None = None


@dataclass(frozen=True)
class Recipe:
    source: str | None  # None: a table's own embeddings, of unknown origin
    scales: list[float]  # metres; empty if unknown
    year: int | None = None  # the layer that maps use
    covariates: list[str] = field(default_factory=list)
    categories: dict[str, list[str]] = field(default_factory=dict)  # the classes that the samples have
    covariate_sources: list[State] = field(default_factory=list)  # a covariate that none of them gives is a column
    routes: list[State] = field(default_factory=list)  # what each embedding source said of itself

    @property
    def inputs(self) -> list[object]:
        """Whatever it records that could name a file, which no output may replace."""
        return [self.source, *(source.get(key) for source in self.covariate_sources for key in ("path", "dem"))]

    @property
    def n_embedding(self) -> int:
        return EMBEDDING.width * max(len(self.scales), 1)
