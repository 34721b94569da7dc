import numpy as np
import pytest
import rasterio
from affine import Affine

from undermap.core.errors import ServiceError
from undermap.sources.cog import Cog

TRANSFORM = Affine(30, 0, 466_185, 0, -30, -3_395_085)


def written(pixels, sampling="Area", **options):
    profile = {"height": 70, "width": 100, "count": 1, "dtype": pixels.dtype, "crs": "EPSG:32657"}
    layout = {"tiled": True, "blockxsize": 48, "blockysize": 32, "compress": "deflate", "sparse_ok": True}
    with rasterio.MemoryFile() as memory:
        with memory.open(driver="GTiff", transform=TRANSFORM, **profile, **layout, **options) as file:
            file.update_tags(AREA_OR_POINT=sampling)
            file.write(pixels, 1)
        return memory.read()


@pytest.mark.parametrize(
    ("dtype", "options"),
    [("uint16", {"nbits": 15}), ("uint16", {"predictor": 2, "sampling": "Point"}), ("float32", {"predictor": 3})],
)
def test_reads_what_gdal_wrote(dtype, options):
    """The codings of the Planetary Computer's Sentinel-2, of Landsat, and of Copernicus DEM."""
    pixels = np.random.default_rng(0).integers(2**15, size=(70, 100)).astype(dtype)
    pixels[:32, :48] = 0
    stored = written(pixels, **options)
    cog = Cog("scene", lambda start, end: stored[start:end])
    assert (cog.grids[0].crs, cog.grids[0].transform) == ("EPSG:32657", TRANSFORM)
    assert "nbits" in options or cog.block(0, 0, 0) is None
    np.testing.assert_array_equal(cog.block(0, 1, 1), pixels[32:64, 48:96])
    np.testing.assert_array_equal(cog.block(0, 2, 2)[:6, :4], pixels[64:, 96:])


def test_a_reply_that_is_no_tiff_is_a_service_error():
    with pytest.raises(ServiceError, match="scene is damaged, or is no GeoTIFF"):
        Cog("scene", lambda start, end: b"<html>Sign in to this network</html>")
