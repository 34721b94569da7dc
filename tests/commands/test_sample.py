import json

import geopandas
import numpy as np
import pandas as pd
import pytest
import rasterio
from numpy.testing import assert_allclose, assert_array_equal

import undermap
from tests.replicas.archive import standard_patches
from tests.replicas.layout import project
from undermap.core.embedding import EMBEDDING

NAMES = list(EMBEDDING.bands)


def pixels_of(patch, table):
    x, y = project(table["lon"].to_numpy(), table["lat"].to_numpy(), 4326, patch.epsg)
    return EMBEDDING.decode(
        patch.codes[:, ((y - patch.south) // 10).astype(int), ((x - patch.west) // 10).astype(int)].T
    )


@pytest.fixture
def sites(data):
    lon, lat = standard_patches(data)["corner"].random_points(30, margin=700)
    return pd.DataFrame({"site": [f"00{n}" for n in range(30)], "lon": lon, "lat": lat})


def test_every_row_is_written_in_order_with_its_status(cli, data, public_archive, sites, tmp_path):
    sites.loc[3, ["lon", "lat"]] = -30.123456, 10.123456
    sites.loc[5, "lat"] = np.nan
    sites.to_csv(tmp_path / "sites.csv", index=False)
    done = cli("sample", tmp_path / "sites.csv", "--out", tmp_path / "out.csv", "--json")
    table = pd.read_csv(tmp_path / "out.csv", dtype={"site": str})
    ok = table["status"] == "ok"
    assert table["site"].tolist() == sites["site"].tolist()
    assert np.flatnonzero(~ok).tolist() == [3, 5]
    assert table.loc[~ok, NAMES].isna().all(axis=None)
    assert_array_equal(table.loc[ok, NAMES].astype(np.float32), pixels_of(standard_patches(data)["corner"], table[ok]))
    origin = table.loc[ok, ["embedding_source", "embedding_year", "embedding_scale"]].drop_duplicates()
    assert origin.to_numpy().tolist() == [["archive", 2024, 10]]
    assert json.loads(done.stdout)["routes"][0]["routes"] == ["files"]
    assert "to download" in done.stderr


def test_each_row_gets_its_own_year_and_older_ones_the_first(data, public_archive, sites):
    result = undermap.sample(sites.assign(date=["2024-05-01", "2023-11-30", "1999-01-01"] * 10), year="date")
    assert result.table["embedding_year"].tolist() == [2024, 2023, 2023] * 10
    for year, name in ((2024, "corner"), (2023, "earlier")):
        rows = result.table[result.table["embedding_year"] == year]
        assert_array_equal(rows[NAMES], pixels_of(standard_patches(data)[name], rows))
    assert any("10 samples are older" in note for note in result.notes)
    with pytest.raises(undermap.InputError, match="2023, 2024"):
        undermap.sample(sites, year=2031)


def test_scales_are_combined_and_a_table_can_be_sampled_again(public_archive, sites):
    both = undermap.sample(sites, scale="10,1000").table
    coarse = undermap.sample(both, scale=1000).table
    assert set(both["embedding_scale"]) == {"10+1000"}
    assert_array_equal(both[NAMES], undermap.sample(sites).table[NAMES])
    assert_array_equal(both[[f"{name}_1000m" for name in NAMES]], coarse[NAMES])
    assert coarse.columns.tolist() == undermap.sample(sites).table.columns.tolist()
    assert_allclose(np.linalg.norm(coarse[NAMES], axis=1), 1, atol=1e-6)


def test_rounded_coordinates_coarsen_the_default_scale(public_archive, sites, capsys):
    assert undermap.sample(sites.round(2)).scales == [1000]
    assert "rounded" in capsys.readouterr().err
    assert undermap.sample(sites.round(2), scale=10).scales == [10]


def test_faults_change_no_byte_and_a_repeat_needs_no_host(public_archive, sites, tmp_path, monkeypatch):
    def written(name):
        return undermap.sample(sites, tmp_path / name, scale="10,1000").path.read_bytes()

    clean = written("clean.csv")
    monkeypatch.setenv("UNDERMAP_CACHE", str(tmp_path / "cache"))
    public_archive.fault_rate = 0.2
    assert written("faulty.csv") == clean
    assert public_archive.faults_made
    public_archive.reset()
    assert written("repeated.csv") == clean
    assert public_archive.requests == 0


def test_a_missing_covariate_keeps_the_embedding_and_shows_in_the_status(data, tmp_path):
    embeddings = data / "embeddings" / "wisconsin_10m_int8.tif"
    with rasterio.open(embeddings) as source:
        points = geopandas.points_from_xy(*source.xy([5, 20, 80], [7, 30, 50]), crs=source.crs)
        with rasterio.open(tmp_path / "rain.tif", "w", **source.profile | {"count": 1, "height": 50}) as rain:
            rain.write(np.full((1, 50, source.width), 7))
    frame = geopandas.GeoDataFrame({"clay": [1, 2, 3]}, geometry=points)
    result = undermap.sample(
        frame, tmp_path / "out.gpkg", embeddings=embeddings, covariates=[str(tmp_path / "rain.tif"), "clay"]
    )
    table = geopandas.read_file(result.path)
    assert table["status"].tolist() == ["ok", "ok", "no value for the covariate rain"]
    assert_array_equal(table[["clay", "rain"]], [[1, 7], [2, 7], [3, np.nan]])
    assert table[NAMES].notna().all(axis=None)
    assert result.summary().startswith("2 of 3 rows")


def test_a_table_wholly_at_sea_keeps_its_rows(public_archive):
    table = undermap.sample(pd.DataFrame({"lon": [-130.123456], "lat": [10.654321]})).table
    assert table["status"].tolist() == ["no embedding at this place"]


def test_no_file_is_replaced_and_nothing_is_fetched_first(public_archive, sites, tmp_path):
    sites.to_csv(tmp_path / "sites.csv")
    for out, message in (("sites.csv", "also an input"), ("out.docx", "extension")):
        with pytest.raises(undermap.InputError, match=message):
            undermap.sample(tmp_path / "sites.csv", tmp_path / out, overwrite=True)
    assert public_archive.requests == 0
