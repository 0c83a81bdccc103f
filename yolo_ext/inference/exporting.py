"""Carries what inference needs into an export, and checks the export against its checkpoint."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ultralytics.utils import LOGGER, colorstr

from yolo_ext.config import Config, ModelInfo
from yolo_ext.data.synthetic import draw_scene
from yolo_ext.errors import InputError
from yolo_ext.inference.backends import configure_export, load_backend
from yolo_ext.inference.detector import Detector
from yolo_ext.inference.models import ARCHITECTURE_KEY, LOCALITY_KEY
from yolo_ext.ops.suppression import select_candidates
from yolo_ext.tiling.metadata import MODEL_KEY

CHECKED_FORMATS = (".onnx", ".torchscript", ".pt2", ".engine", "_openvino_model")  # their runtimes need no install
_CHECKED_BOX_COUNT = 20
_TOLERANCES = {"float32": 0.01, "int8": 0.25}  # of a score, and of a box's longer side; else 0.05


def build_export_metadata(model: ModelInfo, is_local: bool) -> dict[str, str]:
    """Return the entries that an export needs in order to run as its checkpoint does."""
    metadata = {ARCHITECTURE_KEY: "1"} if model.is_own_architecture else {}
    if model.tiling:
        metadata[MODEL_KEY] = json.dumps(model.tiling.to_dict())
    return metadata | {LOCALITY_KEY: str(is_local)}


def check_export(path: str, network: Any, model: ModelInfo, device: Any = None) -> None:
    """Compare the export of a tile-trained detector with its checkpoint on a synthetic image, and print how it runs.

    Raises:
        InputError: The export has lost the tiling metadata, or one of its best boxes is not one of the checkpoint's.
    """
    prefix = colorstr("yolo_ext:")
    if not Path(path).name.endswith(CHECKED_FORMATS):
        LOGGER.info(f"{prefix} {path} was not compared with its checkpoint, since that needs another runtime.")
        return
    if device is None and not path.endswith(".engine"):  # on a GPU, Ultralytics would install onnxruntime-gpu
        device = "cpu"
    config = Config.resolve("predict", {"quantize": 32, "fast": False, "device": device}, model)
    backend = load_backend(path, config)
    configure_export(backend, path, config)
    export = Detector(backend, config)
    if export.backend_info.tiling != model.tiling:
        raise InputError(f"{path} has lost the tiling metadata of its checkpoint. Export to another format.")
    uses_one_to_one_head = backend.end2end and not backend.metadata.get("args", {}).get("nms")
    checkpoint = Detector(load_backend(network, config, backend.device, end2end=uses_one_to_one_head), config)
    size_wh = export.backend_info.fixed_input_wh or (export.backend_info.imgsz,) * 2
    image = draw_scene(np.random.default_rng(0), size_wh)[0]
    actual, expected = (_list_candidates(each, image) for each in (export, checkpoint))
    tolerance = _TOLERANCES.get(str(export.config.precision), 0.05)
    if backend.metadata.get("args", {}).get("quantize") == 16:  # the weights are rounded
        tolerance = max(tolerance, 0.05)
    # Among equal low scores, an embedded top-k may choose other boxes.
    best = actual[actual[:, 4] > (0.05 if backend.end2end else 0)][:_CHECKED_BOX_COUNT]
    sides = (best[:, 2:4] - best[:, :2]).amax(1, keepdim=True).clamp(min=16)
    box_errors = torch.cdist(best[:, :4], expected[:, :4], p=torch.inf) / sides
    errors = torch.maximum(box_errors, (best[:, 4:5] - expected[:, 4]).abs())
    errors[best[:, 5:] != expected[:, 5]] = torch.inf
    top_score = float(expected[0, 4])
    misses_best_box = top_score > 0.3 + tolerance and (not len(best) or best[0, 4] < top_score - tolerance)
    if misses_best_box or (errors.amin(1) > tolerance).any():
        message = f"{path} gives other boxes than its checkpoint on a synthetic image."
        if export.config.precision != "int8":
            raise InputError(f"{message} Do not use it.")
        LOGGER.warning(f"{message} It is calibrated for other images, so score it with `yolo val`.")
        return
    LOGGER.info(f"{prefix} the export matches its checkpoint on a synthetic image: {export.config.describe()}")
    planners = checkpoint.config.planner, export.config.planner
    if [bool(planner and planner.is_pyramid) for planner in planners] == [True, False]:
        LOGGER.warning(
            f"An input of {size_wh[0]}x{size_wh[1]} is too small for the pyramid of scales that the checkpoint uses, "
            "so this export is less accurate. Drop imgsz=, or add dynamic=True."
        )


@torch.inference_mode()
def _list_candidates(detector: Detector, image: np.ndarray) -> torch.Tensor:
    """Return the (N, 6) boxes of one input before NMS, for every class, by descending score."""
    output = detector.runtime(detector.runtime.make_batch([image], image.shape[1::-1]), 0.0)[0]
    rows = select_candidates(output, 0.0, detector.runtime.backend.end2end, multi_label=True).cpu()
    return rows[rows[:, 4].argsort(descending=True)]
