"""The summaries of a map that attention layers and heads read. Adaptive pooling has no deterministic CUDA backward."""

import torch
from torch import Tensor


def channel_summary(x: Tensor) -> Tensor:
    """Each channel's mean and maximum: (B, C, H, W) to (B, 2, C)."""
    return torch.stack([x.mean((2, 3)), x.amax((2, 3))], 1)


def spatial_summary(x: Tensor) -> Tensor:
    """Each position's mean and maximum: (B, C, H, W) to (B, 2, H, W)."""
    return torch.stack([x.mean(1), x.amax(1)], 1)
