"""LabelMe JSON: one file to an image, with rectangles, polygons, lines and circles in pixels."""

from pathlib import Path
from typing import Any

import numpy as np

from yolo_ext.data.annotations import check_object_count
from yolo_ext.data.readers.annotation import Annotation, Polyline, Shape, class_name, numbers, stated_size

_IGNORE = "__ignore__"  # LabelMe's own name for a region that is neither object nor background


def read_labelme(path: Path, document: dict[str, Any]) -> Annotation:
    """Read one parsed LabelMe file. Polygons and lines that share a label and a `group_id` are one object."""
    size = stated_size(document.get("imageWidth"), document.get("imageHeight"))
    annotation = Annotation(path, "labelme", stated_wh=size)
    check_object_count(len(document["shapes"]), path)
    shapes = annotation.shapes
    groups: dict[tuple[object, object], int] = {}
    for number, entry in enumerate(document["shapes"], 1):
        where = f"{path}, shape {number}"
        with annotation.row(where):
            shape, row = _parse_shape(entry, where), len(shapes)
            if shape.polylines and entry.get("group_id") is not None:
                row = groups.setdefault((shape.label, entry["group_id"]), row)
            if row == len(shapes):
                shapes.append(shape)
            else:
                shapes[row] = shapes[row]._replace(polylines=shapes[row].polylines + shape.polylines)
    return annotation


def _parse_shape(entry: dict[str, Any], where: str) -> Shape:
    name = class_name(entry["label"])
    label = None if name == _IGNORE else name
    kind = (entry.get("shape_type") or "polygon").strip().lower()
    points = np.array([numbers([x, y]) for x, y in entry["points"]])
    if len(points) < 2:
        raise ValueError("a single point has no size")
    if kind in ("rectangle", "mask"):  # dragged from any corner
        (left, top), (right, bottom) = points.min(axis=0).tolist(), points.max(axis=0).tolist()
        return Shape(label, where, (left, top, right, bottom))
    if kind == "circle":
        angles = np.linspace(0, 2 * np.pi, 32, endpoint=False)
        points = points[0] + np.linalg.norm(points[1] - points[0]) * np.stack([np.cos(angles), np.sin(angles)], axis=1)
    elif kind not in ("polygon", "rotation", "oriented_rectangle", "line", "linestrip"):
        raise ValueError(f"a shape of type {kind!r} has no box")
    return Shape(label, where, polylines=(Polyline(points, closed=not kind.startswith("line")),))
