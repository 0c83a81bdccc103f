"""The one representation of an image's detections."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Detections:
    """The detections of one image, by descending score."""

    boxes: np.ndarray  # (N, 4) float32 xyxy, in the image's pixels
    scores: np.ndarray  # (N,) float32
    classes: np.ndarray  # (N,) int64

    @classmethod
    def from_rows(cls, rows: np.ndarray) -> Detections:
        """Split (N, 6) rows of xyxy, score and class."""
        return cls(rows[:, :4].astype(np.float32), rows[:, 4].astype(np.float32), rows[:, 5].astype(np.int64))

    def to_rows(self) -> np.ndarray:
        """Return (N, 6) float32 rows of xyxy, score and class, as in Ultralytics' `Boxes.data`."""
        return np.column_stack([self.boxes, self.scores, self.classes]).astype(np.float32)

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: Any) -> Detections:
        """Select detections by a slice, a mask or an array of indices."""
        return Detections(self.boxes[index], self.scores[index], self.classes[index])
