import numpy as np
import pytest

from tests.tables.test_layouts import table
from undermap.core.errors import InputError
from undermap.learners.estimator import Training
from undermap.tables.units import LENGTH


@pytest.mark.parametrize("name", ["nitrogen_unit", "Nitrogen units", "unit_nitrogen", "Unit", "UOM", "Result Units"])
def test_a_column_of_units_is_converted_to_the_commonest(read, name):
    frame = table(nitrogen=[3.0, 0.2, 0.25, 1500, 7], **{name: ["g/kg", "%", "%", "ppm", None]})
    samples = read(frame, "nitrogen")
    assert (list(samples.target), samples.units) == (pytest.approx([0.3, 0.2, 0.25, 0.15]), "%")
    assert samples.dropped == {4: "incomplete: no units"}
    assert list(read(frame, "nitrogen", units="g/kg").target) == pytest.approx([3, 2, 2.5, 1.5, 7])


@pytest.mark.parametrize(
    ("units", "expected"),
    [
        (["°F", "°F", "°C"], 50),
        (["F", "F", "C"], 50),
        (["ft", "ft", "in"], 10 / 12),
        (["mg kg-1", "mg kg-1", "µg/kg"], 0.01),
        (["cmol(+)/kg", "cmol(+)/kg", "meq/100 g"], 10),
        (["dS/m", "dS/m", "µS/cm"], 0.01),
        (["Bq/kg", "bq / kg", ""], 10),
    ],
)
def test_any_one_kind_of_units_is_converted(read, units, expected):
    samples = read(table(t=[1.0, 2.0, 10.0], unit=units), "t")
    assert (list(samples.target), samples.units) == (pytest.approx([1, 2, expected]), units[0])


@pytest.mark.parametrize("units", [["mg/kg", "mg/kg", "mg/L"], ["Bq/kg", "Bq/kg", "pCi/g"]])
def test_units_of_two_kinds_stop_the_run(read, units):
    with pytest.raises(InputError, match=f"{units[2]}.*cannot be converted to '{units[0]}'.*--where"):
        read(table(v=[1, 2, 3], units=units), "v")


@pytest.mark.parametrize(
    "other",
    [{"Unit": ["C", "C", "B"]}, {"Unit": ["Qal", "Tm", "K"]}, {"unit": [1, 2, 3]}, {"p_unit": ["%", "%", "ppm"]}],
)
def test_other_columns_called_unit_are_not_the_targets(read, other):
    samples = read(table(v=[1, 2, 3], **other), "v")
    assert (list(samples.target), samples.units) == ([1, 2, 3], None)


def test_a_converted_copy_keeps_the_units_in_its_name(read):
    frame = table(n=[2.0, 0.3], unit=["g/kg", "%"], n_percent=[0.2, 0.3])
    assert list(read(frame, "n_percent").target) == [0.2, 0.3]
    with pytest.raises(InputError, match="% by the table but g/kg by --units"):
        read(frame, "n_percent", units="g/kg")


@pytest.mark.parametrize(
    ("name", "value", "expected", "units"),
    [
        ("OC (mg/kg)", 18000, 18, "g/kg"),
        ("soc_ppm", 18000, 18, "g/kg"),
        ("TOC [mg C kg⁻¹]", 18000, 18, "g/kg"),
        ("toc_mg_kg", 18000, 18, "g/kg"),
        ("Corg (µg/g)", 18000, 18, "g/kg"),
        ("soc (dg/kg)", 180, 18, "g/kg"),
        ("ORCDRC", 18, 18, "g/kg"),
        ("SOC (g/100 g)", 1.8, 1.8, "%"),
        ("oc_g_100g", 1.8, 1.8, "%"),
        ("Organic C (% w/w)", 1.8, 1.8, "%"),
        ("SOC (Mg/ha)", 80, 80, "t C/ha"),
    ],
)
def test_units_of_carbon(read, name, value, expected, units):
    samples = read(table(**{name: [value]}), needs_target=True, property="soc")
    assert (samples.target[0], samples.units) == (pytest.approx(expected), units)


