"""The site classes of building codes: the class of the median Vs30 in m/s, and the probability of each."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from undermap.core.arrays import Floats, Ints
from undermap.features.predictors import Values
from undermap.mapping.geotiff import MapFile
from undermap.mapping.products import Layers
from undermap.model.model import Model, Prediction

CAUTION = "A map of Vs30 is for regional work and screening. It does not replace a site investigation."


@dataclass(frozen=True)
class Classification:
    """A building code's site classes, from the softest to the stiffest."""

    title: str
    names: tuple[str, ...]
    bounds: tuple[float, ...]
    colours: tuple[str, ...]
    in_stiffer: tuple[float, ...] = ()  # bounds that belong to the stiffer class; the rest belong to the softer

    def classify(self, vs30: Floats) -> Ints:
        """Each value's position in ``names``."""
        return np.searchsorted(self.bounds, vs30, side="left") + np.isin(vs30, self.in_stiffer)

    @property
    def labels(self) -> list[str]:
        edges = [f"{bound:.4g}" for bound in self.bounds]
        spans = [f"< {edges[0]}", *(f"{low}–{high}" for low, high in pairwise(edges)), f"> {edges[-1]}"]
        return [f"{name}: {span} m/s" for name, span in zip(self.names, spans, strict=True)]


CLASSIFICATIONS = {
    "nehrp": Classification(
        "NEHRP",
        ("E", "D", "C", "B", "A"),
        (180.0, 360.0, 760.0, 1500.0),
        ("#b2182b", "#fdae61", "#abd9e9", "#4575b4", "#252a6b"),
        in_stiffer=(180.0,),
    ),
    "asce7-22": Classification(
        "ASCE 7-22",
        ("E", "DE", "D", "CD", "C", "BC", "B", "A"),
        # The standard gives them in ft/s: 500, 700, 1000, 1450, 2100, 3000 and 5000.
        (152.4, 213.36, 304.8, 441.96, 640.08, 914.4, 1524.0),
        ("#b2182b", "#f46d43", "#fdae61", "#fee9a0", "#abd9e9", "#74add1", "#4575b4", "#252a6b"),
    ),
    "eurocode8": Classification(
        "Eurocode 8",
        ("D", "C", "B", "A"),
        (180.0, 360.0, 800.0),
        ("#b2182b", "#fdae61", "#abd9e9", "#4575b4"),
        in_stiffer=(180.0,),
    ),
}


@dataclass(frozen=True)
class SiteClasses:
    """Three files: the classes, numbered from 1 for the softest; their probabilities; and the usual layers."""

    classification: Classification
    level: float | None

    @property
    def suffixes(self) -> list[str]:
        return ["", "_probability", "_vs30"]

    def files(self, model: Model) -> list[MapFile]:
        tags = {"classification": self.classification.title, "caution": CAUTION}
        classes, probabilities, layers = self.suffixes
        return [
            MapFile(classes, {"site_class": ""}, tags, legend(self.classification)),
            MapFile(probabilities, dict.fromkeys(probability_names(self.classification), ""), tags),
            replace(Layers(self.level).files(model)[0], suffix=layers),
        ]

    def compute(self, model: Model, values: Values, xyz: Floats) -> list[list[Floats]]:
        prediction = model.predict(values, xyz)
        layers = prediction.layers(self.level)
        codes = self.classification.classify(layers["prediction"]) + 1.0
        return [[codes], list(class_probabilities(prediction, self.classification)), list(layers.values())]


def legend(classification: Classification) -> dict[int, tuple[str, str]]:
    return dict(enumerate(zip(classification.labels, classification.colours, strict=True), 1))


def probability_names(classification: Classification) -> list[str]:
    return [f"p_{name}" for name in classification.names]


def class_probabilities(prediction: Prediction, classification: Classification) -> Floats:
    """One row a class: the chance that a measurement at each place would fall in it."""
    below = [prediction.probability_below(bound) for bound in classification.bounds]
    return np.diff(below, axis=0, prepend=0.0, append=1.0)
