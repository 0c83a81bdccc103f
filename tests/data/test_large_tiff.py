"""`prepare` and `tile` read a TIFF over `MAX_PIXELS` by window. The limit is lowered to fit small synthetic images."""

import cv2
import numpy as np
import pytest
import tifffile
from data.samples import OBJECTS, format_yolo, load_dataset, make_image, read_manifest, snapshot_files, write_file

from yolo_ext.data.prepare import prepare
from yolo_ext.data.tile import tile
from yolo_ext.io import copying, images, raster
from yolo_ext.io.images import read_image
from yolo_ext.tasks.detect import labels

SIZE_WH, STRIP_PIXELS = (1200, 900), 120_000


@pytest.fixture
def lower_limit(monkeypatch):
    """Return a function that lowers the limit, and returns the list of the pixel counts of all windowed reads."""

    def apply_patches():
        for module in (images, raster, labels):
            monkeypatch.setattr(module, "MAX_PIXELS", 1_000_000)
        monkeypatch.setattr(raster, "_STRIP_PIXELS", STRIP_PIXELS)
        monkeypatch.setattr(copying, "_TIFF_BLOCK_SIDE", 256)
        read_window, pixel_counts = raster.Raster._read_window, []

        def record_read(self, rows, columns):
            pixel_counts.append(np.ptp(rows) * np.ptp(columns))
            return read_window(self, rows, columns)

        monkeypatch.setattr(raster.Raster, "_read_window", record_read)
        return pixel_counts

    return apply_patches


def write_tiffs(directory, arrays):
    for stem, pixels in arrays.items():
        path = write_file(directory / "images" / f"{stem}.tif", b"")
        tifffile.imwrite(path, pixels[..., ::-1], tile=(64, 64), compression="zlib")
        write_file(directory / "labels" / f"{stem}.txt", format_yolo(OBJECTS, pixels.shape[1::-1]))
    return write_file(directory / "data.yaml", "train: images\nnames: [cable, tower]")


def damage_last_block(path):
    with tifffile.TiffFile(path) as tiff:
        offset = tiff.pages.first.dataoffsets[-1]
    content = path.read_bytes()
    write_file(path, content[:offset] + bytes(8) + content[offset + 8 :])


def test_prepare_gives_the_result_of_a_full_decode(tmp_path, lower_limit, capsys):
    from ultralytics.data.utils import check_image

    image = make_image(0, SIZE_WH)
    changed = image.copy()
    changed[-1, -1] += 1
    deep, blurred = make_image(1, SIZE_WH).astype(np.uint16) * 16, cv2.blur(make_image(2, SIZE_WH), (61, 61))
    data = write_tiffs(tmp_path / "in", {"a": image, "b": image, "c": changed, "d": deep, "e": blurred})
    expected = {stem: read_image(r.image) for stem, (_, r) in load_dataset(prepare(data, tmp_path / "decoded")).items()}
    capsys.readouterr()
    pixel_counts = lower_limit()
    records = load_dataset(prepare(data, tmp_path / "out"))
    printed = capsys.readouterr().out
    assert all(text in printed for text in ("b.tif: identical", "c.tif: a near", "e.tif: sharpness"))
    assert 0 < max(pixel_counts) <= 1.1 * STRIP_PIXELS
    outputs = tmp_path / "out", tmp_path / "decoded"
    assert len({(out / "report.txt").read_bytes() for out in outputs}) == 1
    assert cv2.PSNR(*(cv2.imread(out / "contact-sheet.jpg") for out in outputs)) > 30
    assert records.keys() == expected.keys()
    for stem, (_, record) in records.items():
        assert record.image.suffix == ".tif" and check_image(str(record.image)) == SIZE_WH[::-1]
        assert np.array_equal(tifffile.imread(record.image)[..., ::-1], expected[stem])


def test_prepare_recommends_tiles_however_large_the_objects_are(tmp_path, lower_limit, capsys):
    data = write_tiffs(tmp_path / "in", {"a": make_image(0, SIZE_WH)})
    write_file(tmp_path / "in" / "labels" / "a.txt", "0 0.5 0.5 0.5 0.5")
    prepare(data, tmp_path / "out")
    assert "tile=auto" not in capsys.readouterr().out
    lower_limit()
    prepare(data, tmp_path / "out")
    assert capsys.readouterr().out.endswith(" tile=auto\n")


@pytest.mark.parametrize("scale", [1, 0.5])
def test_tile_gives_the_result_of_a_full_decode(tmp_path, lower_limit, scale):
    data = write_tiffs(tmp_path / "in", {"a": make_image(0, SIZE_WH)})
    arguments = {"tile": 120, "scale": scale, "empty": 1, "whole": True}
    tile(data, out=tmp_path / "decoded", **arguments)
    pixel_counts = lower_limit()
    tile(data, out=tmp_path / "out", **arguments)
    assert snapshot_files(tmp_path / "out") == snapshot_files(tmp_path / "decoded")
    assert 0 < max(pixel_counts) <= STRIP_PIXELS


@pytest.mark.parametrize("tile_size", [100, 500])  # written by the encoder threads, and serially
def test_an_image_with_a_damaged_block_is_skipped_and_leaves_no_tile(tmp_path, lower_limit, capsys, tile_size):
    data = write_tiffs(tmp_path / "in", {"a": make_image(0, SIZE_WH), "b": make_image(1, SIZE_WH)})
    damage_last_block(tmp_path / "in" / "images" / "b.tif")
    lower_limit()
    assert list(load_dataset(prepare(data, tmp_path / "prepared"))) == ["a"]
    out = tile(data, out=tmp_path / "out", tile=tile_size, empty=1).parent
    assert capsys.readouterr().out.count("b.tif: unreadable") == 2
    assert {path.name[0] for path in out.glob("*/train/*")} == {"a"}
    assert len(list(out.glob("images/train/*"))) == len(read_manifest(out))


def test_what_cannot_be_read_by_window_is_skipped(tmp_path, lower_limit, capsys, monkeypatch):
    data = write_tiffs(tmp_path / "in", {"small": make_image(0), "large": make_image(1, SIZE_WH)})
    write_file(tmp_path / "in" / "images" / "other.png", make_image(2, SIZE_WH))
    table = write_file(tmp_path / "table.csv", "image,iced\nsmall,1\nlarge,0\n")
    lower_limit()
    assert sorted(load_dataset(prepare(data, tmp_path / "out"))) == ["large", "small"]
    assert "other.png: 1200x900 exceeds the limit" in capsys.readouterr().out
    prepare(data, tmp_path / "out", labels=table)  # a classifier decodes the full image
    assert "large.tif: 1200x900 exceeds the limit" in capsys.readouterr().out
    monkeypatch.setattr(raster, "find_spec", lambda _name: None)
    assert list(load_dataset(prepare(data, tmp_path / "out"))) == ["small"]
    assert "pip install rasterio" in capsys.readouterr().out
