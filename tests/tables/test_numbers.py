import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
import xlwt

from undermap.core.errors import InputError


def table(cells, separator=";", mark="."):
    rows = [["lon", "lat", "v"], *([f"10{mark}5", f"50{mark}25", f'"{cell}"'] for cell in cells.split())]
    return "\n".join(map(separator.join, rows))


@pytest.mark.parametrize(
    ("separator", "mark", "group"), list(map(tuple, [";..", ";.,", ";,.", ";,,", ",.,", "\t.,", "\t,."]))
)
def test_a_mark_among_hundreds_parts_thousands(read, separator, mark, group):
    text = table("740 1.026 NA 512 2.000 388".replace(".", group), separator, mark)
    samples = read(text, "v")
    assert list(samples.target) == [740, 1026, 512, 2000, 388]
    assert samples.notes == (f"In v, 1{group}026 was read as 1026.",)
    assert list(read(text.replace("NA", ""), "v", where="v > 1000").target) == [1026, 2000]


def test_a_thousands_dot_is_found_far_down_and_in_a_frame(read):
    assert read(table("410 520 630 " * 200 + "1.100"), "v").target[-1] == 1100
    frame = pd.DataFrame({"lon": 1.5, "lat": 2.5, "v": ["410", "520", "630", "45.100"]})
    assert read(frame, "v").target[-1] == 45100


@pytest.mark.parametrize("cells", ["1.026 740", "1.026 740 512 388 1200"])
def test_too_little_evidence_names_both_readings(read, cells):
    with pytest.raises(InputError, match=r"row 2.*may be 1\.026 or, with a thousands separator, 1026"):
        read(table(cells), "v")


@pytest.mark.parametrize("cells", ["1.026 2 3 0", "1.026 0.512 740 512 388", "123.456 250 98.765", "1.026 -999 9999"])
def test_three_decimals_stay_decimals(read, cells):
    assert list(read(table(cells), "v").target) == [float(cell) for cell in cells.split() if "999" not in cell]


def workbook(path, cells):
    """A second sheet, with a title and an empty first column, whose ``v`` holds these values and formats."""
    rows = [[], [("Survey", "General")], [(name, "General") for name in ("lon", "lat", "v")]]
    rows += [[(10.5, "General"), (10.5, "General"), cell] for cell in cells]
    if path.suffix == ".ods":
        return open_document(path, rows)
    book = xlwt.Workbook() if path.suffix == ".xls" else openpyxl.Workbook()
    _, sheet = map(book.add_sheet if path.suffix == ".xls" else book.create_sheet, ("About", "Data"))
    for row, filled in enumerate(rows):
        for column, (value, code) in enumerate(filled, 1):
            if path.suffix == ".xls":
                sheet.write(row, column, value, xlwt.easyxf(num_format_str=code))
            else:
                sheet.cell(row + 1, column + 1, value).number_format = code
    book.save(path)
    return path


def open_document(path, rows):
    def cell(value, code):
        if isinstance(value, str):
            return f'<table:table-cell office:value-type="string"><text:p>{value}</text:p></table:table-cell>'
        return (
            f'<table:table-cell office:value-type="{"percentage" if "%" in code else "float"}" office:value="{value}"/>'
        )

    def sheet(name, rows):
        empty = '<table:table-cell table:number-columns-repeated="2"/>'
        body = "".join(f"<table:table-row>{empty}{''.join(cell(*c) for c in row)}</table:table-row>" for row in rows)
        above = f'<table:table-row table:number-rows-repeated="3">{empty}</table:table-row>'
        return f'<table:table table:name="{name}">{above}{body}</table:table>'

    prefix = "urn:oasis:names:tc:opendocument:xmlns"
    spaces = " ".join(f'xmlns:{name}="{prefix}:{name}:1.0"' for name in ("office", "table", "text"))
    sheets = sheet("About", [[(0.5, "0%")] * 3] * 6) + sheet("Data", rows)
    body = f"<office:body><office:spreadsheet>{sheets}</office:spreadsheet></office:body>"
    with zipfile.ZipFile(path, "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest/>")
        book.writestr("content.xml", f"<office:document-content {spaces}>{body}</office:document-content>")
    return path


@pytest.mark.parametrize("suffix", ["xlsx", "xls", "ods"])
def test_cells_formatted_as_per_cent_are_read_as_shown(read, tmp_path, suffix):
    cells = [(0.0412, "0.00%"), (0.07, "0%"), (1, "0.0 %;[Red]-0.0 %"), (0.01234, "0.0%"), (5.5, "General")]
    samples = read(workbook(tmp_path / f"a.{suffix}", cells), "v")
    assert list(samples.target) == [4.12, 7, 100, 1.234, 5.5]
    assert (samples.units, samples.lon[0], samples.reading().file) == ("%", 10.5, {"sheet": "Data"})


def test_a_sign_that_is_only_printed_scales_nothing(read, tmp_path):
    assert list(read(workbook(tmp_path / "a.xlsx", [(4.5, '0.0"%"'), (0.5, "0.0\\%")]), "v").target) == [4.5, 0.5]


def test_a_fraction_among_per_cent_cells_is_not_taken_as_one_of_them(read, tmp_path):
    path = workbook(tmp_path / "a.xlsx", [(0.04, "0%"), (0.06, "0%"), (0.05, "General")])
    with pytest.raises(InputError, match=r"row 6.*'0\.05' is not in the units"):
        read(path, "v")


@pytest.fixture
def survey():
    values = np.random.default_rng(3).uniform(1, 9, (12, 3)).round(3)
    return pd.DataFrame(values, columns=["lon", "lat", "v"], index=pd.Index([f"P{i}" for i in range(12)], name="site"))


