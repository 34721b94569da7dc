"""Ways to hold rows out, none of which parts a position or a group, and the loop over their folds."""

import heapq
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, get_args

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
lazy from scipy.stats import ks_2samp, wasserstein_distance

from undermap.core.arrays import Array, Flags, Floats, Ints
from undermap.core.errors import InputError
from undermap.core.running import in_parallel
from undermap.geo.globe import arc_length, place_numbers
from undermap.options import Scheme

SCHEMES = get_args(Scheme)
FOLDS = 10

_LARGEST_SHARE = 0.5
_CANDIDATES = 100
# Ward's method holds a distance for every pair. Past this many places, clusters are the cells around random ones.
_WARD_LIMIT = 6000
_PROBES = 2000


class Fold(NamedTuple):
    number: int
    training: Flags
    held_out: Flags


def for_each_fold[Outcome](
    folds: Ints, task: Callable[[Fold], Outcome], label: str | None = None, *, threads: int | None = None
) -> list[Outcome]:
    """The one loop over folds, which are numbered from zero with none empty."""

    def run(number: int) -> Outcome:
        return task(Fold(number, folds != number, folds == number))

    return list(in_parallel(run, range(folds.max() + 1), label, threads=threads))


def in_row_order(folds: Ints, parts: Iterable[Floats]) -> Floats:
    """Each fold's values for its held-out rows, as one value a row."""
    values = np.empty(len(folds))
    values[np.argsort(folds, kind="stable")] = np.concatenate(list(parts))
    return values


def cross_predict(
    folds: Ints, predict: Callable[[Fold], Floats], label: str | None = None, *, threads: int | None = None
) -> Floats:
    return in_row_order(folds, for_each_fold(folds, predict, label, threads=threads))


def make_folds(
    scheme: str, xyz: Floats, *, region_xyz: Floats, groups: Array | None = None, seed: int = 0, n_folds: int = FOLDS
) -> Ints:
    if scheme == "matched":
        return matched_folds(xyz, region_xyz, groups=groups, seed=seed, n_folds=n_folds)
    if scheme == "block":
        return block_folds(xyz, groups=groups, seed=seed, n_folds=n_folds)
    if scheme == "group" and groups is None:
        raise InputError("--cv group needs to know the groups. Name their column with --group.")
    return random_folds(xyz, groups=groups, seed=seed, n_folds=n_folds)


def inseparable_units(xyz: Floats, groups: Array | None = None) -> Ints:
    """The same number for rows that are linked by a shared position or a shared group."""
    units = place_numbers(xyz)
    if groups is not None:
        n_places = units.max() + 1
        group_nodes = n_places + np.unique(np.asarray(groups, dtype=str), return_inverse=True)[1]
        links = coo_array((np.ones(len(units)), (units, group_nodes)), shape=(group_nodes.max() + 1,) * 2)
        units = connected_components(links, directed=False)[1][units]
    if units.max() == 0:
        what = "one position" if groups is None else "one position or group"
        raise InputError(f"All rows share {what}, so none can be held out. Check the coordinates and --group.")
    return units


def random_folds(xyz: Floats, *, groups: Array | None = None, seed: int = 0, n_folds: int = FOLDS) -> Ints:
    """Random folds of even size. With ``n_folds`` at least the number of groups, this leaves one group out."""
    return _balance(inseparable_units(xyz, groups), n_folds, seed)


def block_folds(xyz: Floats, *, groups: Array | None = None, seed: int = 0, n_folds: int = FOLDS) -> Ints:
    """Square blocks, five a fold, dealt out evenly."""
    return _balance(spatial_blocks(xyz, groups=groups, seed=seed, count=5 * n_folds), n_folds, seed)


