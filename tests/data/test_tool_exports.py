"""The exports of labelling tools: CVAT, Label Studio, Roboflow, FiftyOne and Ultralytics' own predictions."""

import numpy as np
import pytest
import shapely
from data import samples
from data.samples import (
    NAMES,
    OBJECTS,
    format_voc,
    format_yolo,
    make_coco,
    make_image,
    write_file,
    write_single_image_source,
)
from shapely.affinity import rotate

from yolo_ext.data.sources.loading import SourceRequest, load_sources
from yolo_ext.errors import InputError

BOXES = [box for _, box in OBJECTS]
BOX_ROW, BOX = "0 .5 .5 .2 .2", [64, 48, 96, 72]


def read_sources(source, resplit=False):
    return load_sources(SourceRequest([source], source.parent / "out", resplit=resplit))[1]


def get_classes(source):
    """Return the class ids of each image, by its path below `source`."""
    annotations = read_sources(source).annotations
    return {item.image.relative_to(source).as_posix(): item.classes.tolist() for item in annotations}


def get_messages(result):
    return "\n".join(warning.message for warning in result.warnings)


def write_rotated_box(directory, format, box, degrees, size=(400, 300)):
    write_file(directory / "a.jpg", make_image(0, size))
    text = format_voc([("cable", box)], size)
    if format == "coco":
        document = make_coco(["a.jpg"], [("cable", box)], size)
        document["annotations"][0] |= {"segmentation": [], "attributes": {"occluded": False, "rotation": degrees}}
        write_file(directory / "instances_default.json", document)
    elif format == "voc":
        attribute = f"<attributes><attribute><name>rotation</name><value>{degrees}</value></attribute></attributes>"
        write_file(directory / "a.xml", text.replace("</bndbox>", f"</bndbox>{attribute}"))
    else:
        values = [(box[0] + box[2]) / 2, (box[1] + box[3]) / 2, *samples.convert_to_xywh(box)[2:], np.radians(degrees)]
        tags = "".join(f"<{t}>{v}</{t}>" for t, v in zip(["cx", "cy", "w", "h", "angle"], values, strict=True))
        write_file(
            directory / "a.xml",
            f"<annotation><object><name>cable</name><robndbox>{tags}</robndbox></object></annotation>",
        )


@pytest.mark.parametrize("format", ["coco", "voc", "rolabelimg"])
def test_a_rotated_box_gives_its_bounding_box_and_its_polygon(tmp_path, format):
    box = (100, 140, 300, 160)
    write_rotated_box(tmp_path, format, box, 90)
    np.testing.assert_allclose(read_sources(tmp_path).annotations[0].boxes, [[190, 50, 210, 250]], atol=1e-3)
    for degrees in np.random.default_rng(0).uniform(0, 360, 8).tolist():
        write_rotated_box(tmp_path, format, box, degrees)
        (annotations,), expected = read_sources(tmp_path).annotations, rotate(shapely.box(*box), degrees)
        np.testing.assert_allclose(annotations.boxes, [expected.bounds], atol=1e-3)
        assert annotations.polygons[0].intersection(expected).area == pytest.approx(expected.area)


@pytest.mark.parametrize("scale", [1, 2])
def test_cvat_masks_are_objects_with_polygons_and_coco_crowds_are_not(tmp_path, scale):
    mask = np.zeros((120, 160), np.uint8)
    mask[20:40, 10:20] = mask[30:40, 10:50] = 1
    counts = np.diff([0, *np.flatnonzero(np.diff(mask.T.ravel())) + 1, mask.size]).tolist()
    document = make_coco(["a.jpg"])
    for entry in document["annotations"]:
        entry |= {"iscrowd": 1, "segmentation": {"counts": counts, "size": [120, 160]}}
    write_file(tmp_path / "a.jpg", make_image(0, (160 * scale, 120 * scale)))
    write_file(tmp_path / "instances.json", document)
    with pytest.raises(InputError, match="ignored region, such as one with iscrowd=1"):
        read_sources(tmp_path)
    document["annotations"][0]["attributes"] = {"occluded": False, "rotation": 30}  # as an ellipse is exported
    write_file(tmp_path / "instances.json", document)
    (annotations,) = read_sources(tmp_path).annotations
    np.testing.assert_allclose(np.vstack([annotations.boxes, annotations.ignored]), np.multiply(BOXES, scale))
    assert annotations.polygons[0].contains(shapely.Point(15 * scale, 25 * scale))
    assert not annotations.polygons[0].contains(shapely.Point(40 * scale, 25 * scale))


