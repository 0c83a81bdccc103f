"""Opens a checkpoint, an export or a YAML, and reads what it says about itself."""

import json
from functools import lru_cache
from pathlib import Path
from typing import Any

from yolo_ext import compat
from yolo_ext.config import ModelInfo
from yolo_ext.errors import InputError
from yolo_ext.layers import is_own_architecture
from yolo_ext.recipes import read_recipe
from yolo_ext.registry import Task, find_task
from yolo_ext.tiling.metadata import MODEL_KEY, TilingMetadata

# Keys in the metadata of an export
ARCHITECTURE_KEY = "yolo_ext"  # present for this package's architectures
LOCALITY_KEY = "yolo_ext_is_local"


def is_untrained(model: str | Path) -> bool:
    return Path(model).suffix.lower() in (".yaml", ".yml")


def load_model(model: str | Path) -> Any:
    """Return Ultralytics' object for a checkpoint, an export or a YAML."""
    from ultralytics import RTDETR, YOLO
    from ultralytics.utils.downloads import GITHUB_ASSETS_NAMES

    if not (Path(model).exists() or is_untrained(model) or str(model) in GITHUB_ASSETS_NAMES):
        raise InputError(f"{model}: no such file")
    try:
        return (RTDETR if is_untrained(model) and "rtdetr" in Path(model).name else YOLO)(str(model))
    except Exception as error:  # unpickling and parsing raise errors of every kind
        raise InputError(f"{model} cannot be loaded: {error}") from error


def describe_model(model: Any) -> ModelInfo:
    """Describe a `YOLO` object."""
    network = model.model
    head_task, yaml = find_head_task(network), get_yaml(network)
    is_own = is_own_architecture(yaml) or bool(head_task) or ARCHITECTURE_KEY in read_export_metadata(network)
    defaults = read_recipe((yaml.get("yolo_ext") or {}).get("recipe"))
    return ModelInfo(
        task=head_task or find_task(upstream_task=model.task),
        is_own_architecture=is_own,
        has_own_head=bool(head_task),
        tiling=read_tiling_metadata(network),
        imgsz=model.overrides.get("imgsz") or _read_export_size(network) or defaults.get("imgsz"),
        defaults=defaults,
    )


def find_head_task(network: Any) -> Task | None:
    """Return the task whose own head ends a network, its YAML or the export at a path."""
    head_rows = (network if isinstance(network, dict) else get_yaml(network)).get("head")
    return find_task(own_head=head_rows[-1][2] if head_rows else read_export_metadata(network).get("head"))


def read_tiling_metadata(network: Any) -> TilingMetadata | None:
    """Of a network, or of the export at a path."""
    stored = get_yaml(network).get(MODEL_KEY) or json.loads(read_export_metadata(network).get(MODEL_KEY, "null"))
    return TilingMetadata.from_dict(stored) if stored else None


def get_yaml(network: Any) -> dict[str, Any]:
    """Return a network's description, which an export does not have."""
    return getattr(network, "yaml", None) or {}


def read_export_metadata(network: Any) -> dict[str, Any]:
    """Return the metadata of the export at a path. Anything else has none."""
    if not (isinstance(network, str | Path) and Path(network).exists()):
        return {}
    return _read_cached_metadata(str(network), Path(network).stat().st_mtime_ns)


def _read_export_size(network: Any) -> int | None:
    height_width = read_export_metadata(network).get("imgsz")
    return max(json.loads(str(height_width))) if height_width else None


@lru_cache(maxsize=16)
def _read_cached_metadata(path: str, _modification_time: int) -> dict[str, Any]:
    with compat.require_features():
        from ultralytics.nn.backends.base import BaseBackend

        return BaseBackend.read_metadata(path)
