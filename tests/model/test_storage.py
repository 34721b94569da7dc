import io
import json
import pickle
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import undermap
from tests.worlds import survey
from undermap import InputError, load_model
from undermap.model import estimator
from undermap.model.model import LAYERS
from undermap.model.storage import fingerprint, save_model


@pytest.fixture(scope="module")
def members(mapped):
    with zipfile.ZipFile(mapped.run / "model.undermap") as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def packed(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


@pytest.mark.parametrize("kind", ["kriging", "approximate", "forest", "linear"])
def test_a_stored_model_predicts_as_it_did(kind, tmp_path, monkeypatch):
    if kind == "approximate":
        monkeypatch.setitem(estimator.fit_process.__kwdefaults__, "exact_rows", 10)
    rng = np.random.default_rng(0)
    table = survey(60).assign(
        depth=rng.uniform(1, 50, 60), rock=rng.choice(["a", "b"], 60), aspect=rng.uniform(0, 360, 60)
    )
    options = {"depth": "depth", "categorical": "rock", "covariates": "aspect", "cv": "random", "quiet": True}
    model = undermap.fit(table, "y", learner=kind.replace("approximate", "kriging"), **options).model
    save_model(model, tmp_path / "model.undermap")
    assert fingerprint(load_model(tmp_path)) == fingerprint(model)
    before, after = (undermap.predict(source, points=table, quiet=True).table for source in (model, tmp_path))
    pd.testing.assert_frame_equal(before, after)


def test_a_pickle_inside_is_not_run(members, tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    (tmp_path / "plain.undermap").write_bytes(pickle.dumps(Touch()))
    for path in (tmp_path / "plain.undermap", packed(tmp_path / "m", members | {"0.npy": npy(np.array([Touch()]))})):
        with pytest.raises(InputError, match="damaged"):
            load_model(path)
    assert not (tmp_path / "ran").exists()


def test_a_newer_format_asks_for_an_upgrade(members, tmp_path):
    with pytest.raises(InputError, match=r"version 99.*Upgrade"):
        load_model(packed(tmp_path / "m", members | {"model.json": json.dumps({"format_version": 99})}))


def test_a_file_that_unpacks_to_far_more_than_its_size_is_refused(members, tmp_path):
    with pytest.raises(InputError, match="would unpack"):
        load_model(packed(tmp_path / "m", members | {"0.npy": bytes(20_000_000)}))


def test_a_model_cannot_choose_a_host_to_contact(members, tmp_path):
    document = json.loads(members["model.json"])
    document["model"]["recipe"]["source"] = "http://127.0.0.2:9/annual"
    with pytest.raises(InputError, match="give it as --embeddings"):
        undermap.predict(packed(tmp_path / "m", members | {"model.json": json.dumps(document)}), tmp_path / "map.tif")


@given(st.floats(0, 1, exclude_max=True), st.booleans())
def test_damaged_bytes_are_refused_or_harmless(mapped, tmp_path_factory, where, cut):
    content = bytearray((mapped.run / "model.undermap").read_bytes())
    content[int(where * len(content))] ^= 0x55
    path = tmp_path_factory.getbasetemp() / "damaged.undermap"
    path.write_bytes(content[: int(where * len(content))] if cut else content)
    with suppress(InputError):
        assert fingerprint(load_model(path)) == fingerprint(mapped.result.model)


def test_every_array_of_the_wrong_shape_or_with_nan_is_refused(members, tmp_path):
    for name in members.keys() - {"model.json"}:
        array = np.load(io.BytesIO(members[name]))
        for wrong in [array[None], *([array * np.nan] if array.size else [])]:
            with pytest.raises(InputError, match="damaged"):
                load_model(packed(tmp_path / "m", members | {name: npy(wrong)}))


@settings(max_examples=120)
@given(st.data(), st.sampled_from([None, -1, 1e300, "text", [], {}, {"$array": 0}]))
def test_any_altered_entry_is_refused_or_still_predicts(mapped, members, tmp_path_factory, data, value):
    document = json.loads(members["model.json"])
    parent, key = document, "model"
    while isinstance(parent[key], dict) and parent[key] and (key == "model" or data.draw(st.integers(0, 5))):
        parent, key = parent[key], data.draw(st.sampled_from(sorted(parent[key])))
    parent[key] = value
    path = packed(tmp_path_factory.getbasetemp() / "altered.undermap", members | {"model.json": json.dumps(document)})
    with suppress(InputError):
        result = undermap.predict(path, points=mapped.samples, quiet=True)
        assert np.isfinite(result.table["prediction"]).all()
        assert "RMSE" in result.summary()


def test_a_file_of_format_1_predicts_what_it_did_when_it_was_written():
    folder = Path(__file__).parent
    table = undermap.predict(
        folder / "format_1.undermap", points=pd.read_csv(folder / "format_1.csv"), quiet=True
    ).table
    for layer in LAYERS:
        np.testing.assert_allclose(table[layer], table[f"then_{layer}"], rtol=1e-4)
