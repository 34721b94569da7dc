"""A replica of the Copernicus DEM bucket: its names, tile list, grids, blocks and overviews, with given heights."""

import numpy as np
import rasterio
import rasterio.shutil
from affine import Affine
from rasterio.windows import Window

COLUMNS = {50: 3600, 60: 2400, 70: 1800, 80: 1200, 85: 720, 90: 360}


def write_bucket(folder, tiles, surface, box=(-181, -91, 181, 91)):
    """One file for each (south, west) in ``tiles``. Heights are ``surface(lon, lat)`` inside ``box``, else 0."""
    names = []
    for south, west in tiles:
        name = "Copernicus_DSM_COG_10_{}{:02d}_00_{}{:03d}_00_DEM".format(
            "S" if south < 0 else "N", abs(south), "W" if west < 0 else "E", abs(west)
        )
        names.append(name)
        width = next(count for limit, count in COLUMNS.items() if min(abs(south), abs(south + 1)) < limit)
        lon, lat = west + np.arange(width) / width, south + 1 - np.arange(3600) / 3600
        columns = np.flatnonzero((lon >= box[0]) & (lon <= box[2]))
        rows = np.flatnonzero((lat >= box[1]) & (lat <= box[3]))
        with rasterio.MemoryFile() as memory:
            with memory.open(
                driver="GTiff",
                height=3600,
                width=width,
                count=1,
                dtype="float32",
                crs="EPSG:4326",
                transform=Affine(1 / width, 0, west - 0.5 / width, 0, -1 / 3600, south + 1 + 0.5 / 3600),
            ) as file:
                file.update_tags(AREA_OR_POINT="Point")
                heights = surface(*np.meshgrid(lon[columns], lat[rows])).astype("float32")
                file.write(heights, 1, window=Window(columns[0], rows[0], len(columns), len(rows)))
                file.build_overviews([2, 4, 8], rasterio.enums.Resampling.average)
            (folder / name).mkdir(parents=True)
            rasterio.shutil.copy(
                memory.name,
                folder / name / f"{name}.tif",
                driver="COG",
                compress="deflate",
                level=1,
                predictor="floating_point",
                blocksize=1024,
            )
    (folder / "tileList.txt").write_text("\r\n".join(names) + "\r\n")
    return folder
