import subprocess
import sys

import geopandas as gpd
import pytest

from undermap.core.errors import InputError
from undermap.tables.columns import labels


@pytest.mark.parametrize(
    ("header", "row", "separator"),
    [
        ("lon,lat,v,measured; else inferred", "1.5,2.5,4.5,7", "comma"),
        ("lon,lat,v,a; b; c; d; e; f", "1.5,2.5,4.5,7", "comma"),
        ("lon,lat,v,colour; texture", "1.5,2.5,4.5,brown; clay", "comma"),
        ("lon,lat,v,tags", "1.5,2.5,4.5,a|b|c|d|e|f", "comma"),
        ('lon,lat,v,"a;b;c;d;e"', '1.5,2.5,4.5,"a;b\nc;d;e"', "comma"),
        ("lon;lat;v;depth, cm;clay, %, dry, sieved", "1,5;2,5;4,5;10;3,5", "semicolon"),
        ("lon, deg;lat, deg;v", "1,5;2,5;4,5", "semicolon"),
        ("lon;lat;v;remark", "1,5;2,5;4,5;wet, dark, soft, deep, cold", "semicolon"),
        ("lon;lat;v;town, state", "1,5;2,5;4,5;Alton, Ohio", "semicolon"),
        ("lon\tlat\tv\tremark", "1.5\t2.5\t4.5\twet, dark; soft, deep, cold, old", "tab"),
        ("Soils, north, south, east and west\nlon|lat|v", "1.5|2.5|4.5", "bar"),
        ("# Made up, for a test; no more\n" * 30 + "lon\tlat\tv", "1.5\t2.5\t4.5", "tab"),
        ("Survey, 2021\nlon lat v", "1,5 2,5 4,5", "space"),
        ("lon,lat,v", "1 30 0,2 30 0,4.5", "comma"),
        ("# lon lat v", "1.5 2.5 4.5", "space"),
        ("lon lat v note", "1.5 2.5 4.5", "space"),
        ("Made up, by nobody\n" * 9 + "lon;lat;v", "1.5;2.5;4.5", "semicolon"),
        ("/* Citation:\tA, B; C, D\n" + "\tx, y; z\n" * 20 + "*/\nlon\tlat\tv", "1.5\t2.5\t4.5", "tab"),
        ("lon,lat,v,depths (a;b;c;d;e)", "1.5,2.5,4.5,1;2;3;4;5", "comma"),
        ("lon,lat,v,a;b;c;d;e", "1.5,2.5,4.5,1;2;3;4;5", "comma"),
        ("lon,lat,v,layers", "1.5,2.5,4.5,10;20;30;40;50", "comma"),
        ("lon;lat;v;layers", "1,5;2,5;4,5;10, 20, 30, 40, 50", "semicolon"),
        ("lon\tlat\tv\tlayers", "1.5\t2.5\t4.5\t1,2,3,4,5,6", "tab"),
        ('"lon" "lat" "v" "use"', '1.5 2.5 4.5 "wet, old"', "space"),
        ("lon lat  v", "1.5  2.5 4.5", "space"),
        ("   lon    lat   v", "   1.5    2.5 4.5", "space"),
    ],
)
@pytest.mark.parametrize("count", [2, 40])
def test_the_separator_is_the_one_that_parts_every_row(read, header, row, separator, count):
    samples = read(header + f"\n{row}" * count, "v")
    assert list(zip(samples.lon, samples.lat, samples.target, strict=True)) == [(1.5, 2.5, 4.5)] * count
    assert samples.reading().file == {"separator": separator, "encoding": "UTF-8"}


@pytest.mark.parametrize(("given", "mark"), [("tab", "\t"), ("\\t", "\t"), (":", ":"), ("^", "^"), ("space", " ")])
def test_a_separator_can_be_given(read, given, mark):
    text = 'lon,lat,v,note\n1,2,3,"a long remark"\n'.replace(",", mark)
    assert list(read(text, "v", separator=given).target) == [3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"separator": "ab"}, "--separator cannot be 'ab'"),
        ({"separator": ";"}, "no columns that ';' separates"),
        ({"encoding": "klingon"}, "--encoding 'klingon' is not known"),
        ({"encoding": "hex"}, "--encoding 'hex' is not known"),
        ({"encoding": "utf-8"}, "is not utf-8 text"),
    ],
)
def test_a_wrong_option_is_named(read, options, message):
    with pytest.raises(InputError, match=message):
        read("lon,lat,v,use\n1,2,3,forêt\n".encode("cp1252"), "v", **options)


