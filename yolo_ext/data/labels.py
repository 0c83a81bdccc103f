"""The interface of each `tasks/<name>/labels.py`. Those modules must not import torch."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from yolo_ext.data.annotations import ImageAnnotations
from yolo_ext.registry import Task, load_part


class SummaryRow(NamedTuple):
    title: str
    counts: list[int]  # one for each split
    note: str = ""


@dataclass(frozen=True)
class LabelSummary:
    rows: list[SummaryRow]
    note_title: str = ""
    advice: list[str] = field(default_factory=list)  # printed before the next command
    arguments: dict[str, str] = field(default_factory=dict)  # added to that command


class TaskLabels(Protocol):
    """How a task's labels are stored in a prepared dataset, and reported. `names` is the list in its data.yaml."""

    DIRECTORY: str  # beside `images`

    def write_labels(self, image: Path, annotations: ImageAnnotations) -> None:
        """Write the label files that belong to the path `image`."""

    def read_labels(self, image: Path, size_wh: tuple[int, int], names: Sequence[str]) -> ImageAnnotations:
        """Read what `write_labels` wrote, or raise `InputError`."""

    def list_class_names(self, names: Sequence[str]) -> list[str]:
        """Return the name of each value of `ImageAnnotations.classes`."""

    def summarize_labels(self, splits: dict[str, list[ImageAnnotations]], names: Sequence[str]) -> LabelSummary:
        """Count the labels of each split."""

    def draw_labels(
        self, thumbnail: np.ndarray, scale: float, annotations: ImageAnnotations, names: Sequence[str]
    ) -> list[int]:
        """Draw in place on the image resized by `scale`, and return the indices of `names` that need a legend."""


def load_labels(task: Task) -> TaskLabels:
    labels: TaskLabels = load_part(task.labels)
    return labels
