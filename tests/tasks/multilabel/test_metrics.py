"""The metrics of binary attributes."""

import numpy as np
import pytest

from yolo_ext.errors import InputError
from yolo_ext.tasks.multilabel.metrics import compute_majority_labels, match_attributes, score_attributes


def test_unknown_labels_are_excluded():
    ground_truth = np.array([[1, 0, -1], [1, 0, -1], [0, -1, -1], [-1, 0, -1], [0, 0, -1]])
    probabilities = np.array([[0.9, 0.1, 0.9], [0.2, 0.1, 0.9], [0.7, 0.9, 0.1], [0.9, 0.4, 0.1], [0.1, 0.0, 0.1]])
    metrics = score_attributes(probabilities, ground_truth, "abc")
    by_attribute = [(values["accuracy"], values["f1"]) for values in metrics["each"].values()]
    assert by_attribute == [(0.5, 0.5), (1.0, None), (None, None)]
    assert (metrics["accuracy"], metrics["f1"]) == (0.75, 0.5)
    assert compute_majority_labels(np.array([[1, 0], [-1, 1], [-1, 0]])).tolist() == [1, 0]


def test_attributes_are_matched_by_name():
    assert match_attributes(["Shape", "margin", "halo"], ["margin", "shape"]) == [1, 0]
    with pytest.raises(InputError, match="direction"):
        match_attributes(["shape"], ["direction"])
