from collections.abc import Sequence

from torch import Tensor, nn

from yolo_ext.nn.inputs import check_several
from yolo_ext.serialization import portable


@portable
class Sum(nn.Module):
    """Adds two or more maps of one shape."""

    def __init__(self, c1: Sequence[int]) -> None:
        super().__init__()
        check_several(c1)
        if len(set(c1)) > 1:
            raise ValueError("its maps must have one width: put a 1x1 Conv row before it")

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        return sum(maps[1:], maps[0])