@pytest.mark.parametrize("rle", [{}, {"counts": "0", "size": [1, 1]}, {"counts": [5, -1], "size": [2, 2]}])
def test_an_unreadable_rle_keeps_its_box(tmp_path, rle):
    document = make_coco(["a.jpg"])
    document["annotations"][0] |= {"iscrowd": 1, "segmentation": rle, "attributes": {"occluded": False}}
    write_file(write_single_image_source(tmp_path, "coco"), document)
    np.testing.assert_allclose(read_sources(tmp_path).annotations[0].boxes, BOXES)


def write_two_image_coco(path, file_names):
    """The first image has a cable, and the second a tower."""
    document = make_coco(file_names)
    document["annotations"] = document["annotations"][::3]
    write_file(path, document)


@pytest.mark.parametrize("label_file", ["labels.json", "annotations/instances_train.json", "images/a/labels.json"])
@pytest.mark.parametrize("prefix", ["", "./", "images/", "D:\\data\\b\\", "/home/a/images/"])
def test_coco_file_names_that_differ_only_in_their_directory(tmp_path, label_file, prefix):
    for seed, directory in enumerate("ab"):
        write_file(tmp_path / "images" / directory / "0001.jpg", make_image(seed))
    write_two_image_coco(tmp_path / label_file, [f"{prefix}a/0001.jpg", f"{prefix}b/0001.jpg"])
    assert get_classes(tmp_path) == {"images/a/0001.jpg": [0], "images/b/0001.jpg": [1]}


def test_coco_labels_of_two_images_are_never_merged(tmp_path):
    write_file(tmp_path / "images/a/0001.jpg", make_image())
    write_two_image_coco(tmp_path / "labels.json", ["a/0001.jpg", "b/0001.jpg"])
    assert get_classes(tmp_path) == {"images/a/0001.jpg": [0]}
    assert "labels.json: b/0001.jpg" in get_messages(read_sources(tmp_path))
    write_two_image_coco(tmp_path / "labels.json", ["b/0001.jpg", "c/0001.jpg"])
    with pytest.raises(InputError, match=r"both .*b/0001.jpg and .*c/0001.jpg could label it"):
        read_sources(tmp_path)


def test_cvat_subsets_with_equal_file_names(tmp_path):
    for seed, subset in enumerate(["day1", "day2"]):
        write_file(tmp_path / "images" / subset / "0001.jpg", make_image(seed))
        write_file(tmp_path / f"annotations/instances_{subset}.json", make_coco(["0001.jpg"], [OBJECTS[seed]]))
    assert get_classes(tmp_path) == {"images/day1/0001.jpg": [0], "images/day2/0001.jpg": [1]}


@pytest.mark.parametrize(
    ("parent", "is_used", "expected"),
    [("lines", False, NAMES), ("tower", False, NAMES), ("lines", True, ["lines", *NAMES])],
)
def test_an_unused_parent_category_is_not_a_class(tmp_path, parent, is_used, expected):
    document = make_coco(["a.jpg"])
    children = [category | {"supercategory": parent} for category in document["categories"]]
    document["categories"] = [{"id": 0, "name": parent, "supercategory": "none"}, *children]
    if is_used:
        document["annotations"][0]["category_id"] = 0
    write_file(write_single_image_source(tmp_path, "coco"), document)
    assert read_sources(tmp_path).names == expected


def read_yolo_rows(directory, text):
    write_file(write_single_image_source(directory, "yolo"), text)
    return read_sources(directory).annotations[0]


