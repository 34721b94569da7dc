"""Slope, aspect, curvature and roughness from the 3 x 3 elevations around each place."""

import numpy as np

from undermap.core.arrays import Array, Floats

FLAT_ASPECT = -1.0
# About the least slope that whole metres can show on a kilometre grid.
LEAST_SLOPE = 1e-4


def describe_shape(heights: Floats, down: Array, across: Array) -> dict[str, Floats]:
    """``heights`` is (3, 3, place); ``down`` and ``across`` are the steps between them, as east + 1j * north."""
    z = _without_gaps(heights.astype(np.float64))
    # Horn's (1981) differences, which gdaldem also uses.
    rise_down = (z[2, 0] - z[0, 0] + 2 * (z[2, 1] - z[0, 1]) + (z[2, 2] - z[0, 2])) / 8
    rise_across = (z[0, 2] - z[0, 0] + 2 * (z[1, 2] - z[1, 0]) + (z[2, 2] - z[2, 0])) / 8
    # The vector whose products with the two steps are those rises.
    gradient = 1j * (rise_down * across - rise_across * down) / (across.conjugate() * down).imag
    slope = np.abs(gradient)
    aspect = np.degrees(np.arctan2(-gradient.real, -gradient.imag)).astype(np.float32) % 360 % 360
    return {
        "elevation": z[1, 1],
        "slope": slope,
        "log_slope": np.log(np.maximum(slope, LEAST_SLOPE)),
        "aspect": np.where(slope == 0, FLAT_ASPECT, aspect),
        "curvature": (2 * z[1, 1] - z[0, 1] - z[2, 1]) / np.abs(down) ** 2
        + (2 * z[1, 1] - z[1, 0] - z[1, 2]) / np.abs(across) ** 2,
        "roughness": np.fmax.reduce(heights, axis=(0, 1)) - np.fmin.reduce(heights, axis=(0, 1)),
    }


def _without_gaps(z: Floats) -> Floats:
    """Continue the ground into missing neighbours, so that a plane keeps its slope up to a coast or an edge."""
    centre = z[1, 1]
    mirrored = 2 * centre - z[::-1, ::-1]
    z = np.where(np.isnan(z), mirrored, z)
    for side in (z[0, 1], z[2, 1], z[1, 0], z[1, 2]):
        np.copyto(side, centre, where=np.isnan(side))
    return np.where(np.isnan(z), z[:, 1:2] + z[1:2, :] - centre, z)
