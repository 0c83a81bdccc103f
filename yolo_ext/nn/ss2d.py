import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from yolo_ext.ops.selective_scan import selective_scan
from yolo_ext.serialization import portable

_PATHS = 4
_FIRST_STEPS = (0.001, 0.1)


@portable
class SS2D(nn.Module):
    """VMamba's four-way selective scan (Liu et al., 2024): (B, H, W, width) to the same shape.

    The map is scanned by rows and by columns, each way, with separate parameters, and the four results are summed.
    """

    def __init__(self, width: int, rank: int, state: int = 16) -> None:
        super().__init__()
        self.sizes = [rank, state, state]
        self.select = nn.Linear(width, _PATHS * sum(self.sizes), bias=False)
        self.step_weight = nn.Parameter(torch.empty(_PATHS, width, rank).uniform_(-(rank**-0.5), rank**-0.5))
        steps = torch.empty(_PATHS * width).uniform_(*map(math.log, _FIRST_STEPS)).exp()
        self.step_bias = nn.Parameter(steps.expm1().log())  # the inverse of softplus
        # A and D. Stock's optimisers spare the name logit_scale from weight decay, and MuSGD leaves 3-D tensors alone.
        rates = torch.arange(1.0, state + 1)[:, None].repeat(_PATHS, 1, width)
        self.a_logit_scale = nn.Parameter(rates.log())
        self.d_logit_scale = nn.Parameter(torch.ones(_PATHS, 1, width))

    def forward(self, x: Tensor) -> Tensor:
        batch, rows, columns, width = x.shape
        u = x.flatten(1, 2)
        low_rank, b, c = self.select(u).view(batch, rows * columns, _PATHS, -1).split(self.sizes, 3)
        # One block-diagonal product serves the four paths, and leaves the steps in the layout that the scan reads.
        diagonal = torch.eye(_PATHS, device=x.device).to(self.step_weight.dtype)[:, None, :, None]
        blocks = (self.step_weight[:, :, None] * diagonal).flatten(2).flatten(0, 1)
        step = F.softplus(F.linear(low_rank.flatten(2), blocks, self.step_bias).float())
        by_row = torch.arange(rows * columns, device=x.device)
        by_column = by_row.view(rows, columns).t().flatten()
        order = torch.stack([by_row, by_column, by_row.flip(0), by_column.flip(0)])
        y = selective_scan(u, step.view(batch, -1, _PATHS, width), -self.a_logit_scale.float().exp(), b, c, order)
        return (y + self.d_logit_scale.sum(0) * u).to(x.dtype).view(batch, rows, columns, width)
