"""Each box label format, well-formed and malformed, through `prepare`."""

import numpy as np
import pytest
from data import samples
from data.samples import NAMES, OBJECTS, format_voc, load_dataset, make_image, write_file, write_single_image_source
from PIL import Image

from yolo_ext.data.dataset import read_dataset
from yolo_ext.data.prepare import prepare
from yolo_ext.errors import InputError
from yolo_ext.io.images import read_image

FORMATS = ["yolo", "voc", "labelme", "coco", "visdrone"]
BOXES = [box for _, box in OBJECTS]


def prepare_annotations(tmp_path, **arguments):
    dataset = load_dataset(prepare(tmp_path / "in", tmp_path / "out", **arguments))
    return {stem: annotations for stem, (_, annotations) in dataset.items()}


@pytest.mark.parametrize("format", FORMATS)
def test_random_boxes_round_trip(tmp_path, capsys, format):
    rng = np.random.default_rng(0)
    corners = rng.integers(0, 80, (50, 2))
    boxes, classes = np.hstack([corners, corners + rng.integers(1, 40, (50, 2))]), rng.integers(0, 2, 50)
    write_single_image_source(
        tmp_path / "in", format, [(NAMES[c], b) for c, b in zip(classes, boxes.tolist(), strict=True)]
    )
    annotations = prepare_annotations(tmp_path)["a"]
    np.testing.assert_allclose(annotations.boxes, boxes, atol=1e-3)
    assert annotations.classes.tolist() == classes.tolist()
    assert f"{format} labels" in capsys.readouterr().out


@pytest.mark.parametrize("format", FORMATS)
def test_windows_files_and_chinese_paths(tmp_path, capsys, format):
    labels = write_single_image_source(tmp_path / "in" / "输电 线路", format, stem="照片 1.a")
    line_ending = b",\r\n\r\n" if labels.suffix == ".txt" else b"\r\n\r\n"
    labels.write_bytes(b"\xef\xbb\xbf" + labels.read_bytes().replace(b"\n", line_ending))
    image = next(tmp_path.rglob("*.jpg"))
    image.rename(image.with_suffix(".JPG"))
    write_file(image.with_name(f"._{image.name}"), b"macOS resource fork")
    np.testing.assert_allclose(prepare_annotations(tmp_path)["照片 1.a"].boxes, BOXES, atol=1e-3)
    assert "skipped" not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("format", "locations"),
    [
        ("yolo", ["a.txt:2", "a.txt:3", "a.txt:4"]),
        ("visdrone", ["a.txt:2", "a.txt:3", "a.txt:4"]),
        ("voc", ["a.xml:3", "a.xml:4", "a.xml:5"]),
        ("labelme", ["a.json, shape 2", "a.json, shape 3", "a.json, shape 4"]),
        ("coco", ["json, annotation 2", "json, annotation 3", "json, annotation 4"]),
    ],
)
def test_degenerate_duplicate_and_out_of_bounds_boxes_are_reported(tmp_path, capsys, format, locations):
    invalid = [("cable", (5, 5, 30, 5)), OBJECTS[0], ("cable", (170, 5, 190, 20))]
    write_single_image_source(tmp_path / "in", format, [OBJECTS[0], *invalid, OBJECTS[1]])
    np.testing.assert_allclose(prepare_annotations(tmp_path)["a"].boxes, BOXES, atol=1e-3)
    output = capsys.readouterr().out
    reasons = ["the box has no width", "it duplicates", "the box lies outside"]
    for location, reason in zip(locations, reasons, strict=True):
        assert f"{location}: {reason}" in output


@pytest.mark.parametrize(
    "row", ["0 .5 .5 .1", "x .5 .5 .1 .1", "0 nan .5 .1 .1", "0 80 60 20 20", "9 .5 .5 .1 .1", "-1 .5 .5 .1 .1"]
)
def test_an_invalid_yolo_row_is_skipped_and_the_others_are_kept(tmp_path, capsys, row):
    write_file(write_single_image_source(tmp_path / "in", "yolo"), samples.format_yolo() + row)
    assert len(prepare_annotations(tmp_path)["a"].boxes) == 2
    assert "a.txt:3" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "content"),
    [("b.xml", "<annotation><obj"), ("b.json", "{"), ("b.txt", "0;0,5;0,5;0,1;0,1"), ("b.txt", b"\xff\xfe0\x00")],
)
def test_an_image_with_unreadable_labels_is_not_background(tmp_path, capsys, name, content):
    write_single_image_source(tmp_path / "in", "voc")
    write_file(tmp_path / "in" / "images" / "b.jpg", make_image(1))
    write_file(tmp_path / "in" / "images" / name, content)
    assert list(prepare_annotations(tmp_path)) == ["a"]
    assert name in capsys.readouterr().out


