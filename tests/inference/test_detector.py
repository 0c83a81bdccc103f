"""The inference API, on synthetic scenes."""

import numpy as np
import pytest
import torch
from support import DEVICES, build
from ultralytics import YOLO
from ultralytics.models.yolo.detect import DetectionPredictor

import yolo_ext
from yolo_ext import layers
from yolo_ext.data.synthetic import draw_scene
from yolo_ext.errors import InputError
from yolo_ext.inference.detector import load_detector
from yolo_ext.inference.locality import measure_locality
from yolo_ext.inference.runtime import Runtime
from yolo_ext.io.images import write_image

IMAGES = [draw_scene(np.random.default_rng(seed), (128 + 96 * (seed % 3), 128))[0] for seed in range(7)]


@pytest.fixture
def batch_sizes(monkeypatch):
    sizes, call = [], Runtime.__call__
    monkeypatch.setattr(Runtime, "__call__", lambda self, x, *a, **k: sizes.append(len(x)) or call(self, x, *a, **k))
    return sizes


@pytest.mark.parametrize("device", DEVICES)
def test_a_batch_spans_images_and_each_image_keeps_its_boxes(scene_detector, batch_sizes, device):
    results = {}
    for batch in (1, 5):
        batch_sizes.clear()
        detector = load_detector(scene_detector, tile=128, batch=batch, quantize=32, device=device)
        results[batch] = [detections.to_rows() for detections in detector.detect(iter(IMAGES))]
        assert max(batch_sizes) == batch  # no image has more than three tiles of one size
    for actual, expected in zip(results[5], results[1], strict=True):
        assert len(expected) and actual == pytest.approx(expected, abs=0.05)


def test_batch_reaches_the_tiles_of_predict_and_val(scene_detector, scenes, batch_sizes):
    model = YOLO(scene_detector)
    model.predict(IMAGES[2], tile=64, batch=3, device="cpu")
    assert max(batch_sizes) == 3
    batch_sizes.clear()
    model.val(data=scenes, tile=64, batch=2, device="cpu", plots=False)
    assert max(batch_sizes) == 2


def test_it_reads_a_bounded_number_of_images_ahead(scene_detector):
    detector, source = load_detector(scene_detector, batch=1000, device="cpu"), iter([IMAGES[0]] * 100)
    next(detector.detect(source))
    assert len(list(source)) == 100 - 16


def test_each_stage_is_timed_and_the_inputs_are_counted(scene_detector, tmp_path):
    write_image(tmp_path / "a.png", IMAGES[0])
    detector = load_detector(scene_detector, device="cpu")
    list(detector.detect([tmp_path / "a.png"] * 3))
    assert [stage for stage, time in detector.timer.seconds.items() if time] == [
        "decode",
        "plan",
        "crop",
        "forward",
        "merge",
    ]
    assert detector.timer.input_counts == {(128, 128): 3}


def test_an_unreadable_file_is_named_after_the_results_before_it(scene_detector, tmp_path):
    (tmp_path / "bad.jpg").write_text("text")
    results = load_detector(scene_detector, device="cpu").detect([*IMAGES[:2], tmp_path / "bad.jpg", IMAGES[0]])
    assert len(next(results)) and len(next(results))
    with pytest.raises(InputError, match=r"bad\.jpg"):
        next(results)


def test_one_path_or_array_is_refused_and_not_iterated(scene_detector):
    detector = load_detector(scene_detector, device="cpu")
    for source in ("a.jpg", IMAGES[0]):
        with pytest.raises(InputError, match=r"\[image\]"):
            detector.detect(source)
    with pytest.raises(InputError, match="save= is not an argument"):
        load_detector(scene_detector, save=True)


@pytest.mark.parametrize("arguments", [{}, {"imgsz": 192}, {"imgsz": (96, 160), "rect": False}])
def test_without_tiles_it_gives_upstreams_boxes(scene_detector, arguments):
    arguments = arguments | {"tile": False, "quantize": 32, "device": "cpu", "conf": 0.1}
    image = IMAGES[1][:100, :150]
    (actual,) = load_detector(scene_detector, **arguments).detect([image])
    expected = YOLO(scene_detector).predict(image, predictor=DetectionPredictor, **arguments)[0].boxes.data.numpy()
    assert len(expected) and actual.to_rows() == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("ms-p2-yolov8n.yaml", True), ("yolov5n-ice.yaml", True), ("yolo11n.yaml", False), ("yolo26n.yaml", False)],
)
def test_locality_is_measured(name, expected):
    assert measure_locality(build(name).eval()) is expected


@pytest.mark.parametrize(("pools_globally", "tile_side"), [(False, 1408), (True, 640)])
def test_a_users_layer_decides_the_tile_size_by_what_it_does(monkeypatch, pools_globally, tile_side):
    class Gate(torch.nn.Module):
        def __init__(self, c1):
            super().__init__()

        def forward(self, x):
            return x * (x.mean((2, 3), keepdim=True) if pools_globally else x).sigmoid()

    monkeypatch.setattr(layers, "registered", {})
    yolo_ext.register(Gate)
    model = YOLO("yolov8n.yaml")
    description = model.model.yaml | {"backbone": [*model.model.yaml["backbone"][:9], [-1, 1, "Gate", []]]}
    model.model = build(description)
    assert load_detector(model, tile="auto", device="cpu").config.planner.tile_wh == (tile_side, tile_side)
