"""Polygons that overlap themselves or cross 180°, and samples all over the globe."""

import geopandas
import numpy as np
import pandas as pd
import pytest
import shapely
from affine import Affine
from shapely import MultiPolygon, Polygon, box

import undermap
from tests.worlds import Landscape, read_layers, survey
from undermap.geo.globe import WGS84
from undermap.geo.grid import Grid
from undermap.sources.regions import open_region
from undermap.sources.vectors import PolygonClasses
from undermap.studies.compare.study import _groups_from_polygons
from undermap.studies.summarize.zones import Zones
from undermap.tables.samples import Samples

EARTH_HECTARES = 5.10066e10
ACROSS = Polygon([(179.6, -16.9), (-179.6, -16.9), (-179.6, -16.1), (179.6, -16.1)])
OVERLAPPING = [box(0, 0, 2, 2), box(1, 1, 3, 3)]
ON_THE_SEAM = [(179, 0), (180, 0), (-180, 0), (-179, 0), (-179, 1), (-180, 1), (180, 1), (179, 1)]
# A shape, the boxes that it means, places inside it, and places outside.
SHAPES = {
    "overlapping parts": (MultiPolygon(OVERLAPPING), OVERLAPPING, [(1.5, 1.5), (0.5, 0.5)], [(0.5, 2.5)]),
    "a collection": (shapely.GeometryCollection(OVERLAPPING), OVERLAPPING, [(1.5, 1.5)], [(0.5, 2.5)]),
    "across": (
        ACROSS,
        [box(179.6, -16.9, 180.4, -16.1)],
        [(179.8, -16.5), (-179.8, -16.5)],
        [(179, -16.5), (0, -16.5)],
    ),
    "past 180": (box(179, 0, 181, 1), [box(179, 0, 181, 1)], [(179.5, 0.5), (-179.5, 0.5)], [(0, 0.5)]),
    "corners on the seam": (Polygon(ON_THE_SEAM), [box(179, 0, 181, 1)], [(179.5, 0.5), (-179.5, 0.5)], [(0, 0.5)]),
    "across, with a hole": (
        Polygon(box(178, 0, -178, 3).exterior, [box(-179, 1, 179, 2).exterior]),
        [box(178, 0, 182, 3) - box(179, 1, 181, 2)],
        [(178.5, 1.5), (-179.5, 0.5)],
        [(179.5, 1.5), (-179.5, 1.5), (0, 1.5)],
    ),
    "around a pole": (
        Polygon([(lon, -70) for lon in range(-175, 180, 10)]),
        [box(-180, -90, 180, -70)],
        [(0, -89), (179, -75)],
        [(0, -60)],
    ),
    **{
        name: (box(*edges), [box(*edges)], [(0, 1), (-120, 5)], outside)
        for name, edges, outside in [
            ("the world", (-180, -90, 180, 90), []),
            ("a belt", (-180, -10, 180, 10), [(0, 20)]),
            ("nearly the world", (-179, -60, 179, 80), [(179.5, 0)]),
            ("from the edge", (-180, 0, 60, 10), [(100, 5)]),
        ]
    },
}


def frame(*shapes, crs=WGS84):
    return geopandas.GeoDataFrame({"unit": range(len(shapes))}, geometry=list(shapes), crs=crs)


@pytest.mark.parametrize("name", SHAPES)
def test_every_option_reads_a_polygon_as_it_is_meant(name, tmp_path):
    shape, meant, inside, outside = SHAPES[name]
    frame(shape).to_file(path := tmp_path / "shape.geojson")
    lon, lat = np.array(inside + outside, float).T
    expected = np.arange(len(lon)) < len(inside)
    hectares = (
        frame(shapely.segmentize(shapely.union_all(meant), 1)).to_crs("+proj=cea +over +datum=WGS84").area[0] / 1e4
    )
    for region in (open_region(path), open_region(shape), open_region("-180,-90,180,90", path)):
        assert np.array_equal(region.contains(lon, lat), expected)
        assert region.spread.square_metres / 1e4 == pytest.approx(hectares, rel=0.07)
    assert Zones.read(path).hectares[0] == pytest.approx(hectares, rel=2e-3)
    for turn in (0, 360):
        assert np.array_equal(PolygonClasses(path, "unit").at_points(lon + turn, lat, None)[:, 0] == 0, expected)
    assert _groups_from_polygons(path, Samples.at("places", lon, lat))[1] == len(outside)


