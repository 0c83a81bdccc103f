"""Checks that the layers with several inputs share."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor


def check_several(widths: int | Sequence[int]) -> None:
    if isinstance(widths, int) or len(widths) < 2:
        raise ValueError("it joins two or more maps: list their rows in 'from', as in [-1, 6]")


def check_three(widths: int | Sequence[int]) -> None:
    if isinstance(widths, int) or len(widths) != 3:
        raise ValueError("it takes three maps: list their rows in 'from' as [fine, middle, coarse]")


def check_pyramid(maps: Sequence[Tensor]) -> None:
    """Each map must be smaller than the one before it by a whole factor."""
    if torch.jit.is_tracing():
        return
    for fine, coarse in pairwise(maps):
        if any(big <= small or big % small for big, small in zip(fine.shape[2:], coarse.shape[2:], strict=True)):
            raise ValueError("its maps must shrink by whole factors: list them in 'from' as [fine, middle, coarse]")
