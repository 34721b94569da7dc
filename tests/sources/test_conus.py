import numpy as np
import pytest

from tests.replicas.server import Server
from undermap import ServiceError
from undermap.sources.conus import STATES, check_census
from undermap.sources.regions import open_region

INSIDE = {"Denver": (-105, 39.7), "Miami": (-80.3, 25.8), "Caribou": (-68.0, 46.9), "Forks": (-124.4, 47.95)}
OUTSIDE = {"Anchorage": (-149.9, 61.2), "San Juan": (-66.1, 18.4), "Toronto": (-79.4, 43.7), "Gulf": (-90, 27)}


def test_the_outline_is_downloaded_once_and_a_wrong_reply_is_not_kept(data, tmp_path, monkeypatch):
    file = tmp_path / STATES
    file.parent.mkdir(parents=True)
    file.write_text("<html>Sign in to use this network</html>")
    with Server(tmp_path) as server:
        monkeypatch.setenv("UNDERMAP_CENSUS", server.url)
        with pytest.raises(ServiceError, match=r"not a file of boundaries.*outline of your own"):
            open_region("conus")
        file.write_bytes((data / "boundaries" / "us_states.zip").read_bytes())
        assert "can be read" in check_census()
        server.reset()
        first, second = open_region("conus"), open_region("CONUS")
        assert server.requests == 1
    lon, lat = np.array([*INSIDE.values(), *OUTSIDE.values()]).T
    assert second.contains(lon, lat).tolist() == [True] * 4 + [False] * 4
    assert first.spread.square_metres == pytest.approx(7.8e12, rel=0.03)
