"""What a map run writes: which files, with which bands, and how a model fills them."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from undermap.core.arrays import Floats
from undermap.core.errors import InputError
from undermap.features.predictors import Values
from undermap.mapping.geotiff import MapFile
from undermap.model.model import Model
from undermap.options import as_numbers


class Product(Protocol):
    """A frozen dataclass, so that its ``repr`` tells one run from another."""

    @property
    def suffixes(self) -> list[str]:
        """Those of ``files``. They are known before there is a model, so that a clash of names stops a run early."""
        ...

    def files(self, model: Model) -> list[MapFile]: ...

    def compute(self, model: Model, values: Values, xyz: Floats) -> list[list[Floats]]:
        """For each file, each band's values at these places."""
        ...


@dataclass(frozen=True)
class Layers:
    """The usual layers, in one file; for a model with depth, in one file a depth."""

    level: float | None = None  # None: the model's
    depths: tuple[float, ...] = ()
    named_by_depth: bool = False

    @classmethod
    def of(cls, level: float | None, sampled_depths: Floats | None, depths: object = None) -> Layers:
        """Without ``depths``, a model with depth is mapped at about its samples' median one."""
        asked = parse_depths(depths, has_depth=sampled_depths is not None)
        usual = () if sampled_depths is None else (float(f"{np.median(sampled_depths):.2g}"),)
        return cls(level, asked or usual, bool(asked))

    @property
    def suffixes(self) -> list[str]:
        return [f"_{depth:g}m" for depth in self.depths] if self.named_by_depth else [""]

    def files(self, model: Model) -> list[MapFile]:
        units = model.quantity.units or ""
        bands = {name: units if name in ("prediction", "lower", "upper") else "" for name in model.layer_names}
        tags = {
            "interval_level": f"{self.level or model.method.level:g}",
            "validation_rmse": f"{model.assessment.scores.rmse:.6g}",
        }
        depth_tags = [{"depth_m": f"{depth:g}"} for depth in self.depths] or [{}]
        return [MapFile(suffix, bands, tags | own) for suffix, own in zip(self.suffixes, depth_tags, strict=True)]

    def compute(self, model: Model, values: Values, xyz: Floats) -> list[list[Floats]]:
        depths: list[Floats | None] = [np.full(len(xyz), depth) for depth in self.depths] or [None]
        return [list(found.layers(self.level).values()) for found in model.predict_depths(values, xyz, depths)]


def parse_depths(given: object, *, has_depth: bool) -> tuple[float, ...]:
    depths = tuple(sorted(set(as_numbers("--depths", given))))
    if depths and not has_depth:
        raise InputError("--depths needs a model that knows about depth. Fit it with --depth COL.")
    if len(depths) > 100 or not all(0 <= depth <= 15_000 for depth in depths):
        raise InputError(f"--depths takes up to 100 depths in metres, from 0 to 15,000; {given} is not that.")
    return depths
