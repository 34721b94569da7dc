import pytest

from undermap.core.errors import InputError

VALUES = "site,v\nA,1\nB,2\nC,3\n"


@pytest.fixture
def join(read, save):
    return lambda sites, horizons, target="v", **options: read(sites, target, join=save(horizons, "h.csv"), **options)


def reasons(samples):
    return list(samples.dropped_rows()["reason"])


def test_a_site_listed_twice_counts_once(join):
    samples = join("site,lon,lat\nA,,\nA,1,51\nB,2,52\nB,2,52\nC,3,53\n", VALUES + "C,3\n")
    assert (list(samples.lon), list(samples.target)) == ([1, 2, 3], [1, 2, 3])
    assert reasons(samples)[1:] == ["the site is listed twice, and was counted once", "a copy of an earlier row"]
    assert samples.reading().columns["join"].startswith("site of samples.csv to site of h.csv")


def test_a_site_at_two_places_is_left_out_and_many_stop(join):
    samples = join("site,lon,lat\nA,1,51\nB,2,52\nB,2.1,52\nC,3,53\n", VALUES)
    assert (list(samples.target), set(reasons(samples))) == ([1, 3], {"its site is listed at several positions"})
    with pytest.raises(InputError, match="earlier site"):
        join("site,lon,lat\n" + "".join(f"A,{lon},51\n" for lon in range(1, 9)), VALUES)


@pytest.mark.parametrize(
    ("sites", "horizons"),
    [
        ("Survey_Id,lon,lat\nA,1,51\nB,2,52\n", "sample.id,surveysiteid,v\nB-1,B,2\nA-1,A,1\n"),
        ("id,lon,lat\n1,1,51\n2,2,52\n", "id,site_id,v\n71,2,2\n72,1,1\n"),
        ("id,ProfID,lon,lat\n1,A,1,51\n2,B,2,52\n", "id,ProfID,v\n1,B,2\n2,A,1\n"),
        ("site,plot,lon,lat\nfarm,A,1,51\nfarm,B,2,52\n", "site,plot,v\nfarm,B,2\nfarm,A,1\n"),
        (",name,lon,lat\n1,A,1,51\n2,B,2,52\n", ",name,v\n1,B,2\n2,A,1\n"),
    ],
)
def test_keys_are_found_by_names_and_values(join, sites, horizons):
    samples = join(sites, horizons)
    assert list(samples.lon) == list(samples.target) == [1, 2]


def test_numbers_that_match_by_chance_are_no_key(join):
    with pytest.raises(InputError, match="two ways"):
        join("id,lon,lat\n1,1,51\n2,2,52\n", "id,site_id,v\n1,2,2\n2,1,1\n")
    with pytest.raises(InputError, match="not plain"):
        join("site_id,lon,lat\n1,1,51\n2,2,52\n", "lab_id,v\n1,2\n2,1\n")


def test_joined_rows_are_replicates_only_if_something_says_so(join):
    sites = "site,lon,lat\nA,1,51\n"
    with pytest.raises(InputError, match=r"--interval.*--depth"):
        join(sites, "site,z,v\nA,1,1\nA,2,2\n")
    for other in ("rep\nA,1,1\nA,2,2", "depth\nA,1,0-10\nA,2,0-10", "pedon_id\nA,1,A1\nA,2,A2"):
        assert len(join(sites, f"site,v,{other}\n")) == 2


def test_the_layout_of_the_faos_macedonian_profiles(join):
    sites = '"","ProfID","soiltype","X","Y"\n"1","Q1","Luvisol",21.5,41.2\n"2","Q2","Regosol",21.6,41.3\n'
    horizons = (
        '"ProfID","HorID","top","bottom","SOC","BLD","CRF","SAND"\n"Q1","Q1H01",0,10,3,1,50,40\n'
        '"Q1","Q1H02",10,45,1,1.5,0,NA\n"Q1","Q1H03",45,70,NA,0,108,41\n"Q2","Q2H01",0,35,2,NA,NA,60\n'
    )
    samples = join(sites, horizons, "soc", property="soc", units="%", interval="0-30", stock=True)
    assert (list(samples.target), reasons(samples)) == ([45], ["no value of BLD"])


def test_the_layout_of_the_rapid_carbon_assessment(join):
    sites = "RaCA_Id,lat,lon\nC9901X01,40.1,-99.2\nC9901X01,40.1,-99.2\n"
    horizons = (
        "sample.id,rcasiteid,upedonid,pedon_no,TOP,BOT,hzname,SOC_pred1,Bulkdensity,Measure_BD,BDmeasured,fragvolc\n"
        "s1,C9901X01,C9901X01-1,1,0,5,A,4,1,NULL,modeled,0\ns2,C9901X01,C9901X01-1,1,5,40,Bw,1,1.2,1.2,measured,50\n"
        "s3,C9901X01,C9901X01-2,2,0,12,A,2,1,NULL,modeled,0\ns4,C9901X01,C9901X01-2,2,12,14,R,NA,NA,NULL,,NA\n"
    )
    samples = join(sites, horizons, "SOC_pred1", property="soc", units="%", interval="0-30", stock=True)
    assert list(samples.target) == pytest.approx([35, 24])


def test_a_summary_row_among_the_horizons_is_listed_as_one(read, save):
    horizons = save("site;top;bottom;v\nA;0;30;2\nB;0;30;4\nC;0;30;9\nMean;;;5\n", "horizons.csv")
    samples = read("site,lon,lat\nA,10,50\nB,11,51\nC,12,52\n", "v", join=horizons, interval="0-30")
    assert list(samples.target) == [2, 4, 9]
    assert list(samples.dropped.values()) == ["a row of totals or statistics"]
    assert "separator semicolon" in samples.reading().columns["join"]


@pytest.mark.parametrize("name", ["Kennung", "Fundort"])
def test_a_key_of_any_name_beats_two_counters(join, name):
    samples = join("id,Kennung,lon,lat\n1,A7,1,51\n2,B4,2,52\n", f"profile_id,{name},v\n1,B4,2\n2,A7,1\n")
    assert list(samples.lon) == list(samples.target) == [1, 2]


def test_a_numeric_key_that_contradicts_two_counters_is_a_question(join):
    sites = "id,Kennung,lon,lat\n" + "".join(f"{n},{700 + 13 * n},{n},51\n" for n in range(1, 7))
    horizons = "profile_id,Fundort,v\n" + "".join(f"{7 - n},{700 + 13 * n},{n}\n" for n in range(1, 7))
    with pytest.raises(InputError, match="Kennung=Fundort"):
        join(sites, horizons)
