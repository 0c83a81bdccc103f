"""The official VisDrone2019-DET score, as the authors' toolkit (1.0.4) computes it. docs/score.md lists the rules."""

from collections.abc import Sequence

import numpy as np

from yolo_ext.data.readers.visdrone import NAMES
from yolo_ext.metrics.boxes import BoxMetrics, Truth
from yolo_ext.metrics.matching import Matcher, precision_envelope

CAPS = (1, 10, 100, 500)
KEYS = ("AP", "AP50", "AP75", *(f"AR{cap}" for cap in CAPS))
# MATLAB fills 0.5:0.05:0.95 from both ends, which settles the last bit of each value.
THRESHOLDS = np.concatenate([0.5 + 0.05 * np.arange(5), 0.95 - 0.05 * np.arange(5)[::-1]])


def score_visdrone(
    annotations: Sequence[np.ndarray], detections: Sequence[np.ndarray], sizes_wh: Sequence[tuple[int, int]]
) -> BoxMetrics:
    """Return `KEYS` in percent, overall and for each class.

    Args:
        annotations: For each image, in order of name, its file's rows: left, top, width, height, score, category.
        detections: For each image, (n, 6) rows in file order, with classes numbered as in `NAMES`.
        sizes_wh: The size of each image.
    """
    truths, kept = zip(*map(_outside_ignored, annotations, detections, sizes_wh, strict=False), strict=True)
    matcher = Matcher(truths, kept)
    objects = [matcher.truth.classes == label for label in range(len(NAMES))]
    weights = [len(np.unique(matcher.truth_image[members])) for members in objects]
    figures = np.zeros((len(NAMES), len(KEYS)))
    for column, cap in enumerate(CAPS, KEYS.index("AR1")):
        matches = matcher.match(THRESHOLDS, matcher.row < cap, matcher.truth.crowd)
        for label in np.flatnonzero(weights).tolist():
            taken, count = matches[matcher.ranked(label, matcher.row < cap)], objects[label].sum()
            hits = (taken >= 0) & ~matcher.truth.crowd[taken]
            figures[label, column] = hits.sum(0).mean() / count
            if cap == CAPS[-1]:
                areas = (precision_envelope(hits, taken < 0) * hits).sum(0) / count
                figures[label, :3] = areas.mean(), areas[0], areas[5]
    classes = {
        name: {"images": weight, "objects": int(members.sum()), **_percent(row if weight else None)}
        for name, weight, members, row in zip(NAMES, weights, objects, figures, strict=True)
    }
    overall = np.average(figures, 0, weights) if any(weights) else None
    return BoxMetrics("visdrone", _percent(overall), classes)


def _percent(figures: np.ndarray | None) -> dict[str, float | None]:
    return dict.fromkeys(KEYS) if figures is None else dict(zip(KEYS, (100 * figures).tolist(), strict=True))


def _outside_ignored(annotation: np.ndarray, found: np.ndarray, size_wh: tuple[int, int]) -> tuple[Truth, np.ndarray]:
    regions, objects = annotation[annotation[:, 5] == 0, :4], annotation[annotation[:, 5] != 0]
    if len(regions):
        dropped = _half_covered(np.concatenate([objects[:, :4], found[:, :4]]), regions, size_wh)
        objects, found = objects[~dropped[: len(objects)]], found[~dropped[len(objects) :]]
    return Truth(objects[:, :4], objects[:, 5].astype(np.int64) - 1, objects[:, 4] == 0), found[: CAPS[-1]]


def _half_covered(boxes: np.ndarray, regions: np.ndarray, size_wh: tuple[int, int]) -> np.ndarray:
    """The toolkit sums a pixel mask. The grid of the regions' edges gives the same sums from a few cells."""
    regions, boxes = np.maximum(regions, 1), np.maximum(np.floor(boxes + 0.5), 1)
    starts, ends = np.minimum(regions[:, :2] - 1, size_wh), np.minimum(regions[:, :2] + regions[:, 2:], size_wh)
    corners = np.minimum(boxes[:, :2], size_wh)
    inside, shared = [], []
    for axis in (0, 1):
        edges = np.unique([starts[:, axis], ends[:, axis]])
        inside.append((starts[:, axis, None] <= edges[:-1]) & (edges[1:] <= ends[:, axis, None]))  # (regions, cells)
        low = corners[:, axis, None]
        shared.append(np.diff(edges.clip(low, low + boxes[:, axis + 2, None])))  # (boxes, cells)
    covered = (shared[0] @ (inside[0].T @ inside[1]) * shared[1]).sum(1)
    return np.asarray(2 * covered >= boxes[:, 2] * boxes[:, 3])
