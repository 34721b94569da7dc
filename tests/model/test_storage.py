import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import undermap
from tests.model.guards.write import LAND
from tests.worlds import survey, write_raster
from undermap import load_model
from undermap.learners.kriging.process import fit_process
from undermap.model import schema
from undermap.model.entries import ANY_OTHER, Tagged
from undermap.model.storage import fingerprint, save_model


@pytest.mark.parametrize("kind", ["kriging", "approximate", "forest", "boosted", "network", "linear"])
def test_a_stored_model_predicts_as_it_did(kind, tmp_path, monkeypatch):
    if kind == "approximate":
        monkeypatch.setitem(fit_process.__kwdefaults__, "exact_rows", 10)
    rng = np.random.default_rng(0)
    table = survey(60).assign(
        depth=rng.uniform(1, 50, 60), rock=rng.choice(["a", "b"], 60), aspect=rng.uniform(0, 360, 60)
    )
    options = {"depth": "depth", "categorical": "rock", "covariates": "aspect", "cv": "random", "quiet": True}
    model = undermap.fit(table, "y", learner=kind.replace("approximate", "kriging"), **options).model
    save_model(model, tmp_path / "model.undermap")
    assert fingerprint(load_model(tmp_path)) == fingerprint(model)
    if kind not in ("kriging", "approximate"):
        assert load_model(tmp_path).estimator.learner.n_features_in_ == 69
    before, after = (undermap.predict(source, points=table, quiet=True).table for source in (model, tmp_path))
    pd.testing.assert_frame_equal(before, after)


def test_a_model_from_a_tables_own_two_scales_records_them(tmp_path):
    options = {"scale": "500,1500", "quiet": True}
    table = undermap.sample(LAND.samples(40), embeddings=LAND.write(tmp_path / "whole.tif"), **options).table
    part = write_raster(tmp_path / "part.tif", LAND.codes[:, :, :13], LAND.transform, nodata=-128)
    fitted = undermap.fit(table, "y", tmp_path, embeddings=part, **options)
    assert (len(fitted.cv), load_model(tmp_path).recipe.scales) == (40, [500, 1500])
    predicted = undermap.predict(tmp_path, points=table, quiet=True).table["prediction"]
    assert np.corrcoef(predicted, table["y"])[0, 1] > 0.95


def test_options_of_other_types_than_the_file_holds_are_stored_in_its_types(tmp_path):
    undermap.fit(survey(20), "y", tmp_path, units=1, seed=True, level=np.float32(0.75), quiet=True)
    metrics = load_model(tmp_path).metrics
    assert (metrics["units"], metrics["seed"], metrics["level"]) == ("1", 1, 0.75)


@pytest.mark.parametrize("scale", [0, -10, "inf"])
def test_a_scale_that_no_model_can_have_is_refused_in_the_table(scale):
    with pytest.raises(undermap.InputError, match="embedding_scale should be such as 10"):
        undermap.fit(survey(20).assign(embedding_source="archive", embedding_scale=scale), "y", quiet=True)


def test_a_model_that_could_not_be_opened_is_never_saved(mapped, tmp_path):
    model = mapped.result.model
    with pytest.raises(AssertionError, match=r"A fault in undermap.*unknown entry 'new'"):
        save_model(replace(model, method=replace(model.method, parameters={"new": 1})), tmp_path / "model.undermap")
    assert not any(tmp_path.iterdir())


def test_the_manual_names_every_entry():
    def keys(kind):
        if isinstance(kind, Tagged):
            kind = list(kind.variants.values())
        if isinstance(kind, dict):
            return kind.keys() | keys(list(kind.values()))
        return set().union(*map(keys, kind)) if isinstance(kind, list | tuple) else set()

    page = (Path(__file__).parents[2] / "docs" / "model-file.md").read_text()
    named = {part for code in re.findall(r"`([^`\n]+)`", page) for part in code.split(".")}
    assert len(keys(schema.MODELS)) > 100
    assert keys(schema.MODELS) - schema.MODELS.keys() - named == {ANY_OTHER}
