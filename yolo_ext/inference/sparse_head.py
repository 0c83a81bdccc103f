"""Runs the box branch of a `Detect` head only where a class score passes the threshold."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from ultralytics.nn.modules import Detect
from ultralytics.utils.tal import dist2bbox

from yolo_ext.ops import tower_cells

_DENSE_ABOVE = 0.3  # share of a level's cells beyond which gathering costs more than it saves


class SparseHead:
    """Stands in for the `forward` of a fused `Detect` head, in float32 whatever the network's precision.

    The output is the stock one, except that a cell whose scores are all at or under `threshold` may have an empty
    box. On a GPU every box is computed: listing the cells would make the host wait.
    """

    def __init__(self, head: Detect) -> None:
        self.head = head
        self.threshold = 0.0
        self.branches = head.one2one if head.end2end else head.one2many
        self.strides = head.stride.tolist()

    @staticmethod
    def fits(head: Any) -> bool:
        if type(head).forward is not Detect.forward or type(head).forward_head is not Detect.forward_head:
            return False
        towers = (head.one2one if head.end2end else head.one2many)["box_head"]
        return all(map(tower_cells.fits, towers))

    def __call__(self, maps: list[Tensor]) -> Tensor:
        levels = zip(maps, self.branches["box_head"], self.branches["cls_head"], self.strides, strict=True)
        output = torch.cat([self._level(*level) for level in levels], 1)
        return self.head.postprocess(output) if self.head.end2end else output.transpose(1, 2)

    def _level(self, x: Tensor, box_tower: nn.Sequential, class_tower: nn.Module, stride: float) -> Tensor:
        """(B, cells, 4 + classes)."""
        scores = class_tower(x).permute(0, 2, 3, 1).float().sigmoid()
        cells = (scores.amax(3) > self.threshold).flatten().nonzero()[:, 0] if x.is_cpu else None
        if cells is None or len(cells) > _DENSE_ABOVE * scores[..., 0].numel():
            # Stock's make_anchors copies from the host, which a CUDA graph cannot record.
            rows, columns = (torch.arange(side, device=x.device) + 0.5 for side in x.shape[2:])
            points = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), 2).flatten(0, 1)
            boxes = self._decode(box_tower(x).flatten(2).transpose(1, 2), points) * stride
            return torch.cat((boxes, scores.flatten(1, 2)), 2)
        output = F.pad(scores.flatten(1, 2), (4, 0))
        if len(cells):
            height, width = x.shape[2:]
            points = torch.stack((cells % width, cells // width % height), 1) + 0.5  # unravel_index would import SymPy
            boxes = self._decode(tower_cells.tower_at(box_tower, x, cells), points) * stride
            output[cells // (height * width), cells % (height * width), :4] = boxes
        return output

    def _decode(self, logits: Tensor, points: Tensor) -> Tensor:
        distances, bins = logits.float(), self.head.reg_max
        if bins > 1:  # a sum, since autocast would lower a matrix product
            distances = (distances.unflatten(-1, (4, bins)).softmax(-1) * torch.arange(bins, device=logits.device)).sum(
                -1
            )
        return dist2bbox(distances, points, xywh=not (self.head.end2end or self.head.xyxy))
