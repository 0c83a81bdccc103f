"""The stock detection loss, computed only at the anchors where it is not trivial."""

from functools import lru_cache
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from ultralytics.utils.loss import E2ELoss, v8DetectionLoss
from ultralytics.utils.metrics import bbox_iou
from ultralytics.utils.ops import xywh2xyxy
from ultralytics.utils.tal import bbox2dist, dist2bbox, make_anchors

from yolo_ext.ops.assign import anchors_inside, assign
from yolo_ext.training.sparse_boxes import SkipSmallGradients, SparseBoxes


def sparse_criterion(model: Any) -> Any:
    """The sparse twin of the criterion that this `DetectionModel` would otherwise have."""
    nms_free = getattr(model.model[-1], "one2one_cv2", None) is not None
    return E2ELoss(model, loss_fn=SparseDetectionLoss) if nms_free else SparseDetectionLoss(model)


def is_sparse(criterion: Any) -> bool:
    return type(getattr(criterion, "one2many", criterion)) is SparseDetectionLoss


def forward_sparse_head(model: Any, feature_maps: list[Tensor], box_head: Any, cls_head: Any) -> dict[str, Any]:
    """Replaces `Detect.forward_head`. With a frozen norm, or a criterion that a callback has set, it runs that one."""
    head, is_frozen = model.model[-1], not all(branch[1].bn.training for branch in box_head)
    if is_frozen or type(getattr(model, "criterion", None)) is not SparseDetectionLoss:
        return dict(type(head).forward_head(head, feature_maps, box_head, cls_head))
    feature_maps = list(SkipSmallGradients.apply(*feature_maps))
    scores = torch.cat([branch(x).flatten(2) for branch, x in zip(cls_head, feature_maps, strict=True)], 2)
    return {"boxes": SparseBoxes(box_head, feature_maps), "scores": scores, "feats": feature_maps}


class Anchors(NamedTuple):
    grids: Tensor  # (levels, 3): columns, rows, stride
    points: Tensor  # (A, 2) in cells of their own level
    strides: Tensor  # (A, 1)
    image_whwh: Tensor


class Positives(NamedTuple):
    image: Tensor
    anchor: Tensor
    label: Tensor
    box: Tensor  # pixel xyxy
    score: Tensor


class SparseDetectionLoss(v8DetectionLoss):
    """Always computed in float32, whatever the precision of the network."""

    def loss(self, preds: dict[str, Any], batch: dict[str, Any]) -> tuple[Tensor, dict[str, Tensor]]:
        with torch.autocast(preds["scores"].device.type, enabled=False):
            anchors = self.anchors(preds)
            positives = self.positives(preds, batch, anchors)
            box, distance = self._box_terms(preds["boxes"], positives, anchors)
            terms = (box * self.hyp.box, self._class_term(preds["scores"], positives) * self.hyp.cls)
            parts = torch.stack((*terms, distance * self.hyp.dfl)) / positives.score.sum().clamp(min=1)
        return parts * len(preds["scores"]), dict(zip(self.loss_names, parts.detach(), strict=True))

    def anchors(self, preds: dict[str, Any]) -> Anchors:
        levels = zip(preds["feats"], self.assigner.stride, strict=True)
        return _anchors(tuple((x.shape[3], x.shape[2], int(s)) for x, s in levels), preds["scores"].device)

    @torch.no_grad()
    def positives(self, preds: dict[str, Any], batch: dict[str, Any], anchors: Anchors) -> Positives:
        """Which anchors learn which box, by the stock assigner's rules and settings."""
        scores, rules = preds["scores"], self.assigner
        images, labels = (batch[key].to(scores.device).flatten().long() for key in ("batch_idx", "cls"))
        xywh = batch["bboxes"].to(scores.device).float().view(-1, 4) * anchors.image_whwh
        boxes = xywh2xyxy(xywh)
        min_strides = rules.widen_thin_boxes(xywh[:, 2:], 1.0)  # in place, so that each box holds an anchor
        box, anchor = anchors_inside(xywh, anchors.grids, min_strides)
        image = images[box]
        total, flat = len(scores) * scores.shape[2], image * scores.shape[2] + anchor

        if len(box) > total:  # large boxes overlap, so decoding each anchor once is less work
            every = torch.arange(total, device=scores.device)
            distances = self._distances(
                _gather_logits(preds["boxes"], every // scores.shape[2], every % scores.shape[2])
            )[flat]
        else:
            distances = self._distances(_gather_logits(preds["boxes"], image, anchor))
        predicted = dist2bbox(distances, anchors.points[anchor], xywh=False) * anchors.strides[anchor]
        overlap = rules.iou_calculation(boxes[box], predicted)
        alignment = scores[image, labels[box], anchor].float().sigmoid() ** rules.alpha * overlap**rules.beta

        chosen, score = assign(box, flat, overlap, alignment, (len(boxes), total), (rules.topk, rules.topk2))
        return Positives(image[chosen], anchor[chosen], labels[box[chosen]], boxes[box[chosen]], score)

    def _distances(self, logits: Tensor) -> Tensor:
        """(..., 4 * bins) logits to (..., 4) distances in cells."""
        return logits.unflatten(-1, (4, self.reg_max)).softmax(-1) @ self.proj if self.use_dfl else logits

    def _class_term(self, scores: Tensor, positives: Positives) -> Tensor:
        """Binary cross-entropy is softplus(x) - x * target, and the target is zero at all but the positives."""
        everywhere = F.softplus(scores.float()).sum((0, 2))
        matched = scores[positives.image, positives.label, positives.anchor].float() * positives.score
        if self.class_weights is not None:
            weights = self.class_weights.flatten()
            everywhere, matched = everywhere * weights, matched * weights[positives.label]
        return everywhere.sum() - matched.sum()

    def _box_terms(self, boxes: Tensor | SparseBoxes, positives: Positives, anchors: Anchors) -> tuple[Tensor, Tensor]:
        logits = _gather_logits(boxes, positives.image, positives.anchor)
        points, strides = anchors.points[positives.anchor], anchors.strides[positives.anchor]
        target = positives.box / strides
        overlap = bbox_iou(dist2bbox(self._distances(logits), points, xywh=False), target, xywh=False, CIoU=True)
        dfl: nn.Module | None = self.bbox_loss.dfl_loss
        if dfl is not None:
            error = dfl(logits.view(-1, self.reg_max), bbox2dist(points, target, self.reg_max - 1))[:, 0]
        else:
            error = ((logits - bbox2dist(points, target)) * strides / anchors.image_whwh).abs().mean(1)
        return ((1 - overlap[:, 0]) * positives.score).sum(), (error * positives.score).sum()


def _gather_logits(boxes: Tensor | SparseBoxes, image: Tensor, anchor: Tensor) -> Tensor:
    if isinstance(boxes, SparseBoxes):
        return boxes.compute_logits(image, anchor)
    return boxes.transpose(1, 2)[image, anchor].float()


@lru_cache(maxsize=32)
@torch.inference_mode(False)  # validation fills the cache too, and training must be able to use what it left
def _anchors(grids: tuple[tuple[int, int, int], ...], device: torch.device) -> Anchors:
    points, strides = make_anchors([torch.empty(0, 0, h, w) for w, h, _ in grids], [s for *_, s in grids])
    columns, rows, stride = grids[0]
    image_whwh = torch.tensor([columns, rows] * 2, dtype=torch.float32) * stride
    return Anchors(*(x.to(device) for x in (torch.tensor(grids), points, strides, image_whwh)))
