"""The optimized network against the upstream one."""

import copy

import numpy as np
import pytest
import torch
from support import DEVICES, build
from torch.testing import assert_close
from ultralytics import YOLO, cfg
from ultralytics.models.yolo.detect import DetectionPredictor
from ultralytics.nn.autobackend import AutoBackend

from yolo_ext import resources
from yolo_ext.data.synthetic import draw_scene
from yolo_ext.inference.runtime import Runtime


@pytest.mark.parametrize("share", [0.0, 0.01, 0.2, 0.9])
@pytest.mark.parametrize("name", ["ms-p2-yolov8n.yaml", "yolov5n-ice.yaml", "yolo26n.yaml"])
def test_every_box_above_the_threshold_is_upstreams(name, share):
    model, x = build(name), torch.rand(2, 3, 96, 160)
    for tower in model.model[-1].cv3:
        tower[-1].bias.data.zero_()  # so that every level has cells that pass
    upstream, optimized = (
        Runtime(AutoBackend(copy.deepcopy(model), verbose=False).eval(), fast, None) for fast in (False, True)
    )
    with torch.inference_mode():
        expected = upstream(x, 0).transpose(1, 2)
        threshold = float(expected[..., 4:].amax(2).quantile(1 - share)) + 1e-5
        actual = optimized(x, threshold - 1e-5 * bool(share)).transpose(1, 2)
    passing = expected[..., 4:].amax(2) > threshold
    assert_close(actual[..., 4:], expected[..., 4:], atol=1e-5, rtol=1e-4)
    assert_close(actual[passing], expected[passing], atol=2e-3, rtol=1e-4)
    assert share > 0.1 or (actual[..., 2] == 0).float().mean() > 0.8, "boxes under the threshold were computed"


def test_the_nms_free_head_gives_upstreams_rows():
    model, x = build("yolo26n.yaml"), torch.rand(1, 3, 128, 160)
    upstream, optimized = (
        Runtime(AutoBackend(copy.deepcopy(model), verbose=False, end2end=True).eval(), fast, None)
        for fast in (False, True)
    )
    with torch.inference_mode():
        expected = upstream(x, 0)[0, :10]
        assert_close(optimized(x, float(expected[-1, 4]) * 0.99)[0, :10], expected, atol=2e-3, rtol=1e-4)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("arguments", [{"tile": False}, {"tile": 96}])
def test_reduced_precision_is_the_default_in_predict_and_finds_the_same_boxes(
    scene_detector, monkeypatch, device, arguments
):
    monkeypatch.setattr(resources, "has_bf16", lambda: True)
    image, model, found = draw_scene(np.random.default_rng(0), (128, 128))[0], YOLO(scene_detector), {}
    for quantize in (32, None):
        boxes = model.predict(image, device=device, quantize=quantize, conf=0.1, **arguments)[0].boxes
        found[model.predictor.runtime.dtype] = boxes
    full, reduced = found[torch.float32], found[torch.bfloat16 if device == "cpu" else torch.float16]
    sure = full.xyxy[full.conf > 0.5]
    assert len(sure) > 2 and torch.cdist(sure, reduced.xyxy, p=float("inf")).amin(1).max() < 1.5


@pytest.mark.parametrize("device", DEVICES)
def test_half_false_is_float32_in_python_and_in_the_command(scene_detector, scenes, monkeypatch, device):
    monkeypatch.setattr(resources, "has_bf16", lambda: True)
    dtypes, call = set(), Runtime.__call__
    monkeypatch.setattr(Runtime, "__call__", lambda self, *a, **k: dtypes.add(self.dtype) or call(self, *a, **k))
    image = next((scenes.parent / "images/val").iterdir())
    YOLO(scene_detector).predict(image, half=False, device=device)
    cfg.entrypoint(f"yolo predict model={scene_detector} source={image} half=False device={device}")
    assert dtypes == {torch.float32}


@pytest.mark.parametrize("device", DEVICES)
def test_fast_tracking_gives_the_tracker_upstreams_features_and_weak_boxes(scene_detector, device):
    image, inputs = draw_scene(np.random.default_rng(1), (128, 128))[0], []
    for predictor in (None, DetectionPredictor):
        model = YOLO(scene_detector)
        model.add_callback("on_predict_postprocess_end", lambda each: inputs.append(each.results[0]))
        model.track(image, predictor=predictor, tile=False, persist=True, conf=0.5, quantize=32, device=device)
    actual, expected = inputs
    assert expected.boxes.conf.min() < 0.5
    assert_close(actual.boxes.data, expected.boxes.data, atol=0.05, rtol=1e-3)
    assert_close(actual.feats, expected.feats, atol=0.01, rtol=1e-3)


def test_the_untiled_optimized_predictor_gives_upstreams_results(scene_detector):
    image, model = draw_scene(np.random.default_rng(1), (128, 96))[0], YOLO(scene_detector)
    optimized, upstream = (
        model.predict(image, predictor=predictor, tile=False, quantize=32, device="cpu")[0].boxes.data
        for predictor in (None, DetectionPredictor)
    )
    assert len(upstream) > 1
    assert_close(optimized, upstream, atol=1e-3, rtol=1e-4)
