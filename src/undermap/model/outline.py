"""A region or a mask as a model remembers it: its polygons, or the path of its raster."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from pyproj.exceptions import CRSError

from undermap.core.arrays import Array, Floats
from undermap.core.errors import InputError
from undermap.geo.globe import parse_crs
from undermap.geo.region import Polygons, Region
from undermap.sources.regions import Footprint, is_no_mask, open_region


@dataclass(frozen=True)
class Outline:
    label: str
    raster: str | None = None
    crs: str | None = None
    wkb: Array | None = None  # bytes
    places: Floats | None = None  # longitudes and latitudes, if it was given as points

    @classmethod
    def of(cls, given: Any, *, is_mask: bool) -> Outline | None:
        if is_no_mask(given):
            return None
        region = open_region(Region("", ()), given) if is_mask else open_region(given)
        area, label = region.areas[0], region.label.removeprefix(", masked by ")
        if isinstance(area, Footprint):
            return cls(label, str(area.raster.path.resolve()))
        assert isinstance(area, Polygons)
        places = None if region.places is None else np.array(region.spread[:2], np.float64)
        return cls(label, None, area.crs, np.frombuffer(area.geometry.wkb, np.uint8), places)

    def open(self, option: str) -> Region | str:
        """What ``open_region`` takes."""
        if self.raster is not None:
            if not Path(self.raster).exists():
                remedy = "--mask another, or none" if option == "--mask" else option
                raise InputError(f"The model's {option} was {self.raster}, which is not here. Give {remedy}.")
            return self.raster
        assert self.wkb is not None and self.crs is not None
        try:
            parse_crs(self.crs)
            area = Polygons(shapely.from_wkb(self.wkb.tobytes()), self.crs)
        except (CRSError, shapely.errors.ShapelyError) as error:
            raise InputError(f"The model's {option} is damaged ({error}). Give {option}.") from None
        return Region(self.label, (area,), None if self.places is None else (self.places[0], self.places[1]))
