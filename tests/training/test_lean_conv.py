import copy

import pytest
import torch
from support import build, random_batch
from torch import nn
from torch.testing import assert_close
from ultralytics.nn.modules import Conv, DWConv

from yolo_ext.training.lean_conv import lean_forwards


@pytest.fixture(autouse=True)
def _on_maps_of_any_size(monkeypatch):
    monkeypatch.setattr("yolo_ext.training.lean_conv.SMALLEST_MAP", 0)


def lean(model, keep_half=False):
    model = copy.deepcopy(model).to(memory_format=torch.channels_last)
    for block, forward in lean_forwards(model, keep_half):
        block.forward = forward
    return model


def gradients(model):
    return {name: p.grad for name, p in model.named_parameters() if p.grad is not None}


@pytest.mark.parametrize("name", ["ms-p2-yolov8n.yaml", "yolov5n-ice.yaml", "yolo11n.yaml"])
def test_a_step_gives_stocks_loss_gradients_and_statistics_from_less_memory(name):
    stock = build(name)
    ours, batch, kept, losses = lean(stock), random_batch(2, (128, 96), 30), [], []
    for model in (ours, stock):
        model.criterion, storages = model.init_criterion(), {}  # its self-check saves tensors too
        weights = {p.untyped_storage().data_ptr() for p in model.parameters()}

        def note(tensor, storages=storages):
            storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            losses.append(model(batch)[0])
        losses[-1].sum().backward()
        kept.append(sum(size for address, size in storages.items() if address not in weights))
    assert_close(*losses, rtol=1e-3, atol=1e-4)
    assert_close(gradients(ours), gradients(stock), rtol=1e-2, atol=2e-2)
    assert_close(ours.state_dict(), stock.state_dict(), rtol=1e-3, atol=1e-4)
    assert kept[0] < 0.65 * kept[1]


def test_maps_kept_in_half_precision_change_no_output_and_barely_a_gradient():
    stock, batch = build("ms-p2-yolov8n.yaml"), random_batch(2, (128, 96), 30)
    models = lean(stock), lean(stock, keep_half=True)
    losses = [model(batch)[0].sum() for model in models]
    assert torch.equal(*losses)
    sum(losses).backward()
    exact, rounded = (torch.cat([each.flatten() for each in gradients(model).values()]) for model in models)
    assert 0 < (exact - rounded).norm() < 5e-3 * exact.norm()


@pytest.mark.parametrize("bf16", [False, True])
def test_large_maps_frozen_blocks_and_inputs_changed_in_place(bf16):
    torch.manual_seed(0)
    blocks = [
        Conv(3, 32, 3),
        Conv(32, 32, 3),
        Conv(32, 8, 3, 2),
        nn.ReLU(inplace=True),
        DWConv(8, 8, 3),
        Conv(8, 8, d=2),
    ]
    stock = nn.Sequential(*blocks)
    stock[0].requires_grad_(False).bn.eval()
    side = 16 if bf16 else 96
    ours, x, target = lean(stock), torch.rand(3, 3, side, side), torch.randn(3, 8, side // 2, side // 2)
    for model in (ours, stock):
        with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
            output = model(x)
        assert output.dtype == (torch.bfloat16 if bf16 else torch.float32)
        (output - target).square().mean().backward()
    assert gradients(ours).keys() == gradients(stock).keys()
    for name, expected in gradients(stock).items():
        assert (gradients(ours)[name] - expected).norm() < (0.2 if bf16 else 5e-3) * expected.norm(), name
