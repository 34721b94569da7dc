import json

import geopandas
import numpy as np
import pandas as pd
import pytest
from pyproj import Geod

import undermap
from tests.replicas.archive import standard_patches
from tests.studies.fields import CRS, NORTH, WEST, box, simulate, zones_of
from undermap import InputError


@pytest.fixture(scope="module")
def field(tmp_path_factory):
    return simulate(tmp_path_factory.mktemp("field"), 1, lake=20)


@pytest.fixture(scope="module")
def eastern(field):
    """Samples of the eastern half alone."""
    samples = field.samples(160)
    return samples[samples["lon"] > samples["lon"].median()]


@pytest.fixture(scope="module")
def model(field, eastern):
    return undermap.fit(eastern, "value", field.embeddings.parent / "run", embeddings=field.embeddings, quiet=True)


def cells_of(table):
    points = geopandas.GeoSeries.from_xy(table["lon"], table["lat"], crs=4326).to_crs(CRS)
    return (NORTH - points.y) / 10, (points.x - WEST) / 10


def closest_pair(table):
    first, second = (table.iloc[rows] for rows in np.triu_indices(len(table), 1))
    return Geod(ellps="WGS84").inv(first["lon"], first["lat"], second["lon"], second["lat"])[2].min()


def test_the_command_goes_where_samples_are_lacking_and_the_map_improves(model, field, eastern, cli, tmp_path):
    done = cli("suggest", model.files[0], "-n", 12, "--out", tmp_path / "next.csv", "--json")
    table, told = pd.read_csv(tmp_path / "next.csv"), json.loads(done.stdout)
    assert table["rank"].tolist() == list(range(1, 13))
    assert (cells_of(table)[1] < 50).sum() >= 10
    assert (np.diff([told["rmse"], *table["expected_rmse"]]) < 0).all()
    assert (tmp_path / "next.csv.png").read_bytes().startswith(b"\x89PNG")

    # Both tables go to fit, and the new one repeats an old row.
    new = pd.concat([field.measure(table[["lon", "lat"]]), eastern[:1]])
    better, everywhere = (
        undermap.fit([eastern, new], "value", embeddings=field.embeddings, quiet=True),
        field.samples(900, 5),
    )
    assert better.dropped["reason"].str.contains("duplicate").tolist() == [True]
    before, after = (undermap.predict(m, points=everywhere, target="value", quiet=True).scores for m in (model, better))
    assert after["rmse"] < 0.95 * before["rmse"]


def test_the_mask_says_where_to_dig_but_the_whole_region_counts(model):
    strip = zones_of(box(0, 40, 96, 56))
    masked = undermap.suggest(model, 8, mask=strip, spacing=150, quiet=True)
    inside = undermap.suggest(model, 8, region=strip, quiet=True)
    assert cells_of(masked.table)[1].min() > 40 and closest_pair(masked.table) >= 150
    assert masked.rmse > 1.03 * inside.rmse


def test_the_seed_alone_decides_and_a_longer_list_starts_with_the_shorter(model):
    short, long = (undermap.suggest(model, n, threads=threads, quiet=True).table for n, threads in ((4, 1), (9, 3)))
    pd.testing.assert_frame_equal(short, long[:4])


def test_candidates_keep_their_columns(model, field, eastern, tmp_path):
    listed = pd.concat([field.samples(50, 7), field.table(np.array([0])), eastern], ignore_index=True)
    listed = listed.assign(id=[f"{row:04d}" for row in listed.index], rank="mine")
    table = undermap.suggest(model, 6, tmp_path / "next.gpx", points=listed, quiet=True).table
    own = listed.set_index("id").loc[table["id"]]
    assert np.array_equal(own[["lon", "lat", "value"]], table[["lon", "lat", "value"]])
    assert (table["rank_input"] == "mine").all() and (table["id"] < "0050").all()
    waypoints = geopandas.read_file(tmp_path / "next.gpx", layer="waypoints")
    assert waypoints["name"].tolist() == list("123456") and np.allclose(waypoints.geometry.x, table["lon"])


def test_tables_with_their_own_embeddings_need_no_source(data):
    population = pd.read_csv(data / "embeddings" / "conus_points_modelled_soil.csv")[:800]
    west, rest = population[population["lon"] < -112], population[population["lon"] >= -112]
    model = undermap.fit(west, "ph_x10", region=population[["lon", "lat"]], quiet=True)
    among, over = (undermap.suggest(model, 10, quiet=True, **{name: rest}).table for name in ("points", "region"))
    pd.testing.assert_frame_equal(among, over)
    assert among["lon"].max() > -90 and set(population) < set(among)
    assert undermap.suggest(model, 5, points=rest, region="-100,20,-60,50", quiet=True).table["lon"].min() > -100
    assert len(undermap.suggest(n=7, points=rest, quiet=True).table) == 7


def test_a_first_survey_covers_the_ground_and_the_embeddings(field, cli, tmp_path):
    cli("suggest", "--embeddings", field.embeddings, "-n", 16, "--out", tmp_path / "first.gpkg")
    everywhere = undermap.sample(field.samples(600), embeddings=field.embeddings, quiet=True).table
    chosen = undermap.sample(tmp_path / "first.gpkg", embeddings=field.embeddings, quiet=True).table
    for columns in (["lon", "lat"], everywhere.filter(regex=r"^A\d\d$").columns):

        def gap(survey, columns=columns):
            return (
                np.linalg.norm(everywhere[columns].to_numpy()[:, None] - survey[columns].to_numpy(), axis=2)
                .min(1)
                .mean()
            )

        assert gap(chosen) < np.quantile([gap(everywhere.sample(16, random_state=seed)) for seed in range(30)], 0.2)


def test_a_first_survey_from_the_archive_states_its_download(data, public_archive, capsys):
    patch = standard_patches(data)["corner"]
    region = geopandas.GeoSeries.from_xy([patch.west + 1500], [patch.south + 2000], crs=patch.epsg).buffer(600)
    table = undermap.suggest(n=5, region=region).table
    assert "to download" in capsys.readouterr().err
    assert geopandas.GeoSeries.from_xy(table["lon"], table["lat"], crs=4326).to_crs(patch.epsg).within(region[0]).all()


def test_an_audit_sample_is_scored_with_its_weights(model, field, tmp_path):
    undermap.suggest(model, 60, tmp_path / "audit.csv", audit=True, quiet=True)
    measured = field.measure(pd.read_csv(tmp_path / "audit.csv"))
    result = undermap.predict(model, points=measured, target="value", quiet=True)
    errors = result.table["prediction"] - result.table["value"]
    assert result.scores["design"] == "stratified" and measured["weight"].nunique() > 1
    assert result.scores["bias"] == pytest.approx(measured["weight"] @ errors)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"n": 0}, "-n is"),
        ({"n": 5, "spacing": -1}, "--spacing is"),
        ({"n": 5, "spacing": 2000}, "Only 1 of the 5"),
        ({"n": 5, "spacing": 20, "audit": True}, "known chance"),
        ({"n": 5, "depths": "10"}, "knows about depth"),
        ({"n": 5, "mask": zones_of(box(2, 2, 9, 9))}, "no ground"),
        ({"n": 5, "model": None}, "say where"),
    ],
)
def test_what_cannot_be_done_is_refused(model, keywords, message):
    with pytest.raises(InputError, match=message):
        undermap.suggest(**{"model": model, "quiet": True} | keywords)
