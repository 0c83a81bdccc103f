"""Each object is drawn in its class's colour, so that a tile's labels can be checked against its pixels."""

import pickle

import cv2
import numpy as np
import pytest
from support import QUICK
from ultralytics import YOLO
from ultralytics.cfg import get_cfg
from ultralytics.data.utils import check_det_dataset

from yolo_ext.data.annotations import ImageAnnotations
from yolo_ext.data.polygons import make_polygon
from yolo_ext.data.prepared import write_labels
from yolo_ext.data.writer import write_layout
from yolo_ext.tasks.detect.datasets import build_dataset
from yolo_ext.tasks.detect.tile_dataset import TileDataset

SIZE = (900, 600)


@pytest.fixture(scope="module")
def data_yaml(tmp_path_factory):
    """Blue is common, green rare, red a diagonal cable, and white lies in an ignored region."""
    root = tmp_path_factory.mktemp("painted")
    write_layout(root, ["blue", "green", "red"], ["train", "val"])
    cable = make_polygon([(20, 320), (880, 580)], closed=False)
    boxes = np.float32(
        [
            *[(x, y, x + 24, y + 16) for x in range(20, 420, 50) for y in range(20, 260, 50)],
            (800, 40, 824, 60),
            cable.bounds,
        ]
    )
    image = np.zeros((*SIZE[::-1], 3), np.uint8)
    classes = np.int64([0] * 40 + [1, 2])
    for (left, top, right, bottom), class_id in zip(boxes[:-1].astype(int), classes, strict=False):
        image[top:bottom, left:right, class_id] = 255
    cv2.line(image, (22, 321), (878, 579), (0, 0, 255), 2)
    image[150:200, 600:700] = 255
    for name in ("train/a", "train/b", "val/c"):
        path = root / "images" / f"{name}.png"
        cv2.imwrite(str(path), image)
        write_labels(
            path, ImageAnnotations(path, SIZE, boxes, classes, {41: cable}, np.float32([[595, 145, 705, 205]]))
        )
    return root / "data.yaml"


def build_tile_dataset(data_yaml, **overrides):
    args = get_cfg(overrides={"imgsz": 128, "hsv_h": 0, "hsv_s": 0, "hsv_v": 0, **overrides})
    data = check_det_dataset(data_yaml)
    args.tile_scale = 1.0
    np.random.seed(0)
    return build_dataset(TileDataset, args, data, data["train"], "train", batch=4)


@pytest.mark.parametrize("overrides", [{"mosaic": 0.0, "scale": 0.0}, {"mosaic": 1.0, "scale": 0.4, "flipud": 0.5}])
def test_every_label_contains_its_object_and_every_visible_object_is_labelled(data_yaml, overrides):
    dataset = build_tile_dataset(data_yaml, **overrides)
    assert len(dataset) == round(2 * 900 * 600 / 128**2)
    for i in range(150):
        sample = dataset[i]
        bright = sample["img"].numpy()[::-1] > 200
        assert bright.shape == (3, 128, 128) and not bright.all(0).any()
        unlabelled = bright.copy()
        for (x, y, w, h), class_id in zip(
            sample["bboxes"].numpy() * 128, sample["cls"].int().ravel().tolist(), strict=True
        ):
            inside = np.s_[
                class_id,
                max(0, int(y - h / 2) - 1) : int(y + h / 2) + 2,
                max(0, int(x - w / 2) - 1) : int(x + w / 2) + 2,
            ]
            assert bright[inside].any() or min(w, h) < 8
            unlabelled[inside] = False
        assert not unlabelled.any()


def test_most_tiles_contain_an_object_and_favour_the_rare_class(data_yaml):
    dataset = build_tile_dataset(data_yaml, mosaic=0.0, scale=0.0)
    class_sets = [set(dataset[i]["cls"].ravel().tolist()) for i in range(400)]
    assert np.mean([bool(classes) for classes in class_sets]) > 0.85
    assert np.mean([1 in classes for classes in class_sets]) > 3 / 42


