import numpy as np
import pandas as pd
import pytest

from undermap.core.errors import InputError

LUCAS = (
    "Depth,POINTID,pH_H2O,OC,OC (20-30 cm),NUTS_0,TH_LAT,TH_LONG,SURVEY_DATE\n"
    "0-20 cm,47862690,4.8,12.4,,AT,47.15,16.13,06-07-18\n0-20 cm,47882704,4.9,< LOD,3,AT,47.27,16.17,21-08-18\n"
)
AASG = pd.DataFrame(
    [
        ("w1", 2000, "m", 60, None, "C", 12, "nil:missing"),
        ("w1", 10000, "ft", 212, 230, "F", None, "nil:missing"),
        ("w2", 500, "m", 30, None, "C", None, "undisturbed"),
        ("w3", 2000, "m", 70, None, "C", None, "equilibrium log"),
        ("w4", 2000, "m", 40, None, "C", 0.5, ""),
        ("w5", 6500, "m", 190, None, "C", None, ""),
        ("w6", None, "m", 50, None, "C", None, ""),
        ("w7", 1500, "m", 50, None, "nil:missing", None, ""),
        ("w8", 1500, "m", 50, None, "C", None, "Disturbed by drilling"),
    ],
    columns=[
        "APINo",
        "DepthOfMeasurement",
        "LengthUnits",
        "MeasuredTemperature",
        "CorrectedTemperature",
        "TemperatureUnits",
        "TimeSinceCirculation",
        "Notes",
    ],
).assign(LatDegree=40.5, LongDegree=-100.5, SRS="WGS84")


def table(**columns):
    return pd.DataFrame(columns).assign(lon=10.5, lat=50.5)


def test_lucas_needs_neither_target_nor_units(read):
    samples = read(LUCAS, needs_target=True, property="soc", censored="drop")
    assert (samples.target_name, list(samples.target), samples.units, samples.year[0]) == ("OC", [12.4], "g/kg", 2018)


@pytest.mark.parametrize(
    ("name", "units"),
    [("soc_percent", "%"), ("SOC (%)", "%"), ("soc_g_kg", "g/kg"), ("OC [g kg-1]", "g/kg"), ("soc_t_ha", "t C/ha")],
)
def test_a_header_states_the_units_of_carbon(read, name, units):
    assert read(table(**{name: [2.0]}), "soc", property="soc").units == units


@pytest.mark.parametrize(
    ("frame", "target", "options", "message"),
    [
        (table(soc=[2.0]), "soc", {"property": "soc"}, "not guessed.*--units"),
        (table(soc_percent=[2.0]), "soc", {"property": "soc", "units": "g/kg"}, "% by its name but g/kg by --units"),
        (table(soc=[150.0] * 9), "soc", {"property": "soc", "units": "%"}, "impossible"),
        (table(soc=[2.0]), "soc", {"property": "soc", "units": "mg/L"}, "cannot be 'mg/L'"),
        (table(soc=[2.0]), None, {}, "--target"),
        (table(vs30=[1100.0]), "vs30", {"property": "vs30"}, "--units"),
        (table(bht_c=[50.0]), "bht_c", {"property": "temperature"}, "--correction harrison.*--correction none"),
        (table(bht_c=[50.0]), "bht_c", {"property": "temperature", "correction": "harrison"}, "--depth"),
        (table(bht=[50.0]), "bht", {"property": "temperature", "correction": "none"}, "--units"),
        (table(bht_c=[50], depth=[9]), "bht_c", {"property": "temperature", "correction": "none"}, "--depth-units"),
        (table(corrected_c=[5]), "corrected_c", {"property": "temperature", "correction": "harrison"}, "already"),
        (table(v=[1.0], sd=[-1.0]), "v", {"error": "sd"}, "negative"),
    ],
)
def test_a_preset_asks_for_what_the_table_does_not_say(read, frame, target, options, message):
    with pytest.raises(InputError, match=message):
        read(frame, target, needs_target=True, **options)


