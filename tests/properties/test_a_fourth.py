"""A property that the package has never heard of, in one file: the depth of peat, on simulated ground."""

from dataclasses import dataclass

import numpy as np
import pytest

import undermap
from tests.worlds import read_layers
from undermap.mapping.geotiff import MapFile
from undermap.mapping.products import Layers
from undermap.properties import PROPERTIES
from undermap.properties.base import Property
from undermap.report.page import Section
from undermap.tables.measurements import converted, target_column, with_target, within
from undermap.tables.units import Unit, Units, row_units
from undermap.validation.assessment import RuleOfThumb

THICKNESS = Units((Unit("cm", "cm"), Unit("m", "m", 100.0)), "--units")
DEEP = 500.0


@dataclass(frozen=True)
class WithDeepPeat:
    layers: Layers
    suffixes = ("", "_deep")

    def files(self, model):
        return [*self.layers.files(model), MapFile("_deep", {"chance": ""})]

    def compute(self, model, values, xyz):
        return [*self.layers.compute(model, values, xyz), [1 - model.predict(values, xyz).probability_below(DEEP)]]


class Peat(Property):
    name, label = "peat", "Peat depth"
    transform, statistic = "log", "median"

    def units(self):
        return THICKNESS

    def read(self, samples, target, options):
        column = target_column(samples, target, "peat(cm|m)", alias=self.name)
        samples = with_target(samples, column, options)
        return within(converted(samples, row_units(samples, column, THICKNESS, options.units, None), "cm"), 1, 2000)

    def rule_of_thumb(self, overlay, options):
        return RuleOfThumb("fixed_depth", "A fixed depth", "bog", "nothing", np.full(len(overlay.samples), DEEP))

    def product(self, level, sampled_depths, options):
        return WithDeepPeat(super().product(level, sampled_depths, options))

    def sections(self, fit, previews):
        return [Section("Deep peat", [f"{np.mean(fit.samples.target > DEEP):.0%} of the cores are deep."], [])]


def test_it_is_read_mapped_reported_and_stored(mapped, tmp_path, monkeypatch):
    cores = mapped.samples[["lon", "lat"]].assign(peat_m=mapped.samples["y"] / 2)
    cores.loc[0, "peat_m"] = 400
    options = {"embeddings": mapped.raster, "quiet": True}
    with monkeypatch.context() as patch:
        patch.setitem(PROPERTIES, "peat", Peat())
        result = undermap.make_map(cores, out=tmp_path, property="peat", **options)
        again = undermap.predict(tmp_path, tmp_path / "again.tif", quiet=True)
        compared = undermap.compare(cores, property="peat", learner="linear", features="embeddings", **options)

    depth, chance = read_layers(result.maps[0])["prediction"], read_layers(tmp_path / "map_deep.tif")["chance"]
    truth = 50 * mapped.landscape.truth
    assert np.nanmean(np.abs(depth - truth)) < 0.3 * truth.std()
    assert np.nanmean(chance[truth > 1.1 * DEEP]) > 0.9 > 0.1 > np.nanmean(chance[truth < 0.9 * DEEP])
    assert [path.read_bytes() for path in again.files] == [path.read_bytes() for path in result.maps]
    assert result.dropped["reason"].tolist() == ["impossible value: outside 1 to 2000 cm"]
    fixed = np.sqrt(np.mean((100 * cores["peat_m"][1:] - DEEP) ** 2))
    assert undermap.load_model(tmp_path).metrics["baselines"]["fixed_depth"]["rmse"] == pytest.approx(fixed)
    assert compared.table.set_index("features")["rmse"]["fixed depth (bog)"].tolist() == pytest.approx([fixed] * 2)
    page = (tmp_path / "report.html").read_text()
    assert all(text in page for text in ("Peat depth", "<h2>Deep peat</h2>", "A fixed depth"))
    with pytest.raises(undermap.InputError, match="peat"):
        undermap.predict(tmp_path, tmp_path / "unknown.tif", quiet=True)
