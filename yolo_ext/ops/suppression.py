"""From a detector's raw output to boxes, with no time limit, candidate limit or canvas limit."""

from collections.abc import Sequence

import cv2
import torch
from torch import Tensor
from ultralytics.utils.ops import xywh2xyxy, xyxy2ltwh

_FEW = 4000  # rows. Up to here OpenCV's NMS is as quick as torchvision's, which takes two seconds to import


def select_candidates(raw: Tensor, conf: float, nms_free: bool, multi_label: bool = False) -> Tensor:
    """The rows of one image's output that pass `conf`: (n, 6) float32 xyxy, score, class.

    Args:
        raw: (4 + classes, anchors) with xywh boxes or, when `nms_free`, (k, 6) rows that are already boxes.
        conf: The score that a row must exceed.
        nms_free: Which of the two `raw` is.
        multi_label: Whether an anchor gives a row for every class that passes, or for its best alone.
    """
    if nms_free:
        return raw[raw[:, 4] > conf].float()
    rows = raw.T[raw[4:].amax(0) > conf].float()
    boxes, scores = xywh2xyxy(rows[:, :4]), rows[:, 4:]
    if multi_label:
        anchor, label = (scores > conf).nonzero().T
        boxes, score = boxes[anchor], scores[anchor, label]
    else:
        score, label = scores.max(1)
    return torch.cat((boxes, score[:, None], label[:, None]), 1)


def filter_classes(rows: Tensor, classes: int | Sequence[int] | None) -> Tensor:
    return rows if classes is None else rows[torch.isin(rows[:, 5], rows.new_tensor(classes))]


def apply_nms(rows: Tensor, iou: float, agnostic: bool, limit: int) -> Tensor:
    """Greedy NMS on (n, 6) rows: the first `limit` survivors, by falling score.

    A row's fate depends only on better rows, so the worse ones are not looked at once there are enough survivors.
    """
    rows = rows[rows[:, 4].argsort(descending=True, stable=True)]
    count = 8 * max(limit, 1)
    while True:
        keep = _survivors(rows[:count, :4], rows[:count, 5] * (not agnostic), iou)
        if len(keep) >= limit or count >= len(rows):
            return rows[keep[:limit]]
        count *= 4


def _survivors(boxes: Tensor, labels: Tensor, iou: float) -> Tensor:
    """The positions, in rising order, of the xyxy boxes that no earlier survivor of their label overlaps."""
    ranks = torch.arange(len(boxes), 0, -1, dtype=torch.float32, device=boxes.device)
    if len(boxes) > _FEW or not boxes.is_cpu:
        from torchvision.ops import batched_nms

        return batched_nms(boxes, ranks, labels, iou)
    xywh = xyxy2ltwh(boxes)
    kept = [
        rows[cv2.dnn.NMSBoxes(xywh[rows].tolist(), ranks[rows].tolist(), 0, iou)]
        for rows in ((labels == label).nonzero()[:, 0] for label in labels.unique())
    ]
    return torch.cat([ranks[:0].long(), *kept]).sort().values
