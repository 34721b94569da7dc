"""Where each row lies."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
lazy import geopandas
lazy import shapely

from undermap.core.arrays import Flags
from undermap.core.errors import InputError
from undermap.geo.globe import METRES_PER_DEGREE, WGS84, parse_crs, same_crs, wrap_longitude
from undermap.options import TableOptions
from undermap.tables import cells
from undermap.tables.angles import Angles, finer_columns, read_angles
from undermap.tables.axes import Pair, coordinate_columns, coordinate_pairs
from undermap.tables.cells import as_text, missing_codes
from undermap.tables.columns import key, list_columns, read_cells, refuse_cells, refuse_unreadable, require_column
from undermap.tables.one_column import column_of_both, column_of_shapes, split_in_two
from undermap.tables.roles import DOUBTFUL, between, looked_at
from undermap.tables.rounding import rounding_step
from undermap.tables.samples import Samples
from undermap.tables.systems import (
    CRS_REMEDY,
    declared_crs,
    from_row_datums,
    from_row_systems,
    is_projected,
    stated_system,
    to_wgs84,
)

_SAME_PLACE = 150.0  # metres between two datums, or between a planned place and the one reached
_CHOOSE = "--x and --y would choose them."
_FEW = 0.05  # of the rows may be slips. More are a notation that was not understood.


def locate(samples: Samples, options: TableOptions, *, several: bool = False) -> Samples:
    """``samples`` with longitudes and latitudes, less the rows that have no usable position.

    If it is one of ``several`` tables, --crs may be meant for another, and yields to what this one says of itself.
    """
    crs = declared_crs(options.crs)
    if options.x or options.y:
        samples = _from_columns(samples, _given_pair(samples, options), crs, several)
        has_rivals = sum(pair.in_degrees for pair in coordinate_pairs(samples.table.columns)) > 1
        return replace(samples, positions=every_position(samples)) if has_rivals else samples
    if (shapes := _own_geometry(samples.table)) is not None:
        return _from_geometry(samples, str(geometry_name(samples.table)), shapes, crs, several)
    pairs = _possible_pairs(samples, crs, several)
    if not any(pair.sureness > DOUBTFUL for pair in pairs):
        if column := column_of_shapes(samples):
            return _from_geometry(samples, column, _text_geometry(samples, column), crs, several)
        rest = samples.table.drop(columns=[name for pair in pairs for name in pair[:2]])
        if column := column_of_both(replace(samples, table=rest)):
            pairs.append(Pair(column, column, True, DOUBTFUL))
    if not pairs:
        raise InputError(
            f"No coordinates were recognised in {samples.name}. Name their columns with --x and --y. "
            f"Its columns are: {list_columns(samples.table)}."
        )
    for name in pairs[0][:2]:
        require_column(samples, name)  # which refuses one of two that have the same name
    samples, pair = _chosen(samples, pairs, crs, several) if len(pairs) > 1 else (samples, pairs[0])
    placed = _from_columns(samples, pair, crs, several)
    unused = [other for other in _named_pairs(samples, every=True) if other.sureness and other not in pairs]
    told = placed.understood["position"]
    return placed.noting(*(f"{other} were not used. {_CHOOSE}" for other in unused if f"+ {other.x}" not in told))


def every_position(samples: Samples) -> pd.DataFrame:
    """The longitude and latitude of each input row, where known."""
    if samples.positions is not None:
        return samples.positions
    return pd.DataFrame({"lon": samples.lon, "lat": samples.lat}, samples.rows).reindex(samples.table.index)


def _given_pair(samples: Samples, options: TableOptions) -> Pair:
    given = {
        axis: require_column(samples, name, f"--{axis}") for axis, name in (("x", options.x), ("y", options.y)) if name
    }
    x, y = given.get("x"), given.get("y")
    for pair in _named_pairs(samples):
        if x in (None, pair.x) and y in (None, pair.y):
            return pair
    if len(named := set(given.values())) == 1 and (column := column_of_both(samples, *named)):
        return Pair(column, column, True, DOUBTFUL)
    usual = _possible_pairs(samples, declared_crs(options.crs), False)
    x, y = (x or usual[0].x, y or usual[0].y) if usual else (x, y)
    if x is None or y is None or x == y:
        raise InputError(
            f"Give both --x and --y, as two of the columns of {samples.name}: {list_columns(samples.table)}."
        )
    return Pair(x, y, False, DOUBTFUL)


def _named_pairs(samples: Samples, *, every: bool = False) -> list[Pair]:
    return coordinate_pairs(samples.table.columns.drop(list(finer_columns(samples))), every=every)


def _possible_pairs(samples: Samples, crs: str | None, several: bool) -> list[Pair]:
    """The likeliest first. Beside sure degrees, or if whole, X and Y in no known system may be metres within a plot."""
    pairs, some = _named_pairs(samples), looked_at(samples)
    pairs = [
        pair
        for pair in pairs
        if pair.sureness or all(between(1e4, 1e8)(some, name).sum() > len(some) / 2 for name in pair[:2])
    ]
    if is_projected(crs):
        stated = {pair: stated_system(some, pair.x) for pair in pairs}
        pairs.sort(key=lambda pair: (not same_crs(stated[pair] or WGS84, str(crs)), bool(stated[pair])))
        return sorted(pairs, key=lambda pair: pair.in_degrees != several)
    is_sure = any(pair.in_degrees and pair.sureness > DOUBTFUL for pair in pairs)

    def is_rival(pair: Pair) -> bool:
        sizes = np.abs(read_cells(some, pair.x).values)
        return not is_sure and not ((sizes == np.rint(sizes)) & (sizes < 1e4)).sum() > np.isfinite(sizes).sum() / 2

    return [pair for pair in pairs if pair.in_degrees or stated_system(some, pair.x) or is_rival(pair)] or pairs


def _chosen(samples: Samples, pairs: list[Pair], crs: str | None, several: bool) -> tuple[Samples, Pair]:
    """The first pair that places most rows. Another that is as plausible must put them in the same places."""
    some, tried = looked_at(samples), {}
    for pair in pairs:
        with suppress(InputError):
            tried[pair] = _from_columns(some, pair, crs, several)
    fullest = max(map(len, tried.values()), default=0)
    if not fullest:
        return samples, pairs[0]
    best, *others = [pair for pair, placed in tried.items() if len(placed) >= fullest / 2]
    if best != pairs[0]:
        in_a_plot = pairs[0].in_degrees > best.in_degrees and tried[best].coordinate_step > _SAME_PLACE
        if pairs[0] not in tried and (best.gives_way_to(pairs[0]) or in_a_plot):
            return samples, pairs[0]  # Its fault is for the user to mend.
        samples = samples.noting(f"{pairs[0]} place too few rows, so {best} were read.")
        others += [pairs[0]] if pairs[0] in tried else []
    # undermap's own tables keep the user's columns, and add the position that was read from them.
    is_own = best[:2] == ("lon", "lat") and "status" in samples.table.columns
    for other in [pair for pair in pairs[1:] if pair != best and pair not in others]:
        if best.sureness == DOUBTFUL and other not in tried and _is_finer(some, other, tried[best]):
            raise InputError(
                f"{samples.name}: {other} tell apart rows that {best} put at one place. {CRS_REMEDY}, or choose "
                "with --x and --y."
            )
        samples = samples.noting(f"{other} were not used. {_CHOOSE}")
    for other in others:
        first, second = tried[best], tried[other]
        _, here, there = np.intersect1d(first.rows, second.rows, return_indices=True)
        apart = np.median(np.linalg.norm(first.xyz[here] - second.xyz[there], axis=1)) if len(here) else 0
        if apart <= max(_SAME_PLACE, min(max(first.coordinate_step, second.coordinate_step), METRES_PER_DEGREE / 10)):
            best = other if first.coordinate_step > max(second.coordinate_step, _SAME_PLACE) else best
        elif is_own or other.gives_way_to(best) or (is_projected(crs) and best.in_degrees != other.in_degrees):
            samples = samples.noting(f"{other} lie elsewhere, and were not used. {_CHOOSE}")
        else:
            raise InputError(
                f"{samples.name} has two positions for each row, about {apart / 1000:,.1f} km apart: {best.x!r} and "
                f"{best.y!r}, or {other.x!r} and {other.y!r}. Choose with --x and --y."
            )
    return samples, best


def _is_finer(some: Samples, pair: Pair, placed: Samples) -> bool:
    """Whether ``pair`` holds projected coordinates of many more places, as a pit's are beside its town's."""
    x, y = (read_cells(some, name).values for name in pair[:2])
    return len(np.unique((x + 1j * y)[(x > 1e4) & (y > 1e4)])) > 2 * len(np.unique(placed.lon + 1j * placed.lat))


def _from_columns(samples: Samples, pair: Pair, crs: str | None, several: bool) -> Samples:
    stated = stated_system(samples, pair.x)
    if crs and stated and not several and not same_crs(crs, stated):
        samples = samples.noting(f"{pair} seem to be in {parse_crs(stated).name}, and were read in {crs} as asked.")
    is_stated = bool(stated) and (several or not crs)
    crs = stated if is_stated else crs
    parts, x_name, y_name = (samples, pair.x, pair.y) if pair.x != pair.y else split_in_two(samples, pair.x, crs)
    is_local = str(crs).startswith("+") and not pair.in_degrees
    if is_projected(crs) and (is_stated or (several and not is_local)) and _hold_degrees(parts, x_name, y_name):
        crs, is_stated = None, False
    if is_projected(crs):
        x, y = (Angles(read_cells(parts, name), name, {}) for name in (x_name, y_name))
    else:
        x, y = read_angles(parts, x_name, y_name)
    reasons = _faults(parts, {x_name: x, y_name: y})
    samples, kept = replace(samples, lon=x.cells.values, lat=y.cells.values), np.ones(len(samples), bool)
    for reason, unusable in reasons.items():
        samples, kept = samples.without(unusable[kept], reason), kept & ~unusable
    if crs is None and any(word in key(x_name) for word in ("easting", "rechtswert")) and "wgs" not in key(x_name):
        raise InputError(f"{samples.name}: {pair} are not degrees. {CRS_REMEDY}.")
    samples = _placed(samples, x_name, y_name, crs, is_stated=is_stated)
    source = f"{x.source} and {y.source}" if pair.x != pair.y else f"{pair} (y is the {y_name})"
    samples = samples.read_as(position=f"{source}, in {_system_name(crs)}")
    # A table that is written from this one has no options and no row of units.
    if crs or (samples.units_row and source != str(pair)) or pair[:2] != coordinate_columns(samples.table.columns):
        return replace(samples, positions=every_position(samples))
    return samples


def _hold_degrees(samples: Samples, x_name: str, y_name: str) -> bool:
    some = looked_at(samples)
    sizes = np.abs([read_cells(some, name).values for name in (x_name, y_name)]).max(axis=0)
    return bool((sizes > 360).sum() <= (sizes <= 360).sum())


def _faults(samples: Samples, axes: dict[str, Angles]) -> dict[str, Flags]:
    blank = np.any([axis.cells.kinds == cells.EMPTY for axis in axes.values()], axis=0)
    reasons = {"no position": blank}
    for name, axis in axes.items():
        kinds = axis.cells.kinds
        unreadable = ~blank & (kinds != cells.NUMBER)
        if unreadable.sum() > max(_FEW * len(samples), len(samples) > 1):
            kinds = np.where(np.isin(kinds, (cells.BELOW, cells.ABOVE)), cells.TEXT, kinds)
            refuse_unreadable(samples, name, replace(axis.cells, kinds=np.where(blank, cells.EMPTY, kinds)))
        reasons[f"{axis.source} cannot be read as a coordinate"] = unreadable
        for reason, rows in axis.faults.items():
            reasons[reason] = rows | reasons.get(reason, False)
    return reasons


def _placed(samples: Samples, x_name: str, y_name: str, crs: str | None, *, is_stated: bool = False) -> Samples:
    """``samples`` on WGS84, from the coordinates as they were written."""
    x, y = samples.lon, samples.lat
    if not _are_small(samples).all():
        coded = missing_codes(x) & (np.abs(x) > 360) | missing_codes(y) & (np.abs(y) > 90)
        samples = samples.without(coded, "the position is a missing-value code")
    samples = samples.without((samples.lon == 0) & (samples.lat == 0), "the position is (0, 0)")
    if not len(samples):
        return samples
    if crs and is_projected(crs):
        if (small := _are_small(samples)).all() and not crs.startswith("+"):
            raise InputError(
                f"{_example(samples, small, x_name, y_name)} look like degrees, but {parse_crs(crs).name} is "
                "projected. Give --crs EPSG:4326, or name the projected columns with --x and --y."
            )
        step = rounding_step(samples.lon, samples.lat, parse_crs(crs).axis_info[0].unit_conversion_factor)
        samples = from_row_systems(samples, crs, x_name if is_stated else None)
    else:
        samples = _checked_degrees(samples, x_name, y_name)
        step = rounding_step(samples.lon, samples.lat, METRES_PER_DEGREE)
        samples = to_wgs84(samples, crs) if crs else from_row_datums(samples)
    samples = samples.without(~np.isfinite(samples.lon + samples.lat), "the position is outside its reference system")
    return replace(samples, lon=wrap_longitude(samples.lon), coordinate_step=step)


def _are_small(samples: Samples) -> Flags:
    return ~((np.abs(samples.lon) > 360) | (np.abs(samples.lat) > 90))


def _system_name(crs: str | None) -> str:
    if crs is None or same_crs(crs, WGS84):
        return "degrees on WGS84"
    return f"{parse_crs(crs).name} ({crs})" if crs.startswith("EPSG") else crs[:80]


def geometry_name(table: pd.DataFrame) -> str | None:
    names = [str(name) for name, dtype in table.dtypes.items() if dtype.name == "geometry"]
    active = getattr(table, "active_geometry_name", None)
    return active if isinstance(active, str) and active in names else next(iter(names), None)


def _own_geometry(table: pd.DataFrame) -> Any:
    name = geometry_name(table)
    shapes = None if name is None else table[name].array
    return None if shapes is None or (shapes.isna() | shapes.is_empty).all() else shapes


def _text_geometry(samples: Samples, column: str) -> Any:
    """Shapes from a column of GeoJSON, as Earth Engine writes, or of WKT."""
    text = as_text(samples.table[column]).to_numpy(object)
    is_json = np.array([cell.startswith("{") for cell in text])
    shapes = np.empty(len(text), object)
    shapes[is_json] = shapely.from_geojson(text[is_json], on_invalid="ignore")
    shapes[~is_json] = shapely.from_wkt(text[~is_json], on_invalid="ignore")
    unreadable = (shapely.is_missing(shapes) & (text != ""))[samples.rows]
    if unreadable.sum() > max(_FEW * len(samples), len(samples) > 1):
        refuse_cells(samples, column, unreadable, "is neither GeoJSON nor WKT. Correct it, or name --x and --y")
    return geopandas.GeoSeries(shapes).array


def _from_geometry(samples: Samples, column: str, shapes: Any, crs: str | None, several: bool) -> Samples:
    own = shapes.crs.to_string() if shapes.crs and (shapes.crs.is_geographic or shapes.crs.is_projected) else None
    if crs and own and not several and not same_crs(crs, own):
        samples = samples.noting(f"{samples.name} declares {shapes.crs.name}, and was read in {crs} as asked.")
    points = np.array(shapes, object)
    points[shapely.is_empty(points)] = None
    if (extended := shapely.get_type_id(points) > 0).any():
        points[extended] = shapely.point_on_surface(points[extended])
        samples = samples.noting(f"{extended.sum():,} shapes are not points: each stands at one point in its middle.")
    every = replace(samples, lon=shapely.get_x(points), lat=shapely.get_y(points))
    if several and (own or (is_projected(crs) and _are_small(every).all())):
        crs = None
    crs = crs or own
    moved = to_wgs84(every, crs or WGS84)
    positions = pd.DataFrame({"lon": moved.lon, "lat": moved.lat}).replace([np.inf, -np.inf], np.nan)
    x, y = every.lon[samples.rows], every.lat[samples.rows]
    samples = replace(samples, lon=x, lat=y, positions=positions).without(np.isnan(x + y), "no position")
    return _placed(samples, "x", "y", crs).read_as(position=f"{column}, in {_system_name(crs)}")


def _example(samples: Samples, wrong: Flags, x_name: str, y_name: str) -> str:
    first = int(wrong.argmax())
    return f"{samples.place(first)}: {x_name} {samples.lon[first]:.10g} and {y_name} {samples.lat[first]:.10g}"


def _checked_degrees(samples: Samples, x_name: str, y_name: str) -> Samples:
    x, y = np.abs(samples.lon), np.abs(samples.lat)
    impossible = (samples.lon < -180) | (x > 360) | (y > 90)
    swapped = impossible & (x <= 90) & (y <= 360)
    # One wild latitude is a slip. It is a swap if the row, turned round, lies among the others.
    if swapped.any() and impossible.mean() < 0.5:
        swapped &= np.abs(wrap_longitude(samples.lat - np.median(samples.lon[~impossible]))) < 30
        swapped &= np.abs(samples.lon - np.median(samples.lat[~impossible])) < 30
    if swapped.any() and swapped.sum() >= impossible.sum() / 2:
        remedy = f"Add --x {y_name} --y {x_name}" if impossible.mean() >= 0.5 and samples.positions is None else ""
        raise InputError(
            f"{_example(samples, swapped, x_name, y_name)}: latitude and longitude look swapped, as a latitude cannot "
            f"exceed 90 (so in {swapped.sum():,} of {len(samples):,} rows). {remedy or 'Exchange them in the file'}."
        )
    if impossible.mean() >= 0.5:
        raise InputError(f"{_example(samples, impossible, x_name, y_name)} are not degrees. {CRS_REMEDY}.")
    return samples.without(impossible, "the position is not on the globe")
