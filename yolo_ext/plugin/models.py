"""Gives Ultralytics' model classes this package's losses, tasks, scales and weight transfer, where they apply."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from yolo_ext import packaged
from yolo_ext.layers import is_own_architecture
from yolo_ext.plugin.patching import wrap
from yolo_ext.registry import TASKS, load_part


def patch_models(tasks: ModuleType) -> None:
    wrap(tasks, "guess_model_task", _guess_task)  # first, since loading a model needs these two
    wrap(tasks, "guess_model_scale", _guess_scale)
    wrap(tasks.DetectionModel, "init_criterion", _init_criterion)
    wrap(tasks.DetectionModel, "load", _load)
    for task in TASKS:
        if task.own_head_loss:
            wrap(getattr(tasks, task.upstream_model), "init_criterion", _init_head_criterion)


def _guess_scale(upstream: Callable[..., str], model_path: Any, *args: Any, **kwargs: Any) -> str:
    return upstream(model_path, *args, **kwargs) or packaged.scale_of(Path(model_path).name) or ""


def _guess_task(upstream: Callable[..., str], model: Any, *args: Any, **kwargs: Any) -> str:
    from yolo_ext.inference.models import find_head_task

    task = find_head_task(model) if isinstance(model, dict) else None
    return task.upstream_task if task else upstream(model, *args, **kwargs)


def _init_head_criterion(upstream: Callable[..., Any], model: Any, *args: Any, **kwargs: Any) -> Any:
    from yolo_ext.inference.models import find_head_task

    task = find_head_task(model)
    return load_part(task.own_head_loss)(model) if task and task.own_head_loss else upstream(model, *args, **kwargs)


def _init_criterion(upstream: Callable[..., Any], model: Any, *args: Any, **kwargs: Any) -> Any:
    fast = getattr(model.args, "fast", None)
    device = next(model.parameters()).device  # `model.stride` stays on the CPU
    if not (is_own_architecture(model.yaml) if fast is None else fast) or device.type not in ("cpu", "cuda"):
        return upstream(model, *args, **kwargs)
    from yolo_ext.training.loss_check import choose_criterion

    return choose_criterion(model, partial(upstream, model, *args, **kwargs))


def _load(upstream: Callable[..., Any], model: Any, weights: Any, verbose: bool = True, **kwargs: Any) -> None:
    source = (weights.get("ema") or weights["model"]) if isinstance(weights, dict) else weights
    source_yaml = getattr(source, "yaml", None)
    is_own = is_own_architecture(model.yaml) or is_own_architecture(source_yaml)
    if (
        not is_own
        or not source_yaml
        or all(source_yaml.get(k) == model.yaml.get(k) for k in ("backbone", "head", "scale"))
    ):
        return upstream(model, weights, verbose, **kwargs)
    from yolo_ext.training.transfer import transfer

    transfer(model, source, verbose)
