import json

import pytest

import undermap
from tests.replicas.archive import build_archive, services, standard_patches
from tests.replicas.layout import FILES
from tests.replicas.server import Server
from undermap.sources.archive.source import ArchiveSource

ARCHIVE_CHECKS = ("Archive", "Archive, second host", "Archive mosaic")


@pytest.fixture(autouse=True)
def signed_out(monkeypatch, tmp_path):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS", raising=False)


@pytest.fixture
def archive_only(monkeypatch):
    monkeypatch.setattr("undermap.commands.doctor.FAMILIES", {})
    monkeypatch.setattr("undermap.commands.doctor.check_census", lambda: "not tried")


def statuses():
    return {check.service: check.status for check in undermap.doctor().checks}


def test_offline_every_service_fails_with_advice(cli):
    report = json.loads(cli("doctor", "--json", status=1).stdout)
    checks = {check["service"]: check for check in report["checks"]}
    assert not report["ok"]
    assert not report["embeddings_reachable"]
    assert {"undermap", "Python", "system", "GDAL", "PROJ", "numpy", "obstore"} <= report["versions"].keys()
    assert checks.pop("Cache")["status"] == "ok"
    assert checks.pop("Earth Engine")["status"] == "not set up"
    assert {*ARCHIVE_CHECKS, "Copernicus DEM"} <= checks.keys()
    assert all(check["status"] == "failed" and check["advice"] for check in checks.values())


def test_one_host_of_embeddings_is_enough_to_exit_with_0(cli, public_archive):
    assert f"undermap {undermap.__version__}, Python 3." in cli("doctor").stdout


def test_the_mosaic_alone_is_not_enough_and_a_crash_hides_nothing(public_archive, archive_only, monkeypatch):
    public_archive.route = lambda request: (404, b"") if FILES in request.path else None
    monkeypatch.setattr("undermap.commands.doctor.check_census", lambda: 1 / 0)
    monkeypatch.setenv("HTTPS_PROXY", "http://me:secret@127.0.0.1:9")
    diagnosis = undermap.doctor()
    assert {check.service: check.status for check in diagnosis.checks}["Archive mosaic"] == "ok"
    assert diagnosis.exit_status == 1
    assert all(words in diagnosis.summary() for words in ("No source of embeddings", "ZeroDivisionError", "GDAL 3."))
    assert "secret" not in json.dumps(diagnosis.to_json())


def test_the_cache_does_not_hide_a_host_that_has_gone(public_archive, archive_only, monkeypatch):
    monkeypatch.setenv("UNDERMAP_ARCHIVE_FALLBACK", f"{public_archive.url}/{FILES}")
    diagnosis = undermap.doctor()
    assert diagnosis.ok
    assert "years 2023 to 2024; the known pixel matches" in diagnosis.summary()
    public_archive.route = lambda request: (503, b"")
    assert {statuses()[name] for name in ARCHIVE_CHECKS} == {"failed"}


def test_changed_data_fails_and_new_years_are_learnt(data, archive_only, monkeypatch, tmp_path):
    known = standard_patches(data)["known"]
    with Server(build_archive(tmp_path / "old", [known])) as server:
        for name, url in services(server.url).items():
            monkeypatch.setenv(name, url)
        assert ArchiveSource(10).years() == [2024]
        server.folder = build_archive(tmp_path / "new", [known._replace(codes=-known.codes), known._replace(year=2025)])
        found = statuses()
    assert found["Archive"] == found["Archive mosaic"] == "failed"
    assert ArchiveSource(10).years() == [2024, 2025]
