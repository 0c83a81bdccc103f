"""Loads a ResNet-50 in timm's and torchvision's layout into the stem and the `ResNetLayer` layers of a model."""

import re
from pathlib import Path
from typing import Any

from ultralytics.nn.modules import Conv, ResNetLayer
from ultralytics.utils import LOGGER, env_bool

from yolo_ext.errors import InputError, optional_module

_EXAMPLE_SOURCE = "timm/resnet50.a1_in1k"
# The submodules of a block: Ultralytics' name, and timm's
_BLOCK_NAMES = {"cv1.conv": "conv1", "cv2.conv": "conv2", "cv3.conv": "conv3", "shortcut.0.conv": "downsample.0"}
_BLOCK_NAMES |= {"cv1.bn": "bn1", "cv2.bn": "bn2", "cv3.bn": "bn3", "shortcut.0.bn": "downsample.1"}


def is_resnet_source(pretrained: Any) -> bool:
    """Return whether `pretrained=` names a safetensors file or a Hugging Face repository, and not a checkpoint."""
    name = str(pretrained)
    return name.endswith(".safetensors") or bool(re.fullmatch(r"[\w-]+/[\w.-]+", name) and not name.endswith(".pt"))


def load_resnet(model: Any, source: str) -> None:
    """Load every tensor of the encoder of `model` from `source`.

    Raises:
        InputError: `model` has no ResNet encoder, or `source` is unreadable or does not fit. `model` is unchanged.
    """
    source_keys = _map_encoder_keys(model)
    if not source_keys:
        raise InputError(f"pretrained={source} is for a ResNet encoder, and this model has none.")
    source_state, model_state = _read_state_dict(source), model.state_dict()
    for key, source_key in source_keys.items():
        if source_key not in source_state or source_state[source_key].shape != model_state[key].shape:
            raise InputError(
                f"pretrained={source} does not fit this model's ResNet: expected the tensor {source_key} "
                f"of shape {tuple(model_state[key].shape)}. Try pretrained={_EXAMPLE_SOURCE}."
            )
    model.load_state_dict({key: source_state[source_key] for key, source_key in source_keys.items()}, strict=False)
    LOGGER.info(f"Loaded the encoder's {len(source_keys)} tensors from {source}")


def _map_encoder_keys(model: Any) -> dict[str, str]:
    """Map each key of the encoder in the model's state dict to its key in timm's."""
    stages = [layer for layer in model.model if isinstance(layer, ResNetLayer)]
    if not stages:
        return {}
    stem = next(layer for layer in model.model if isinstance(layer, Conv))
    prefixes = {f"model.{stem.i}.conv": "conv1", f"model.{stem.i}.bn": "bn1"}
    for stage_number, stage in enumerate(stages, 1):
        for block_index in range(len(stage.layer)):
            prefixes |= {
                f"model.{stage.i}.layer.{block_index}.{name}": f"layer{stage_number}.{block_index}.{source_name}"
                for name, source_name in _BLOCK_NAMES.items()
            }
    key_parts = (key.rpartition(".") for key in model.state_dict() if not key.endswith("num_batches_tracked"))
    return {f"{prefix}.{name}": f"{prefixes[prefix]}.{name}" for prefix, _, name in key_parts if prefix in prefixes}


def _read_state_dict(source: str) -> dict[str, Any]:
    safetensors = optional_module("safetensors.torch", "A pretrained ResNet", "safetensors huggingface-hub")
    path, hub = Path(source), None
    if path.suffix != ".safetensors":
        hub = optional_module("huggingface_hub", "A pretrained ResNet", "huggingface-hub")
    try:
        if hub:
            path = hub.hf_hub_download(source, "model.safetensors", local_files_only=env_bool("YOLO_OFFLINE"))
        return dict(safetensors.load_file(path))
    except Exception as error:  # the hub client and the parser raise unrelated exception types
        hint = " YOLO_OFFLINE forbids a download." * bool(hub and env_bool("YOLO_OFFLINE"))
        raise InputError(f"pretrained={source} cannot be read: {str(error).strip().splitlines()[0]}{hint}") from error
