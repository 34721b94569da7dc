"""Damage gets one clear message, and nothing else is called damage."""

import errno
import io
import json
import os
import pickle
import zipfile
from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import pytest

import undermap
from undermap import InputError, load_model
from undermap.features.predictors import Values
from undermap.learners.kriging.process import Process
from undermap.model import conversion, storage
from undermap.model.model import Model
from undermap.model.schema import FORMAT_VERSION
from undermap.model.storage import fingerprint
from undermap.report.verdict import reminders
from undermap.validation.assessment import Assessment

GUARDS = Path(__file__).with_name("guards") / f"format_{FORMAT_VERSION}"
KINDS = ["kriging", "approximate", "forest", "boosted", "network", "linear", "classes", "depth"]
REMOVED = sentinel("REMOVED")


def members_of(name):
    with zipfile.ZipFile(max(GUARDS.parent.glob(f"format_*/{name}.undermap"))) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.fixture
def packed(tmp_path):
    def pack(members, compression=zipfile.ZIP_STORED):
        with zipfile.ZipFile(tmp_path / "model.undermap", "w", compression) as archive:
            for name, content in members.items():
                archive.writestr(name, content)
        return tmp_path / "model.undermap"

    return pack


def npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def altered(members, keys, value):
    document = json.loads(members["model.json"])
    parent = reduce(getitem, keys[:-1], document)
    if value is REMOVED:
        del parent[keys[-1]]
    else:
        parent[keys[-1]] = value
    return members | {"model.json": json.dumps(document)}


def entries(value, keys=()):
    """The keys that lead to each entry, however deep."""
    for key, entry in value.items() if isinstance(value, dict) else enumerate(value if isinstance(value, list) else ()):
        yield (*keys, key)
        yield from entries(entry, (*keys, key))


def opened(path):
    """The model, or None after one line that calls the file damaged."""
    try:
        return load_model(path)
    except InputError as error:
        (line,) = str(error).splitlines()
        assert line.startswith(f"{path} is damaged") and line.endswith("Fit the model again.") and "()" not in line
        return None


def test_a_pickle_inside_is_not_run(packed, tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    (tmp_path / "plain.undermap").write_bytes(pickle.dumps(Touch()))
    assert opened(tmp_path / "plain.undermap") is None
    assert opened(packed(members_of("kriging") | {"0.npy": npy(np.array([Touch()]))})) is None
    assert not (tmp_path / "ran").exists()


def test_a_newer_format_asks_for_an_upgrade(packed):
    with pytest.raises(InputError, match=r"version 99.*Upgrade"):
        load_model(packed({"model.json": json.dumps({"format_version": 99})}))


@pytest.mark.parametrize(
    "text",
    ["", "[]", "{}", '{"format_version": "1"}', '{"format_version": 0}', '{"format_version": 1}', "[" * 10**6, b"\xff"],
    ids=lambda text: repr(text[:24]),
)
def test_a_description_that_is_no_model_is_refused(packed, text):
    assert opened(packed({"model.json": text})) is None


def test_sizes_are_refused_before_they_take_memory(packed):
    members, header = members_of("kriging"), io.BytesIO()
    with pytest.raises(InputError, match="would unpack"):
        load_model(packed(members | {"0.npy": bytes(20_000_000)}, zipfile.ZIP_DEFLATED))
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (10**15,)})
    with pytest.raises(InputError, match="wrong size"):
        load_model(packed(members | {"0.npy": header.getvalue()}))


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_damaged_bytes_are_refused_or_harmless(packed, compression):
    path, rng = packed(members_of("linear"), compression), np.random.default_rng(0)
    content, intact, refused = path.read_bytes(), fingerprint(load_model(path)), 0
    # The zip's own directory, at the end, has no checksum.
    for place in [*rng.integers(len(content), size=200), *range(len(content) - 200, len(content))]:
        path.write_bytes(content[:place] + bytes([content[place] ^ rng.integers(1, 256)]) + content[place + 1 :])
        model = opened(path)
        assert model is None or fingerprint(model) == intact
        refused += model is None
        path.write_bytes(content[:place])
        assert opened(path) is None
    assert refused > 200


@pytest.mark.parametrize("kind", KINDS)
def test_every_array_that_is_absent_or_of_the_wrong_shape_or_type_or_with_nan_is_refused(packed, kind):
    members = members_of(kind)
    for name in members.keys() - {"model.json"}:
        array = np.load(io.BytesIO(members[name]))
        wrong = [array[None], array.astype(np.complex128), array.astype(str), *[array * np.nan] * bool(array.size)]
        for content in [
            *map(npy, wrong),
            members[name][:-1],
            b"text",
            members[name].replace(b"'descr'", b"[1,2,3]", 1),
        ]:
            assert opened(packed(members | {name: content})) is None, name
        assert opened(packed({other: members[other] for other in members.keys() - {name}})) is None


