import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from undermap.core.errors import InputError
from undermap.options import TableOptions
from undermap.properties.base import Property
from undermap.tables.columns import numbers
from undermap.tables.reading import read_samples
from undermap.tables.writing import with_columns

SITES = "Site ID,lon,lat\nA,1,51\nB,2,52\nC,3,53\nD,4,54\nE,5,55\nF,6,56\n"
HORIZONS = (
    "site_id,top_cm,bottom_cm,soc_percent,bulk_density,stones_pct\n"
    "A,10,40,1,1.5,20\nA,0,10,4,1.0,0\nA,40,90,,,\n"
    "B,0,20,3,1.2,0\n"
    "C,0,10,3,1.2,0\nC,10,20,,1.2,0\nC,20,30,1,1.2,0\n"
    "E,0,20,3,1.2,0\nE,10,30,3,1.2,0\n"
    "F,0,30,2,,0\n"
    "Z,0,30,3,1.2,0\n"
)


@pytest.fixture
def horizons(save):
    return save(HORIZONS, "horizons.csv")


def test_horizons_are_weighted_by_thickness_and_never_stretched(read, horizons):
    samples = read(SITES, "soc", property="soc", join=horizons, interval="0-30")
    assert (list(samples.lon), list(samples.target)) == ([1, 6], [(4 * 10 + 1 * 20) / 30, 2])
    assert samples.dropped_rows().to_numpy().tolist() == [
        ["horizons.csv", 5, "the profile is too shallow for 0-30 cm"],
        ["horizons.csv", 6, "the profile has a gap within 0-30 cm"],
        ["samples.csv", 5, "no rows in horizons.csv"],
        ["horizons.csv", 9, "the profile's horizons overlap"],
        ["horizons.csv", 12, "no such site in samples.csv"],
    ]


def test_stocks_from_density_and_stones(read, horizons):
    samples = read(SITES, "soc", property="soc", join=horizons, interval="0-30", stock=True)
    soil_tonnes = np.array([0.1 * 1.0, 0.2 * 1.5 * 0.8]) * 10_000  # m × t/m³ × m²
    assert list(samples.target) == pytest.approx([soil_tonnes @ [0.04, 0.01]])
    assert samples.units == "t C/ha"
    assert len(samples.dropped) == 6


def test_ranges_as_text_in_one_file_and_stocks_that_add_up(read):
    text = "lon,lat,Depth,clay,soc_t_ha\n1,51,0-20 cm,10,40\n1,51,20–40 cm,40,20\n2,52,0-10,5,9\n2,52,11-30,20,9\n"
    assert list(read(text, "clay", interval="0-30").target) == [20, 15]
    assert read(text, "soc_t_ha", property="soc", interval="0-30").target[0] == 50


def test_a_join_of_many_horizons_needs_an_interval_or_a_depth(read, horizons):
    with pytest.raises(InputError, match="--interval"):
        read(SITES, "soc_percent", join=horizons)
    assert list(read(SITES, "soc_percent", join=horizons, depth="top_cm").group[:3]) == ["A", "A", "B"]
    assert list(read(SITES, "soc_percent", join=horizons, where="top_cm == 0").target) == [4, 3, 3, 3, 2]


@given(st.lists(st.tuples(st.integers(1, 30), st.integers(0, 50)), min_size=1, max_size=6), st.integers(0, 20))
def test_the_weighted_mean_is_the_mean_of_centimetres(layers, top):
    thickness, values = zip(*layers, strict=True)
    bottoms = np.array(list(itertools.accumulate(thickness)))
    frame = pd.DataFrame({"lon": 1, "lat": 2, "top_cm": bottoms - thickness, "bottom_cm": bottoms, "v": values})
    samples = read_samples(frame[::-1], "v", TableOptions(interval=f"{top}-30"), Property())
    expected = [np.repeat(values, thickness)[top:30].mean()] if bottoms[-1] >= 30 else []
    assert list(samples.target) == pytest.approx(expected)
    assert len(samples) + len(samples.dropped) == 1


def test_several_tables_are_one_with_duplicates_counted_once(read, save):
    old = save("lon,lat,soc_percent,Clay,year\n1,51,1.5,10,2018\n2,52,2.5,20,2018\n", "old.csv")
    new = save("Breite;Länge;SOC (g/kg);clay\n52;2;25;20\n53,5;3;35,5;30\n", "new.csv")
    samples = read([old, new], "soc", property="soc")
    assert (list(samples.target), samples.units) == (pytest.approx([1.5, 2.5, 3.55]), "%")
    assert list(samples.dataset) == ["old.csv", "old.csv", "new.csv"]
    assert (list(numbers(samples, "clay")), list(samples.year)) == ([10, 20, 30], [2018] * 3)
    assert samples.dropped_rows().to_numpy().tolist() == [["new.csv", 2, "a duplicate of a row in old.csv"]]
    assert list(with_columns(samples, {}).lat) == [51, 52, 52, 53.5]
    assert list(read([old, new], "soc", property="soc", where="clay > 25").lon) == [3]


def test_tables_in_units_that_do_not_convert_are_refused(read):
    tables = [pd.DataFrame({"lon": [1], "lat": [2], name: [3]}) for name in ("P (mg/L)", "P (g/kg)")]
    with pytest.raises(InputError, match="table 2 is in g/kg"):
        read(tables, "P")
