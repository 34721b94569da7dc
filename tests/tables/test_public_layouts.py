"""The column names and habits of published tables, with made-up values."""

import openpyxl
import pytest

from undermap.core.errors import InputError

TOPSOIL = {"needs_target": True, "property": "soc", "interval": "0-30"}


def lines(*rows, separator=","):
    return "".join(row.replace("|", separator) + "\n" for row in rows)


def places(samples):
    return list(zip(samples.lon.round(3), samples.lat.round(3), strict=True))


def test_wosis_snapshot(read, save):
    profiles = lines(
        "profile_id|dataset_id|country_id|country_name|geom_accuracy|latitude|longitude|dsds|cwrb_publication_year",
        "501|{AF-X}|NA|Namibia|0.01|-21.513|17.204|60|2006",
        "502|{AF-X}|KE|Kenya|1e-06|0.417|36.118|40|",
        separator="\t",
    )
    layers = lines(
        "profile_id|profile_layer_id|upper_depth|lower_depth|layer_name|litter|orgc_value|orgc_value_avg|orgc_method"
        "|orgc_date|orgc_dataset_id|orgc_profile_code|orgc_licence|totc_value|totc_value_avg",
        '501|1|0|10|A|f|{1:11.0,2:13.0}|12|{"1:calculation = unknown"}|{1:1998-4-2}|AF-X|17|CC BY|{1:14.0}|14',
        '501|2|10|60|B|f|{1:6.0}|6|{"1:calculation = unknown"}|{1:1998-4-2}|AF-X|17|CC BY||',
        '502|3|0|40|A|f|{1:21.5}|21.5|{"1:calculation = unknown"}|{1:????-??-??}|AF-X|18|CC BY||',
        separator="\t",
    )
    samples = read(save(profiles, "profiles.tsv"), join=save(layers, "layers_chemical.tsv"), **TOPSOIL)
    assert places(samples) == [(17.204, -21.513), (36.118, 0.417)]
    assert (list(samples.target), samples.units) == (pytest.approx([8, 21.5]), "g/kg")


def iscn(densities):
    return lines(
        "dataset_name_sub|lat (dec. deg)|long (dec. deg)|datum (datum)|site_name|observation_date (YYYY-MM-DD)"
        "|profile_name|layer_name|layer_top (cm)|layer_bot (cm)|hzn_desgn|bd_method|bd_samp (g cm-3)|bd_tot (g cm-3)"
        "|bd_whole (g cm-3)|bd_other (g cm-3)|c_tot (percent)|oc (percent)|loi (percent)|soc (g cm-2)|soc_carbon_flag"
        "|wpg2_method|wpg2 (percent)",
        f"Own|61.213|-149.104|NAD83|S1|43266|P1|P1-1|0|10|A|core|{densities}|5.2|5|9|0.5|no_fill||20",
        f"Own|61.213|-149.104|NAD83|S1|43266|P1|P1-2|10|30|B|core|{densities}|2.1|2|4|0.4|no_fill||20",
        separator=";",
    )


def test_iscn_contents_and_stocks(read):
    with pytest.raises(InputError, match=r"both 'oc \(percent\)' and 'soc \(g cm-2\)'"):
        read(iscn("1|||"), **TOPSOIL)
    contents = read(iscn("1|||"), "oc", **TOPSOIL)
    assert (places(contents), list(contents.year)) == ([(-149.104, 61.213)], [2018])
    assert (list(contents.target), contents.units) == (pytest.approx([3]), "%")
    stocks = read(iscn("1|||"), "soc (g cm-2)", **TOPSOIL)
    assert (list(stocks.target), stocks.units) == (pytest.approx([90]), "t C/ha")


@pytest.mark.parametrize(
    ("densities", "fine_earth"), [("1|1.3||", 0.8 / (0.8 + 0.2 / 2.65)), ("|1.5||", 1.2), ("||1.5|", 1.2)]
)
def test_iscn_densities_with_and_without_stones(read, densities, fine_earth):
    assert list(read(iscn(densities), "oc", stock=True, **TOPSOIL).target) == pytest.approx([90 * fine_earth])


