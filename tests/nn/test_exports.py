"""Small models that hold every layer between them, through Ultralytics' exporter and its loader."""

import pytest
import torch
import yaml
from torch.testing import assert_close
from ultralytics import YOLO
from ultralytics.nn.autobackend import AutoBackend
from ultralytics.utils import DEFAULT_CFG

import yolo_ext.nn

LAYERS_BY_TASK = {  # Ultralytics refuses an export of less than 0.1 MB
    "detect": [
        [-1, 1, "Conv", [16, 8, 8, 0]],
        [-1, 1, "Conv", [16, 3, 2]],
        [-1, 1, "Conv", [16, 3, 2]],
        [-1, 1, "ASPP", [16]],
        [-1, 1, "C3STR", [16]],
        [[0, 1, 4], 1, "SAFU", []],
        [[1, 5], 1, "BiFPN", [16]],
        [[0, 6, 4], 1, "MDIM", [16]],
        [[0, 7], 1, "Sum", []],
        [[8, 4], 1, "Detect", ["nc"]],
    ],
    "semantic": [
        [-1, 1, "Normalize", []],
        [-1, 1, "PatchEmbed", [64]],
        [-1, 1, "PatchMerge", [32]],
        [-1, 1, "VSS", []],
        [-1, 1, "SFA", []],
        [[2, 4], 1, "TFAM", []],
        [-1, 1, "BinarySemanticSegment", [8]],
    ],
    "classify": [
        [-1, 1, "Conv", [16, 3, 2]],
        [-1, 1, "Conv", [16, 3, 2]],
        [0, 1, "ASPP", [16, [2], 4, True]],
        [[2, 1], 1, "NestedNode", [128, False]],
        [-1, 1, "AttributeClassify", ["nc"]],
    ],
}


def test_the_models_hold_every_layer():
    assert {layer[2] for layers in LAYERS_BY_TASK.values() for layer in layers} >= set(yolo_ext.nn.__all__)


def save_checkpoint(task, directory):
    """Random weights replace the initial ones, under which the outputs hardly depend on the input."""
    layers = LAYERS_BY_TASK[task]
    config = {"nc": 1 if task == "semantic" else 3, "backbone": layers[:-1], "head": layers[-1:]}
    (directory / "small.yaml").write_text(yaml.safe_dump(config))
    torch.manual_seed(0)
    model = YOLO(directory / "small.yaml")
    for weight in model.model.parameters():
        if weight.requires_grad:
            weight.data += torch.randn_like(weight) * (0.5 if weight.ndim == 1 else weight[0].numel() ** -0.5)
    model.save(directory / "small.pt")
    return directory / "small.pt"


def compute_output(network, images):
    with torch.no_grad():
        output = network(images)
    return output[0] if isinstance(output, list | tuple) else output


@pytest.mark.parametrize("export_format", [DEFAULT_CFG.format, "onnx", "openvino"])
@pytest.mark.parametrize("task", LAYERS_BY_TASK)
def test_an_export_matches_its_checkpoint_at_any_size(task, export_format, tmp_path):
    checkpoint = YOLO(save_checkpoint(task, tmp_path))
    path = checkpoint.export(format=export_format, imgsz=64, dynamic=True)
    exported = AutoBackend(path, torch.device("cpu"), verbose=False)
    assert exported.task == task
    for shape in [(1, 3, 64, 64), (2, 3, 32, 288), (1, 3, 256, 64)]:  # one attention window, and several each way
        images = torch.rand(shape)
        expected = compute_output(checkpoint.model.eval(), images)
        assert_close(compute_output(exported, images), expected, atol=1e-3, rtol=1e-4)
        assert (compute_output(checkpoint.model, images / 2) - expected).abs().max() > 0.01
