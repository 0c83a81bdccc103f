import numpy as np
import pytest
import torch
from support import DEVICES
from ultralytics import YOLO
from ultralytics.cfg import get_cfg
from ultralytics.data.utils import check_det_dataset
from ultralytics.models.yolo.detect import DetectionValidator
from ultralytics.nn.autobackend import AutoBackend

from yolo_ext import resources
from yolo_ext.config import Config
from yolo_ext.data.synthetic import write_scenes
from yolo_ext.metrics.reference import EvaluationDataset
from yolo_ext.tasks.detect.datasets import FullResolutionDataset, build_dataset
from yolo_ext.tasks.detect.tiled_validator import TiledValidator


@pytest.fixture(scope="module")
def large_scenes(tmp_path_factory):
    return write_scenes(tmp_path_factory.mktemp("large") / "set", {"train": 1, "val": 2}, (640, 416), seed=3)


@pytest.mark.parametrize("device", DEVICES)
def test_tiled_validation_scores_the_originals(scene_detector, large_scenes, tmp_path, device):
    model, arguments = YOLO(scene_detector), {"data": large_scenes, "device": device}
    shrunk = model.val(tile=False, plots=False, **arguments).box.map50
    tiled = model.val(tile="auto", save_dir=str(tmp_path), save_txt=True, **arguments).box.map50
    assert tiled > 0.85 > 0.3 > shrunk
    assert (tmp_path / "val_batch0_pred.jpg").is_file() and len(list(tmp_path.glob("labels/*.txt"))) == 2


def test_tiled_validation_in_half_precision_leaves_the_images_to_the_detector(scene_detector, scenes, monkeypatch):
    """On CUDA, training with AMP ends with such a validation. A CPU ignores `fp16`, so the test applies it."""

    def load_as_on_cuda(*args, fp16, **kwargs):
        backend = AutoBackend(*args, **kwargs)
        backend.backend.fp16 = fp16
        return backend

    monkeypatch.setattr("ultralytics.engine.validator.AutoBackend", load_as_on_cuda)
    assert YOLO(scene_detector).val(data=scenes, quantize=16, plots=False, device="cpu").box.map50 > 0.8


def test_keypoints_in_the_labels_are_not_read_as_polygons(tmp_path):
    data = write_scenes(tmp_path / "set", {"train": 1, "val": 1}, (100, 100))
    data.write_text(f"{data.read_text()}\nkpt_shape: [2, 2]\n")
    (tmp_path / "set/labels/val/synthetic_0000.txt").write_text("0 .5 .5 .2 .2 .1 .9 .9 .9\n")
    description = check_det_dataset(str(data))
    dataset = build_dataset(FullResolutionDataset, get_cfg(), description, description["val"], "val")
    assert dataset.get_annotations(0).boxes.tolist() == [pytest.approx([40, 40, 60, 60])]
    assert EvaluationDataset.read(data, "val").truths[0].boxes.tolist() == [pytest.approx([40, 40, 20, 20])]


def test_augment_reaches_the_tiles(scene_detector, scenes):
    model = YOLO(scene_detector)
    plain, augmented = (model.val(data=scenes, plots=False, augment=each).box for each in (False, True))
    assert augmented.map50 > 0.8 and augmented.map != plain.map


def test_an_image_that_is_one_tile_scores_as_in_upstream(scene_detector, tmp_path):
    data = write_scenes(tmp_path / "set", {"train": 1, "val": 6}, (128, 128))
    arguments = {"data": data, "iou": 0.6, "plots": False, "rect": False, "device": "cpu"}
    tiled, upstream = (
        YOLO(scene_detector).val(**arguments, **more).box for more in ({"tile": 128}, {"validator": DetectionValidator})
    )
    assert (tiled.map50, tiled.map) == pytest.approx((upstream.map50, upstream.map), abs=0.01) and upstream.map > 0.5


@pytest.mark.parametrize("arguments", [{"tile": False}, {"tile": 128}])
def test_validation_is_float32(scene_detector, scenes, monkeypatch, arguments):
    arguments = arguments | {"data": scenes, "plots": False, "device": "cpu"}
    expected = YOLO(scene_detector).val(**arguments).box.map
    monkeypatch.setattr(resources, "has_bf16", lambda: True)
    assert YOLO(scene_detector).val(**arguments).box.map == expected > 0.3


@pytest.mark.parametrize("arguments", [{"tile": False, "fast": True}, {"tile": 128}])
def test_classes_in_another_order_are_refused_and_not_scored_against_each_other(scene_detector, scenes, arguments):
    model = YOLO(scene_detector)
    model.model.names = dict(enumerate(reversed(model.names.values())))
    with pytest.raises(ValueError, match=f"{model.names[0]} is class 0 of the model, but {len(model.names) - 1} of"):
        model.val(data=scenes, plots=False, **arguments)


@pytest.mark.parametrize("tile", [False, 128])
def test_classes_filters_predictions_unless_it_selects_the_labels_of_a_single_class(scene_detector, scenes, tile):
    model, arguments = YOLO(scene_detector), {"data": scenes, "tile": tile, "plots": False, "save_json": False}
    classes = set()
    model.add_callback("on_val_batch_end", lambda v: classes.update(np.concatenate(v.metrics.stats["pred_cls"])))
    assert model.val(classes=[2], **arguments).box.map50 > 0.3 and classes == {2}

    head = model.model.model[-1]  # keep the outputs of class 2 alone, as training with single_cls=True would
    for branch in head.cv3:
        branch[-1].weight.data, branch[-1].bias.data = branch[-1].weight.data[2:], branch[-1].bias.data[2:]
    head.nc, model.model.names = 1, {0: "item"}
    assert model.val(classes=[2], single_cls=True, **arguments).box.map50 > 0.3


def test_the_optimized_validator_gives_upstreams_metrics(scene_detector, scenes):
    optimized, upstream = (
        YOLO(scene_detector).val(validator, data=scenes, tile=False, plots=False).results_dict
        for validator in (None, DetectionValidator)
    )
    assert optimized == pytest.approx(upstream, abs=1e-6)


@pytest.mark.parametrize("count", [0, 1, 60])
def test_sparse_matching_is_upstreams(tmp_path, count):
    torch.manual_seed(count)
    corners = torch.rand(count, 2) * 60
    labels = {"bboxes": torch.cat([corners, corners + 20], 1), "cls": torch.randint(2, (count,)).float()}
    found = {"bboxes": labels["bboxes"].repeat(4, 1) + torch.randn(4 * count, 4) * 2, "cls": labels["cls"].repeat(4)}
    found["conf"] = torch.linspace(1, 0.1, 4 * count)
    validator = TiledValidator(save_dir=tmp_path, config=Config("val", tile="auto"))
    for truth in (labels, {key: value[:0] for key, value in labels.items()}):
        expected = DetectionValidator._process_batch(validator, found, truth)["tp"]
        assert np.array_equal(validator._process_batch(found, truth)["tp"], expected)
