"""Wraps the modes of the `YOLO` object. A call that `routing` assigns to this package gets its `Config` and classes."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from copy import deepcopy
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from yolo_ext import compat
from yolo_ext.arguments import KEYS_BY_MODE
from yolo_ext.config import TILED_TRACKER, Config, resolve_export_size
from yolo_ext.errors import InputError
from yolo_ext.inference.models import describe_model, get_yaml
from yolo_ext.layers import is_own_architecture
from yolo_ext.plugin import routing
from yolo_ext.plugin.patching import wrap
from yolo_ext.recipes import read_recipe
from yolo_ext.registry import load_part
from yolo_ext.telemetry import suspend_telemetry
from yolo_ext.tiling.metadata import MODEL_KEY, TilingMetadata

# Ultralytics caches one predictor on the model, so choosing it and calling it must be one step.
_predict_locks: WeakKeyDictionary[Any, threading.RLock] = WeakKeyDictionary()


def patch_modes(engine: ModuleType) -> None:
    for mode, around in {"train": _train, "val": _val, "predict": _predict, "export": _export}.items():
        wrap(engine.Model, mode, around)
    for mode in ("benchmark", "tune"):
        wrap(engine.Model, mode, partial(_refuse_extensions, mode))


def find_default_data(yaml: Mapping[str, Any] | None, trained_on: str | None = None) -> str | None:
    """What a model of this package, or one trained on tiles, uses without `data=`: never coco8. None for any other."""
    if not yaml or not (is_own_architecture(yaml) or MODEL_KEY in yaml):
        return None
    from ultralytics.utils.checks import check_data_portable

    data = trained_on or (yaml.get("yolo_ext") or {}).get("data")
    if not check_data_portable(data):
        reason = f"The dataset that this model was trained on, {data}, is not here" if data else "data= is missing"
        raise InputError(f"{reason}. Pass data=OUT/data.yaml, made by:\n  yolo-ext prepare source=YOUR_FOLDER out=OUT")
    return str(data)


def _train(upstream: Callable[..., Any], self: Any, trainer: Any = None, *args: Any, **kwargs: Any) -> Any:
    from yolo_ext.gpu import report_unusable_gpu

    info, arguments = describe_model(self), read_recipe(kwargs.get("cfg")) | kwargs
    report_unusable_gpu(arguments.get("device"))
    resumed = _read_resumed_arguments(self, arguments.get("resume"))
    if resumed.get("tile") and "fast" not in resumed:  # Ultralytics' tiler started this run
        return upstream(self, trainer, *args, **kwargs)
    if resumed:  # Ultralytics keeps the run's own values, and says which overrides it ignores
        kept_values = {key: resumed.get(key) for key in KEYS_BY_MODE["train"] if key != "threads"}
        arguments = resumed | arguments | kept_values | {"tile_overlap": None}
    else:  # an argument wins over the tiling metadata, and that over the YAML's default recipe
        inherited_keys = ("tile", "tile_scale", "imgsz") if info.tiling else ()
        defaults = {key: self.overrides.get(key, value) for key, value in info.defaults.items()}
        kwargs |= {key: value for key, value in defaults.items() if key not in (*arguments, *inherited_keys)}
        arguments |= kwargs
    if not arguments.get("data") and (data := find_default_data(get_yaml(self.model), self.overrides.get("data"))):
        arguments["data"] = kwargs["data"] = data
    dataset_tiling = None if resumed else _read_dataset_tiling(arguments.get("data"))
    is_required = bool(dataset_tiling) and not arguments.get("tile")
    adapters = routing.select_adapters(self, info, "train", arguments, trainer, is_required)
    if adapters is None:
        return upstream(self, trainer, *args, **_drop_own_keys(kwargs))
    kwargs |= routing.resolve_data(info, arguments.get("data"))
    config = Config.resolve("train", arguments, info)
    if not resumed:
        kwargs |= config.list_training_arguments(arguments, info.tiling, dataset_tiling)
    with _serve("train", "val"):
        return upstream(self, trainer or load_part(adapters.trainer), *args, **kwargs)


def _val(upstream: Callable[..., Any], self: Any, validator: Any = None, *args: Any, **kwargs: Any) -> Any:
    info = describe_model(self)
    if kwargs.get("data") is None:
        yaml = get_yaml(self.model) or ({"yolo_ext": {}} if info.has_own_head else None)  # an export has no YAML
        if data := find_default_data(yaml, self.overrides.get("data")):
            kwargs["data"] = data
    adapters = routing.select_adapters(self, info, "val", kwargs, validator)
    if adapters is None:
        return upstream(self, validator, *args, **_drop_own_keys(kwargs))
    kwargs |= routing.resolve_data(info, kwargs.get("data"))
    config = Config.resolve("val", _add_overrides(self, kwargs), info)
    with _serve("val"):
        validator = partial(load_part(adapters.validator), config=config)
        return upstream(self, validator, *args, **_list_upstream_arguments(kwargs, config))


def _predict(
    upstream: Callable[..., Any],
    self: Any,
    source: Any = None,
    stream: bool = False,
    predictor: Any = None,
    *args: Any,
    **kwargs: Any,
) -> Any:
    info, is_tracking = describe_model(self), kwargs.get("mode") == "track"
    adapters = routing.select_adapters(self, info, "predict", kwargs, predictor)
    with _predict_locks.setdefault(self, threading.RLock()):
        if adapters is None:
            if type(self.predictor).__module__.startswith("yolo_ext."):
                self.predictor = None  # or Ultralytics would reuse it
            return upstream(self, source, stream, predictor, *args, **_drop_own_keys(kwargs))
        config = Config.resolve("track" if is_tracking else "predict", _add_overrides(self, kwargs), info)
        if is_tracking and config.tile and "tracker" not in self.overrides:
            kwargs.setdefault("tracker", TILED_TRACKER)
        with compat.require_features("predict", *["track"] * is_tracking):
            predictor = load_part(adapters.predictor).with_config(config.without_per_call_arguments())
            return upstream(self, source, stream, predictor, *args, **_list_upstream_arguments(kwargs, config))


def _export(upstream: Callable[..., Any], self: Any, *args: Any, **kwargs: Any) -> Any:
    routing.refuse_other_modes("export", kwargs)
    info = describe_model(self)
    if not (info.is_own_architecture or info.tiling) or not get_yaml(self.model):
        return upstream(self, *args, **kwargs)
    with _serve("export", "predict"):
        from yolo_ext.inference.exporting import build_export_metadata, check_export
        from yolo_ext.inference.locality import measure_locality

        is_local = measure_locality(deepcopy(self.model).eval())
        metadata = build_export_metadata(info, is_local)
        if imgsz := resolve_export_size(kwargs, info, is_local):
            kwargs["imgsz"] = imgsz
        self.callbacks["on_export_start"].append(add_metadata := lambda exporter: exporter.metadata.update(metadata))
        try:
            path = upstream(self, *args, **kwargs)
        finally:
            self.callbacks["on_export_start"].remove(add_metadata)
        if info.tiling:
            check_export(path, self.model, info, kwargs.get("device"))
        return path


def _refuse_extensions(mode: str, upstream: Callable[..., Any], self: Any, /, *args: Any, **kwargs: Any) -> Any:
    routing.refuse_other_modes(mode, kwargs)
    return upstream(self, *args, **kwargs)


@contextmanager
def _serve(*features: str) -> Iterator[None]:
    """The scope of one call that this package serves: Ultralytics is checked, and the host is restored afterwards."""
    from yolo_ext.resources import use_threads

    with compat.require_features(*features), suspend_telemetry(), use_threads(None):
        yield


def _add_overrides(model: Any, kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Add what a program has set in `model.overrides`. Its `imgsz` is the model's own."""
    return {key: value for key, value in model.overrides.items() if key not in ("imgsz", "tile")} | dict(kwargs)


