"""Transforms the shapes of label files to image pixels, and validates them into `ImageAnnotations`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import shapely
from shapely.affinity import affine_transform

from yolo_ext.data.annotations import DataWarning, ImageAnnotations, check_object_count
from yolo_ext.data.polygons import ObjectPolygon, make_polygon
from yolo_ext.data.readers.annotation import Annotation, Box, Shape, skipped_row
from yolo_ext.errors import InputError
from yolo_ext.io.headers import Header

_MIN_EXTENT = 0.05  # pixels; a shorter side is zero within rounding error
_ASPECT_RATIO_TOLERANCE = 0.02


def fit_to_image(annotation: Annotation, header: Header, warnings: list[DataWarning]) -> list[Shape]:
    """Transform the shapes from the coordinates of `annotation.stated_wh` to pixels of the upright image.

    Raises:
        InputError: `stated_wh` and the image differ in aspect ratio, so the transform is unknown.
    """
    stated_wh, (width, height) = annotation.stated_wh, header.size_wh
    if stated_wh is None or stated_wh == header.size_wh or not annotation.shapes:
        return annotation.shapes
    matrix = np.array([[width / stated_wh[0], 0, 0], [0, height / stated_wh[1], 0]])
    size_message = (
        f"{annotation.file}: labelled at {stated_wh[0]:g}x{stated_wh[1]:g}, but the image is {width}x{height}"
    )
    if stated_wh == header.stored_wh:  # the labelling tool ignored the EXIF rotation
        x_row = [0, -1, width] if header.orientation in (6, 7) else [0, 1, 0]
        y_row = [-1, 0, height] if header.orientation in (7, 8) else [1, 0, 0]
        matrix = np.array([x_row, y_row])
        warnings.append(DataWarning("label files rotated to match the EXIF rotation", size_message))
    elif stated_wh != (1, 1):
        if abs(matrix[0, 0] / matrix[1, 1] - 1) > _ASPECT_RATIO_TOLERANCE:
            raise InputError(
                f"{size_message}; correct the size in the file, or set it to 0 to use the coordinates as they are"
            )
        warnings.append(DataWarning("label files scaled to a resized image", size_message))
    rows = matrix.tolist()
    return [_transform_shape(shape, rows) for shape in annotation.shapes]


def build_annotations(
    image: Path, size_wh: tuple[int, int], shapes: Sequence[Shape], warnings: list[DataWarning]
) -> ImageAnnotations:
    """Clip `shapes`, whose labels are class ids, to `size_wh`. Empty and duplicate shapes are skipped."""
    check_object_count(len(shapes), image)
    boxes: list[Box] = []
    classes, polygons, ignored = [], {}, []
    first_locations: dict[tuple[object, ...], str] = {}
    for shape in shapes:
        try:
            box, polygon = _clip_shape(shape, size_wh)
        except ValueError as error:
            warnings.append(skipped_row(shape.where, error))
            continue
        key = (shape.label, box, polygon)  # two cables that cross share a box, but not a polygon
        if shape.label is None:
            ignored.append(box)
        elif key in first_locations:
            warnings.append(skipped_row(shape.where, f"it duplicates {first_locations[key]}"))
        else:
            first_locations[key] = shape.where
            if polygon is not None:
                polygons[len(boxes)] = polygon
            boxes.append(box)
            classes.append(shape.label)
    class_ids = np.array(classes, np.int64)
    return ImageAnnotations(image, size_wh, _stack_boxes(boxes), class_ids, polygons, _stack_boxes(ignored))


def _stack_boxes(boxes: list[Box]) -> np.ndarray:
    return np.array(boxes, np.float32).reshape(-1, 4)


def _transform_shape(shape: Shape, matrix: list[list[float]]) -> Shape:
    (xx, xy, x_shift), (yx, yy, y_shift) = matrix
    if shape.box is None:
        linear, shift = np.array([[xx, yx], [xy, yy]]), (x_shift, y_shift)
        polylines = tuple(line._replace(points=line.points @ linear + shift) for line in shape.polylines)
        return shape._replace(polylines=polylines)
    left, top, right, bottom = shape.box
    x0, x1 = xx * left + xy * top + x_shift, xx * right + xy * bottom + x_shift
    y0, y1 = yx * left + yy * top + y_shift, yx * right + yy * bottom + y_shift
    (x0, x1), (y0, y1) = (x1, x0) if xy < 0 else (x0, x1), (y1, y0) if yx < 0 else (y0, y1)
    polygon = None if shape.polygon is None else affine_transform(shape.polygon, [xx, xy, yx, yy, x_shift, y_shift])
    return Shape(shape.label, shape.where, (x0, y0, x1, y1), polygon=polygon)


def _clip_shape(shape: Shape, size_wh: tuple[int, int]) -> tuple[Box, ObjectPolygon | None]:
    box, polygon = shape.box, shape.polygon
    if box is None:
        polygon = shapely.union_all([make_polygon(*polyline) for polyline in shape.polylines])
        polygon = polygon.intersection(shapely.box(0, 0, *size_wh)).buffer(0)
        if polygon.is_empty:
            raise ValueError("the shape has no area inside the image")
        box = polygon.bounds
    if min(box[2] - box[0], box[3] - box[1]) < _MIN_EXTENT:
        raise ValueError("the box has no width or no height")
    box = (max(box[0], 0), max(box[1], 0), min(box[2], size_wh[0]), min(box[3], size_wh[1]))
    if min(box[2] - box[0], box[3] - box[1]) < _MIN_EXTENT:
        raise ValueError(f"the box lies outside the {size_wh[0]}x{size_wh[1]} image")
    return box, polygon
