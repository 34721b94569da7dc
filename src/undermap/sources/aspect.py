"""Aspect is a direction, so it is averaged and modelled as its parts towards the east and the north."""

import re

import numpy as np

from undermap.core.arrays import Floats

FLAT_ASPECT = -1.0
# Opposite slopes that cancel to within rounding face no way.
_CANCELLED = 1e-4


def is_aspect(name: str) -> bool:
    """Whether a covariate is in degrees from north, as ``dem_aspect_30m`` is and ``aspect_sin`` is not."""
    words = re.sub(r"[^a-z0-9]+", " ", name.lower()).strip()
    return bool(re.fullmatch(r"((dem|dtm|srtm|terrain|slope) )?asp(ect)?( deg| degrees| ?\d+ ?m)*", words))


def east_and_north(aspect: Floats) -> list[Floats]:
    """Flat ground faces no way, so both are zero there."""
    return [wave(np.radians(aspect)) * (aspect != FLAT_ASPECT) for wave in (np.sin, np.cos)]


def bearing(east: Floats, north: Floats) -> Floats:
    # A hair under zero rounds to 360 the first time.
    return np.degrees(np.arctan2(east, north)).astype(np.float32) % 360 % 360


def mean_aspect(east: Floats, north: Floats) -> Floats:
    """From the means of ``east_and_north``."""
    return np.where(np.hypot(east, north) < _CANCELLED, FLAT_ASPECT, bearing(east, north))
