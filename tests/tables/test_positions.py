import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely

from undermap.core.errors import InputError
from undermap.geo.globe import WGS84, reproject
from undermap.options import TableOptions
from undermap.tables.files import open_table
from undermap.tables.positions import locate
from undermap.tables.writing import with_columns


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


def position(samples):
    return pytest.approx((samples.lon[0], samples.lat[0]), abs=1e-5)


@pytest.mark.parametrize(
    "header",
    [
        "Lon_survey,Lat_survey",
        "Gen_long,Gen_lat",
        "LongDgr,LatDegr",
        "LONGDGR,LATDEGR",
        "long_EW,lat_NS",
        "plotlon,plotlat",
        "lon1,lat1",
        "S_Long,S_Lat",
        "lon_s,lat_s",
        "LONGDA94,LATGDA94",
        "Longitude (E/W),Latitude (N/S)",
        "Longitude (west negative),Latitude (south negative)",
        "Longitude (d m s),Latitude (d m s)",
        "Longitude (deg min sec),Latitude (deg min sec)",
        "Longitude (º),Latitude (º)",
        "Approx. longitude of pit,Latitude",
        "Epicentre Lon,Epicentre Lat",
        "X_WGS84,Y_WGS84",
        "lon,Latitude (degrees)",
        "lng,lats",
        "Longitude,Pit's latitude",
        "Longitude sur site,Latitude sur site",
        "site_x,site_y",
        "Długość geograficzna,Szerokość geograficzna",
    ],
)
def test_names_with_prefixes_and_suffixes(read, header):
    samples = read(f"{header},lon_error,lat_error,long_name,plate,v_x,v_y\n21.37,48.62,0.1,0.2,a,3,4,5\n")
    assert position(samples) == (21.37, 48.62)
    assert samples.reading().columns["position"] == f"{header.replace(',', ' and ')}, in degrees on WGS84"


@pytest.mark.parametrize("header", ["clay_x,clay_y", "lon_min,lat_min", "long_axis,lat_root", "E_mod,N_mod", "e,n"])
def test_names_that_only_resemble_coordinates(read, header):
    with pytest.raises(InputError, match="No coordinates"):
        read(f"{header}\n21.37,48.62\n")


