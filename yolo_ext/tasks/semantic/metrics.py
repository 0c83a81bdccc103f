"""Dice, IoU, precision, recall and accuracy of binary masks, averaged per image and pooled over pixels."""

from collections.abc import Mapping, Sequence

import numpy as np

from yolo_ext.metrics.table import Table, format_metric

_METRIC_LABELS = {"dice": "Dice", "iou": "IoU", "precision": "Precision", "recall": "Recall", "accuracy": "Accuracy"}
_AVERAGE_LABELS = {"per_image": "averaged per image", "pooled": "pooled over pixels"}
METRIC_KEYS = [f"{metric}_{average}" for average in _AVERAGE_LABELS for metric in _METRIC_LABELS]


def count_pixels(prediction: np.ndarray, ground_truth: np.ndarray) -> np.ndarray:
    """Return the pixel counts (TP, FP, FN, TN) of two masks. Every nonzero value is foreground."""
    tp = np.count_nonzero(np.logical_and(prediction, ground_truth))
    fp, fn = np.count_nonzero(prediction) - tp, np.count_nonzero(ground_truth) - tp
    return np.array([tp, fp, fn, ground_truth.size - tp - fp - fn], np.int64)


def score_masks(pixel_counts: Sequence[np.ndarray]) -> dict[str, float]:
    """Return the `METRIC_KEYS` in [0, 1], from `count_pixels` of each image.

    An empty mask that is predicted empty scores 1 in every metric. Any other ratio with a zero denominator is 0.
    """
    counts = np.asarray(pixel_counts, float)
    values = [*_compute_metrics(counts).mean(1), *_compute_metrics(counts.sum(0, keepdims=True))[:, 0]]
    return dict(zip(METRIC_KEYS, map(float, values), strict=True))


def build_mask_table(title: str, metrics_by_model: Mapping[str, Mapping[str, float]]) -> Table:
    """Tabulate results of `score_masks` in percent, with one row for each model and average."""
    rows = [
        [f"{model}, {label}".removeprefix(", "), *(format_metric(values[f"{key}_{average}"]) for key in _METRIC_LABELS)]
        for model, values in metrics_by_model.items()
        for average, label in _AVERAGE_LABELS.items()
    ]
    return Table(title, ["", *_METRIC_LABELS.values()], rows)


def _compute_metrics(counts: np.ndarray) -> np.ndarray:
    """Convert (N, 4) pixel counts to (5, N) metrics, in the order of `_METRIC_LABELS`."""
    tp, fp, fn, tn = counts.T
    numerators = np.array([2 * tp, tp, tp, tp, tp + tn])
    denominators = np.array([2 * tp + fp + fn, tp + fp + fn, tp + fp, tp + fn, counts.sum(1)])
    return np.where(fp + fn == 0, 1.0, numerators / np.maximum(denominators, 1))
