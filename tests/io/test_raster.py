"""A synthetic TIFF gives the expected pixels, both fully decoded and read by window."""

import pickle

import numpy as np
import pytest
import rasterio
from data.samples import make_image
from PIL import Image
from rasterio.enums import ColorInterp

from yolo_ext.io import pixels as pixel_rule
from yolo_ext.io import raster
from yolo_ext.io.images import read_image, resize_image
from yolo_ext.io.pixels import to_bgr8
from yolo_ext.io.raster import Raster, crop_tile, open_image

BGR = make_image()
RGB = BGR[..., ::-1]
BORDER = np.pad(np.zeros((60, 100), bool), 30, constant_values=True)[..., None]


def create_geotiff(path, pixels, **options):
    height, width, band_count = pixels.shape
    georeference = {"crs": "EPSG:32650", "transform": rasterio.Affine(0.1, 0, 500_000, 0, -0.1, 0)}
    file = rasterio.open(path, "w", "GTiff", width, height, band_count, dtype=pixels.dtype, **georeference, **options)
    file.write(pixels.transpose(2, 0, 1))
    return file


def assert_reads_equal(path, expected):
    assert np.array_equal(read_image(path), expected)
    windowed = pickle.loads(pickle.dumps(Raster(path)))
    assert np.array_equal(windowed[35:41, 70:90], expected[35:41, 70:90])
    assert np.array_equal(windowed, expected)
    assert np.array_equal(crop_tile(windowed, np.array([9, 5, 150, 99]), 0.3), resize_image(expected[5:99, 9:150], 0.3))


@pytest.mark.parametrize(
    ("dtype", "nodata"),
    [("uint8", 255), ("uint16", 65535), ("uint16", 4000), ("int16", -1), ("float32", 3.4e38), ("float32", np.nan)],
)
def test_nodata_is_black_and_takes_no_part_in_the_levels(tmp_path, dtype, nodata):
    pixels = np.where(BORDER, nodata, RGB.astype(float)).astype(dtype)
    create_geotiff(tmp_path / "a.tif", pixels, nodata=nodata).close()
    assert_reads_equal(tmp_path / "a.tif", BGR * ~BORDER)


def test_a_pixel_is_nodata_only_in_all_of_its_bands(tmp_path):
    pixels = np.dstack([RGB, RGB[..., 0]])
    pixels[:40, :, 0] = pixels[20:60, :, 1:3] = 255
    create_geotiff(tmp_path / "a.tif", pixels, nodata=255, photometric="RGB", alpha="UNSPECIFIED").close()
    assert_reads_equal(tmp_path / "a.tif", pixels[..., 2::-1])


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_alpha_and_an_internal_mask_mark_nodata(tmp_path, dtype):
    pixels = np.where(BORDER, np.iinfo(dtype).max - 9, RGB.astype(dtype))
    alpha = np.where(BORDER, 0, 255).astype(np.uint8)
    create_geotiff(tmp_path / "alpha.tif", np.dstack([pixels, alpha]), photometric="RGB", alpha="YES").close()
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True), create_geotiff(tmp_path / "mask.tif", pixels) as file:
        file.write_mask(alpha[..., 0])
        file.build_overviews([2])
    for name in ("alpha.tif", "mask.tif"):
        assert_reads_equal(tmp_path / name, BGR * ~BORDER)


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("attribute", ["colorinterp", "descriptions"])
@pytest.mark.parametrize("order", ["blue green red", "red blue green", "nir green red blue", "blue green red nir"])
def test_the_declared_band_order_is_used(tmp_path, dtype, attribute, order):
    bands = {"blue": BGR[..., 0], "green": BGR[..., 1], "red": BGR[..., 2], "nir": make_image(1)[..., 0]}
    names = order.split()
    with create_geotiff(tmp_path / "a.tif", np.dstack([bands[name] for name in names]).astype(dtype)) as file:
        setattr(file, attribute, [ColorInterp[name] if attribute == "colorinterp" else name.title() for name in names])
    assert_reads_equal(tmp_path / "a.tif", BGR)


@pytest.mark.parametrize("band_count", [1, 3])
@pytest.mark.parametrize("options", [{"tiled": True, "compress": "lzw"}, {"interleave": "band", "compress": "zstd"}])
def test_a_file_and_its_array_are_sampled_alike(tmp_path, monkeypatch, band_count, options):
    monkeypatch.setattr(pixel_rule, "MAX_SAMPLE_PIXELS", 500)
    pixels = np.random.default_rng(0).normal(-10, 5, (120, 160, band_count)).astype(np.float32)
    pixels[50, 50] = 1e6
    create_geotiff(tmp_path / "a.tif", pixels, **options).close()
    assert_reads_equal(tmp_path / "a.tif", to_bgr8(pixels, rgb=True))


@pytest.mark.parametrize("mode", ["P", "1", "L", "LA"])
def test_palette_and_grey_files(tmp_path, mode):
    image = Image.fromarray(RGB).convert(mode)
    image.save(tmp_path / "a.tif")
    assert_reads_equal(tmp_path / "a.tif", np.asarray(image.convert("RGB"))[..., ::-1])


def test_zero_is_white_where_the_file_says_so(tmp_path):
    create_geotiff(tmp_path / "a.tif", RGB[..., :1], photometric="MINISWHITE").close()
    assert_reads_equal(tmp_path / "a.tif", 255 - RGB[..., [0, 0, 0]])


def test_jpeg_compression_in_ycbcr(tmp_path):
    create_geotiff(tmp_path / "a.tif", RGB, compress="jpeg", photometric="YCBCR", jpeg_quality=95, tiled=True).close()
    assert np.abs(read_image(tmp_path / "a.tif").astype(int) - BGR).mean() < 8
    assert np.abs(read_image(tmp_path / "a.tif").astype(int) - Raster(tmp_path / "a.tif")[:, :]).mean() < 1


def test_cmyk_is_decoded_fully(tmp_path, monkeypatch):
    monkeypatch.setattr(raster, "WINDOWED_READ_PIXELS", 1000)
    Image.fromarray(RGB).convert("CMYK").save(tmp_path / "a.tif")
    image = open_image(tmp_path / "a.tif")
    assert isinstance(image, np.ndarray) and np.array_equal(image, BGR)


def test_a_large_window_is_downscaled_in_strips(tmp_path, monkeypatch):
    create_geotiff(tmp_path / "a.tif", RGB).close()
    monkeypatch.setattr(raster, "_STRIP_PIXELS", 4000)
    read_window, row_counts = Raster._read_window, []

    def record_read(self, rows, columns):
        row_counts.append(rows[1] - rows[0])
        return read_window(self, rows, columns)

    monkeypatch.setattr(Raster, "_read_window", record_read)
    assert np.array_equal(raster.make_thumbnail(Raster(tmp_path / "a.tif"), 40), resize_image(BGR, 0.25))
    assert row_counts == [24] * 5
