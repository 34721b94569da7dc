"""The subsurface paper's experiment on temperature: its split, its networks, their inputs' importance, and its grid."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.spatial import KDTree
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.inspection import permutation_importance

from undermap.core.arrays import Flags, Floats, Ints
from undermap.core.errors import InputError
from undermap.features.encoding import Encoding, surface_features
from undermap.features.predictors import Predictors, Values
from undermap.features.sites import Sites
from undermap.geo.globe import arc_length, to_lonlat, wrap_longitude
from undermap.geo.grid import Grid
from undermap.geo.region import Region
from undermap.learners.estimator import Method, Training, fit_estimator
from undermap.learners.network import Network
from undermap.mapping.plan import map_grid
from undermap.validation.applicability import Applicability, DepthSupport, nearest_distance
from undermap.validation.folds import (
    block_folds,
    distance_to_other_folds,
    inseparable_units,
    random_folds,
    spatial_blocks,
)
from undermap.validation.held_out import cross_predict_with, trend_only
from undermap.validation.scores import log_scores, scores

WITH, WITHOUT, LITERAL = "embeddings+depth", "depth+position", "embeddings at 1000 m"
SPLIT, BLOCKS = "80/20 split", "block"
LEARNING_RATES = (3e-4, 1e-3, 3e-3)
LITERAL_DEPTH, LITERAL_RANGE = 1000.0, (800.0, 1250.0)  # metres
_REGIONS, _FOLDS = 20, 5
_FEWEST_LITERAL_WELLS = 20
_SHUFFLES = 5
_MOST_SHUFFLED_ROWS = 20_000
DEPTHS = (1000.0, 2000.0, 3000.0, 4000.0, 5000.0, 6000.0)
MAP_NAMES = (*(f"map_{depth:g}m.tif" for depth in DEPTHS), f"map_{LITERAL_DEPTH:g}m_embeddings_only.tif")
_SPACING = 20_000.0
_FEWEST_CELLS, _MOST_CELLS = 50, 1_000_000
_SMALL_REGION_SIDE = 150


class Run(NamedTuple):
    """One network, with its rate chosen on the training rows alone."""

    network: Network
    selection: dict[float, float]  # learning rate -> RMSE over the folds
    observed: Floats  # of the test rows
    predicted: Floats


@dataclass(frozen=True)
class Experiment:
    training: Training  # every row, tested or not
    regions: Ints
    tested: Flags
    runs: dict[str, Run]  # by features; LITERAL is absent if few wells have a reading near 1,000 m
    comparison: pd.DataFrame

    def selection_table(self) -> pd.DataFrame:
        rows = [
            (features, rate, rmse, int(rate == run.network.learning_rate))
            for features, run in self.runs.items()
            for rate, rmse in run.selection.items()
        ]
        return pd.DataFrame(rows, columns=["features", "learning_rate", "rmse", "chosen"])


def run_experiment(training: Training, seed: int) -> Experiment:
    sites, y = training.sites, training.y
    regions = spatial_blocks(sites.xyz, groups=training.groups, seed=seed, count=_REGIONS)
    wells = inseparable_units(sites.xyz, training.groups)
    tested = stratified_fifth(regions, wells, seed)
    inputs = {WITH: sites.features, WITHOUT: _without_embeddings(sites)}
    runs = {name: _select_and_test(name, X, training, tested, seed) for name, X in inputs.items()}
    if literal := _at_literal_depth(training, tested, wells):
        near, at_depth = literal
        runs[LITERAL] = _select_and_test(LITERAL, at_depth.sites.embeddings, at_depth, tested[near], seed)

    blocks = block_folds(sites.xyz, groups=training.groups, seed=seed, n_folds=_FOLDS)
    found = [(name, "network", SPLIT, run.observed, run.predicted) for name, run in runs.items()]
    found += [
        ("depth", "linear", SPLIT, y[tested], trend_only(y, sites.depth, tested.astype(int))[tested]),
        (f"{WITH}+position", "kriging", SPLIT, y[tested], _kriged(training, tested, seed)),
        *(
            (
                name,
                "network",
                BLOCKS,
                y,
                cross_predict_with(partial(clone, runs[name].network), X, y, blocks, f"Blocks: {name}"),
            )
            for name, X in inputs.items()
        ),
        ("depth", "linear", BLOCKS, y, trend_only(y, sites.depth, blocks)),
    ]
    comparison = pd.DataFrame(
        {"features": features, "learner": learner, "scheme": scheme, **scores(*pair), **log_scores(*pair)}
        | {"n_tested": len(pair[0])}
        for features, learner, scheme, *pair in found
    )
    return Experiment(training, regions, tested, runs, comparison[[*comparison.columns.drop("bias"), "bias"]])


def stratified_fifth(regions: Ints, wells: Ints, seed: int) -> Flags:
    """Whether each row is tested: every fifth well is, in a random order within each region."""
    region_of_well = regions[np.unique(wells, return_index=True)[1]]
    order = np.lexsort((np.random.default_rng(seed).random(len(region_of_well)), region_of_well))
    return np.isin(wells, order[::5])


def _without_embeddings(sites: Sites) -> Floats:
    lon, lat = to_lonlat(sites.xyz)
    return np.column_stack([sites.covariates, wrap_longitude(lon, lon[0]), lat]).astype(np.float32)


def _at_literal_depth(training: Training, tested: Flags, wells: Ints) -> tuple[Flags, Training] | None:
    """The readings near 1,000 m, each moved to that depth along the training rows' mean gradient."""
    depth = training.sites.depth
    assert depth is not None
    near = (LITERAL_RANGE[0] <= depth) & (depth <= LITERAL_RANGE[1])
    if len(np.unique(wells[near & ~tested])) < _FEWEST_LITERAL_WELLS or not (near & tested).any():
        return None
    gradient = np.polyfit(depth[~tested], training.y[~tested], 1)[0] if np.ptp(depth[~tested]) else 0.0
    moved = Training(training.sites, training.y + gradient * (LITERAL_DEPTH - depth), groups=training.groups)
    return near, moved.take(near)


