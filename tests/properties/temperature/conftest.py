import numpy as np
import pandas as pd
import pytest
from affine import Affine

import undermap
from tests.worlds import Landscape


class Basin:
    """Simulated ground of 60 by 80 km. It warms from 10 °C at a gradient that its embeddings determine."""

    def __init__(self, folder):
        self.landscape = Landscape(transform=Affine(1000, 0, 450_000, 0, -1000, 4_650_000))
        self.raster = self.landscape.write(folder / "embeddings.tif")
        self.gradient = 18 + self.landscape.truth  # °C/km
        self.gradient[:5, :5] = np.nan
        self.options = {"property": "temperature", "correction": "none", "embeddings": self.raster, "quiet": True}

    def wells(self, n=70, seed=0, depths=(500, 3000)):
        """Two readings a well. The wells are deviated, so only their names keep the readings together."""
        rng = np.random.default_rng(seed)
        rows, columns = (np.repeat(rng.integers(5, side, n), 2) for side in self.gradient.shape)
        table = self.landscape.cells(rows, columns)
        depth = rng.uniform(*depths, 2 * n).round()
        return pd.DataFrame(
            {
                "lon": table["lon"] + rng.uniform(-1e-3, 1e-3, 2 * n),
                "lat": table["lat"],
                "well": [f"W{seed}-{row // 2}" for row in range(2 * n)],
                "depth_m": depth,
                "bht_c": 10 + self.gradient[rows, columns] * depth / 1000 + rng.normal(0, 0.5 + depth / 1500),
            }
        )


@pytest.fixture(scope="package")
def basin(tmp_path_factory):
    return Basin(tmp_path_factory.mktemp("basin"))


@pytest.fixture(scope="package")
def wells(basin):
    """With one well that goes twice as deep as the rest."""
    return pd.concat([basin.wells(), basin.wells(1, seed=1, depths=(5800, 6000))], ignore_index=True)


@pytest.fixture(scope="package")
def run(basin, wells, tmp_path_factory):
    """The folder of a finished map."""
    folder = tmp_path_factory.mktemp("run")
    undermap.make_map(wells, "bht_c", folder, depths="1000,2000,6000", isotherm="70,160,590", **basin.options)
    return folder
