from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from yolo_ext.nn.inputs import check_pyramid, check_three
from yolo_ext.serialization import portable


@portable
class SAFU(nn.Module):
    """Splices three neighbouring scales (Meng and Tan, 2024): maps of size 2H, H and H/2 to (B, sum(c1), H, W).

    The paper gives no formula. This is ASF-YOLO's triple feature encoding, which has no parameters. Its pools have
    a fixed size, because adaptive ones neither export at a free input size nor train deterministically on CUDA.
    """

    def __init__(self, c1: Sequence[int]) -> None:
        super().__init__()
        check_three(c1)

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        check_pyramid(maps)
        fine, middle, coarse = maps
        return torch.cat(
            (F.max_pool2d(fine, 2) + F.avg_pool2d(fine, 2), middle, F.interpolate(coarse, scale_factor=2.0)), 1
        )
