import pytest

from tests.tables.test_depths import listed, profile
from undermap.core.errors import InputError


@pytest.fixture
def stock(read):
    return lambda text, **options: read(
        text, "oc_percent", property="soc", stock=True, **{"interval": "0-30"} | options
    )


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("BLD,CRF", "1.25,20"),
        ("BLD,CRFVOL", "1250,20"),
        ("BLDFIE,CRFVOL", "1250,20"),
        ("bdfiod_value_avg,cfvo_value_avg", "1.25,20"),
        ("bdod (cg/cm3),cfvo (cm3/dm3)", "125,200"),
        ("dbthirdbar_r,fragvol_r", "1.25,20"),
        ("BlkDens,CfPc", "1.25,20"),
        ("Dry bulk density (kg m-3),Stone fraction", "1250,0.2"),
        ("BD_core,BD_sd,Coarse fraction,Coarse sand", "1.25,0.1,20,35"),
        ("bd,Gravel % w/w,Gravel % v/v", "1.25,35,20"),
        ("bdwsod,cfgr", "1.25,20"),
        ("BD whole soil,stones_pct", "1.53,20"),
    ],
)
def test_densities_and_stones(stock, header, cells):
    samples = stock(profile(f"top,bottom,oc_percent,{header}", f"0,30,2,{cells}"))
    assert list(samples.target) == pytest.approx([60])
    assert {"horizons", "bulk density", "stones"} <= set(samples.reading().columns)


def test_a_code_states_its_units(stock):
    assert list(stock(profile("top,bottom,oc_percent,BLD,CRF", "0,30,2,1,1")).target) == pytest.approx([59.4])


@pytest.mark.parametrize(
    "stones", ["Gravel % w/w", "Gravel (wt%)", "stones_mass_pct", "Coarse fragments (% by weight)", "CFGR", "wpg2"]
)
def test_gravel_by_mass(stock, stones):
    # 70 g of fine earth fill 50 cm³, and 30 g of gravel 11.3 more.
    samples = stock(profile(f"top,bottom,oc_percent,bd,{stones}", "0,30,2,1.4,30"))
    assert list(samples.target) == pytest.approx([2 * 30 * 70 / (50 + 30 / 2.65)])
    assert "by mass" in samples.reading().columns["stones"]


@pytest.mark.parametrize(
    ("header", "cells", "message"),
    [
        ("bd,Gravel (g)", "1.4,30", "an amount"),
        ("bd,stone_weight", "1.4,30", "an amount"),
        ("bd,stones", "1.4,0.3", "percentage or a fraction"),
        ("bd,gravel,stones", "1.4,30,5", "--stones"),
        ("bd", "140", "kg/m³ or in cg/cm³"),
        ("bd (g/cm3)", "1400", "its units"),
        ("bdfiod,bdfi33", "1.4,1.3", "--bulk-density"),
    ],
)
def test_what_could_mean_two_things_is_a_question(stock, header, cells, message):
    with pytest.raises(InputError, match=message):
        stock(profile(f"top,bottom,oc_percent,{header}", f"0,30,2,{cells}", sites=8))


def test_an_impossible_cell_costs_one_profile(stock):
    text = profile("top,bottom,oc_percent,BLD,CRF", "0,10,2,1,0", "10,30,2,1,0", "30,60,1,9,0", sites=2)
    for site, cells in enumerate(["0,0", "3.1,0", "1300,0", "1,120", ",0"]):
        text += f"{site + 5},52,0,10,2,1,0\n{site + 5},52,10,30,2,{cells}\n"
    samples = stock(text)
    assert list(samples.target) == [60, 60]
    assert [(row, why[:21]) for row, why in listed(samples)] == [
        *((row, "impossible value: BLD") for row in (9, 11, 13)),
        (15, "impossible value: CRF"),
        (17, "no value of BLD"),
    ]


@pytest.mark.parametrize(
    "rock",
    ["15,60,R,,,", "15,,2R,,,", "15,18,Bedrock,,,", "15,20,R,0,,", "15,20,R,0,2.8,0", "15,30+,R,,,", "15,40,C,,,100"],
)
def test_rock_holds_no_carbon(stock, read, rock):
    text = profile("top,bottom,horizon,oc_percent,bd,stones_pct", "0,15,A,3,1.2,0", rock)
    samples = stock(text)
    assert (list(samples.target), samples.dropped) == (pytest.approx([54]), {})
    assert any("reach rock" in note for note in samples.notes)
    assert list(stock(text, interval="20-30").target) == [0]


def test_other_ways_to_end_in_rock(stock, read):
    assert list(stock(profile("depth,hzname,oc_percent,bd", "0-15,A,3,1", "15+,R,,")).target) == [45]
    assert list(stock(profile("depth,hzname,oc_percent,bd", "0-5,R,,") + "2,52,0-30,A,1,1\n").target) == [0, 30]
    assert list(stock(profile("depth,Depth to bedrock (m),oc_percent,bd", "0-15,0.15,3,1")).target) == [45]
    stocks = profile("depth,horizon,soc_t_ha", "0-15,A,45", "15-50,R,")
    assert list(read(stocks, "soc_t_ha", property="soc", interval="0-30").target) == [45]


def test_only_rock_is_rock_and_only_in_a_stock(stock, read):
    header = "top,bottom,horizon,oc_percent,bd"
    assert not len(stock(profile(header, "0,15,A,3,1", "15,60,C,,")))
    assert not len(stock(profile(header, "0,15,A,3,1", "25,60,R,,")))
    assert not len(stock(profile(f"{header},bedrock_depth", "0,15,A,3,1,0.8")))
    assert list(stock(profile(header, "0,15,A,3,1", "15,60,R,1,1")).target) == [60]
    assert not len(read(profile(header, "0,15,A,3,1", "15,60,R,,"), "oc_percent", interval="0-30"))


def test_bedrock_within_a_horizon_ends_it(stock, read):
    header = "top,bottom,oc_percent,bd,depth_to_bedrock_cm"
    samples = stock(profile(header, "0,15,2,1,20", "15,30,1,1,", "30,60,,,"))
    assert (list(samples.target), samples.dropped) == ([35], {})
    assert samples.reading().columns["target"] == "oc_percent, as a stock over 0-30 cm"
    assert list(stock(profile(header, "0,15,2,1,15", "15,30,,,15")).target) == [30]
    assert list(stock(profile(header, "0,15,2,1,0", "15,30,1,1,0")).target) == [45]
    assert "below its bedrock" in listed(stock(profile(header, "0,15,2,1,12", "15,30,1,1,12")))[0][1]
    measured = profile("depth,soc_t_ha,depth_to_bedrock_cm", "0-15,30,20", "15-40,5,20")
    assert list(read(measured, "soc_t_ha", property="soc", interval="0-30").target) == [35]
