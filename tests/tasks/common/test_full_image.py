"""The behavior that the semantic and multi-label adapters share."""

import numpy as np
import pytest
import torch
from full_image_runs import SHORT_RUN, read_results_csv
from support import DEVICES, run
from ultralytics import YOLO

from yolo_ext.errors import InputError


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("task", ["semantic", "multilabel"])
def test_a_run_resumes_with_the_default_recipe_and_selects_the_best_epoch(task, device, request, tmp_path):
    def interrupt_training(trainer):
        raise KeyboardInterrupt

    is_semantic = task == "semantic"
    data = request.getfixturevalue("mask_data" if is_semantic else "attribute_data")
    model = YOLO("dcss-unet-n.yaml" if is_semantic else request.getfixturevalue("attribute_model_yaml"))
    model.add_callback("on_model_save", interrupt_training)
    arguments = SHORT_RUN | {"epochs": 3, "fliplr": 0.25, "device": device}
    if not is_semantic:
        arguments |= {"optimizer": "Muon", "plots": True, "dropout": 0.1}
    with pytest.raises(KeyboardInterrupt):
        model.train(data=data, save_dir=str(tmp_path / "run"), **arguments)
    checkpoint = torch.load(last := tmp_path / "run/weights/last.pt", weights_only=False)
    checkpoint["train_args"]["cls_pw"] = 0.5  # version 1 accepted it
    torch.save(checkpoint, last)

    resumed = YOLO(last)
    metrics = resumed.train(resume=True)
    rows, args = read_results_csv(tmp_path / "run"), resumed.trainer.args
    assert [row["epoch"] for row in rows] == ["1", "2", "3"]
    assert (args.fliplr, args.flipud, args.degrees) == (0.25, 0.5, 180 * is_semantic)
    if is_semantic:
        best_dice = max(float(row["metrics/dice_per_image"]) for row in rows)
        assert metrics.dice_per_image == pytest.approx(best_dice, abs=2e-3)
    else:
        assert resumed.trainer.model.model[-1].drop.p == 0.1


@pytest.mark.parametrize("device", DEVICES)
def test_autobatch_runs_and_the_cache_keeps_to_its_budget(mask_data, monkeypatch, device):
    monkeypatch.setattr("yolo_ext.tasks.common.full_image_dataset.get_cache_budget", lambda: 3 * 4 * 64 * 64)
    model = YOLO("dcss-unet-n.yaml")
    model.train(data=mask_data, **SHORT_RUN | {"batch": -1, "cache": "ram", "device": device})
    assert model.trainer.batch_size > 0 and len(model.trainer.train_loader.dataset.cache) == 3


def test_invalid_training_arguments_are_reported(mask_data, attribute_data, attribute_model_yaml, scenes):
    for model, arguments, message in (
        ("dcss-unet-n.yaml", {"data": attribute_data}, "are attributes, but this model needs masks"),
        (attribute_model_yaml, {"data": scenes}, "attributes"),
        ("ms-yolov8n.yaml", {}, "model=dcss-unet.yaml"),
        ("dcss-unet-n.yaml", {"tile": 64}, "tile=64 in train serves models like ms-p2-yolov8s.yaml"),
        ("dcss-unet-n.yaml", {"mosaic": 0.5}, "mosaic=0.5 does not apply"),
        (attribute_model_yaml, {"data": attribute_data, "cls_pw": 0.5}, "cls_pw=0.5 does not apply"),
        ("dcss-unet-n.yaml", {"pretrained": "timm/resnet50.a1_in1k"}, "has none"),
    ):
        with pytest.raises(InputError, match=message):
            YOLO(model).train(**SHORT_RUN | {"data": mask_data} | arguments)


def test_the_input_has_the_configured_size_rounded_up_to_the_stride(attribute_model_yaml):
    model, image = YOLO(attribute_model_yaml), np.zeros((50, 70, 3), np.uint8)
    for arguments, expected_hw in (({}, (224, 224)), ({"imgsz": 70}, (96, 96)), ({"imgsz": [32, 64]}, (32, 64))):
        model.predict(image, **arguments)
        assert model.predictor.preprocess([image]).shape[2:] == expected_hw


def test_a_detector_imports_no_package_of_the_medical_extra(scene_detector, tmp_path):
    script = f"""
import sys, numpy, ultralytics
ultralytics.YOLO({str(scene_detector)!r}).predict(numpy.zeros((64, 64, 3), "uint8"))
assert not {{"numba", "python_calamine", "huggingface_hub", "safetensors"}} & set(sys.modules)
"""
    run("python", "-c", script, cwd=tmp_path)