def test_coastal_carbon_library(read, save):
    cores = lines(
        "study_id|site_id|core_id|year|month|day|latitude|longitude|position_accuracy|elevation_datum|max_depth",
        "Doe_et_al_2022|Bay|BAY_1|2019|7|17|41.713|-70.204|NA|NAVD88|30",
        "Doe_et_al_2022|Bay|BAY_2|2020|7|18|41.724|-70.215|NA|NAVD88|50",
    )
    series = lines(
        "study_id|site_id|core_id|method_id|depth_min|depth_max|dry_bulk_density|fraction_organic_matter"
        "|fraction_carbon",
        "Doe_et_al_2022|Bay|BAY_1|single set of methods|0|10|0.25|0.41|0.2",
        "Doe_et_al_2022|Bay|BAY_1|single set of methods|10|30|0.5|0.22|0.1",
        "Doe_et_al_2022|Bay|BAY_2|single set of methods|0|50|0.8|NA|0.05",
    )
    options = TOPSOIL | {"join": save(series, "depthseries.csv"), "units": "g/g", "stock": True}
    samples = read(cores, "fraction_carbon", **options)
    assert (places(samples), list(samples.year)) == ([(-70.204, 41.713), (-70.215, 41.724)], [2019, 2020])
    assert (list(samples.target), samples.units) == (pytest.approx([150, 120]), "t C/ha")
    with pytest.raises(InputError, match="--carbon-fraction"):
        read(cores, "fraction_organic_matter", **options)


def test_open_soil_spectral_library(read):
    text = lines(
        "id.layer_uuid_txt|longitude.point_wgs84_dd|latitude.point_wgs84_dd|layer.sequence_usda_uint16"
        "|layer.upper.depth_usda_cm|layer.lower.depth_usda_cm|observation.date.begin_iso.8601_yyyy.mm.dd"
        "|observation.date.end_iso.8601_yyyy.mm.dd|longitude.county_wgs84_dd|latitude.county_wgs84_dd"
        "|bd_usda.a4_g.cm3|c.tot_usda.a622_w.pct|cf_usda.c236_w.pct|oc_usda.c729_w.pct",
        "a1|-96.713|40.804|1|0|10|2018-05-02|2018-05-02|-96.688|40.784|1|5.3|20|5",
        "a2|-96.713|40.804|2|10|35|2018-05-02|2018-05-02|-96.688|40.784|1|2.4|20|2",
    )
    samples = read(text, stock=True, **TOPSOIL)
    assert (places(samples), list(samples.year)) == ([(-96.713, 40.804)], [2018])
    assert list(samples.target) == pytest.approx([90 * 0.8 / (0.8 + 0.2 / 2.65)])


RMQS = lines(
    "no_campagne|id_site|date_complete|code_dept|site_officiel|x_theo|y_theo|type_profil_rmqs|no_couche"
    "|profondeur_hz_sup|profondeur_hz_inf|argile|sable_grossier|carbone_16_5_1|mat_org_0",
    "1|71|12/03/2006|03|True|700000,00|6600000,00|C|9|-4|0|ND|ND|310,5|537",
    "1|71|12/03/2006|03|True|700000,00|6600000,00|C|1|0|20|210|120|24,5|42,4",
    "1|71|12/03/2006|03|True|700000,00|6600000,00|C|2|20|50|260|110|9,5|16,4",
    "1|72|14/03/2006|03|True|716000,00|6600000,00|C|1|0|30|190|300|ND|ND",
    separator=";",
)


def test_french_rmqs(read):
    options = TOPSOIL | {"crs": "EPSG:2154", "units": "g/kg", "censored": "drop"}
    samples = read(RMQS, "carbone_16_5_1", **options)
    assert (places(samples), list(samples.year)) == ([(3, 46.5)], [2006])
    assert (list(samples.target), samples.units) == (pytest.approx([19.5]), "g/kg")
    with pytest.raises(InputError, match="--carbon-fraction"):
        read(RMQS, "mat_org_0", **options)
    with pytest.raises(InputError, match="several depths"):
        read(RMQS, "carbone_16_5_1", **options | {"interval": None})


def test_brazilian_soildata(read):
    text = lines(
        "dataset_id|observacao_id|coord_x|coord_y|coord_precisao|data_ano|camada_id|camada_nome|profund_sup"
        "|profund_inf|argila|carbono|ph",
        "ctb1|P1|-53.713|-29.604|30|2019|1|A|0|10|310|24|5.1",
        "ctb1|P1|-53.713|-29.604|30|2019|2|Bt|10|45|420|9|5.3",
        separator="\t",
    )
    samples = read(text, "carbono", units="g/kg", **TOPSOIL)
    assert (places(samples), list(samples.year)) == ([(-53.713, -29.604)], [2019])
    assert (list(samples.target), samples.units) == (pytest.approx([14]), "g/kg")
    with pytest.raises(InputError, match="several depths, by 'profund_sup' and 'profund_inf'"):
        read(text, "argila")


