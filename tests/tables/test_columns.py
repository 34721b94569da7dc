import numpy as np
import pandas as pd
import pytest

from undermap.core.embedding import EMBEDDING
from undermap.core.errors import InputError
from undermap.tables.columns import find_column, labels, numbers
from undermap.tables.filtering import EXCLUDED_BY_WHERE


def column(*cells, name="v", separator=",", mark="."):
    place = f"10{mark}5{separator}50{mark}25{separator}"
    return separator.join(["lon", "lat", name]) + "".join(f'\n{place}"{cell}"' for cell in cells)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (column("1.234", "2.345"), [1.234, 2.345]),
        (column("1,234", "850"), [1234, 850]),
        (column("1,234", "2,5"), [1.234, 2.5]),
        (column("1,234", "2,345", separator=";", mark=","), [1.234, 2.345]),
        (column("1.234", "850", separator=";", mark=","), [1234, 850]),
        (column("2.5 %", "3%"), [2.5, 3]),
        (column("1e-3", "+2"), [0.001, 2]),
        (column("-999", "-9999.0", "9999", "-3.4e38", "4", "n/a", "#DIV/0!", "inf"), [4]),
        (column("-999", "-1200", "999", "640"), [-999, -1200, 999, 640]),
    ],
)
def test_numbers_are_read_by_the_evidence_around_them(read, text, expected):
    assert list(read(text, "v").target) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (column("1,234", "2,345", separator=";"), "row 2, column 'v': '1,234'.*thousands"),
        (column("1.234", "2.345", separator=";", mark=","), "'1.234'.*thousands"),
        (column("1.5", "2,5", "1,234"), "'1,234'.*thousands"),
        (column("1", "about 3"), "row 3, column 'v': 'about 3' is not a number"),
        (column("1 m", "2 m", "3 ft"), "'3 ft' is not in the units"),
        (column("clay", "sand"), "is text"),
        (column("1", "< LOD"), "row 3.*'< LOD'.*--censored drop.*--censored half"),
    ],
)
def test_what_cannot_be_told_is_not_guessed(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text, "v")


def test_censored_values_are_dropped_or_halved(read):
    text = column("<0.5", "2", "< LOD", ">100")
    assert list(read(text, "v", censored="drop").target) == [2]
    halved = read(text, "v", censored="half")
    assert list(halved.target) == [0.25, 2, 0.25]
    assert halved.dropped == {3: "v is censored"}


def test_other_columns_follow_the_kept_rows(read):
    samples = read("lon,lat,v,Clay %,farm\n1,2,3,-999,1\n1,2,,5,2\n1,2,4,7,\n", "v")
    np.testing.assert_array_equal(numbers(samples, "clay"), [np.nan, 7])
    assert list(labels(samples, "FARM")) == ["1", ""]
    assert find_column(samples.table, "sand") is None


def test_unlabelled_rows_are_not_one_group_and_namibia_is_a_country(read):
    samples = read("lon,lat,v,farm,land\n1,2,3,,NA\n1,2,4,,ZA\n1,2,4,a,\n", "v", group="farm", dataset="land")
    assert len(set(samples.group)) == 3
    assert list(samples.dataset) == ["NA", "ZA", "unlabelled"]


@pytest.mark.parametrize(
    ("cells", "years"),
    [
        (["2021-05-31", "31.12.2019", "1/2/2020", "3 Jan 1998", "20180607"], [2021, 2019, 2020, 1998, 2018]),
        (["43831", "44561.5", "1609459200000"], [2020, 2021, 2021]),
        (["06-07-18", "21-08-18"], [2018, 2018]),
        (["19-07-06", "19-08-21"], [2019, 2019]),
        (["3/4/21", "", "spring", "5/6/21", "1/1/99"], [2021, 2021, 2021, 2021, 1999]),
    ],
)
def test_years_come_from_dates_in_any_order(read, cells, years):
    assert list(read(column(*cells, name="Sampling date")).year) == years


