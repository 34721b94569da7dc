import subprocess
import sys

import pytest

from undermap.core.errors import InputError
from undermap.sources.covariates import credits, domain_of, expand, open_builtin, reopen


def test_the_soil_papers_names_are_all_there():
    assert [len(expand(family)) for family in ("Sentinel2", "LANDSAT", "sentinel1")] == [24, 18, 4]
    assert {"elevation", "slope", "aspect", "curvature", "twi"} < set(expand("terrain"))
    assert expand("s2_soil_b8a") == ["S2_SOIL_B8A"]
    assert expand("clay") is None


@pytest.mark.parametrize(
    ("domain", "names"),
    [
        ("bare soil", ["S2_SOIL_B11", "ls_soil_b1"]),
        ("vegetation", ["S2_VEG_B4", "LS_VEG_NDWI", "NDVI", "ndvi_2020"]),
        ("radar", [*expand("sentinel1"), "VH"]),
        ("terrain", [*expand("terrain"), "slope_deg"]),
        ("other", ["soil_ph", "clay", "deviation", "B4"]),
    ],
)
def test_domains(domain, names):
    assert {domain_of(name) for name in names} == {domain}


def test_sources_give_exactly_the_names_asked_for():
    sources = open_builtin(["slope", "S1_VV", "elevation", "slope"], scale=None, dem=None)
    assert [source.names for source in sources] == [("slope", "elevation"), ("S1_VV",)]
    assert [reopen(source.describe()).describe() for source in sources] == [source.describe() for source in sources]


def test_only_what_was_used_is_credited():
    assert "© DLR" in credits(["slope", "clay"])[0]
    assert credits(["slope", "S2_VEG_B4"], dem="mine.tif", years=[2019, 2018, 2019]) == [
        "Contains modified Copernicus Sentinel data 2018, 2019."
    ]


def test_a_recorded_name_that_its_family_lacks_is_refused():
    with pytest.raises(InputError, match="sentinel1 covariate cannot be 'slope'"):
        reopen({"kind": "sentinel1", "names": ["slope"], "scale": None, "bare_soil": "strict"})


def test_knowing_the_built_in_sources_loads_no_library_of_the_network():
    program = "import sys, undermap.sources.covariates, undermap.sources.embeddings; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"obstore", "tenacity", "tifffile", "pyarrow", "zarr", "pystac_client", "ee"} & set(loaded)
