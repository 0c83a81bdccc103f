"""The layers and YAMLs of DCSS-UNet and DSA-U++."""

import copy
from types import SimpleNamespace

import onnxruntime
import pytest
import torch
import torchvision
from safetensors.torch import save_file
from support import DEVICES
from torch.testing import assert_close
from ultralytics import YOLO
from ultralytics.engine.trainer import BaseTrainer
from ultralytics.nn.tasks import parse_model, yaml_model_load

from yolo_ext import packaged
from yolo_ext.errors import InputError
from yolo_ext.nn import ASPP, SFA, TFAM, NestedNode, PatchMerge
from yolo_ext.nn.ss2d import SS2D
from yolo_ext.tasks.common.resnet_weights import is_resnet_source, load_resnet


def rows_of(name):
    return parse_model(yaml_model_load(name), 3, False)[0]


def test_dcss_unet_has_the_papers_size():
    assert sum(p.numel() for p in rows_of("dcss-unet.yaml").parameters()) == pytest.approx(17.91e6, rel=0.05)


@pytest.mark.parametrize(("row", "gates", "fusions"), [("-base", 0, 0), ("-sfa", 4, 0), ("-tfam", 0, 3), ("", 4, 3)])
def test_dcss_ablation_rows(row, gates, fusions):
    name = packaged.at_scale(f"dcss-unet{row}.yaml", "n")
    kinds = [type(layer) for layer in rows_of(name)]
    assert (name, kinds.count(SFA), kinds.count(TFAM)) == (f"dcss-unet-n{row}.yaml", gates, fusions)
    assert [yaml_model_load(each)["scale"] for each in (name, f"dcss-unet{row}.yaml")] == ["n", "s"]


@pytest.mark.parametrize(
    ("row", "aspp", "separable"), [("-base", 0, 0), ("-aspp", 1, 0), ("-separable", 0, 8), ("", 1, 8)]
)
def test_dsa_ablation_rows(row, aspp, separable):
    rows = rows_of(f"dsa-unetpp{row}.yaml")
    nodes = [layer for layer in rows if isinstance(layer, NestedNode)]
    assert [len(node.f) for node in nodes] == [2, 2, 2, 2, 3, 3, 3, 4, 4, 5]
    assert sum(isinstance(node.conv, torch.nn.Sequential) for node in nodes) == separable
    assert [len(layer.branches) for layer in rows if isinstance(layer, ASPP)] == [5] * aspp


def test_ss2d_is_four_plain_scans_with_vmambas_start():
    torch.manual_seed(0)
    layer, x = SS2D(6, 2, 3), torch.randn(3, 5, 6)
    steps = torch.nn.functional.softplus(layer.step_bias)
    assert 0.001 <= steps.min() < steps.max() <= 0.1
    assert_close(layer.a_logit_scale.exp()[2, :, 4], torch.tensor([1.0, 2, 3]))
    by_row, by_column = [(r, c) for r in range(3) for c in range(5)], [(r, c) for c in range(5) for r in range(3)]
    expected = torch.zeros_like(x)
    for g, path in enumerate((by_row, by_column, by_row[::-1], by_column[::-1])):
        h = 0
        for place in path:
            low, b, c = (layer.select.weight.view(4, -1, 6)[g] @ x[place]).split([2, 3, 3])
            step = torch.nn.functional.softplus(layer.step_weight[g] @ low + layer.step_bias.view(4, 6)[g])
            h = (-step * layer.a_logit_scale[g].exp()).exp() * h + b[:, None] * step * x[place]
            expected[place] += c @ h + layer.d_logit_scale[g, 0] * x[place]
    assert_close(layer(x[None])[0], expected)


@pytest.mark.parametrize("optimiser", ["Adam", "MuSGD"])
def test_a_and_d_take_no_weight_decay(optimiser):
    model = YOLO("dcss-unet-n.yaml").model
    groups = BaseTrainer.build_optimizer(SimpleNamespace(), model, optimiser, decay=0.1).param_groups
    spared = {id(p) for group in groups if not group.get("weight_decay") for p in group["params"]}
    scans = [layer for layer in model.modules() if isinstance(layer, SS2D)]
    assert len(scans) == 4 and all({id(s.a_logit_scale), id(s.d_logit_scale)} <= spared for s in scans)


