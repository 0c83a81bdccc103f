"""The compiled CPU scan as a differentiable function, on as many threads as torch uses."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from typing import Any

import torch
from torch import Tensor

from yolo_ext.ops import scan_kernels

_WIDEST = 256  # channels to a job, so that a chunk's states fit the cache


def scan_compiled(*inputs: Tensor) -> Tensor:
    differentiated = torch.is_grad_enabled() and any(each.requires_grad for each in inputs)
    return _Scan.apply(differentiated, *(each.contiguous() for each in inputs))


class _Scan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, differentiated: bool, *inputs: Tensor) -> Tensor:
        u, step, a, b, c, order = (each.detach().numpy() for each in inputs)
        batch, length, width = u.shape
        chunks = -(-length // scan_kernels.CHUNK) if differentiated else 0
        result, states = torch.zeros(u.shape), torch.empty(batch, len(a), chunks, *a.shape[1:])
        y, kept, parts = result.numpy(), states.numpy(), _parts(batch, width)
        _each(
            lambda i, p: scan_kernels.forward(u[i], step[i], a, b[i], c[i], order, y[i], kept[i], *parts[p]),
            batch,
            len(parts),
        )
        ctx.save_for_backward(*inputs, states)
        return result

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        u, step, a, b, c, order, kept, of_y = (t.detach().numpy() for t in (*ctx.saved_tensors, gradient.contiguous()))
        batch, parts = len(u), _parts(len(u), u.shape[2])
        of_u, of_step, of_a = torch.zeros(u.shape), torch.empty(step.shape), torch.empty(batch, *a.shape)
        of_b, of_c = torch.empty(2, len(parts), *b.shape)  # jobs share no element, so the sums have a fixed order

        def job(i: int, p: int) -> None:
            outputs = [each.numpy() for each in (of_u[i], of_step[i], of_a[i], of_b[p, i], of_c[p, i])]
            arguments: list[Any] = [u[i], step[i], a, b[i], c[i], order, kept[i], of_y[i], *outputs, *parts[p]]
            scan_kernels.backward(*arguments)

        _each(job, batch, len(parts))
        return None, of_u, of_step, of_a.sum(0), of_b.sum(0), of_c.sum(0), None


def _parts(batch: int, width: int) -> list[tuple[int, int]]:
    """Ranges of channels, enough to give every thread a job, in whole vectors."""
    count = max(-(-width // _WIDEST), -(-torch.get_num_threads() // batch))
    each = -(-width // (32 * count)) * 32
    return [(low, min(low + each, width)) for low in range(0, width, each)]


def _each(job: Callable[[int, int], None], batch: int, parts: int) -> None:
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        list(pool.map(lambda pair: job(*pair), product(range(batch), range(parts))))