@pytest.mark.parametrize(
    ("kind", "keys", "change"),
    [
        ("forest", ("left",), lambda left: left * 0),
        ("forest", ("left",), lambda left: left + 10**6),
        ("forest", ("feature",), lambda feature: feature + 64),
        ("forest", ("roots",), lambda roots: roots[::-1]),
        ("forest", ("roots",), lambda roots: roots + 1),
        ("boosted", ("threshold",), np.negative),
        ("boosted", ("value",), lambda value: value[1:]),
        ("network", ("layers", 1, 0), lambda weights: weights[1:]),
        ("network", ("layers", 3, 1), lambda bias: np.tile(bias, 2)),
        ("network", ("deviations",), lambda deviations: deviations * 0),
        ("linear", ("coefficients",), lambda coefficients: coefficients[1:]),
        ("kriging", ("expansion", "weights"), lambda weights: weights[1:]),
        ("depth", ("expansion", "covariance", "covariate_lengths"), lambda lengths: lengths[1:]),
        ("approximate", ("local", "noise"), lambda noise: noise[1:]),
    ],
)
def test_a_learner_that_would_read_out_of_bounds_or_never_end_is_refused(packed, kind, keys, change):
    members = members_of(kind)
    learner = json.loads(members["model.json"])["model"]["estimator"]["learner"]
    name = f"{reduce(getitem, keys, learner.get('$regressor', learner))['$array']}.npy"
    assert opened(packed(members | {name: npy(change(np.load(io.BytesIO(members[name]))))})) is None


@pytest.mark.parametrize("kind", KINDS)
def test_any_altered_entry_is_refused_or_still_predicts(packed, kind):
    members, rng, still_open = members_of(kind), np.random.default_rng(KINDS.index(kind)), 0
    values = [None, -1, 0, 1e300, float("nan"), True, "text", [], {}, {"$array": 0}, REMOVED]
    for keys in entries(json.loads(members["model.json"])["model"], ("model",)):
        for choice in rng.choice(len(values), 2, replace=False):
            if model := opened(packed(altered(members, keys, values[choice]))):
                sites, n_covariates = model.training.sites, len(model.recipe.covariates)
                embeddings = np.tile(model.encoding.means[: sites.n_embedding], (len(sites), 1))
                at_samples = Values(embeddings, np.zeros((len(sites), n_covariates), np.float32))
                layers = model.predict(at_samples, sites.xyz, sites.depth).layers()
                assert np.isfinite(list(layers.values())).all(), (keys, values[choice])
                assert "expect to be off" in " ".join(reminders(model, None))
                still_open += 1
    assert still_open > 10


@pytest.mark.parametrize(
    ("keys", "value", "reason"),
    [
        (("trust", "region_distance"), "far", "model.trust.region_distance cannot be 'far'"),
        (("quantity", "stock"), REMOVED, "model.quantity.stock is missing"),
        (("recipe", "covariate_sources", 0, "kind"), [], r"covariate_sources\[0\].kind cannot be \[\]"),
        (("recipe", "covariate_sources", 0, "scale"), -1, "scale cannot be -1"),
        (("recipe", "covariate_sources", 0, "names"), [], "its covariates do not fit together"),
        (("method", "parameters", "two\nlines"), 1, r"unknown entry 'two\\nlines'"),
    ],
)
def test_the_message_names_the_entry(packed, keys, value, reason):
    with pytest.raises(InputError, match=reason):
        load_model(packed(altered(members_of("classes"), ("model", *keys), value)))


def test_a_model_cannot_choose_a_host_to_contact(packed, tmp_path):
    path = packed(altered(members_of("soc"), ("model", "recipe", "source"), "http://127.0.0.2:9/annual"))
    with pytest.raises(InputError, match="give it as --embeddings"):
        undermap.predict(path, tmp_path / "map.tif")


@pytest.mark.parametrize("fault", [ValueError, TypeError, KeyError, AttributeError, RuntimeError, MemoryError])
@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (Assessment, "__init__"),
        (Process, "evaluate"),
        (Model, "predict"),
        (storage, "check_consistent"),
        (np, "ndarray"),
    ],
)
def test_a_fault_of_ours_is_not_called_damage(owner, name, fault, monkeypatch):
    def fail(*arguments, **keywords):
        raise fault("ours")

    with monkeypatch.context() as patch, pytest.raises(fault, match="ours") as raised:
        patch.setattr(owner, name, fail)
        undermap.predict(load_model(GUARDS / "kriging.undermap"), points=GUARDS / "kriging.csv", quiet=True)
    assert not isinstance(raised.value, undermap.UndermapError)


def test_a_learner_that_cannot_be_imported_is_not_called_damage(monkeypatch):
    monkeypatch.setattr(conversion, "regressor_class", lambda name: __import__("a_library_that_is_absent"))
    with pytest.raises(ImportError):
        load_model(GUARDS / "forest.undermap")


def test_a_read_that_fails_at_any_point_is_not_called_damage(monkeypatch):
    content, reads = (GUARDS / "linear.undermap").read_bytes(), []

    class Disk(io.BytesIO):
        def read(self, *size):
            reads.append(size)
            if len(reads) == failing:
                raise OSError(errno.EIO, "the system's words")
            return super().read(*size)

    monkeypatch.setattr(Path, "open", lambda *_: Disk(content))
    failing = None
    load_model(GUARDS / "linear.undermap")
    assert len(reads) > 20
    for failing in range(1, len(reads) + 1):  # noqa: B007
        reads.clear()
        with pytest.raises(InputError, match="cannot be read: the system's words"):
            load_model(GUARDS / "linear.undermap")


def test_a_device_is_not_called_damage_and_a_callers_own_error_is_not_blamed(tmp_path):
    with pytest.raises(InputError, match="not an ordinary file"):
        load_model(os.devnull)
    try:
        (tmp_path / "model.undermap").read_bytes()
    except FileNotFoundError:
        (tmp_path / "model.undermap").write_text("text")
        assert opened(tmp_path / "model.undermap") is None