def test_upstream_arguments_for_classes_and_augmentation_apply(data_yaml):
    dataset = build_tile_dataset(data_yaml, classes=[1, 2], single_cls=True, degrees=20.0, mixup=0.5, cutmix=0.5)
    samples = [dataset[i] for i in range(20)]
    assert {class_id for sample in samples for class_id in sample["cls"].ravel().tolist()} == {0}
    assert len(dataset.get_annotations(0).boxes) == 2 and list(dataset.get_annotations(0).polygons) == [1]


def test_a_seed_repeats_its_tiles_in_a_spawned_worker_and_a_resumed_run_does_not(data_yaml):
    def draw_first_image(dataset):
        np.random.seed(1)
        return dataset.get_image_and_label(0)["img"]

    dataset = build_tile_dataset(data_yaml)
    assert np.array_equal(draw_first_image(pickle.loads(pickle.dumps(dataset))), draw_first_image(dataset))
    resumed = build_tile_dataset(data_yaml)
    resumed.first_epoch = 3
    assert not np.array_equal(draw_first_image(resumed), draw_first_image(dataset))


def test_training_is_reproducible_writes_no_tiles_and_validates_as_val_does(data_yaml, scene_detector):
    before = {path for path in data_yaml.parent.rglob("*") if path.suffix != ".cache"}
    models = [YOLO(scene_detector) for _ in range(2)]
    scores = [
        model.train(data=data_yaml, tile="auto", imgsz=128, tile_scale=0.3, seed=4, **QUICK).box.map for model in models
    ]
    assert all(a.equal(b) for a, b in zip(*(model.model.parameters() for model in models), strict=True))
    assert models[0].val(tile="auto", plots=False, device="cpu").box.map == scores[0]
    assert {path for path in data_yaml.parent.rglob("*") if path.suffix != ".cache"} == before


def test_auto_takes_the_recommended_tile_size_and_scale(scenes, scene_detector):
    model = YOLO("ms-p2-yolov8n.yaml")
    model.train(data=scenes, tile="auto", **QUICK)
    assert model.model.yaml["trained_on_windows"] == {"version": 1, "window": 160, "scale": 1.0, "half_view": False}
    assert model.overrides["imgsz"] == 160


def test_half_view_is_set_for_large_objects_if_the_scale_range_reaches_a_half(data_yaml):
    assert build_tile_dataset(data_yaml, imgsz=32).metadata.half_view  # most objects are 24 px long
    assert not build_tile_dataset(data_yaml, imgsz=64).metadata.half_view
    assert not build_tile_dataset(data_yaml, imgsz=32, scale=0.2).metadata.half_view


def test_a_small_tile_lowers_its_scale_to_fit_a_large_object_and_drops_truncated_labels(data_yaml):
    dataset = build_tile_dataset(data_yaml, imgsz=32, mosaic=0.0, scale=0.5, fliplr=0.0)
    boxes = {0: [], 1: [], 2: []}
    for i in range(600):
        sample = dataset.get_image_and_label(i)
        for box, class_id in zip(sample["instances"].bboxes, sample["cls"].ravel(), strict=True):
            left, top, right, bottom = box.round().astype(int)
            assert class_id == 2 or sample["img"][top:bottom, left:right, int(class_id)].mean() > 150
            boxes[class_id].append(box[2:] - box[:2])
    green_sizes = np.array(boxes[1])  # 24 x 20 and isolated, so nearly always the object that its tile is positioned on
    assert len(green_sizes) > 20 and np.quantile(green_sizes[:, 0], 0.9) <= 24.5 and green_sizes[:, 0].min() < 16
    long_sizes = np.array([size for size in boxes[0] if size[0] > 25])  # 24 x 16, and not fitted
    assert len(long_sizes) and (long_sizes[:, 1] / long_sizes[:, 0] > 0.79 * 16 / 24).all()
    assert len(boxes[2]) > 20  # the cable is learnt in parts
