"""VisDrone DET annotations: `left,top,width,height,score,category,truncation,occlusion`, in pixels."""

import re
from pathlib import Path

from yolo_ext.data.readers.annotation import Annotation, Shape, numbers, read_rows

NAMES = ("pedestrian", "people", "bicycle", "car", "van", "truck", "tricycle", "awning-tricycle", "bus", "motor")
ROW = re.compile(r"^[ \t]*-?\d[\d.]*(?:[ \t]*,[ \t]*-?\d[\d.]*){7}", re.MULTILINE)
_OTHERS = 11


def read_visdrone(path: Path) -> Annotation:
    """Read one annotation file.

    Category 0, and a class with score 0, become ignored regions. Category 11 ("others") is left as background, because
    the official score counts a detection on it as false.
    """
    annotation = read_rows(path, "visdrone", _parse_row)
    annotation.names = NAMES
    return annotation


def _parse_row(line: str, where: str) -> Shape | None:
    values = numbers(line.rstrip(" \t,").split(","))
    if len(values) != 8:
        raise ValueError(f"expected 8 numbers, but got {len(values)}")
    left, top, width, height, score, category = values[:6]
    if category not in range(_OTHERS + 1):
        raise ValueError(f"{category:g} is not a VisDrone category, 0 to {_OTHERS}")
    if category == _OTHERS:
        return None
    label = NAMES[int(category) - 1] if category and score else None
    return Shape(label, where, (left, top, left + width, top + height))
