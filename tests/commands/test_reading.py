import html
import json

import pytest

import undermap
from tests.worlds import Landscape


@pytest.fixture(scope="module")
def survey(tmp_path_factory):
    folder, landscape = tmp_path_factory.mktemp("reading"), Landscape()
    rows = landscape.samples().head(60).rename(columns={"lon": "Gen_lon", "lat": "Gen_lat", "y": "<b>P (mg/kg)"})
    rows.iloc[7, rows.columns.get_loc("<b>P (mg/kg)")] = None
    rows.to_csv(folder / "survey.csv", sep=";", decimal=",", index=False, encoding="utf-16")
    return folder / "survey.csv", landscape.write(folder / "embeddings.tif"), rows.dropna()


def test_the_reading_opens_the_run_and_stays_with_the_model(cli, survey, tmp_path):
    table, raster, used = survey
    said = cli("fit", table, "--target", "<b>P (mg/kg)", "--embeddings", raster, "--out", tmp_path).stderr.splitlines()
    assert said[0] == "Read survey.csv (separator semicolon, encoding UTF-16): 59 row(s) used, 1 left out."
    assert "Gen_lon" in said[1]

    (read,) = json.loads((tmp_path / "metrics.json").read_text())["read"]
    values = used["<b>P (mg/kg)"]
    assert (read["units"], read["range"]) == ("mg/kg", pytest.approx([values.min(), values.max()]))
    west, east, south, north = used["Gen_lon"].min(), used["Gen_lon"].max(), *used["Gen_lat"].agg(["min", "max"])
    assert read["extent"] == pytest.approx([west, south, east, north])
    assert undermap.load_model(tmp_path).metrics["read"] == [read]

    page = (tmp_path / "report.html").read_text()
    assert "<b>P" not in page
    assert all(line.strip() in html.unescape(page) for line in said[:4])


def test_a_command_without_a_target_shows_its_reading_too(cli, survey, tmp_path):
    table, raster, _ = survey
    done = cli("sample", table, "--embeddings", raster, "--out", tmp_path / "with.csv")
    assert done.stderr.startswith("Read survey.csv (separator semicolon, encoding UTF-16): 60 row(s) used, 0 left out.")


def test_carbon_from_organic_matter_is_labelled_as_carbon(survey, tmp_path):
    _, raster, used = survey
    rows = used.assign(**{"OM %": used["<b>P (mg/kg)"].abs() / 10})
    model = undermap.fit(rows, "OM %", property="soc", carbon_fraction=0.5, embeddings=raster, quiet=True)
    assert model.metrics["target"] == "carbon from OM %"
    assert model.metrics["read"][0]["range"][1] == pytest.approx(rows["OM %"].max() / 2)