@pytest.mark.parametrize(
    "text",
    [
        "W LONG (Deg),S LAT (Deg)\n64.26,31.505",
        "LongW,LatS\n64.26,31.505",
        "LONGW,LATS\n64.26,31.505",
        "Longitude °W,Latitude ºS\n64.26,31.505",
        "lon (degrees west),lat (degS)\n64.26,31.505\n-999,-999",
        "Longitude (W),Latitude (S)\n-64.26,-31.505",
        "Longitude (W),Latitude (S)\n64.26,31.505\n-64.3,-31.6",
        "Longitude (positive west),lat\n64.26,-31.505\n-3.1,50.1",
        "Longitud Oeste,Latitud Sur\n64.26,31.505",
        "Longitud (O),Latitud (S)\n64.26,31.505",
        "lon,lat\n°W,degrees_south\n64.26,31.505\n64.3,31.6",
        "lon,lat\n64.26w,31.505s",
        "lon,lat\n64.26 w,31.505 s\n3.1 e,4.2 n",
        "lon,lat\nw64.26,s31.505",
        "lon,lat\n64.26 West,31.505 south",
        "lon,lat\n64°15'36w,31°30'18s",
        "lon,lat\n64d15m36sw,31d30m18ss",
        "lon,lat\n-64d15m36s,-31d30m18s",
        "lon,lat\n64-15-36W,31-30-18S",
        "Longitud,Latitud\n64.26o,31.505s",
        "lon,lat\n-64.26o,-31.505o",
        "lon,lat\n-64°15'36s,-31°30'18s",
        "lat,lon,lat_sign,lon_sign\n31.505,64.26,-,-",
        "Lat_deg_S,Lat_min_S,Lon_deg_W,Lon_min_W\n31,30.3,64,15.6",
        "lat_deg,lat_dec_min,lon_deg,lon_dec_min\n31,30.3 S,64,15.6 W",
        "lat,NS,lon,EW\n31.505,S,64.26,W",
        "lat,lon,N/S,E/W\n31.505,64.26,s,w\n3.5,4.5,n,e",
        "lat,lon,lat_dir,lon_dir\n-31.505,64.26,South,West",
        "lat,a,lon,b\n31.505,S,64.26,W",
        "lat,Hemisphere,lon,Hemisphere\n31.505,S,64.26,W",
        "lat,lon,v,hemisphere\n31.505,64.26,1,SW",
        "GPSLatitudeRef,v,GPSLatitude,GPSLongitude,GPSLongitudeRef\nS,1,31.505,64.26,W",
        "lat_deg,lat_min,lat_sec,lon_deg,lon_min,lon_sec\n-31,30,18,-64,15,36",
        "lat_deg,lon_deg,lat_min,lon_min\n-31,-64,30.3,15.6",
        "latd,latm,lats,latNS,longd,longm,longs,longEW\n31,30,18,S,64,15,36,W",
        "lat_d,lat_m,lat_s,lon_d,lon_m,lon_s\n-31,30,18,-64,15,36",
        "LATIT,LATDEG,LATMIN,LATSEC,LONGI,LONDEG,LONMIN,LONSEC\nS,31,30,18,W,64,15,36",
        "Lat S,min,sec,Long W,min,sec\n31,30,18,64,15,36",
        "Site Lat Degrees,Site Lat Minutes,Site Long Degrees,Site Long Minutes\n-31,30.3,-64,15.6",
        "Latitude (°),Latitude (′),Latitude (″),Longitude (°),Longitude (′),Longitude (″)\n-31,30,18,-64,15,36",
        "Latitude,,,Longitude,,,v\ndeg,min,sec,deg,min,sec,%\n-31,30,18,-64,15,36,1\n-31,3,1,-64,1,3,2",
        "lat_deg,lat_min,lon_deg,lon_min,lat,lon\n-31,30.3,-64,15.6,-31.505,-64.26",
        'id,lat/lon\n1,"-31.505, -64.26"',
        'id,LonLat\n1,"[-64.26,-31.505]"',
        'id,"Coordinates (lat, long)"\n1,-31.505 -64.26',
        "id;Latitude, Longitude;v\n1;-31,505, -64,26;3",
        'id,"Coordinates (°S, °W)"\n1,"31.505, 64.26"',
        "id,GPS\n1,31°30'18S 64°15'36W",
        "id,Position\n1,W 64 15.6 S 31 30.3",
        'id,location\n1,"(-31.505, -64.26)"\n2,"(-31.5, -120.5)"',
        "id,location\n1,POINT (-64.26 -31.505)",
    ],
)
def test_west_south_minutes_and_pairs_however_written(read, text):
    samples = read(text + "\n")
    assert position(samples) == (-64.26, -31.505)
    assert position(read(with_columns(samples, {}))) == (-64.26, -31.505)


@pytest.mark.parametrize(
    "text",
    [
        "lon,lat,aspect\n8,47,S",
        "lon,lat,lat_min,lat_max,lon_min,lon_max\n8,47,46,48,7,9",
        "TH_LONG,TH_LAT,GPS_EW\n8,47,W",
        "Länge,Breite\n8 O,47 N",
        "lon,lat,Länge,Breite\n8,47,20,10",
        "lon,lat,S\n8,47,12",
        "lon,lat,m\n8,47,12",
    ],
)
def test_other_columns_leave_a_position_alone(read, text):
    assert position(read(text + "\n")) == (8, 47)


