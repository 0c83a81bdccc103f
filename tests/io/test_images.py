import struct
import sys
import zlib

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from data.samples import make_image, write_file
from PIL import Image, ImageOps

from yolo_ext.errors import InputError
from yolo_ext.io.copying import copy_image
from yolo_ext.io.headers import IMAGE_SUFFIXES
from yolo_ext.io.images import blank_regions, read_image, read_image_size, write_image


def save_with_orientation(path, orientation, **options):
    exif = Image.Exif()
    exif[274] = orientation
    stored = Image.fromarray(make_image()[..., ::-1])
    stored.save(path, exif=exif.tobytes(), **options)
    stored.getexif()[274] = orientation
    return np.asarray(ImageOps.exif_transpose(stored))[..., ::-1]


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.jpg", {"quality": 100, "subsampling": 0}),
        ("a.png", {}),
        ("a.webp", {"lossless": True}),
        ("a.avif", {"quality": 100, "subsampling": "4:4:4"}),
        ("a.tif", {}),
        ("a.tif", {"compression": "tiff_lzw"}),
    ],
)
def test_the_exif_orientation_is_applied(tmp_path, name, options, orientation):
    upright = save_with_orientation(tmp_path / name, orientation, **options)
    assert read_image_size(tmp_path / name) == upright.shape[1::-1]
    assert np.abs(read_image(tmp_path / name).astype(int) - upright).max() <= 4


def test_paths_in_any_script(tmp_path):
    assert np.array_equal(read_image(write_file(tmp_path / "覆冰 线路" / "一.PNG", make_image())), make_image())


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".bmp", ".webp", ".tif", ".jp2", ".avif"])
@pytest.mark.parametrize("kept", [0, 0.001, 0.01, 0.5, 0.9])
def test_truncated_files_are_refused_by_name(tmp_path, suffix, kept):
    data = write_file(tmp_path / f"complete{suffix}", make_image()).read_bytes()
    with pytest.raises(InputError, match="cut"):
        read_image(write_file(tmp_path / f"cut{suffix}", data[: int(len(data) * kept)]))


def test_a_jpeg_with_missing_scan_data_is_refused_but_padding_is_not(tmp_path):
    data = write_file(tmp_path / "a.jpg", make_image()).read_bytes()
    with pytest.raises(InputError, match="truncated"):
        read_image(write_file(tmp_path / "hole.jpg", data[:2000] + data[-2:]))
    padded = write_file(tmp_path / "padded.jpg", data[:-2] + bytes(40) + data[-2:])
    assert np.array_equal(read_image(padded), read_image(tmp_path / "a.jpg"))


@pytest.mark.parametrize(
    ("mode", "options"),
    [("RGB", {"subsampling": "4:2:2"}), ("RGB", {"progressive": True}), ("L", {}), ("CMYK", {})],
)
def test_jpeg_pixels_are_those_of_opencv(tmp_path, mode, options):
    Image.fromarray(make_image(0, (157, 93))).convert(mode).save(tmp_path / "a.jpg", **options)
    assert np.array_equal(read_image(tmp_path / "a.jpg"), cv2.imread(str(tmp_path / "a.jpg")))


def test_damaged_files_give_an_image_or_an_input_error(tmp_path):
    random, refused = np.random.default_rng(0), 0
    tifffile.imwrite(tmp_path / "a.tif", make_image(), compression="zlib")
    save_with_orientation(tmp_path / "a.jpg", 6)
    for path in (tmp_path / "a.tif", tmp_path / "a.jpg", write_file(tmp_path / "a.png", make_image())):
        for _ in range(80):
            data = np.frombuffer(path.read_bytes(), np.uint8).copy()
            data[random.integers(2, 220, 3)] = random.integers(0, 256, 3)
            try:
                image = read_image(write_file(tmp_path / "b.jpg", data.tobytes()))
            except InputError:
                refused += 1
            else:
                assert image.shape == (*read_image_size(tmp_path / "b.jpg")[::-1], 3) and image.dtype == np.uint8
    assert refused > 50