def test_a_corrupt_coco_file_raises(tmp_path):
    labels = write_single_image_source(tmp_path / "in", "coco")
    write_file(labels, labels.read_bytes()[:90])
    with pytest.raises(InputError, match=r"instances\.json: not valid"):
        prepare_annotations(tmp_path)


def test_files_of_one_image_merge_and_names_match_in_any_case(tmp_path):
    write_file(tmp_path / "in/images/a.jpg", make_image())
    write_file(tmp_path / "in/labels/one/a.xml", format_voc([("Cable", BOXES[0]), ("绝缘 子", BOXES[0])], size=(0, 0)))
    write_file(tmp_path / "in/labels/two/a.xml", format_voc([("cable", BOXES[1]), (" cable", (1, 1, 9, 9))]))
    assert prepare_annotations(tmp_path)["a"].classes.tolist() == [0, 1, 0, 0]
    assert read_dataset(tmp_path / "out").names == ["cable", "绝缘 子"]


@pytest.mark.parametrize("layout", ["{kind}/{day}/1", "{day}/{kind}/1", "{day}/1"])
def test_equal_stems_in_different_directories_keep_their_own_labels(tmp_path, layout):
    for seed, day in enumerate(["mon", "tue", "wed"]):
        write_file(tmp_path / "in" / f"{layout.format(kind='images', day=day)}.jpg", make_image(seed))
        if day != "wed":
            write_file(tmp_path / "in" / f"{layout.format(kind='labels', day=day)}.xml", format_voc([OBJECTS[seed]]))
    by_stem = prepare_annotations(tmp_path, ratios="1,0")
    assert {stem: item.classes.tolist() for stem, item in by_stem.items()} == {"1": [0], "1-2": [1], "1-3": []}


def test_a_label_file_that_matches_two_images_skips_both(tmp_path, capsys):
    samples.write_voc_source(tmp_path / "in", "ab")
    write_file(tmp_path / "in" / "b.png", make_image(5))
    assert list(prepare_annotations(tmp_path)) == ["a"]
    assert "could belong to 2 images" in capsys.readouterr().out


def test_two_formats_for_one_image_require_the_format_argument(tmp_path):
    write_single_image_source(tmp_path / "in", "voc")
    write_single_image_source(tmp_path / "in", "yolo", OBJECTS[:1])
    with pytest.raises(InputError, match="format=voc or format=yolo"):
        prepare_annotations(tmp_path)
    assert len(prepare_annotations(tmp_path, format="yolo")["a"].boxes) == 1


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("labelled_upright", [True, False])
def test_boxes_follow_the_exif_orientation(tmp_path, orientation, labelled_upright):
    stored, exif = np.zeros((120, 160, 3), np.uint8), Image.Exif()
    stored[20:40, 10:50], exif[274] = 255, orientation
    Image.fromarray(stored).save(write_file(tmp_path / "in" / "a.jpg", b""), exif=exif)
    box = Image.fromarray(read_image(tmp_path / "in" / "a.jpg")[..., 0] > 128).getbbox()
    labels = format_voc([("cable", box)], (120, 160)) if labelled_upright else format_voc(OBJECTS[:1])
    write_file(tmp_path / "in" / "a.xml", labels)
    np.testing.assert_allclose(prepare_annotations(tmp_path)["a"].boxes, [box], atol=1e-3)


def test_labels_are_scaled_to_a_resized_image_unless_the_aspect_ratio_differs(tmp_path, capsys):
    samples.write_voc_source(tmp_path / "in", "ab")
    write_file(tmp_path / "in" / "a.xml", format_voc(size=(320, 240)))
    write_file(tmp_path / "in" / "b.xml", format_voc(size=(120, 160)))
    by_stem = prepare_annotations(tmp_path)
    assert list(by_stem) == ["a"]
    np.testing.assert_allclose(by_stem["a"].boxes, np.divide(BOXES, 2), atol=1e-3)
    assert "labelled at 120x160, but the image is 160x120" in capsys.readouterr().out


def test_labelme_shapes(tmp_path):
    shapes = [
        {"label": "a", "shape_type": "line", "points": [[10, 50], [150, 50]]},
        {"label": "a", "shape_type": "circle", "points": [[40, 40], [40, 50]]},
        {"label": "a", "group_id": 1, "points": [[0, 0], [10, 0], [0, 10]]},
        {"label": "a", "group_id": 1, "points": [[90, 90], [200, 90], [200, 100], [90, 100]]},
        {"label": "a", "shape_type": "point", "points": [[5, 5]]},
        {"label": "__ignore__", "shape_type": "rectangle", "points": [[1, 2], [3, 4]]},
    ]
    write_file(write_single_image_source(tmp_path / "in", "labelme"), samples.make_labelme([], extra=shapes))
    annotations = prepare_annotations(tmp_path)["a"]
    np.testing.assert_allclose(annotations.boxes, [[10, 48, 150, 52], [30, 30, 50, 50], [0, 0, 160, 100]], atol=1e-3)
    np.testing.assert_allclose(annotations.ignored, [[1, 2, 3, 4]], atol=1e-3)
    assert annotations.polygons[2].area == pytest.approx(50 + 700)


