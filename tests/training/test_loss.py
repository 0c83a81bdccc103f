"""The sparse assigner and loss against the stock ones."""

import warnings

import pytest
import torch
from support import DEVICES, build, random_batch
from torch.testing import assert_close
from ultralytics.utils import loss as upstream_module
from ultralytics.utils.loss import BboxLoss, E2ELoss, v8DetectionLoss

from yolo_ext.training import loss as sparse_module
from yolo_ext.training.loss import SparseDetectionLoss, is_sparse, sparse_criterion
from yolo_ext.training.loss_check import _make_synthetic_batch


@pytest.fixture(scope="module")
def model():
    return build("ms-p2-yolov8n.yaml")


def predictions(head, images, size_wh, device):
    feats = [torch.empty(images, 1, size_wh[1] // int(s), size_wh[0] // int(s), device=device) for s in head.stride]
    anchors = sum(x[0].numel() for x in feats)
    falling = -torch.arange(head.reg_max).repeat(4)[:, None] * torch.rand(images, 1, anchors)
    boxes = (
        torch.randn(images, 4 * head.reg_max, anchors) + falling
        if head.reg_max > 1
        else torch.rand(images, 4, anchors) * 3
    )
    scores = torch.randn(images, head.nc, anchors) - 3
    return {"feats": feats, "boxes": boxes.to(device).requires_grad_(), "scores": scores.to(device).requires_grad_()}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("seed", range(24))
def test_positives_are_the_stock_assigners(model, seed, device):
    torch.manual_seed(seed)
    size, top = [(128, 128), (160, 96), (64, 192)][seed % 3], [(10, None), (7, 1)][seed % 2]
    batch = random_batch(3, size, [4, 15, 60, 200][seed // 6], largest=0.95 if seed % 4 > 1 else 0.2)
    if seed % 5 == 0:  # corners on whole pixels fall exactly on anchors
        batch["bboxes"] = ((batch["bboxes"] * 32).round() / 32).clamp(min=1 / 32)
    preds = predictions(model.to(device).model[-1], 3, size, device)
    stock, sparse = v8DetectionLoss(model, *top), SparseDetectionLoss(model, *top)
    seen = []
    stock.assigner.register_forward_hook(lambda module, inputs, outputs: seen.append(outputs))
    stock(preds, batch)
    _, boxes, scores, _, _ = seen[0]

    found = sparse.positives(preds, batch, sparse.anchors(preds))
    dense = torch.zeros_like(scores).index_put_((found.image, found.anchor, found.label), found.score)
    # Among anchors of zero alignment, stock picks the first few of the image, whichever boxes they lie in.
    arbitrary = 2 * top[0]
    assert_close(dense[:, arbitrary:], scores[:, arbitrary:], atol=1e-5, rtol=1e-4)
    sure = (found.anchor >= arbitrary) & (found.score > 0)
    assert sure.any()
    assert_close(found.box[sure], boxes[found.image, found.anchor][sure])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("boxes", [0, 1, 150])
@pytest.mark.parametrize("name", ["ms-p2-yolov8n.yaml", "yolo26n.yaml"])
def test_loss_and_gradients_are_stocks(name, boxes, device):
    model = build(name).to(device)
    model.class_weights = torch.tensor([0.5, 1.0, 1.5]) if boxes == 150 else None
    batch, preds = random_batch(4, (160, 128), boxes), predictions(model.model[-1], 4, (160, 128), device)
    nms_free = name == "yolo26n.yaml"
    results = []
    for criterion in (sparse_criterion(model), (E2ELoss if nms_free else v8DetectionLoss)(model)):
        loss, items = criterion({"one2many": preds, "one2one": preds} if nms_free else preds, batch)
        results.append((loss, items, torch.autograd.grad(loss.sum(), [preds["boxes"], preds["scores"]])))
    assert_close(*results, rtol=2e-3, atol=1e-5)


@pytest.mark.parametrize("seed", range(6))
def test_the_loss_of_cables_is_upstreams(model, seed):
    torch.manual_seed(seed)
    sizes = torch.rand(8, 2) * torch.tensor([480, 14]) + torch.tensor([100, 1])
    batch = random_batch(8, (640, 64), 8) | {"batch_idx": torch.arange(8.0)}
    batch["bboxes"] = torch.cat([torch.full((8, 2), 0.5) + torch.rand(8, 2) / 30, sizes / torch.tensor([640, 64])], 1)
    preds = predictions(model.cpu().model[-1], 8, (640, 64), "cpu")
    actual, expected = (cls(model)(preds, batch)[0] for cls in (SparseDetectionLoss, v8DetectionLoss))
    assert expected[0] > 0
    assert_close(actual, expected, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["ms-p2-yolov8n.yaml", "yolov5n-ice.yaml", "yolo26n.yaml", "yolov8n-p6.yaml"])
def test_the_check_passes_silently_and_leaves_the_random_state(name, device, log):
    model = build(name).to(device)
    model.args.fast, state = True, torch.get_rng_state()
    log.clear()
    assert is_sparse(model.init_criterion()) and not log.text and torch.get_rng_state().equal(state)
    with torch.inference_mode(), torch.autocast(device):
        assert is_sparse(model.eval().init_criterion())


@pytest.mark.parametrize(("owner", "name"), [(BboxLoss, "forward"), (upstream_module, "bbox_iou")])
def test_a_part_that_the_user_replaced_is_called(model, monkeypatch, log, owner, name):
    original, calls = getattr(owner, name), []

    def count_calls(*args, **kwargs):
        calls.append(name)
        return original(*args, **kwargs)

    monkeypatch.setattr(owner, name, count_calls)
    model.cpu().init_criterion()(predictions(model.model[-1], 1, (64, 64), "cpu"), random_batch(1, (64, 64), 3))
    assert calls == [name] and len(log.records) == 1 and "count_calls replaces a part" in log.text


def test_a_different_rule_for_thin_boxes_selects_upstreams_loss(model, monkeypatch, log):
    anchors_inside = sparse_module.anchors_inside
    monkeypatch.setattr(sparse_module, "anchors_inside", lambda boxes, grids, x: anchors_inside(boxes, grids, x * 0))
    assert type(model.cpu().init_criterion()) is v8DetectionLoss
    assert len(log.records) == 1 and "differs from it on a synthetic batch" in log.text


def test_the_device_is_that_of_the_parameters_and_another_accelerator_keeps_upstreams_loss(log):
    model = build("ms-p2-yolov8n.yaml").to("meta")
    model.model[-1].stride = model.stride
    outputs, batch = _make_synthetic_batch(model)
    assert {each.device.type for each in (outputs["boxes"], *outputs["feats"], *batch.values())} == {"meta"}
    log.clear()
    assert type(model.init_criterion()) is v8DetectionLoss and not log.records


def test_init_criterion_follows_fast():
    ours, stock = build("ms-p2-yolov8n.yaml"), build("yolov8n.yaml")
    assert (type(ours.init_criterion()), type(stock.init_criterion())) == (SparseDetectionLoss, v8DetectionLoss)
    ours.args.fast, stock.args.fast = False, True
    assert (type(ours.init_criterion()), type(stock.init_criterion())) == (v8DetectionLoss, SparseDetectionLoss)


def test_training_can_follow_validation_at_the_same_size(model):
    criterion, batch = sparse_criterion(model.cpu()), random_batch(1, (224, 32), 5)
    preds = predictions(model.model[-1], 1, (224, 32), "cpu")
    with torch.inference_mode():
        validated = criterion(preds, batch)[0]
    loss = criterion(preds, batch)[0]
    loss.sum().backward()
    assert torch.equal(loss, validated)


@pytest.mark.cuda
def test_the_host_waits_less_often_than_with_stock(model):
    batch = {key: value.cuda() for key, value in random_batch(4, (128, 128), 100).items()}
    preds, waits = predictions(model.cuda().model[-1], 4, (128, 128), "cuda"), []
    for criterion in (sparse_criterion(model), v8DetectionLoss(model)):
        criterion(preds, batch)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            criterion(preds, batch)
            torch.cuda.set_sync_debug_mode("default")
        waits.append(sum("synchronizing CUDA operation" in str(warning.message) for warning in caught))
    assert waits[0] < waits[1]
