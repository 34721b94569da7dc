"""Maps of temperature at depth, with the geothermal gradient and the depth at which a temperature is reached."""

from dataclasses import dataclass, replace

import numpy as np

from undermap.core.arrays import Floats
from undermap.core.errors import InputError
from undermap.features.predictors import Values
from undermap.mapping.geotiff import MapFile
from undermap.mapping.products import Layers
from undermap.model.model import Model
from undermap.options import as_numbers

DEEPEST_SOUGHT = 15_000.0  # metres
# Over fewer metres, doubt about the surface temperature would swamp a gradient.
_SHALLOWEST_GRADIENT = 300.0
_MOST_ISOTHERMS = 20
_HOTTEST = 600.0  # °C
_BOUNDED = ("prediction", "lower", "upper")


@dataclass(frozen=True)
class TemperatureLayers:
    """The files of ``layers``, one of the gradient, and one for each isotherm."""

    layers: Layers
    isotherms: tuple[float, ...] = ()

    @classmethod
    def of(cls, layers: Layers, isotherm: object = None) -> TemperatureLayers:
        isotherms = tuple(sorted(set(as_numbers("--isotherm", isotherm))))
        if len(isotherms) > _MOST_ISOTHERMS or not all(0 <= degrees <= _HOTTEST for degrees in isotherms):
            raise InputError(
                f"--isotherm takes up to {_MOST_ISOTHERMS} temperatures in °C, from 0 to {_HOTTEST:g}; "
                f"{isotherm} is not that."
            )
        return cls(layers, isotherms)

    @property
    def suffixes(self) -> list[str]:
        return [*self.layers.suffixes, "_gradient", *(f"_depth_to_{degrees:g}C" for degrees in self.isotherms)]

    def files(self, model: Model) -> list[MapFile]:
        def derived(suffix: str, name: str, units: str, **tags: str) -> MapFile:
            bands = {name: units, "lower": units, "upper": units, "applicable": ""}
            return MapFile(
                suffix,
                bands,
                {"units": units, "interval_level": f"{self.layers.level or model.method.level:g}", **tags},
            )

        gradient, *isotherms = self.suffixes[len(self.layers.suffixes) :]
        return [
            *self.layers.files(model),
            derived(gradient, "gradient", "°C/km", from_surface_to_m=f"{gradient_depth(model):g}"),
            *(
                derived(suffix, "depth", "m", isotherm_c=f"{degrees:g}")
                for suffix, degrees in zip(isotherms, self.isotherms, strict=True)
            ),
        ]

    def compute(self, model: Model, values: Values, xyz: Floats) -> list[list[Floats]]:
        bottom = gradient_depth(model)
        depths = sorted({bottom, *self.layers.depths, *(_rungs(model) if self.isotherms else ())})
        predictions = model.predict_depths(values, xyz, [np.full(len(xyz), depth) for depth in depths])
        at = {depth: found.layers(self.layers.level) for depth, found in zip(depths, predictions, strict=True)}
        # The surface is the climate's. The prediction there keeps part of the anomaly below, and would flatten the map.
        zeros = np.zeros(len(xyz))
        surface = model.estimator.target.quantile(zeros, replace(predictions[0].sites, depth=zeros))
        gradient = [(at[bottom][name] - surface) * (1000 / bottom) for name in _BOUNDED]
        files = [*(list(at[depth].values()) for depth in self.layers.depths), [*gradient, at[bottom]["applicable"]]]
        for degrees in self.isotherms:
            # The warm bound reaches a temperature first, so it gives the shallow bound of the depth.
            reached, deepest, shallowest = (
                first_crossing(np.array(depths), np.array([at[depth][name] for depth in depths]), degrees)
                for name in _BOUNDED
            )
            there = model.predict(values, xyz, np.nan_to_num(reached, nan=DEEPEST_SOUGHT))
            files.append([reached, shallowest, deepest, there.applicable * 1.0])
        return files


def gradient_depth(model: Model) -> float:
    """The gradient is the mean from the surface to about the median reading, where temperature is best known."""
    depths = _sampled_depths(model)
    return float(f"{np.median(depths[depths >= min(_SHALLOWEST_GRADIENT, float(depths.max()))]):.2g}")


def first_crossing(depths: Floats, profiles: Floats, degrees: float) -> Floats:
    """Where each column of ``profiles``, taken as straight between ``depths``, first reaches ``degrees``; or NaN."""
    warm, places = profiles >= degrees, np.arange(profiles.shape[1])
    below = warm.argmax(axis=0)
    above = np.maximum(below - 1, 0)
    cooler, warmer = profiles[above, places], profiles[below, places]
    share = (degrees - cooler) / np.where(below > 0, warmer - cooler, 1)
    return np.where(warm.any(axis=0), depths[above] + share * (depths[below] - depths[above]), np.nan)


def _rungs(model: Model) -> list[float]:
    """Depths between which a profile is nearly straight. It bends at the top, and straightens below the wells."""
    deepest = float(_sampled_depths(model).max())
    among_readings = np.linspace(gradient_depth(model), deepest, 4)[1:].tolist()
    rungs = (0.0, model.estimator.target.shallowest, *among_readings, 1.5 * deepest, DEEPEST_SOUGHT)
    return [max(depth, 0.0) for depth in rungs]


def _sampled_depths(model: Model) -> Floats:
    assert model.training.sites.depth is not None
    return model.training.sites.depth
