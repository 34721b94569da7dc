"""What the report of a Vs30 model adds."""

import numpy as np

from undermap.core.numbers import amount, number
from undermap.mapping.geotiff import Preview
from undermap.model.fitting import ModelFit
from undermap.properties.vs30.site_classes import CAUTION, CLASSIFICATIONS, legend
from undermap.properties.vs30.slope_proxy import SLOPE_PROXY
from undermap.report.figures import class_map
from undermap.report.page import Picture, Section
from undermap.validation.assessment import RuleScores

_NEHRP = CLASSIFICATIONS["nehrp"]


def site_class_section(fit: ModelFit, previews: list[Preview]) -> Section:
    observed, predicted = (_NEHRP.classify(v) for v in (fit.model.training.y, fit.validation.held_out.prediction))
    paragraphs = [
        f"{CAUTION} Class F, and class E by way of soft clay, depend on the soil profile and are never assigned here.",
        f"Held-out samples fell in the predicted NEHRP class {np.mean(observed == predicted):.0%} of the time. "
        f"Always naming the commonest class would be right {np.bincount(observed).max() / len(observed):.0%} of the "
        "time. 'undermap predict --format nehrp' maps the probability of each class.",
    ]
    if isinstance(proxy := fit.model.assessment.baselines.get(SLOPE_PROXY), RuleScores):
        paragraphs.append(_against_proxy(proxy))
    pictures = [site_class_picture(preview, "Site classes") for preview in previews if "prediction" in preview.layers]
    return Section("Site classes", paragraphs, pictures[:1])


def site_class_picture(preview: Preview, title: str) -> Picture:
    vs30 = preview.layers["prediction"]
    codes = np.where(np.isnan(vs30), np.nan, _NEHRP.classify(vs30) + 1)
    return Picture(class_map(preview.grid, codes, legend(_NEHRP)), title, "The NEHRP class of the median Vs30.")


def _against_proxy(proxy: RuleScores) -> str:
    text = (
        f"On the {proxy.n:,} samples that have a 30 arc-second slope, Wald and Allen's slope proxy (its table for "
        f"{proxy.regime} ground, the better of the two here) has an RMSE of {amount(proxy.rmse, 'm/s')}, and "
        f"this model, held out, has {amount(proxy.model_rmse, 'm/s')}."
    )
    return f"{text} In log10 units they are {number(proxy.rmse_log)} and {number(proxy.model_rmse_log)}."
