"""Attributes in a prepared dataset: the `TaskLabels` of multi-label classification.

For `images/train/a.jpg`, `labels/train/a.txt` has a row `index value` for each known attribute. The value is 0 or 1.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from yolo_ext.data.annotations import UNKNOWN, ImageAnnotations
from yolo_ext.data.labels import LabelSummary, SummaryRow
from yolo_ext.data.prepared import get_label_path, write_label_file
from yolo_ext.data.readers.annotation import read_text
from yolo_ext.data.reporting.contact_sheet import draw_text, get_class_colour
from yolo_ext.errors import InputError

DIRECTORY = "labels"


def write_labels(image: Path, annotations: ImageAnnotations) -> None:
    values = enumerate(np.asarray(annotations.attributes))
    write_label_file(image, DIRECTORY, [f"{index} {value}" for index, value in values if value != UNKNOWN])


def read_labels(image: Path, size_wh: tuple[int, int], names: Sequence[str]) -> ImageAnnotations:
    return ImageAnnotations(image, size_wh, attributes=read_attributes(image, len(names)))


def read_attributes(image: Path, count: int) -> np.ndarray:
    """Return the image's `count` attributes as 0, 1 or `UNKNOWN`."""
    path, values = get_label_path(image), np.full(count, UNKNOWN)
    if not path.is_file():
        raise InputError(f"{image} has no label file, {path}. An empty file marks every attribute as unknown.")
    for line_number, fields in enumerate(map(str.split, read_text(path).splitlines()), 1):
        if len(fields) == 2 and fields[0].isdecimal() and int(fields[0]) < count and fields[1] in ("0", "1"):
            values[int(fields[0])] = int(fields[1])
        elif fields:
            raise InputError(f"{path}:{line_number}: a row must be an attribute index below {count}, and then 0 or 1")
    return values


def list_class_names(names: Sequence[str]) -> list[str]:
    """A split balances each value of each attribute as a class of its own."""
    return [f"{name}={value}" for name in names for value in (0, 1)]


def summarize_labels(splits: dict[str, list[ImageAnnotations]], names: Sequence[str]) -> LabelSummary:
    tables = [np.array([record.attributes for record in split]) for split in splits.values()]
    rows = [
        SummaryRow(f"{name}: {title}", [int((table[:, index] == value).sum()) for table in tables])
        for index, name in enumerate(names)
        for value, title in ((1, "1"), (0, "0"), (UNKNOWN, "unknown"))
    ]
    return LabelSummary(rows)


def draw_labels(thumbnail: np.ndarray, scale: float, annotations: ImageAnnotations, names: Sequence[str]) -> list[int]:
    """Draw one line of text for each attribute, which needs no legend."""
    for index, value in enumerate(np.asarray(annotations.attributes)):
        draw_text(thumbnail, f"{names[index]}: {'?' if value == UNKNOWN else value}", 0, index, get_class_colour(index))
    return []
