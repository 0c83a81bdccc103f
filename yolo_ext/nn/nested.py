from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from ultralytics.nn.modules import Conv, DWConv

from yolo_ext.nn.inputs import check_several
from yolo_ext.serialization import portable


@portable
class NestedNode(nn.Module):
    """A decoder node of U-Net++ as DSA-U++ has it (Guan et al., 2025), to (B, c2, H, W).

    It convolves the concatenation of the earlier (B, C, H, W) maps of its level and, listed last, one of half that
    size from the level below. With `separable` the 3x3 convolution is depthwise, and a 1x1 follows it.
    """

    def __init__(self, c1: Sequence[int], c2: int, separable: bool = True) -> None:
        super().__init__()
        check_several(c1)
        width = sum(c1)
        self.conv = nn.Sequential(DWConv(width, width, 3), Conv(width, c2)) if separable else Conv(width, c2, 3)

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        return self.conv(torch.cat([*maps[:-1], F.interpolate(maps[-1], scale_factor=2.0)], 1))
