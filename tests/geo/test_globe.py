import pytest

from undermap.geo.globe import utm_crs


@pytest.mark.parametrize(
    ("lon", "lat", "epsg"), [(-105.96, 40, 32613), (-90, 0, 32616), (179.9, -17, 32760), (180.1, -17, 32701)]
)
def test_utm_zones_start_at_their_western_edge_and_wrap(lon, lat, epsg):
    assert utm_crs(lon, lat) == f"EPSG:{epsg}"