def esm(*measured):
    return lines(
        "event_id|event_time|ev_latitude|ev_longitude|ev_depth_km|station_code|sensor_depth_m|st_latitude|st_longitude"
        "|ec8_code|vs30_m_sec|vs30_ref|vs30_calc_method|vs30_meas_type|slope_deg|vs30_m_sec_WA",
        *(
            f"XX-1|1999-01-07 07:41:24|40.91|14.25|6.0|S{n}|0.0|41.{n}13|13.{n}04|B|{speed}||||2.5|46{n}.724"
            for n, speed in enumerate(measured)
        ),
        separator=";",
    )


@pytest.mark.parametrize("others", [["", "", ""], ["512.0", "", "230.0"]])
def test_esm_flatfile_is_read_without_its_slope_proxy(read, others):
    samples = read(esm("815.0", *others), needs_target=True, property="vs30")
    assert (samples.target_name, samples.target[0], samples.units) == ("vs30_m_sec", 815, "m/s")
    assert places(samples)[0] == (13.004, 41.013)


def test_nga_subduction_flatfile(read):
    text = lines(
        "NGAsubRSN|NGAsubEQID|Earthquake_Magnitude|Hypocenter_Latitude_deg|Hypocenter_Longitude_deg|Hypocenter_Depth_km"
        "|Station_Name|Station_Latitude_deg|Station_Longitude_deg|Vs30_Selected_for_Analysis_m_s|Vs30_Code",
        "1|7|7.1|59.62|-153.34|125|One|61.213|210.104|840|0",
        "2|7|7.1|59.62|-153.34|125|Two|61.324|-149.215|410|2J_3J",
        "3|7|7.1|59.62|-153.34|125|Three|-999|-999|300|1",
        "4|7|7.1|59.62|-153.34|125|Four|61.435|-149.326|-999|-999",
        "5|7|7.1|59.62|-153.34|125|Five|61.546|-149.437|655|1",
    )
    samples = read(text, needs_target=True, property="vs30")
    assert places(samples) == [(-149.896, 61.213), (-149.437, 61.546)]
    assert (list(samples.target), samples.units) == ([840, 655], "m/s")


def test_taiwans_sshac_flatfile(read):
    text = lines(
        "EQ_ID|Lon_X.CWB|Lat_Y.CWB|Depth.CWB|STA_ID|STA_Lon_X|STA_Lat_Y|Vs30_sugg|Vs30_ref|Z1.0_sugg",
        "E1|121.734|23.912|12.5|AAA001|121.513|25.004|215.4|K12|310",
        "E1|121.734|23.912|12.5|AAA002|120.624|24.115|540.2|AW09|NA",
    )
    options = {"needs_target": True, "property": "vs30", "where": "Vs30_ref in ('K12', 'K16')"}
    with pytest.raises(InputError, match=r"two positions.*STA_Lon_X"):
        read(text, **options)
    samples = read(text, x="STA_Lon_X", **options)
    assert (places(samples), list(samples.target), samples.units) == ([(121.513, 25.004)], [215.4], "m/s")


HEAT_FLOW = (
    "q|q_uncertainty|name|lat_NS|long_EW|elevation|total_depth_MD|qc|q_top|q_bottom|probe_penetration"
    "|publication_reference|relevant_child|T_grad_mean|T_method_top|T_method_bottom|q_date|Year|ID_parent|ID",
    "71.0|5|Hole 1|48.213|9.104|410|900|68.0|100|400||Doe_etal._2021|Yes|25.1|LOGeq|LOGeq|2009-01|2021|P1|1",
    "71.0|5|Hole 1|48.213|9.104|410|900|74.0|400|900||Doe_etal._2021|Yes|27.3|LOGeq|LOGeq|2009-01|2021|P1|2",
    "55.0||26|75.324|-13.215|-1535||55.0|||3.5|Roe_1984|Yes|66.0||||1984|P2|3",
)
HEAT_FLOW_LEGEND = (
    "Global heat flow, made up",
    "P01|P02|P03|P04|P05|P06|P10|C01|C04|C05|C06|C07|C09|C27|C31|C32|C38|||",
    "M|M|M|M|M|M|R|M|M|M|M|M|M|M|M|M|M|||",
    "mW/m²|mW/m²|-|degrees|degrees|m|m|mW/m²|m|m|m|-|-|K/km|-|-|-|||",
)


@pytest.mark.parametrize("kind", ["csv", "xlsx"])
def test_ihfc_release_with_units_above_its_header(read, tmp_path, kind):
    source = lines(*HEAT_FLOW_LEGEND, *HEAT_FLOW)
    if kind == "xlsx":
        book, source = openpyxl.Workbook(), tmp_path / "release.xlsx"
        for row in (*HEAT_FLOW_LEGEND, *HEAT_FLOW):
            book.active.append(row.split("|"))
        book.save(source)
    samples = read(source, "q")
    assert places(samples) == [(9.104, 48.213), (9.104, 48.213), (-13.215, 75.324)]
    assert (list(samples.target), samples.units, samples.depth) == ([71, 71, 55], "mW/m²", None)
    assert samples.year is None or 2021 not in samples.year


