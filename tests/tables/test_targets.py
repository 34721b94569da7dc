import pytest

from tests.tables.test_layouts import table
from undermap.core.errors import InputError

NGA_WEST2 = {
    "Station ID": ["a", "b", "c", "d", "e"],
    "Vs30 (m/s)": [-999, -999, -999, 640, -999],
    "Vs30 from slope (m/s)": [300, 310, 320, 330, 340],
    "Vs30 for Analysis (m/s)": [250, 380, 515, 640, 720],
    "Vs30 Code": ["0", "1", "0", "0", "2a_3b"],
    "sigma_lnV": [0.1, 0.12, 0.1, 0.1, 0.35],
}


@pytest.mark.parametrize("target", [None, "vs30"])
@pytest.mark.parametrize("sparse", ["Vs30 (m/s)", "Vs30 measured (m/s)"])
@pytest.mark.parametrize("gap", [-999, 0, None])
def test_a_nearly_empty_column_gives_way(read, target, sparse, gap):
    frame = table(**NGA_WEST2).replace(-999, gap).rename(columns={"Vs30 (m/s)": sparse})
    samples = read(frame, target, needs_target=True, property="vs30", error="sigma_lnV")
    assert (samples.target_name, list(samples.target)) == ("Vs30 for Analysis (m/s)", [250, 380, 515, 640])
    assert f"as {sparse} has a usable value in only 25%" in samples.notes[0]


def test_a_column_that_is_named_is_taken_however_empty(read):
    assert list(read(table(**NGA_WEST2), "Vs30 (m/s)", property="vs30").target) == [640]


def test_a_proxy_does_not_replace_few_measurements(read):
    frame = table(**NGA_WEST2).drop(columns="Vs30 for Analysis (m/s)")
    assert list(read(frame, "vs30", property="vs30").target) == [640]


def test_a_fuller_column_is_named(read):
    samples = read(table(vs30=[200, 300, None], vs30_final=[200, 300, 400]), needs_target=True, property="vs30")
    assert "vs30_final has more values than vs30" in samples.notes[0]


def test_nearly_empty_columns_of_carbon_and_temperature(read):
    carbon = table(soc_percent=[1, None, None], oc_lab_percent=[1, 2, 3])
    assert len(read(carbon, needs_target=True, property="soc")) == 3
    wells = table(temperature_c=[50, None, None], bht_c=[50, 60, 70], depth_ft=3281, depth_m=1000)
    samples = read(wells, needs_target=True, property="temperature", correction="none")
    assert (len(samples), samples.readings[0].columns["depth"]) == (3, "depth_m, in m")


def test_two_columns_that_are_as_plausible_stop_the_run(read):
    with pytest.raises(InputError, match=r"'Vs30_MASW' and 'Vs30_ReMi'.*--target"):
        read(table(Vs30_MASW=[300], Vs30_ReMi=[340]), needs_target=True, property="vs30")


@pytest.mark.parametrize("name", ["Median VS30 (m/s)", "StationVs30_m_s", "Vs30_median", "Vs30"])
def test_new_zealands_sites(read, name):
    columns = {name: [190, 430], "Q_Vs30": ["Q1", "Q3"], "σln(VS30)": [0.05, None], "Vs30_Ref": [31, 45]}
    samples = read(table(**columns), needs_target=True, property="vs30")
    assert (list(samples.target), samples.units) == ([190, 430], "m/s")
    assert "1 rows have the quality Q3" in samples.notes[-1]


def test_openquakes_flag_is_not_the_target(read):
    samples = read(table(vs30=[300, 400], vs30measured=[True, False]), needs_target=True, property="vs30")
    assert list(samples.target) == [300]


def test_the_heat_flow_database(read):
    frame = table(q=[61.0, 74.5], q_uncertainty=[4.0, None], qc=[58, 80], water_temperature=[2.1, 3.0])
    assert list(read(frame, "q", error="q_uncertainty").error) == [4, 4]
    with pytest.raises(InputError, match=r"heat flow, not temperatures.*--target q"):
        read(frame, needs_target=True, property="temperature")


@pytest.mark.parametrize(
    "name",
    ["OM %", "som_pct", "OMpct", "LOI550 (%)", "LOI 550 °C (%)", "Humus [%]", "Organic Matter (%)", "OM (OC x 1.72) %"],
)
@pytest.mark.parametrize("named", [True, False])
def test_organic_matter_is_not_carbon(read, name, named):
    frame, target = table(**{name: [4.0, 120.0], "sd": 1.0}), name if named else None
    with pytest.raises(InputError, match=r"organic matter.*--carbon-fraction"):
        read(frame, target, needs_target=True, property="soc")
    samples = read(frame, target, needs_target=True, property="soc", carbon_fraction=0.5, error="sd")
    assert (list(samples.target), list(samples.error), samples.units) == ([2], [0.5], "%")
    assert list(read(frame, name).target) == [4, 120]


@pytest.mark.parametrize(
    "name", ["OC_from_LOI_pct", "SOM-C (%)", "Humus carbon %", "SOC (LOI) %", "O.C. (%)", "C.O. %", "bottom_value_pct"]
)
def test_carbon_that_mentions_organic_matter_is_carbon(read, name):
    assert list(read(table(**{name: [4.0]}), name, property="soc").target) == [4]


def test_only_the_table_of_organic_matter_is_converted(read):
    tables = [table(oc_percent=[1.0]), table(om_percent=[4.0])]
    samples = read(tables, "oc_percent,om_percent", property="soc", carbon_fraction=0.5)
    assert list(samples.target) == [1, 2]
    with pytest.raises(InputError, match="--property soc"):
        read(tables[1], "om_percent", carbon_fraction=0.5)


def test_two_targets_in_one_table_stop_the_run(read):
    with pytest.raises(InputError, match=r"both 'clay' and 'sand'.*--targets.*one at a time"):
        read(table(clay=[20], sand=[40]), "clay,sand")
    assert list(read([table(clay=[20]), table(Ton=[30])], "clay,CLAY,Ton").target) == [20, 30]
    assert list(read(table(**{"clay, total": [20], "clay": [5], "total": [9]}), "clay, total").target) == [20]


def test_a_filter_that_leaves_no_row_is_blamed_and_not_the_target(read):
    with pytest.raises(InputError, match="matches --where"):
        read(table(vs30_final=[300]), needs_target=True, property="vs30", where="lon > 90")


@pytest.mark.parametrize(
    ("preset", "exact", "doubtful", "value"),
    [("vs30", "Vs30 (m/s)", "Vs30_Wills", 300), ("soc", "SOC (%)", "OC_subsoil (%)", 3)],
)
def test_a_fuller_column_of_other_values_does_not_displace_an_exact_name(read, preset, exact, doubtful, value):
    frame = table(**{exact: [value, None, None], doubtful: [value / 2] * 3})
    with pytest.raises(InputError) as error:
        read(frame, needs_target=True, property=preset)
    assert f"{exact!r} and {doubtful!r}" in str(error.value)
    assert list(read(frame, exact, property=preset).target) == [value]


@pytest.mark.parametrize("name", ["O.M. (%)", "M.O. (%)", "Mat. Org. (%)", "S.O.M. %", "L.O.I. %", "Org. Subst. %"])
def test_abbreviations_of_organic_matter_are_not_carbon(read, name):
    with pytest.raises(InputError, match=r"organic matter.*--carbon-fraction"):
        read(table(**{name: [4.0]}), name, property="soc")
