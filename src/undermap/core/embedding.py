"""What an embedding is: its width, the names of its bands, and its int8 code."""

import re
from dataclasses import dataclass

import numpy as np

from undermap.core.arrays import Array, Floats
from undermap.core.sharing import shared_property


@dataclass(frozen=True)
class Embedding:
    """A value is stored as the signed square root of itself, times ``code_scale``."""

    width: int
    prefix: str  # of the bands' names
    native_metres: float
    code_scale: float
    nodata_code: int
    attribution: str

    @shared_property
    def bands(self) -> tuple[str, ...]:
        return tuple(f"{self.prefix}{band:02d}" for band in range(self.width))

    @property
    def band_range(self) -> str:
        return f"{self.bands[0]} to {self.bands[-1]}"

    def columns(self, scales: list[float]) -> list[str]:
        """``A00``... for the first scale, then ``A00_1000m``... for each further one."""
        return [*self.bands, *(f"{name}_{scale:g}m" for scale in scales[1:] for name in self.bands)]

    def is_column(self, name: object) -> bool:
        return re.sub(r"_[\d.e+]+m$", "", str(name), flags=re.IGNORECASE).upper() in self.bands

    @shared_property
    def value_of_byte(self) -> Floats:
        codes = np.arange(256, dtype=np.uint8).view(np.int8).astype(np.float64)
        values = np.sign(codes) * (codes / self.code_scale) ** 2
        return np.where(codes == self.nodata_code, np.nan, values).astype(np.float32)

    def decode(self, codes: Array) -> Floats:
        """int8 codes as float32 values, with NaN for nodata."""
        return self.value_of_byte[codes.view(np.uint8)]

    def encode(self, values: Floats) -> Array:
        codes = np.clip(np.rint(np.sign(values) * np.sqrt(np.abs(values)) * self.code_scale), -127, 127)
        return np.where(np.isnan(values), self.nodata_code, codes).astype(np.int8)


EMBEDDING = Embedding(
    width=64,
    prefix="A",
    native_metres=10.0,
    code_scale=127.5,
    nodata_code=-128,
    attribution="The AlphaEarth Foundations Satellite Embedding dataset is produced by Google and Google DeepMind.",
)


def unit_length(vectors: Floats) -> Floats:
    """Each row rescaled to length 1, as Google does after averaging."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return vectors / np.sqrt(np.einsum("...i,...i->...", vectors, vectors))[..., None]
