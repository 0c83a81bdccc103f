"""`optimizer=Muon` (Jordan et al., 2024), with updates scaled to the size of AdamW's (Liu et al., 2025).

Stock's MuSGD adds SGD to each update, has no adaptive rate for the other weights, and always orthogonalises in
bfloat16, which most processors emulate slowly.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from ultralytics.nn.modules import Conv
from ultralytics.nn.tasks import BaseModel

_QUINTIC, _ROUNDS = (3.4445, -4.775, 2.0315), 5
_ADAM_SIZE = 0.2  # the root mean square of a typical AdamW update
_FALLING = 0.6  # share of a run
_MATRIX_LAYERS = (nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.Linear)


class Muon(torch.optim.AdamW):
    """Hidden matrices take an orthogonalised Nesterov step, and every other parameter takes AdamW's."""

    def __init__(self, model: nn.Module, lr: float, momentum: float, decay: float, bf16: bool = False) -> None:
        groups = [
            {"params": parameters, "param_group": name, "weight_decay": decay * (name != "bn"), "version": 2}
            for name, parameters in _group_parameters(model, _find_hidden_matrices(model)).items()
        ]
        super().__init__(groups, lr, (momentum, 0.99), foreach=True)
        self.bf16 = bf16
        bias_free = [m for m in model.modules() if isinstance(m, nn.Conv2d | nn.Linear) and m.bias is None]
        self._version_1_groups = _group_parameters(model, {m.weight for m in bias_free if m.weight.shape[1] > 3})

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Resume a run with the groups that it started with. Version 1 gave every layer with a bias to AdamW."""
        if "version" not in state_dict["param_groups"][0]:
            for group in self.param_groups:
                group["params"] = self._version_1_groups[group["param_group"]]
        super().load_state_dict(state_dict)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        group = self.param_groups[0]
        alike = defaultdict(list)  # matrices of one shape are orthogonalised in one batch
        for weight in (weight for weight in group["params"] if weight.grad is not None):
            if not (state := self.state[weight]):
                state.update(step=torch.zeros(()), exp_avg=torch.zeros_like(weight))  # AdamW's loader wants a step
            weight.grad.lerp_(state["exp_avg"].lerp_(weight.grad, 1 - group["betas"][0]), group["betas"][0])
            alike[weight.shape].append(weight)
        for weights in alike.values():
            matrices = torch.stack([weight.grad.movedim(1, -1).flatten(1) for weight in weights])
            updates = orthogonalise(matrices, self.bf16)
            rate = group["lr"] * _ADAM_SIZE * math.sqrt(max(updates.shape[1:]))
            for weight, update in zip(weights, updates, strict=True):
                rows = weight.mul_(1 - group["lr"] * group["weight_decay"]).movedim(1, -1)  # as channels-last stores it
                rows.sub_(update.reshape(rows.shape), alpha=rate)
                weight.grad = None  # so AdamW passes it over
        return super().step(closure)


def _group_parameters(model: nn.Module, hidden_matrices: set[Tensor]) -> dict[str, list[Tensor]]:
    """Return the parameters for Muon, for AdamW with weight decay and for AdamW without, in module order."""
    groups: dict[str, list[Tensor]] = {"muon": [], "weight": [], "bn": []}
    for layer in model.modules():
        for name, weight in layer.named_parameters(recurse=False):
            no_decay = weight.ndim < 2 or "bias" in name or "logit_scale" in name  # upstream's rule
            groups["muon" if weight in hidden_matrices else "bn" if no_decay else "weight"].append(weight)
    return groups


def _find_hidden_matrices(model: nn.Module) -> set[Tensor]:
    """Return the convolution, linear and attention weights, less the first, output and depthwise layers'."""
    layers = set(_list_matrix_layers(model))
    for network in model.modules():  # distillation nests a student and a teacher
        if isinstance(network, BaseModel):
            layers -= {*_list_matrix_layers(network)[:1], *_find_output_layers(network.model[-1])}
    projections = {m.in_proj_weight for m in model.modules() if isinstance(m, nn.MultiheadAttention)} - {None}
    return {layer.weight for layer in layers if layer.weight.shape[1] > 3} | projections


def _find_output_layers(head: nn.Module) -> Iterator[nn.Module]:
    """Yield the last layer of each branch of a head, unless it is in a `Conv`, whose norm and activation follow it."""
    normalized = {block.conv for block in head.modules() if isinstance(block, Conv)}
    for branch in head.children():
        if isinstance(branch, nn.ModuleList | nn.ModuleDict):
            yield from _find_output_layers(branch)
        else:
            yield from set(_list_matrix_layers(branch)[-1:]) - normalized


def _list_matrix_layers(module: nn.Module) -> list[Any]:
    return [layer for layer in module.modules() if isinstance(layer, _MATRIX_LAYERS)]


def orthogonalise(matrices: Tensor, bf16: bool = False) -> Tensor:
    """Bring every singular value of (B, m, n) matrices near 1 by Newton-Schulz iteration.

    Each round multiplies by a polynomial in the small Gram matrix, so the rounds are multiplied together first and meet
    the wide matrix once. That is a third of the arithmetic for a 3x3 convolution, and needs float32. In bfloat16
    each round meets the wide matrix, which is still quicker on a processor that has it.
    """
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT, bf16).mT
    x = matrices.float() / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    x, together = (x.bfloat16(), 1) if bf16 else (x, _ROUNDS)
    for _ in range(_ROUNDS // together):
        x = _rounds(x @ x.mT, together) @ x
    return x.to(matrices.dtype)


def _rounds(gram: Tensor, count: int) -> Tensor:
    """The product of `count` rounds' factors."""
    total = factor = _quintic(gram)
    for _ in range(count - 1):
        gram = factor @ gram @ factor.mT
        factor = _quintic(gram)
        total = factor @ total
    return total


def _quintic(gram: Tensor) -> Tensor:
    factor = torch.baddbmm(gram, gram, gram, beta=_QUINTIC[1], alpha=_QUINTIC[2])
    factor.diagonal(dim1=1, dim2=2).add_(_QUINTIC[0])
    return factor


def rate_factor(progress: float, last: float, cosine: bool) -> float:
    """Hold the rate, then let it fall to `last` of itself as `progress` reaches 1."""
    left = min(max(1 - progress, 0) / _FALLING, 1)
    return last + (1 - last) * ((1 - math.cos(math.pi * left)) / 2 if cosine else left)
