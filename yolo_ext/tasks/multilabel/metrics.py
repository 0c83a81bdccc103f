"""Accuracy and F1 of binary attributes, without the unknown labels. Ultralytics reports only mAP, over all labels."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from yolo_ext.data.annotations import UNKNOWN
from yolo_ext.data.names import normalize_name
from yolo_ext.errors import InputError
from yolo_ext.metrics.table import Table, format_metrics

PROBABILITY_THRESHOLD = 0.5


def score_attributes(
    probabilities: np.ndarray, ground_truth: np.ndarray, names: Sequence[str], scale: float = 1
) -> dict[str, Any]:
    """Score two (images, attributes) arrays. Metrics are in [0, `scale`].

    Returns:
        The entry of results.json: the mean `accuracy` and `f1`, and under `each` the metrics and label counts by name.
        F1 is that of the label 1. A metric with a zero denominator is None, and is excluded from the mean.
    """
    by_name = {}
    for name, predictions, labels in zip(names, probabilities.T >= PROBABILITY_THRESHOLD, ground_truth.T, strict=True):
        known_count, positive_count = int((labels != UNKNOWN).sum()), int((labels == 1).sum())
        tp, fp = int((predictions & (labels == 1)).sum()), int((predictions & (labels == 0)).sum())
        fn = positive_count - tp
        by_name[name] = {
            "known": known_count,
            "positive": positive_count,
            "accuracy": scale * (known_count - fp - fn) / known_count if known_count else None,
            "f1": scale * 2 * tp / (2 * tp + fp + fn) if tp + fp + fn else None,
        }
    means = {key: _compute_mean([metrics[key] for metrics in by_name.values()]) for key in ("accuracy", "f1")}
    return means | {"each": by_name}


def compute_majority_labels(ground_truth: np.ndarray) -> np.ndarray:
    """Return the more frequent label of each attribute, as a probability of 0 or 1. A tie gives 0."""
    return np.asarray((ground_truth == 1).sum(0) > (ground_truth == 0).sum(0), float)


def match_attributes(model_names: Sequence[str], dataset_names: Sequence[str]) -> list[int]:
    """Return the index in `model_names` of each of `dataset_names`."""
    indices = {normalize_name(name): index for index, name in enumerate(model_names)}
    if missing_names := [name for name in dataset_names if normalize_name(name) not in indices]:
        raise InputError(
            f"The dataset has the attribute {missing_names[0]}, but the model predicts only {', '.join(model_names)}. "
            "Match the names with rename= or drop= of `yolo-ext prepare`."
        )
    return [indices[normalize_name(name)] for name in dataset_names]


def build_attribute_table(title: str, metrics_by_model: Mapping[str, Mapping[str, Any]]) -> Table:
    """Tabulate results of `score_attributes` in percent, with one row for each model and attribute."""
    rows = [
        [f"{model}, {name}".removeprefix(", "), *format_metrics(values, ("known", "positive", "accuracy", "f1"))]
        for model, metrics in metrics_by_model.items()
        for name, values in (*metrics["each"].items(), ("mean", metrics))
    ]
    return Table(title, ["", "Known", "Positive", "Accuracy", "F1"], rows)


def _compute_mean(values: Sequence[float | None]) -> float | None:
    defined_values = [value for value in values if value is not None]
    return float(np.mean(defined_values)) if defined_values else None
