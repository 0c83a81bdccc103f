"""Loads a network in any format through Ultralytics' `AutoBackend`, describes it, and sets an export's threads."""

import json
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ultralytics.nn.autobackend import AutoBackend
from ultralytics.nn.modules.head import RTDETRDecoder
from ultralytics.utils import DEFAULT_CFG

from yolo_ext import gpu, resources
from yolo_ext.config import BackendInfo, Config
from yolo_ext.inference.locality import measure_locality
from yolo_ext.inference.models import LOCALITY_KEY, read_tiling_metadata
from yolo_ext.inference.sparse_head import SparseHead
from yolo_ext.io.parallel import count_cores
from yolo_ext.tiling.metadata import MODEL_KEY, TilingMetadata


@torch.inference_mode(False)
def load_backend(network: Any, config: Config, device: Any = None, **arguments: Any) -> Any:
    """Load a private copy of a network, or the export at a path. `arguments` are those of `AutoBackend`."""
    arguments = {"fp16": config.quantize == 16, "verbose": False, "end2end": False} | arguments
    return AutoBackend(deepcopy(network), config.device if device is None else device, **arguments).eval()


def describe_backend(backend: Any, config: Config) -> BackendInfo:
    """Call it right after loading, while torch has the thread count that Ultralytics chose."""
    common = {
        "format": backend.format,
        "device": str(backend.device),
        "stride": int(backend.stride),
        "thread_count": torch.get_num_threads(),
        "core_count": count_cores(),
    }
    if backend.format != "pt":
        height, width = getattr(backend, "imgsz", [DEFAULT_CFG.imgsz] * 2)
        stored = json.loads(backend.metadata.get(MODEL_KEY, "null"))
        return BackendInfo(
            **common,
            imgsz=max(height, width),
            precision=_read_export_precision(backend),
            fixed_input_wh=(width, height) if hasattr(backend, "imgsz") and not backend.dynamic else None,
            is_local=str(backend.metadata.get(LOCALITY_KEY)) == "True",
            is_detr=backend.metadata.get("head") == "RTDETRDecoder",
            tiling=TilingMetadata.from_dict(stored) if stored else None,
        )
    network = backend.model
    head = network.model[-1] if backend.base_model else None
    return BackendInfo(
        **common,
        imgsz=int(np.max(dict(getattr(network, "args", {})).get("imgsz", DEFAULT_CFG.imgsz))),
        precision="float16" if backend.fp16 else "float32",
        reduced_precision=_find_reduced_precision(backend.device) if head and SparseHead.fits(head) else None,
        is_local=config.tile == "auto" and measure_locality(network),
        is_detr=isinstance(head, RTDETRDecoder),
        tiling=read_tiling_metadata(network),
    )


def configure_export(backend: Any, path: str | Path, config: Config) -> None:
    """Reload an ONNX or OpenVINO model on the CPU for `threads=`, and OpenVINO for `quantize=32`.

    Args:
        backend: The loaded export.
        path: Its file or directory.
        config: The first phase, in which `threads` is set only by an argument.
    """
    runtime = backend.backend
    if backend.format == "onnx" and config.threads and runtime.session.get_providers() == ["CPUExecutionProvider"]:
        import onnxruntime

        runtime.session_options.intra_op_num_threads = config.threads
        runtime.session = onnxruntime.InferenceSession(path, runtime.session_options, ["CPUExecutionProvider"])
    elif backend.format == "openvino" and runtime.ov_compiled_model.get_property("EXECUTION_DEVICES") == ["CPU"]:
        settings: dict[str, Any] = {"INFERENCE_NUM_THREADS": config.threads} if config.threads else {}
        if config.quantize == 32 and _read_export_precision(backend) not in ("float32", "int8"):
            settings["INFERENCE_PRECISION_HINT"] = "f32"  # its default is bfloat16 wherever the CPU has it
        if settings:
            runtime.compile_model.keywords["config"].update(settings)
            runtime.ov_compiled_model = runtime.compile_model(str(next(Path(path).glob("*.xml"), path)))


def _read_export_precision(backend: Any) -> str:
    if "8" in str(backend.metadata.get("args", {}).get("quantize")):
        return "int8"
    if backend.format == "openvino" and backend.ov_compiled_model.get_property("EXECUTION_DEVICES") == ["CPU"]:
        name = backend.ov_compiled_model.get_property("INFERENCE_PRECISION_HINT").get_type_name()
        return {"f16": "float16", "bf16": "bfloat16"}.get(name, "float32")
    return "float16" if backend.fp16 else "float32"


def _find_reduced_precision(device: torch.device) -> str | None:
    if device.type == "cuda" and gpu.supports_float16(device):
        return "float16"
    return "bfloat16" if device.type == "cpu" and resources.has_bf16() else None
