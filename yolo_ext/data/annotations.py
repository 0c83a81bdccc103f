"""The annotations of one image, whatever their source format, and the warnings about the input."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from yolo_ext.data.polygons import ObjectPolygon
from yolo_ext.errors import InputError

SPLITS = ("train", "val", "test")
MAX_OBJECTS = 100_000
MIN_IMAGE_SIDE = 10  # Ultralytics refuses a smaller image
UNKNOWN = -1  # an attribute's value, beside 0 and 1


def _make_empty_boxes() -> np.ndarray:
    return np.zeros((0, 4), np.float32)


@dataclass(frozen=True, eq=False)
class ImageAnnotations:
    """An image and its labels, all in pixels of the upright image."""

    image: Path
    size_wh: tuple[int, int]
    boxes: np.ndarray = field(default_factory=_make_empty_boxes)  # (n, 4) float32 xyxy
    # (n,) class ids. For labels other than boxes, the strata that the split balances.
    classes: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    polygons: dict[int, ObjectPolygon] = field(default_factory=dict)  # by row of `boxes`, for polygons and lines
    ignored: np.ndarray = field(default_factory=_make_empty_boxes)  # (m, 4) float32 xyxy ignored regions
    split: str | None = None  # one of SPLITS
    visdrone_file: Path | None = None  # the original annotation, which the official score is computed from
    masks: tuple[Path, ...] = ()  # files whose union is the foreground
    attributes: np.ndarray | None = None  # 0, 1 or UNKNOWN for each of the dataset's names


class DataWarning(NamedTuple):
    """A part of the input that was skipped or corrected."""

    kind: str  # a plural phrase that completes "3 ...", such as "rows skipped"
    message: str  # starts with the file, and the line where there is one


def warn_skipped_image(message: str) -> DataWarning:
    """Return the warning for a skipped image; `message` starts with its path."""
    return DataWarning("images skipped", message)


def check_object_count(count: int, path: Path) -> None:
    """Raise `InputError` if `count` exceeds `MAX_OBJECTS`."""
    if count > MAX_OBJECTS:
        raise InputError(f"{path}: {count:,} objects in one image exceeds the limit of {MAX_OBJECTS:,}")
