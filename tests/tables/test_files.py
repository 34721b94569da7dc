import gzip
import subprocess
import sys
import zipfile

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from undermap.core.errors import InputError
from undermap.tables.columns import labels

TRUTH = pd.DataFrame(
    {
        "site": ["007", "Müritz", "a, b; c"],
        "lon": [12.5, -3.25, 147.125],
        "lat": [53.5, 40.75, -34.0625],
        "soc": [1.5, 1234.5, 0.25],
    }
)
CLEAN = TRUTH.to_csv(index=False)
HEADER, *LINES = CLEAN.splitlines()
GERMAN = TRUTH.to_csv(index=False, sep=";", decimal=",")
POINTS = gpd.GeoDataFrame(TRUTH[["site", "soc"]], geometry=gpd.points_from_xy(TRUTH.lon, TRUTH.lat), crs=4326)
shares_a_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def assert_is_truth(samples):
    np.testing.assert_allclose(np.c_[samples.lon, samples.lat, samples.target], TRUTH[["lon", "lat", "soc"]])
    assert list(labels(samples, "site")) == list(TRUTH.site)


SAVED = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "bom": CLEAN.encode("utf-8-sig"),
    "windows": GERMAN.encode("cp1252"),
    "unicode text": TRUTH.to_csv(index=False, sep="\t").encode("utf-16"),
    "pipes": TRUTH.to_csv(index=False, sep="|"),
    "thousands points": GERMAN.replace("1234,5", "1.234,5"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "thousands spaces": GERMAN.replace("1234,5", "1\u202f234,5"),
    "title": "Survey of the north, 2021\n\nExported;today\n" + GERMAN,
    "padded title": "Survey,,,\n,,,\n" + CLEAN,
    "separator line": "sep=;\n" + GERMAN,
    "two headers": "Where,,,What\n" + CLEAN,
    "units row": "\n".join([HEADER, ",deg,deg,g/kg", *LINES]),
    "empty rows": "\n".join([HEADER, LINES[0], "", ",,,", "  ", *LINES[1:], ",,,"]),
    "totals": CLEAN + "Total,156.4,60.2,1236.25\n",
    "header again": "\n".join([HEADER, LINES[0], HEADER, *LINES[1:]]),
    "footnote": CLEAN + "\nSource: made up, in 2021, by nobody\n",
    "short rows": "\n".join([HEADER + ",note", LINES[0] + ",wet", *LINES[1:]]),
    "spaces": "site, lon, lat, soc\n007, 12.5, 53.5, 1.5\nMüritz, -3.25, 40.75, 1234.5\n"
    '"a, b; c", "147.125", -34.0625, .25',
    "minus sign": CLEAN.replace("-", "−"),
    "german names": GERMAN.replace("lon;lat;soc", "Länge;Breite;SOC (g/kg)"),
    "russian names": GERMAN.replace("lon;lat", "Долгота;Широта"),
    "index column": TRUTH.to_csv(),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_reads_as_the_clean_one(read, form):
    assert_is_truth(read(SAVED[form], "soc"))


def test_rows_are_numbered_as_a_spreadsheet_shows_them(read):
    samples = read("Title\n\nlon,lat,v\n1,2,3\n\n1,2,\n", "v")
    assert samples.dropped_rows().to_dict("records") == [{"row": 6, "reason": "no value of v"}]


def test_every_format_gives_the_same_samples(read, tmp_path):
    TRUTH.to_excel(tmp_path / "a.xlsx", index=False, startrow=2, startcol=1)
    TRUTH.to_parquet(tmp_path / "a.parquet")
    POINTS.to_parquet(tmp_path / "b.parquet")
    POINTS.to_file(tmp_path / "a.geojson")
    POINTS.to_crs(3857).to_file(tmp_path / "a.gpkg")
    POINTS.to_file(tmp_path / "a.shp")
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as shapes, zipfile.ZipFile(tmp_path / "b.zip", "w") as text:
        text.writestr("a.csv", CLEAN)
        for suffix in ("shp", "shx", "dbf", "prj", "cpg"):
            shapes.write(tmp_path / f"a.{suffix}", f"folder/a.{suffix}")
    for name in ("a.xlsx", "a.parquet", "b.parquet", "a.geojson", "a.gpkg", "a.zip", "b.zip", "a.csv.gz"):
        assert_is_truth(read(tmp_path / name, "soc"))
    assert_is_truth(read(TRUTH.set_index("site"), "soc"))
    assert_is_truth(read(POINTS.set_axis([9, 9, 4]), "soc"))


def test_the_sheet_with_coordinates_is_read_and_two_such_need_a_choice(read, tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"Read me": ["Notes"]}).to_excel(book, sheet_name="About", index=False)
        TRUTH.to_excel(book, sheet_name="2020", index=False)
    assert_is_truth(read(path, "soc"))
    with pd.ExcelWriter(path, mode="a") as book:
        TRUTH.assign(soc=9).to_excel(book, sheet_name="2021", index=False)
    with pytest.raises(InputError, match=r"several sheets.*book\.xlsx:2020"):
        read(path, "soc")
    assert list(read(tmp_path / "book.xlsx:2021", "soc").target) == [9, 9, 9]