@pytest.mark.parametrize(
    "columns",
    [
        "0.91",
        "7",
        "0.91 7",
        "0.91 1\n1 .5 .5 .2 .2 0.8 12",
        ".45 .45 2",
        ".45 .45 2 .9 .1 1",
        ".45 .45 1 0 0 0",
        ".45 .45 2.000000 .55 .55 2.000000 0 0 0",
    ],
)
def test_yolo_columns_after_a_box_are_dropped(tmp_path, columns):
    annotations = read_yolo_rows(tmp_path, f"{BOX_ROW} {columns}\n")
    np.testing.assert_allclose(annotations.boxes, [BOX] * (1 + columns.count("\n")), atol=1e-3)
    assert not annotations.polygons


@pytest.mark.parametrize(
    ("columns", "message", "keypoint_shape"),
    [
        ("0.91 1", "could be a triangle, or a box with a score and track id 1", None),
        ("-1.2", "not a polygon, nor a box with a score", None),
        (".45 .45 .55 .55", "could be polygons, or boxes with keypoints", [2, 2]),
        (".45 .45 .9 .55 .55 .8", "could be polygons, or boxes with keypoints", [2, 3]),
        (".45 .45 .9 .55 .55 .8 .7", "add `kpt_shape", [2, 3]),
    ],
)
def test_an_ambiguous_yolo_row_is_refused_unless_the_yaml_has_kpt_shape(tmp_path, columns, message, keypoint_shape):
    with pytest.raises(InputError, match=message):
        read_yolo_rows(tmp_path, f"{BOX_ROW} {columns}\n")
    if keypoint_shape:
        write_file(tmp_path / "data.yaml", f"names: [cable]\nkpt_shape: {keypoint_shape}")
        np.testing.assert_allclose(read_sources(tmp_path).annotations[0].boxes, [BOX], atol=1e-3)


def test_a_closed_polygon_is_never_ambiguous(tmp_path):
    assert read_yolo_rows(tmp_path, f"{BOX_ROW} .55 .45 .5 .5").polygons[0].area > 0


@pytest.mark.parametrize("seed", range(10))
def test_random_oriented_boxes_are_polygons_and_random_poses_are_not(tmp_path, seed):
    rng = np.random.default_rng(seed)
    centres, sizes = rng.uniform(0.25, 0.75, (5, 2)), rng.uniform(0.02, 0.3, (5, 2))
    boxes = shapely.box(*(centres - sizes / 2).T, *(centres + sizes / 2).T)
    polygons = [shapely.get_coordinates(rotate(box, rng.uniform(0, 360)))[:4] for box in boxes]
    annotations = read_yolo_rows(
        tmp_path, "\n".join(f"0 {' '.join(map(str, polygon.ravel()))}" for polygon in polygons)
    )
    np.testing.assert_allclose(
        annotations.boxes, [[*p.min(0) * samples.SIZE, *p.max(0) * samples.SIZE] for p in polygons], atol=1e-3
    )
    keypoints = centres[:, None] + sizes[:, None] * rng.uniform(-0.5, 0.5, (5, 4, 2))
    rows = np.hstack([centres, sizes, keypoints.reshape(5, -1)])
    with pytest.raises(InputError, match="kpt_shape"):
        read_yolo_rows(tmp_path, "\n".join(f"0 {' '.join(map(str, row))}" for row in rows))


@pytest.mark.parametrize(
    ("image", "label_file"),
    [
        ("my photo.jpg", "my%20photo.txt"),
        ("my photo.jpg", "3f2a9c1b-my_photo.txt"),
        ("my photo (1).jpg", "3f2a9c1b-my_photo_1.txt"),
        ("my photo.jpg", "3f2a9c1b__day1%5Cmy%20photo.txt"),
        ("3f2a9c1b-e\u0301cran.jpg", "3f2a9c1b-%C3%A9cran.txt"),
        ("IMG_1.JPG", "img_1.txt"),
        ("x.jpg", "x.jpg.txt"),
        ("x.jpg", "x.jpg.xml"),
    ],
)
def test_a_rewritten_label_file_name_finds_its_image(tmp_path, image, label_file):
    write_file(tmp_path / "images" / image, make_image())
    write_file(tmp_path / "images/background.jpg", make_image(1))
    is_yolo = label_file.endswith(".txt")
    write_file(tmp_path / "labels" / label_file, format_yolo() if is_yolo else format_voc())
    expected = {image: [0, 1], "background.jpg": []}
    assert {item.image.name: item.classes.tolist() for item in read_sources(tmp_path).annotations} == expected
    if is_yolo:
        annotations = read_sources(
            write_file(tmp_path / "data.yaml", "train: images\nnames: [cable, tower]")
        ).annotations
        assert {item.image.name: item.classes.tolist() for item in annotations} == expected


