import torch.nn.functional as F
from torch import Tensor
from ultralytics.nn.modules import SemanticSegment

from yolo_ext.serialization import portable


@portable
class BinarySemanticSegment(SemanticSegment):
    """The head of DCSS-UNet: (B, c1, H, W) to foreground logits of (B, 1, H stride, W stride), in exports too.

    `missed` and `false` weigh the missed and the false pixels in its Tversky loss; the paper gives no values.
    Ultralytics takes the task from the ending of this name.
    """

    def __init__(self, c1: int, stride: int = 4, missed: float = 0.7, false: float = 0.3) -> None:
        super().__init__(1, [c1])
        self.factor, self.missed, self.false = stride, missed, false

    def forward(self, x: Tensor) -> Tensor:
        return F.interpolate(self.classifier(x), scale_factor=self.factor, mode="bilinear")
