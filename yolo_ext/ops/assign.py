"""Task-aligned assignment (Feng et al., TOOD, 2021) over the anchors that lie inside boxes, and no others.

Every tensor here is a flat list of (box, anchor) pairs. On CUDA the host waits twice: for the number of pairs, and
for the number of positives.
"""

import torch
from torch import Tensor


def anchors_inside(boxes: Tensor, grids: Tensor, min_strides: Tensor) -> tuple[Tensor, Tensor]:
    """The pairs of a box and an anchor strictly inside it, as two index tensors, by box and then by anchor.

    Args:
        boxes: (N, 4) pixel centre, width and height.
        grids: (levels, 3) integers: each level's columns, rows and stride. Anchors are numbered level by level.
        min_strides: (N, 1) the smallest stride whose anchors each box may use.
    """
    centres, halves = boxes[:, None, :2], boxes[:, None, 2:] / 2
    shapes, strides = grids[:, :2], grids[:, 2:]
    first = (((centres - halves) / strides - 0.5).floor().long() + 1).clamp(min=0)  # (N, levels, xy)
    spans = (((centres + halves) / strides - 0.5).ceil().long().minimum(shapes) - first).clamp(min=0)

    level_sizes = shapes.prod(1)
    corners = (level_sizes.cumsum(0) - level_sizes + first[..., 1] * shapes[:, 0] + first[..., 0]).flatten()
    counts = (spans[..., 0] * spans[..., 1] * (min_strides <= strides.T)).flatten()
    block = torch.repeat_interleave(counts)  # a block is one box on one level
    within = torch.arange(len(block), device=boxes.device) - (counts.cumsum(0) - counts)[block]
    span = spans[..., 0].flatten()[block]
    row = within // span
    return block // len(grids), corners[block] + row * (shapes[:, 0][block % len(grids)] - span) + within


def assign(
    box: Tensor, anchor: Tensor, overlap: Tensor, alignment: Tensor, sizes: tuple[int, int], top: tuple[int, int]
) -> tuple[Tensor, Tensor]:
    """Choose the positives: their positions in the pair list, and their target scores.

    A pair whose alignment is zero is never picked. The dense assigner picks among such ties arbitrarily and gives
    them a target of zero, which is the one way in which the two can differ.

    Args:
        box: (P,) each pair's box, in rising order.
        anchor: (P,) each pair's anchor, numbered across the whole batch.
        overlap: (P,) float32, non-negative: how well the anchor's prediction overlaps the box.
        alignment: (P,) float32, non-negative: what the anchors of one box are ranked by.
        sizes: The number of boxes, and of anchors in the batch.
        top: How many anchors a box picks, and how many it may keep once contested ones are settled.
    """
    boxes, anchors = sizes
    picked = _best_of_each(box, alignment, top[0])

    # An anchor that several boxes picked goes to whichever box around it overlaps its prediction most.
    claims = box.new_zeros(anchors).scatter_add_(0, anchor, picked.long())
    leaders = torch.where(overlap == _group_max(overlap, anchor, anchors), boxes - box, 0)
    picked = torch.where(claims[anchor] > 1, boxes - box == _group_max(leaders, anchor, anchors), picked)
    if top[1] != top[0]:
        picked = _best_of_each(box, alignment * picked, top[1])

    positives = picked.nonzero()[:, 0]
    box, overlap, alignment = box[positives], overlap[positives], alignment[positives]
    return positives, alignment * _group_max(overlap, box, boxes) / (_group_max(alignment, box, boxes) + 1e-9)


def _best_of_each(group: Tensor, value: Tensor, count: int) -> Tensor:
    """Marks the `count` largest positive values of each group. `group` must be sorted."""
    # The bits of a non-negative float sort as the float does, so one integer sort orders by group, then value.
    order = ((group << 32) - value.view(torch.int32).clamp(min=0)).argsort(stable=True)
    leading = torch.ones_like(group, dtype=torch.bool)
    leading[count:] = group[count:] != group[:-count]
    return torch.empty_like(leading).scatter_(0, order, leading) & (value > 0)


def _group_max(value: Tensor, group: Tensor, groups: int) -> Tensor:
    """For each non-negative value, the largest in its group."""
    return value.new_zeros(groups).scatter_reduce_(0, group, value, "amax")[group]
