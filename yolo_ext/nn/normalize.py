import torch
from torch import Tensor, nn

from yolo_ext.serialization import portable


@portable
class Normalize(nn.Module):
    """RGB in 0-1 to ImageNet's mean and deviation. As a layer, it is part of every export."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, c1: int) -> None:
        super().__init__()
        if c1 != 3:
            raise ValueError("it takes the three channels of an image: make it the first row")
        self.register_buffer("mean", torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1))
        self.register_buffer("deviation", torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean) / self.deviation
