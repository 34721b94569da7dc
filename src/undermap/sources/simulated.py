"""A simulated landscape, for trying undermap offline. None of it was measured anywhere."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from affine import Affine
from rasterio.io import MemoryFile

from undermap.core.arrays import Floats
from undermap.core.embedding import EMBEDDING, unit_length
from undermap.geo.globe import WGS84, reproject
from undermap.geo.grid import Grid

LANDSCAPE_FILES = ("samples.csv", "wells.csv", "embeddings.tif", "elevation.tif", "fields.geojson")

_SIDE = 480
# Bottom-up, like the official files.
_GRID = Grid("EPSG:32615", Affine(10, 0, 450_000, 0, 10, 4_650_000), _SIDE, _SIDE)
_PARCEL = 40
_LABEL = {"simulated": "yes: not a real place"}


def write_landscape(folder: Path, seed: int) -> Floats:
    """Write ``LANDSCAPE_FILES``, and return the true soil carbon of each cell, north-up, with NaN for the lake."""
    rng = np.random.default_rng(seed)
    relief, clay, unseen, texture = (_smooth(rng, length) for length in (45, 25, 70, 4))
    parcels = np.kron(rng.normal(size=(3, _SIDE // _PARCEL, _SIDE // _PARCEL)), np.ones((_PARCEL, _PARCEL)))
    lake, woods = relief < np.quantile(relief, 0.025), (relief + 0.15 * texture) > np.quantile(relief, 0.91)
    seen = np.stack([relief, clay, 0.4 * texture, *(0.6 * parcels), 5.0 * woods], axis=-1)
    signal = 6 * rng.normal(size=EMBEDDING.width) + seen @ rng.normal(size=(seen.shape[-1], EMBEDDING.width))
    vectors = unit_length((signal + 0.5 * rng.standard_normal(signal.shape)).astype(np.float32))
    vectors[lake] = np.nan
    elevation = 320 + 14 * relief
    slope = np.hypot(*np.gradient(elevation, 10.0))
    carbon = np.exp(0.75 - 0.22 * relief + 0.16 * clay + 0.1 * parcels[0] + 0.12 * unseen + 0.5 * woods)
    vs30 = np.exp(5.85 + 0.2 * relief - 0.1 * clay + 0.08 * unseen)

    _write_raster(
        folder / "embeddings.tif", np.moveaxis(EMBEDDING.encode(vectors), -1, 0), EMBEDDING.bands, EMBEDDING.nodata_code
    )
    _write_raster(folder / "elevation.tif", elevation[None].astype(np.float32), ("elevation",), None)
    # Farmers sample their own land, so the samples are clustered and the woods have none.
    open_ground = np.argwhere(~lake & ~woods)
    centres = open_ground[rng.choice(len(open_ground), 12)]
    nearby = [np.flatnonzero(np.abs(open_ground - centre).max(axis=1) < 45) for centre in centres]
    rows, columns = open_ground[np.concatenate([rng.choice(cells, 20, replace=False) for cells in nearby])].T
    samples = _positions(rows, columns) | {
        "soc": carbon[rows, columns] * rng.lognormal(0, 0.06, len(rows)),
        "vs30": vs30[rows, columns] * rng.lognormal(0, 0.08, len(rows)),
        "slope_deg": np.degrees(np.arctan(slope[rows, columns])),
        "farm": np.repeat([f"farm {number + 1}" for number in range(len(centres))], 20),
    }
    pd.DataFrame(samples).round({"soc": 2, "vs30": 0, "slope_deg": 2}).to_csv(folder / "samples.csv", index=False)

    rows, columns = np.repeat(open_ground[rng.choice(len(open_ground), 90, replace=False)], 2, axis=0).T
    depth = np.round(rng.uniform(500, 3200, len(rows)))
    gradient = 0.027 + 0.002 * unseen[rows, columns] + 0.0015 * clay[rows, columns]
    wells = {"well": [f"W{row // 2 + 1:03d}" for row in range(len(rows))], "depth_m": depth}
    readings = np.round(10 + gradient * depth + rng.normal(0, 0.8 + depth / 2500), 1)
    pd.DataFrame(_positions(rows, columns) | wells | {"bht_c": readings}).to_csv(folder / "wells.csv", index=False)
    (folder / "fields.geojson").write_text(json.dumps(_fields(centres[:6] // _PARCEL)))
    return np.where(lake, np.nan, carbon)[::-1]


def _smooth(rng: np.random.Generator, length: float) -> Floats:
    """A random surface with mean zero and deviation one, which varies over about ``length`` cells."""
    frequencies = np.hypot(np.fft.fftfreq(2 * _SIDE)[:, None], np.fft.rfftfreq(2 * _SIDE))
    spectrum = (
        np.fft.rfft2(rng.standard_normal((2 * _SIDE, 2 * _SIDE))) / (1 + (2 * np.pi * length * frequencies) ** 2) ** 1.5
    )
    surface = np.fft.irfft2(spectrum)[:_SIDE, :_SIDE]
    return (surface - surface.mean()) / surface.std()


def _positions(rows: Floats, columns: Floats) -> dict[str, Floats]:
    lon, lat = reproject(*_GRID.to_map(rows + 0.5, columns + 0.5), _GRID.crs, WGS84)
    return {"lon": lon.round(7), "lat": lat.round(7)}


def _write_raster(path: Path, bands: np.ndarray, names: tuple[str, ...], nodata: int | None) -> None:
    layout = {"driver": "GTiff", "tiled": True, "interleave": "band", "compress": "deflate", "zlevel": 1}
    grid = {"crs": _GRID.crs, "transform": _GRID.transform, "height": _SIDE, "width": _SIDE}
    with MemoryFile() as memory:
        with memory.open(count=len(bands), dtype=bands.dtype, nodata=nodata, **grid, **layout) as file:
            file.write(bands)
            file.descriptions = names
            file.update_tags(**_LABEL)
        path.write_bytes(memory.getbuffer())


def _fields(parcels: np.ndarray) -> dict[str, object]:
    features = []
    for number, corner in enumerate(np.unique(parcels, axis=0), 1):
        rows, columns = ((corner + np.array([[0, 0], [0, 1], [1, 1], [1, 0], [0, 0]])) * _PARCEL - 0.5).T
        ring = np.column_stack(list(_positions(rows, columns).values())).tolist()
        geometry = {"type": "Polygon", "coordinates": [ring]}
        features.append({"type": "Feature", "properties": {"name": f"simulated field {number}"}, "geometry": geometry})
    return {"type": "FeatureCollection", "features": features}
