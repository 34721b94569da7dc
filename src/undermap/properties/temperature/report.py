"""What the report adds for temperature at depth: the gradient, isotherms, profiles, and errors by depth."""

from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from undermap.core.arrays import Floats, Ints
from undermap.features.predictors import Values
from undermap.geo.globe import place_numbers
from undermap.mapping.geotiff import Preview
from undermap.model.fitting import ModelFit
from undermap.model.model import Model
from undermap.report.figures import continuous_map
from undermap.report.page import COLOURS, Picture, Section, new_figure

_PROFILE_STEPS = 60
_MOST_BANDS, _ROWS_A_BAND = 8, 20
_WELLS = {"Cool": 0.05, "Typical": 0.5, "Hot": 0.95}  # among the wells' departures from the trend


def depth_sections(fit: ModelFit, previews: list[Preview]) -> list[Section]:
    depth = fit.model.training.sites.depth
    if depth is None or np.ptp(depth) == 0:
        return []
    trend = fit.model.estimator.target.trend[1] * 1000
    top, bottom = np.quantile(depth, [0.05, 0.95])
    paragraph = (
        f"Nine readings in ten are from {top:,.0f} to {bottom:,.0f} m, and the deepest is at {depth.max():,.0f} m."
    )
    if not fit.model.in_logs:
        paragraph += (
            f" They warm by {trend:.1f} °C/km on average. Below the wells, predictions follow that trend and their "
            "intervals widen."
        )
    paragraph += " A depth is applicable only where at least three wells nearby have a reading at about that depth."
    pictures = [
        *(picture for preview in previews for picture in _derived_map(fit, preview)),
        Picture(
            _profiles(fit),
            "Profiles",
            f"The prediction and its {fit.model.method.level:.0%} interval at three wells. The line is dashed where "
            "it is not applicable. Dots are the well's readings, which the model has seen.",
        ),
        Picture(
            _errors_by_depth(fit),
            "Error and coverage by depth",
            "Of held-out readings, in bands that hold equal numbers of them. Bias is predicted minus observed.",
        ),
    ]
    return [Section("Temperature with depth", [paragraph], pictures)]


def _derived_map(fit: ModelFit, preview: Preview) -> list[Picture]:
    tags, layers = preview.file.tags, preview.layers
    if "gradient" in layers:
        name, colours, title = "gradient", "inferno", "Geothermal gradient"
        caption = f"The mean from the surface to {tags['from_surface_to_m']} m."
    elif "isotherm_c" in tags:
        name, colours, title = "depth", "cividis_r", f"Depth to {tags['isotherm_c']} °C"
        caption = "Where the predicted profile first reaches that temperature."
    else:
        return []
    wells = (fit.samples.lon, fit.samples.lat)
    figure = continuous_map(preview.grid, layers[name], f"{title} ({tags['units']})", wells, colours)
    return [Picture(figure, title, f"{caption} It is applicable on {preview.applicable_share or 0:.0%} of the map.")]


def _profiles(fit: ModelFit) -> Figure:
    model, samples = fit.model, fit.samples
    assert samples.depth is not None and samples.target is not None
    wells = place_numbers(model.training.sites.xyz) if model.training.groups is None else model.training.groups
    departures = pd.Series(model.estimator.target.forward(model.training.y, model.training.sites))
    ranked = departures.groupby(wells).mean().sort_values().index
    depths = np.linspace(0, 1.25 * samples.depth.max(), _PROFILE_STEPS)
    figure = new_figure(5.6, 4.2)
    panels = figure.subplots(1, len(_WELLS), sharex=True, sharey=True)
    for axes, (name, share) in zip(panels, _WELLS.items(), strict=True):
        rows = np.flatnonzero(wells == ranked[int(share * len(ranked))])
        layers = _profile(model, rows[:1], depths)
        axes.fill_betweenx(depths, layers["lower"], layers["upper"], color=COLOURS[4], alpha=0.35, linewidth=0)
        axes.plot(layers["prediction"], depths, "--", color=COLOURS[0], linewidth=1)
        axes.plot(np.where(layers["applicable"], layers["prediction"], np.nan), depths, color=COLOURS[0], linewidth=2)
        axes.scatter(samples.target[rows], samples.depth[rows], s=16, color="k", zorder=3)
        axes.set_title(f"{name}\n{samples.lon[rows[0]]:.3f}, {samples.lat[rows[0]]:.3f}", fontsize=9)
    _depth_downwards(panels, depths[-1])
    figure.supxlabel("Temperature (°C)", fontsize=10)
    return figure


def _profile(model: Model, row: Ints, depths: Floats) -> dict[str, Floats]:
    """The layers beneath one sample. A model keeps only encoded predictors, so each is treated as a plain number."""
    sites, encoding = model.training.sites.take(np.repeat(row, len(depths))), model.encoding
    embeddings, covariates = np.split(
        (sites.features * encoding.deviations + encoding.means)[:, :-1], [sites.n_embedding], axis=1
    )
    plain = replace(encoding, n_classes=[0] * covariates.shape[1], circular=[False] * covariates.shape[1])
    return replace(model, encoding=plain).predict(Values(embeddings, covariates), sites.xyz, depths).layers()


def _errors_by_depth(fit: ModelFit) -> Figure:
    cv, level = fit.held_out_table(), fit.model.method.level
    error = cv["prediction"] - cv["observed"]
    rows = pd.DataFrame(
        {
            "depth": cv["depth_m"],
            "bias": error,
            "square": error**2,
            "square_by_depth_alone": (fit.validation.baselines["depth_only"] - cv["observed"]) ** 2,
            "covered": cv["observed"].between(cv["lower"], cv["upper"]),
        }
    )
    count = int(np.clip(len(rows) // _ROWS_A_BAND, 1, _MOST_BANDS))
    bands = rows.groupby(np.ceil(rows["depth"].rank(pct=True) * count)).mean()
    figure = new_figure(5.6, 4.2)
    errors, coverage = figure.subplots(1, 2, sharey=True, width_ratios=(3, 2))
    errors.axvline(0, color=COLOURS[-1], linewidth=1)
    errors.plot(bands["square"] ** 0.5, bands["depth"], "o-", color=COLOURS[0], label="RMSE")
    errors.plot(
        bands["square_by_depth_alone"] ** 0.5, bands["depth"], "s--", color=COLOURS[1], label="RMSE, depth alone"
    )
    errors.plot(bands["bias"], bands["depth"], "^-", color=COLOURS[2], label="Bias")
    errors.set_xlabel("°C")
    coverage.axvline(100 * level, color=COLOURS[-1], linewidth=1)
    coverage.plot(100 * bands["covered"], bands["depth"], "o-", color=COLOURS[0])
    coverage.set(
        xlabel="Within the interval (%)", xlim=(min(100 * (level - 0.3), 100 * bands["covered"].min() - 3), 102)
    )
    _depth_downwards([errors, coverage], 1.1 * bands["depth"].max())
    figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize=9)
    return figure


def _depth_downwards(panels: list[Axes], deepest: float) -> None:
    panels[0].set(ylabel="Depth (m)", ylim=(deepest, 0))
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
