"""The commands, from coordinates alone, against the replicas of the archive, the DEM and the catalogues."""

import numpy as np
import pandas as pd
import pytest
import rasterio

import undermap
from tests.replicas import archive, stac
from tests.replicas.dem import write_bucket
from tests.replicas.server import Server
from undermap.geo.grid import Grid
from undermap.sources.covariates import FAMILIES, expand


def hills(lon, lat):
    return 40 + 9 * np.sin(lon * 900) * np.cos(lat * 1100)


@pytest.fixture(scope="module")
def replicas(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("replicas")
    patch = archive.Patch(2017, 32631, stac.WEST, stac.NORTH - stac.SIDE, archive.real_pixels(data)[:, :64, :64].copy())
    archive.build_archive(folder, [patch])
    write_bucket(folder, [(50, 3)], hills, (3, 50.75, 3.1, 50.9))
    catalogues = stac.Catalogues(data, folder / "scenes", block=64).add_all()
    with pytest.MonkeyPatch.context() as environment, Server(folder) as server, catalogues.serving(environment.setenv):
        for name, value in {**archive.services(server.url), "UNDERMAP_DEM": server.url}.items():
            environment.setenv(name, value)
        yield


@pytest.fixture(scope="module")
def samples(replicas, tmp_path_factory):
    """A simulated target that follows the simulated hills."""
    random = np.random.default_rng(0)
    x, y = random.uniform(30, 610, (2, 60))
    lon, lat = stac.to_lonlat(stac.WEST + x, stac.NORTH - y)
    path = tmp_path_factory.mktemp("samples") / "samples.csv"
    pd.DataFrame({"lon": lon, "lat": lat, "soc": hills(lon, lat) + random.normal(0, 0.3, 60)}).to_csv(path, index=False)
    return path


def test_explain_with_every_family(cli, samples, tmp_path):
    families = ["--covariates", "terrain,sentinel2,landsat,sentinel1"]
    cli("explain", samples, "--target", "soc", *families, "--bootstraps", 2, "--trees", 20, "--out", tmp_path)
    written = "".join(table.read_text() for table in tmp_path.glob("*.csv"))
    always_seen = [name for family in FAMILIES for name in expand(family) if "SOIL" not in name and name != "aspect"]
    assert [name for name in always_seen if name not in written] == []
    report = (tmp_path / "report.html").read_text()
    assert all(credit in report for credit in ("DLR e.V.", "Sentinel data 2017", "Geological Survey"))


def test_a_map_cell_sees_what_a_point_sees(samples, tmp_path):
    region = [*stac.to_lonlat(stac.WEST + 100, stac.NORTH - 500), *stac.to_lonlat(stac.WEST + 500, stac.NORTH - 100)]
    covariates = "elevation,aspect,twi,S1_VV"
    undermap.make_map(
        samples, "soc", out=tmp_path, covariates=covariates, region=",".join(map(str, region)), quiet=True
    )
    with rasterio.open(tmp_path / "map.tif") as file:
        prediction, grid = file.read(1, masked=True).filled(np.nan).ravel(), Grid.of(file)
    cells = np.flatnonzero(np.isfinite(prediction))[::20]
    lon, lat = (axis[cells] for axis in grid.centres())
    assert np.corrcoef(prediction[cells], hills(lon, lat))[0, 1] > 0.9
    points = pd.DataFrame({"lon": lon, "lat": lat})
    undermap.predict(tmp_path / "model.undermap", points=points, out=tmp_path / "points.csv", quiet=True)
    np.testing.assert_allclose(pd.read_csv(tmp_path / "points.csv")["prediction"], prediction[cells], rtol=5e-3)