def spatial_blocks(xyz: Floats, *, groups: Array | None = None, seed: int = 0, count: int = 5 * FOLDS) -> Ints:
    """Each row's square, of the largest size that gives ``count`` occupied ones; fewer if the rows are few."""
    units = inseparable_units(xyz, groups)
    centres = _centres(xyz, units)
    plane = _principal_coordinates(centres)[:, :2]
    plane -= plane.min(axis=0)
    shift = np.random.default_rng(seed).random(2)
    wanted, side = min(count, max(len(centres) // 2, FOLDS), len(centres)), max(float(plane.max()), 1.0)
    while True:
        cells = (plane / side + shift).astype(np.int64)
        blocks = np.unique(cells[:, 0] * 2**31 + cells[:, 1], return_inverse=True)[1]
        if blocks.max() + 1 >= wanted or side < 0.01:
            return blocks[units] if blocks.max() else units
        side /= 1.15


def matched_folds(
    xyz: Floats, region_xyz: Floats, *, groups: Array | None = None, seed: int = 0, n_folds: int = FOLDS
) -> Ints:
    """k-fold nearest-neighbour distance matching (Linnenbrink and others, 2024).

    Of many clusterings, it keeps the one whose distances from held-out to training places are most like those from
    the region to the samples. If the samples are not clustered, it gives random folds.
    """
    units = inseparable_units(xyz, groups)
    random = _balance(units, n_folds, seed)
    one_a_place = np.unique(place_numbers(xyz), return_index=True)[1]
    places = xyz[one_a_place]
    tree = KDTree(places)
    wanted = arc_length(tree.query(region_xyz)[0])
    rng = np.random.default_rng(seed)
    probes = rng.permutation(len(places))[:_PROBES]
    gaps = arc_length(tree.query(places[probes], k=2)[0][:, 1])
    if units.max() < n_folds + 2 or ks_2samp(gaps, wanted, alternative="greater", method="asymp").pvalue >= 0.05:
        return random
    centres = _centres(xyz, units)
    along_axis = _principal_coordinates(centres)[:, 0]
    place_units = units[one_a_place]

    def try_clusters(clusters: Ints) -> tuple[float, Ints]:
        unit_folds = _deal_along_axis(clusters, along_axis, np.bincount(place_units), n_folds)
        folds = unit_folds[place_units]
        if np.bincount(folds).max() > _LARGEST_SHARE * len(folds):
            return np.inf, unit_folds
        return wasserstein_distance(distance_to_other_folds(places, folds, probes), wanted), unit_folds

    tried = in_parallel(try_clusters, list(_clusterings(centres, n_folds, rng)))
    mismatch, unit_folds = min(tried, key=lambda candidate: candidate[0])
    return np.unique(unit_folds[units], return_inverse=True)[1] if np.isfinite(mismatch) else random


def distance_to_other_folds(xyz: Floats, folds: Ints, rows: Ints | None = None) -> Floats:
    """The great-circle distance from each of ``rows`` (default: all) to the nearest row of another fold."""
    points, own = (xyz, folds) if rows is None else (xyz[rows], folds[rows])
    nearest = np.full(len(points), np.inf)
    for fold in np.unique(folds):
        others = own != fold
        tree = KDTree(xyz[folds == fold], balanced_tree=False)
        nearest[others] = np.minimum(nearest[others], tree.query(points[others])[0])
    return arc_length(nearest)


def _clusterings(centres: Floats, n_folds: int, rng: np.random.Generator) -> Iterator[Ints]:
    exact = len(centres) <= _WARD_LIMIT
    counts = np.unique(np.rint(np.geomspace(n_folds, len(centres) - 2, _CANDIDATES if exact else 24)).astype(int))
    tree = linkage(centres - centres.mean(axis=0), "ward") if exact else None
    seeds = centres[rng.permutation(len(centres))]
    for count in counts:
        clusters = fcluster(tree, count, "maxclust") if exact else KDTree(seeds[:count]).query(centres)[1]
        yield np.unique(clusters, return_inverse=True)[1]


def _deal_along_axis(clusters: Ints, along_axis: Floats, weights: Ints, n_folds: int) -> Ints:
    """Large clusters get a fold each; the rest are dealt in turn, so that neighbours land in different folds."""
    sizes = np.bincount(clusters, weights)
    order = np.argsort(np.bincount(clusters, along_axis * weights) / sizes, kind="stable")
    large = order[sizes[order] >= sizes.sum() / n_folds][: n_folds - 1]
    small = order[~np.isin(order, large)]
    folds = np.empty(len(sizes), dtype=np.int64)
    folds[large] = np.arange(len(large))
    folds[small] = len(large) + np.arange(len(small)) % (n_folds - len(large))
    return folds[clusters]


def _balance(units: Ints, n_folds: int, seed: int) -> Ints:
    """Shuffle the units, then give each, the largest first, to the smallest fold."""
    sizes = np.bincount(units)
    shuffled = np.random.default_rng(seed).permutation(len(sizes))
    # Only units that could unbalance a fold are sorted, so that the seed still matters.
    urgent = np.where(sizes > sizes.sum() / n_folds / 2, sizes, 0)
    loads = [(0, fold) for fold in range(min(n_folds, len(sizes)))]
    folds = np.empty(len(sizes), dtype=np.int64)
    for unit in shuffled[np.argsort(-urgent[shuffled], kind="stable")].tolist():
        load, folds[unit] = loads[0]
        heapq.heapreplace(loads, (load + int(sizes[unit]), loads[0][1]))
    return folds[units]


def _centres(xyz: Floats, units: Ints) -> Floats:
    return np.column_stack([np.bincount(units, axis) for axis in xyz.T]) / np.bincount(units)[:, None]


def _principal_coordinates(points: Floats) -> Floats:
    centred = points - points.mean(axis=0)
    axes = np.linalg.eigh(centred.T @ centred)[1][:, ::-1]
    # An axis's sign is arbitrary, but would change the folds.
    return centred @ (axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(3)]))