def test_two_layers_of_points_need_a_choice(read, tmp_path):
    for layer in ("old", "new"):
        POINTS.to_file(tmp_path / "a.gpkg", layer=layer)
    with pytest.raises(InputError, match="several layers"):
        read(tmp_path / "a.gpkg")
    assert_is_truth(read(tmp_path / "a.gpkg:new", "soc"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\ufeff", "no columns"),
        ("lon,lat,v\n", "no rows"),
        ("lon,lat,v\n1,2,3\n1,5,2,5,3\n", "row 3: 5 cells under a header of 3"),
        ('lon,lat,v,note\n1,2,3,"open\n1,2,4,b\n1,2,5,c\n', "row 2: a quotation mark"),
        ("lon,lat,v,v\n1,2,3,4\n", "two different columns called 'v'"),
        ("lon,lat,value\n1,2,3\n", "no column 'v'.*Did you mean 'value'"),
    ],
)
def test_a_faulty_file_gets_a_message_that_names_the_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content, "v")


@pytest.mark.parametrize("suffix", ["xlsx", "parquet", "gpkg", "geojson", "zip", "csv.gz"])
def test_a_damaged_file_is_refused(read, save, suffix):
    with pytest.raises(InputError, match="cannot be read"):
        read(save(b"PK\x03\x04 cut short", f"a.{suffix}"))


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_ROWS", "MAX_COLUMNS", "MAX_CELLS"])
def test_a_table_past_a_limit_is_refused(read, monkeypatch, limit):
    monkeypatch.setattr(f"undermap.tables.sheets.{limit}", 2)
    with pytest.raises(InputError, match="the limit is 2"):
        read(CLEAN)


def test_a_plain_file_loads_no_geometry_library(save):
    script = (
        "import sys; from undermap import options, properties; from undermap.tables import reading, writing;"
        f"reading.read_samples({str(save(CLEAN))!r}, 'soc', options.TableOptions(), properties.Property());"
        "sys.exit(bool({'geopandas', 'shapely', 'pyogrio'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


@shares_a_folder
@given(
    rows=st.lists(st.tuples(st.floats(1, 179), st.floats(-89, 89), st.floats(0, 900)), min_size=1, max_size=8),
    dialect=st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", ","), ("\t", "."), (" ", "."), (",", ",")]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_numbers_survive_any_dialect(read, rows, dialect, encoding, line_end):
    frame = pd.DataFrame(rows, columns=["lon", "lat", "v"])
    text = frame.to_csv(index=False, sep=dialect[0], decimal=dialect[1], lineterminator=line_end, float_format="%.6f")
    samples = read(text.encode(encoding), "v")
    np.testing.assert_allclose(np.c_[samples.lon, samples.lat, samples.target], frame, atol=1e-6)


@settings(shares_a_folder, max_examples=150)
@given(
    st.binary(max_size=60)
    | st.text('0123456789,,,;.-\n\n\r" <eE°N', max_size=40).map(lambda body: f"lon,lat,v,date\n{body}".encode())
)
def test_any_bytes_give_finite_samples_or_a_message(read, content):
    try:
        samples = read(content, "v")
    except InputError as error:
        assert "samples.csv" in str(error)
    else:
        assert np.isfinite([samples.lon, samples.lat, samples.target]).all()
        assert len(samples) + len(samples.dropped) == len(samples.table)


def test_real_tables_agree_with_pandas(read, data):
    path = data / "embeddings" / "australia_soc.csv"
    samples, frame = read(path, "soc_percent"), pd.read_csv(path)
    pd.testing.assert_frame_equal(samples.table, frame)
    np.testing.assert_allclose(samples.embeddings, frame.filter(regex=r"^A\d\d$"), atol=1e-7)
    assert list(samples.year) == list(pd.to_datetime(frame.observation_date).dt.year)


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        *(("cp1252", text) for text in ("34°17'", "12 °C", "5 µg", "été", "à", "Peñas", "Ardèche", "São João")),
        *(("utf-8", text) for text in ("−3", "34°17′", "Москва", "黑龙江", "東京の畑")),
    ],
)
def test_text_survives_its_code_page(read, encoding, text):
    content = "lon;lat;note\n" + "".join(f"{row}.25;3.5;{text}\n" for row in range(30))
    assert set(labels(read(content.encode(encoding)), "note")) == {text}
