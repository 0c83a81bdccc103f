import math

import torch.nn.functional as F
from torch import Tensor, nn

from yolo_ext.nn.ss2d import SS2D
from yolo_ext.serialization import portable


@portable
class VSS(nn.Module):
    """The visual state space block of DCSS-UNet (Wang and Li, 2024): (B, c1, H, W) to the same shape.

    The inner width of 2 c1, the state size and the step's rank, which the paper leaves out, are VMamba's.
    """

    def __init__(self, c1: int, state: int = 16) -> None:
        super().__init__()
        inner = 2 * c1
        self.norm = nn.LayerNorm(c1)
        self.gate, self.expand = nn.Linear(c1, inner, bias=False), nn.Linear(c1, inner, bias=False)
        self.local = nn.Conv2d(inner, inner, 3, padding=1, groups=inner)
        self.scan = SS2D(inner, math.ceil(c1 / 16), state)
        self.scan_norm = nn.LayerNorm(inner)
        self.project = nn.Linear(inner, c1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        tokens = self.norm(x.permute(0, 2, 3, 1))
        local = F.silu(self.local(self.expand(tokens).permute(0, 3, 1, 2))).permute(0, 2, 3, 1)
        gated = self.scan_norm(self.scan(local)) * F.silu(self.gate(tokens))
        return x + self.project(gated).permute(0, 3, 1, 2)