def test_carbon_with_units_in_a_column_named_after_it(read):
    samples = read(table(TOC=[2, 30000, 15], TOC_unit=["g/100 g", "mg/kg", "g/kg"]), "soc", property="soc")
    assert (list(samples.target), samples.units) == (pytest.approx([2, 3, 1.5]), "%")


def test_tables_in_ppm_and_per_cent_are_combined(read):
    samples = read([table(**{"Zn (ppm)": [120.0]}), table(zn_percent=[0.02])], "Zn,zn_percent")
    assert list(samples.target) == pytest.approx([120, 200])


@pytest.mark.parametrize("name", ["Depth (in)", "depth_in", "Depth [in.]", 'Depth (")', "Depth in inches", "Depth ″"])
def test_depths_in_inches(read, name):
    samples = read(table(v=[1], **{name: [10]}), "v", depth=name)
    assert samples.depth[0] == pytest.approx(0.254)
    assert samples.readings[0].columns["depth"] == f"{name}, in inches"


def test_inches_in_cells_and_options(read):
    assert read(table(v=[1], z=["10 in"]), "v", depth="z").depth[0] == pytest.approx(0.254)
    assert read(table(v=[1], z=[10]), "v", depth="z", depth_units="in").depth[0] == pytest.approx(0.254)
    assert LENGTH.in_header("Depth in profile") is LENGTH.in_header('"Depth"') is None
    assert LENGTH.in_header("Depth in cm").name == "cm"


@pytest.mark.parametrize(
    ("name", "options", "sigma"),
    [
        ("σln(VS30)", {}, 0.2),
        ("sigma_lnV", {}, 0.2),
        ("Sigmaln_Vs30", {}, 0.2),
        ("vs30_lnstd", {}, 0.2),
        ("lnMeasUncer", {}, 0.2),
        ("Sigma of Vs30 (in natural log Units)", {}, 0.2),
        ("uncertainty", {"error_scale": "log"}, 0.2),
        ("sd_log", {"error_scale": "log"}, 0.2),
        ("sd_log10", {}, 0.2 * np.log(10)),
        ("sigma log10(Vs30)", {"error_scale": "log"}, 0.2 * np.log(10)),
    ],
)
@pytest.mark.parametrize("preset", ["vs30", None])
def test_an_error_in_log_units_reaches_the_learner_as_written(read, name, options, sigma, preset):
    frame = table(vs30_fps=[900.0, 2400.0], **{name: [0.2, None]})
    samples = read(frame, "vs30_fps", property=preset, error=name, **options)

    class Log:
        def forward(self, y, sites):
            return np.log(y)

    assert Training(None, samples.target, samples.error).on_scale(Log())[1] == pytest.approx([sigma, sigma])
    assert samples.readings[0].columns["error"] == f"{name}, in {'ln' if sigma == 0.2 else 'log10'} units"


@pytest.mark.parametrize(
    ("target", "name", "value", "options", "expected", "said"),
    [
        ("Vs30 (m/s)", "sd", 20, {"property": "vs30"}, 20, "in m/s"),
        ("Vs30 (m/s)", "sd (ft/s)", 100, {"property": "vs30"}, 30.48, "in ft/s"),
        ("Vs30 (m/s)", "sd_fps", 100, {"property": "vs30"}, 30.48, "in ft/s"),
        ("T (°C)", "sd (°F)", 9, {}, 5, "in F"),
        ("Vs30 (m/s)", "error (%)", 10, {"property": "vs30"}, 40, "in per cent of the value"),
        ("Vs30 (m/s)", "CoV", 0.1, {"property": "vs30"}, 40, "as a share of the value"),
        ("Vs30 (m/s)", "log_error", 20, {"error_scale": "linear"}, 20, "in m/s"),
        ("Zn (mg/kg)", "sd_g_kg", 0.02, {}, 20, "in g/kg"),
        ("Zn (mg/kg)", "RSD %", 5, {}, 20, "in per cent of the value"),
        ("Cover %", "sd %", 5, {}, 5, "in %"),
        ("ln_k", "sd_ln_k", 0.2, {}, 0.2, "in ln units"),
        ("v", "geology_error", 3, {}, 3, "in the target's units"),
    ],
)
def test_an_error_in_other_units(read, target, name, value, options, expected, said):
    samples = read(table(**{target: [400.0], name: [value]}), target, error=name, **options)
    assert samples.error[0] == pytest.approx(expected)
    assert samples.readings[0].columns["error"] == f"{name}, {said}"


