"""A map of Vs30 in the forms that hazard programs read: OpenQuake's site model and ShakeMap's grid."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.csv
import rasterio
from affine import Affine
from scipy.io import netcdf_file

from undermap.core.arrays import Floats
from undermap.core.embedding import EMBEDDING
from undermap.geo.globe import WGS84, wrap_longitude
from undermap.geo.grid import Bounds, Grid, Window
from undermap.mapping.geotiff import MapFile, write_array
from undermap.properties.vs30.site_classes import CAUTION

# What the USGS global grid holds over water.
WATER = 600.0
_SITE_COLUMNS = ("lon", "lat", "vs30", "z1pt0", "z2pt5", "vs30measured")
# OpenQuake rounds coordinates to so many decimals, and then refuses a position that is repeated.
_DECIMALS = 5


def site_model(lon: Floats, lat: Floats, vs30: Floats) -> pd.DataFrame:
    """One row a position. OpenQuake knows its columns' types by name, so there can be no others."""
    vs30 = np.round(vs30.astype(np.float64), 1)
    position = np.round([wrap_longitude(lon), lat], _DECIMALS)
    depths = z1pt0_metres(vs30).round(3), z2pt5_kilometres(vs30).round(4)
    columns = dict(zip(_SITE_COLUMNS, (*position, vs30, *depths, 0), strict=True))
    return pd.DataFrame(columns).drop_duplicates(["lon", "lat"], ignore_index=True)


def write_site_model(vs30_map: Path, path: Path) -> int:
    """Write a site for the centre of each cell that has a value, and count them."""
    count, options = 0, pyarrow.csv.WriteOptions(include_header=False)
    with rasterio.open(vs30_map) as source, path.open("wb") as file:
        file.write(",".join(_SITE_COLUMNS).encode() + b"\n")
        for _, block in source.block_windows(1):
            vs30 = source.read(1, window=block).ravel()
            if (has_value := vs30 != source.nodata).any():
                tile = Grid.of(source).part(Window(block.row_off, block.col_off, block.height, block.width))
                lon, lat = tile.centres()
                sites = site_model(lon[has_value], lat[has_value], vs30[has_value])
                pyarrow.csv.write_csv(pyarrow.Table.from_pandas(sites, preserve_index=False), file, options)
                count += len(sites)
    return count


def node_grid(bounds: Bounds, step: float) -> Grid:
    """The grid in degrees whose cell centres fall on multiples of ``step``, as the USGS grid's nodes do."""
    west, south = (math.floor(edge / step + 1e-6) for edge in bounds[:2])
    east, north = (math.ceil(edge / step - 1e-6) for edge in bounds[2:])
    transform = Affine(step, 0, (west - 0.5) * step, 0, -step, (north + 0.5) * step)
    return Grid(WGS84, transform, north - south + 1, east - west + 1)


def write_shakemap_grid(vs30_map: Path, path: Path) -> float:
    """Write a GMT grid, or a GeoTIFF if ``path`` ends so, with no cell empty. Return the share that was filled."""
    with rasterio.open(vs30_map) as source:
        vs30, grid = source.read(1), Grid.of(source)
        empty = vs30 == source.nodata
    vs30[empty] = WATER
    remarks = {"remark": f"{CAUTION} Cells with no prediction hold {WATER:g} m/s.", "source": EMBEDDING.attribution}
    if path.suffix.lower() in (".tif", ".tiff"):
        # ShakeMap's own GDAL may be too old for ZSTD.
        write_array(path, grid, MapFile("", {"vs30": "m/s"}, remarks, nodata=None, compression="LZW"), vs30[None])
    else:
        _write_gmt(path, grid, vs30, remarks)
    return float(empty.mean())


def _write_gmt(path: Path, grid: Grid, vs30: Floats, remarks: dict[str, str]) -> None:
    lon = grid.to_map(np.zeros(grid.width), np.arange(grid.width) + 0.5)[0]
    lat = grid.to_map(np.arange(grid.height) + 0.5, np.zeros(grid.height))[1]
    variables = {
        "lon": (("lon",), lon, "longitude", "degrees_east"),
        "lat": (("lat",), lat[::-1], "latitude", "degrees_north"),
        "z": (("lat", "lon"), vs30[::-1], "Vs30", "m/s"),
    }
    with netcdf_file(path, "w", version=1) as file:
        for name, value in {"Conventions": "COARDS, CF-1.5", "title": "Median Vs30", **remarks}.items():
            setattr(file, name, value)
        file.createDimension("lon", grid.width)
        file.createDimension("lat", grid.height)
        for name, (dimensions, values, long_name, units) in variables.items():
            variable = file.createVariable(name, values.dtype, dimensions)
            variable[:] = values
            variable.long_name, variable.units = long_name, units
            variable.actual_range = np.array([values.min(), values.max()], np.float64)


def z1pt0_metres(vs30: Floats) -> Floats:
    """The depth at which shear waves reach 1 km/s, by Chiou and Youngs (2014) for California."""
    return ((vs30**4 + 571.0**4) / (1360.0**4 + 571.0**4)) ** (-7.15 / 4)


def z2pt5_kilometres(vs30: Floats) -> Floats:
    """The depth at which shear waves reach 2.5 km/s, by Campbell and Bozorgnia (2014) for California."""
    return np.exp(7.089 - 1.144 * np.log(vs30))