@pytest.mark.parametrize(
    ("above", "units"), [("||[ft/s]", "ft/s"), ("||%", "%"), ("M|M|M", None), ("|Units of depth:|cm", None)]
)
def test_only_a_row_of_units_above_the_header_is_one(read, above, units):
    assert read(lines(above, "lon|lat|v", "1|2|3", "2|3|4"), "v").units == units


@pytest.mark.parametrize("events", [2, 150])
def test_gtnp_boreholes_from_pangaea(read, save, events):
    text = lines(
        "/* DATA DESCRIPTION:",
        "Citation:|Doe, J; Roe, R (2018): Ground temperatures, made up",
        *(f"|Hole_{n} * LATITUDE: 70.513000 * LONGITUDE: -150.204000 * ELEVATION: 12.0 m" for n in range(events)),
        "*/",
        "Event|ID|Country|Latitude|Longitude|Elevation [m]|MAGT [°C] (2015)|MAGT [°C] (2016)"
        "|Depth sed [m] (depth of MAGT measurement)|Depth sed [m] (depth of zero annual amplitude)",
        "Hole_0|1|USA|70.513|-150.204|12|-6.15|-6.05|20.00|18.00",
        "Hole_1|2|Norway|78.124|15.615|40|-2.40||10.00|",
        "Hole_2|3|Norway|78.235|15.726|55|-3.30|-3.10|15.00|12.00",
        separator="\t",
    )
    options = {"property": "temperature", "correction": "none", "depth": "Depth sed [m] (depth of MAGT measurement)"}
    samples = read(save(text, "boreholes.tab"), "MAGT [°C] (2016)", **options)
    assert places(samples) == [(-150.204, 70.513), (15.726, 78.235)]
    assert (list(samples.target), samples.units, list(samples.depth)) == ([-6.05, -3.1], "°C", [20, 15])
    assert list(samples.dropped_rows().row) == [events + 6]


@pytest.mark.parametrize("name", ["Temperature of formation", "TEMP_OF_ROCK"])
def test_of_in_a_name_is_not_fahrenheit(read, name):
    text = lines(f"lon|lat|{name}", "1|2|50")
    assert list(read(text, name, property="temperature", correction="none", units="C").target) == [50]


def test_spe_datathon_bottom_hole_temperatures(read):
    text = lines(
        "UWI|SurfLat|SurfLong|TD (ft)|GL(ft)|BHT_below sea level (ft)|BHT_ subsurface (ft)"
        "|BHTorMRT (maximum recorded temperature) oF"
        "|TSC or ORT (time since circulation or original recorded time in hours)",
        "42000000010000|29.213|-98.104|10100|400|9600|10000|212|8",
        "42000000020000|29.324|-98.215|5050|300|4700|5000|122|1.5",
    )
    options = {"property": "temperature", "correction": "none", "depth": "BHT_ subsurface (ft)"}
    samples = read(text, needs_target=True, **options)
    assert (places(samples), samples.dropped) == ([(-98.104, 29.213)], {1: "disturbed by drilling"})
    assert (list(samples.target), list(samples.depth)) == (pytest.approx([100]), pytest.approx([3048]))


def test_glenglat_measurements_join_their_boreholes(read, save):
    boreholes = lines(
        "id|source_id|glacier_name|latitude|longitude|elevation|date_min|date_max|depth",
        "1|doe2001|One|46.513|8.104|3400|2000-08-01|2000-08-02|60",
        "2|doe2001|Two|61.624|-140.215|2900|2000-07-01|2000-07-01|45",
    )
    measurements = lines(
        "borehole_id|profile_id|depth|temperature", "1|1|10|-4.5", "1|2|50|-2.5", "2|1|20|-9.5", "2|1|40|-8.5"
    )
    options = {"property": "temperature", "correction": "none", "units": "C", "depth_units": "m"}
    options |= {"needs_target": True, "join": save(measurements, "measurement.csv")}
    with pytest.raises(InputError, match=r"two ways.*id=borehole_id"):
        read(boreholes, **options)
    samples = read(boreholes, join_on="id=borehole_id", **options)
    assert places(samples) == [(8.104, 46.513)] * 2 + [(-140.215, 61.624)] * 2
    assert (list(samples.target), list(samples.depth)) == ([-4.5, -2.5, -9.5, -8.5], [10, 50, 20, 40])
    assert list(samples.group) == ["1", "1", "2", "2"]
