import pickle
import random
import time
from types import SimpleNamespace

import pytest

from tests.replicas.server import FAULTS, Server
from undermap.core.errors import InputError, ServiceError
from undermap.sources.keeping import checked
from undermap.sources.remote import NotFoundError, Remote

CONTENT = random.Random(0).randbytes(5000)


@pytest.fixture
def server(tmp_path):
    (tmp_path / "a b").mkdir()
    (tmp_path / "a b" / "file").write_bytes(CONTENT)
    with Server(tmp_path) as running:
        yield running


@pytest.mark.parametrize(("start", "end"), [(0, None), (7, None), (10, 20), (4990, 9000), (-16, None), (-9000, None)])
def test_ranges_match_slices(server, start, end):
    for root in (server.url + "/", str(server.folder)):
        remote = pickle.loads(pickle.dumps(Remote(root)))
        assert remote.read_with_size("a b/file", start, end) == (CONTENT[start:end], len(CONTENT))


@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_is_retried_and_then_reported(server, fault, monkeypatch):
    monkeypatch.setenv("UNDERMAP_TIMEOUT", "0.3")
    server.faults, server.fault_rate = (fault,), 0.3
    assert all(Remote(server.url).read("a b/file", start) == CONTENT[start:] for start in range(5))
    assert server.faults_made[fault]
    server.fault_rate = 1
    with pytest.raises(ServiceError, match="Could not read") as caught:
        Remote(server.url, attempts=2).read("a b/file")
    assert not isinstance(caught.value, NotFoundError)
    assert "\n" not in str(caught.value)


def test_a_missing_file_is_told_apart_and_asked_for_once(server):
    for root in (server.url, str(server.folder), str(server.folder / "nowhere")):
        with pytest.raises(NotFoundError):
            Remote(root).read("absent")
    assert server.requests == 1


@pytest.mark.parametrize("status", ["403", "500"])
def test_a_token_is_sent_but_never_shown(server, status):
    server.faults, server.fault_rate = (status,), 1
    with pytest.raises(ServiceError, match=status) as caught:
        Remote(server.url + "?sig=secret", attempts=1).read("a b/file")
    assert "secret" not in str(caught.value)
    assert server.log[0].query == "sig=secret"
    assert server.log[0].headers["user-agent"].startswith("undermap/")


def test_a_cached_read_is_made_once(server):
    assert [checked("file", lambda _: Remote(server.url).read_cached("a b/file", 5, 9)) for _ in range(2)] == [
        CONTENT[5:9]
    ] * 2
    assert server.requests == 1


def test_a_slow_transfer_that_breaks_is_tried_again_however_long_it_took(server, monkeypatch):
    """Each attempt outlasts the timeout, and seems to the retry loop to take hours."""
    monkeypatch.setenv("UNDERMAP_TIMEOUT", "0.5")
    monkeypatch.setattr("tenacity.time", SimpleNamespace(monotonic=lambda: 1e4 * time.monotonic()))
    server.pace, server.faults, server.fault_rate = 0.2, ("cut",), 1
    server.route = lambda request: setattr(server, "fault_rate", 0)
    assert Remote(server.url).read("a b/file") == CONTENT
    assert server.requests == 2


def test_a_malformed_url_is_the_users_to_mend():
    with pytest.raises(InputError, match="not a valid URL"):
        Remote("http://127.0.0.1:port/archive").read("file")
