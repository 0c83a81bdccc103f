"""Each form of the scan against the recurrence, written plainly and in float64."""

from functools import cache

import pytest
import torch
from torch.testing import assert_close

from yolo_ext.ops import scan_segments
from yolo_ext.ops import selective_scan as module
from yolo_ext.ops.selective_scan import selective_scan


def recurrence(u, step, a, b, c, order):
    y, tokens = [0] * u.shape[1], u.unbind(1)
    for g, path in enumerate(order.tolist()):
        h, (steps, bs, cs) = 0, (each[:, :, g].unbind(1) for each in (step, b, c))
        for t in path:
            h = (steps[t][:, None] * a[g]).exp() * h + bs[t][:, :, None] * (steps[t] * tokens[t])[:, None]
            y[t] = y[t] + (cs[t][:, :, None] * h).sum(1)
    return torch.stack(y, 1)


def problem(batch, length, width, paths, state=16, largest_step=0.5):
    torch.manual_seed(length)
    step = torch.rand(batch, length, paths, width) ** 3 * largest_step
    a = -torch.rand(paths, state, width) * state
    inputs = [torch.randn(batch, length, width), step, a, *torch.randn(2, batch, length, paths, state)]
    return inputs, torch.stack([torch.randperm(length) for _ in range(paths)])


def with_gradients(scan, inputs, order):
    inputs = [each.clone().requires_grad_() for each in inputs]
    y = scan(*inputs, order)
    weights = torch.linspace(0, 50, y.numel()).sin().view(y.shape).to(y)
    return [each.double().cpu() for each in (y, *torch.autograd.grad(y, inputs, weights))]


@cache
def expected(shape):
    inputs, order = problem(*shape)
    return with_gradients(recurrence, [each.double() for each in inputs], order)


@pytest.fixture(params=["compiled", "segments", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request, monkeypatch):
    if request.param != "compiled":
        monkeypatch.setattr(module, "_can_compile", lambda: False)
        monkeypatch.setattr(scan_segments, "SEGMENT_ELEMENTS", {"cpu": 20_000, "other": 20_000})
    return "cuda" if request.param == "cuda" else "cpu"


SHAPES = [
    (1, 1, 1, 1),
    (2, 16, 8, 4),
    (3, 17, 33, 2),
    (1, 50, 300, 4),  # wider than one job
    (2, 63, 5, 3, 3),
    (1, 40, 8, 1, 16, 200.0),  # the state dies in one step
    (1, 4096, 4, 1),
    (1, 10_000, 2, 1, 4, 1e-3),  # it lives for thousands
]


@pytest.mark.parametrize("shape", SHAPES)
def test_values_and_gradients_are_the_recurrences(shape, device):
    inputs, order = problem(*shape)
    found = with_gradients(selective_scan, [each.to(device) for each in inputs], order.to(device))
    for ours, plain in zip(found, expected(shape), strict=True):
        assert_close(ours, plain, rtol=0, atol=1e-4 * plain.abs().max().item() + 1e-9)


def test_half_precision_inputs_are_scanned_in_float32(device):
    inputs, order = problem(1, 200, 8, 2)
    halves = [each.half() for each in inputs]
    with torch.autocast(device, torch.bfloat16), torch.inference_mode():
        y = selective_scan(*(each.to(device) for each in halves), order.to(device))
    assert_close(y.cpu(), recurrence(*(each.float() for each in halves), order), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("export_flag", ["torch.jit.is_tracing", "torch.compiler.is_exporting"])
def test_the_exported_forms_are_the_recurrence(shape, export_flag, monkeypatch):
    inputs, order = problem(*shape)
    plain = expected(shape)[0]
    monkeypatch.setattr(export_flag, lambda: True)
    assert_close(selective_scan(*inputs, order).double(), plain, rtol=0, atol=1e-4 * plain.abs().max().item() + 1e-9)


def test_what_is_kept_for_the_backward_pass_is_far_less_than_every_state(device):
    inputs, order = problem(2, 1024, 64, 1)
    kept = {}
    with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.setdefault(id(x), x), lambda x: x):
        selective_scan(*(each.to(device).requires_grad_() for each in inputs), order.to(device))
    assert 0 < sum(each.numel() for each in kept.values()) < 2 * 1024 * 64 * 16 / 3
