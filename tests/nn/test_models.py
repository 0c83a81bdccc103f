"""The packaged model YAMLs."""

import copy
from types import SimpleNamespace

import onnxruntime
import pytest
import torch
import torch.utils.flop_counter
from support import DEVICES, ROOT, build, random_batch
from torch.testing import assert_close
from ultralytics import YOLO
from ultralytics.engine.trainer import BaseTrainer
from ultralytics.nn.tasks import DetectionModel, parse_model, yaml_model_load
from ultralytics.utils import ROOT as STOCK
from ultralytics.utils.torch_utils import get_flops

from yolo_ext.nn import ASPP, C3STR, BiFPN

FILES = sorted(path.name for path in (ROOT / "cfg/models").rglob("*yolo*.yaml"))
SMALLEST = [name.replace("yolov8s", "yolov8n").replace("yolov5s", "yolov5n") for name in FILES]
COUNTS = {
    "ms-yolov8": {"n": 3_052_926, "s": 11_297_550, "l": 44_658_222},
    "ms-p2-yolov8": {"n": 2_495_976, "s": 9_058_968, "l": 42_691_064},
}


@pytest.mark.parametrize("family", COUNTS)
def test_every_scale_builds_with_the_published_parameter_counts(family):
    layers = {scale: parse_model(yaml_model_load(f"{family}{scale}.yaml"), 3, False)[0] for scale in "nsmlx"}
    counts = {scale: sum(p.numel() for p in model.parameters()) for scale, model in layers.items()}
    assert COUNTS[family].items() <= counts.items()
    assert list(counts.values()) == sorted(set(counts.values()))


def test_the_p2_head_reads_four_strides():
    assert build("ms-p2-yolov8n.yaml").stride.tolist() == [4, 8, 16, 32]


@pytest.mark.parametrize(("row", "parts"), list(enumerate(["", "A", "B", "C", "AB", "AC", "BC", "ABC"])))
def test_each_ablation_row_has_the_papers_parts(row, parts):
    layers = parse_model(yaml_model_load("yolov5n-ice.yaml" if row == 7 else f"yolov5n-ice-t{row}.yaml"), 3, False)[0]
    kinds = {type(layer) for layer in layers}
    assert "".join(letter for letter, kind in zip("ABC", (ASPP, BiFPN, C3STR), strict=True) if kind in kinds) == parts
    if "B" in parts:
        assert [len(layer.logit_scale) for layer in layers if isinstance(layer, BiFPN)] == [2, 2, 3, 2]
    if "C" in parts:  # the depth multiplier must not round the shifted block away
        assert [block.attention.shift for block in layers[23].m] == [0, 3]


def test_the_base_row_is_stock_yolov5():
    ours, stock = build("yolov5n-ice-t0.yaml").eval(), build("yolov5n.yaml").eval()
    x = torch.rand(1, 3, 64, 64)
    assert torch.equal(ours(x)[0], stock(x)[0])


def test_no_packaged_yaml_has_a_stock_name():
    stock = {path.name.lower() for path in STOCK.rglob("*.yaml")}
    ours = [path.name.lower() for path in (ROOT / "cfg").rglob("*.yaml")]
    assert len(ours) == len(set(ours)) > 10
    assert stock.isdisjoint(ours)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", SMALLEST)
def test_walk(name, device, tmp_path):
    """Half precision, rectangular input, a training batch of 1, fusing, and ONNX at two sizes."""
    model = build(name).to(device)
    torch.use_deterministic_algorithms(True)
    try:
        batch = {key: value.to(device) for key, value in random_batch(1, (96, 64), 12, largest=0.9).items()}
        copy.deepcopy(model)(batch)[0].sum().backward()
    finally:
        torch.use_deterministic_algorithms(False)

    inputs = [torch.rand(1, 3, 96, 288), torch.rand(2, 3, 320, 64)]  # more than one attention window, each way
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        expected = [model.eval()(x.to(device))[0].cpu() for x in inputs]
        fused = copy.deepcopy(model).fuse(verbose=False)
        assert not any(isinstance(layer, torch.nn.BatchNorm2d) for layer in fused.modules())
        assert_close(fused(inputs[0].to(device))[0].cpu(), expected[0], atol=0.02, rtol=1e-4)
        small = inputs[0][..., :32, :].to(device)  # half precision is slow on a CPU
        in_full = fused(small)[0]
        assert_close(fused.half()(small.half())[0].float(), in_full, atol=0.5, rtol=0.02)

    wrapper = YOLO(name)
    model.cpu().args, model.task, model.pt_path = wrapper.model.args, "detect", str(tmp_path / "model.pt")
    wrapper.model = model
    session = onnxruntime.InferenceSession(
        wrapper.export(format="onnx", dynamic=True, imgsz=64, simplify=name == "yolov5n-ice.yaml")
    )
    for x, output in zip(inputs, expected, strict=True):
        assert_close(torch.from_numpy(session.run(None, {"images": x.numpy()})[0]), output, atol=0.02, rtol=1e-4)


@pytest.mark.parametrize("optimiser", ["SGD", "AdamW", "MuSGD"])
def test_fusion_weights_and_position_tables_are_trained_without_decay_or_orthogonalisation(optimiser):
    model = build("yolov5n-ice.yaml")
    groups = BaseTrainer.build_optimizer(SimpleNamespace(), model, optimiser, decay=0.1).param_groups
    model(random_batch(2, (128, 128), 20, largest=0.9))[0].sum().backward()
    special = [p for name, p in model.named_parameters() if name.endswith(("logit_scale", "position_bias"))]
    assert len(special) == 6
    for parameter in special:
        (group,) = [group for group in groups if any(p is parameter for p in group["params"])]
        assert not group.get("weight_decay") and not group.get("use_muon")
        assert parameter.grad.abs().sum() > 0


def test_printed_flops_are_right_for_windowed_attention():
    model = DetectionModel("yolov5n-ice.yaml", verbose=False).eval()
    with torch.utils.flop_counter.FlopCounterMode(display=False) as counter, torch.no_grad():
        model(torch.zeros(1, 3, 640, 640))
    assert get_flops(model, 640) == pytest.approx(counter.get_total_flops() / 1e9, rel=0.04)
