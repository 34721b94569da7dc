"""Simulated surveys of known ground, and how each of undermap's claims fares against the truth."""

from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import geopandas
import numpy as np
import pandas as pd
import shapely
from affine import Affine
from scipy.ndimage import gaussian_filter
from scipy.special import expit
from scipy.stats import t as student

import undermap
from tests.worlds import UTM, Landscape, embedded, read_layers, write_raster
from undermap.core.embedding import EMBEDDING

SAMPLINGS = ("even", "clustered", "one-sided", "preferential")
TARGETS = ("smooth", "trend", "skewed", "bounded", "rare extremes", "pure noise", "noise with a typo")
SIZES = (30, 150, 1000)
SIDE, CELL = 72, 100
TRANSFORM = Affine(CELL, 0, 450_000, 0, -CELL, 4_650_000)


def field(rng, length):
    values = gaussian_filter(rng.normal(size=(SIDE, SIDE)), length)
    return (values - values.mean()) / values.std()


def ground(target, rng):
    """The embeddings, what a measurement would give in each cell, and how rich each cell is, in deviations."""
    seen, unseen = np.stack([field(rng, length) for length in (3, 6, 2)], axis=-1), field(rng, 8)
    signal, noise = 0.75 * seen[..., 0] + 0.45 * seen[..., 1] + 0.5 * unseen, rng.normal(size=(SIDE, SIDE))
    if target == "trend":
        signal = 0.6 * signal + 2.8 * (np.arange(SIDE) / SIDE - 0.5)
    measured = {
        "smooth": 10 + signal + 0.35 * noise,
        "trend": 10 + signal + 0.35 * noise,
        "skewed": np.exp(1 + 0.7 * signal + 0.3 * noise),
        "bounded": 100 * expit(1 + 1.5 * signal + 0.5 * noise),
        "rare extremes": 60 + 8 * signal + 3 * noise + 520 * (rng.random((SIDE, SIDE)) < 0.02),
    }.get(target, 6.5 + 0.35 * noise)
    return embedded(seen, rng), measured, signal


def chances(sampling, richness, rng):
    rows, columns = np.indices((SIDE, SIDE))
    if sampling == "clustered":
        centres = rng.uniform(8, SIDE - 8, (rng.integers(3, 9), 2))
        return 1.0 * np.any([np.hypot(rows - row, columns - column) < 8 for row, column in centres], axis=0)
    return {"even": np.ones((SIDE, SIDE)), "one-sided": 1.0 * (columns < SIDE / 2), "preferential": np.exp(richness)}[
        sampling
    ]


def survey_of(sampling, target, size, draw, folder):
    """The samples, the options that map them, and what every cell would measure."""
    rng = np.random.default_rng([SAMPLINGS.index(sampling), TARGETS.index(target), size, draw])
    vectors, measured, richness = ground(target, rng)
    weights = chances(sampling, richness, rng).ravel()
    rows, columns = np.divmod(
        rng.choice(SIDE**2, size, replace=size > (weights > 0).sum(), p=weights / weights.sum()), SIDE
    )
    samples = _cells().cells(rows, columns)[["lon", "lat"]].assign(y=measured[rows, columns])
    if target == "noise with a typo":
        samples.loc[0, "y"] *= 10
    raster = write_raster(
        folder / "embeddings.tif", np.moveaxis(EMBEDDING.encode(vectors), -1, 0), TRANSFORM, nodata=-128
    )
    return samples, {"embeddings": raster, "units": "%" if target == "bounded" else None, "seed": draw}, measured


@cache
def _cells():
    return Landscape(1, 1, transform=TRANSFORM)


def one_draw(sampling, target, size, draw, **options):
    whole = geopandas.GeoDataFrame(geometry=[shapely.box(*TRANSFORM @ (0, SIDE), *TRANSFORM @ (SIDE, 0))], crs=UTM)
    options |= {"quiet": True}
    with TemporaryDirectory() as name:
        samples, own, measured = survey_of(sampling, target, size, draw, Path(name))
        fitted = undermap.fit(samples, "y", **own, **options)
        layers = read_layers(undermap.predict(fitted, Path(name, "map.tif"), quiet=True, threads=1).files[0])
        total = undermap.summarize(fitted, whole, quiet=True, threads=1).total.iloc[0]
    metrics, inside, errors = fitted.metrics, layers["applicable"] == 1, layers["prediction"] - measured
    return {
        "stated": metrics["validation"]["rmse"],
        "true": np.sqrt(np.mean(errors[inside] ** 2)),
        "coverage": np.mean(((layers["lower"] <= measured) & (measured <= layers["upper"]))[inside]),
        "mean_held": total["lower"] <= measured.mean() <= total["upper"],
        "bias": total["mean"] / measured.mean() - 1,
        "width": (total["upper"] - total["lower"]) / (2 * student.ppf(0.95, size - 1) * samples["y"].sem()),
        "skill": metrics["skill"]["has_skill"],
        "gain": metrics["embeddings"]["against_interpolation"] == "better",
        "true_r2": 1 - np.mean(errors**2) / measured.var(),
        "applicable": inside.mean(),
        "typo_named": 1 in metrics.get("extremes", {}).get("rows", []),
    }


def cell(sampling, target, size, draws, **options):
    return summary(pd.DataFrame(one_draw(sampling, target, size, draw, **options) for draw in draws), target)


def summary(draws, target):
    """One cell of the table, from its draws."""
    if target == "noise with a typo":
        return {"false_claims": (draws["skill"] | draws["gain"]).mean(), "typo_named": draws["typo_named"].mean()}
    pooled = np.sqrt((draws["stated"] ** 2).sum() / (draws["true"] ** 2).sum())
    found = {
        "error_ratio": pooled if target == "rare extremes" else (draws["stated"] / draws["true"]).median(),
        **draws[["coverage", "mean_held", "bias", "applicable"]].mean(),
        "width": draws["width"].median(),
    }
    if target == "pure noise":
        return found | {"false_claims": (draws["skill"] | draws["gain"]).mean()}
    return found | {"skill_found": draws.loc[draws["true_r2"] > 0.4, "skill"].mean()}
