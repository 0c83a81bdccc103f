"""The interface through which `yolo-ext benchmark` runs and scores a model of any task."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from yolo_ext.metrics.reference import EvaluationDataset
from yolo_ext.metrics.table import Table
from yolo_ext.tasks.common.model_runner import ModelRunner, PredictorRunner


class Column(NamedTuple):
    """A column of the summary table."""

    heading: str
    path: str  # of its value in a row of results.json: "key" or "section.key"
    digits: int = 2
    unit: float = 1
    note: str | None = None  # shown under a table that has this column
    is_charted: bool = False  # against the frame rate


class ErrorImage(NamedTuple):
    """An image with a model's errors drawn on it."""

    name: str
    uri: str
    counts: list[tuple[str, str, int]]  # the label, the CSS color and the count of each outcome


@dataclass(frozen=True)
class Evaluation:
    """The accuracy of one model, in percent."""

    metrics: Mapping[str, Any] = field(default_factory=dict)  # JSON data, by `Evaluator.metric_keys`
    notes: list[str] = field(default_factory=list)
    pr_curves: Mapping[str, np.ndarray] = field(default_factory=dict)  # by class: precision at even steps of recall
    error_images: list[ErrorImage] = field(default_factory=list)


class Evaluator:
    """Scores models on `dataset`. Each row of the task registry names a subclass as its `metrics`."""

    metric_keys: ClassVar[tuple[str, ...]]  # the keys that it fills in a row of results.json
    columns: ClassVar[tuple[Column, ...]]
    paper_metrics: ClassVar[Mapping[str, str]]  # the heading of each key that a study may quote from a paper
    untrained_note: ClassVar[str] = "Untrained: speed only."
    reads_results: ClassVar[bool] = False  # whether it implements `evaluate_results`
    has_baseline: ClassVar[bool] = False  # whether it implements `evaluate_baseline` and `describe_baseline`

    def __init__(self, dataset: EvaluationDataset) -> None:
        self.dataset = dataset

    @staticmethod
    def load_runner(model: Any, arguments: Mapping[str, Any]) -> ModelRunner:
        """Prepare a `YOLO` object of this task for inference, with the `arguments` of `Config.resolve`."""
        return PredictorRunner(model, arguments)

    def get_default_max_det(self) -> int | None:
        """Return the `max_det` that the dataset needs, if it needs one."""
        return None

    def evaluate_model(self, runner: ModelRunner, name: str) -> Evaluation:
        """Run a model on every image. `name` labels the progress bar and the messages."""
        raise NotImplementedError

    def evaluate_results(
        self, path: Path, max_det: int | None, annotations: str | Path | None, first_class: int | None
    ) -> Evaluation:
        """Score another tool's predictions. The arguments are those of `yolo-ext score`."""
        raise NotImplementedError

    def evaluate_baseline(self, training_split: EvaluationDataset) -> Mapping[str, Any]:
        """Return, as JSON data, the metrics of a constant prediction that is derived from `training_split`."""
        raise NotImplementedError

    @staticmethod
    def describe_baseline(metrics: Mapping[str, Any]) -> str:
        raise NotImplementedError

    @staticmethod
    def build_tables(evaluations: Mapping[str, Evaluation]) -> list[Table]:
        """Return the detailed tables for one or more evaluations, given by model name."""
        raise NotImplementedError
