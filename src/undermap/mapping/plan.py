"""A whole map: its grid and tiles, planned before any work is spent on them, and then its files."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from undermap import __version__
from undermap.core.embedding import EMBEDDING
from undermap.core.errors import InputError
from undermap.core.outputs import Call, claim_outputs, output_named
from undermap.core.staging import staged
from undermap.features.predictors import Predictors
from undermap.features.recipe import resolution_for
from undermap.geo.globe import EARTH_RADIUS, WGS84, parse_crs, reproject, same_crs, utm_crs, wrap_longitude
from undermap.geo.grid import Grid, Window
from undermap.geo.region import Region
from undermap.mapping.geotiff import Preview, is_own_style, read_preview, write_geotiff, write_style
from undermap.mapping.products import Product
from undermap.mapping.tiles import MapJob, TileStore, render_tile
from undermap.model.domain import for_region
from undermap.model.model import Model
from undermap.options import MappingOptions, PredictOptions
from undermap.sources.rasters import RasterFile
from undermap.sources.regions import Footprint
from undermap.validation.assessment import Mapped

_TILE = 512
_MOST_CELLS = 2e11
_CELLS_WITHOUT_ASKING = 2e9


@dataclass(frozen=True)
class MapPlan:
    region: Region
    grid: Grid
    windows: list[Window]
    product: Product
    out: Path
    scheduler: str | None

    @classmethod
    def of(
        cls,
        region: Region,
        predictors: Predictors,
        product: Product,
        out: Path,
        options: MappingOptions,
        grid: Grid | None = None,
    ) -> MapPlan:
        grid = grid or map_grid(region, predictors, resolution=options.resolution, like=options.like, yes=options.yes)
        return cls(region, grid, _map_windows(grid, region, predictors), product, out, options.scheduler)

    @property
    def tiles(self) -> list[Grid]:
        return [self.grid.part(window) for window in self.windows]

    def write(self, model: Model, predictors: Predictors, stage: Path) -> list[Preview]:
        """Write the files into ``stage``, under the names that they will have beside ``out``."""
        job = MapJob(model, predictors, self.region, self.grid, self.product)
        store, previews, skipped = TileStore(job, self.out.parent), [], 0
        if not (filled := store.fill(self.windows, self.scheduler)):
            store.remove()
            raise InputError(
                f"No cell of the region ({self.region.label}) has all its predictors. Check --region and --mask."
            )
        for file, path in zip(store.files, map_paths(stage / self.out.name, self.product), strict=True):
            write_geotiff(path, self.grid, replace(file, tags=_tags(job) | file.tags), store.folder, filled, skipped)
            previews.append(read_preview(path, file))
            write_style(path.with_suffix(".qml"), file, next(iter(previews[-1].layers.values())))
            skipped += len(file.bands)
        return previews


def map_paths(out: Path, product: Product) -> list[Path]:
    return [out.with_name(out.stem + suffix + out.suffix) for suffix in product.suffixes]


def claim_maps(out: Path, product: Product, options: Call, read: Iterable[object]) -> list[Path]:
    maps = map_paths(out, product)
    styles = [style for path in maps if not is_own_style(style := path.with_suffix(".qml"))]
    return claim_outputs(maps, options, read, side_files=styles)


def map_region(model: Model, product: Product, options: PredictOptions) -> tuple[list[Path], Model, float | None]:
    """Map with a stored model. Return the files, the model as assessed there, and the least applicable share."""
    out = output_named(options.out, "map.tif", (".tif", ".tiff"))
    if out is None:
        raise InputError("A map is a GeoTIFF, so --out must end in .tif. For a table, give --points.")
    paths = claim_maps(out, product, options, model.inputs)
    model, predictors, region = for_region(model, options)
    plan = MapPlan.of(region, predictors, product, out, options)
    predictors.confirm_download(tiles=plan.tiles, yes=options.yes)
    with staged(out.parent) as stage:
        previews = plan.write(model, predictors, stage)
    model = model.with_findings(mapped=what_is_mapped(previews, region, own_grid=options.like is None))
    return paths, model, min((p.applicable_share for p in previews if p.applicable_share is not None), default=None)


def sketch(model: Model, predictors: Predictors, region: Region, grid: Grid, product: Product) -> list[Preview]:
    """A map for a figure, on a grid that is small enough to be one tile."""
    arrays = render_tile(MapJob(model, predictors, region, grid, product), Window(0, 0, grid.height, grid.width)) or []
    return [
        Preview(file, grid, dict(zip(file.bands, bands, strict=True)))
        for file, bands in zip(product.files(model), arrays, strict=False)
    ]


def _tags(job: MapJob) -> dict[str, str]:
    model, recipe = job.model, job.predictors.recipe
    tags = {
        "target": model.quantity.label,
        "units": model.quantity.units,
        "statistic": model.method.statistic,
        "learner": model.method.learner,
        "has_skill": str(model.assessment.skill.has_skill).lower(),
        "dissimilarity_threshold": f"{model.assessment.applicability.threshold:.6g}",
        "embedding_year": recipe.year,
        "embedding_scale_m": "+".join(f"{scale:g}" for scale in recipe.scales),
        "simulated": "yes: not a real place" if model.assessment.simulated else None,
        "attribution": EMBEDDING.attribution,
        "software": f"undermap {__version__}",
    }
    return {key: str(value) for key, value in tags.items() if value}


def map_grid(
    region: Region, predictors: Predictors, *, resolution: float | None = None, like: Any = None, yes: bool = False
) -> Grid:
    """The grid of ``like``, else the embedding raster's own, else UTM or, for a large region, equal areas."""
    if like is not None and resolution is not None:
        raise InputError("--like sets the cell size too. Leave out either it or --resolution.")
    grid = (
        RasterFile.open(Path(like), "continuous").grid.north_up() if like else _own_grid(region, predictors, resolution)
    )
    if grid.size > _MOST_CELLS or (grid.size > _CELLS_WITHOUT_ASKING and not yes):
        remedy = (
            f"The limit is {_MOST_CELLS:,.0f}; choose"
            if grid.size > _MOST_CELLS
            else "Add --yes to go ahead, or choose"
        )
        raise InputError(
            f"The map would have {grid.size:,} cells. {remedy} a coarser --resolution or a smaller --region."
        )
    return grid