def test_a_polygon_across_180_is_mapped_and_summarized(tmp_path):
    land = Landscape(50, 50, transform=Affine(0.02, 0, 179.5, 0, -0.02, -16), crs=WGS84)
    raster = land.write(tmp_path / "embeddings.tif")
    result = undermap.make_map(
        land.samples(), "y", tmp_path / "run", embeddings=raster, region=frame(ACROSS), quiet=True
    )
    mapped = read_layers(result.maps[0])["prediction"]
    assert mapped.shape == (40, 40)
    assert np.isfinite(mapped).all()
    for zones in (frame(ACROSS), frame(ACROSS).to_crs("EPSG:32760")):
        zone = undermap.summarize(result.model, zones, quiet=True).table.iloc[0]
        assert zone["mean"] == pytest.approx(mapped.mean(), abs=0.02)


def test_a_world_wide_box_keeps_all_of_a_small_raster(mapped, tmp_path):
    world = frame(box(-180, -90, 180, 90))
    undermap.predict(mapped.result.model, tmp_path / "map.tif", region=world, quiet=True)
    assert np.isfinite(read_layers(tmp_path / "map.tif")["prediction"]).sum() == 60 * 80 - 25
    zone = undermap.summarize(mapped.result.model, world, quiet=True).table.iloc[0]
    assert zone["area_ha"] == pytest.approx(EARTH_HECTARES, rel=1e-4)
    assert zone["mean"] == pytest.approx(mapped.landscape.truth.mean(), abs=0.2)


@pytest.mark.parametrize(("west", "region"), [(-180, "171.3,10,-172.1,20"), (0, "-8.7,10,7.9,20")])
def test_a_region_over_the_seam_of_a_world_wide_grid_loses_no_column(west, region):
    grid = Grid(WGS84, Affine(0.001, 0, west, 0, -0.001, 90), 180_000, 360_000)
    assert open_region(region).window(grid) == (70_000, 0, 10_000, 360_000)
    assert open_region("20,10,30,20").window(grid).width == 10_000


def places(kind):
    rng = np.random.default_rng(0)
    lon, jitter, half = rng.uniform(-180, 180, 60), rng.uniform(0, 8, 60), np.arange(60) % 2
    return {
        "two continents": (
            np.where(np.arange(60) < 54, 5, 168) + jitter,
            np.where(np.arange(60) < 54, 48, -44) + lon / 60,
        ),
        "antipodes": (180.0 * half - 90, np.zeros(60)),
        "global": (lon, np.degrees(np.arcsin(rng.uniform(-1, 1, 60)))),
        "one pole": (lon, np.append(-90, jitter[1:] - 90)),
        "both poles": (lon, (2 * half - 1) * np.append([90, 90], 90 - jitter[2:])),
    }[kind]


@pytest.fixture(scope="module")
def planet(tmp_path_factory):
    land = Landscape(90, 180, transform=Affine(2, 0, -180, 0, -2, 90), crs=WGS84)
    land.codes[:, :5, :5] = land.codes[:, 5:10, :5]
    return land.write(tmp_path_factory.mktemp("planet") / "embeddings.tif")


@pytest.mark.parametrize("kind", ["two continents", "antipodes", "global", "one pole", "both poles"])
def test_samples_anywhere_lie_in_their_region_and_give_a_model_and_a_map(kind, planet, tmp_path):
    lon, lat = places(kind)
    region = open_region(None, around=(lon, lat))
    assert region.contains(lon, lat).all()
    assert region.spread.square_metres < 1.1e4 * EARTH_HECTARES
    table = survey(60).assign(lon=lon, lat=lat)
    undermap.fit(table, "y", tmp_path / "fit", quiet=True)
    assert (tmp_path / "fit/report.html").exists()
    if kind == "antipodes":
        return
    table = pd.DataFrame({"lon": lon, "lat": lat, "y": table["y"]})
    result = undermap.make_map(
        table, "y", tmp_path / "map", embeddings=planet, region=region, resolution=5e5, quiet=True
    )
    cells = np.isfinite(read_layers(result.maps[0])["prediction"]).sum()
    assert cells * 5e5**2 == pytest.approx(region.spread.square_metres, rel=0.25)
    chosen = undermap.suggest(result.model, 3, tmp_path / "next.csv", region=region, quiet=True).table
    assert region.contains(chosen["lon"].to_numpy(), chosen["lat"].to_numpy()).all()


def test_cells_beside_the_edge_of_the_world_keep_their_positions():
    xyz = Grid("EPSG:6933", Affine(100, 0, 0, 0, -100, 7_342_500), 40, 40).xyz()
    assert np.isfinite(xyz[3 * 40 :]).all()
