"""What a comparison takes from files of places: groups from polygons, an area to score in, and existing maps."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from undermap.core.arrays import Array, Flags, Floats
from undermap.core.errors import InputError
from undermap.core.options import as_list
from undermap.geo.globe import WGS84, reproject
from undermap.sources.rasters import RasterSource
from undermap.sources.regions import open_region
from undermap.sources.vectors import VECTOR_SUFFIXES, read_shapes
from undermap.tables.samples import Samples

_SELECTION = re.compile(
    rf"(?P<file>.+?(?:{'|'.join(map(re.escape, VECTOR_SUFFIXES))}))(?::(?P<field>[^=]+)(?:=(?P<value>.*))?)?", re.I
)


def names_polygons(group: Any) -> bool:
    return isinstance(group, str | Path) and _SELECTION.fullmatch(str(group)) is not None


def groups_from_polygons(given: str | Path, samples: Samples) -> tuple[Array, int]:
    """Each sample's value of ``FILE[:FIELD]``, and how many samples lie outside and so take the nearest polygon's."""
    shapes, field = _selected(str(given))
    labels = (shapes.index if field is None else shapes[field]).astype(str).to_numpy()
    points = shapely.points(*reproject(samples.lon, samples.lat, WGS84, shapes.crs.to_wkt()))
    tree, found = shapely.STRtree(shapes.geometry.to_numpy()), np.full(len(points), -1)
    polygons, inside = shapely.STRtree(points).query(tree.geometries, predicate="intersects")
    found[inside[::-1]] = polygons[::-1]  # the first polygon wins
    outside = found < 0
    if outside.all():
        raise InputError(f"No sample lies in a polygon of {given}. Give --group polygons that cover the samples.")
    found[outside] = tree.nearest(points[outside])
    return labels[found], int(outside.sum())


def in_subset(given: Any, samples: Samples) -> tuple[Flags, str]:
    """Which samples lie in a region, or in the polygons of ``FILE:FIELD=VALUE``; and what to call that area."""
    selection = _SELECTION.fullmatch(given) if isinstance(given, str) else None
    if selection and selection["field"] and selection["value"] is None:
        raise InputError(f"--subset {given} names a field but no value. Write FILE:FIELD=VALUE.")
    chosen = selection["value"] if selection else None
    try:
        region = open_region(_selected(given)[0] if chosen else given)
    except InputError as error:
        raise InputError(str(error).replace("--region", "--subset")) from None
    return region.contains(samples.lon, samples.lat), chosen or region.label


def reference_values(given: Any, samples: Samples, *, positive: bool) -> dict[str, Floats]:
    """Each existing map's cell under each sample. A map of a ``positive`` quantity has no value where it has zero."""
    maps: dict[str, Floats] = {}
    for path in [Path(given)] if isinstance(given, str) and Path(given).exists() else map(Path, as_list(given)):
        values = RasterSource(path, "continuous").first_band(samples.lon, samples.lat).astype(np.float64)
        maps[str(path) if path.name in maps else path.name] = np.where(positive & (values <= 0), np.nan, values)
    return maps


def _selected(given: str) -> tuple[Any, str | None]:
    selection = _SELECTION.fullmatch(given)
    assert selection is not None
    file, field, value = selection.groups()
    shapes = read_shapes(file)
    if field is None:
        return shapes, None
    if field not in shapes.columns:
        fields = ", ".join(map(str, shapes.columns.drop(shapes.geometry.name)))
        raise InputError(f"{file} has no field {field!r}. Choose one of: {fields}.")
    labels = shapes[field].dropna().astype(str)
    kept = labels if value is None else labels[labels.str.casefold() == value.casefold()]
    if kept.empty:
        examples = ", ".join(labels.drop_duplicates().head(5)) or "none"
        raise InputError(f"No polygon of {file} has {field} = {value or 'any value'}. Its values include: {examples}.")
    return shapes.loc[kept.index], field
