"""Annual composites of Sentinel-2, Landsat and Sentinel-1, found through STAC."""
