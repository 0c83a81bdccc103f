from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from ultralytics.nn.modules import Conv

from yolo_ext.nn.inputs import check_pyramid, check_three
from yolo_ext.serialization import portable


@portable
class MDIM(nn.Module):
    """Scale-sequence fusion (Meng and Tan, 2024): fine, middle and coarse maps to (B, c2, fine H, fine W).

    The paper gives no formula. As in ASF-YOLO, the maps are projected to c2 and brought to the fine size; each passes
    one shared 1x1 convolution, batch norm and LeakyReLU; the maximum is taken. Nearest-neighbour upsampling commutes
    with all of these, so here each map stays at its own size until the maximum.
    """

    def __init__(self, c1: Sequence[int], c2: int) -> None:
        super().__init__()
        check_three(c1)
        fine, middle, coarse = c1
        self.project = nn.ModuleList(
            [nn.Identity() if fine == c2 else Conv(fine, c2), Conv(middle, c2), Conv(coarse, c2)]
        )
        self.shared = Conv(c2, c2, act=False)  # a Conv, so that the stock fuse() folds its norm
        self.shared.conv = nn.Conv2d(c2, c2, 1)

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        check_pyramid(maps)
        maps = [project(x) for project, x in zip(self.project, maps, strict=True)]
        if hasattr(self.shared, "bn") and self.shared.bn.training:
            norm = self.shared.bn
            fine, middle, coarse = _NormTogether.apply(norm, norm.weight, norm.bias, *map(self.shared.conv, maps))
        else:
            fine, middle, coarse = (self.shared(x) for x in maps)
        return F.leaky_relu(_maximum(fine, _maximum(middle, coarse)), 0.1, inplace=True)


def _maximum(fine: Tensor, coarse: Tensor) -> Tensor:
    coarse = F.interpolate(coarse, size=fine.shape[2:])
    if fine.requires_grad:  # the backward pass of `maximum` keeps both maps, and that of `where` is slow on a CPU
        return coarse + (fine - coarse).relu_()
    return torch.maximum(fine, coarse)


class _NormTogether(torch.autograd.Function):
    """Training-mode batch norm over maps that each count as if upsampled to the size of the first."""

    @staticmethod
    def forward(ctx: Any, norm: Any, gain: Tensor, bias: Tensor, *maps: Tensor) -> tuple[Tensor, ...]:
        means, variances = gain.new_zeros(2, len(maps), len(gain))
        for x, mean, variance in zip(maps, means, variances, strict=True):
            F.batch_norm(x, mean, variance, gain, bias, training=True, momentum=1.0)  # quicker than `var_mean`
            variance *= 1 - 1 / x[:, 0].numel()
        mean, variance = means.mean(0), variances.mean(0) + means.var(0, correction=0)
        count = len(maps) * maps[0][:, 0].numel()
        norm.running_mean.lerp_(mean, norm.momentum)
        norm.running_var.lerp_(variance * (count / (count - 1)), norm.momentum)
        ctx.eps = norm.eps
        ctx.save_for_backward(gain, mean, variance, *maps)
        return tuple(F.batch_norm(x, mean, variance, gain, bias, eps=norm.eps) for x in maps)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        gain, mean, variance, *maps = ctx.saved_tensors
        inverse_std = (variance + ctx.eps).rsqrt()
        held = (gain, mean, variance, mean, inverse_std, False, ctx.eps, [True] * 3)
        each = [torch.ops.aten.native_batch_norm_backward(*pair, *held) for pair in zip(gradients, maps, strict=True)]
        of_maps, of_gains, of_biases = zip(*each, strict=True)
        of_gain, of_bias = torch.stack(of_gains).sum(0), torch.stack(of_biases).sum(0)
        for x, of_x in zip(maps, of_maps, strict=True):
            # Through the statistics, every cell gets a gradient that is linear in its own value.
            share = -gain * inverse_std / (len(maps) * x[:, 0].numel())
            of_x.add_(F.batch_norm(x, mean, variance, share * of_gain, share * of_bias, eps=ctx.eps))
        return None, of_gain, of_bias, *of_maps
