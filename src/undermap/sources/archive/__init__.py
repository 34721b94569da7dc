"""The AlphaEarth archive of GeoTIFFs and its Zarr mosaic, read by byte range with no account."""
