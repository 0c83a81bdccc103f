"""Uses the sparse loss only where it equals the loss that Ultralytics would use, with the user's changes to it."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import ultralytics
from torch import Tensor
from ultralytics.utils import LOGGER, loss, tal

_IMAGE_WH = (576, 128)
# Pixel centre, width and height: tiny, ordinary, overlapping, and thin at lengths that exceed each level's reach.
_BOXES = (
    [(60, 60, 3, 3), (120, 70, 9, 14), (200, 64, 50, 40), (215, 72, 44, 52), (420, 66, 150, 90), (300, 110, 150, 6)],
    [(290, 45, 520, 14), (290, 80, 270, 7), (200, 110, 130, 2), (565, 80, 4, 80)],
)
_TOLERANCE = 2e-3


def choose_criterion(model: Any, build_upstream: Callable[[], Any]) -> Any:
    """Return the sparse criterion of a `DetectionModel`, or else `build_upstream()`, with one line of explanation."""
    device = next(model.parameters()).device
    # Validation builds its criterion in inference mode and under autocast.
    with torch.inference_mode(False), torch.enable_grad(), torch.autocast(device.type, enabled=False):
        upstream = build_upstream()
        try:
            from yolo_ext.training.loss import sparse_criterion

            sparse = sparse_criterion(model)
            if replaced := _find_replaced_part(upstream):
                cause = f"{replaced} replaces a part of it"
            elif not _are_equal(model, sparse, upstream):
                cause = "the sparse loss differs from it on a synthetic batch"
            else:
                return sparse
        except (AttributeError, ImportError, KeyError, RuntimeError, TypeError) as error:
            cause = f"the sparse loss does not fit it ({error})"
    if model.training:
        LOGGER.warning(f"Training with Ultralytics' loss, which is slower, because {cause}.")
    return upstream


def _find_replaced_part(criterion: Any) -> str | None:
    """Name a function of the loss that is neither Ultralytics' nor torch's. It may differ on other batches only."""
    branch = getattr(criterion, "one2many", criterion)
    parts = (criterion, branch, branch.bce, branch.assigner, branch.bbox_loss, branch.bbox_loss.dfl_loss)
    methods = [each for part in parts for each in vars(type(part)).values() if inspect.isfunction(each)]
    libraries = [Path(module.__file__ or "").parent for module in (ultralytics, torch)]
    for function in (loss.bbox_iou, tal.bbox_iou, *methods):
        code = getattr(function, "__code__", None)
        if code is None or not any(map(Path(code.co_filename).is_relative_to, libraries)):
            return code.co_qualname if code else repr(function)
    return None


def _are_equal(model: Any, sparse: Any, upstream: Any) -> bool:
    """Compare each term of the two losses, and their gradients."""
    outputs, batch = _make_synthetic_batch(model)
    preds = {"one2many": outputs, "one2one": outputs} if hasattr(upstream, "one2many") else outputs
    results = []
    for criterion in (sparse, upstream):
        terms = criterion(preds, batch)[0]
        results.append([*terms.detach(), *torch.autograd.grad(terms.sum(), [outputs["boxes"], outputs["scores"]])])
    return len(results[0]) == len(results[1]) and all(
        (actual - expected).norm() <= _TOLERANCE * expected.norm() for actual, expected in zip(*results, strict=True)
    )


def _make_synthetic_batch(model: Any) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Random head outputs and the labels of `_BOXES`. The global random state is left as it is."""
    head, device, generator = model.model[-1], next(model.parameters()).device, torch.Generator().manual_seed(0)
    shapes = [(_IMAGE_WH[1] // int(stride), _IMAGE_WH[0] // int(stride)) for stride in head.stride]
    feature_maps = [torch.zeros(len(_BOXES), 1, *shape, device=device) for shape in shapes]
    anchor_count = sum(height * width for height, width in shapes)
    boxes = 4 * torch.rand(len(_BOXES), 4 * head.reg_max, anchor_count, generator=generator)
    # Small vertical distances, so that predictions overlap the thin boxes.
    boxes.unflatten(1, (4, -1))[:, 1::2] -= torch.arange(head.reg_max)[:, None]
    scores = torch.randn(len(_BOXES), head.nc, anchor_count, generator=generator) - 8
    outputs = {"boxes": boxes.to(device).requires_grad_(), "scores": scores.to(device).requires_grad_()}
    rows = torch.tensor([(index, *box) for index, image in enumerate(_BOXES) for box in image], device=device).float()
    classes = torch.arange(len(rows), device=device)[:, None] % head.nc
    batch = {"batch_idx": rows[:, 0], "cls": classes.float(), "bboxes": rows[:, 1:] / rows.new_tensor(_IMAGE_WH * 2)}
    return outputs | {"feats": feature_maps}, batch
