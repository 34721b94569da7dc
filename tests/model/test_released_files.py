"""A model file of any release opens whole, and predicts what it did."""

import io
import json
import re
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import undermap
from tests.model.guards.write import CASES, LAND, copy_model, options_for
from tests.worlds import read_layers
from undermap.model.schema import FORMAT_VERSION
from undermap.model.storage import save_model

GUARDS = Path(__file__).with_name("guards")
RELEASED = sorted(GUARDS.glob("format_*/*.undermap"))
LATEST = GUARDS / f"format_{FORMAT_VERSION}"


def each(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: f"{path.parent.name}-{path.stem}")


def as_saved_beside_its_sources(path, folder):
    """With the folder put back into the paths, as in a user's own file."""
    prefix = json.dumps(f"{path.parent}/")[:-1]
    named = r'("(?:source|path|dem|raster)": )"(\w+\.(?:tif|geojson))"'
    return copy_model(path, folder / path.name, lambda text: re.sub(named, lambda m: f'{m[1]}{prefix}{m[2]}"', text))


def contents(path):
    with zipfile.ZipFile(path) as archive:

        def with_arrays(entry):
            if "$array" not in entry:
                return entry
            array = np.load(io.BytesIO(archive.read(f"{entry['$array']}.npy")))
            return array.dtype.name, array.tolist()

        return json.loads(archive.read("model.json"), object_hook=with_arrays)["model"]


def assert_as_then(table):
    layers = [name.removeprefix("then_") for name in table if name.startswith("then_")]
    assert len(layers) >= 5
    for layer in layers:
        np.testing.assert_allclose(table[layer], table[f"then_{layer}"].astype(float), rtol=1e-4, err_msg=layer)


def test_every_format_has_its_guards():
    assert all(any(GUARDS.glob(f"format_{version}/*.undermap")) for version in range(1, FORMAT_VERSION + 1))
    assert CASES.keys() <= {path.stem for path in LATEST.glob("*.undermap")}


@each(RELEASED)
def test_it_predicts_what_it_did(path, tmp_path):
    model, points = as_saved_beside_its_sources(path, tmp_path), path.with_suffix(".csv")
    result = undermap.predict(model, points=points, **options_for(path.stem, path.parent))
    assert_as_then(result.table)
    assert result.model.metrics == contents(model)["metrics"]


@each(sorted(LATEST.glob("*.undermap")))
def test_nothing_is_lost_by_opening_and_saving_it(path, tmp_path):
    save_model(undermap.load_model(path), tmp_path / "again.undermap")
    assert contents(tmp_path / "again.undermap") == contents(path)


@each([path for path in RELEASED if path.stem in ("soc", "vs30", "temperature", "classes")])
def test_it_maps_suggests_and_summarizes(path, tmp_path):
    model, then = as_saved_beside_its_sources(path, tmp_path), pd.read_csv(path.with_suffix(".csv")).iloc[1]
    options = {"quiet": True} | ({"depths": then["depth_m"]} if "depth_m" in then else {})
    mapped = undermap.predict(model, tmp_path / "map.tif", like=path.with_name("embeddings.tif"), **options)
    prediction = read_layers(mapped.files[0])["prediction"]
    assert LAND.cells(np.array([12]), np.array([9]))["lon"][0] == pytest.approx(then["lon"])
    assert prediction[12, 9] == pytest.approx(then["then_prediction"], rel=2e-3)
    zones = undermap.summarize(model, path.with_name("geology.geojson"), **options).table
    # Under the Vs30 preset a map shows medians, which lie a little below the means.
    assert zones["mean"][1] == pytest.approx(np.nanmean(prediction[10:]), rel=0.02)
    assert (np.diff(undermap.suggest(model, 3, **options).table["expected_gain"], prepend=0) > 0).all()


def test_a_model_that_was_saved_without_its_two_scales_opens(tmp_path):
    """Format 1 has such files, from a table's own embeddings where the source covered too few of its rows."""

    def without_scales(text):
        document = json.loads(text)
        document["model"]["recipe"] |= {"source": None, "scales": [], "routes": []}
        return json.dumps(document)

    path = GUARDS / "format_1" / "classes.undermap"
    model = copy_model(as_saved_beside_its_sources(path, tmp_path), tmp_path / "model.undermap", without_scales)
    options = {"points": path.with_suffix(".csv"), "embeddings": path.with_name("embeddings.tif"), "quiet": True}
    assert_as_then(undermap.predict(model, scale="500,1500", **options).table)
    with pytest.raises(undermap.InputError, match=r"at 2 scale.*--scale"):
        undermap.predict(model, **options)
