"""Site classes from a model of Vs30: the class of the median, and the probability of each class."""

from dataclasses import dataclass, replace

import numpy as np

from undermap.core.arrays import Floats
from undermap.features.predictors import Values
from undermap.mapping.products import Layers, MapFile
from undermap.model.model import Model, Prediction
from undermap.properties.vs30 import CAUTION, Classification


@dataclass(frozen=True)
class SiteClasses:
    """Three files: the classes, numbered from 1 for the softest; their probabilities; and the usual layers."""

    classification: Classification
    level: float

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