def test_the_size_limit_is_checked_from_the_header(tmp_path):
    data = write_file(tmp_path / "a.png", make_image()).read_bytes()
    chunk = b"IHDR" + struct.pack(">II", 30_000, 20_000) + data[24:29]
    huge = write_file(tmp_path / "huge.png", data[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + data[33:])
    assert read_image_size(huge) == (30_000, 20_000)
    with pytest.raises(InputError, match="500 megapixels"):
        read_image(huge)


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_tiff_bands(tmp_path, compression):
    rgb, path = make_image()[..., ::-1], tmp_path / "a.tif"
    fourth = np.dstack([rgb, np.full(rgb.shape[:2], 30, np.uint8)])
    for pixels, options in [
        (fourth, {"photometric": "rgb", "extrasamples": ["unassalpha"]}),
        (rgb, {"photometric": "minisblack", "planarconfig": "contig"}),  # colour under a header that says grey
        (np.moveaxis(rgb, 2, 0), {"photometric": "rgb", "planarconfig": "separate"}),
    ]:
        tifffile.imwrite(path, pixels, compression=compression, **options)
        assert np.array_equal(read_image(path), make_image())


def test_real_colour_tiff_marked_grey(real_data):
    directory = real_data / "awkward" / "clinicdb"
    assert np.array_equal(read_image(directory / "2.tif"), read_image(directory / "2.png"))


@pytest.mark.parametrize("suffix", [".jp2", ".avif"])
@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L"])
def test_jpeg_2000_and_avif_pixels_are_those_of_ultralytics(tmp_path, suffix, mode):
    from ultralytics.utils.patches import imread

    path = tmp_path / f"a{suffix}"
    Image.fromarray(make_image()).convert(mode).save(path)
    assert np.array_equal(read_image(path), imread(path))


def test_pillows_size_limit_does_not_apply_to_avif(tmp_path, monkeypatch):
    Image.fromarray(make_image()).save(tmp_path / "a.avif")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    assert read_image(tmp_path / "a.avif").shape == make_image().shape


def test_12_bit_jpeg_2000_and_10_bit_avif_are_not_dark(tmp_path):
    rgb = make_image()[..., ::-1] / 255
    jp2 = imagecodecs.jpeg2k_encode(np.rint(rgb * 4095).astype(np.uint16), bitspersample=12)
    avif = imagecodecs.avif_encode(np.rint(rgb * 1023).astype(np.uint16), 100, bitspersample=10)
    for name, data in (("a.jp2", jp2), ("a.avif", avif)):
        assert np.abs(read_image(write_file(tmp_path / name, data)).astype(int) - make_image()).max() <= 1


def test_every_still_format_of_ultralytics_is_listed_but_dng():
    from ultralytics.data.utils import IMG_FORMATS

    assert {suffix[1:] for suffix in IMAGE_SUFFIXES} == IMG_FORMATS - {"dng"}


def test_dng_is_refused_and_its_thumbnail_is_not_rerotated(tmp_path):
    tifffile.imwrite(tmp_path / "a.dng", make_image(), subfiletype=1, extratags=[("DNGVersion", "B", 4, (1, 4, 0, 0))])
    with pytest.raises(InputError, match=r"a\.dng.*raw sensor data"):
        read_image(tmp_path / "a.dng")


def test_heic_names_the_missing_package(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(InputError, match=r"a\.heic.*pip install pillow-heif"):
        read_image(write_file(tmp_path / "a.heic", b"\0\0\0\x18ftypheic\0\0\0\0mif1heic"))


@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_heic_is_read_upright(tmp_path, orientation):
    pytest.importorskip("pillow_heif").register_heif_opener()
    upright = save_with_orientation(tmp_path / "a.heic", orientation, quality=-1, chroma=444)
    assert np.abs(read_image(tmp_path / "a.heic").astype(int) - upright).max() <= 4


def test_ultralytics_reads_each_copy_to_the_same_pixels(tmp_path):
    from ultralytics.data.utils import check_image
    from ultralytics.utils.patches import imread

    source, copies = tmp_path / "source", tmp_path / "copies"
    write_file(source / "twelve.png", make_image().astype(np.uint16) * 16)
    write_file(source / "deep.jp2", make_image().astype(np.uint16) * 16)
    write_file(source / "grey.png", make_image()[..., 0])
    write_file(source / "alpha.png", cv2.cvtColor(make_image(), cv2.COLOR_BGR2BGRA))
    write_file(source / "float.tif", make_image()[..., 0].astype(np.float32) / 255)
    write_file(source / "trailer.jpg", write_file(source / "plain.jpg", make_image()).read_bytes() + b"camera data")
    write_file(source / "misnamed.tif", (source / "plain.jpg").read_bytes())
    for name in ("rotated.jpg", "rotated2.png", "rotated3.webp", "rotated4.avif"):
        save_with_orientation(source / name, 6)
    copies.mkdir()
    for path in source.iterdir():
        copy = copy_image(path, copies, path.stem)
        assert check_image(str(copy)) == read_image(path).shape[:2]
        assert np.array_equal(imread(copy), read_image(path)), path.name


def test_a_failed_write_raises(tmp_path):
    with pytest.raises(OSError):
        write_image(tmp_path / "missing" / "a.jpg", make_image())


def test_blanking_matches_a_mask():
    random = np.random.default_rng(0)
    for _ in range(50):
        corners = random.integers(-20, 150, (12, 2))
        boxes = np.hstack([corners, corners + random.integers(1, 60, (12, 2))])
        mask = np.zeros((120, 160), bool)
        for row, (left, top, right, bottom) in enumerate(boxes.clip(0)):
            mask[top:bottom, left:right] = row < 6
        image = make_image()
        blank_regions(image, boxes[:6], boxes[6:])
        assert np.array_equal(image, np.where(mask[..., None], 114, make_image()))
