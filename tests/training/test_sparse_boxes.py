import copy
from functools import partial

import pytest
import torch
from support import build, random_batch
from torch.testing import assert_close

from yolo_ext.training import sparse_boxes
from yolo_ext.training.loss import forward_sparse_head
from yolo_ext.training.sparse_boxes import SparseBoxes, supports_sparse_boxes


def build_sparse_model(name):
    model = build(name).to(memory_format=torch.channels_last)
    model.args.fast = True
    assert supports_sparse_boxes(model)
    model.model[-1].forward_head = partial(forward_sparse_head, model)
    return model


def flatten_gradients(model):
    return torch.cat([p.grad.flatten() for p in model.parameters() if p.requires_grad and p.grad is not None])


@pytest.mark.parametrize(("box_count", "max_side"), [(0, 0.3), (1, 0.02), (30, 0.3), (60, 0.95)])
@pytest.mark.parametrize("name", ["ms-p2-yolov8n.yaml", "yolo11n.yaml"])
def test_under_running_statistics_a_step_gives_the_dense_heads_loss_and_gradients(
    name, box_count, max_side, monkeypatch
):
    monkeypatch.setattr(sparse_boxes, "_MIN_CELLS_FOR_BATCH_STATISTICS", 10**9)
    monkeypatch.setattr(sparse_boxes, "MIN_GRADIENT_RATIO", 0)
    sparse, batch = build_sparse_model(name), random_batch(2, (128, 96), box_count, max_side)
    dense = copy.deepcopy(sparse)
    del dense.model[-1].forward_head
    dense.model[-1].cv2.eval()
    losses = [model(batch)[0] for model in (dense, sparse)]
    sum(losses).sum().backward()
    assert isinstance(sparse(batch["img"])["boxes"], SparseBoxes)
    assert_close(*losses, rtol=1e-4, atol=1e-5)
    expected, actual = (flatten_gradients(model.model[-1].cv2) for model in (dense, sparse))
    assert (expected - actual).norm() <= 1e-4 * expected.norm()
    expected, actual = map(flatten_gradients, (dense, sparse))
    assert (expected - actual).norm() <= 1e-3 * expected.norm()


def test_a_frozen_norm_or_another_criterion_gets_the_dense_head():
    model, batch = build_sparse_model("yolov8n.yaml"), random_batch(2, (64, 64), 3)
    model.criterion = object()
    assert isinstance(model(batch["img"])["boxes"], torch.Tensor)
    model.criterion = model.init_criterion()
    assert isinstance(model(batch["img"])["boxes"], SparseBoxes)
    model.model[-1].cv2[1].eval()
    assert isinstance(model(batch["img"])["boxes"], torch.Tensor)


@pytest.mark.parametrize("is_bf16", [False, True])
@pytest.mark.parametrize("count", [0, 10, 400])
def test_batch_statistics_are_used_only_with_many_positive_cells(count, is_bf16):
    branches = build("yolov8n.yaml").model[-1].cv2
    feature_maps = [torch.randn(2, branch[0].conv.in_channels, 6, 8) for branch in branches]
    images, anchors = torch.randint(2, (count,)), torch.randint(3 * 48, (count,))
    levels = zip(copy.deepcopy(branches).eval(), feature_maps, strict=True)
    expected = torch.cat([branch(x).flatten(2) for branch, x in levels], 2)[images, :, anchors]
    boxes = SparseBoxes(branches, [x.bfloat16() if is_bf16 else x for x in feature_maps])
    with torch.no_grad():
        assert_close(boxes.compute_logits(images, anchors), expected, rtol=0, atol=0.03 if is_bf16 else 1e-5)
    means = [branch[1].bn.running_mean.clone() for branch in branches]
    boxes.compute_logits(images, anchors).square().sum().backward()
    is_updated = [not branch[1].bn.running_mean.equal(mean) for branch, mean in zip(branches, means, strict=True)]
    assert is_updated == [count == 400] * 3
    assert bool(flatten_gradients(branches).any()) == bool(count)


@pytest.mark.parametrize(("logit", "is_skipped"), [(-20, True), (-2, False)])
def test_a_level_is_skipped_only_while_its_gradient_is_negligible(logit, is_skipped, monkeypatch):
    model, batch = build_sparse_model("ms-p2-yolov8n.yaml"), random_batch(2, (128, 128), 12)
    model.model[-1].cv3[-1][-1].bias.data.fill_(logit)  # the coarsest level's class logits
    baseline = copy.deepcopy(model)
    model(batch)[0].sum().backward()
    monkeypatch.setattr(sparse_boxes, "MIN_GRADIENT_RATIO", 0)
    baseline(batch)[0].sum().backward()
    assert [weight.grad is None for weight in model.model[23].parameters()] == [is_skipped] * 12
    actual, expected = (flatten_gradients(each.model[:21]) for each in (model, baseline))
    assert (actual - expected).norm() <= 1e-3 * expected.norm()


def test_in_bfloat16_every_weight_gets_a_gradient_after_the_assigners_call():
    branches = build("yolov8n.yaml").model[-1].cv2
    feature_maps = [torch.randn(2, branch[0].conv.in_channels, 6, 8).bfloat16() for branch in branches]
    boxes, indices = SparseBoxes(branches, feature_maps), (torch.zeros(144).long(), torch.arange(144))
    with torch.autocast("cpu", enabled=False):  # the loss's context, which keeps an inner one's cache of casts alive
        with torch.no_grad():
            boxes.compute_logits(*indices)
        boxes.compute_logits(*indices).square().sum().backward()
    assert [name for name, weight in branches.named_parameters() if weight.grad is None] == []