def _own_grid(region: Region, predictors: Predictors, resolution: float | None) -> Grid:
    raster, scale = predictors.raster, min(predictors.recipe.scales, default=0.0)
    crs = None
    if raster is not None:
        first = raster.files[0].grid.north_up()
        if first.transform.b == first.transform.d == 0 and all(same_crs(f.grid.crs, first.crs) for f in raster.files):
            if np.isclose(
                resolution or max(scale, first.cell_metres), first.cell_metres, rtol=0.02 if resolution else 0.5
            ):
                return first.part(region.window(first))
            if parse_crs(first.crs).axis_info[0].unit_name == "metre":
                crs = first.crs
    crs = crs or _projection(region)
    step = resolution or resolution_for(region.spread.square_metres, max(scale, raster.cell_metres if raster else 10.0))
    return Grid.covering(region.bounds(crs), crs, step)


def _projection(region: Region) -> str:
    lon, lat, _ = region.spread
    lon = wrap_longitude(lon, lon[0])
    west, south, east, north = region.bounds(region.equal_area_crs)
    if np.ptp(lon) <= 6 and np.abs(lat).max() < 84:
        return utm_crs(float(lon.mean()), float(lat.mean()))
    if max(east - west, north - south) > 2 * EARTH_RADIUS:
        return "EPSG:6933"
    lon = wrap_longitude(lon)
    spans_conus = -126 < lon.min() < -110 and -85 < lon.max() < -66 and lat.min() > 24 and lat.max() < 50
    return "EPSG:5070" if spans_conus else region.equal_area_crs


def _map_windows(grid: Grid, region: Region, predictors: Predictors) -> list[Window]:
    """The tiles that touch the region. They depend on the inputs alone, so that any run gives the same pixels."""
    height = width = _TILE if grid.cell_metres < 2000 else _TILE // 2
    raster = predictors.raster
    if raster is not None and raster.files[0].in_strips and same_crs(raster.files[0].grid.crs, grid.crs):
        # A strip is decoded whole, however little of it is wanted.
        height, width = max(height**2 // grid.width, 16), grid.width
    return [window for window in grid.windows(height, width) if region.touches(grid.part(window))]


def what_is_mapped(previews: list[Preview], region: Region, *, own_grid: bool = True) -> Mapped:
    """Without its ``own_grid``, the map was asked for only where the grid reaches."""
    if not previews:
        return Mapped()
    at_depths = [preview for preview in previews if "depth_m" in preview.file.tags and "applicable" in preview.layers]
    by_depth = {preview.file.tags["depth_m"]: preview.applicable_share for preview in at_depths}
    shares = [preview.applicable_share for preview in previews if preview.applicable_share is not None]
    return Mapped(next(iter(shares), None), by_depth or None, _mapped_share(previews[0], region, own_grid))


def _mapped_share(preview: Preview, region: Region, own_grid: bool) -> float | None:
    # A region that the user gave has been narrowed to the embeddings.
    first, *others = region.areas
    given = (
        first,
        *(area for area in others if not isinstance(area, Footprint) or area.raster.content != "embeddings"),
    )
    asked = region if len(given) == len(region.areas) and region.places is None else Region(region.label, given)
    grid, (lon, lat, _) = preview.grid, asked.spread
    rows, columns = np.floor(grid.to_cells(lon, lat))
    on_grid = (rows >= 0) & (rows < grid.height) & (columns >= 0) & (columns < grid.width)
    rows, columns = rows[on_grid].astype(int), columns[on_grid].astype(int)
    has_value = np.isfinite(next(iter(preview.layers.values()))[rows, columns])
    # A cell on the edge may be empty only because its centre lies outside.
    gaps = asked.contains(*reproject(*grid.to_map(rows[~has_value] + 0.5, columns[~has_value] + 0.5), grid.crs, WGS84))
    judged = has_value.sum() + gaps.sum() + own_grid * (~on_grid).sum()
    return float(has_value.sum() / judged) if judged else None
