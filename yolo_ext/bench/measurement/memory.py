"""A model's peak memory, measured in a process that holds nothing else."""

import json
import pickle
import subprocess
import sys
import threading
from dataclasses import asdict, dataclass
from pathlib import Path

import psutil
import torch

from yolo_ext.bench.measurement.runner import BenchmarkRunner, DatasetInfo
from yolo_ext.bench.settings import BenchmarkEntry, BenchmarkSettings

_OUTPUT_PREFIX = "peak memory: "
_MEGABYTE = 2**20
_SAMPLING_INTERVAL = 0.001  # seconds


@dataclass(frozen=True)
class MemoryUsage:
    peak_mb: float  # resident
    libraries_mb: float  # resident after the imports
    cuda_peak_mb: float | None  # allocated by PyTorch


def measure_memory(
    entry: BenchmarkEntry, settings: BenchmarkSettings, dataset: DatasetInfo, images: list[Path]
) -> MemoryUsage | None:
    """Load the model in a new process and run it on `images` at batch 1. Return None if it raised an error there.

    Raises:
        RuntimeError: The process crashed, as the benchmark's own would if it ran this model.
    """
    arguments = pickle.dumps((entry, settings, dataset, images))
    process = subprocess.run([sys.executable, "-m", __name__], input=arguments, capture_output=True)
    if process.returncode not in (0, 1):
        raise RuntimeError(f"it crashed its process (status {process.returncode}), perhaps for lack of memory")
    lines = [line for line in process.stdout.decode(errors="replace").splitlines() if line.startswith(_OUTPUT_PREFIX)]
    return MemoryUsage(**json.loads(lines[-1].removeprefix(_OUTPUT_PREFIX))) if lines else None


def _measure_own_memory(
    entry: BenchmarkEntry, settings: BenchmarkSettings, dataset: DatasetInfo, images: list[Path]
) -> MemoryUsage:
    process, finished = psutil.Process(), threading.Event()
    initial_bytes = peak_bytes = process.memory_info().rss

    def sample_memory() -> None:  # the system's own peak value can be inherited from the parent process
        nonlocal peak_bytes
        while not finished.wait(_SAMPLING_INTERVAL):
            peak_bytes = max(peak_bytes, process.memory_info().rss)

    threading.Thread(target=sample_memory, daemon=True).start()
    runner = BenchmarkRunner(entry, settings, dataset)
    runner.time_images(images, 1)
    finished.set()
    device = str(runner.config.device)
    is_cuda = device.startswith("cuda") and not entry.is_export
    cuda_peak_mb = torch.cuda.max_memory_allocated(device) / _MEGABYTE if is_cuda else None
    return MemoryUsage(peak_bytes / _MEGABYTE, initial_bytes / _MEGABYTE, cuda_peak_mb)


if __name__ == "__main__":
    import yolo_ext
    from yolo_ext import host, telemetry

    host.claim_process()
    telemetry.disable_telemetry()
    yolo_ext.activate()
    print(f"\n{_OUTPUT_PREFIX}{json.dumps(asdict(_measure_own_memory(*pickle.load(sys.stdin.buffer))))}")
