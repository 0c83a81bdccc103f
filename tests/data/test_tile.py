import json
from collections import Counter, defaultdict

import cv2
import numpy as np
import pytest
from data import samples
from data.samples import load_dataset, make_image, read_manifest, read_splits, snapshot_files, write_file
from PIL import Image

from yolo_ext.data.dataset import read_dataset
from yolo_ext.data.prepare import prepare
from yolo_ext.data.tile import tile
from yolo_ext.errors import InputError
from yolo_ext.io.images import read_image, read_image_size


def write_source(directory, objects, size=(400, 300), suffix=".png", pixels=None):
    """Write a user's own YOLO dataset of one image."""
    write_file(directory / "images" / "train" / f"a{suffix}", make_image(0, size) if pixels is None else pixels)
    write_file(directory / "labels" / "train" / "a.txt", samples.format_yolo(objects, size))
    return write_file(directory / "data.yaml", "train: images/train\nnames: [cable, tower]")


def get_source_slices(row):
    left, top, width, height = (int(row[key]) for key in ("left", "top", "width", "height"))
    return np.s_[top : top + height, left : left + width]


def test_the_manifest_locates_every_tile_and_ultralytics_accepts_the_labels(tmp_path):
    from ultralytics.data.utils import verify_image_label

    objects = [("cable", (0, 100, 400, 130)), ("tower", (380, 280, 400, 300))]
    tile(write_source(tmp_path / "in", objects), out=tmp_path / "out", tile="128x96", empty=1)
    rows = read_manifest(tmp_path / "out")
    assert len(rows) == 16
    for row in rows:
        path = tmp_path / "out" / row["tile"]
        assert np.array_equal(read_image(path), read_image(tmp_path / "in" / row["source"])[get_source_slices(row)])
        labels = tmp_path / "out" / "labels" / "train" / f"{path.stem}.txt"
        _, boxes, shape, *_, message = verify_image_label((str(path), str(labels), "", False, 2, 0, 0, False))
        assert (message, shape, len(boxes)) == ("", (96, 128), int(row["objects"]))
        assert (0 in boxes[:, 0]) == (row["top"] == "77")


def test_unlabelled_parts_and_ignored_regions_are_grey_but_objects_are_not(tmp_path):
    data = write_source(tmp_path / "in", [("cable", (90, 10, 140, 30)), ("tower", (30, 60, 50, 80))], (200, 100))
    write_file(tmp_path / "in" / "ignored" / "train" / "a.txt", "0.1 0.5 0.3 0.9")
    _, record = load_dataset(tile(data, out=tmp_path / "out", tile=100, overlap=0))["a__x0_y0"]
    expected = make_image(0, (200, 100))[:, :100]
    tower = expected[60:80, 30:50].copy()
    expected[10:30, 90:] = expected[50:90, 20:60] = 114
    expected[60:80, 30:50] = tower
    assert record.classes.tolist() == [1]
    assert np.array_equal(read_image(record.image), expected)


@pytest.mark.parametrize(("fraction", "kept"), [(0, {0}), (None, {4, 5}), (0.5, {23, 24}), (1, {47})])
def test_fraction_of_empty_tiles(tmp_path, fraction, kept):
    data = write_source(tmp_path / "in", [("cable", (5, 5, 20, 20))])
    tile(data, out=tmp_path / "out", tile=50, overlap=0, empty=fraction)
    assert len(read_manifest(tmp_path / "out")) - 1 in kept
    tile(data, out=tmp_path / "again", tile=50, overlap=0, empty=fraction)
    assert snapshot_files(tmp_path / "out") == snapshot_files(tmp_path / "again")


def test_held_out_splits_keep_every_tile(tmp_path):
    for split in ("train", "val", "test"):
        write_source(tmp_path / split, [("cable", (5, 5, 20, 20))])
    data = write_file(tmp_path / "data.yaml", "train: train/images\nval: val/images\ntest: test/images\nnames: [cable]")
    tile(data, out=tmp_path / "out", tile=100, overlap=0, empty=0)
    assert Counter(row["split"] for row in read_manifest(tmp_path / "out")) == {"train": 1, "val": 12, "test": 12}


