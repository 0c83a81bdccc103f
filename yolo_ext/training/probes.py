"""Deep supervision for a detector that starts from random weights.

Small objects are nearly all assigned to the finest level, at the far end of the neck, so the backbone learns slowly
what they are. A probe is a 1x1 convolution that reads a map of each class's objects straight from a backbone layer.
Probes are no part of the model or its checkpoints, and each rank has its own.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from yolo_ext.errors import InputError

_STRIDES = (8, 16)
_RATE, _FIRST_LOGIT = 0.005, -4.0
_SPREAD = 0.2  # an object's bump has this share of its side as its deviation


class Probes:
    """Reads the last backbone layer of each of `_STRIDES`."""

    def __init__(self, model: Any) -> None:
        self.model, self.device = model, next(model.parameters()).device
        channels = self._choose_layers()
        self.layers = list(channels)
        self.readers = nn.ModuleList(nn.Conv2d(count, model.nc, 1) for count in channels.values()).to(self.device)
        for reader in self.readers:
            nn.init.constant_(reader.get_parameter("bias"), _FIRST_LOGIT)
        self.optimizer = torch.optim.AdamW(self.readers.parameters(), _RATE)

    @contextmanager
    def watch(self, layers: Sequence[int]) -> Iterator[list[Tensor]]:
        """Collects the outputs of some layers as the model runs."""
        maps: list[Tensor] = []
        with ExitStack() as hooks:
            for i in layers:
                hooks.enter_context(self.model.model[i].register_forward_hook(lambda *call: maps.append(call[2])))
            yield maps

    def add_to(self, own_loss: Callable[..., Any], gain: float, batch: Any) -> tuple[Tensor, dict[str, Tensor]]:
        """Stands in for the model's `loss`, which is a sum over the batch."""
        with self.watch(self.layers) as maps:
            loss, items = own_loss(batch)
        probed = gain * self.loss(maps, batch)
        return loss.sum() + probed * len(batch["img"]), items | {"probe_loss": probed.detach()}

    def loss(self, maps: Sequence[Tensor], batch: Mapping[str, Any]) -> Tensor:
        """The probes' mean loss, for the model to learn from. They take their own step here, beyond any loss scale."""
        weights = dict(self.readers.named_parameters())
        total = torch.zeros((), device=self.device)
        with torch.autocast(self.device.type, enabled=False):
            for i, x in enumerate(maps):  # copies, since the step comes before the model's backward pass
                logits = F.conv2d(x.float(), weights[f"{i}.weight"].clone(), weights[f"{i}.bias"])
                target = class_maps(batch, logits)
                error = F.binary_cross_entropy_with_logits(logits, target, reduction="sum")
                total = total + error / target.sum().clamp(min=1) / len(maps)
        gradients = torch.autograd.grad(total, list(weights.values()), retain_graph=True)
        for weight, gradient in zip(weights.values(), gradients, strict=True):
            weight.grad = gradient.nan_to_num(0, 0, 0)
        self.optimizer.step()
        return total

    def _choose_layers(self) -> dict[int, int]:
        """The number of channels of each layer to probe."""
        side, depth = 2 * int(self.model.stride.max()), len(self.model.yaml["backbone"])
        modes = {layer: layer.training for layer in self.model.modules()}
        with torch.no_grad(), self.watch(range(depth)) as maps:
            self.model.eval().predict(torch.zeros(1, 3, side, side, device=self.device))
        for layer, mode in modes.items():
            layer.training = mode
        last = {
            side // x.shape[2]: (i, x.shape[1]) for i, x in enumerate(maps) if isinstance(x, Tensor) and x.ndim == 4
        }
        if not set(_STRIDES) <= set(last):
            raise InputError("probe= needs a backbone with layers at strides 8 and 16. Drop it for this model.")
        return dict(sorted(last[stride] for stride in _STRIDES))


def class_maps(batch: Mapping[str, Any], like: Tensor) -> Tensor:
    """(B, classes, H, W): in each cell, the highest of the Gaussian bumps that stand on that class's objects."""
    images, classes, rows, columns = like.shape
    boxes = batch["bboxes"].to(like.device).float().view(-1, 4)

    def along(axis: int, cells: int) -> Tensor:
        distances = (torch.arange(cells, device=like.device) + 0.5) / cells - boxes[:, axis, None]
        deviations = (_SPREAD * boxes[:, 2 + axis, None]).clamp(min=0.5 / cells)
        return torch.exp(-0.5 * (distances / deviations).square())

    bumps = (along(1, rows)[:, :, None] * along(0, columns)[:, None]).flatten(1)
    planes = (batch["batch_idx"].flatten() * classes + batch["cls"].flatten()).to(like.device, torch.long)
    empty = bumps.new_zeros(images * classes, rows * columns)
    return empty.scatter_reduce_(0, planes[:, None].expand_as(bumps), bumps, "amax").view(like.shape)