def test_a_row_whose_position_is_unclear_is_listed(read):
    assert read("lat,NS,lon\n5.5,S,1\n5.5,,1\n-5.5,N,1\nlost,S,1\n").dropped == {
        1: "NS gives no hemisphere",
        2: "the position's sign contradicts its hemisphere",
        3: "lat + NS cannot be read as a coordinate",
    }
    minutes = "lat_deg,lat_min,lon_deg,lon_min\n51,6,-1,30\n51,75,-1,30\n51,,-1,30\n51,6,0,{}\n"
    assert list(read(minutes.format(30)).rows) == [0]
    assert list(read(minutes.format(-30)).lon) == [-1.5, -0.5]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('id,coordinates\n1,"41.5, 12.5"', "lat_lon or lon_lat"),
        ("Longitude (W),lat\n2.5,50\n-1.5,50\n0.1,50", "both signs"),
        ("Longitude (O),lat\n2.5,50", "Ouest"),
        ("lon,lat\nfar,5\naway,6", "is text"),
        ("Longitude,Latitude,Station Lon,Station Lat\n10.1,44.2,10.6,44.9", "'Longitude'.*'Station Lon'.*--x"),
        ("lon_a,lat_a,lon_b,lat_b\n10.1,44.2,10.6,44.9", "'lon_a'.*'lon_b'"),
        ("lon_x,lat_x,lon_y,lat_y\n10.1,44.2,10.6,44.9", "'lon_x' and 'lat_x'.*'lon_y'"),
        ("lon,lat,town_lon,town_lat\n44.2,110.1,110.6,44.9", "swapped"),
        ("lon,lat,town_lon,town_lat\n10.1,44.2,10.6,44.9\n,,11,45\n,,12,46", "two positions"),
        ("lon,lat,lon\n10.1,44.2,10.6", "two different columns"),
        ("NZTM_X,NZTM_Y\n2480000,5740000", "outside its area"),
        ("X_UTM33S,Y_UTM33S\n480000,4140000", "band"),
        ("X_UTM30N_ED50,Y_UTM30N_ED50\n480000,4140000", "--crs"),
        ("Gen_X,Gen_Y\n480000,4140000", "--crs"),
    ],
)
def test_two_readings_stop_the_run(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text + "\n")


@pytest.mark.parametrize(
    ("header", "other"),
    [
        ("Hypocenter Longitude (deg),Hypocenter Latitude (deg),Station Longitude,Station Latitude", "10.1,44.2"),
        ("eq_lon,eq_lat,rec_lon,rec_lat", "10.1,44.2"),
        ("BottomLongitude,BottomLatitude,SurfaceLongitude,SurfaceLatitude", "10.1,44.2"),
        ("town_lon,town_lat,Longitude,Latitude", "10.1,44.2"),
        ("lon,lat,gps_lon,gps_lat", ","),
        ("lon,lat,gps_lon,gps_lat", "10.61,44.93"),
        ("X,Y,lon_pit,lat_pit", "3,4"),
    ],
)
def test_of_two_pairs_the_plausible_one_is_taken(read, header, other):
    assert position(read(f"{header}\n{other},10.61234,44.93123\n")) == (10.61234, 44.93123)


def test_naming_one_column_chooses_its_pair(read):
    samples = read("lon_a,lat_a,lon_b,lat_b\n10.1,44.2,10.6,44.9\n", x="lon_b")
    assert position(samples) == (10.6, 44.9)
    assert position(read(with_columns(samples, {}))) == (10.6, 44.9)
    assert position(read('id,where\n1,"44.9 N, 10.6 E"\n', x="where")) == (10.6, 44.9)


@pytest.mark.parametrize(
    ("names", "code", "place"),
    [
        (("NZTM_X", "NZTM_Y"), 2193, (175.3, -39.2)),
        (("NZTME", "NZTMN"), 2193, (175.3, -39.2)),
        (("Easting (NZMG)", "Northing (NZMG)"), 27200, (175.3, -39.2)),
        (("BNG_E", "BNG_N"), 27700, (-1.4, 53.1)),
        (("Y_LV03", "X_LV03"), 21781, (8.1, 47.1)),
        (("x_l93", "y_l93"), 2154, (2.5, 46.5)),
        (("X_UTM33N", "Y_UTM33N"), 32633, (14.2, 48.1)),
        (("UTM36S_E", "UTM36S_N"), 32736, (32.2, -14.1)),
        (("Easting_MGA55", "Northing_MGA55"), 28355, (147.2, -34.1)),
        (("x_3035", "y_3035"), 3035, (14.2, 48.1)),
        (("X (EPSG:25832)", "Y (EPSG:25832)"), 25832, (9.2, 48.1)),
        (("Long_NAD27", "Lat_NAD27"), 4267, (-120.2, 38.1)),
    ],
)
def test_a_header_names_its_system(read, names, code, place):
    samples = read(places(*reproject(*np.array([place]).T, WGS84, f"EPSG:{code}"), names))
    assert position(samples) == place
    assert f"EPSG:{code}" in samples.reading().columns["position"]


