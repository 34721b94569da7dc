"""Maps from nothing but positions and measurements, with a replica as the public archive."""

import json

import numpy as np
import pandas as pd
import pytest
import rasterio
from numpy.testing import assert_allclose

import undermap
from tests.replicas.archive import decoded, endless_archive, services, standard_patches
from tests.replicas.layout import FILES, project
from tests.replicas.server import Server


def simulated_target(codes):
    return 5 + 20 * decoded(codes[6]) - 10 * decoded(codes[23])


@pytest.fixture
def patch(data):
    return standard_patches(data)["corner"]


@pytest.fixture
def survey(patch):
    lon, lat = patch.random_points(80, margin=700)
    x, y = project(lon, lat, 4326, patch.epsg)
    codes = patch.codes[:, ((y - patch.south) // 10).astype(int), ((x - patch.west) // 10).astype(int)]
    return pd.DataFrame({"lon": lon, "lat": lat, "soc": simulated_target(codes)})


@pytest.fixture
def region(patch):
    """Across the corner of four files, and out to sea."""
    west, south, _, _ = patch.bounds
    lon, lat = project([west + 1700, west + 3700], [south + 1700, south + 2300], patch.epsg, 4326)
    return f"{lon[0]},{lat[0]},{lon[1]},{lat[1]}"


def test_the_map_follows_the_pixels_and_is_repeated_offline(cli, public_archive, patch, survey, region, tmp_path):
    survey.to_csv(tmp_path / "samples.csv", index=False)
    done = cli("map", "samples.csv", "--target", "soc", f"--region={region}", "--out", "run", cwd=tmp_path)
    assert "MB to download" in done.stderr
    with rasterio.open(tmp_path / "run" / "map.tif") as file:
        layers, t = file.read(masked=True), file.transform
        assert (file.crs.to_epsg(), file.res) == (patch.epsg, (10, 10))
    rows, columns = np.nonzero(~layers.mask[0])
    x, y = t @ (columns + 0.5, rows + 0.5)
    truth = simulated_target(
        patch.codes[:, ((y - patch.south) // 10).astype(int), ((x - patch.west) // 10).astype(int)]
    )
    assert np.isfinite(truth).all()
    assert x.max() == patch.west + 3395
    assert np.corrcoef(truth, layers[0].compressed())[0, 1] > 0.95

    public_archive.reset()
    public_archive.route = lambda request: (503, b"")
    undermap.make_map(tmp_path / "samples.csv", "soc", tmp_path / "again", region=region, threads=1)
    assert public_archive.requests == 0
    with rasterio.open(tmp_path / "again" / "map.tif") as file:
        assert file.read().tobytes() == layers.data.tobytes()


def test_a_model_of_two_scales_predicts_alike_at_points_on_a_map_and_through_faults(
    public_archive, survey, region, tmp_path, monkeypatch
):
    root = f"{public_archive.url}/{FILES}"
    survey["sampled"] = [2024, 2024, 2023, 2009] * 20
    undermap.fit(survey, "soc", tmp_path / "fit", embeddings=root, scale="10,1000", year="sampled", learner="linear")
    assert "20 samples are older" in (tmp_path / "fit" / "report.html").read_text()

    undermap.predict(tmp_path / "fit", tmp_path / "clean.tif", region=region, resolution=50, year=2024)
    monkeypatch.setenv("UNDERMAP_CACHE", str(tmp_path / "cache"))
    public_archive.fault_rate = 0.2
    undermap.predict(tmp_path / "fit", tmp_path / "faulty.tif", region=region, resolution=50, year=2024)
    assert public_archive.faults_made
    assert (tmp_path / "faulty.tif").read_bytes() == (tmp_path / "clean.tif").read_bytes()

    with rasterio.open(tmp_path / "clean.tif") as file:
        mapped = file.read(1, masked=True)
        lon, lat = project(*file.xy(*np.nonzero(~mapped.mask)), file.crs.to_wkt(), 4326)
    undermap.predict(
        tmp_path / "fit", tmp_path / "points.csv", points=pd.DataFrame({"lon": lon, "lat": lat}), year=2024
    )
    assert_allclose(pd.read_csv(tmp_path / "points.csv")["prediction"], mapped.compressed(), rtol=1e-3)


def test_a_large_region_coarsens_the_scale_and_a_huge_download_needs_leave(data, tmp_path, monkeypatch):
    generator, box = np.random.default_rng(0), (-93.0, 42.0, -91.0, 43.0)
    table = pd.DataFrame(generator.uniform(box[:2], box[2:], (30, 2)), columns=["lon", "lat"]).eval("soc = lat + lon")
    keywords = {"region": ",".join(map(str, box)), "learner": "linear", "resolution": 2000}
    with Server(tmp_path, route=endless_archive(tmp_path, data, box)) as server:
        for name, url in services(server.url).items():
            monkeypatch.setenv(name, url)
        with pytest.raises(undermap.InputError, match=r"GB.*--yes"):
            undermap.make_map(table, "soc", tmp_path / "fine", scale=10, **keywords)
        assert server.bytes_sent < 5e6

        monkeypatch.setattr("undermap.features.predictors._LARGE_DOWNLOAD", 1e6)
        result = undermap.make_map(table, "soc", tmp_path / "run", yes=True, **keywords)
    assert result.model.recipe.scales == [1000]
    assert json.loads((tmp_path / "run" / "metrics.json").read_text())["n_samples"] == 30
