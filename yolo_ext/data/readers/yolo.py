"""YOLO text labels in normalized coordinates: `class cx cy w h`, or `class x1 y1 x2 y2 ...` for a polygon.

A box may be followed by keypoints, a score and a track id, in that order. Those columns are dropped.
"""

import re
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np
import shapely

from yolo_ext.data.readers.annotation import Annotation, Polyline, Shape, numbers, read_rows, read_text
from yolo_ext.errors import InputError

_MAX_CLASS = 99_999
_OVERSHOOT = 0.5  # boxes do extend past an image, but a larger value means pixels or per cent
_MARGIN = 0.02  # by which a pose row's box may extend past the image, and a keypoint past the box
# Seven columns, of which the last is an integer above 1 and so not a coordinate.
_TRACKED_ROW = re.compile(r"^[ \t]*(?:\S+[ \t]+){6}(?:[2-9]|[1-9]\d+)(?:\.0*)?[ \t,]*$", re.MULTILINE)
_POSE_HINT = "If the rows have keypoints, add `kpt_shape: [COUNT, 2 or 3]` to the dataset YAML"


def read_yolo(path: Path, keypoint_columns: int = 0) -> Annotation:
    """Read one YOLO label file. `keypoint_columns` is the product of the dataset's `kpt_shape`, if it has one."""
    has_track_ids = cache(lambda: bool(_TRACKED_ROW.search(read_text(path))))
    parse_row = partial(_parse_row, keypoint_columns=keypoint_columns, has_track_ids=has_track_ids)
    annotation = read_rows(path, "yolo", parse_row)
    annotation.stated_wh = (1, 1)
    return annotation


def check_polygons(shapes: Sequence[Shape]) -> None:
    """Raise `InputError` if the polygons of a whole source may be pose rows, whose keypoints have no visibility flag.

    One row cannot show that. Pose rows all have one length and keypoints inside their box, and most of them make an
    implausible polygon.
    """
    polygons = [shape for shape in shapes if shape.polylines]
    if len({len(shape.polylines[0].points) for shape in polygons}) != 1:
        return
    rows = [shape.polylines[0].points for shape in polygons]
    if not np.array_equal(rows[0][0], rows[0][-1]) and 2 * sum(map(_resembles_pose, rows)) > len(rows):
        raise InputError(
            f"{polygons[0].where}: rows of {rows[0].size + 1} values could be polygons, or boxes with keypoints. "
            f"{_POSE_HINT}. If they are polygons, repeat the first vertex at the end of this row."
        )


def _parse_row(line: str, where: str, keypoint_columns: int, has_track_ids: Callable[[], bool]) -> Shape | None:
    if line.lstrip().startswith("#"):
        return None
    label, *values = numbers(cell.rstrip(",") for cell in line.rstrip(" \t,").split())
    if len(values) < 4:
        raise ValueError(f"expected a class and 4 numbers, or a class and a polygon, but got {len(values) + 1} values")
    if label != int(label) or not 0 <= label <= _MAX_CLASS:
        raise ValueError(f"{label:g} is not a class number")
    if len(values) > 4 and _is_box_row(values, keypoint_columns, has_track_ids):
        values = values[:4]
    if len(values) % 2:
        raise ValueError(
            f"{len(values) + 1} values are not a polygon, nor a box with a score or track id. {_POSE_HINT}"
        )
    if min(values) < -_OVERSHOOT or max(values) > 1 + _OVERSHOOT:
        raise ValueError("coordinates must be normalized to the image size, from 0 to 1")
    if len(values) > 4:
        return Shape(int(label), where, polylines=(Polyline(np.reshape(values, (-1, 2))),))
    x, y, width, height = values
    return Shape(int(label), where, (x - width / 2, y - height / 2, x + width / 2, y + height / 2))


def _is_box_row(values: list[float], keypoint_columns: int, has_track_ids: Callable[[], bool]) -> bool:
    """Return whether the `values` after the first four are keypoints, a score or a track id, and not vertices."""
    extra = values[4:]
    if keypoint_columns and 0 <= len(extra) - keypoint_columns <= 2:
        return True
    is_score, is_track_id = 0 <= extra[0] <= 1, extra[-1] >= 0 and extra[-1].is_integer()
    if len(extra) == 1:
        return is_score or is_track_id
    if len(extra) == 2 and is_score and is_track_id:
        if extra[1] > 1 or has_track_ids():
            return True
        if _is_inside_image(values):
            raise ValueError(
                f"the row could be a triangle, or a box with a score and track id {extra[1]:g}. "
                "Delete the last two values of a box, or repeat the first vertex at the end of a triangle"
            )
    flags = set(extra[2::3])
    return len(extra) % 3 == 0 and flags <= {0, 1, 2} and (2 in flags or _contains_keypoints(values, 3))


def _is_inside_image(values: list[float]) -> bool:
    """Return whether `values[:4]`, as cx, cy, w, h, are a box with an area inside the image."""
    x, y, width, height = values[:4]
    return min(width, height) > 0 and max(abs(x - 0.5) + width / 2, abs(y - 0.5) + height / 2) <= 0.5 + _MARGIN


def _contains_keypoints(values: list[float], dimensions: int) -> bool:
    """Return whether `values` are a box in the image and keypoints, mostly inside it. A missing keypoint is (0, 0)."""
    x, y, width, height = values[:4]
    if not _is_inside_image(values):
        return False
    points = [point for point in zip(values[4::dimensions], values[5::dimensions], strict=False) if any(point)]
    inside_count = sum(max(abs(u - x) - width / 2, abs(v - y) - height / 2) <= _MARGIN for u, v in points)
    return inside_count >= 0.75 * len(points)


def _resembles_pose(vertices: np.ndarray) -> bool:
    values = vertices.ravel().tolist()
    if not (_contains_keypoints(values, 2) or (len(values) % 3 != 0 and _contains_keypoints(values, 3))):
        return False
    # As a vertex, (w, h) is far from the keypoints, and their order makes the edges cross.
    return not _contains_keypoints(values[:4] + values[2:4], 2) or not shapely.LinearRing(vertices).is_simple
