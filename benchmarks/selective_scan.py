"""The selective scan against a plain loop and mambapy's parallel scan: forward and backward, time and peak memory.

pip install -e ".[medical,peers]"
python benchmarks/selective_scan.py

Each method runs in a process of its own. Its memory is what that process grew by after importing torch, so it holds
the inputs, their gradients and any library. On a CPU each gets the better of glibc's two allocator settings.
"""

import argparse
import statistics
import time
from typing import Any

from harness import hardware, in_new_process, peak_gb, print_table

STATE = 16


def plain_loop(u: Any, step: Any, a: Any, b: Any, c: Any) -> Any:
    import torch

    state, outputs = 0.0, []
    for driven, size, into, out_of in zip(*(each.unbind(1) for each in (step * u, step, b, c)), strict=True):
        state = (size[:, None] * a).exp() * state + into[:, :, None] * driven[:, None]
        outputs.append(out_of[:, None] @ state)
    return torch.cat(outputs, 1)


def mambapy(u: Any, step: Any, a: Any, b: Any, c: Any) -> Any:
    from mambapy.mamba import MambaBlock

    return MambaBlock.selective_scan(None, u, step, a.T, b, c, 0.0)


def ours(u: Any, step: Any, a: Any, b: Any, c: Any) -> Any:
    import torch

    from yolo_ext.ops.selective_scan import selective_scan

    order = torch.arange(u.shape[1], device=u.device)[None]
    return selective_scan(u, step[:, :, None], a[None], b[:, :, None], c[:, :, None], order)


def ours_without_numba(u: Any, step: Any, a: Any, b: Any, c: Any) -> Any:
    from unittest.mock import patch

    with patch("yolo_ext.ops.selective_scan._can_compile", lambda: False):
        return ours(u, step, a, b, c)


def measure(method: Any, shape: tuple[int, ...], device: str, threads: int, reuse: bool) -> tuple[float, float, Any]:
    """Seconds, gigabytes, and a sample of the output and of the steps' gradient."""
    import torch

    from yolo_ext import host, resources

    torch.set_num_threads(threads)
    if reuse:
        host.claim_process()
        resources.tune_allocator()
    before, place = peak_gb(device), "cpu" if device == "cpu" else f"cuda:{device}"
    torch.manual_seed(0)
    a = -torch.arange(1.0, STATE + 1)[:, None].repeat(1, shape[2])
    inputs = [torch.randn(shape), torch.rand(shape).mul_(0.1), a, *torch.randn(2, *shape[:2], STATE)]
    inputs = [each.to(place).requires_grad_() for each in inputs]

    def once() -> tuple[float, Any]:
        start = time.perf_counter()
        y = method(*inputs)
        of_step = torch.autograd.grad(y.sum(), inputs)[1]
        sample = torch.cat([y.detach()[0, -1], of_step[0, 0]]).cpu().numpy()  # this waits for a GPU
        return time.perf_counter() - start, sample

    sample = once()[1]
    memory = peak_gb(device) - before
    return statistics.median(once()[0] for _ in range(3)), memory, sample


def scan_table(device: str, threads: int, shape: tuple[int, ...] = (8, 4096, 192)) -> None:
    methods = [ours, ours_without_numba, plain_loop, mambapy] if device == "cpu" else [ours, plain_loop, mambapy]
    in_new_process(measure, ours, (1, 16, 32), device, threads, False)  # Numba compiles once after an install
    found = {}
    for method in methods:
        settings = (False, True) if device == "cpu" else (False,)
        runs = [in_new_process(measure, method, shape, device, threads, reuse) for reuse in settings]
        found[method.__name__] = min(run[0] for run in runs), min(run[1] for run in runs), runs[0][2]
    seconds, memory, expected = found["ours"]
    rows = [
        (name.replace("_", " "), 1000 * s, s / seconds, m, m / memory, f"{abs(sample - expected).max():.0e}")
        for name, (s, m, sample) in found.items()
    ]
    title = f"Selective scan: batch x length x width {shape}, state {STATE}"
    print_table(title, ("method", "ms", "times ours", "GB", "times ours", "largest difference"), rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--shape", type=int, nargs=3, default=(8, 4096, 192))
    arguments = parser.parse_args()
    print(hardware(arguments.device, arguments.threads))
    scan_table(arguments.device, arguments.threads, tuple(arguments.shape))
