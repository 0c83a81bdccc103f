"""Masks in a prepared dataset: the `TaskLabels` of semantic segmentation.

The mask of `images/train/a.jpg` is `masks/train/a.png`, with 0 for the background and 1 for the foreground.
"""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from yolo_ext.data.annotations import ImageAnnotations
from yolo_ext.data.labels import LabelSummary, SummaryRow
from yolo_ext.data.prepared import create_label_path, find_mask, get_label_path
from yolo_ext.data.reporting.contact_sheet import get_class_colour
from yolo_ext.errors import InputError
from yolo_ext.io.images import resize_image, write_image
from yolo_ext.tasks.semantic.masks import read_mask, resample_mask

DIRECTORY = "masks"


def write_labels(image: Path, annotations: ImageAnnotations) -> None:
    mask = read_mask(annotations.masks, annotations.size_wh)
    write_image(create_label_path(image, DIRECTORY).with_suffix(".png"), mask)


def read_labels(image: Path, size_wh: tuple[int, int], names: Sequence[str]) -> ImageAnnotations:
    return ImageAnnotations(image, size_wh, masks=(require_mask(image),))


def require_mask(image: Path, directory_name: str = DIRECTORY) -> Path:
    """Return the path of the image's mask. A missing mask is an error, and never an empty mask."""
    if not (path := find_mask(image, directory_name)):
        directory = get_label_path(image, directory_name).parent
        raise InputError(f"{image} has no mask in {directory}. `yolo-ext prepare` makes a dataset of images and masks.")
    return path


def list_class_names(names: Sequence[str]) -> list[str]:
    return list(names)


def summarize_labels(splits: dict[str, list[ImageAnnotations]], names: Sequence[str]) -> LabelSummary:
    empty_counts = [sum(not len(record.classes) for record in split) for split in splits.values()]
    foreground_counts = [sum(len(record.classes) for record in split) for split in splits.values()]
    return LabelSummary([SummaryRow("empty masks", empty_counts), SummaryRow(names[0], foreground_counts)])


def draw_labels(thumbnail: np.ndarray, scale: float, annotations: ImageAnnotations, names: Sequence[str]) -> list[int]:
    """Draw the contours of the foreground."""
    mask = resample_mask(read_mask(annotations.masks, annotations.size_wh), lambda grey: resize_image(grey, scale))
    contours, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
    cv2.drawContours(thumbnail, contours, -1, get_class_colour(0), 2)
    return list(annotations.classes.tolist())
