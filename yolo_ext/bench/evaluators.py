"""Reaches the code of each task through the task registry."""

from typing import Any

from yolo_ext.errors import InputError
from yolo_ext.inference.models import describe_model, load_model
from yolo_ext.registry import TASKS, Task, find_task, load_part
from yolo_ext.tasks.common.evaluation import Evaluator


def list_evaluator_classes() -> list[type[Evaluator]]:
    return [load_part(task.metrics) for task in TASKS]


def find_dataset_task(label_kind: str) -> Task:
    if task := find_task(label_kind=label_kind):
        return task
    raise InputError(f"No task has labels of the kind {label_kind!r}.")


def load_scorable_model(source: str, dataset_task: Task | None) -> tuple[Any, Task]:
    """Return the `YOLO` object and its task, which must be `dataset_task` unless that is None."""
    model = load_model(source)
    info = describe_model(model)
    if info.task and info.task.select_adapters(False, info.has_own_head) and dataset_task in (None, info.task):
        return model, info.task
    kinds = ", ".join(task.label_kind for task in TASKS)
    reason = f"the data has {dataset_task.label_kind}" if dataset_task else f"only models of {kinds} can be scored"
    raise InputError(f"{source} is a model of task={model.task}, and {reason}.")
