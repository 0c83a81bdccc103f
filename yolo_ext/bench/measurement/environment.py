"""The hardware and software that a metric was measured on."""

import platform
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib import metadata
from typing import Any

import psutil
import torch
from ultralytics.utils.torch_utils import get_cpu_info, select_device

from yolo_ext import __version__
from yolo_ext.errors import InputError
from yolo_ext.io.parallel import count_cores

_LIBRARIES = ("ultralytics", "torch", "torchvision", "numpy", "opencv-python", "onnxruntime", "openvino", "tensorrt")


@dataclass(frozen=True)
class Hardware:
    device: str
    processor: str
    cores: int
    memory_gb: float
    system: str


@dataclass(frozen=True)
class Environment:
    date: str
    hardware: Hardware
    versions: dict[str, str | int | None]  # by library


def describe_environment(device: str | None) -> Environment:
    """Raise `InputError` if `device` does not exist."""
    try:
        selected = select_device(device or "", verbose=False)
    except ValueError as error:
        raise InputError(f"device={device} cannot be used: {error}") from None
    is_cuda = getattr(selected, "type", None) == "cuda"
    hardware = Hardware(
        device=torch.cuda.get_device_name(selected) if is_cuda else str(selected),
        processor=get_cpu_info(),
        cores=count_cores(),
        memory_gb=round(psutil.virtual_memory().total / 2**30, 1),
        system=platform.platform(),
    )
    versions: dict[str, Any] = {"python": platform.python_version(), "yolo_ext": __version__}
    versions |= {name: each.version for name in _LIBRARIES for each in metadata.distributions(name=name)}
    if is_cuda:
        versions |= {"cuda": torch.version.cuda, "cudnn": torch.backends.cudnn.version()}
    return Environment(datetime.now(UTC).isoformat(timespec="seconds"), hardware, versions)
