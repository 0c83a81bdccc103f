"""Runs a loaded network, as it is or on the fast path, on batches of equal-sized images."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from ultralytics.nn.modules import Conv

from yolo_ext import resources
from yolo_ext.inference.cuda_graphs import Replayer
from yolo_ext.inference.sparse_head import SparseHead
from yolo_ext.io.images import PADDING_VALUE

_LUMA = (0.299, 0.587, 0.114)
_FUSED = {nn.SiLU: "swish", nn.ReLU: "relu"}  # oneDNN's names


class Runtime:
    """Wraps an `AutoBackend`. The fast path changes its model in place, so that must be a private copy.

    Args:
        backend: The loaded model, in any format.
        fast: Whether to use the fast path, which serves PyTorch networks only.
        precision: "float16" or "bfloat16" converts the network of a detector on the fast path.
    """

    def __init__(self, backend: Any, fast: bool, precision: str | None) -> None:
        self.backend = copy(backend)
        self.device: torch.device = backend.device
        self.dtype = torch.float16 if backend.fp16 else torch.float32
        self.head: SparseHead | None = None
        self.network: Callable[[Tensor], Tensor] = partial(_run_backend, self.backend)
        if fast and self.device.type == "cpu":
            resources.tune_allocator()
        if fast and backend.format == "pt" and backend.base_model:
            if SparseHead.fits(head := backend.model.model[-1]):
                self.head = head.forward = SparseHead(head)
            self._optimize(backend.model, precision)
            if self.head and self.device.type == "cuda":
                self.network = Replayer(self.network, backend.model.model, self.device)

    def _optimize(self, model: Any, precision: str | None) -> None:
        if precision == "float16":
            self.dtype = torch.float16
            model.half()
        elif precision == "bfloat16":
            self.dtype = torch.bfloat16
            for layer in model.modules():
                if isinstance(layer, nn.Conv2d | nn.Linear):
                    layer.to(self.dtype)  # once, where autocast would do it on every call
        if self.device.type == "cpu" and resources.has_fused_convolution(self.dtype):
            for block in model.modules():
                if type(block) is Conv and type(block.act) in _FUSED and not hasattr(block, "bn"):
                    block.forward = partial(_convolve, block.conv, _FUSED[type(block.act)])

    def __call__(self, batch: Tensor, threshold: float, embed: int | None = None, augment: bool = False) -> Tensor:
        """The model's raw output for (B, 3, H, W) RGB in 0-1. Boxes under `threshold` may be left empty.

        With `embed`, the backend keeps that many of the head's input feature maps, from which a tracker reads.
        `augment` is Ultralytics' test-time augmentation.
        """
        if self.head:
            self.head.threshold = threshold
        network = (
            partial(_run_backend, self.backend, embed=embed, augment=augment) if embed or augment else self.network
        )
        batch = batch.to(self.dtype)
        if self.dtype == torch.bfloat16:
            with torch.autocast("cpu", self.dtype):
                return network(batch)
        return network(batch)

    def make_batch(self, images: Sequence[np.ndarray], size_wh: tuple[int, int]) -> Tensor:
        """Return BGR uint8 images as one input, each padded to `size_wh` at its right and bottom."""
        pinned = self.device.type == "cuda"
        staged = torch.empty((len(images), size_wh[1], size_wh[0], 3), dtype=torch.uint8, pin_memory=pinned)
        for slot, image in zip(staged.numpy(), images, strict=True):
            height, width = image.shape[:2]
            slot[height:], slot[:height, width:] = PADDING_VALUE, PADDING_VALUE
            cv2.cvtColor(image, cv2.COLOR_BGR2RGB, slot[:height, :width])
        batch = staged.to(self.device, non_blocking=pinned).permute(0, 3, 1, 2).to(self.dtype).div_(255)
        if self.backend.channels == 1:
            batch = (batch * batch.new_tensor(_LUMA)[:, None, None]).sum(1, keepdim=True)
        return batch if self.backend.format == "pt" and self.device.type == "cpu" else batch.contiguous()


def _run_backend(backend: Any, batch: Tensor, **arguments: Any) -> Tensor:
    output = backend(batch, **arguments)
    return output[0] if isinstance(output, list | tuple) else output


def _convolve(conv: nn.Conv2d, activation: str, x: Tensor) -> Tensor:
    """oneDNN applies the activation while the convolution's output is still in registers."""
    geometry = conv.padding, conv.stride, conv.dilation, conv.groups
    x = x.to(conv.weight.dtype)
    return torch.ops.mkldnn._convolution_pointwise(x, conv.weight, conv.bias, *geometry, activation, [], "")
