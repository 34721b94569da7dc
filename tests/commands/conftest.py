import pytest

from tests.replicas.archive import services, standard_archive
from tests.replicas.server import Server


@pytest.fixture
def public_archive(data, tmp_path_factory, monkeypatch):
    """The server of a replica that stands in for the public archive."""
    with Server(standard_archive(data, tmp_path_factory), stall=0.05) as server:
        for variable, url in services(server.url).items():
            monkeypatch.setenv(variable, url)
        yield server
