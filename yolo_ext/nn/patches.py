"""How a VMamba encoder (Liu et al., 2024) makes its tokens and halves their grid."""

from torch import Tensor, nn

from yolo_ext.serialization import portable


@portable
class PatchEmbed(nn.Module):
    """A linear layer on each patch, then layer norm: (B, c1, H, W) to (B, c2, H / size, W / size)."""

    def __init__(self, c1: int, c2: int, size: int = 4) -> None:
        super().__init__()
        self.project = nn.Conv2d(c1, c2, size, size)
        self.norm = nn.LayerNorm(c2)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.project(x).permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


@portable
class PatchMerge(nn.Module):
    """Layer norm, then a linear layer, on each 2 x 2 group of tokens: (B, c1, H, W) to (B, c2, H / 2, W / 2)."""

    def __init__(self, c1: int, c2: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(4 * c1)
        self.project = nn.Linear(4 * c1, c2, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        batch, width, rows, columns = x.shape
        groups = x.permute(0, 2, 3, 1).reshape(batch, rows // 2, 2, columns // 2, 2 * width).transpose(2, 3)
        return self.project(self.norm(groups.flatten(3))).permute(0, 3, 1, 2)