def test_label_studio_coco_file_names(tmp_path):
    write_file(tmp_path / "images/my photo.jpg", make_image())
    write_file(tmp_path / "result.json", make_coco(["../../media/upload/3/3f2a9c1b-my_photo.jpg"]))
    assert get_classes(tmp_path) == {"images/my photo.jpg": [0, 1]}


def test_an_inexact_name_never_adds_labels_to_another_image(tmp_path):
    for seed, name in enumerate(["a.jpg", "b.jpg", "c.jpg", "c.png"]):
        write_file(tmp_path / name, make_image(seed))
    class_ids = {"a": 0, "20240102-a": 1, "3f2a9c1b-b": 0, "77e0d4aa-b": 1, "c.jpg": 0, "c.png": 1}
    for stem, class_id in class_ids.items():
        write_file(tmp_path / f"{stem}.xml", format_voc([OBJECTS[class_id]]))
    assert get_classes(tmp_path) == {"a.jpg": [0], "c.jpg": [0], "c.png": [1]}
    assert "77e0d4aa-b.xml could label it" in get_messages(read_sources(tmp_path))


def test_unmatched_labels_with_unlabelled_images_are_refused(tmp_path):
    write_single_image_source(tmp_path, "yolo")
    write_file(tmp_path / "labels/frame_2.txt", format_yolo())
    assert "frame_2.txt" in get_messages(read_sources(tmp_path))
    write_file(tmp_path / "images/2.jpg", make_image(1))
    for source in (tmp_path, write_file(tmp_path / "data.yaml", "train: images\nnames: [cable, tower]")):
        with pytest.raises(InputError, match=r"no image: 1, such as .*frame_2.txt.*no labels: 1, such as .*2.jpg"):
            read_sources(source)
    write_file(tmp_path / "images/frame_2.gif", b"")
    assert get_classes(tmp_path) == {"images/2.jpg": [], "images/a.jpg": [0, 1]}


def test_unmatched_labels_do_not_affect_backgrounds_in_another_split(tmp_path):
    write_file(tmp_path / "images/train/a.jpg", make_image())
    write_file(tmp_path / "images/val/b.jpg", make_image(1))
    write_file(tmp_path / "labels/train/a.txt", format_yolo())
    write_file(tmp_path / "labels/train/deleted.txt", format_yolo())
    assert get_classes(tmp_path) == {"images/train/a.jpg": [0, 1], "images/val/b.jpg": []}


def write_split_images(directory):
    for seed, name in enumerate(["one/a", "two/b"]):
        write_file(directory / f"images/{name}.jpg", make_image(seed))
        write_file(directory / f"labels/{name}.txt", format_yolo())
    write_file(directory / "Train.txt", "data/images/one/a.jpg\n")
    write_file(directory / "Validation.txt", "D:\\export\\images\\two\\b.jpg\r\n")


def assert_split_and_names(source):
    result = read_sources(source)
    assert {item.image.stem: item.split for item in result.annotations} == {"a": "train", "b": "val"}
    assert result.names == NAMES
    return result


@pytest.mark.parametrize(
    "text",
    [
        "train: ./images/one/\nvalidation: ./images/two/",
        "path: .\nTrain: Train.txt\nValidation: Validation.txt",
        "train: images/one\nvalid: images/two\ntest:",
        "train: D:/data/images/one\nval: D:\\data\\images\\two",
        "path: D:/data\ntrain:\timages/one\nval:\timages/two",
    ],
)
def test_a_dataset_yaml_gives_its_split_as_a_file_and_in_a_directory(tmp_path, text):
    write_split_images(tmp_path)
    assert_split_and_names(write_file(tmp_path / "lines.yaml", f"{text}\nnames: [cable, tower]"))
    assert_split_and_names(tmp_path)


