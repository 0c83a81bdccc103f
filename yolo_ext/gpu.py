"""What an NVIDIA GPU can do with the installed build of torch."""

import os
import re
from collections.abc import Sequence
from typing import Any

import torch

INSTALL_COMMAND = "pip install --force-reinstall torch torchvision --index-url https://download.pytorch.org/whl/cu132"
# The Turing GPUs without tensor cores, on which float16 convolutions give NaN.
_FAULTY_FLOAT16 = re.compile(r"\b(GTX 16\d0|MX[45]50|T(400|500|550|600|1000|1200|2000))\b", re.IGNORECASE)


def supports_float16(device: torch.device) -> bool:
    """Whether float16 is correct and fast on a CUDA device. Before compute capability 7 it is slower than float32."""
    properties = torch.cuda.get_device_properties(device)
    return properties.major >= 7 and not _FAULTY_FLOAT16.search(properties.name)


def report_unusable_gpu(device: Any) -> None:
    """Warn if the machine has an NVIDIA GPU that this torch cannot use, unless the user chose another `device`."""
    from ultralytics.utils import LOGGER

    if str(device).lower() in ("cpu", "mps") or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return
    for name, capability in _list_gpus():
        if torch.version.cuda is None:
            cause = f"torch {torch.__version__} was built without CUDA. Install a CUDA build: {INSTALL_COMMAND}"
        elif not torch.cuda.is_available():
            cause = f"CUDA {torch.version.cuda} of torch {torch.__version__} does not start. Update the NVIDIA driver."
        elif not _has_kernels(capability, torch.cuda.get_arch_list()):
            cause = (
                f"torch {torch.__version__} has no kernels for compute capability {capability[0]}.{capability[1]}. "
                "Choose another build at https://pytorch.org/get-started/locally/"
            )
        else:
            continue
        LOGGER.warning(f"The {name} cannot be used: {cause}")


def _has_kernels(capability: tuple[int, int], architectures: Sequence[str]) -> bool:
    """Machine code (`sm_86`) runs on later GPUs of its major version, and PTX (`compute_86`) on all later ones."""
    for kind, major, minor in re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(architectures)):
        if (int(major), int(minor)) <= capability and (kind == "compute" or int(major) == capability[0]):
            return True
    return False


def _list_gpus() -> list[tuple[str, tuple[int, int]]]:
    """The name and compute capability of each GPU, from the driver."""
    import pynvml

    try:
        pynvml.nvmlInit()
        handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        gpus = [(pynvml.nvmlDeviceGetName(each), pynvml.nvmlDeviceGetCudaComputeCapability(each)) for each in handles]
        pynvml.nvmlShutdown()
    except pynvml.NVMLError:  # no driver
        return []
    return gpus
