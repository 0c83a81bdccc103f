"""Boxes in a prepared dataset: the `TaskLabels` of detection. `data.prepared` defines the files."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import shapely

from yolo_ext.data import prepared
from yolo_ext.data.annotations import ImageAnnotations
from yolo_ext.data.labels import LabelSummary, SummaryRow
from yolo_ext.data.reporting.contact_sheet import WHITE, get_class_colour
from yolo_ext.io.images import MAX_PIXELS
from yolo_ext.tiling.autotile import compute_object_sizes, needs_tiling, recommend_tiling, sample_image_indices

DIRECTORY = "labels"
write_labels = prepared.write_labels


def read_labels(image: Path, size_wh: tuple[int, int], names: Sequence[str]) -> ImageAnnotations:
    return prepared.read_annotations(image, size_wh)


def list_class_names(names: Sequence[str]) -> list[str]:
    return list(names)


def summarize_labels(splits: dict[str, list[ImageAnnotations]], names: Sequence[str]) -> LabelSummary:
    rows = [SummaryRow("backgrounds", [sum(not len(record.boxes) for record in split) for split in splits.values()])]
    if any(ignored_counts := [sum(len(record.ignored) for record in split) for split in splits.values()]):
        rows.append(SummaryRow("ignored regions", ignored_counts))
    records = [record for split in splits.values() for record in split]
    split_classes = [np.concatenate([record.classes for record in split]) for split in splits.values()]
    counts = np.array([np.bincount(classes, minlength=len(names)) for classes in split_classes])
    classes = np.concatenate(split_classes)
    sizes = compute_object_sizes(np.concatenate([record.boxes for record in records]))
    for class_id, name in enumerate(names):
        class_sizes, note = sizes[classes == class_id], "no objects"
        if len(class_sizes):
            note = " / ".join(f"{size:.0f}" for size in np.percentile(class_sizes, [10, 50, 90]))
        rows.append(SummaryRow(name, counts[:, class_id].tolist(), note))
    advice, arguments = _recommend_arguments(records, splits.get("train", records))
    return LabelSummary(rows, "size in pixels: 10% / median / 90%", [advice], arguments)


def draw_labels(thumbnail: np.ndarray, scale: float, annotations: ImageAnnotations, names: Sequence[str]) -> list[int]:
    """Draw the boxes and polygons, and cross out the ignored regions."""
    for left, top, right, bottom in np.rint(annotations.ignored * scale).astype(int).tolist():
        corners = [(left, top), (right, top), (left, bottom), (right, bottom)]
        cv2.polylines(thumbnail, [np.array(corners)], True, WHITE)
        cv2.rectangle(thumbnail, corners[0], corners[3], WHITE)
    for index, box in enumerate(np.rint(annotations.boxes * scale).astype(int).tolist()):
        colour = get_class_colour(annotations.classes[index])
        cv2.rectangle(thumbnail, box[:2], box[2:], colour)
        if index in annotations.polygons:
            rings = shapely.get_rings(shapely.get_parts(annotations.polygons[index]))
            points = [np.rint(shapely.get_coordinates(ring) * scale).astype(np.int32) for ring in rings]
            cv2.polylines(thumbnail, points, True, colour)
    return list(annotations.classes.tolist())


def _recommend_arguments(records: list[ImageAnnotations], train: list[ImageAnnotations]) -> tuple[str, dict[str, str]]:
    """Return the advice on tiling, from the same sample of `train` as `tile=auto` takes, and its arguments."""
    recommendation = recommend_tiling([train[index] for index in sample_image_indices(len(train))])
    needs_windowed_reads = any(record.size_wh[0] * record.size_wh[1] > MAX_PIXELS for record in records)
    if needs_windowed_reads or needs_tiling(records, recommendation):
        tile_size, scale = recommendation
        return f"Advice: train on tiles of {tile_size} pixels at scale {scale:g}.", {"tile": "auto"}
    return "Advice: the objects are large enough to train on full images, with no tiles.", {}