def _select_and_test(name: str, X: Floats, training: Training, tested: Flags, seed: int) -> Run:
    learnt, X_learnt = training.take(~tested), X[~tested]
    folds = random_folds(learnt.sites.xyz, groups=learnt.groups, seed=seed, n_folds=_FOLDS)
    selection = {}
    for rate in LEARNING_RATES:
        candidate = partial(Network, learning_rate=rate, random_state=seed)
        predicted = cross_predict_with(candidate, X_learnt, learnt.y, folds, f"Selecting: {name}, rate {rate:g}")
        selection[rate] = float(np.sqrt(np.mean((predicted - learnt.y) ** 2)))
    network = Network(learning_rate=min(selection, key=selection.__getitem__), random_state=seed).fit(
        X_learnt, learnt.y
    )
    return Run(network, selection, training.y[tested], network.predict(X[tested]))


def _kriged(training: Training, tested: Flags, seed: int) -> Floats:
    """What ``fit`` would predict for the test rows."""
    fit = fit_estimator(training.take(~tested), Method(transform="none", from_surface=True, seed=seed))
    places = training.sites.take(tested)
    return fit.estimator.target.quantile(fit.estimator.evaluate(places).mean, places)


def importance(experiment: Experiment, names: list[str], seed: int) -> pd.DataFrame:
    """The rise in the test rows' RMSE when each input is shuffled among them, the greatest first."""
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(experiment.tested))[:_MOST_SHUFFLED_ROWS]
    found = permutation_importance(
        experiment.runs[WITH].network,
        experiment.training.sites.features[rows],
        experiment.training.y[rows],
        scoring="neg_root_mean_squared_error",
        n_repeats=_SHUFFLES,
        random_state=seed,
    )
    table = pd.DataFrame({"feature": names, "rmse_increase": found.importances_mean, "sd": found.importances_std})
    return table.sort_values("rmse_increase", ascending=False, kind="stable", ignore_index=True)


