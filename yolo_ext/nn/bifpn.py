from collections.abc import Sequence

import torch
from torch import Tensor, nn
from ultralytics.nn.modules import Conv

from yolo_ext.nn.inputs import check_several
from yolo_ext.serialization import portable


@portable
class BiFPN(nn.Module):
    """One weighted fusion node (Lu, Zhao and Ju, 2023): maps (B, c1[i], H, W) to (B, c2, H, W).

    Computes Conv(sum(w_i x_i) / (sum(w_j) + 1e-4)) with w kept non-negative, as in EfficientDet. The paper leaves
    the widths open: an input that is not c2 wide first passes a 1x1 Conv.
    """

    def __init__(self, c1: Sequence[int], c2: int, k: int = 1) -> None:
        super().__init__()
        check_several(c1)
        self.align = nn.ModuleList(nn.Identity() if width == c2 else Conv(width, c2) for width in c1)
        # Ultralytics' optimiser spares a parameter of this name both weight decay and the biases' high warm-up rate.
        self.logit_scale = nn.Parameter(torch.ones(len(c1)))
        self.conv = Conv(c2, c2, k)

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        weights = self.logit_scale.relu()
        shares = weights / (weights.sum() + 1e-4)
        terms = [align(x) * shares[i] for i, (align, x) in enumerate(zip(self.align, maps, strict=True))]
        return self.conv(sum(terms[1:], terms[0]))
