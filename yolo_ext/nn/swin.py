"""Swin transformer blocks (Liu et al., 2021) for maps of any size."""

import torch
from torch import Tensor, nn

from yolo_ext.serialization import portable


@portable
class WindowAttention(nn.Module):
    """Self-attention inside square windows, with a relative position bias: (B, H, W, C) to the same shape.

    With `shift`, the window grid starts that many cells in. The layout and mask are made from the input's own size
    on every call, by operations that export with a free size. Padding is never attended to.
    """

    def __init__(self, width: int, heads: int, window: int, shift: int) -> None:
        super().__init__()
        self.heads, self.window, self.shift = heads, window, shift
        self.head_width = width // heads
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)
        # Three dimensions keep the table from MuSGD's orthogonalisation, and "bias" keeps it from weight decay.
        self.position_bias = nn.Parameter(torch.empty(heads, 2 * window - 1, 2 * window - 1))
        nn.init.trunc_normal_(self.position_bias, std=0.02)

    def forward(self, x: Tensor) -> Tensor:
        batch, height, width, channels = x.shape
        rows, row_groups, row_slots = self._axis(height, x.device)
        columns, column_groups, column_slots = self._axis(width, x.device)
        side, area = self.window, self.window**2

        cells = (rows[:, None, :, None] * width + columns[None, :, None, :]).flatten()
        qkv = self.qkv(x).flatten(1, 2).index_select(1, cells).reshape(batch, -1, area, 3, self.heads, self.head_width)
        query, key, value = qkv.permute(3, 0, 1, 4, 2, 5).unbind(0)  # each (B, windows, heads, area, head width)

        groups = (row_groups[:, None, :, None] * 3 + column_groups[None, :, None, :]).reshape(-1, 1, area)
        apart = groups[..., :, None] != groups[..., None, :]
        bias = self._bias().to(query.dtype)[None].masked_fill(apart, float("-inf"))
        attention = ((query * self.head_width**-0.5) @ key.transpose(-1, -2) + bias).softmax(-1)
        mixed = (attention @ value).transpose(2, 3).reshape(batch, -1, channels)

        row_starts = row_slots // side * columns.shape[0] * area + row_slots % side * side
        slots = row_starts[:, None] + column_slots // side * area + column_slots % side
        return self.out(mixed.index_select(1, slots.flatten())).reshape(batch, height, width, channels)

    def _axis(self, size: int, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
        """Lay one axis out in windows: each slot's cell and group, both (windows, side), and each cell's slot.

        The cells before the shift wrap round into the last window. Groups tell them (1) and the padding (2) from
        the rest (0).
        """
        padded = (size + self.window - 1) // self.window * self.window
        positions = torch.arange(padded, device=device)
        # One window that holds the whole axis has nothing to bridge. `torch.export` would freeze a test of `size`.
        shift = self.shift * (positions.max() >= self.window).long()
        cells = ((positions + shift) % padded).reshape(-1, self.window)
        padding = (cells >= size).long()
        slots = (torch.arange(size, device=device) + padded - shift) % padded
        return cells * (1 - padding), (cells < shift).long() + 2 * padding, slots

    def _bias(self) -> Tensor:
        """The table spread over every pair of cells in a window: (heads, area, area)."""
        steps = torch.arange(self.window, device=self.position_bias.device)
        offsets = steps[:, None] - steps + self.window - 1
        pairs = offsets[:, None, :, None] * (2 * self.window - 1) + offsets[None, :, None, :]
        return self.position_bias.flatten(1).index_select(1, pairs.flatten()).reshape(self.heads, self.window**2, -1)


@portable
class SwinBlock(nn.Module):
    """Window attention, then an MLP of ratio 4, each after a layer norm and with a shortcut: (B, H, W, C)."""

    def __init__(self, width: int, heads: int, window: int, shift: int) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(width)
        self.attention = WindowAttention(width, heads, window, shift)
        self.norm2 = nn.LayerNorm(width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attention(self.norm1(x))
        return x + self.mlp(self.norm2(x))
