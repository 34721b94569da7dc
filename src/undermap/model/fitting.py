"""From samples with their predictors to a validated model."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd

from undermap.core.arrays import Flags, Floats
from undermap.features.encoding import Encoding
from undermap.features.overlay import Overlay
from undermap.geo.globe import to_xyz
from undermap.geo.region import Region
from undermap.learners.estimator import Estimator, Method, Training, fit_estimator
from undermap.learners.target import ValueBounds, check_transform
from undermap.model.model import Model, Quantity
from undermap.model.outline import Outline
from undermap.options import FitOptions, InputOptions, PredictorOptions, TableOptions
from undermap.tables.horizons import interval_label
from undermap.tables.measurements import values_of
from undermap.tables.samples import Samples
from undermap.tables.units import ceiling_of
from undermap.validation.applicability import reach_of
from undermap.validation.assessment import CrossValidation, RuleOfThumb


class Conventions(Protocol):
    """How a property is modelled."""

    name: str | None
    label: str | None  # in place of the column's name, which may state other units than it is converted to
    transform: str
    statistic: str  # what ``prediction`` is: the mean or the median
    from_surface: bool  # whether values run to that of the climate at depth zero

    def rule_of_thumb(self, overlay: Overlay, options: PredictorOptions) -> RuleOfThumb | str | None:
        """The field's own estimate at each sample, or a sentence that says why there is none."""
        ...


@dataclass(frozen=True)
class ModelFit:
    """A new model, with what only the run that made it knows."""

    model: Model
    validation: CrossValidation
    samples: Samples
    outliers: Flags
    rule: RuleOfThumb | None

    def with_findings(self, **changes: Any) -> ModelFit:
        return replace(self, model=self.model.with_findings(**changes))

    def held_out_table(self) -> pd.DataFrame:
        """One row a sample: what was measured, and what was predicted while it was held out."""
        samples, held_out, applicability = self.samples, self.validation.held_out, self.model.assessment.applicability
        lower, upper = held_out.interval(self.model.method.level, self.validation.weights)
        dissimilarity = applicability.dissimilarity(held_out.errors.predictors.feature_distance)
        labels = {"group": samples.group, "dataset": samples.dataset}
        return pd.DataFrame(
            {
                **samples.identifying_columns(),
                **{name: values for name, values in labels.items() if values is not None},
                "fold": held_out.folds,
                "observed": samples.target,
                "prediction": held_out.prediction,
                "lower": lower,
                "upper": upper,
                "dissimilarity": dissimilarity,
                "applicable": applicability.inside(dissimilarity, held_out.errors.predictors.ground_distance).astype(
                    int
                ),
                "outlier": self.outliers.astype(int),
                **({} if self.validation.weights is None else {"weight": self.validation.weights}),
            }
        )


def method_for(options: FitOptions, preset: Conventions) -> Method:
    transform, level, seed = options.transform or preset.transform, float(options.level), int(options.seed)
    return Method(options.learner, transform, options.cv, level, preset.statistic, preset.from_surface, seed)


def within_bounds(method: Method, samples: Samples) -> Method:
    """The method for these samples, once it is known that its transform suits them."""
    check_transform(method.transform, values_of(samples), str(samples.target_name))
    low, high = (float(end) if np.isfinite(end) else None for end in samples.bounds)
    return replace(method, bounds=ValueBounds(low, high, ceiling_of(samples.units)))


def training_of(overlay: Overlay) -> tuple[Encoding, Training]:
    samples = overlay.samples
    assert samples.target is not None
    encoding = Encoding.fit(overlay.values, overlay.predictors.recipe, samples.depth)
    sites = encoding.sites(overlay.values, samples.xyz, samples.depth)
    groups = None if samples.group is None else pd.factorize(samples.group)[0]
    return encoding, Training(sites, samples.target, samples.error, groups)


def fit_model(overlay: Overlay, region: Region, method: Method, options: InputOptions, preset: Conventions) -> ModelFit:
    samples, (encoding, training) = overlay.samples, training_of(overlay)
    method = within_bounds(method, samples)
    validation = CrossValidation.run(training, method, region)
    final = fit_estimator(training, method)
    estimator = replace(final.estimator, target=validation.random.smeared(final.estimator.target))
    validation = validation.weighted_for(_over_region(estimator, encoding, overlay, validation))
    extreme = validation.random.extreme(final.outliers)
    rule = preset.rule_of_thumb(overlay, options)
    if isinstance(rule, str):
        samples, rule = samples.noting(rule), None
    model = Model(
        _quantity(samples, options, preset),
        method,
        overlay.predictors.recipe,
        encoding,
        training,
        samples.year,
        estimator,
        validation.assess(samples, extreme, rule),
        region=Outline.of(options.region, is_mask=False),
        mask=Outline.of(options.mask, is_mask=True),
        readings=samples.readings,
        folder=Path(out).resolve() if (out := getattr(options, "out", None)) else None,
    )
    return ModelFit(model, validation, samples, extreme, rule)


def _over_region(
    estimator: Estimator, encoding: Encoding, overlay: Overlay, validation: CrossValidation
) -> Floats | None:
    """The map at the places that stand for the region within reach, if their predictors are at hand."""
    held_out, (lon, lat, _) = validation.random, validation.region.spread
    within = validation.region_distances <= reach_of(validation.held_out.errors.predictors.ground_distance)
    if not overlay.predictors.are_at_hand or overlay.samples.depth is not None or not within.any():
        return None
    values = overlay.predictors.at_points(lon[within], lat[within])
    if not (complete := values.complete).any():
        return None
    sites = encoding.sites(values.take(complete), to_xyz(lon[within], lat[within])[complete])
    spread = np.full(len(sites), np.median(held_out.spreads) * (held_out.statistic == "mean"))
    return estimator.target.mean(estimator.evaluate(sites).mean, spread, sites)


def _quantity(samples: Samples, options: TableOptions, preset: Conventions) -> Quantity:
    name, interval, stock = str(samples.target_name), interval_label(options.interval), bool(options.stock)
    measured = f"carbon from {name}" if options.carbon_fraction else preset.label or name
    label = measured + " stock" * stock + (f" at {interval} cm" if interval else "")
    return Quantity(name, label, samples.units, preset.name, samples.depth_name, options.depth_units, interval, stock)
