"""COCO's box score as pycocotools computes it, and precision and recall at the best confidence."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from yolo_ext.metrics.boxes import BoxMetrics, Truth
from yolo_ext.metrics.matching import Matcher, precision_envelope

THRESHOLDS = np.linspace(0.5, 0.95, 10)
RECALLS = np.linspace(0, 1, 101)
SIZES = {"small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, np.inf)}  # areas in the image's own pixels
LEAST_CAP = 1000
_CONFIDENCES = 1000  # how many are tried for the best F1


class Mistakes(NamedTuple):
    """One image's (k, 4) boxes at IoU 0.5 and the best confidence."""

    found: np.ndarray
    missed: np.ndarray
    false: np.ndarray


class _Outcome(NamedTuple):
    """What became of the detections when only the objects of one size count."""

    matches: np.ndarray  # (detections, thresholds)
    hits: np.ndarray
    false: np.ndarray
    counted: np.ndarray  # (truths,)


def score_coco(
    truths: Sequence[Truth], detections: Sequence[np.ndarray], names: Sequence[str], max_det: int | None = None
) -> dict[str, Any]:
    """Return COCO's metrics in percent: `AP`, `AP50`, `AP75`, `AR`... and the same under `classes` and `sizes`.

    Args:
        truths: The labels of each image, from `Truth.from_record` or `Truth.from_xyxy`.
        detections: For each image, (n, 6) left, top, width, height, score, class; see `boxes.from_xyxy`.
        names: The class names.
        max_det: The most detections of one class that count in an image. By default `detection_cap(truths)`.
    """
    return CocoScore(truths, detections, names, max_det).compute_metrics().to_dict()


def detection_cap(truths: Sequence[Truth]) -> int:
    """1000, or twice the objects of the most crowded image. COCO's own 100 would bound the recall in a car park."""
    return max(LEAST_CAP, 2 * max(len(truth.boxes) for truth in truths))


