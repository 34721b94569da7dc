"""Polygons as their author meant them: parts that overlap are joined, and an edge may cross the antimeridian."""

import math

import numpy as np
import shapely
from shapely.affinity import translate

from undermap.core.arrays import Array, Floats

# Degrees by which rounding may carry an edge past the end of the map.
_HAIR = 1e-6


def mended(shapes: Array, *, in_degrees: bool, centre: float = 0.0) -> Array:
    """Valid shapes. Those ``in_degrees`` are cut and moved to lie within 180° of the longitude ``centre``."""
    shapes = shapes.copy()
    if in_degrees:
        west, _, east, _ = shapely.bounds(shapes).T - centre
        for row in np.flatnonzero((east - west > 180) | (np.maximum(east, -west) > 180 + _HAIR)):
            if len(parts := polygons_in(shapes[row])):
                pieces = [_on_globe(part, centre) for part in parts]
                if any(piece is not part for piece, part in zip(pieces, parts, strict=True)):
                    shapes[row] = shapely.union_all(_valid(np.array(pieces)))
    return _valid(shapes)


def polygons_in(shape: shapely.Geometry | None) -> Array:
    parts = shapely.get_parts(shapely.get_parts(shape))
    return parts[(shapely.get_dimensions(parts) == 2) & ~shapely.is_empty(parts)]


def _valid(shapes: Array) -> Array:
    # The default method would make a hole of ground that is covered twice.
    broken = ~shapely.is_valid(shapes)
    shapes[broken] = shapely.make_valid(shapes[broken], method="structure")
    return shapes


def _on_globe(polygon: shapely.Geometry, centre: float) -> shapely.Geometry:
    rings = [shapely.get_coordinates(ring) for ring in shapely.get_rings(polygon)]
    unwrapped = [_unwrapped(ring) for ring in rings]
    if all(map(np.array_equal, rings, unwrapped, strict=True)) and np.abs(rings[0][:, 0] - centre).max() <= 180 + _HAIR:
        return polygon
    shell, *holes = (_cut(ring, centre) for ring in unwrapped)
    return shell.difference(shapely.union_all(holes)) if holes else shell


def _unwrapped(ring: Floats) -> Floats:
    """With longitudes that run on past the antimeridian, wherever an edge means the short way round."""
    lon, lat = ring.T
    steps = np.diff(lon)
    # An author who writes 180 or beyond knows where the map ends, and more likely means a long edge as it stands.
    turns = -np.sign(steps) * (np.abs(steps) > (330 if np.abs(lon).max() >= 180 else 180))
    if not turns.any() or ((np.abs(steps[turns != 0]) >= 360 - 1e-9).all() and shapely.Polygon(ring).is_valid):
        return ring
    lon = lon + 360 * np.append(0, turns.cumsum())
    if not turns.sum():
        # A box from 179° W to 179° E and from pole to pole is the world, not a sliver.
        return ring if np.ptp(lat) > max(30, 1.5 * np.ptp(lon)) else np.column_stack([lon, lat])
    if lat.min() < 45 and lat.max() > -45:
        return ring
    pole = math.copysign(90, lat[0])
    return np.column_stack([[*lon, lon[-1], lon[0]], [*lat, pole, pole]])


def _cut(ring: Floats, centre: float) -> shapely.Geometry:
    shape = shapely.make_valid(shapely.Polygon(ring), method="structure", keep_collapsed=False)
    world = shapely.box(centre - 180, -91, centre + 180, 91)
    pieces = [translate(shape, 360 * turn).intersection(world) for turn in range(-2, 3)]
    return shapely.union_all(np.concatenate([polygons_in(piece) for piece in pieces]))