def components(embeddings: dict[str, Floats]) -> pd.DataFrame:
    """The share of the variance in each principal component of the raw embeddings, for each set of places."""
    tables = []
    for places, vectors in embeddings.items():
        if np.ptp(vectors, axis=0).any():
            shares = PCA(svd_solver="covariance_eigh").fit(vectors.astype(np.float64)).explained_variance_ratio_
            columns = {"component": np.arange(len(shares)) + 1, "share": shares, "cumulative": shares.cumsum()}
            tables.append(pd.DataFrame({"places": places, **columns}))
    return pd.concat(
        tables or [pd.DataFrame(columns=["places", "component", "share", "cumulative"])], ignore_index=True
    )


@dataclass(frozen=True)
class GridCells:
    grid: Grid
    n_in_region: int
    numbers: Ints  # of those that have an embedding
    values: Values


@dataclass(frozen=True)
class GridMaps:
    cells: GridCells
    layers: dict[str, Floats]  # file name -> prediction and applicable, as (2, row, column)


def paper_grid(region: Region, predictors: Predictors, resolution: float | None) -> Grid:
    """GridCells of 20 km, unless the user has chosen others or the region would hold only a few."""
    if resolution is None and region.spread.square_metres < _FEWEST_CELLS * _SPACING**2:
        return map_grid(region, predictors).thinned(_SMALL_REGION_SIDE)
    grid = map_grid(region, predictors, resolution=_SPACING if resolution is None else resolution)
    if grid.size > _MOST_CELLS:
        raise InputError(
            f"The protocol's grid would have {grid.size:,} cells, and its limit is {_MOST_CELLS:,}. "
            "Choose a coarser --resolution, or use 'undermap map --learner network'."
        )
    return grid


def read_grid(grid: Grid, region: Region, predictors: Predictors) -> GridCells:
    """The embedding at the centre of each cell."""
    wanted = region.on_tile(grid)
    inside, values = np.flatnonzero(wanted), predictors.on_tile(grid, wanted)
    if not values.complete.any():
        raise InputError(f"No cell of the region ({region.label}) has an embedding. Check --region and --mask.")
    return GridCells(grid, len(inside), inside[values.complete], values.take(values.complete))


def map_networks(experiment: Experiment, encoding: Encoding, cells: GridCells) -> GridMaps:
    grid, values, wells = cells.grid, cells.values, experiment.training.sites
    xyz, tested = grid.xyz()[cells.numbers], experiment.tested.astype(int)
    assert wells.depth is not None
    reached = distance_to_other_folds(wells.xyz, tested)[experiment.tested]
    support = DepthSupport(wells.xyz, wells.depth, DepthSupport.radius_for(wells.xyz, reached))
    known, sites = surface_features(wells), encoding.sites(values, xyz, np.zeros(len(xyz)))
    area = Applicability.fit(known, tested, reached)
    unlike = area.dissimilarity(nearest_distance(surface_features(sites), known[area.reference]))
    familiar = area.inside(unlike, arc_length(KDTree(wells.xyz).query(xyz)[0]))

    def on_grid(predicted: Floats, depth: float) -> Floats:
        bands = np.full((2, grid.size), np.nan, np.float32)
        bands[:, cells.numbers] = predicted, familiar & support.supports(xyz, np.full(len(xyz), depth))
        return bands.reshape(2, grid.height, grid.width)

    layers = {}
    for name, depth in zip(MAP_NAMES, DEPTHS, strict=False):
        features = encoding.sites(values, xyz, np.full(len(xyz), depth)).features
        layers[name] = on_grid(experiment.runs[WITH].network.predict(features), depth)
    if literal := experiment.runs.get(LITERAL):
        layers[MAP_NAMES[-1]] = on_grid(literal.network.predict(sites.embeddings), LITERAL_DEPTH)
    return GridMaps(cells, layers)
