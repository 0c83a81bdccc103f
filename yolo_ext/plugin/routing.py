"""Decides whether a call on the `YOLO` object is Ultralytics' or this package's, and which classes serve it."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from yolo_ext.arguments import KEYS, KEYS_BY_MODE, is_tiled
from yolo_ext.errors import InputError
from yolo_ext.registry import TASKS, Adapters, find_task

TYPE_CHECKING = False
if TYPE_CHECKING:
    from yolo_ext.config import ModelInfo

_TILED_CLASSES = {"train": {"YOLO"}, "val": {"YOLO", "RTDETR"}, "predict": {"YOLO", "RTDETR", "YOLOWorld", "YOLOE"}}


def list_own_keys() -> list[str]:
    """The arguments that only this package defines. One that a later Ultralytics adopts stops being among them."""
    from ultralytics.utils import DEFAULT_CFG_DICT

    return [key for key in KEYS if key not in DEFAULT_CFG_DICT]


def find_extensions(arguments: Mapping[str, Any]) -> list[str]:
    """The keys of `arguments` that Ultralytics would reject: this package's own, and `tile` as `auto` or `WxH`."""
    keys = [key for key in list_own_keys() if arguments.get(key) is not None]
    return ["tile", *keys] if isinstance(arguments.get("tile"), str) else keys


def is_own_trainer(cls: Any) -> bool:
    return any(base.__module__ == "yolo_ext.tasks.common.trainer" for base in getattr(cls, "__mro__", ()))


def select_adapters(
    model: Any, info: ModelInfo, mode: str, arguments: Mapping[str, Any], custom_class: Any, is_required: bool = False
) -> Adapters | None:
    """Return the classes with which this package serves a call, or None if the call is Ultralytics'.

    Args:
        model: The `YOLO` object.
        info: Its description.
        mode: "train", "val" or "predict".
        arguments: The arguments of the call, with those of its recipe.
        custom_class: The trainer, validator or predictor class that the caller passed, if any.
        is_required: Whether something other than the model and the arguments needs this package.
    """
    extensions, is_own_class = find_extensions(arguments), is_own_trainer(custom_class)
    uses_muon = str(arguments.get("optimizer")).lower() == "muon"
    if not (extensions or info.is_own_architecture or info.tiling or uses_muon or is_own_class or is_required):
        return None
    refuse_other_modes(mode, arguments)
    inherits_tiling = bool(info.tiling) and not arguments.get("embed")
    tiled = is_tiled(arguments["tile"]) if "tile" in arguments else inherits_tiling
    is_custom = custom_class is not None and not is_own_class
    model_classes = _TILED_CLASSES[mode] if tiled else {"YOLO"}
    adapters = info.task and info.task.select_adapters(tiled, info.has_own_head)
    if adapters and not is_custom and any(cls.__name__ in model_classes for cls in type(model).__mro__):
        return adapters
    if keys := [key for key in extensions if arguments[key]] + ["tile"] * (tiled and info.has_own_head):
        subject = "a class of your own" if is_custom else f"{type(model).__name__} models of task={model.task}"
        served = ", ".join(task.example_model for task in TASKS if task.tiled_adapters or not tiled)
        hint = " For Ultralytics' own tiling, pass only a size, such as tile=640." * (tiled and not info.has_own_head)
        raise InputError(f"{keys[0]}={arguments[keys[0]]} in {mode} serves models like {served}, not {subject}.{hint}")
    return None


def refuse_other_modes(mode: str, arguments: Mapping[str, Any]) -> None:
    for key in find_extensions(arguments):
        if key not in KEYS_BY_MODE.get(mode, ()):
            modes = ", ".join(name for name, keys in KEYS_BY_MODE.items() if key in keys)
            raise InputError(
                f"{key}={arguments[key]} does not apply to {mode}, only to "
                f"{modes.replace('predict', 'predict and track')}."
            )


def resolve_data(info: ModelInfo, data: Any) -> dict[str, str]:
    """Check `data=`. Return its replacement, if it is a prepared dataset's directory that needs one.

    Raises:
        InputError: The dataset's labels are of another kind than the model learns.
    """
    from yolo_ext.data.dataset import get_yaml_path, read_label_kind

    data_task, task = None, info.task
    with suppress(InputError, OSError):  # Ultralytics reports a file that cannot be read
        data_task = find_task(label_kind=read_label_kind(data)) if isinstance(data, str | Path) else None
    if task and task.needs_prepared_dataset and not data_task and Path(str(data)).exists():
        raise InputError(f"{data} is not a prepared dataset of {task.label_kind}. `yolo-ext prepare` makes one.")
    if task and data_task and data_task is not task:
        raise InputError(
            f"The labels of {data} are {data_task.label_kind}, but this model needs {task.label_kind}. "
            f"Pass another data=, or a model for {data_task.label_kind}, such as model={data_task.example_model}."
        )
    # For a classifier, Ultralytics reads a directory as one subdirectory for each class.
    return {"data": str(get_yaml_path(data))} if data_task and data_task.needs_prepared_dataset else {}
