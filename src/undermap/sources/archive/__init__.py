"""The AlphaEarth archive of GeoTIFFs and its Zarr mosaic, read by byte range with no account."""

from undermap.sources.archive.source import ArchiveSource, is_archive

__all__ = ["ArchiveSource", "is_archive"]
