"""Mamba's selective scan (Gu and Dao, 2023) along several paths through one set of tokens, with no CUDA build."""

import warnings
from functools import cache
from importlib.util import find_spec

import torch
from torch import Tensor

from yolo_ext.ops.scan_export import scan_chunks, scan_sequentially
from yolo_ext.ops.scan_segments import scan_segments


def selective_scan(u: Tensor, step: Tensor, a: Tensor, b: Tensor, c: Tensor, order: Tensor) -> Tensor:
    """Along each path, h = exp(step a) h + step b u and y = c . h, from h = 0. It is computed in float32.

    Args:
        u: (B, L, D) tokens.
        step: (B, L, G, D) positive step sizes, for each of G paths.
        a: (G, N, D) negative rates, for a state of size N.
        b: (B, L, G, N).
        c: (B, L, G, N).
        order: (G, L), the tokens in the order in which each path visits them.

    Returns:
        (B, L, D) float32: each token's y, summed over the paths.
    """
    u, step, a, b, c = (each.float() for each in (u, step, a, b, c))
    if torch.jit.is_tracing():
        scan = scan_sequentially
    elif torch.compiler.is_exporting():
        scan = scan_chunks
    elif not (u.is_cpu and _can_compile()):
        scan = scan_segments
    else:
        from yolo_ext.ops.scan_compiled import scan_compiled

        return scan_compiled(u, step, a, b, c, order)
    paths = list(order.unbind())
    u = torch.stack([u.transpose(0, 1).index_select(0, path) for path in paths], 2)
    step, b, c = (_reorder(each.transpose(0, 1), paths) for each in (step, b, c))
    y = scan(u, step, a, b, c)
    return _reorder(y, [path.argsort() for path in paths]).sum(2).transpose(0, 1)


def _reorder(x: Tensor, paths: list[Tensor]) -> Tensor:
    return torch.stack([part.index_select(0, path) for part, path in zip(x.unbind(2), paths, strict=True)], 2)


@cache
def _can_compile() -> bool:
    if not find_spec("numba"):
        warnings.warn("The selective scan is several times faster on a CPU after: pip install numba", stacklevel=1)
    return bool(find_spec("numba"))
