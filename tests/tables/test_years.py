import numpy as np
import pandas as pd
import pytest

from undermap.core.embedding import unit_length
from undermap.core.errors import InputError


def table(**columns):
    return pd.DataFrame(columns).assign(lon=10.5, lat=50.5)


@pytest.mark.parametrize(
    "columns",
    [
        {"Datum": ["WGS 1984", "NAD 1983", "GDA2020"]},
        {"Datum": [28355, 27700, 1983]},
        {"Site datum": [1923.5, 2011.0, 1987.2]},
        {"data": [2018, 2019, 2020]},
        {"Year (published)": [2018, 2019, 2020]},
        {"Author": ["Abe", "Abe", "Bo"], "Year": [2018, 2019, 2020]},
        {"Year": [2018, 2018, 2020], "v": 1, "Reference": ["Abe", "Abe", "Bo"]},
        {"Year": [2018, 2019, 2020], "v": 1, "Source": ["Abe et al. 2018", "Bo (2019)", "Cy 2020"]},
        {"Year": [2018, 2018, 2020], "v": 1, "DOI": ["10.1/a.2017.1", "10.1/a.2017.1", "10.1/b"]},
    ],
)
def test_a_datum_or_a_year_of_publication_is_not_the_year(read, columns):
    samples = read(table(**columns))
    assert samples.year is None
    assert "year" not in samples.reading().columns


@pytest.mark.parametrize(
    "columns",
    [
        {"Datum": ["03.05.2018", "4. Mai 2019"]},
        {"Datum": ["NAD 1983", "WGS 1984"], "Date": ["2018-05-03", "2019-05-04"]},
        {"Year": [2022, 2023], "Sampling date": ["2018-05-03", "2019-05-04"]},
        {"Author": ["Abe", "Bo"], "Year": [2022, 2023], "Date": ["2018-05-03", "2019-05-04"]},
        {"Author": ["Abe", "Bo"], "Year": [2018, 2019], "pub_year": [2022, 2023]},
        {"Reference": ["Abe (2022)", "Bo (2023)"], "Year": [2018, 2019]},
        {"Reference": ["pit-1", "pit-2"], "Year": [2018, 2019]},
        {"source": ["survey 2018", "survey 2019"], "year": [2018, 2019]},
        {"year": [2018, 2019], "date": ["2018-05-03", "2019-05-04"]},
    ],
)
def test_the_year_of_sampling_is_found_and_shown(read, columns):
    samples = read(table(**columns))
    assert list(samples.year) == [2018, 2019]
    assert samples.reading().columns["year"].endswith(", 2018 to 2019")


def test_two_years_that_disagree_stop_the_run(read):
    frame = table(Year=[2022, 2023], Date=["2018-05-03", "2019-05-04"])
    with pytest.raises(InputError, match=r"'Year' and 'Date'.*--year"):
        read(frame)
    assert list(read(frame, year="Year").year) == [2022, 2023]


SETS = dict(zip((2018, 2021), unit_length(np.random.default_rng(0).normal(size=(2, 3, 64))), strict=True))


def by_year(pattern, **columns):
    bands = {pattern.format(y=y, yy=y % 100, b=b): SETS[y][:, b] for y in SETS for b in range(64)}
    return table(**bands, **columns)


@pytest.mark.parametrize("pattern", ["emb_{y}_{b:02}", "A{b:02}_{y}", "{y}_A{b:02}", "A{b:02}_{yy}", "y{y}b{b}"])
def test_each_row_takes_its_years_embeddings(read, pattern):
    samples = read(by_year(pattern, date=["2021-06-01", "2018-06-01", "2015-06-01"]))
    np.testing.assert_allclose(samples.embeddings, [SETS[2021][0], *SETS[2018][1:]], atol=1e-7)
    assert "by each row's year" in samples.reading().columns["embeddings"]
    assert "1 rows have no set" in samples.notes[-1]


def test_sets_of_lists_go_by_year_too(read):
    frame = table(**{f"embedding_{year}": list(vectors) for year, vectors in SETS.items()}, year=[2018, 2021, 2021])
    np.testing.assert_allclose(read(frame).embeddings, [SETS[2018][0], *SETS[2021][1:]], atol=1e-7)


def test_sets_by_year_need_a_year(read):
    frame = by_year("A{b:02}_{y}")
    np.testing.assert_allclose(read(frame, year=2018).embeddings, SETS[2018], atol=1e-7)
    np.testing.assert_allclose(read(frame, property="vs30").embeddings, SETS[2021], atol=1e-7)
    for year in (None, 2020):
        with pytest.raises(InputError, match=r"2018, 2021.*--year"):
            read(frame, year=year)
    with pytest.raises(InputError, match="several sets"):
        read(frame.rename(columns=lambda name: name.replace("2018", "dry").replace("2021", "wet")))
