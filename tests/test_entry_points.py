"""One tile-trained model gives the same boxes in every format and through every entry point, with no `tile=`."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from torchvision.ops import box_iou
from ultralytics import YOLO, cfg
from ultralytics.engine.exporter import Exporter

from yolo_ext.bench.benchmark import benchmark
from yolo_ext.data.synthetic import write_scenes
from yolo_ext.data.tile import tile
from yolo_ext.errors import InputError
from yolo_ext.inference import detector as detector_module
from yolo_ext.inference.detector import load_detector
from yolo_ext.metrics.score import score
from yolo_ext.ops.suppression import select_candidates
from yolo_ext.scan.scan import scan
from yolo_ext.tiling.metadata import TilingMetadata

WIDTH, HEIGHT = 384, 256
CONF = 0.001  # what `score` uses
FORMATS = {
    "checkpoint": None,
    "onnx": {"format": "onnx", "simplify": False},
    "dynamic-onnx": {"format": "onnx", "dynamic": True, "simplify": False},
    "openvino": {"format": "openvino", "imgsz": (320, 480)},
    "torchscript": {"format": "torchscript", "imgsz": (320, 480)},
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_scenes(tmp_path_factory.mktemp("scenes") / "set", {"train": 1, "val": 1}, (WIDTH, HEIGHT), seed=4)


@pytest.fixture(scope="module")
def checkpoint(scene_detector, tmp_path_factory):
    """It runs on a pyramid, and at a scale other than 1."""
    model, path = YOLO(scene_detector), tmp_path_factory.mktemp("model") / "best.pt"
    TilingMetadata(128, 1.25, True).store(model.model)
    model.save(path)
    return path


def run_command_predict(model, image, directory):
    cfg.entrypoint(
        f"yolo predict model={model} source={image} conf={CONF} device=cpu save=False save_txt save_conf "
        f"save_dir={directory}"
    )
    rows = np.loadtxt(directory / f"labels/{image.stem}.txt")
    centers, sizes = rows[:, 1:3] * (WIDTH, HEIGHT), rows[:, 3:5] * (WIDTH, HEIGHT)
    return np.column_stack([centers - sizes / 2, centers + sizes / 2, rows[:, 5], rows[:, 0]])


def run_track(model, image):
    """Return the boxes that the tracker is given."""
    tracked, rows = YOLO(model), []
    tracked.add_callback("on_predict_postprocess_end", lambda each: rows.append(each.results[0].boxes.data.numpy()))
    tracked.track(image, conf=CONF, device="cpu")
    return rows[0]


def run_scan(model, image, directory):
    scan(model, image.parent, directory, conf=CONF, device="cpu")
    with open(directory / "detections.csv", encoding="utf-8-sig") as file:
        keys = ("x1", "y1", "x2", "y2", "score", "class_id")
        return np.array([[float(row[key]) for key in keys] for row in csv.DictReader(file)])


def run_val(model, data, directory, **arguments):
    YOLO(model).val(data=data, device="cpu", plots=False, save_json=True, save_dir=str(directory), **arguments)
    items = json.loads((directory / "predictions.json").read_text())
    return convert_xywh(np.array([[*item["bbox"], item["score"], item["category_id"]] for item in items]))


def convert_xywh(rows):
    """From left, top, width, height, score and a class id from 1."""
    return np.column_stack([rows[:, :2], rows[:, :2] + rows[:, 2:4], rows[:, 4], rows[:, 5] - 1])


def find_unmatched(actual, expected, min_iou, score_tolerance):
    """Return the confident rows of either that the other lacks."""
    boxes = (torch.tensor(each[:, :4]).float() for each in (actual, expected))
    is_same = (box_iou(*boxes).numpy() >= min_iou) & (actual[:, 5:] == expected[:, 5])
    is_same &= abs(actual[:, 4:5] - expected[:, 4]) <= score_tolerance
    rows = np.concatenate([actual[~is_same.any(1)], expected[~is_same.any(0)]])
    return rows[rows[:, 4] > 0.3].round(2).tolist()


@pytest.mark.parametrize("name", FORMATS)
def test_every_entry_point_gives_the_same_boxes(name, checkpoint, data, tmp_path, monkeypatch, log):
    monkeypatch.setattr("yolo_ext.resources.has_bf16", lambda: False)
    image, model = next((data.parent / "images/val").iterdir()), Path(shutil.copy(checkpoint, tmp_path))
    if FORMATS[name]:
        model = Path(YOLO(model).export(device="cpu", **FORMATS[name]))
        assert "the export matches its checkpoint" in log.text
    (detections,) = (detector := load_detector(model, conf=CONF, device="cpu")).detect([image])
    expected = detections.to_rows()
    # OpenVINO chooses bfloat16 on some CPUs, except in float32 scoring.
    tolerances = (0.97, 0.002) if detector.config.precision == "float32" else (0.8, 0.05)
    assert (expected[:, 4] > 0.3).sum() > 10 and detector.config.planner.is_pyramid

    log.clear()
    metrics = score(data, model=model, device="cpu", save=tmp_path / "saved")
    actual = {
        "score": convert_xywh(np.loadtxt(tmp_path / f"saved/{image.stem}.txt", delimiter=",")),
        "python": YOLO(model).predict(image, conf=CONF, device="cpu")[0].boxes.data.numpy(),
        "command": run_command_predict(model, image, tmp_path / "predict"),
        "track": run_track(model, image),
        "scan": run_scan(model, image, tmp_path / "scan"),
    }
    assert {key: find_unmatched(rows, expected, *tolerances) for key, rows in actual.items()} == {
        key: [] for key in actual
    }
    report = benchmark(model, data=data, out=tmp_path / "out", device="cpu", rounds=1, batch=1, memory=False)
    assert report["models"][0]["AP"] == pytest.approx(metrics["AP"], abs=0.01)

    # Apart from its multi-label rule, validation is the same. `imgsz` is that of the line that `export` prints.
    with monkeypatch.context() as patch:
        patch.setattr(detector_module, "select_candidates", lambda *args, multi_label: select_candidates(*args, False))
        validated = run_val(model, data, tmp_path / "val", imgsz=detector.backend_info.imgsz)
    assert find_unmatched(validated, expected, *tolerances) == [] and "unused" not in log.text

    (reference,) = load_detector(checkpoint, conf=CONF, device="cpu").detect([image])
    if detector.backend_info.fixed_input_wh:  # other padding and tile boundaries change a few scores
        assert len(find_unmatched(expected, reference.to_rows(), 0.8, 0.1)) <= 0.15 * (expected[:, 4] > 0.3).sum()
    else:
        assert find_unmatched(expected, reference.to_rows(), *tolerances) == []


def test_a_dataset_of_scaled_tiles_is_not_scaled_again(checkpoint, data, tmp_path, log, capsys):
    tile(data, out=tmp_path / "tiles", tile=64, scale=0.5)
    tiled_data = tmp_path / "tiles/data.yaml"
    YOLO(checkpoint).val(data=tiled_data, device="cpu", plots=False)
    metrics = score(tiled_data, model=checkpoint, device="cpu")
    assert " at scale 2.5," in log.text and " at scale 2.5," in capsys.readouterr().out
    report = benchmark(checkpoint, data=tiled_data, out=tmp_path / "out", device="cpu", rounds=1, batch=1, memory=False)
    assert report["models"][0]["AP"] == pytest.approx(metrics["AP"], abs=0.01)


def test_an_export_that_differs_from_its_checkpoint_is_reported(checkpoint, tmp_path, monkeypatch):
    def export_with_other_biases(exporter, *args, **kwargs):
        for branch in exporter.model.model[-1].cv3:
            branch[-1].bias.data -= 1
        return export_onnx(exporter, *args, **kwargs)

    export_onnx = Exporter.export_onnx
    monkeypatch.setattr(Exporter, "export_onnx", export_with_other_biases)
    with pytest.raises(InputError, match="other boxes than its checkpoint"):
        YOLO(shutil.copy(checkpoint, tmp_path)).export(format="onnx", device="cpu", simplify=False, imgsz=256)


def test_threads_reach_onnx_runtime_and_a_small_input_is_named(checkpoint, tmp_path, log):
    path = YOLO(shutil.copy(checkpoint, tmp_path)).export(format="onnx", device="cpu", simplify=False, imgsz=128)
    assert "too small for the pyramid" in log.text
    model = YOLO(path)
    model.predict(np.zeros((64, 64, 3), np.uint8), threads=3, device="cpu")
    assert model.predictor.model.session.get_session_options().intra_op_num_threads == 3