def test_the_usgs_csv_with_a_datum_for_each_row(read):
    text = (
        "Id,Latitude,Longitude,Datum,Network/Station Code,Method,Vs30 (m/s),Max Depth (m)\n"
        "1,34,-118,NAD83,CE.1,SASW; MASW,300,NA\n2,34,-118,NAD27,NA,ReMi,400,30\n3,34,-118,WGS84,NA,CPT,0,30\n"
    )
    samples = read(text, needs_target=True, property="vs30")
    assert list(samples.target) == [300, 400]
    assert samples.lon[0] == -118
    assert 70 < (-118 - samples.lon[1]) * 92_200 < 95  # metres: the known shift in southern California
    assert "impossible" in samples.dropped[2]


def test_vs30_in_feet_with_its_error_and_without_proxies(read):
    frame = table(**{"VS30__FT_S_": [1000, 2000, 3000], "Vs30 Code": ["0", "2a", "1"], "sd": [100, 1, None]})
    samples = read(frame, "vs30", property="vs30", error="sd")
    assert list(samples.target) == pytest.approx([304.8, 914.4])
    assert list(samples.error) == pytest.approx([30.48, 30.48])
    assert "proxy" in samples.dropped[1]


def test_the_usgs_geojson_needs_no_units(read, data):
    samples = read(data / "labels" / "usgs_vs30_2015.json", "vs30", property="vs30")
    assert (len(samples), samples.units, samples.target[0], samples.lon[0]) == (2997, "m/s", 458, -112.03925)


def test_the_aasg_layout_is_converted_corrected_and_screened(read):
    samples = read(AASG.to_csv(index=False), needs_target=True, property="temperature")
    assert list(samples.target) == pytest.approx([70.64, 110, 30, 70], abs=0.01)
    assert list(samples.depth) == pytest.approx([2000, 3048, 500, 2000])
    assert list(samples.group) == ["w1", "w1", "w2", "w3"]
    assert samples.dropped == {
        4: "disturbed by drilling",
        5: "outside 0-6000 m",
        6: "no value of DepthOfMeasurement",
        7: "incomplete: no units",
        8: "disturbed by drilling",
    }
    raw = read(AASG, "MeasuredTemperature", property="temperature", correction="none")
    assert list(raw.target) == pytest.approx([60, 100, 30, 70])


def test_real_boreholes_match_their_publishers_correction(read, data):
    path = data / "labels" / "boreholes_ny_pa.csv"
    options = {"property": "temperature", "depth": "calc_depth", "depth_units": "m", "correction": "harrison"}
    celsius, fahrenheit = (read(path, name, **options) for name in ("bht_c", "bht_f"))
    published = pd.read_csv(path, encoding="latin-1").iloc[celsius.rows]
    deep = celsius.depth > 1050
    assert np.quantile(np.abs(celsius.target - published.harrison_b)[deep], 0.99) < 0.15
    assert np.quantile(np.abs(celsius.target - fahrenheit.target), 0.99) < 0.1
    assert list(celsius.dropped.values()) == ["outside 0-6000 m"]
    assert list(celsius.group) == list(published.id)  # A spreadsheet has rounded api_wellno to four values.


def test_depth_without_a_preset(read):
    frame = table(v=[1, 2], z=[-10, -20], z_ft=[10, 20])
    assumed = read(frame, "v", depth="z")
    assert list(assumed.depth) == [10, 20]
    assert "read in metres" in assumed.notes[0]
    assert list(read(frame, depth="z_ft").depth) == pytest.approx([3.048, 6.096])
    assert list(read(frame, depth="z", depth_units="cm").depth) == pytest.approx([0.1, 0.2])


def test_a_placeholder_does_not_join_distant_wells(read):
    wells = np.r_[np.repeat(np.arange(1, 21), 2), np.zeros(15, int)]
    frame = pd.DataFrame({"API": wells, "lon": np.r_[wells[:40], 30:45], "lat": 40, "z": 100, "v": 1})
    assert len(set(read(frame, "v", depth="z").group)) == 20 + 15