class CocoScore:
    """One set of detections, matched. The arguments are those of `score_coco`. A figure with no object is None."""

    def __init__(
        self, truths: Sequence[Truth], detections: Sequence[np.ndarray], names: Sequence[str], max_det: int | None
    ) -> None:
        self.names, self.max_det, self.images = names, max_det or detection_cap(truths), len(truths)
        self.matcher = Matcher(truths, detections)
        self.kept = self.matcher.rank < self.max_det
        self.ranked = [self.matcher.ranked(label, self.kept) for label in range(len(names))]
        self.outcome = self._outcome(-np.inf, np.inf)

    def compute_metrics(self) -> BoxMetrics:
        by_class = self._by_class(self.outcome)
        sizes = {size: _mean(self._by_class(self._outcome(*areas))) for size, areas in SIZES.items()}
        by_size = {f"{key}{size[0]}": values[key] for key in ("AP", "AR") for size, values in sizes.items()}
        classes = dict(zip(self.names, by_class, strict=True))
        return BoxMetrics("coco", _mean(by_class) | by_size, classes, sizes, self.confidence, self.max_det)

    def curves(self) -> dict[str, np.ndarray]:
        """For each class with objects, the precision at each of `RECALLS`, at IoU 0.5."""
        counts = self._counts(self.outcome)
        return {
            name: self._precision(self.outcome, i, counts[i])[:, 0] for i, name in enumerate(self.names) if counts[i]
        }

    def worst_images(self, count: int) -> dict[int, Mistakes]:
        """The images with the most misses and false alarms, the worst first."""
        matcher, shown = self.matcher, self.kept & (self.matcher.scores >= self.confidence)
        found, false = shown & self.outcome.hits[:, 0], shown & self.outcome.false[:, 0] & (matcher.classes >= 0)
        missed = self.outcome.counted.copy()
        missed[self.outcome.matches[found, 0]] = False
        faults = np.bincount(np.append(matcher.image[false], matcher.truth_image[missed]), minlength=self.images)
        return {
            image: Mistakes(
                matcher.found[found & (matcher.image == image), :4],
                matcher.truth.boxes[missed & (matcher.truth_image == image)],
                matcher.found[false & (matcher.image == image), :4],
            )
            for image in np.argsort(-faults, kind="stable")[:count].tolist()
            if faults[image]
        }

    @cached_property
    def confidence(self) -> float:
        """The one threshold for all classes that gives the best mean F1 at IoU 0.5."""
        scores = np.unique(self.matcher.scores[self.outcome.hits[:, 0]])[::-1]
        if not len(scores):
            return 0.0
        tried = scores[np.linspace(0, len(scores) - 1, min(len(scores), _CONFIDENCES)).round().astype(int)]
        f1, counts = np.zeros(len(tried)), self._counts(self.outcome)
        for label in np.flatnonzero(counts).tolist():
            hits, false = self._tally(self.outcome, label, tried)
            f1 += 2 * hits / (hits + false + counts[label])
        return float(tried[f1.argmax()])

    def _outcome(self, least: float, most: float) -> _Outcome:
        truth, found = self.matcher.truth, self.matcher.found
        areas, found_areas = truth.boxes[:, 2:].prod(1), found[:, 2:4].prod(1)
        counted = ~truth.crowd & (least <= areas) & (areas <= most)
        matches = self.matcher.match(THRESHOLDS, self.kept, ~counted)
        false = (matches < 0) & ((least <= found_areas) & (found_areas <= most))[:, None]
        return _Outcome(matches, np.append(counted, False)[matches], false, counted)

    def _counts(self, outcome: _Outcome) -> np.ndarray:
        return np.bincount(self.matcher.truth.classes[outcome.counted], minlength=len(self.names))

    def _by_class(self, outcome: _Outcome) -> list[dict[str, Any]]:
        return [self._figures(outcome, label, count) for label, count in enumerate(self._counts(outcome).tolist())]

    def _figures(self, outcome: _Outcome, label: int, count: int) -> dict[str, Any]:
        rows, divisor = self.ranked[label], max(count, 1)
        areas, recalled = self._precision(outcome, label, divisor).mean(0), outcome.hits[rows].mean(1) / divisor
        (hits,), (false,) = self._tally(outcome, label, np.array([self.confidence]))
        figures = {
            "AP": areas.mean(),
            "AP50": areas[0],
            "AP75": areas[5],
            **{f"AR{cap}": recalled[self.matcher.rank[rows] < cap].sum() for cap in (1, 10, 100)},
            "AR": recalled.sum(),
            "precision": hits / max(hits + false, 1),
            "recall": hits / divisor,
        }
        return {"objects": count} | {key: 100 * float(value) if count else None for key, value in figures.items()}

    def _precision(self, outcome: _Outcome, label: int, count: int) -> np.ndarray:
        """(recalls, thresholds)."""
        hits = outcome.hits[self.ranked[label]]
        envelope = np.pad(precision_envelope(hits, outcome.false[self.ranked[label]]), ((0, 1), (0, 0)))
        rows = np.transpose([np.searchsorted(recall, RECALLS) for recall in hits.cumsum(0).T / count])
        return np.take_along_axis(envelope, rows, 0)

    def _tally(self, outcome: _Outcome, label: int, confidences: np.ndarray) -> list[np.ndarray]:
        """The hits and the false alarms at IoU 0.5 that reach each confidence."""
        rows = self.ranked[label]
        reached = np.searchsorted(-self.matcher.scores[rows], -confidences, "right")
        return [np.append(0, flags[rows, 0].cumsum())[reached] for flags in (outcome.hits, outcome.false)]


def _mean(by_class: list[dict[str, Any]]) -> dict[str, Any]:
    present = [figures for figures in by_class if figures["objects"]]
    means = {key: float(np.mean([figures[key] for figures in present])) if present else None for key in by_class[0]}
    return means | {"objects": sum(figures["objects"] for figures in present)}
