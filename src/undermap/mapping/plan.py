"""A whole map: planned before any work is spent on it, then made tile by tile into its files."""

from dataclasses import dataclass, replace
from pathlib import Path

from undermap import __version__
from undermap.core.embedding import EMBEDDING
from undermap.core.errors import InputError
from undermap.core.outputs import claim_outputs, output_named, staged
from undermap.features.predictors import Predictors
from undermap.geo.grid import Grid, Window
from undermap.geo.region import Region
from undermap.mapping.geotiff import Preview, read_preview, write_geotiff
from undermap.mapping.grids import map_grid, map_windows
from undermap.mapping.products import Product
from undermap.mapping.style import write_style
from undermap.mapping.tiles import MapJob, TileStore, render_tile
from undermap.model.domain import for_region
from undermap.model.model import Model
from undermap.options import MappingOptions, PredictOptions
from undermap.validation.assessment import ApplicableShare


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
        return cls(region, grid, map_windows(grid, region, predictors), product, out, options.scheduler)

    @property
    def tiles(self) -> list[Grid]:
        return [self.grid.part(window) for window in self.windows]

    def write(self, model: Model, predictors: Predictors, stage: Path) -> list[Preview]:
        """Write the files into ``stage``, under the names that they will have beside ``out``."""
        job = MapJob(model, predictors, self.region, self.grid, self.product)
        store, previews, skipped = TileStore(job, self.out), [], 0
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
        store.remove()
        return previews


def map_paths(out: Path, product: Product) -> list[Path]:
    return [out.with_name(out.stem + suffix + out.suffix) for suffix in product.suffixes]


def map_region(model: Model, product: Product, options: PredictOptions) -> tuple[list[Path], Model, float | None]:
    """Map with a stored model. Return the files, the model as calibrated there, and the least applicable share."""
    out = output_named(options.out, "map.tif", (".tif", ".tiff"))
    if out is None:
        raise InputError("A map is a GeoTIFF, so --out must end in .tif. For a table, give --points.")
    paths = claim_outputs(map_paths(out, product), options, model.recipe.inputs)
    model, predictors, region = for_region(model, options)
    plan = MapPlan.of(region, predictors, product, out, options)
    predictors.confirm_download(tiles=plan.tiles, yes=options.yes)
    with staged(out.parent, out.name) as stage:
        shares = [preview.applicable_share for preview in plan.write(model, predictors, stage)]
    return paths, model, min((share for share in shares if share is not None), default=None)


def sketch(model: Model, predictors: Predictors, region: Region, grid: Grid, product: Product) -> list[Preview]:
    """A map for a figure, on a grid that is small enough to be one tile."""
    arrays = render_tile(MapJob(model, predictors, region, grid, product), Window(0, 0, grid.height, grid.width)) or []
    return [
        Preview(file, grid, dict(zip(file.bands, bands, strict=True)))
        for file, bands in zip(product.files(model), arrays, strict=False)
    ]


def applicable_share(previews: list[Preview]) -> ApplicableShare:
    at_depths = [preview for preview in previews if "depth_m" in preview.file.tags and "applicable" in preview.layers]
    by_depth = {preview.file.tags["depth_m"]: preview.applicable_share for preview in at_depths}
    return ApplicableShare(previews[0].applicable_share if previews else None, by_depth)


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
