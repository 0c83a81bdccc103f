"""COCO JSON: one file for many images, with boxes and polygons in pixels."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
import shapely

from yolo_ext.data.annotations import DataWarning
from yolo_ext.data.polygons import ObjectPolygon, make_polygon
from yolo_ext.data.readers.annotation import (
    Annotation,
    Box,
    Polyline,
    Shape,
    class_name,
    make_rotated_box,
    numbers,
    skipped_row,
    stated_size,
)
from yolo_ext.errors import InputError
from yolo_ext.io.images import MAX_PIXELS

_AGREEMENT = 2.0  # pixels by which a polygon's extent may differ from its box and still belong to that box


def read_coco(path: Path, document: dict[str, Any], warnings: list[DataWarning]) -> list[Annotation]:
    """Read one parsed COCO file into an annotation for each image that it lists. Crowds become ignored regions."""
    try:
        categories = sorted(document["categories"], key=lambda category: float(category["id"]))
        names = {id_key(category["id"]): class_name(category["name"]) for category in categories}
        parent_id = _find_unused_parent(categories, document["annotations"])
        declared = tuple(name for category_id, name in names.items() if category_id != parent_id)
        images = {id_key(image["id"]): _blank_annotation(path, image, declared) for image in document["images"]}
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{path}: each image needs an id and a file_name, each category an id and a name") from error
    if len(images) < len(document["images"]):
        raise InputError(f"{path}: two images share an id, so their labels cannot be told apart")
    for number, entry in enumerate(document["annotations"], 1):
        where = f"{path}, annotation {number}"
        annotation = images.get(id_key(entry.get("image_id"))) if isinstance(entry, dict) else None
        if annotation is None:
            warnings.append(skipped_row(where, "its image_id is not among the images"))
            continue
        with annotation.row(where):
            annotation.shapes.append(_parse_shape(entry, names, where))
    return list(images.values())


def id_key(identifier: object) -> str:
    """Exporters write one id as 7, 7.0 or "7"."""
    return str(identifier).removesuffix(".0")


def _find_unused_parent(categories: list[dict[str, Any]], entries: list[Any]) -> str | None:
    """Return the id of the category that Roboflow adds as the supercategory of all others, if no object has it."""
    if len(categories) < 2:
        return None
    first, *others = categories
    is_parent = first.get("supercategory") != first["name"] and all(
        category.get("supercategory") == first["name"] for category in others
    )
    if not is_parent:
        return None
    used_ids = {id_key(entry.get("category_id")) for entry in entries if isinstance(entry, dict)}
    return None if id_key(first["id"]) in used_ids else id_key(first["id"])


def _blank_annotation(path: Path, image: dict[str, Any], names: tuple[str, ...]) -> Annotation:
    size = stated_size(image.get("width"), image.get("height"))
    return Annotation(path, "coco", stated_wh=size, image_name=image["file_name"].replace("\\", "/"), names=names)


def _parse_shape(entry: dict[str, Any], names: dict[str, str], where: str) -> Shape:
    if id_key(entry["category_id"]) not in names:
        raise ValueError(f"category_id {entry['category_id']} is not among the categories")
    parts = entry.get("segmentation")
    attributes = entry["attributes"] if isinstance(entry.get("attributes"), dict) else {}
    # CVAT gives every object the attribute `occluded`, and sets iscrowd on every RLE mask.
    is_cvat_mask = isinstance(parts, dict) and "occluded" in attributes
    is_crowd = numbers([entry.get("iscrowd") or 0])[0] and not is_cvat_mask
    label = None if is_crowd else names[id_key(entry["category_id"])]
    polygons = [part for part in parts if isinstance(part, list) and len(part) >= 6] if isinstance(parts, list) else []
    polylines = tuple(Polyline(np.reshape(numbers(polygon), (-1, 2))) for polygon in polygons)
    if polylines and not entry.get("bbox"):
        return Shape(label, where, polylines=polylines)
    left, top, width, height = numbers(entry["bbox"])
    box = (left, top, left + width, top + height)
    if not parts:  # the bbox of a mask or polygon already includes the rotation
        return make_rotated_box(label, where, box, *numbers([attributes.get("rotation") or 0]))
    if isinstance(parts, dict) and not is_crowd:
        return Shape(label, where, box, polygon=_trace_mask(parts, box))
    if polylines:
        points = np.concatenate([polyline.points for polyline in polylines])
        if np.abs(np.concatenate([points.min(axis=0), points.max(axis=0)]) - box).max() <= _AGREEMENT:
            return Shape(label, where, polylines=polylines)
    return Shape(label, where, box)


def _trace_mask(rle: dict[str, Any], box: Box) -> ObjectPolygon | None:
    """Return the polygon of an uncompressed RLE mask, or None unless its extent is the xyxy `box` within a pixel.

    Only the columns that the mask occupies are decoded, since the image may be too large to hold in memory.
    """
    try:
        counts, (height, width) = np.array(rle["counts"], np.int64), rle["size"]
        if counts.ndim != 1 or counts.min() < 0 or not 0 < counts.sum() == height * width:
            return None
        run_ends = counts.cumsum()
        left, right = int(run_ends[0] // height), -int(-run_ends[1::2].max() // height)
        if not 0 < (right - left) * height <= MAX_PIXELS:
            return None
        counts = np.diff(run_ends.clip(left * height, right * height), prepend=left * height)
        transposed = np.repeat(np.arange(len(counts), dtype=np.uint8) % 2, counts).reshape(-1, height)
    except KeyError, TypeError, ValueError, OverflowError:
        return None
    contours, _ = cv2.findContours(transposed, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE, offset=(0, left))
    polygons = [make_polygon(contour.reshape(-1, 2)[:, ::-1] + 0.5) for contour in contours if len(contour) > 1]
    polygon = shapely.union_all(polygons).simplify(0.5)
    return polygon if np.abs(np.subtract(polygon.bounds, box)).max() <= 1 else None
