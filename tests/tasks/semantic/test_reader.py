import shutil

import cv2
import numpy as np
import pytest
from blobs import blob, save, write_masks
from PIL import Image

from yolo_ext.data.dataset import read_dataset, read_label_kind
from yolo_ext.data.prepare import prepare
from yolo_ext.data.tile import tile
from yolo_ext.errors import InputError
from yolo_ext.io.images import read_image
from yolo_ext.tasks.semantic.masks import read_mask

SIZE = (72, 56)


def read_output_masks(output_directory):
    return {path.stem: cv2.imread(str(path), cv2.IMREAD_UNCHANGED) for path in output_directory.glob("masks/*/*.png")}


@pytest.mark.parametrize("seed", range(5))
def test_every_mask_encoding_gives_the_same_foreground(seed, tmp_path):
    mask = blob(seed)[1]
    encodings = {
        "ones.png": mask,
        "white.png": mask * 255,
        "white.jpg": mask * 255,
        "white.tif": mask * 255,
        "uint16.png": mask.astype(np.uint16) * 65535,
        "red.png": np.dstack([mask * 0, mask * 0, mask * 128]),
        "grey-background.bmp": mask * 247 + 8,
    }
    for name, pixels in encodings.items():
        save(tmp_path / name, pixels)
    Image.fromarray(mask > 0).save(tmp_path / "bit.png")
    Image.fromarray(mask > 0).save(tmp_path / "bit.tif")
    Image.fromarray(mask * 250 + 3).convert("1").save(tmp_path / "dithered.png")
    palette = Image.fromarray(mask).convert("P")
    palette.putpalette([0, 0, 0, 128, 0, 0])
    palette.save(tmp_path / "palette.png")
    for path in tmp_path.iterdir():
        assert (read_mask([path], SIZE) != mask).sum() <= 3 * (path.stem == "dithered"), path.name


@pytest.mark.parametrize(
    ("name", "value", "expected"), [("a.png", 0, 0), ("a.jpg", 0, 0), ("a.png", 1, 1), ("a.jpg", 255, 1)]
)
def test_a_uniform_mask(name, value, expected, tmp_path):
    assert (read_mask([save(tmp_path / name, np.full(SIZE[::-1], value, np.uint8))], SIZE) == expected).all()


@pytest.mark.parametrize(
    ("name", "levels", "message"),
    [
        ("a.png", (0, 1, 2), "one foreground"),
        ("a.png", (0, 1, 255), "one foreground"),
        ("a.png", (0, 128, 255), "third grey level"),
        ("a.jpg", (0, 128, 255), "third grey level"),
        ("a.jpg", (0, 1, 1), "JPEG cannot preserve"),
    ],
)
def test_an_ambiguous_mask_is_refused(name, levels, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read_mask([save(tmp_path / name, np.tile(np.repeat(np.uint8(levels), 24), (56, 1)))], SIZE)


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("Kvasir-SEG/images/{}.png", "Kvasir-SEG/masks/{}.png"),
        ("Original/{}.tif", "Ground Truth/{}.tif"),
        ("image/{}.png", "Mask/{}.PNG"),
        ("frames/{}.png", "GT/p{}.png"),
        ("Input/{}.png", "Task1_GroundTruth/{}_segmentation.png"),
        ("with_masks/benign/{}.png", "with_masks/benign/{}_mask.png"),
    ],
)
def test_layouts_of_public_datasets(image, mask, tmp_path):
    data = prepare(write_masks(tmp_path / "source", 4, image, mask), tmp_path / "out")
    assert read_label_kind(data) == "masks" and read_dataset(data).names == ["foreground"]
    masks = read_output_masks(tmp_path / "out")
    assert sorted(masks) == list("0123")
    assert all(np.array_equal(masks[str(i)], blob(i, (72 + 8 * (i % 2), 56))[1]) for i in range(4))


