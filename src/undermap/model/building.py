"""From samples with their predictors to a validated model."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from undermap.core.arrays import Flags, State
from undermap.features.encoding import Encoding
from undermap.features.overlay import Attached
from undermap.geo.globe import to_xyz
from undermap.geo.region import Region
from undermap.learners.estimator import Method, Training, fit_estimator
from undermap.learners.target import check_transform
from undermap.model.model import Model, Quantity
from undermap.model.validating import Validation, claims, is_beyond_validation, score_held_out, validate, with_baselines
from undermap.tables.samples import Samples
from undermap.validation.scores import log_scores, scores


@dataclass(frozen=True)
class Built:
    model: Model
    validation: Validation
    samples: Samples
    outliers: Flags

    def with_metrics(self, **entries: object) -> Built:
        return replace(self, model=replace(self.model, metrics=self.model.metrics | entries))

    def held_out_table(self) -> pd.DataFrame:
        """One row a sample: what was measured, and what was predicted while it was held out."""
        samples, held_out, applicability = self.samples, self.validation.held_out, self.model.trust.applicability
        lower, upper = held_out.interval(self.model.method.level)
        dissimilarity = applicability.dissimilarity(held_out.situation.feature_distance)
        optional = {"depth_m": samples.depth, "group": samples.group, "dataset": samples.dataset}
        return pd.DataFrame(
            {
                "row": np.asarray(samples.line_numbers)[samples.rows],
                "lon": samples.lon,
                "lat": samples.lat,
                **{name: values for name, values in optional.items() if values is not None},
                "fold": held_out.folds,
                "observed": samples.target,
                "prediction": held_out.prediction,
                "lower": lower,
                "upper": upper,
                "dissimilarity": dissimilarity,
                "applicable": applicability.inside(dissimilarity).astype(int),
                "outlier": self.outliers.astype(int),
            }
        )


def training_of(attached: Attached) -> tuple[Encoding, Training]:
    samples = attached.samples
    assert samples.target is not None
    encoding = Encoding.fit(attached.values, attached.predictors.recipe, samples.depth)
    sites = encoding.sites(attached.values, to_xyz(samples.lon, samples.lat), samples.depth)
    groups = None if samples.group is None else pd.factorize(samples.group)[0]
    return encoding, Training(sites, samples.target, samples.error, groups)


def build_model(attached: Attached, method: Method, region: Region, quantity: Quantity) -> Built:
    samples = attached.samples
    encoding, training = training_of(attached)
    check_transform(method.transform, training.y, quantity.name)
    validation = with_baselines(validate(training, method, region), method)
    estimator, outliers, _ = fit_estimator(training, method)
    recipe = attached.predictors.recipe
    metrics = {
        "n_samples": len(samples),
        "n_dropped": len(samples.dropped),
        "n_outliers": int(outliers.sum()),
        "rmse_without_outliers": scores(training.y[~outliers], validation.held_out.prediction[~outliers])["rmse"],
        "target": quantity.label(),
        "units": quantity.units,
        "learner": method.learner,
        "transform": "none" if estimator.target.log_offset is None else "log",
        "statistic": method.statistic,
        "level": method.level,
        "seed": method.seed,
        "predictors": {
            "source": recipe.source,
            "scales": recipe.scales,
            "year": recipe.year,
            "covariates": recipe.covariates,
        },
        **_scores(validation, method, samples),
        **claims(validation, outliers),
        "region": {
            "label": region.label,
            "mean_distance_m": validation.trust.region_distance,
            "held_out_distance_m": validation.trust.held_out_distance,
            "beyond_validation": is_beyond_validation(validation.trust),
            "dissimilarity_threshold": validation.trust.applicability.threshold,
        },
    }
    model = Model(quantity, method, recipe, encoding, training, samples.year, estimator, validation.trust, metrics)
    return Built(model, validation, samples, outliers)


def _scores(validation: Validation, method: Method, samples: Samples) -> State:
    held_out, y = validation.held_out, validation.held_out.training.y
    found: State = {
        "validation": {"scheme": method.cv, "folds": len(held_out.targets), **score_held_out(held_out, method.level)},
        "random": {"scheme": "random", **score_held_out(validation.random, method.level)},
        "baselines": {name: scores(y, rival) | log_scores(y, rival) for name, rival in validation.baselines.items()},
    }
    if samples.dataset is not None:
        largest = pd.Series(samples.dataset).value_counts().head(50)
        found["datasets"] = {
            str(name): {"n": int(count), **score_held_out(held_out, method.level, samples.dataset == name)}
            for name, count in largest.items()
        }
    return found
