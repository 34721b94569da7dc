"""From a region to tiles to a GeoTIFF."""
