"""Greedy matching of detections to truths, for a whole data set and every IoU threshold at once."""

from collections.abc import Iterator, Sequence

import numpy as np

from yolo_ext.metrics.boxes import EVERY_CLASS, UNSCORED, Truth

_TRUTHS_AT_ONCE = 2048  # bounds the memory that a very crowded image takes


class Matcher:
    """Holds all images' detections and truths end to end, and the pairs among them that overlap by half or more."""

    def __init__(self, truths: Sequence[Truth], detections: Sequence[np.ndarray]) -> None:
        self.truth = Truth(*map(np.concatenate, zip(*truths, strict=True)))
        self.found = np.concatenate(detections)
        self.scores, self.classes = self.found[:, 4], self.found[:, 5].astype(np.int64)
        self.truth_image, truth_starts = _layout(np.array([len(truth.boxes) for truth in truths]))
        self.image, starts = _layout(np.array([len(rows) for rows in detections]))
        self.row = np.arange(len(self.found)) - starts[self.image]
        self.by_score = np.argsort(-self.scores, kind="stable")
        self._group = self.image * (self.classes.max(initial=0) + 2) + self.classes
        self.rank = self._ranks(self.by_score)  # by falling score within the image and class
        pairs = [
            (row + start, column + truth_start, iou)
            for truth, rows, start, truth_start in zip(truths, detections, starts, truth_starts, strict=True)
            for row, column, iou in _overlapping(rows, truth)
        ]
        self._pairs = tuple(map(np.concatenate, zip(*pairs, strict=True)))

    def match(self, thresholds: np.ndarray, kept: np.ndarray, last_resort: np.ndarray) -> np.ndarray:
        """Return the truth that each detection takes at each threshold, or -1: (detections, thresholds).

        By falling score, a detection takes the free truth of highest IoU, and of equals the later one. A crowd is
        always free. The n-th detections of all images and classes choose together, since they cannot compete.

        Args:
            thresholds: IoUs from 0.5 up.
            kept: Which detections take part.
            last_resort: Which truths are taken only when no other is in reach.
        """
        row, column, iou = (values[kept[self._pairs[0]]] for values in self._pairs)
        turn = self._ranks(self.by_score[np.isin(self.by_score, row)])[row]
        order = np.lexsort((column, iou, ~last_resort[column], row, turn))  # a detection's favourite comes last
        matches = np.full((len(self.found), len(thresholds)), -1, np.int32)
        free = np.ones((len(self.truth.boxes), len(thresholds)), bool)
        for pairs in np.split(order, np.flatnonzero(np.diff(turn[order])) + 1) if len(order) else []:
            in_reach = (iou[pairs, None] >= thresholds) & free[column[pairs]]
            firsts = np.flatnonzero(np.diff(row[pairs], prepend=-1))
            best = np.maximum.reduceat(np.where(in_reach, np.arange(len(pairs))[:, None], -1), firsts)
            chooser, level = np.nonzero(best >= 0)
            chosen = pairs[best[chooser, level]]
            matches[row[chosen], level] = column[chosen]
            free[column[chosen], level] = self.truth.crowd[column[chosen]]
        return matches

    def ranked(self, label: int, kept: np.ndarray) -> np.ndarray:
        """The kept detections of a class by falling score; equal scores stay in the order of image, then row."""
        return self.by_score[(kept & (self.classes == label))[self.by_score]]

    def _ranks(self, ordered: np.ndarray) -> np.ndarray:
        """For each detection, how many of its image and class come before it in `ordered`."""
        grouped = ordered[np.argsort(self._group[ordered], kind="stable")]
        groups, ranks = self._group[grouped], np.zeros(len(self.found), np.int64)
        ranks[grouped] = np.arange(len(grouped)) - np.searchsorted(groups, groups)
        return ranks


def precision_envelope(hits: np.ndarray, false: np.ndarray) -> np.ndarray:
    """The best precision at each row or a later one, from (detections, thresholds) flags in order of falling score."""
    precision = hits.cumsum(0) / np.maximum((hits | false).cumsum(0), 1)
    return np.maximum.accumulate(precision[::-1])[::-1]


def _layout(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For runs of these lengths laid end to end: the run of each element, and where each run starts."""
    return np.repeat(np.arange(len(counts)), counts), counts.cumsum() - counts


def _overlapping(found: np.ndarray, truth: Truth) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """One image's pairs with an IoU of 0.5 or more. In each, the detection's centre lies inside the truth."""
    centres = found[:, :2] + found[:, 2:4] / 2
    across = np.argsort(centres[:, 0])
    low, high = truth.boxes[:, :2] - 1e-6, truth.boxes[:, :2] + truth.boxes[:, 2:] + 1e-6
    first, last = np.searchsorted(centres[across, 0], [low[:, 0], high[:, 0]])
    for start in range(0, max(1, len(first)), _TRUTHS_AT_ONCE):
        run, run_starts = _layout((last - first)[start : start + _TRUTHS_AT_ONCE].clip(0))
        column = run + start
        row = across[first[column] + np.arange(len(run)) - run_starts[run]]
        label, wanted, down = found[row, 5], truth.classes[column], centres[row, 1]
        near = (label != UNSCORED) & ((label == wanted) | (wanted == EVERY_CLASS))
        near &= (low[column, 1] <= down) & (down <= high[column, 1])
        row, column = row[near], column[near]
        iou = _iou(found[row, :4], truth.boxes[column], truth.crowd[column])
        yield row[iou >= 0.5], column[iou >= 0.5], iou[iou >= 0.5]


def _iou(found: np.ndarray, boxes: np.ndarray, crowd: np.ndarray) -> np.ndarray:
    """Row by row. With a crowd it is the share of the detection that lies inside."""
    sides = np.minimum(found[:, :2] + found[:, 2:], boxes[:, :2] + boxes[:, 2:]) - np.maximum(found, boxes)[:, :2]
    shared, area = sides.clip(0).prod(1), found[:, 2:].prod(1)
    union = np.where(crowd, area, area + boxes[:, 2:].prod(1) - shared)
    return np.divide(shared, union, out=np.zeros(len(shared)), where=shared > 0)
