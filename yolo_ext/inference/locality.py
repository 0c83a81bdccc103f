"""Measures whether a network's output at one position depends on distant pixels."""

from typing import Any

import torch
from torch import Tensor
from ultralytics.nn.modules.head import RTDETRDecoder
from ultralytics.nn.tasks import DetectionModel

from yolo_ext.tiling.policy import MAX_TILE_SIDE

_CHANGED_WIDTH, _OBSERVED_WIDTH = 512, 128  # pixels, at the two ends of the strip
_STRIP_WIDTH = _CHANGED_WIDTH + MAX_TILE_SIDE + _OBSERVED_WIDTH
_MAX_RELATIVE_CHANGE = 1e-4


@torch.no_grad()
def measure_locality(network: Any) -> bool:
    """Whether the head's input at one end of a long strip stays the same when the strip's other end changes.

    Global attention and global pooling fail this, so a larger tile would change what such a network sees. So does
    any network but a plain detector. `network` must be in evaluation mode.
    """
    if type(network) is not DetectionModel or isinstance(network.model[-1], RTDETRDecoder):
        return False
    weight, height = next(network.parameters()), max(32, int(network.stride.max()))
    generator = torch.Generator().manual_seed(0)
    strip = torch.rand(1, network.yaml.get("channels", 3), height, _STRIP_WIDTH, generator=generator)
    strips = strip.repeat(2, 1, 1, 1)
    strips[1, ..., :_CHANGED_WIDTH] = 1
    feature_maps: list[Tensor] = []
    outputs: list[Any] = []
    x: Any = strips.to(weight)
    for layer in network.model:
        if layer.f != -1:
            x = outputs[layer.f] if isinstance(layer.f, int) else [outputs[index] for index in layer.f]
        if layer is network.model[-1]:
            feature_maps = x
        else:
            outputs.append(x := layer(x))
    ends = [each[..., -max(1, each.shape[-1] * _OBSERVED_WIDTH // _STRIP_WIDTH) :].double() for each in feature_maps]
    return all((first - second).norm() <= _MAX_RELATIVE_CHANGE * first.norm() for first, second in ends)