@pytest.mark.parametrize(
    ("target", "name", "value", "options", "message"),
    [
        ("vs30", "sigma", 0.2, {"property": "vs30"}, "--error-scale log.*--error-scale linear"),
        ("vs30", "sd_log", 0.2, {}, "natural logarithm or of log10"),
        ("vs30", "sd", 40, {"error_scale": "log"}, "too large"),
        ("soc_g_kg", "sd_percent", 2, {"property": "soc"}, "per cent of the value, or a content"),
    ],
)
def test_an_error_that_can_be_read_in_two_ways_stops_the_run(read, target, name, value, options, message):
    with pytest.raises(InputError, match=message):
        read(table(**{target: [400.0], name: [value]}), target, error=name, **options)


def test_one_impossible_error_costs_only_its_row(read):
    frame = table(v=[1, 2, 3, 4, 50], unit=["%"] * 4 + ["g/kg"], sd=[0.1, -1, 0.1, 0.1, 2])
    samples = read(frame, "v", error="sd")
    assert (list(samples.target), samples.dropped) == (pytest.approx([1, 3, 4, 5]), {1: "impossible value of sd"})
    assert samples.error[-1] == pytest.approx(0.2)


@pytest.mark.parametrize(
    ("target", "other", "units"),
    [
        ("clay", "elevation", ["m", "ft"]),
        ("pH", "P", ["mg/kg", "g/kg"]),
        ("clay", "P", ["mg/kg", "ppm"]),
    ],
)
def test_another_columns_units_leave_the_target_alone(read, target, other, units):
    samples = read(table(**{target: [5.0, 7.0], other: [200, 300], "Unit": units}), target)
    assert (list(samples.target), samples.units) == ([5, 7], None)
    assert f"call it {target}_unit" in samples.notes[-1]


@pytest.mark.parametrize(
    ("others", "options"),
    [
        ({"P": [2, 3], "Unit": ["mg/kg", "g/kg"]}, {}),
        ({"P": [2, 3], "Unit": "mg/kg"}, {"units": "g/kg"}),
        ({"P": [2, 3], "Unit": "mg/kg"}, {"units": "g/kg", "property": "soc"}),
        ({"Unit": ["K", "C"]}, {}),
    ],
)
def test_units_that_may_be_anothers_stop_the_run_until_they_are_renamed(read, others, options):
    frame = table(v=[5.0, 7.0], **others)
    with pytest.raises(InputError, match=r"'Unit' may hold the units of 'v' or.*Rename it to 'v_unit'"):
        read(frame, "v", **options)
    assert list(read(frame.rename(columns={"Unit": "other_unit"}), "v", **options).target) == [5, 7]
    assert list(read(frame.rename(columns={"Unit": "v_unit"}), "v", **options).target) != [5, 7]


def test_a_unit_is_the_targets_across_its_error_limit_and_depth(read):
    frame = table(K=[1, 2], P=[5.0, 7.0], sd=1, detection_limit=1, depth=10, Unit=["mg/kg", "g/kg"])
    assert list(read(frame, "P").target) == pytest.approx([5, 7000])


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [("mg/kg", "mg kg-1", 50), ("ppm", "ug/g", 50), ("°C", "°F", 10), ("dS/m", "µS/cm", 0.05)],
)
def test_tables_in_units_of_one_kind_are_combined(read, first, second, expected):
    samples = read([table(v=[1.0], unit=first), table(v=[50.0], unit=second)], "v")
    assert (list(samples.target), samples.units) == (pytest.approx([1, expected]), first)


@pytest.mark.parametrize("second", ["mg/L", "vol %"])
def test_tables_in_units_of_two_kinds_stop_the_run(read, second):
    with pytest.raises(InputError, match="an earlier table is in mg/kg"):
        read([table(v=[1.0], unit="mg/kg"), table(v=[50.0], unit=second)], "v")