def test_invalid_pairs_are_reported_and_skipped(tmp_path, capsys):
    source = write_masks(tmp_path / "source", 6)
    (source / "masks/0.png").unlink()
    (source / "images/1.png").unlink()
    save(source / "masks/2.png", blob(2, (30, 30))[1])
    save(source / "masks/3.png", np.zeros((56, 80), np.uint8))
    prepare(source, tmp_path / "out", rename="foreground:polyp")
    output = capsys.readouterr().out
    assert "0.png: it has no mask" in output and "Masks without an image: 1" in output and "the mask is 30x30" in output
    masks = read_output_masks(tmp_path / "out")
    assert {name: mask.any() for name, mask in masks.items()} == {"3": False, "4": True, "5": True}
    assert "model=dcss-unet.yaml" in output


def test_a_predefined_split_is_kept_also_from_a_prepared_dataset(tmp_path):
    write_masks(tmp_path / "source/TrainDataset", 3)
    for i in (0, 1):
        image, mask = blob(10 + i)
        save(tmp_path / f"source/TestDataset/images/{i}.png", image)
        save(tmp_path / f"source/TestDataset/masks/{i}.png", mask)
    first = prepare(tmp_path / "source", tmp_path / "first", rename="foreground:polyp")
    for source in (first, first.parent):
        names, splits = read_dataset(prepare(source, tmp_path / "second"))
        assert (names, {split: len(images) for split, images in splits.items()}) == (["polyp"], {"train": 3, "test": 2})
        assert np.array_equal(cv2.imread(str(tmp_path / "second/masks/test/1.png"), 0), blob(11)[1])
    with pytest.raises(InputError, match="only boxes"):
        tile(first, out=tmp_path / "tiles")


def test_boxes_take_precedence_unless_the_format_is_masks(tmp_path):
    source = write_masks(tmp_path / "source", 3)
    (source / "labels").mkdir()
    (source / "labels/0.txt").write_text("0 0.5 0.5 0.4 0.4\n")
    assert read_label_kind(prepare(source, tmp_path / "a")) == "boxes"
    assert read_label_kind(prepare(source, tmp_path / "b", format="masks")) == "masks"


def test_real_clinicdb_tiff_and_1_bit_mask(real_data, tmp_path):
    directory = real_data / "awkward/clinicdb"
    for name, (image, mask) in {"a": ("2.tif", "2-mask.png"), "b": ("2.png", "2-mask-1bit.png")}.items():
        for subdirectory, file in (("Original", image), ("Ground Truth", mask)):
            (tmp_path / "source" / subdirectory).mkdir(parents=True, exist_ok=True)
            shutil.copy(directory / file, tmp_path / "source" / subdirectory / f"{name}{file[-4:]}")
    prepare(tmp_path / "source", tmp_path / "out", ratios="1,0,0")
    masks = read_output_masks(tmp_path / "out")
    assert masks["a"].sum() == 20_532 and (masks["a"] != masks["b"]).sum() <= 3
    assert np.array_equal(cv2.imread(str(tmp_path / "out/images/train/a.png")), read_image(directory / "2.png"))


def test_real_kvasir_keeps_its_split_and_its_foreground(real_data, tmp_path):
    splits = read_dataset(prepare(real_data / "kvasir-mini", tmp_path / "out")).splits
    leak_count = (tmp_path / "out/report.txt").read_text("utf-8-sig").count("repeats or overlaps")
    assert {split: len(images) for split, images in splits.items()} == {"train": 400 - leak_count, "val": 100}
    assert leak_count <= 4
    masks = read_output_masks(tmp_path / "out")
    for path in (real_data / "kvasir-mini/val/masks").iterdir():
        assert (masks[path.stem] != (cv2.imread(str(path), 0) > 127)).sum() < 30


def make_two_class_mask(first, second, height=20):
    pixels = np.zeros((*SIZE[::-1], 3), np.uint8)
    pixels[5:25, 5:30], pixels[30 : 30 + height, 35:65] = first, second
    return pixels


