from torch import Tensor, nn

from yolo_ext.nn.pooling import channel_summary, spatial_summary
from yolo_ext.serialization import portable


@portable
class SFA(nn.Module):
    """DCSS-UNet's attention on a skip (Wang and Li, 2024), which is CBAM: (B, c1, H, W) to the same shape.

    Ultralytics' `CBAM` cannot serve: its channel gate has neither the maximum nor the hidden layer.
    """

    def __init__(self, c1: int, reduction: int = 16) -> None:
        super().__init__()
        hidden = max(c1 // reduction, 4)
        self.channel = nn.Sequential(nn.Linear(c1, hidden), nn.ReLU(), nn.Linear(hidden, c1))
        self.spatial = nn.Conv2d(2, 1, 7, padding=3)

    def forward(self, x: Tensor) -> Tensor:
        x = x * self.channel(channel_summary(x)).sum(1).sigmoid()[:, :, None, None]
        return x * self.spatial(spatial_summary(x)).sigmoid()
