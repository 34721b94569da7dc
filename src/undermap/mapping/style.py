"""The style file that QGIS applies when it opens a GeoTIFF of the same name."""

from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement

import numpy as np

from undermap.core.arrays import Floats
from undermap.mapping.geotiff import MapFile

_VIRIDIS = ("#440154", "#3b528b", "#21918c", "#5ec962", "#fde725")


def colour_range(values: Floats) -> tuple[float, float]:
    """The middle 96% of the values, so that a few extremes do not wash out the rest."""
    present = values[np.isfinite(values)]
    low, high = np.quantile(present, [0.02, 0.98]) if len(present) else (0.0, 1.0)
    return float(low), float(high if high > low else low + max(abs(low) * 1e-3, 1e-6))


def write_style(path: Path, file: MapFile, first_band: Floats) -> None:
    root = Element("qgis", version="3.22", styleCategories="Symbology")
    renderer = SubElement(SubElement(root, "pipe"), "rasterrenderer", band="1", opacity="1", alphaBand="-1")
    if file.classes:
        renderer.set("type", "paletted")
        palette = SubElement(renderer, "colorPalette")
        for code, (label, colour) in file.classes.items():
            SubElement(palette, "paletteEntry", value=str(code), label=label, color=colour, alpha="255")
    else:
        low, high = colour_range(first_band)
        renderer.attrib |= {
            "type": "singlebandpseudocolor",
            "classificationMin": str(low),
            "classificationMax": str(high),
        }
        limits = {"minimumValue": str(low), "maximumValue": str(high)}
        ramp = SubElement(SubElement(renderer, "rastershader"), "colorrampshader", limits, colorRampType="INTERPOLATED")
        for value, colour in zip(np.linspace(low, high, len(_VIRIDIS)).tolist(), _VIRIDIS, strict=True):
            SubElement(ramp, "item", value=str(value), label=f"{value:.4g}", color=colour, alpha="255")
    ElementTree(root).write(path, encoding="utf-8")