@pytest.mark.parametrize(
    ("name", "first", "second", "height"),
    [
        ("a.png", (0, 0, 255), (0, 255, 0), 20),
        ("a.jpg", (0, 0, 255), (0, 255, 0), 20),
        ("a.png", (0, 0, 128), (0, 128, 0), 1),
        ("a.png", (255, 255, 255), (0, 255, 255), 20),
        ("a.png", (255, 255, 255), (60, 0, 0), 20),
        ("a.png", (255, 255, 255), (200, 200, 200), 20),
        ("a.png", (255, 255, 255), (128, 128, 128), 4),
    ],
)
def test_a_mask_of_two_coloured_classes_is_refused(name, first, second, height, tmp_path):
    with pytest.raises(InputError, match="only one foreground"):
        read_mask([save(tmp_path / name, make_two_class_mask(first, second, height))], SIZE)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".bmp"])
@pytest.mark.parametrize("second", [[0, 128, 0], [128, 0, 0]])
def test_a_palette_mask_of_two_classes_is_reported_and_skipped(suffix, second, tmp_path, capsys):
    source = write_masks(tmp_path / "source", 4)
    (source / "masks/0.png").unlink()
    image = Image.fromarray(make_two_class_mask(1, 2)[..., 0])
    image.putpalette([0, 0, 0, 128, 0, 0, *second])
    image.save(source / f"masks/0{suffix}")
    prepare(source, tmp_path / "out")
    assert f"0{suffix}: the mask has the palette indices [0, 1, 2]" in capsys.readouterr().out
    assert sorted(read_output_masks(tmp_path / "out")) == list("123")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("colour", [(0, 0, 255), (0, 255, 0), (255, 0, 0), (255, 0, 255), (0, 128, 128)])
def test_one_colour_with_blurred_or_compressed_edges_is_one_class(seed, colour, tmp_path):
    mask = blob(seed)[1]
    pixels = mask[..., None] * np.uint8(colour)
    jpeg = save(tmp_path / "a.jpg", pixels)
    blurred = save(tmp_path / "blurred.png", cv2.GaussianBlur(pixels, (0, 0), 1))
    for path in (jpeg, blurred, save(tmp_path / "was-jpeg.png", read_image(jpeg))):
        assert (read_mask([path], SIZE) != mask).sum() < 0.15 * mask.sum(), path.name


@pytest.mark.parametrize("suffix", [".png", ".tif", ".webp"])
def test_a_mask_in_the_alpha_channel(suffix, tmp_path):
    mask = blob(0)[1]
    white, black, shape = np.full_like(mask, 255), np.zeros_like(mask), mask * 255
    framed = np.pad(white[1:-1, 1:-1], 1)
    encodings = {
        "over white": ([white, white, white, shape], mask),
        "over black": ([black, black, black, shape], mask),
        "grey and alpha": ([white, shape], mask),
        "black on transparent white": ([~shape, ~shape, ~shape, shape], mask),
        "translucent red": ([shape, black, black, mask * 100], mask),
        "opaque": ([shape, shape, shape, white], mask),
        "transparent border": ([shape, shape, shape, framed], mask & framed),
        "empty": ([white, white, white, black], black),
    }
    for name, (bands, expected) in encodings.items():
        Image.fromarray(np.dstack(bands)).save(path := tmp_path / f"a{suffix}", lossless=True)
        assert np.array_equal(read_mask([path], SIZE), expected), name


@pytest.mark.parametrize(("dtype", "value"), [(np.uint16, 1), (np.uint16, 65535), (np.float32, 1), (np.int32, 1000)])
def test_a_small_foreground_in_a_high_bit_depth_mask_is_not_clipped(dtype, value, tmp_path):
    mask = np.zeros((400, 400), np.uint8)
    mask[5:7, 5:7] = 1
    Image.fromarray(mask.astype(dtype) * value).save(tmp_path / "a.tif")
    assert np.array_equal(read_mask([tmp_path / "a.tif"], (400, 400)), mask)


def test_a_mask_of_another_size_is_refused_from_its_header(tmp_path):
    path = save(tmp_path / "a.png", blob(0, (300, 200))[1])
    path.write_bytes(path.read_bytes()[:100])  # decoding would fail with another message
    with pytest.raises(InputError, match="the mask is 300x200, but its image is 72x56"):
        read_mask([path], SIZE)
