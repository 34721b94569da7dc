"""From the names in ``--covariates`` and ``--categorical`` to columns and sources."""

from pathlib import Path
from typing import NamedTuple

from undermap.core.arrays import State
from undermap.core.errors import InputError
from undermap.features.recipe import Recipe
from undermap.options import PredictorOptions, as_list
from undermap.sources.rasters import RASTER_SUFFIXES, RasterSource
from undermap.sources.source import Source
from undermap.sources.vectors import VECTOR_SUFFIXES, PolygonClasses
lazy from undermap.sources import covariates as builtin
lazy from undermap.tables.columns import find_column
lazy from undermap.tables.samples import Samples


class Covariates(NamedTuple):
    names: list[str]
    categorical: list[str]
    sources: list[Source]


def choose_covariates(
    samples: Samples, options: PredictorOptions, defaults: tuple[str, ...], *, scale: float | None, for_map: bool
) -> Covariates:
    """A column wins over a built-in covariate of its name, unless a map needs it where there is no row."""
    continuous = [str(item) for item in as_list(options.covariates)] or list(defaults)
    wanted = [(item, False) for item in continuous if item.lower() != "none"]
    wanted += [(str(item), True) for item in as_list(options.categorical)]
    chosen, to_compute = Covariates([], [], []), []
    for item, classes in wanted:
        column, family = find_column(samples.table, item), None if classes else builtin.expand(item)
        if family and not (column and not for_map):
            columns = {} if for_map else {name: find_column(samples.table, name) for name in family}
            names = [columns.get(name) or name for name in family]
            to_compute += [name for name in family if not columns.get(name)]
        elif column:
            _check_column(samples, column, for_map=for_map)
            names = [column]
        else:
            chosen.sources.append(_open_file(item, classes=classes, scale=scale, samples=samples))
            names = list(chosen.sources[-1].names)
            if repeated := set(names) & set(chosen.names):
                raise InputError(f"Two covariates are called {repeated.pop()!r}. Name one yourself: NAME={item}.")
        chosen.names.extend(name for name in names if name not in chosen.names)
        chosen.categorical.extend(names if classes else [])
    dem = None if options.dem is None else str(options.dem)
    chosen.sources.extend(builtin.open_builtin(to_compute, scale=scale, dem=dem, bare_soil=options.bare_soil))
    return chosen


def reopen_covariates(recipe: Recipe, options: PredictorOptions) -> list[Source]:
    """The model's covariate sources, except those that the user now gives other files for."""
    scales = {name: source.get("scale") for source in recipe.covariate_sources for name in source["names"]}
    sources = []
    for item in map(str, as_list(options.covariates) + as_list(options.categorical)):
        name, path, field = _parts(item)
        if item in recipe.covariates:
            continue
        name = name or field or path.stem
        sources.append(_open_file(item, classes=name in recipe.categories, scale=scales.get(name)))
        if unknown := set(sources[-1].names) - set(recipe.covariates):
            raise InputError(
                f"The model has no covariate {unknown.pop()!r}; it has: {', '.join(recipe.covariates) or 'none'}. "
                "Say which one the file gives: NAME=FILE."
            )
    replaced = {name for source in sources for name in source.names}
    return sources + [
        _reopen(source, options) for source in recipe.covariate_sources if set(source["names"]) - replaced
    ]


def _reopen(source: State, options: PredictorOptions) -> Source:
    if source["kind"] in builtin.FAMILIES:
        return builtin.reopen(source, dem=None if options.dem is None else str(options.dem))
    path, name = Path(source["path"]), source["names"][0]
    if not path.exists():
        raise InputError(f"The covariate {name} came from {path}, which is not here. Add --covariates {name}=FILE.")
    if source["kind"] == "polygons":
        return PolygonClasses(path, source["field"], name)
    return RasterSource(path, source["content"], source["scale"], source["name"])


def _check_column(samples: Samples, column: str, *, for_map: bool) -> None:
    if column == samples.target_name:
        raise InputError(f"{column!r} is the target, so it cannot also be a predictor. Take it out of --covariates.")
    if for_map:
        raise InputError(
            f"The covariate {column!r} is a column of {samples.name}, so it is unknown between the samples. "
            f"For a map, give it as a raster: --covariates {column}=FILE.tif."
        )


def _parts(item: str) -> tuple[str | None, Path, str | None]:
    """The name, path and field of ``[NAME=]FILE[:FIELD]``."""
    name, path = (None, item) if Path(item).exists() or "=" not in item else item.split("=", 1)
    file, _, field = path.rpartition(":")
    return (name, Path(file), field) if Path(file).suffix.lower() in VECTOR_SUFFIXES else (name, Path(path), None)


def _open_file(item: str, *, classes: bool, scale: float | None, samples: Samples | None = None) -> Source:
    name, path, field = _parts(item)
    if path.suffix.lower() in VECTOR_SUFFIXES:
        if not classes:
            raise InputError(f"Polygons give classes, not numbers. Use --categorical {path}:FIELD.")
        return PolygonClasses(path, field or "", name)
    if samples is not None and not path.exists() and path.suffix.lower() not in RASTER_SUFFIXES:
        raise InputError(
            f"The covariate {item!r} is not a column of {samples.name}, a raster, or a built-in name "
            f"(such as slope, or the families {', '.join(builtin.FAMILIES)}). Check its spelling."
        )
    return RasterSource(path, "classes" if classes else "continuous", scale, name)