def test_rows_state_their_system_or_zone(read):
    rows = "Easting,Northing,{}\n500000,5000000,{}\n500000,5000000,{}\n"
    assert read(rows.format("EPSG", 32632, 32633)).lon == pytest.approx([9, 15])
    assert read(rows.format("UTM zone", "32T", "33T"), crs=32632).lon == pytest.approx([9, 15])
    assert read(rows.format("zone", 1, 2), crs=32632).lon == pytest.approx([9, 9])


@pytest.mark.parametrize(
    "table",
    [
        places([500000], [0.001], "XY"),
        places([9.0], [0.0]),
        places(["9°0'E"], ["0°0'N"]),
        places([9.0], [0.0], "XY"),
        places([9.0], [0.0]).assign(Easting=100_000, Northing=1),
        places([1001875.417], [0.001], ("x_3857", "y_3857")),
        pd.DataFrame({"WKT": ["POINT (9 0)"]}),
        gpd.GeoDataFrame(geometry=[shapely.Point(9, 0)], crs=4326).to_crs(3857),
    ],
)
def test_among_several_tables_crs_serves_those_that_need_it(table):
    assert position(locate(open_table(table), TableOptions(crs=32632), several=True)) == (9, 0)


@pytest.mark.parametrize(("spacing", "rows_a_node"), [(100, 1), (100, 3), (200, 1), (1000, 1)])
def test_a_sampling_grid_is_not_rounding(read, spacing, rows_a_node):
    nodes = np.random.default_rng(0).permutation(np.mgrid[:9, :8].reshape(2, -1).T)[:60].repeat(rows_a_node, axis=0)
    assert read(places(*(nodes * spacing + [412_000, 5_103_000]).T, "XY"), crs=32633).coordinate_step == 0
    assert read(places(*(nodes / 1000 + [14.2, 46.1]).T)).coordinate_step == 0


@pytest.mark.parametrize("count", [20, 60, 150, 2000])
def test_rounding_is_not_a_sampling_grid(read, count):
    xy = np.random.default_rng(0).uniform(0, 1000, (count, 2)) + np.array([412_000, 5_103_000])
    assert read(places(*xy.round(-2).T, "XY"), crs=32633).coordinate_step == 100


def test_two_tables_in_different_systems(read, save):
    tables = [save("lon,lat\n9.5,45.5\n", "a.csv"), save("Easting,Northing\n500000,5000000\n", "b.csv")]
    assert read(tables, crs=32632).lon == pytest.approx([9.5, 9])


def test_minus_zero_degrees_is_west(read):
    assert position(read("lat_deg,lat_min,lon_deg,lon_min\n51,6,-0,6\n")) == (-0.1, 51.1)


def test_a_written_table_remembers_which_pair_was_chosen(read):
    samples = read("lon_a,lat_a,lon_b,lat_b\n10.1,44.2,10.6,44.9\n", x="lon_a")
    assert position(read(with_columns(samples, {}))) == (10.1, 44.2)


