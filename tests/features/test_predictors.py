"""Samples and map see a predictor the same way."""

import numpy as np
import pandas as pd
import pytest
from affine import Affine

import undermap
from tests.worlds import ORIGIN, Landscape, read_layers, survey, write_raster
from undermap import InputError


def test_covariates_and_classes_from_rasters_reach_the_map(mapped, tmp_path):
    rng = np.random.default_rng(0)
    rain, rock = rng.normal(size=(1, 60, 80)).astype(np.float32), rng.choice([10, 20, 30], (1, 60, 80)).astype(np.uint8)
    rock[0, 0, 40] = 77
    effect = 2 * rain[0] + 4 * (rock[0] == 20)
    samples = mapped.landscape.samples(120)
    samples["y"] += effect[samples["r"], samples["c"]]
    files = {
        "covariates": write_raster(tmp_path / "rain.tif", rain),
        "categorical": write_raster(tmp_path / "rock.tif", rock),
    }
    undermap.make_map(samples, "y", tmp_path, embeddings=mapped.raster, quiet=True, **files)
    layers = read_layers(tmp_path / "map.tif")
    assert np.nanstd(layers["prediction"] - mapped.landscape.truth - effect) < 0.6
    assert layers["applicable"][0, 40] == 0, "no sample lies on this rock"


def test_a_column_covariate_needs_a_raster_to_be_mapped(mapped, tmp_path):
    model = undermap.fit(mapped.samples, "y", embeddings=mapped.raster, covariates="c", quiet=True)
    with pytest.raises(InputError, match=r"c=FILE\.tif"):
        undermap.predict(model, tmp_path / "map.tif")
    columns = write_raster(tmp_path / "columns.tif", np.mgrid[:1, :60, :80][2].astype(np.float32))
    undermap.predict(model, tmp_path / "map.tif", covariates=f"c={columns}", quiet=True)
    at_points = undermap.predict(model, points=mapped.samples, quiet=True).table
    on_map = read_layers(tmp_path / "map.tif")["prediction"][mapped.samples["r"], mapped.samples["c"]]
    np.testing.assert_allclose(on_map, at_points["prediction"], atol=2e-3)


def test_a_model_is_never_mapped_from_other_embeddings_than_it_learnt_from(mapped, tmp_path):
    out, other = tmp_path / "map.tif", Landscape(seed=5).write(tmp_path / "other.tif")
    own = undermap.fit(mapped.landscape.samples(with_embeddings=True), "y", quiet=True)
    with pytest.raises(InputError, match="table's own embeddings"):
        undermap.predict(own, out)
    for model in (own, mapped.run):
        with pytest.raises(InputError, match="differ from the samples' own"):
            undermap.predict(model, out, embeddings=other)
    coarse = Landscape(transform=ORIGIN @ Affine.scale(100)).write(tmp_path / "coarse.tif")
    with pytest.raises(InputError, match="its map would be wrong"):
        undermap.predict(mapped.run, out, embeddings=coarse)
    assert undermap.predict(own, out, embeddings=mapped.raster, quiet=True).files == [out]


def test_map_reads_a_tables_embeddings_afresh(mapped, tmp_path):
    stale = pd.concat([mapped.samples, survey(60).filter(regex="^A")], axis=1)
    undermap.make_map(stale, "y", tmp_path, embeddings=mapped.raster, quiet=True)
    assert (tmp_path / "map.tif").read_bytes() == (mapped.run / "map.tif").read_bytes()


def test_swapped_coordinates_are_caught_by_the_embeddings(tmp_path):
    land = Landscape(crs="EPSG:32633")
    swapped = land.samples().rename(columns={"lon": "lat", "lat": "lon"})
    with pytest.raises(InputError, match="swapped"):
        undermap.fit(swapped, "y", embeddings=land.write(tmp_path / "e.tif"))