@pytest.mark.parametrize(("encoding", "told"), [("utf-8", "UTF-8"), ("cp1252", "cp1252")])
@pytest.mark.parametrize("count", [1, 3, 60])
def test_degree_signs_do_not_sway_the_encoding(read, encoding, told, count):
    samples = read(("lat,lon,v\n" + "34.5°S,150.1°E,3\n" * count).encode(encoding), "v")
    assert (samples.lat[0], samples.reading().file["encoding"]) == (-34.5, told)


def test_a_plain_file_does_not_load_the_sniffer(save):
    path = save("lon;lat;v;a, b\n" + "1,5;2,5;3;4\n" * 3)
    script = f"import sys, undermap.tables.files as f; f.open_table({str(path)!r}); sys.exit('duckdb' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def uses(*texts):
    return "lon,lat,v,use\n" + "".join(f"1,2,{row},{text}\n" for row, text in enumerate(texts))


@pytest.mark.parametrize(
    ("encoding", "text"), [("cp1250", "pastwisko śródleśne"), ("cp1251", "луг"), ("gbk", "草地"), ("cp850", "Grünland")]
)
def test_another_code_page_stops_a_condition_until_it_is_named(read, encoding, text):
    content, where = uses(text, "field", text).encode(encoding), f"use != '{text}'"
    with pytest.raises(InputError, match="--encoding"):
        read(content, "v", where=where)
    samples = read(content, "v", where=where, encoding=encoding)
    assert list(samples.target) == [1]
    assert samples.reading().file["encoding"] == encoding


def test_a_shapefile_takes_the_encoding_too(read, tmp_path):
    points = gpd.GeoDataFrame({"use": ["луг"]}, geometry=gpd.points_from_xy([1], [2]), crs=4326)
    points.to_file(tmp_path / "a.shp", encoding="cp1251")
    (tmp_path / "a.cpg").unlink()
    samples = read(tmp_path / "a.shp", encoding="cp1251")
    assert list(labels(samples, "use")) == ["луг"]
    assert samples.reading().file == {"layer": "a", "encoding": "cp1251"}


@pytest.mark.parametrize(
    ("cell", "where"),
    [
        ("Forest", "use != 'forest'"),
        ("forêt", "'foret' != use"),
        ("set-aside", "use not in ('crop', 'set aside')"),
        ("grassland", "use.isin(['crop', 'grasland'])"),
        ("??ka", "use != 'łąka'"),
        ("forÃªt", "use != 'forêt'"),
        ("plot 07", "use != 'plot 7'"),
        ("Old Forest", "'forest' not in use"),
    ],
)
def test_text_that_nearly_matches_a_cell_stops_the_run(read, cell, where):
    with pytest.raises(InputError, match="Did you mean") as error:
        read(uses(cell, "crop"), "v", where=where)
    assert repr(cell) in str(error.value)


@pytest.mark.parametrize(
    ("cell", "text"), [("forest", "peat"), ("plot 12", "plot 13"), ("class C", "class D"), ("DE", "BE"), ("a", "łąka")]
)
def test_text_that_matches_nothing_is_shown(read, cell, text):
    samples = read(uses(cell, "crop"), "v", where=f"use != '{text}'")
    assert len(samples) == 2
    assert samples.reading().notes == [f"No cell of use holds {text!r}, which --where names."]


def test_a_condition_may_list_spellings_and_name_a_blank(read):
    assert list(read(uses("Forest", "crop"), "v", where="use in ('Forest', 'forest')").target) == [0]
    assert list(read(uses("old\xa0wood", "crop"), "v", where="use == 'old wood'").target) == [0]
    assert list(read(uses("NA", "crop"), "v", where="use != 'NA'").target) == [1]


def test_names_that_were_split_wrongly_point_to_the_option(read):
    with pytest.raises(InputError, match="give --separator"):
        read("p,q,v,a;b;c;d;e\n" + "1.5,2.5,4.5,1;2;3;4;5\n" * 9, "v")