@pytest.mark.parametrize(
    "text",
    [
        "X,Y,Town_Long,Town_Lat\n10.61234,44.93123,10.8,45.1",
        "X,Y,long_shift,lat_shift\n10.6,44.9,0.21,0.33",
        "X_UTM32N,Y_UTM32N,Town_Long,Town_Lat\n620000,4980000,10.8,45.1",
        'lat_lon,Town_Long,Town_Lat\n"44.93123, 10.61234",10.81,45.13',
        "Easting,Northing,Town_Long,Town_Lat" + "".join(f"\n62{n}000,4980000,10.8,45.1" for n in range(3)),
    ],
)
def test_a_name_that_only_holds_lat_does_not_beat_another_position(read, text):
    with pytest.raises(InputError, match=r"(?=.*(X|Easting|lat_lon))(?=.*(Town_Lat|lat_shift)).*--x"):
        read(text + "\n")


def test_x_and_y_beside_what_is_no_position(read):
    for other in ("long_curv,lat_curv\n{},0.2,0.3", "long_load,lat_load\n{},900,700"):
        assert position(read(f"X,Y,{other}\n".format("10.61234,44.93123"))) == (10.61234, 44.93123)


@pytest.mark.parametrize(
    ("names", "cells"), [("X,Y", "3.5,4.5"), ("eq_lon,eq_lat", "11,45"), ("X_UTM32N,Y_UTM32N", "500000,5000000")]
)
def test_the_reading_names_a_pair_that_was_passed_over(read, names, cells):
    samples = read(f"lon,lat,{names}\n10.6,44.9,{cells}\n")
    assert position(samples) == (10.6, 44.9)
    assert [note.startswith(names.replace(",", " and ")) for note in samples.notes] == [True]


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("axes", [("LAT", "LON"), ("Y", "X")])
@pytest.mark.parametrize("parts", ["G M S", "grau min seg", "deg min sec", "DD MM SS", "1 2 3", "derece dakika saniye"])
def test_values_show_minutes_and_seconds(read, parts, axes, interleaved):
    names = [f"{axis}_{part}" for axis in axes for part in parts.split()]
    frame = pd.DataFrame([[41, 30, 18, -3, 15, 36], [42, 5, 1.5, -4, 59, 0]], columns=names)
    frame = frame.iloc[:, [0, 3, 1, 4, 2, 5]] if interleaved else frame
    assert position(read(frame, x=names[3], y=names[0])) == (-3.26, 41.505)
    if axes[0] == "LAT" or "deg" in parts:
        samples = read(frame)
        assert (position(samples), samples.notes) == ((-3.26, 41.505), ())
        assert position(read(with_columns(samples, {}))) == (-3.26, 41.505)


def test_whole_degrees_beside_other_small_numbers(read):
    assert position(read("lat,lat_error,lon,lon_error\n47,12,8,30\n")) == (8, 47)
    assert position(read("lat,lat_gps,lon,lon_gps\n47,47.02,8,8.03\n", x="lon", y="lat")) == (8, 47)
    assert position(read("lon,lat,town_lon,town_lat\n8,47,12.5,44.2\n")) == (8, 47)


@pytest.mark.parametrize(
    ("zone", "own", "given", "place"),
    [
        ("36M", 32736, 32636, (33.4, -0.2)),
        ("36N", 32636, 32736, (33.4, 0.2)),
        ("37 South", 32737, 32636, (38.1, -3.2)),
        ("35S", 32735, 32636, (28.1, -12.2)),
        ("33S", 32633, 32632, (14.1, 37.5)),
        ("33U", 32633, 32632, (11.8, 52.3)),
        ("32U", 32632, 32633, (12.2, 52.3)),
        ("33U", 32632, 32632, (13.4, 52.3)),
        ("32V", 32633, 32633, (5.3, 60.4)),
        ("36M", 32636, 32636, (33.4, -0.2)),
        ("4Q", 32604, 32605, (-157.9, 21.4)),
    ],
)
def test_a_row_is_read_in_its_own_zone_and_hemisphere(read, zone, own, given, place):
    frame = places(*reproject(*np.array([place]).T, WGS84, f"EPSG:{own}"), ("Easting", "Northing"))
    assert position(read(frame.assign(Zone=zone), crs=given)) == place
    number = zone.rstrip("MNQSUVouth ")
    assert position(read(frame.assign(utm_zone=number, utm_band=zone[len(number) :]), crs=given)) == place