def summed(rows, **labels):
    return rows.agg(list(labels)).set_axis(pd.Index(labels.values(), name="site")).round(2)


@pytest.mark.parametrize(
    "labels",
    [
        {"mean": "Mean", "std": "SD", "min": "Min", "max": "Max"},
        {"count": "n", "mean": "Mean (all)", "std": "Std. Dev.", "sem": "SE", "median": "Median:", "skew": "Skewness"},
        {"mean": "Mittelwert", "std": "Standardabweichung", "min": "Minimum", "max": "Maximum"},
        {"mean": "MOYENNE", "std": "Écart-type"},
        {"mean": "Media", "std": "Desviación estándar", "min": "Mínimo", "max": "Máximo"},
        {"mean": "Среднее", "min": "Мин.", "max": "Макс."},
        {"mean": "平均值", "std": "标准差"},
        {"min": "MIN", "max": "MAX"},
        {"mean": "AVG"},
        {"std": "SD"},
        {"sum": "Grand Total"},
        {"mean": "Mean of all plots"},
    ],
    ids=str,
)
@pytest.mark.parametrize("place", [0, 5, 12])
def test_rows_of_statistics_are_no_samples(read, survey, labels, place):
    frame = pd.concat([survey[:place], summed(survey, **labels), survey[place:]])
    for source in (frame.to_csv(), frame, frame.reset_index()[["lon", "lat", "v", "site"]]):
        samples = read(source, "v")
        assert list(samples.target) == list(survey.v)
        assert list(samples.dropped.values()) == ["a row of totals or statistics"] * len(labels)


def test_statistics_are_found_in_a_long_table(read, survey):
    for after, note in ((500, "site"), (0, "note")):
        frame = pd.concat([survey] * 1000 + [summed(survey, mean="Mean", max="Max")] + [survey] * after).reset_index()
        frame = frame if note == "site" else frame.assign(note=frame.site, site="A")
        assert len(read(frame, "v").dropped) == 2


@pytest.mark.parametrize("label", ["Mean", "Field {} Average"])
def test_the_mean_under_each_group_is_no_sample(read, survey, label):
    groups = [survey[start : start + 3] for start in range(0, 12, 3)]
    frame = pd.concat(part for n, rows in enumerate(groups) for part in (rows, summed(rows, mean=label.format(n))))
    assert list(read(frame.to_csv(), "v").target) == list(survey.v)


def test_statistics_that_are_out_of_date_or_stand_under_a_number_are_no_samples(read, survey):
    frame = pd.concat([survey[:8], summed(survey, mean="Mean", std="SD", max="Max")])
    assert len(read(frame.to_csv(), "v")) == 8
    assert len(read(survey.to_csv(index=False) + "Mean,,4.4\nSD,,1.2\n\nMade up\n", "v")) == 12


@pytest.mark.parametrize(
    "names",
    [
        "A B MAX MIN C D SUM E F G H Max",
        "ND ND ND NE NE NE SC SC SD SD SE SD",
        "Total Organic " * 6,
        "mean min max " * 4,
        "Alton Media Erie a b c d e f g h N",
    ],
)
def test_stations_states_and_classes_with_such_names_are_samples(read, survey, names):
    assert len(read(survey.set_axis(names.split()).to_csv(), "v")) == 12


def test_a_state_above_the_statistics_is_a_sample(read, survey):
    frame = pd.concat([survey.set_axis(["SD", "ND"] * 5 + ["ND", "SD"]), summed(survey, mean="Mean", max="Max")])
    assert list(read(frame.to_csv(), "v").target) == list(survey.v)


@pytest.mark.parametrize(
    ("cells", "units"),
    [(["2.5 g/100g", "3 g/100g", "[Unspecified]"], "g/100g"), (['2.5"', '3"', "unspecified"], '"')],
)
def test_units_in_cells_may_hold_digits_or_inch_marks(read, cells, units):
    samples = read(pd.DataFrame({"lon": 10.5, "lat": 50.25, "v": cells}), "v")
    assert (list(samples.target), samples.units) == ([2.5, 3], units)


@pytest.mark.parametrize("values", [[3.048, 120, 250, 310, 9.144], [1.234, 2, 3, 100]])
@pytest.mark.parametrize("gap", [[], ["NA"]])
@pytest.mark.parametrize("lon", [10.5, 10.125, "10,5"])
def test_numeric_cells_and_comma_separated_files_have_no_thousands_dot(read, tmp_path, values, gap, lon):
    frame = pd.DataFrame({"lon": lon, "lat": lon, "v": pd.Series(values + gap, dtype=object)})
    frame.to_excel(tmp_path / "a.xlsx", index=False)
    assert list(read(tmp_path / "a.xlsx", "v").target) == values
    if lon != "10,5":
        assert list(read(frame.to_csv(index=False), "v").target) == values


def test_a_thousands_dot_in_a_workbooks_text_is_found(read, tmp_path):
    path = workbook(tmp_path / "a.xlsx", [(cell, "General") for cell in (740, "1.026", 512, 388)])
    assert list(read(path, "v").target) == [740, 1026, 512, 388]


def test_between_tabs_a_dot_that_is_also_the_decimal_mark_stops_the_run(read):
    with pytest.raises(InputError, match=r"may be 1\.026 or.*1026"):
        read(table("740 1.026 512 388", "\t"), "v")


def test_values_that_are_put_in_are_counted_by_their_text(read):
    samples = read(table("4 ND 2 ND tr <1"), "v", censored="half")
    assert "(2 of 'ND', 1 of 'tr') were given 0.5" in samples.notes[-1]