@pytest.mark.parametrize(
    "row", ["0 .1 .1 .9 .15 .8 .3", "0 .1 .2 .2 .1 .4 .3 .3 .4", "0 .1 .1 .5 .1 .6 .3 .5 .5 .1 .5"]
)
def test_polygons_are_refused_until_prepare_makes_them_boxes(tmp_path, row):
    data = write_source(tmp_path / "in", [])
    write_file(tmp_path / "in" / "labels" / "train" / "a.txt", f"1 .5 .5 .2 .2\n{row}\n")
    with pytest.raises(InputError, match=r"a\.txt:2: the label is a polygon.*yolo-ext prepare"):
        tile(data, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()
    ((_, record),) = load_dataset(tile(prepare(data, tmp_path / "boxes"), out=tmp_path / "out")).values()
    assert record.classes.tolist() == [1, 0]


def test_keypoints_are_refused(tmp_path):
    data = write_source(tmp_path / "in", samples.OBJECTS)
    with pytest.raises(InputError, match="has keypoints"):
        tile(write_file(data, f"{data.read_text()}\nkpt_shape: [2, 3]"), out=tmp_path / "out")


def test_a_file_listed_in_train_and_val_is_left_out_of_train(tmp_path, capsys):
    data = write_source(tmp_path / "in", samples.OBJECTS)
    write_file(data.with_name("val.txt"), "images/train/a.png")
    write_file(data, f"{data.read_text()}\nval: val.txt")
    assert len(read_manifest(tile(data, out=tmp_path / "out").parent)) == 2
    assert "scores will be too high" in capsys.readouterr().out
    write_file(data.parent / "images" / "train" / "b.png", make_image(1))
    rows = read_manifest(tile(data, out=tmp_path / "out", empty=1).parent)
    assert {(row["source"][-5:], row["split"]) for row in rows} == {("b.png", "train"), ("a.png", "val")}
    assert "a.png: also in val" in capsys.readouterr().out


def test_scaled_tiles_and_full_images(tmp_path):
    data = write_source(tmp_path / "in", [("cable", (40, 40, 80, 120))])
    tiles = load_dataset(tile(data, out=tmp_path / "out", tile=100, scale=0.5, whole=True, empty=0))
    assert {stem: record.size_wh for stem, (_, record) in tiles.items()} == {
        "a__x0_y0": (100, 100),
        "a__whole": (100, 75),
    }
    np.testing.assert_allclose(tiles["a__x0_y0"][1].boxes, [[20, 20, 40, 60]], atol=1e-3)
    np.testing.assert_allclose(tiles["a__whole"][1].boxes, [[10, 10, 20, 30]], atol=1e-3)


def test_auto_uses_the_recommendation(tmp_path):
    tiles = load_dataset(
        tile(write_source(tmp_path / "in", [("cable", (5, 5, 15, 15))]), out=tmp_path / "out", tile="auto", empty=0)
    )
    assert tiles["a__x0_y0"][1].size_wh == (320, 300)


def test_a_small_twelve_bit_grey_image_gives_one_bright_tile(tmp_path):
    grey = make_image(0, (400, 300))[..., 0]
    data = write_source(tmp_path / "in", samples.OBJECTS, pixels=grey.astype(np.uint16) * 16)
    ((_, record),) = load_dataset(tile(data, out=tmp_path / "out")).values()
    assert np.abs(read_image(record.image).astype(int) - grey[..., None]).max() <= 1


@pytest.mark.parametrize("subsampling", ["4:2:0", "4:2:2", "4:4:4"])
def test_jpeg_gives_upright_untagged_jpeg_at_no_visible_loss(tmp_path, subsampling):
    exif, pixels = Image.Exif(), cv2.GaussianBlur(make_image(0, (400, 300)), (0, 0), 2)
    exif[274] = 6
    if subsampling != "4:2:0":
        pixels[::9] = (200, 30, 30)  # colour detail that only such a source holds, and that its tiles must keep
    Image.fromarray(pixels).save(
        write_file(tmp_path / "in" / "a.JPG", b""), exif=exif, quality=95, subsampling=subsampling
    )
    out = tile(source=tmp_path / "in", out=tmp_path / "out", tile=200)
    for row in read_manifest(out):
        with Image.open(out / row["tile"]) as written:
            assert written.format == "JPEG" and not written.getexif()
        assert (
            cv2.PSNR(read_image(out / row["tile"]), read_image(tmp_path / "in" / "a.JPG")[get_source_slices(row)]) > 38
        )


def test_tiles_labelled_afterwards_are_split_by_source_image(tmp_path):
    for seed, name in enumerate(["=1+1.jpg", "b.jpg", "b.png", "sub/b.jpg"]):
        write_file(tmp_path / "in" / name, make_image(seed))
    out = tile(source=tmp_path / "in", out=tmp_path / "tiles", tile=80, overlap=0)
    assert {row["source"] for row in read_manifest(out)} == {"'=1+1.jpg", "b.jpg", "b.png", "sub/b.jpg"}
    assert not (out / "data.yaml").exists()
    for image in list((out / "images").iterdir()):
        write_file(image.with_suffix(".xml"), samples.format_voc(samples.OBJECTS[:1], read_image_size(image)))
    splits = read_splits(prepare(out, tmp_path / "out"))
    assert len(splits) == 16 and len({(stem.split("__")[0], split) for stem, split in splits.items()}) == 4
    with pytest.raises(InputError, match="would lose the changes"):
        tile(source=tmp_path / "in", out=out)


def test_a_broken_image_is_named_and_the_rest_is_tiled(tmp_path, capsys):
    data = write_source(tmp_path / "in", samples.OBJECTS)
    write_file(tmp_path / "in" / "images" / "train" / "b.jpg", b"\xff\xd8 and no more")
    assert list(load_dataset(tile(data, out=tmp_path / "out"))) == ["a__x0_y0"]
    assert "b.jpg: unreadable" in capsys.readouterr().out


@pytest.mark.parametrize(
    "arguments",
    [{"overlap": 20}, {"tile": 4}, {"scale": 0}, {"empty": 2}, {"quality": 101}, {"tile": "auto", "scale": 0.5}],
)
def test_invalid_arguments_are_refused(tmp_path, arguments):
    with pytest.raises(InputError, match=f"{list(arguments)[-1]}="):
        tile(write_source(tmp_path / "in", samples.OBJECTS), out=tmp_path / "out", **arguments)
    assert not (tmp_path / "out").exists()


def test_inputs_that_cannot_be_tiled_are_refused(tmp_path):
    data = write_source(tmp_path / "in", [])
    for arguments, message in [
        ({"data": data}, "No labels found"),
        ({}, "either data="),
        ({"data": data, "source": data.parent}, "either data="),
        ({"source": data.parent, "empty": 0.5}, "need labels"),
        ({"data": data.parent / "images"}, "yolo-ext prepare"),
        ({"data": write_file(tmp_path / "b.yaml", "train: gone\nnames: [a]")}, "gone.* does not exist"),
    ]:
        with pytest.raises(InputError, match=message):
            tile(out=tmp_path / "out", **arguments)
    assert not (tmp_path / "out").exists()


def test_real_cables_are_labelled_only_where_they_show(real_data, tmp_path):
    out = tile(prepare(real_data / "ttpla", tmp_path / "set"), out=tmp_path / "tiles", empty=1).parent
    assert read_dataset(out).names == ["cable", "tower_wooden"]
    masks, tiles = defaultdict(lambda: np.zeros((2160, 3840), np.uint8)), load_dataset(out)
    for labels in (real_data / "ttpla").glob("*.json"):
        for shape in json.loads(labels.read_bytes())["shapes"]:
            if shape["label"].lower() == "cable":
                cv2.fillPoly(masks[labels.stem], [np.rint(shape["points"]).astype(np.int32)], 1)
    assert len(tiles) == 4 * 32
    for row in read_manifest(out):
        name = row["tile"].split("/")[-1].removesuffix(".jpg")
        shown = masks[name.split("__")[0]][get_source_slices(row)]
        if 0 in tiles[name][1].classes:
            assert shown.any(), name
        else:
            assert shown.sum() < 500, name


def test_real_insulators_are_all_labelled_and_no_image_leaks(real_data, tmp_path):
    originals = load_dataset(data := prepare(real_data / "cplid", tmp_path / "set"))
    assert np.bincount(np.concatenate([record.classes for _, record in originals.values()])).tolist() == [70, 326]
    assert originals["0150"][0] == originals["2984"][0] and originals["1608"][0] == originals["1938"][0]
    tile_boxes = defaultdict(list)
    for name, (split, record) in load_dataset(tile(data, out=tmp_path / "tiles", tile=320)).items():
        stem, offset = name.split("__x")
        assert split == originals[stem][0]
        tile_boxes[stem] += zip(record.classes, record.boxes + [*map(int, offset.split("_y"))] * 2, strict=True)
    for stem, (_, record) in originals.items():
        for label, box in zip(record.classes, record.boxes, strict=True):
            inside = [
                (p[:2] > box[:2] - 0.1).all() and (p[2:] < box[2:] + 0.1).all()
                for c, p in tile_boxes[stem]
                if c == label
            ]
            assert any(inside), stem
