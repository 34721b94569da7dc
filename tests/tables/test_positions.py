import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely

from undermap.core.errors import InputError


def places(lon, lat, names=("lon", "lat")):
    return pd.DataFrame(dict(zip(names, (lon, lat), strict=True)))


@pytest.mark.parametrize(
    ("lon", "lat"),
    [
        ("147°15'36\"E", "34°30'18\"S"),
        ("E 147° 15.6′", "S 34° 30.3′"),
        ("147 15 36", "-34 30 18"),
        ("147:15:36 E", "34:30:18,0 S"),
        ("147º15’36”", "-34º30’18”"),
        ("147d15m36sE", "34d30m18sS"),
        ("147.26E", "34.505S"),
        ("147,26°", "34,505° S"),
    ],
)
def test_angles_in_any_notation(read, lon, lat):
    samples = read(places([lon], [lat]).to_csv(index=False))
    assert (samples.lon[0], samples.lat[0]) == pytest.approx((147.26, -34.505))


def test_the_sign_of_zero_degrees_and_a_hemisphere_in_the_header_count(read):
    assert read(places(["-0 30 0"], ["51 0 0"])).lon[0] == -0.5
    assert read(places([105.5], [40.0], ("Longitude (W)", "Latitude (N)"))).lon[0] == -105.5


def test_longitudes_to_360_are_wrapped(read):
    assert list(read(places([350.5, 179.0], [10.0, 10.0])).lon) == [-9.5, 179]


def test_unusable_positions_are_listed(read):
    samples = read(places([10, 0, -999, None, 11, 12, 13, 14], [50, 0, -999, 50, 500, 51, 52, 53]))
    assert samples.dropped == {
        1: "the position is (0, 0)",
        2: "the position is a missing-value code",
        3: "no position",
        4: "the position is not on the globe",
    }


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (places([-34.1, -34.2], [147.1, 147.2]), {}, "swapped.*--x lat --y lon"),
        (places([147.1, 147.3, -34.2], [-34.1, -34.3, 147.2]), {}, "row 3.*swapped"),
        (places(["34°30'S"], ["47°15'E"]), {}, "swapped"),
        (places([418085], [4423685], ("Easting", "Northing")), {}, "not degrees.*--crs"),
        (places([41.5], [44.5], ("Easting", "Northing")), {}, "--crs"),
        (places([10.5], [50.5]), {"crs": "EPSG:32632"}, "look like degrees"),
        (places([10.5], [50.5]), {"crs": "UTM"}, "not a known"),
        (places([10.5], [50.5], "ab"), {}, "--x and --y"),
    ],
)
def test_doubtful_positions_stop_the_run(read, frame, options, message):
    with pytest.raises(InputError, match=message):
        read(frame, **options)


def test_projected_coordinates(read):
    samples = read(places([418085], [4423685], "XY"), crs="epsg:32613")
    assert (samples.lon[0], samples.lat[0]) == pytest.approx((-105.959068, 39.959343), abs=1e-6)
    assert samples.coordinate_step == 1


def test_rounding_is_estimated(read):
    lon, lat = np.random.default_rng(0).uniform(10, 20, (2, 50))
    assert read(places(lon.round(2), lat.round(2))).coordinate_step == pytest.approx(1112, abs=1)
    assert read(places((lon * 60).round() / 60, (lat * 60).round() / 60)).coordinate_step == pytest.approx(1853, abs=1)
    assert read(places(lon, lat)).coordinate_step == 0


def test_shapes_stand_at_their_middle(read):
    shapes = [shapely.box(10, 50, 12, 52), None, shapely.Point(3, 4, 5)]
    for source in (gpd.GeoDataFrame(geometry=shapes, crs=4326), pd.DataFrame({"WKT": shapely.to_wkt(shapes)})):
        samples = read(source)
        assert (list(samples.lon), list(samples.lat), samples.dropped) == ([11, 3], [51, 4], {1: "no position"})


def test_an_earth_engine_export_with_positions_only_in_geo(read, data):
    frame = pd.read_csv(data / "embeddings" / "ee_export_iowa.csv").head(50)
    samples = read(frame.drop(columns=["longitude", "latitude"]).to_csv(index=False, sep=";"))
    np.testing.assert_allclose(np.c_[samples.lon, samples.lat], frame[["longitude", "latitude"]], atol=1e-4)