def test_a_yaml_without_names_gives_its_split(tmp_path):
    write_split_images(tmp_path)
    (tmp_path / "Train.txt").unlink()
    write_file(tmp_path / "data.yaml", "train: images/one\nval: images/two")
    write_file(tmp_path / "classes.txt", "cable\ntower")
    assert_split_and_names(tmp_path)


@pytest.mark.parametrize("entry", ["../test/images", "D:/data/test/images"])
def test_a_missing_test_directory_is_reported_and_the_other_splits_are_kept(tmp_path, entry):
    write_split_images(tmp_path)
    write_file(tmp_path / "data.yaml", f"train: images/one\nval: images/two\ntest: {entry}\nnames: [cable, tower]")
    assert f"`test: {entry}` does not exist" in get_messages(assert_split_and_names(tmp_path))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: images/one\nval: D:/data/three\nnames: [cable, tower]", "`val: D:/data/three` does not exist"),
        ("train: images/one\nval: images/two\nnames:\n\t0: cable\n\t1: tower", "indent with spaces, not tabs"),
    ],
)
def test_an_invalid_yaml_is_refused_as_a_file_and_in_a_directory(tmp_path, text, message):
    write_split_images(tmp_path)
    for source in (write_file(tmp_path / "lines.yaml", text), tmp_path):
        with pytest.raises(InputError, match=message):
            read_sources(source)


def test_a_yaml_that_lists_another_copy_of_the_images_is_refused(tmp_path):
    write_split_images(tmp_path / "original")
    write_single_image_source(tmp_path / "copy", "yolo")
    write_file(tmp_path / "copy/data.yaml", f"train: {tmp_path / 'original/images/one'}\nnames: [cable, tower]")
    with pytest.raises(InputError, match="`train` lists no image of"):
        read_sources(tmp_path / "copy")
    assert read_sources(tmp_path / "copy", resplit=True).names == NAMES


def test_an_empty_train_list_is_refused(tmp_path):
    write_split_images(tmp_path)
    write_file(tmp_path / "Train.txt", "")
    write_file(tmp_path / "data.yaml", "Train: Train.txt\nval: images/two\nnames: [cable, tower]")
    with pytest.raises(InputError, match="`train` lists no image of"):
        read_sources(tmp_path)


def test_an_empty_line_among_class_names_keeps_its_class_id(tmp_path):
    label_file = write_file(write_single_image_source(tmp_path, "yolo"), "0 .2 .2 .1 .1\n2 .5 .5 .1 .1")
    write_file(tmp_path / "classes.txt", "tower\n\ncable\n\n")
    result = read_sources(tmp_path)
    assert result.names == ["tower", "class_1", "cable"] and result.annotations[0].classes.tolist() == [0, 2]
    write_file(label_file, format_yolo())
    with pytest.raises(InputError, match=r"a\.txt:2: class 1 is an empty line"):
        read_sources(tmp_path)


@pytest.mark.parametrize(
    ("encoding", "name"), [("GBK", "绝缘子"), ("Shift_JIS", "鉄塔"), ("UTF-16", "塔"), ("cp1252", "câble")]
)
def test_voc_in_its_declared_encoding(tmp_path, encoding, name):
    text = f'<?xml version="1.0" encoding="{encoding}"?>\n{format_voc([(name, BOXES[0])])}'
    write_file(write_single_image_source(tmp_path, "voc"), text.encode(encoding))
    assert read_sources(tmp_path).names == [name]


@pytest.mark.parametrize(("name", "content"), [("b.xml", ""), ("b.jpg.xml", "\r\n"), ("b.json", "")])
def test_an_empty_xml_or_json_file_is_a_failed_export(tmp_path, name, content):
    samples.write_voc_source(tmp_path, "a")
    write_file(tmp_path / "b.jpg", make_image(1))
    write_file(tmp_path / name, content)
    assert list(get_classes(tmp_path)) == ["a.jpg"]
    assert f"{name}: the file is empty, so its export failed" in get_messages(read_sources(tmp_path))
