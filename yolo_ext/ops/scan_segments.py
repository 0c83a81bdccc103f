"""The selective scan in plain torch operations, for any device.

A segment of the sequence is scanned in parallel, in log2(length) rounds. Only the state between segments is kept for
the backward pass, which runs each segment again.
"""

from typing import Any

import torch
from torch import Tensor

SEGMENT_ELEMENTS = {"cpu": 2**19, "other": 2**23}  # of states: a CPU's cache; enough to keep a GPU busy


def scan_segments(u: Tensor, step: Tensor, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """Time comes first: `u`, `step` and the result are (L, B, G, D), `b` and `c` (L, B, G, N), and `a` (G, N, D)."""
    return _Scan.apply(step * u, step, a, b, c)


class _Scan(torch.autograd.Function):
    """Results go straight into whole tensors: small ones left between the segments' temporaries fragment the heap."""

    @staticmethod
    def forward(ctx: Any, drive: Tensor, step: Tensor, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
        length = max(SEGMENT_ELEMENTS["cpu" if a.is_cpu else "other"] // (drive.shape[1] * a.numel()), 16)
        ctx.parts = [slice(start, start + length) for start in range(0, len(drive), length)]
        y, firsts = torch.empty_like(drive), drive.new_zeros(len(ctx.parts) + 1, drive.shape[1], *a.shape)
        for i, part in enumerate(ctx.parts):
            _, states = _states(drive[part], step[part], a, b[part], firsts[i])
            firsts[i + 1] = states[-1]
            y[part] = states.mul_(c[part, ..., None]).sum(-2)
        ctx.save_for_backward(drive, step, a, b, c, firsts)
        return y

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, of_y: Tensor) -> tuple[Tensor, ...]:
        *inputs, firsts = ctx.saved_tensors
        drive, step, a, b, c = inputs
        of_drive, of_step, of_a, of_b, of_c = gradients = tuple(map(torch.zeros_like, inputs))
        from_later = torch.zeros_like(firsts[0])
        for i, part in reversed(list(enumerate(ctx.parts))):
            decay, states = _states(drive[part], step[part], a, b[part], firsts[i])
            of_c[part] = (states * of_y[part, ..., None, :]).sum(-1)
            # The states' gradient obeys the same recurrence, backwards in time.
            of_states = c[part].flip(0)[..., None] * of_y[part].flip(0)[..., None, :]
            of_states[0] += from_later
            of_states = _accumulate(decay[1:].flip(0), of_states).flip(0)
            of_b[part] = (of_states * drive[part, ..., None, :]).sum(-1)
            of_drive[part] = (of_states * b[part, ..., None]).sum(-2)
            of_exponent = decay.mul_(of_states)
            from_later.copy_(of_exponent[0])
            of_exponent[0] *= firsts[i]
            of_exponent[1:] *= states[:-1]
            of_step[part] = (of_exponent * a).sum(-2)
            of_a += of_exponent.mul_(step[part, ..., None, :]).sum((0, 1))
        return gradients


def _states(drive: Tensor, step: Tensor, a: Tensor, b: Tensor, first: Tensor) -> tuple[Tensor, Tensor]:
    """A segment's decays and states, both (T, B, G, N, D), given the state before it."""
    decay, states = (step[..., None, :] * a).exp_(), b[..., None] * drive[..., None, :]
    states[0].addcmul_(decay[0], first)
    return decay, _accumulate(decay[1:], states)


def _accumulate(links: Tensor, h: Tensor) -> Tensor:
    """h[t + 1] += links[t] h[t], in order and in place: join neighbours, scan the pairs, then fill in the rest."""
    pairs, rest = len(h) // 2, (len(h) - 1) // 2
    if pairs:
        h[1::2].addcmul_(links[::2], h[: 2 * pairs : 2])
        _accumulate(links[1 : 2 * pairs - 1 : 2] * links[2::2], h[1::2])
        h[2::2].addcmul_(links[1::2], h[1::2][:rest])
    return h
