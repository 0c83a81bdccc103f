import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from yolo_ext.nn.pooling import channel_summary, spatial_summary
from yolo_ext.serialization import portable


@portable
class TFAM(nn.Module):
    """DCSS-UNet's fusion (Wang and Li, 2024): two (B, C, H, W) maps to one of that shape.

    The maps compete for each channel and for each position, and each is weighted by the sum of its two shares. As in
    that paper, and unlike TFAM's own, no 1 is added to the weights. The 1-D kernel grows with log C, as in ECA-Net.
    """

    def __init__(self, c1: Sequence[int]) -> None:
        super().__init__()
        if isinstance(c1, int) or len(c1) != 2 or c1[0] != c1[1]:
            raise ValueError("it joins two maps of one width: list their rows in 'from', as in [-1, 6]")
        self.channel = nn.Conv1d(4, 2, size := int(math.log2(c1[0]) + 1) // 2 | 1, padding=size // 2)
        self.spatial = nn.Conv2d(4, 2, 7, padding=3)

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        channel = self.channel(torch.cat([channel_summary(x) for x in maps], 1)).softmax(1)
        spatial = self.spatial(torch.cat([spatial_summary(x) for x in maps], 1)).softmax(1)
        first, second = (x * channel[:, i, :, None, None] + x * spatial[:, i, None] for i, x in enumerate(maps))
        return first + second
