import numpy as np
import pandas as pd
import pytest

from undermap.core.errors import InputError


def profile(header, *rows, sites=1):
    return f"lon,lat,{header}\n" + "".join(f"{1 + site / 50},51,{row}\n" for site in range(sites) for row in rows)


def listed(samples):
    return samples.dropped_rows().to_numpy().tolist()


@pytest.mark.parametrize(
    "names",
    [
        "UHDICM,LHDICM",
        "upper_depth,lower_depth",
        "TOP,BOT",
        "DepthFrom,DepthTo",
        "hzdept_r,hzdepb_r",
        "TOPDEP,BOTDEP",
        "UpDpth,LowDpth",
        "start_depth,end_depth",
        "Top of layer (cm),Base of layer (cm)",
        "upper,lower",
        "mindepth,maxdepth",
    ],
)
def test_names_of_tops_and_bottoms(read, names):
    samples = read(profile(f"{names},v", "0,10,7", "10,40,1"), "v", interval="0-30")
    assert list(samples.target) == [3]
    assert samples.reading().columns["horizons"].startswith(names.replace(",", " to ") + ", in cm")


@pytest.mark.parametrize(
    ("header", "first", "second"),
    [
        ("Top Depth (in),Bottom Depth (in)", "0,4", "4,18"),
        ("topin,botin", "0,4", "4,18"),
        ("top_in,bottom_in", "0,4", "5,18"),
        ("top,bottom", '0,"4"""', '"4""","18"""'),
        ("top,bottom", "0 in,4 in", "4 in,18 in"),
        ("top,bottom,depth_units", "0,4,in", "10.16,50,cm"),
        ("Depth (in.)", "0-4", "4-18"),
        ("Depth", "0-4 in", "4-18 in."),
        ("Depth", "0 to 4 inches", "4 to 18 inches"),
        ("Depth", '"0-4"""', '"4""-18"""'),
        ("Depth", "0–4″", "4–18″"),
        ("Depth", "0-4''", "4-18''+"),
        ("Depth", "0-4 in", "10.16-50 cm"),
    ],
)
def test_inches(read, header, first, second):
    samples = read(profile(f"{header},v", f"{first},7", f"{second},1"), "v", interval="0-30")
    assert list(samples.target) == pytest.approx([(7 * 10.16 + 19.84) / 30])
    assert "inches" in samples.reading().columns["horizons"]


def test_units_must_agree(read):
    with pytest.raises(InputError, match="cells in 'inches', but is said to be in cm"):
        read(profile("Depth (cm),v", "0-12 in,1"), "v", interval="0-30")
    with pytest.raises(InputError, match="m or in cm"):
        read(profile("top,bottom,v", "0,0.3,1"), "v", interval="0-30")


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        ("prediction,lower,upper,Depth (cm)", ["5,2,80,0-10", "5,2,80,10-30"]),
        ("lower,upper,Depth (cm)", ["2,80,0-10", "2,80,10-30"]),
        ("upper_input,lower_input,prediction,lower,upper", ["0,10,-5,-80,-2", "10,30,-5,-80,-2"]),
    ],
)
def test_the_limits_of_a_prediction_are_no_depths(read, header, rows):
    assert list(read(profile(f"{header},v", f"{rows[0]},7", f"{rows[1]},1"), "v", interval="0-30").target) == [3]


@pytest.mark.parametrize("litter", ["-4,0", "4,0", "0,-4", "-6,-2", "-4-0", "+4-0", "4-0", "-6 to -2"])
def test_litter_lies_outside_the_interval(read, litter):
    header, soil = ("top,bottom,v", "0,30,2") if "," in litter else ("depth,v", "0-30,2")
    samples = read(profile(header, f"{litter},45", soil, sites=3), "v", interval="0-30")
    assert (list(samples.target), samples.dropped) == ([2] * 3, {})


def test_depths_that_are_negative_open_ended_or_noisy(read):
    for rows in (["0,-10,7", "-10,-30,1"], ["0,10,7", "10,30+,1"], ["0,10.0000047,7", "9.9999976,29.999998,1"]):
        assert list(read(profile("top,bottom,v", *rows), "v", interval="0-30").target) == [3]


def test_one_slip_in_the_depths_is_listed_and_a_habit_stops(read):
    text = profile("depth,v", "0-10,7", "10-30,1", sites=12)
    samples = read(text + "5,52,0-10,7\n5,52,30-10,1\n6,52,0-10,7\n6,52,30-Oct,1\n", "v", interval="0-30")
    assert list(samples.target) == [3] * 12
    assert listed(samples) == [
        [27, "the horizon's bottom lies above its top"],
        [29, "the horizon's depths cannot be read"],
    ]
    with pytest.raises(InputError, match="into a date"):
        read(text.replace("10-30", "30-Oct"), "v", interval="0-30")
    with pytest.raises(InputError, match="other way round"):
        read(profile("bottom,top,v", "0,10,7", "10,30,1"), "v", interval="0-30")


def test_two_tops_that_differ_are_a_question(read):
    with pytest.raises(InputError, match=r"'top' and 'hzn_top'.*--depth TOP,BOTTOM"):
        read(profile("top,hzn_top,bottom,v", "0,2,30,1"), "v", interval="0-30")


