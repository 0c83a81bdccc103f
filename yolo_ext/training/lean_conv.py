"""A training step for Ultralytics' `Conv` on a CPU that keeps one map for the backward pass instead of three.

Stock keeps the convolution's output, the norm's and the activation's. The last two are cheap to rebuild from the
first, and a `Conv` that reads another `Conv` rebuilds its input in the same way. A processor without bfloat16 can
still keep its maps in half precision, as mixed precision on a GPU does, while it computes in float32.
"""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from ultralytics.nn.modules import Conv

_aten = torch.ops.aten
SMALLEST_MAP = 2**19  # elements; below this, rebuilding costs time and saves no memory worth having


def lean_forwards(model: Any, keep_half: bool) -> list[tuple[nn.Module, Any]]:
    """Each plain convolution, batch norm and SiLU block of `model`, with a `forward` to set on it."""
    return [(block, partial(_forward, block, keep_half)) for block in model.modules() if is_plain(block)]


def is_plain(block: Any) -> bool:
    return (
        type(block).forward is Conv.forward
        and (type(block.conv), type(block.bn), type(block.act)) == (nn.Conv2d, nn.BatchNorm2d, nn.SiLU)
        and block.conv.bias is None
    )


def _forward(block: Conv, keep_half: bool, x: Tensor) -> Tensor:
    if not (block.bn.training and torch.is_grad_enabled()) or x.numel() < SMALLEST_MAP:
        return Conv.forward(block, x)
    block.bn.num_batches_tracked += 1
    weight = block.conv.weight
    if torch.is_autocast_enabled("cpu"):
        x, weight = (each.to(torch.get_autocast_dtype("cpu")) for each in (x, weight))
    kept = torch.float16 if keep_half and x.dtype == torch.float32 else x.dtype
    return _ConvNormSiLU.apply(x, weight, block.bn.weight, block.bn.bias, block, kept)


class _ConvNormSiLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, gain: Tensor, bias: Tensor, block: Any, kept: Any) -> Tensor:
        conv, norm = block.conv, block.bn
        # The block that made `x` runs its backward after this one, so what it saved is still there to rebuild from.
        ctx.maker = x.grad_fn if getattr(x.grad_fn, "can_rebuild", False) else None
        ctx.can_rebuild, ctx.conv, ctx.eps = True, conv, norm.eps
        x = x.contiguous(memory_format=torch.channels_last)
        raw = F.conv2d(x, weight, None, conv.stride, conv.padding, conv.dilation, conv.groups)
        normed, mean, inverse_std = torch.native_batch_norm(
            raw, gain, bias, norm.running_mean, norm.running_var, True, norm.momentum, norm.eps
        )
        ctx.save_for_backward(raw.to(kept), gain, bias, mean, inverse_std, weight, None if ctx.maker else x.to(kept))
        return F.silu(normed, inplace=True)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        raw, gain, _, mean, inverse_std, weight, x = ctx.saved_tensors
        raw = raw.to(weight.dtype)
        normed = _normed(ctx, raw)
        gradient = _aten.silu_backward.grad_input(gradient, normed, grad_input=normed)
        gradient, *norm_gradients = _aten.native_batch_norm_backward(
            gradient, raw, gain, None, None, mean, inverse_std, True, ctx.eps, [True] * 3
        )
        del normed, raw
        if x is None:
            x = F.silu(_normed(ctx.maker, ctx.maker.saved_tensors[0].to(weight.dtype)), inplace=True)
        x = x.to(weight.dtype)
        grad_input = _convolution_gradient(0, gradient, x, weight, ctx.conv) if ctx.needs_input_grad[0] else None
        return grad_input, _weight_gradient(gradient, x, weight, ctx.conv), *norm_gradients, None, None


def _normed(ctx: Any, raw: Tensor) -> Tensor:
    _, gain, bias, mean, inverse_std, *_ = ctx.saved_tensors
    return torch.native_batch_norm(raw, gain, bias, mean, inverse_std**-2, False, 0.0, 0.0)[0]


def _weight_gradient(gradient: Tensor, x: Tensor, weight: Tensor, conv: nn.Conv2d) -> Tensor:
    """On AVX2, oneDNN's channels-last kernel for this is up to four times slower than its plain one on large maps."""
    large = conv.kernel_size[0] > 1 and conv.groups == 1 and conv.in_channels >= 32 and x[0].numel() >= 2**18
    if not (large and x.dtype == torch.float32 and torch.backends.cpu.get_cpu_capability() == "AVX2"):
        return _convolution_gradient(1, gradient, x, weight, conv)
    total, plain = torch.zeros_like(weight), weight.contiguous()
    for part, image in zip(gradient.split(2), x.split(2), strict=True):  # in parts, to keep the copies small
        total += _convolution_gradient(1, part.contiguous(), image.contiguous(), plain, conv)
    return total


def _convolution_gradient(which: int, gradient: Tensor, x: Tensor, weight: Tensor, conv: nn.Conv2d) -> Tensor:
    """The gradient of the input (0) or of the weight (1)."""
    geometry = conv.stride, conv.padding, conv.dilation, False, (0, 0), conv.groups
    return _aten.convolution_backward(gradient, x, weight, None, *geometry, [which == 0, which == 1, False])[which]