def test_tfam_shares_sum_to_two_and_can_choose_a_map():
    layer, first, second = TFAM([8, 8]), torch.randn(2, 8, 5, 7), torch.randn(2, 8, 5, 7)
    assert_close(layer([first, first]), 2 * first)
    layer.channel.bias.data, layer.spatial.bias.data = torch.tensor([99.0, 0]), torch.tensor([99.0, 0])
    assert_close(layer([first, second]), 2 * first)


def test_patch_merging_reads_each_two_by_two_group_alone():
    x = torch.randn(1, 3, 4, 6, requires_grad=True)
    PatchMerge(3, 5)(x)[0, :, 1, 2].sum().backward()
    assert x.grad.abs().sum(1)[0].nonzero().tolist() == [[2, 4], [2, 5], [3, 4], [3, 5]]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["dcss-unet-n.yaml", "dsa-unetpp.yaml"])
def test_walk(name, device, tmp_path):
    """A deterministic training batch of 1, fusing, half precision, and ONNX at two sizes."""
    torch.manual_seed(0)
    wrapper = YOLO(name)
    model = wrapper.model.to(device)
    for weight in model.model[-1].parameters():
        torch.nn.init.normal_(weight, std=0.2)
    batch = {"img": torch.rand(1, 3, 64, 64), "semantic_mask": torch.rand(1, 64, 64) > 0.7}
    batch = {key: value.to(device) for key, value in (batch | {"attributes": torch.tensor([[1, 0, -1, 1]])}).items()}
    torch.use_deterministic_algorithms(True)
    try:
        model.train()(batch)[0].backward()
    finally:
        torch.use_deterministic_algorithms(False)
    assert all(weight.grad is not None and weight.grad.isfinite().all() for weight in model.parameters())

    def output(network, x):
        y = network(x.to(device))
        return (y[0] if isinstance(y, tuple) else y).float().cpu()

    inputs = [torch.rand(1, 3, 32, 64), torch.rand(2, 3, 96, 32)]
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        expected = [output(model.eval(), x) for x in inputs]
        assert expected[1].shape in ((2, 1, 96, 32), (2, 4)) and expected[1].std() > 0.01
        assert_close(
            output(copy.deepcopy(model).fuse(False).half(), inputs[0].half()), expected[0], atol=0.05, rtol=0.02
        )
    model.cpu().pt_path = str(tmp_path / "model.pt")
    session = onnxruntime.InferenceSession(
        wrapper.export(format="onnx", dynamic=True, imgsz=64, simplify="dcss" in name)
    )
    for x, y in zip(inputs, expected, strict=True):
        assert_close(torch.from_numpy(session.run(None, {"images": x.numpy()})[0]), y, atol=1e-3, rtol=1e-3)


def test_the_loaded_encoder_is_torchvisions_resnet(tmp_path):
    torch.manual_seed(0)
    resnet, x = torchvision.models.resnet50(), torch.rand(2, 3, 64, 64)
    resnet(x)  # moves the norms' statistics
    save_file(resnet.eval().state_dict(), tmp_path / "resnet.safetensors")
    model = YOLO("resnet50-attributes.yaml").model.eval()
    load_resnet(model, str(tmp_path / "resnet.safetensors"))
    normalised = torchvision.transforms.functional.normalize(x, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    assert_close(
        model.model[:7](x), torch.nn.Sequential(*list(resnet.children())[:-2])(normalised), atol=1e-3, rtol=1e-3
    )

    save_file({"conv1.weight": torch.zeros(64, 3, 3, 3)}, tmp_path / "other.safetensors")
    for source, message in ((tmp_path / "other.safetensors", "does not fit"), ("nobody/nothing", "YOLO_OFFLINE")):
        with pytest.raises(InputError, match=message):
            load_resnet(model, str(source))


def test_which_pretrained_values_name_a_resnet():
    values = ["timm/resnet50.a1_in1k", "a/b/model.safetensors", "weights/best.pt", "best.pt", True, False]
    assert list(map(is_resnet_source, values)) == [True, True, False, False, False, False]