def test_coco_polygons_and_crowds(tmp_path):
    document = samples.make_coco(["D:\\old\\a.jpg"])
    document["annotations"][0]["segmentation"] = [[10, 20, 50, 20, 10, 40]]
    document["annotations"][1] |= {"iscrowd": 1, "segmentation": {"counts": "", "size": [120, 160]}}
    write_file(write_single_image_source(tmp_path / "in", "coco"), document)
    annotations = prepare_annotations(tmp_path)["a"]
    assert annotations.polygons[0].area == pytest.approx(400)
    np.testing.assert_allclose(np.vstack([annotations.boxes, annotations.ignored]), BOXES, atol=1e-3)


def test_only_images_that_coco_lists_are_backgrounds(tmp_path, capsys):
    document = samples.make_coco(["mon/1.jpg", "tue/1.jpg"])
    document["annotations"] = document["annotations"][2:]
    write_file(tmp_path / "in" / "labels.json", document)
    for seed, day in enumerate(["mon", "tue", "wed"]):
        write_file(tmp_path / "in" / "frames" / day / "1.jpg", make_image(seed))
    by_stem = prepare_annotations(tmp_path, ratios="1,0")
    assert {stem: len(item.boxes) for stem, item in by_stem.items()} == {"1": 0, "1-2": 2}
    assert "no COCO file lists it" in capsys.readouterr().out


def test_a_mask_directory_is_excluded_but_a_class_directory_named_mask_is_not(tmp_path):
    samples.write_voc_source(tmp_path / "in" / "images" / "mask", "a")
    write_file(tmp_path / "in" / "masks" / "b.png", make_image(1))
    assert list(prepare_annotations(tmp_path)) == ["a"]


def test_yolo_class_ids_are_kept_without_names(tmp_path):
    write_file(tmp_path / "in" / "a.jpg", make_image())
    write_file(tmp_path / "in" / "a.txt", "2 0 0 .5 0 0 .5\n")
    annotations = prepare_annotations(tmp_path)["a"]
    assert annotations.classes.tolist() == [2] and annotations.polygons[0].area == pytest.approx(2400)


def test_yaml_class_names_stay_strings(tmp_path):
    write_single_image_source(tmp_path / "in", "yolo")
    write_file(tmp_path / "in" / "data.yaml", "names: [no, 007]")
    assert read_dataset(prepare(tmp_path / "in", tmp_path / "out")).names == ["no", "007"]


def test_visdrone_keeps_ignored_regions_and_the_original_file(tmp_path):
    rows = b"1,2,30,40,0,0,0,0\r\n50,50,9,9,0,11,0,0\r\n70,70,10,20,1,10,0,0,\r\n5,5,5,0,1,4,0,0\r\n"
    write_file(write_single_image_source(tmp_path / "in", "visdrone"), rows)
    prepare(tmp_path / "in", tmp_path / "first")
    ((_, annotations),) = load_dataset(prepare(tmp_path / "first", tmp_path / "second", resplit=True)).values()
    assert annotations.classes.tolist() == [9] and read_dataset(tmp_path / "second").names[9] == "motor"
    np.testing.assert_allclose(annotations.ignored, [[1, 2, 31, 42]], atol=1e-3)
    assert annotations.visdrone_file.read_bytes() == rows


def test_too_many_objects_are_refused(tmp_path):
    write_file(write_single_image_source(tmp_path / "in", "yolo"), "0 .5 .5 .1 .1\n" * 100_001)
    with pytest.raises(InputError, match="limit of 100,000") as error:
        prepare_annotations(tmp_path)
    assert "No labels found" not in str(error.value)


def test_too_many_coco_objects_skip_only_their_image(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("yolo_ext.data.annotations.MAX_OBJECTS", 1)
    document = samples.make_coco(["a.jpg", "b.jpg"])
    del document["annotations"][0]
    write_file(write_single_image_source(tmp_path / "in", "coco"), document)
    write_file(tmp_path / "in/images/b.jpg", make_image(1))
    assert list(prepare_annotations(tmp_path)) == ["a"]
    assert "b.jpg: 2 objects in one image exceeds the limit" in capsys.readouterr().out