def _list_upstream_arguments(kwargs: Mapping[str, Any], config: Config) -> dict[str, Any]:
    """The arguments for Ultralytics' inference loop, whose own tiler must stay off."""
    imgsz = list(config.imgsz) if isinstance(config.imgsz, tuple) else config.imgsz
    resolved: dict[str, Any] = {"tile": False, "imgsz": imgsz}
    if config.tile:
        resolved |= {"iou": config.iou, "max_det": config.max_det}
    return _drop_own_keys(kwargs) | resolved


def _drop_own_keys(kwargs: Mapping[str, Any]) -> dict[str, Any]:
    own_keys = routing.list_own_keys()
    return {key: value for key, value in kwargs.items() if key not in own_keys}


def _read_dataset_tiling(data: Any) -> TilingMetadata | None:
    from yolo_ext.data.dataset import read_dataset_tiling

    with suppress(InputError, OSError):  # Ultralytics reports a file that cannot be read
        return read_dataset_tiling(data) if isinstance(data, str | Path) else None
    return None


def _read_resumed_arguments(model: Any, resume: Any) -> dict[str, Any]:
    """The arguments of the run that `resume` continues, if it continues one."""
    checkpoint = model.ckpt or {}
    if isinstance(resume, str | Path) and Path(resume).is_file():
        from ultralytics.nn.tasks import torch_safe_load

        checkpoint = torch_safe_load(resume)[0]
    return dict(checkpoint["train_args"]) if resume and checkpoint.get("optimizer") else {}
