"""Runs a box tower of a `Detect` head, two 3x3 blocks and a 1x1 convolution, at chosen cells of its map."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from ultralytics.nn.modules import Conv

_STEPS = torch.cartesian_prod(torch.arange(-1, 2), torch.arange(-1, 2)).T  # (2, 9): rows, columns


def fits(tower: Any) -> bool:
    return len(tower) == 3 and all(map(_is_3x3, tower[:2]))


def tower_at(tower: Any, x: Tensor, cells: Tensor, batch_statistics: bool = False) -> Tensor:
    """The tower's (K, outputs) on a (B, C, H, W) map, at K cells numbered through the whole batch.

    With `batch_statistics`, each norm takes them from the cells that its block computes, and updates its running ones.
    """
    rows = x.permute(0, 2, 3, 1).flatten(0, 2)
    near, outside = _around(cells, *x.shape[2:])
    needed = torch.zeros(len(rows), dtype=torch.bool).index_fill_(0, near.flatten(), True)
    hidden = _block(tower[0], rows, *_around(needed.nonzero()[:, 0], *x.shape[2:]), batch_statistics)
    hidden = _block(tower[1], hidden, needed.cumsum(0)[near] - 1, outside, batch_statistics)
    return F.linear(_rounded_up(hidden, x.dtype), tower[2].weight.flatten(1), tower[2].bias)[: len(cells)]


def _is_3x3(block: Any) -> bool:
    if type(block) is not Conv:
        return False
    conv = block.conv
    return (conv.kernel_size, conv.stride, conv.dilation, conv.groups) == ((3, 3), (1, 1), (1, 1), 1)


def _around(cells: Tensor, height: int, width: int) -> tuple[Tensor, Tensor]:
    """(K, 9) each cell's neighbours, and the places in that table where it stands in for one off the map."""
    cells = cells[:, None]
    row, column = cells // width % height + _STEPS[0], cells % width + _STEPS[1]
    inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
    return cells + (_STEPS[0] * width + _STEPS[1]) * inside, (~inside).flatten().nonzero()[:, 0]


def _rounded_up(table: Tensor, dtype: torch.dtype) -> Tensor:
    """With rows of zeros up to one of a few lengths. In bfloat16, oneDNN compiles a product anew for each length."""
    step = max(2 ** len(table).bit_length() // 16, 32)
    return F.pad(table, (0, 0, 0, -len(table) % step)) if dtype == torch.bfloat16 else table


def _block(block: Any, rows: Tensor, near: Tensor, outside: Tensor, batch_statistics: bool) -> Tensor:
    patches = _Patches.apply(rows, _rounded_up(near, rows.dtype), outside)
    y = F.linear(patches, block.conv.weight.permute(0, 2, 3, 1).flatten(1), block.conv.bias)[: len(near)]
    if norm := getattr(block, "bn", None):  # a fused block has none
        statistics = norm.running_mean, norm.running_var
        y = F.batch_norm(y, *statistics, norm.weight, norm.bias, batch_statistics, norm.momentum, norm.eps)
    return block.act(y)


class _Patches(torch.autograd.Function):
    """(K, 9 * C) from (N, C) rows, with zeros off the map. Autograd would copy the whole gradient to mask those."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, near: Tensor, outside: Tensor) -> Tensor:
        ctx.shape = rows.shape
        ctx.save_for_backward(near, outside)
        return rows.index_select(0, near.flatten()).index_fill_(0, outside, 0).view(len(near), 9 * rows.shape[1])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        near, outside = ctx.saved_tensors
        parts = gradient.reshape(-1, ctx.shape[1]).index_fill_(0, outside, 0)  # the linear layer made it for this alone
        return parts.new_zeros(ctx.shape).index_add_(0, near.flatten(), parts), None, None
