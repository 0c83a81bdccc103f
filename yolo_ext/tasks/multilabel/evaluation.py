"""Scores a model's attributes, and the majority-class baseline."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from tqdm import tqdm

from yolo_ext.metrics.reference import EvaluationDataset
from yolo_ext.metrics.table import Table, format_metrics
from yolo_ext.tasks.common.evaluation import Column, Evaluation, Evaluator
from yolo_ext.tasks.common.model_runner import ModelRunner
from yolo_ext.tasks.multilabel.labels import read_attributes
from yolo_ext.tasks.multilabel.metrics import (
    build_attribute_table,
    compute_majority_labels,
    match_attributes,
    score_attributes,
)

_NOTE = "Accuracy is in percent, as means over the attributes. Unknown labels are excluded."


class AttributeEvaluator(Evaluator):
    metric_keys = ("attributes",)
    columns = (
        Column("Mean accuracy", "attributes.accuracy", note=_NOTE, is_charted=True),
        Column("Mean F1", "attributes.f1", is_charted=True),
    )
    paper_metrics: ClassVar = {"accuracy": "mean accuracy", "f1": "mean F1"}
    has_baseline = True

    def evaluate_model(self, runner: ModelRunner, name: str) -> Evaluation:
        indices = match_attributes(list(runner.names.values()), self.dataset.names)
        results = runner.detect(tqdm(self.dataset.images, name, unit="image", disable=None, leave=False))
        probabilities = np.array([result.probs.data.cpu().numpy()[indices] for result in results])
        return Evaluation({"attributes": self._score_probabilities(probabilities)})

    def evaluate_baseline(self, training_split: EvaluationDataset) -> Mapping[str, Any]:
        majority = compute_majority_labels(_read_ground_truth(training_split))
        return self._score_probabilities(np.tile(majority, (len(self.dataset.images), 1)))

    @staticmethod
    def describe_baseline(metrics: Mapping[str, Any]) -> str:
        accuracy, f1 = format_metrics(metrics, ("accuracy", "f1"))
        return f"Always predicting the training split's majority class has mean accuracy {accuracy} and F1 {f1}."

    @staticmethod
    def build_tables(evaluations: Mapping[str, Evaluation]) -> list[Table]:
        metrics = {name: evaluation.metrics["attributes"] for name, evaluation in evaluations.items()}
        return [build_attribute_table("By attribute", metrics)]

    def _score_probabilities(self, probabilities: np.ndarray) -> dict[str, Any]:
        return score_attributes(probabilities, _read_ground_truth(self.dataset), self.dataset.names, 100)


def _read_ground_truth(dataset: EvaluationDataset) -> np.ndarray:
    return np.array([read_attributes(image, len(dataset.names)) for image in dataset.images])