def test_only_a_column_that_was_asked_for_must_hold_years(read):
    text = column("spring", "autumn", name="date")
    assert read(text).year is None
    assert list(read(text, year="2020").year) == [2020, 2020]
    assert read(column("2020", name="year"), property="vs30").year is None
    with pytest.raises(InputError, match="'spring'"):
        read(text, year="date")


ROWS = (
    "lon,lat,top depth,country,date,ok\n"
    "1,1,10,FR,2019-05-01,true\n2,2,40,FR,2021-05-01,false\n3,3,-999,Côte d'Ivoire,,true\n4,4,20,BE,2022-01-01,true\n"
)


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("`top depth` < 30 and country == 'FR'", [0]),
        ("top_depth<30 & country!='FR' | lon=2", [1, 3]),
        ("country IN ('BE', \"Côte d'Ivoire\")", [2, 3]),
        ("not 10 < top_depth / 2 + 5 <= 15", [0, 1, 2]),
        ("date >= '2021-01-01' and ok", [3]),
        ("date.isna() or ok == False", [1, 2]),
        ("lon not in [1, 2] and 'Iv' in country", [2]),
    ],
)
def test_where_selects_rows(read, where, kept):
    samples = read(ROWS, where=where)
    assert list(samples.rows) == kept
    assert set(samples.dropped.values()) == {EXCLUDED_BY_WHERE}


@pytest.mark.parametrize(
    "where", ["print(1)", "lon.__class__ == 1", "[x for x in lon]", "9**9**9 > lon", "lon <", "(" * 500, "@lon > 1", ""]
)
def test_where_takes_conditions_only(read, where):
    with pytest.raises(InputError, match="not understood"):
        read(ROWS, where=where)


def test_where_that_matches_nothing_says_so(read):
    with pytest.raises(InputError, match="No row"):
        read(ROWS, where="country == 'NL'")


CODES = np.random.default_rng(0).integers(-64, 64, (4, 64))
VECTORS = np.sign(CODES) * (CODES / 127.5) ** 2


def embedded(vectors, names=EMBEDDING.bands, **columns):
    return pd.DataFrame(vectors, columns=list(names)).assign(lon=1.5, lat=2.5, **columns)


@pytest.mark.parametrize(
    ("pattern", "first"), [("A{:02d}", 0), ("a{}", 0), ("emb_{}", 1), ("band_{}", 1), ("A{:02d}_mean", 0), ("{}", 0)]
)
@pytest.mark.parametrize("vectors", [CODES, VECTORS], ids=["codes", "floats"])
def test_embeddings_are_found_under_other_names_and_decoded(read, pattern, first, vectors):
    frame = embedded(vectors, [pattern.format(first + i) for i in range(64)]).sort_index(axis=1)
    np.testing.assert_allclose(read(frame.to_csv(index=False)).embeddings, VECTORS, atol=1e-7)


def test_rows_without_embeddings_are_kept_and_marked(read):
    codes = CODES.astype(float)
    codes[0], codes[1], codes[2, 5] = 0, -128, np.nan
    found = read(embedded(codes)).embeddings
    assert np.isnan(found[:3]).all()
    np.testing.assert_allclose(found[3], VECTORS[3], atol=1e-7)


def test_a_spectrum_is_no_embedding_and_a_partial_set_is_refused(read):
    assert read(embedded(np.abs(VECTORS), [f"band_{i}" for i in range(64)])).embeddings is None
    with pytest.raises(InputError, match=r"63 columns.*A17 missing"):
        read(embedded(VECTORS).drop(columns="A17"))


def test_the_origin_that_sample_wrote_is_read_back(read):
    origin = {"embedding_source": "archive", "embedding_year": 2019, "embedding_scale": "10+1000", "year": 2012}
    frame = embedded(np.hstack([VECTORS, -VECTORS]), EMBEDDING.columns([10, 1000]), **origin)
    samples = read(frame.to_csv(index=False))
    assert samples.embedding_origin == {"source": "archive", "scales": [10, 1000]}
    assert set(samples.year) == {2019}
    np.testing.assert_allclose(samples.embeddings[:, 64:], -VECTORS, atol=1e-7)
    with pytest.raises(InputError, match="mixes"):
        read(frame.assign(embedding_scale=["10", "10", "250", "10"]))
