import torch
from torch import Tensor, nn
from ultralytics.nn.modules import C3

from yolo_ext.nn.swin import SwinBlock
from yolo_ext.serialization import portable


@portable
class C3STR(C3):
    """A C3 whose bottlenecks are Swin blocks (Lu, Zhao and Ju, 2023): (B, c1, H, W) to (B, c2, H, W).

    `n` counts pairs of a plain and a shifted block, so that no depth multiplier can drop the shifted one. The paper
    leaves the heads open: there are as many as leave each at least 32 channels, and never fewer than one.
    """

    def __init__(self, c1: int, c2: int, n: int = 1, window: int = 7) -> None:
        if isinstance(window, bool) or window < 2:
            raise ValueError(f"its second argument is the window, at least 2, not {window}: write [width] alone")
        super().__init__(c1, c2, 0)
        width = c2 // 2
        heads = max(count for count in range(1, max(width // 32, 1) + 1) if width % count == 0)
        self.m = nn.Sequential(*(SwinBlock(width, heads, window, shift) for shift in (0, window // 2) * n))

    def forward(self, x: Tensor) -> Tensor:
        attended = self.m(self.cv1(x).permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        return self.cv3(torch.cat((attended, self.cv2(x)), 1))
