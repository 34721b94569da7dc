"""The paper's networks applied to its 20 km grid, with the applicability that the paper leaves out."""

from dataclasses import dataclass

import numpy as np

from undermap.core.arrays import Floats, Ints
from undermap.core.errors import InputError
from undermap.features.encoding import Encoding, surface_features
from undermap.features.predictors import Predictors, Values
from undermap.geo.grid import Grid
from undermap.geo.region import Region
from undermap.mapping.grids import map_grid
from undermap.properties.temperature.experiment import LITERAL, LITERAL_DEPTH, WITH, Experiment
from undermap.validation.applicability import Applicability, DepthSupport, nearest_distance
from undermap.validation.folds import distance_to_other_folds

DEPTHS = (1000.0, 2000.0, 3000.0, 4000.0, 5000.0, 6000.0)
MAP_NAMES = (*(f"map_{depth:g}m.tif" for depth in DEPTHS), f"map_{LITERAL_DEPTH:g}m_embeddings_only.tif")
_SPACING = 20_000.0
_FEWEST_CELLS, _MOST_CELLS = 50, 1_000_000
_SMALL_REGION_SIDE = 150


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
    radius = DepthSupport.radius_for(wells.xyz, distance_to_other_folds(wells.xyz, tested)[experiment.tested])
    support = DepthSupport(wells.xyz, wells.depth, radius)
    known, sites = surface_features(wells), encoding.sites(values, xyz, np.zeros(len(xyz)))
    area = Applicability.fit(known, tested)
    familiar = area.inside(area.dissimilarity(nearest_distance(surface_features(sites), known[area.reference])))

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
