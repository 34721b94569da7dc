import csv
import xml.etree.ElementTree as ET

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from undermap.core.errors import InputError
from undermap.tables.writing import table_file, with_columns, write_table

TEXT = "id,plot,api,lon,lat,Status,v\n007,1.10,31003042480000123,10.5,50.5,wet,1\n12E3,1.1,,0,0,dry,2\n"


def rows_of(path, separator=","):
    with path.open(newline="") as file:
        return list(csv.reader(file, delimiter=separator))


def test_every_row_and_value_comes_back(read, tmp_path):
    write_table(with_columns(read(TEXT), {"applicable": np.array([1])}), tmp_path / "out.csv")
    assert rows_of(tmp_path / "out.csv") == [
        ["id", "plot", "api", "lon", "lat", "Status_input", "v", "applicable", "status"],
        ["007", "1.10", "31003042480000123", "10.5", "50.5", "wet", "1", "1", "ok"],
        ["12E3", "1.1", "", "0", "0", "dry", "2", "", "the position is (0, 0)"],
    ]


def test_stale_embeddings_are_replaced(read):
    old = pd.DataFrame({"lon": [1], "lat": [2], "A00_1000m": [3], "embedding_source": ["old"], "status": ["ok"]})
    new = with_columns(read(old), {"A00": np.array([0.5]), "embedding_source": np.array(["new"])})
    assert list(new.columns) == ["lon", "lat", "A00", "embedding_source", "status"]


@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet", "gpkg", "geojson", "gpx"])
def test_positions_survive_every_format(read, tmp_path, suffix):
    points = gpd.GeoDataFrame({"fid": ["a"], "geom": [1]}, geometry=gpd.points_from_xy([418085], [4423685]), crs=32613)
    grid = pd.DataFrame({"e": [418085], "n": [4423685]})
    for samples in (read(points), read(grid, x="e", y="n", crs=32613), read("LAT,LONG\n39.959343,-105.959068\n")):
        write_table(with_columns(samples, {"rank": np.array([1])}), tmp_path / f"out.{suffix}")
        again = read(tmp_path / f"out.{suffix}")
        assert (again.lon[0], again.lat[0]) == pytest.approx((-105.959068, 39.959343), abs=1e-6)


def test_waypoints_are_named_by_rank(tmp_path):
    write_table(pd.DataFrame({"gain": [0.5], "rank": [7]}), tmp_path / "a.gpx", np.array([1.5]), np.array([2.5]))
    point = ET.parse(tmp_path / "a.gpx").find("{*}wpt")
    assert (float(point.get("lon")), point.findtext("{*}name")) == (1.5, "7")
    assert point.findtext("{*}desc") == "gain: 0.5; rank: 7"


def test_formulas_stay_text_and_numbers_stay_numbers(tmp_path):
    frame = pd.DataFrame({"=head": ["=1+1", "@A1", "-2+3", "+A1", "-1.5", "-"], "n": -2.5})
    write_table(frame, tmp_path / "a.tsv")
    first, second = zip(*rows_of(tmp_path / "a.tsv", "\t"), strict=True)
    assert first == ("'=head", "'=1+1", "'@A1", "'-2+3", "'+A1", "-1.5", "-")
    assert set(second[1:]) == {"-2.5"}


@given(st.lists(st.tuples(st.text('ab ,;"\n\té').map("x".__add__), st.floats(allow_nan=False)), max_size=5))
def test_any_text_and_number_are_read_back_by_the_standard_library(tmp_path_factory, rows):
    path = tmp_path_factory.mktemp("out") / "a.csv"
    write_table(pd.DataFrame(rows, columns=["text", "number"]), path)
    assert [(text, float(number)) for text, number in rows_of(path)[1:]] == rows


def test_a_failed_write_leaves_nothing(tmp_path):
    with pytest.raises(InputError, match=r"\.csv"):
        table_file("out.docx")
    with pytest.raises(InputError, match="needs positions"):
        write_table(pd.DataFrame({"a": [1]}), tmp_path / "a.gpkg")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet", "gpkg"])
def test_a_row_of_units_survives_and_names_stay(read, tmp_path, suffix):
    source = "lon,lat,v,depth\nW,N,g/kg,in\n10.5,50.5,12,5\n11.5,51.5,14,10\n"
    for turn in range(2):
        frame = with_columns(read(source), {})
        write_table(frame, source := tmp_path / f"{turn}.{suffix}")
        samples = read(source, "v", depth="depth")
        assert (list(samples.depth), samples.units) == (pytest.approx([0.127, 0.254]), "g/kg")
        assert (list(samples.lon), list(frame.depth)) == ([-10.5, -11.5], [5, 10])


def test_stacked_tables_keep_their_units_or_stop_the_run(read, save):
    first, second, third = (
        save(f"lon,lat,{name}\ndeg,deg,{unit}\n10.5,50.5,5\n11.5,51.5,6\n", f"{name}_{unit}.csv")
        for name, unit in (("depth", "cm"), ("DEPTH", "cm"), ("depth", "ft"))
    )
    assert list(read(with_columns(read([first, second]), {}), depth="depth").depth) == pytest.approx([0.05, 0.06] * 2)
    with pytest.raises(InputError, match="'depth' is in cm and ft in different rows"):
        read(with_columns(read([first, third]), {}))


def test_a_thousands_dot_is_not_written_between_commas(read, tmp_path):
    text = "lon;lat;v\n" + "".join(f"10.5;50.5;{cell}\n" for cell in ("740", "1.026", "512", "388"))
    write_table(with_columns(read(text), {}), tmp_path / "out.csv")
    assert list(read(tmp_path / "out.csv", "v").target) == [740, 1026, 512, 388]
