"""What an AlphaEarth embedding is: its dimensions, its int8 code and its attribution."""

import numpy as np

from undermap.core.arrays import Array, Floats

DIMENSIONS = 64
DIMENSION_NAMES = tuple(f"A{dimension:02d}" for dimension in range(DIMENSIONS))
NODATA_CODE = -128
NATIVE_METRES = 10.0
ATTRIBUTION = "The AlphaEarth Foundations Satellite Embedding dataset is produced by Google and Google DeepMind."

_CODES = np.arange(256, dtype=np.uint8).view(np.int8).astype(np.float64)
# Indexed by a code's byte.
VALUE_OF_BYTE = np.where(_CODES == NODATA_CODE, np.nan, np.sign(_CODES) * (_CODES / 127.5) ** 2).astype(np.float32)


def decode(codes: Array) -> Floats:
    """int8 codes as float32 values, with NaN for nodata."""
    return VALUE_OF_BYTE[codes.view(np.uint8)]


def encode(values: Floats) -> Array:
    codes = np.clip(np.rint(np.sign(values) * np.sqrt(np.abs(values)) * 127.5), -127, 127)
    return np.where(np.isnan(values), NODATA_CODE, codes).astype(np.int8)


def unit_length(vectors: Floats) -> Floats:
    """Each row rescaled to length 1, as Google does after averaging."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return vectors / np.sqrt(np.einsum("...i,...i->...", vectors, vectors))[..., None]


def dimension_names(scales: list[float]) -> list[str]:
    """Column names: ``A00``... for the first scale, then ``A00_1000m``... for each further one."""
    return [*DIMENSION_NAMES, *(f"{name}_{scale:g}m" for scale in scales[1:] for name in DIMENSION_NAMES)]