@pytest.mark.parametrize(
    ("header", "first", "second"),
    [
        ("Depth (cm)", "0-10", "10-30"),
        ("top,bottom", "0,10", "10,30"),
        ("UHDICM,LHDICM", "0,10", "10,30"),
        ("depth_cm", "5", "20"),
        ("Depth below ground", "5", "20"),
        ("Depth", "topsoil", "subsoil"),
        ("Horizon", "Ap", "Bt"),
        ("Horizont", "Ap", "Bv"),
        ("top_cm", "0", "10"),
        ("hzn_top", "0", "10"),
        ("bottom", "10", "30"),
        ("Prof (cm)", "0-10", "10-30"),
        ("Stratum", "0-10", "11-30"),
    ],
)
def test_depths_are_never_pooled_but_replicates_are(read, header, first, second):
    with pytest.raises(InputError, match=r"--interval.*--depth"):
        read(profile(f"{header},v", f"{first},7", f"{second},1", sites=3), "v")
    samples = read(profile(f"{header},v", f"{first},7", f"{first},1", sites=3), "v")
    assert (len(samples), samples.notes) == (6, ())
    assert len(read(profile(f"{header},v", f"{first},7", f"{second},1", sites=3))) == 6


@pytest.mark.parametrize(
    ("header", "first", "second"),
    [
        ("subplot", "1-2", "2-3"),
        ("water_table_depth", "5", "20"),
        ("lower,upper", "1,9", "0,3"),
        ("from,to", "May,June", "June,July"),
    ],
)
def test_replicates_may_differ_in_other_things(read, header, first, second):
    assert len(read(profile(f"{header},v", f"{first},7", f"{second},1", sites=3), "v")) == 6


def test_a_depth_may_be_the_target(read):
    assert len(read(profile("depth_cm", "70", "90", sites=3), "depth_cm")) == 6


def test_a_stray_depth_is_named_and_stops_nothing(read):
    frame = pd.DataFrame({"lon": np.append(np.arange(150), 0) / 50 + 1, "lat": 51, "depth": "0-10", "v": 1.0})
    frame.loc[150, "depth"] = "0-15"
    assert "modelled as one depth" in read(frame, "v").notes[-1]


def test_a_horizon_is_modelled_at_its_middle(read):
    text = profile("Depth (in),UHDICM,LHDICM,v", "0-10,0,10,7", "10-30,10,30,1")
    assert list(read(text, "v", depth="Depth (in)").depth) == pytest.approx([0.127, 0.508])
    assert list(read(text, "v", depth="UHDICM,LHDICM").depth) == [0.05, 0.2]
    assert list(read(text, "v", depth="LHDICM").depth) == [0.1, 0.3]


def test_a_table_without_a_usable_horizon_reads_as_empty(read):
    for row in ("0-30,2,", "0-30,,1"):
        text = profile("depth,oc_percent,bd", row)
        assert not len(read(text, "oc_percent", property="soc", stock=True, interval="0-30"))
    for options in ({"interval": "0-30"}, {"depth": "depth"}, {}):
        with pytest.raises(InputError, match="No row"):
            read(profile("depth,v", "0-10,1"), "v", where="v > 5", **options)


def test_real_depths_may_stand_beside_a_prediction(read):
    text = profile("upper,lower,prediction,v", "0,10,2,7", "10,30,20,1")
    assert list(read(text, "v", interval="0-30").target) == [3]
    with pytest.raises(InputError, match="prediction, lower, upper"):
        read(profile("prediction,lower,upper,v", "5,2,80,1"), "v", interval="0-30")


def test_litter_in_several_layers(read):
    for header, rows in (("top,bottom", ["9,6", "6,2", "2,0", "0,30"]), ("depth", ["9-6", "6-2", "2-0", "0-30"])):
        text = profile(f"{header},v", *(f"{row},45" for row in rows[:3]), f"{rows[3]},2", sites=3)
        samples = read(text, "v", interval="0-30")
        assert (list(samples.target), samples.dropped) == ([2] * 3, {})


def test_two_tables_do_not_pool_their_depths(read, save):
    upper = save(profile("Depth (cm),v", "0-10,7", sites=3), "a.csv")
    with pytest.raises(InputError, match=r"a.csv and b.csv hold the same sites at different depths"):
        read([upper, save(profile("top,bottom,v", "10,30,1", sites=3), "b.csv")], "v")
    assert len(read([upper, save(profile("top,bottom,v", "0.0,10.0,1", sites=3), "b.csv")], "v")) == 6
    assert "as one depth" in read([upper, save("lon,lat,depth,v\n5,52,0-20,1\n", "b.csv")], "v").notes[-1]


def test_the_reading_gives_depths_and_their_units(read):
    text = profile("top_cm,bottom_mm,v", "0,100,7", "10,400,1", sites=3)
    assert read(text, "v", interval="0-30").readings[0].lines()[:6] == [
        "Read samples.csv (separator comma, encoding UTF-8): 3 profile(s) used, 0 row(s) left out.",
        "  position: lon and lat, in degrees on WGS84",
        "  horizons: top_cm, in cm, to bottom_mm, in mm",
        "  range of depths: 0 to 40 cm",
        "  profiles: 3, of 6 horizon(s) in all",
        "  target: v, as the mean over 0-30 cm, from 3.00 to 3.00 (no units stated)",
    ]
    assert (
        read(profile("depthft,v", "10,7", "100,1"), "v", depth="depthft").readings[0].columns["range of depths"]
        == "3.048 to 30.48 m"
    )
