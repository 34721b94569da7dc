"""What the report of a Vs30 model adds."""

import numpy as np

from undermap.core.arrays import State
from undermap.mapping.site_classes import legend
from undermap.mapping.writing import Preview
from undermap.model.building import Built
from undermap.properties.vs30 import CAUTION, CLASSIFICATIONS
from undermap.report.maps import class_map
from undermap.report.numbers import amount, number
from undermap.report.page import Picture, Section

_NEHRP = CLASSIFICATIONS["nehrp"]


def sections(built: Built, previews: list[Preview]) -> list[Section]:
    metrics = built.model.metrics
    observed, predicted = (_NEHRP.classify(v) for v in (built.model.training.y, built.validation.held_out.prediction))
    paragraphs = [
        f"{CAUTION} Class F, and class E by way of soft clay, depend on the soil profile and are never assigned here.",
        f"Held-out samples fell in the predicted NEHRP class {np.mean(observed == predicted):.0%} of the time. "
        f"Always naming the commonest class would be right {np.bincount(observed).max() / len(observed):.0%} of the "
        "time. 'undermap predict --format nehrp' maps the probability of each class.",
    ]
    if proxy := metrics["baselines"].get("slope_proxy"):
        paragraphs.append(_against_proxy(proxy))
    pictures = [site_class_picture(preview, "Site classes") for preview in previews if "prediction" in preview.layers]
    return [Section("Site classes", paragraphs, pictures[:1])]


def site_class_picture(preview: Preview, title: str) -> Picture:
    vs30 = preview.layers["prediction"]
    codes = np.where(np.isnan(vs30), np.nan, _NEHRP.classify(vs30) + 1)
    return Picture(class_map(preview.grid, codes, legend(_NEHRP)), title, "The NEHRP class of the median Vs30.")


def _against_proxy(proxy: State) -> str:
    text = (
        f"On the {proxy['n']:,} samples that have a 30 arc-second slope, Wald and Allen's slope proxy (its table for "
        f"{proxy['regime']} ground, the better of the two here) has an RMSE of {amount(proxy['rmse'], 'm/s')}, and "
        f"this model, held out, has {amount(proxy['model_rmse'], 'm/s')}."
    )
    return f"{text} In log10 units they are {number(proxy['rmse_log'])} and {number(proxy['model_rmse_log'])}."
