"""What the benchmarks of training and inference share."""

import os
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

os.environ.update(YOLO_OFFLINE="true", YOLO_VERBOSE="false")


def hardware(device: str, threads: int) -> str:
    import torch
    import ultralytics
    from ultralytics.utils.torch_utils import get_cpu_info

    from yolo_ext.resources import has_bf16

    processor = f"{get_cpu_info()}, {threads} threads, {'with' if has_bf16() else 'no'} bfloat16"
    card = "" if device == "cpu" else f"{torch.cuda.get_device_name(int(device))}; "
    return f"{card}{processor}; torch {torch.__version__}, Ultralytics {ultralytics.__version__}"


def print_table(title: str, header: Iterable[str], rows: Iterable[Iterable[Any]]) -> None:
    header = list(header)
    print(f"\n{title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in row), "|", flush=True)


def take_turns(calls: Mapping[str, Callable[[Any], Any]], inputs: list[Any], rounds: int = 3) -> dict[str, float]:
    """Each call's mean time in ms over `inputs`, taking the median of `rounds` for each input, after a warm-up."""
    import torch

    def timed(call: Callable[[Any], Any], item: Any) -> float:
        start = time.perf_counter()
        call(item)
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return time.perf_counter() - start

    for call in calls.values():
        timed(call, inputs[0])
    times = [[{name: timed(call, item) for name, call in calls.items()} for _ in range(rounds)] for item in inputs]
    return {name: 1000 * statistics.mean(statistics.median(r[name] for r in each) for each in times) for name in calls}


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """So that peak memory and the allocator's settings are this run's alone."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def peak_gb(device: str) -> float:
    """Of the card, or of this process (Linux)."""
    import torch

    if device != "cpu":
        return torch.cuda.max_memory_reserved(int(device)) / 1e9
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) * 1024 / 1e9
