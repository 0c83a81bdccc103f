"""The metrics of binary masks."""

import numpy as np
import pytest

from yolo_ext.tasks.semantic.metrics import count_pixels, score_masks


def compute_reference_metrics(prediction, ground_truth, pixel_count):
    """The definitions, on sets of pixel coordinates."""
    true_positives = len(prediction & ground_truth)
    return {
        "dice": 2 * true_positives / (len(prediction) + len(ground_truth)),
        "iou": true_positives / len(prediction | ground_truth),
        "precision": true_positives / len(prediction),
        "recall": true_positives / len(ground_truth),
        "accuracy": 1 - len(prediction ^ ground_truth) / pixel_count,
    }


@pytest.mark.parametrize("seed", range(5))
def test_metrics_match_the_set_definitions(seed):
    rng = np.random.default_rng(seed)
    mask_pairs = [rng.random((2, *rng.integers(8, 40, 2))) < rng.uniform(0.2, 0.8) for _ in range(4)]
    set_pairs = [[{(i, *yx) for yx in np.argwhere(mask)} for mask in pair] for i, pair in enumerate(mask_pairs)]
    sizes = [pair[0].size for pair in mask_pairs]
    per_image = [compute_reference_metrics(*pair, size) for pair, size in zip(set_pairs, sizes, strict=True)]
    pooled = compute_reference_metrics(*(set().union(*sets) for sets in zip(*set_pairs, strict=True)), sum(sizes))
    expected = {f"{key}_per_image": np.mean([metrics[key] for metrics in per_image]) for key in pooled}
    expected |= {f"{key}_pooled": value for key, value in pooled.items()}
    assert score_masks([count_pixels(*pair) for pair in mask_pairs]) == pytest.approx(expected)


def test_empty_masks_score_one_only_when_both_are_empty():
    empty, full = np.zeros((4, 4)), np.ones((4, 4))
    assert set(score_masks([count_pixels(empty, empty)]).values()) == {1.0}
    assert set(score_masks([count_pixels(empty, full), count_pixels(full, empty)]).values()) == {0.0}
