"""Averages the detections of several scale levels of one image.

A model detects most objects at several scales, and makes different errors at each.
"""

from collections.abc import Sequence

import numpy as np

from yolo_ext.tiling import policy
from yolo_ext.tiling.merging import find_candidate_pairs, find_suppressors


def fuse_scales(
    levels: Sequence[np.ndarray], scales: Sequence[float], max_length: float, agnostic: bool = False
) -> np.ndarray:
    """Return one box for each object. Its score is the levels' weighted mean, with 0 for a level that missed it.

    Args:
        levels: For each level, (N, 6) rows of xyxy in image pixels, score and class, with one row for each object.
        scales: Network pixels per image pixel at each level.
        max_length: The longest box, in network pixels, that the model detects reliably, or infinity.
        agnostic: Whether boxes of different classes can be one object.

    Returns:
        (K, 6) float32 rows, by descending score.
    """
    rows, level_indices = np.concatenate(levels), np.repeat(np.arange(len(levels)), [len(level) for level in levels])
    weights = _compute_scale_weights(rows, scales, max_length)[np.arange(len(rows)), level_indices] * rows[:, 4]
    order = np.argsort(-rows[:, 4], kind="stable")
    order = order[weights[order] > 0]
    rows, level_indices, weights = rows[order], level_indices[order], weights[order]
    pairs = find_candidate_pairs(rows[:, :4], level_indices, None if agnostic else rows[:, 5])
    keep_indices, clusters = np.unique(find_suppressors(*pairs, rows[:, :4]), return_inverse=True)

    fused = rows[keep_indices].astype(np.float32)
    for column in range(4):
        fused[:, column] = np.bincount(clusters, weights * rows[:, column]) / np.bincount(clusters, weights)
    scores, scale_weights = np.zeros((len(fused), len(levels))), _compute_scale_weights(fused, scales, max_length)
    np.maximum.at(scores, (clusters, level_indices), rows[:, 4])
    fused[:, 4] = (scores * scale_weights).sum(1) / scale_weights.sum(1)
    return fused[np.argsort(-fused[:, 4], kind="stable")]


def _compute_scale_weights(boxes: np.ndarray, scales: Sequence[float], max_length: float) -> np.ndarray:
    """Return (N, len(scales)) weights in [0, 1]. No box is too short for the finest or too long for the coarsest."""
    lengths = np.outer((boxes[:, 2:4] - boxes[:, :2]).max(1), scales)
    rising = np.interp(lengths, policy.FUSION_SHORT_LENGTHS, (0, 1))
    falling = np.interp(lengths / max_length, policy.FUSION_LONG_FRACTIONS, (1, 0))
    rising[:, np.equal(scales, max(scales))] = falling[:, np.equal(scales, min(scales))] = 1
    return np.asarray(np.minimum(rising, falling))
