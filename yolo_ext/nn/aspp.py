from collections.abc import Sequence

import torch
from torch import Tensor, nn
from ultralytics.nn.modules import Conv

from yolo_ext.serialization import portable


@portable
class ASPP(nn.Module):
    """Atrous spatial pyramid pooling: (B, c1, H, W) to (B, c2, H, W). A dilated branch first narrows the map.

    By default it is that of YOLOv5s-ice (Lu, Zhao and Ju, 2023), which adds its input back. That paper gives neither
    the rates nor the branch width. These rates all reach inside the 20 x 20 map of a 640 px input, and branches of
    c1 / 8 cost less than the SPPF that they replace.

    With `pooling` it is that of DSA-U++ (Guan et al., 2025): a 1x1 branch and one of the global mean, and no shortcut.
    """

    shortcut = True

    def __init__(
        self, c1: int, c2: int, rates: Sequence[int] = (1, 3, 5, 7), reduction: int = 8, pooling: bool = False
    ) -> None:
        super().__init__()
        if c1 != c2 and not pooling:
            raise ValueError("it takes one map and adds it back: give it the width of the row that it reads")
        narrow = max(c1 // reduction, 8)
        self.branches = nn.ModuleList(nn.Sequential(Conv(c1, narrow), Conv(narrow, narrow, 3, d=d)) for d in rates)
        if pooling:
            self.shortcut = False
            self.branches.extend([Conv(c1, narrow), GlobalMean(c1, narrow)])
        self.restore = Conv(narrow * len(self.branches), c2)

    def forward(self, x: Tensor) -> Tensor:
        pyramid = self.restore(torch.cat([branch(x) for branch in self.branches], 1))
        return x + pyramid if self.shortcut else pyramid


@portable
class GlobalMean(nn.Module):
    """A projection of the map's mean, at every position. It has no batch norm, which would fail on a batch of 1."""

    def __init__(self, c1: int, c2: int) -> None:
        super().__init__()
        self.project = nn.Conv2d(c1, c2, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.project(x.mean((2, 3), keepdim=True)).relu().expand(-1, -1, *x.shape[2:])
