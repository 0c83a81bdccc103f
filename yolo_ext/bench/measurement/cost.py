"""The parameters and FLOPs of a PyTorch model or ExportedProgram."""

from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from torch.export.passes import move_to_device_pass
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode


def count_parameters(network: Any) -> int:
    """Count them as stored, before batch norm is fused."""
    return sum(parameter.numel() for parameter in network.parameters())


def count_flops(network: Any, inputs: Mapping[tuple[int, int], float]) -> float:
    """Return the FLOPs of the fused network's convolutions and matrix products, at two per multiply-add.

    Each size is run, because extrapolating from a small input is wrong for attention, which pads to whole windows.

    Args:
        network: The model, which is not modified.
        inputs: The number of inputs of each (height, width).
    """
    network = deepcopy(network).cpu().float().eval().requires_grad_(False)
    return _count_forward_flops(network.fuse(verbose=False), torch.zeros(1, network.yaml.get("channels", 3)), inputs)


def count_program_cost(path: Path, inputs: Mapping[tuple[int, int], float]) -> tuple[int, float]:
    """Return the weights, without biases, and the FLOPs of a `.pt2` export. `inputs` is as in `count_flops`."""
    network = move_to_device_pass(torch.export.load(path), "cpu").module(check_guards=False)
    example = next(node.meta["val"] for node in network.graph.nodes if node.op == "placeholder")
    batch_size = example.shape[0] if isinstance(example.shape[0], int) else 1
    flops = _count_forward_flops(network, torch.zeros(batch_size, example.shape[1], dtype=example.dtype), inputs)
    return sum(weight.numel() for weight in network.parameters() if weight.ndim > 1), flops / batch_size


def _count_forward_flops(network: Any, pixel: torch.Tensor, inputs: Mapping[tuple[int, int], float]) -> float:
    """`pixel` is (batch, channels), and is repeated to each input size."""
    total, fast_path = 0.0, torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)  # the counter cannot see into fused attention kernels
    try:
        for size, count in inputs.items():
            with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
                network(pixel[..., None, None].repeat(1, 1, *size))
            total += count * counter.get_total_flops()
    finally:
        torch.backends.mha.set_fastpath_enabled(fast_path)
    return total
